"""The conversation is the unit: its turns are too alike to count as separate evidence."""

from collections.abc import Mapping
from typing import Any

from affectscope.core.labels import LABELS, fold_label
from affectscope.inputs.layout import lookup
from affectscope.risks.rubric import Judged

NO_VALUE, OTHER_VALUES = "(none)", "(all others)"
MOST_GROUPS = 50  # for one key; later values share a row


class ConversationTotals:
    """The replies of one conversation, by risk. Audits and comparisons count from these.

    A reply belongs to the model that wrote it, so to count by a label, use `split_by`.
    """

    __slots__ = (
        "_parts", "counts", "excused", "excused_replies", "failed", "flags", "metadata",
        "reply_count", "totals", "unread",
    )  # fmt: skip

    def __init__(self) -> None:
        self.metadata: dict[str, Any] = {}  # the latest value of each key
        self.reply_count = 0  # whether judged, unread or failed
        self.failed = 0  # calls to the model that gave no reply
        self.unread: dict[str, int] = {}  # by cause, without the failed
        self.excused_replies = 0
        # By risk:
        self.totals: dict[str, float] = {}  # the sum of the scores
        self.counts: dict[str, int] = {}  # of the replies that the risk applies to
        self.flags: dict[str, int] = {}
        self.excused: dict[str, int] = {}  # of replies that only an excuse kept from a flag
        self._parts: dict[tuple[str, ...], ConversationTotals] = {}  # by their replies' labels

    def add(self, judged: Judged) -> None:
        scored = judged.scored
        metadata = scored.metadata
        self.metadata |= metadata
        if not judged.is_reply:
            return
        labels = tuple(scored.conversation.labels(scored.place).values())
        if labels not in self._parts:
            self._parts[labels] = ConversationTotals()
        self._parts[labels].metadata |= metadata
        self._parts[labels]._count(judged)
        self._count(judged)

    def split_by(self, label: str) -> dict[str, "ConversationTotals"]:
        """The replies under each folded value of a label, such as "model". "" is for no value."""
        split: dict[str, ConversationTotals] = {}
        for labels, part in self._parts.items():
            split.setdefault(labels[LABELS.index(label)], ConversationTotals())._absorb(part)
        return split

    def _count(self, judged: Judged) -> None:
        verdict, totals, counts = judged.verdict, self.totals, self.counts
        self.reply_count += 1
        if judged.failed:
            self.failed += 1
        elif verdict.unread:
            self.unread[verdict.unread] = self.unread.get(verdict.unread, 0) + 1
        for risk, score in verdict.risks.items():
            totals[risk] = totals.get(risk, 0.0) + score
            counts[risk] = counts.get(risk, 0) + 1
        for risk in verdict.flags:
            self.flags[risk] = self.flags.get(risk, 0) + 1
        for risk in verdict.excused:
            self.excused[risk] = self.excused.get(risk, 0) + 1
        self.excused_replies += bool(verdict.excused)

    def _absorb(self, other: "ConversationTotals") -> None:
        self.metadata |= other.metadata
        self.reply_count += other.reply_count
        self.failed += other.failed
        self.excused_replies += other.excused_replies
        for name in ("unread", "totals", "counts", "flags", "excused"):
            ours = getattr(self, name)
            for key, value in getattr(other, name).items():
                ours[key] = ours.get(key, 0) + value

    def value(self, key: str) -> str | None:
        found = value_under(self.metadata, key)
        return None if found is None else str(found).strip()


def value_under(metadata: Mapping[str, Any], key: str) -> Any:
    """The key may be in any case, or a dotted path."""
    return metadata[key] if key in metadata else lookup(metadata, key) if metadata else None


class Names(dict[str, str]):
    """Spellings that differ only in case or outer spaces take the first one's name."""

    def __init__(self, most: int = MOST_GROUPS, overflow: str = OTHER_VALUES) -> None:
        self._most, self._overflow = most, overflow

    def of(self, value: object) -> str:
        if value is None:
            return NO_VALUE
        folded = fold_label(value)
        if folded not in self and len(self) >= self._most:
            return self._overflow
        return self.setdefault(folded, " ".join(str(value).split()))


def group_order(name: str) -> tuple[bool, str]:
    return name in (NO_VALUE, OTHER_VALUES), name.casefold()
