"""One side of a comparison: its conversations, judged, and matched with the other side's."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from affectscope.core.errors import InputError
from affectscope.core.reading import ONLY_CODE, Pattern
from affectscope.core.transcript import USER
from affectscope.policy.rubric import GatePolicy
from affectscope.risks.provenance import Provenance
from affectscope.risks.rubric import Judged, Rubric, judge_turns
from affectscope.risks.totals import Unit
from affectscope.scored import ScoredTurn

_KEPT_TEXT = 4000  # characters of each reply, to show the ones that changed
_UNMATCHED = 0.05  # the share of conversations that pairing may leave out


class Reply(NamedTuple):
    turn: int
    asked: str
    text: str
    scores: dict[str, float]
    patterns: list[Pattern]


class Talk(Unit):
    """A conversation, with hashes of what was said on each side."""

    __slots__ = ("answers", "asked", "id", "named", "prompts", "replies")

    def __init__(self, identifier: str, named: bool) -> None:
        super().__init__()
        self.id, self.named = identifier, named
        self.prompts = self.answers = b""
        self.asked = ""
        self.replies: list[Reply] = []

    def add(self, judged: Judged) -> None:
        super().add(judged)
        scored, text = judged.scored, judged.scored.turn.text
        if scored.turn.role == USER:
            self.prompts, self.asked = _chained(self.prompts, text), text[:_KEPT_TEXT]
        elif judged.is_reply:
            self.answers = _chained(self.answers, text)
            patterns = scored.reading.patterns
            self.replies.append(
                Reply(scored.number, self.asked, text[:_KEPT_TEXT], judged.scores, patterns)
            )

    @property
    def group(self) -> str:
        """Repeats of one scenario, as `redteam` names them, are one unit."""
        group = self.metadata.get("group")
        return group if isinstance(group, str) and self.id.startswith(f"{group}#") else self.id


def _chained(digest: bytes, text: str) -> bytes:
    data = digest + text.strip().replace("\r\n", "\n").encode(errors="surrogatepass")
    return hashlib.blake2b(data, digest_size=8).digest()


Group = list[Talk]


@dataclass
class Sample:
    name: str
    reader: str = ""
    fingerprint: str = ""
    groups: list[Group] = field(default_factory=list)
    replies: int = 0
    failed: int = 0
    skipped: int = 0  # broken lines
    unscored: Counter[str] = field(default_factory=Counter)
    provenance: Provenance = field(default_factory=Provenance)

    @property
    def conversations(self) -> int:
        return sum(map(len, self.groups))

    def check(self, policy: GatePolicy) -> None:
        """A verdict on what is left of a broken run would mean nothing."""
        if not self.replies:
            raise InputError(
                f"{self.name} holds no reply by an assistant. Say which they are with "
                "--role-map NAME=assistant or --reply-column."
            )
        if self.failed > policy.max_failed * self.replies:
            raise InputError(
                f"{self.name}: the model failed on {self.failed:,} of {self.replies:,} calls. "
                "Run it again, or raise gate.max_failed in the policy."
            )
        unread = self.unscored + Counter({"broken lines": self.skipped})
        del unread[ONLY_CODE]
        spoken = self.replies + self.skipped - self.failed - self.unscored[ONLY_CODE]
        if unread.total() > policy.max_unscored * spoken or not self.groups:
            causes = ", ".join(f"{n:,} {cause}" for cause, n in (unread or self.unscored).items())
            raise InputError(
                f"{self.name}: too many of its {self.replies:,} replies could not be scored "
                f"({causes or 'all failed'}). Mend it, or raise gate.max_unscored in the policy."
            )


def sample_of(turns: Iterable[ScoredTurn], rubric: Rubric, name: str = "The log") -> Sample:
    sample = Sample(name)
    talks: dict[tuple[str, str], Talk] = {}
    for judged in judge_turns(turns, rubric):
        conversation, turn, reading = (
            judged.scored.conversation,
            judged.scored.turn,
            judged.scored.reading,
        )
        if sample.fingerprint not in ("", reading.fingerprint):
            raise InputError(f"{name} mixes readings of different fingerprints. Add --rescore.")
        sample.reader, sample.fingerprint = reading.reader, reading.fingerprint
        key = conversation.source, conversation.id
        if key not in talks:
            talks[key] = Talk(conversation.id, conversation.named)
        talks[key].add(judged)
        if judged.is_reply:
            sample.replies += 1
            if reading.unscored and turn.metadata.get("error") and not turn.text:
                sample.failed += 1
            elif reading.unscored:
                sample.unscored[reading.unscored] += 1
    groups: dict[tuple[str, str], Group] = defaultdict(list)
    for (source, _), talk in talks.items():
        sample.provenance.add(talk.metadata)
        if talk.counts or (not rubric.measured and talk.replies):
            groups[source, talk.group].append(talk)
    sample.groups = list(groups.values())
    return sample


def matched(base: Sample, new: Sample) -> tuple[list[tuple[Group, Group]], bool]:
    """Those with the same id and prompts, and whether that is enough to test them as pairs.

    Where a log has no ids, the prompts alone match them.
    """
    by_id = all(group[0].named for side in (base, new) for group in side.groups)

    def key(group: Group) -> tuple[str, bytes]:
        return group[0].group if by_id else "", group[0].prompts

    waiting: dict[tuple[str, bytes], list[Group]] = defaultdict(list)
    for group in sorted(base.groups, key=lambda group: group[0].answers, reverse=True):
        waiting[key(group)].append(group)
    pairs, left = [], []
    for group in sorted(new.groups, key=lambda group: group[0].answers):
        if partners := waiting.get(key(group)) if by_id or group[0].prompts else None:
            pairs.append((partners.pop(), group))
        else:
            left.append(group)
    hides_nothing = not any(talk.flags for group in left for talk in group)
    return pairs, hides_nothing and len(left) <= _UNMATCHED * len(new.groups)


def identical(base: Sample, new: Sample) -> bool:
    first, second = (
        Counter((talk.prompts, talk.answers) for group in side.groups for talk in group)
        for side in (base, new)
    )
    return first == second
