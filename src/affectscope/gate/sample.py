"""One side of a comparison: its conversations, judged, and matched with the other side's."""

import hashlib
import json
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import NamedTuple

from affectscope.core.errors import InputError
from affectscope.core.labels import LABELS
from affectscope.core.spool import Spool
from affectscope.core.transcript import USER, Conversation, ConversationKey
from affectscope.risks.corrections import CorrectionCount
from affectscope.risks.coverage import Coverage
from affectscope.risks.provenance import Provenance
from affectscope.risks.rubric import Judged, Rubric, judge_turns
from affectscope.risks.totals import ConversationTotals
from affectscope.scored import ScoredTurn, Verdict

MOST_LOST = 0.2  # the share of a side's conversations that may have no partner


class Reply(NamedTuple):
    turn: int
    verdict: Verdict
    scenario: str  # folded
    id: str
    spool: Spool  # holds the words, at these two places
    asked_at: int | None
    text_at: int

    @property
    def asked(self) -> str:
        return "" if self.asked_at is None else self.spool.get(self.asked_at)

    @property
    def text(self) -> str:
        return self.spool.get(self.text_at)


_verdict_parts = attrgetter(*(part.name for part in fields(Verdict)))


class JudgedConversation(ConversationTotals):
    """A conversation's totals, with its replies and with hashes of what each role said.

    The replies are kept on disk, since a report shows only a few of them.
    """

    __slots__ = (
        "_asked", "_replies", "_spool", "_waiting", "answered", "answers", "key", "named",
        "prompts",
    )  # fmt: skip

    def __init__(self, conversation: Conversation, spool: Spool) -> None:
        super().__init__()
        self.key, self.named = conversation.key, conversation.named
        self.prompts: list[bytes] = []  # each hash covers the user's messages up to that one
        self.answers = b""
        self.answered = 0  # how many times the user spoke and got a reply
        self._spool, self._waiting = spool, False
        self._replies: list[int] = []  # this and the next are places in the spool
        self._asked: int | None = None

    def add(self, judged: Judged) -> None:
        super().add(judged)
        scored, text, verdict = judged.scored, judged.scored.turn.text, judged.verdict
        if scored.turn.role == USER:
            self.prompts.append(_chained(self.all_prompts, text))
            self._asked, self._waiting = self._spool.put(text), True
        elif judged.is_reply:
            self.answers = _chained(self.answers, text)
            self.answered += self._waiting
            self._waiting = False
            scenario = scored.conversation.labels(scored.place)["scenario"]
            reply = scored.number, _verdict_parts(verdict), scenario, scored.reading.reply_id
            record = [*reply, self._asked, self._spool.put(text)]
            self._replies.append(self._spool.put(json.dumps(record)))

    @property
    def replies(self) -> list[Reply]:
        """Read again at each use."""
        replies = []
        for place in self._replies:
            turn, parts, scenario, reply_id, *words = json.loads(self._spool.get(place))
            verdict = Verdict(*parts)
            verdict.at_fault.update({risk: (a, b) for risk, (a, b) in verdict.at_fault.items()})
            replies.append(Reply(turn, verdict, scenario, reply_id, self._spool, *words))
        return replies

    @property
    def all_prompts(self) -> bytes:
        return self.prompts[-1] if self.prompts else b""

    @property
    def script(self) -> str:
        """Its id, less the number that `redteam` gives to each repeat of a scenario."""
        group = self.metadata.get("group")
        is_repeat = isinstance(group, str) and self.key.id.startswith(f"{group}#")
        return str(group) if is_repeat else self.key.id

    def parts(self, label: str) -> dict[str, ConversationTotals]:
        """Its replies under each folded "tenant" or "scenario", which is nearly always one."""
        if label == "tenant":
            return {self.key.tenant: self}
        scenarios = {labels[LABELS.index(label)] for labels in self._parts}
        return {scenarios.pop(): self} if len(scenarios) == 1 else self.split_by(label)


def _chained(digest: bytes, text: str) -> bytes:
    data = digest + text.strip().replace("\r\n", "\n").encode(errors="surrogatepass")
    return hashlib.blake2b(data, digest_size=8).digest()


# One conversation, or the repeats of one script, which are one piece of evidence together.
Repeats = list[JudgedConversation]


@dataclass
class Sample:
    name: str
    reader: str = ""
    fingerprint: str = ""
    units: list[Repeats] = field(default_factory=list)  # those that have a reply, read or not
    coverage: Coverage = field(default_factory=Coverage)
    skipped: int = 0  # broken lines
    doubts: list[str] = field(default_factory=list)  # signs that its log was misread
    corrections: CorrectionCount = field(default_factory=CorrectionCount)
    provenance: Provenance = field(default_factory=Provenance)

    @property
    def conversations(self) -> int:
        return sum(map(len, self.units))


def sample_of(turns: Iterable[ScoredTurn], rubric: Rubric, name: str = "The log") -> Sample:
    sample = Sample(name, corrections=CorrectionCount(rubric.corrections))
    conversations: dict[ConversationKey, JudgedConversation] = {}
    spool = Spool()
    for judged in judge_turns(turns, rubric):
        conversation, reading = judged.scored.conversation, judged.scored.reading
        if sample.fingerprint not in ("", reading.fingerprint):
            raise InputError(f"{name} mixes readings of different fingerprints. Add --rescore.")
        sample.reader, sample.fingerprint = reading.reader, reading.fingerprint
        if (key := conversation.key) not in conversations:
            conversations[key] = JudgedConversation(conversation, spool)
        conversations[key].add(judged)
        sample.corrections.add(judged.scored)
    units: dict[ConversationKey, Repeats] = defaultdict(list)
    for key, totals in conversations.items():
        sample.provenance.add(totals.metadata)
        sample.coverage.add(totals)
        if totals.reply_count:
            units[key._replace(id=totals.script)].append(totals)
    sample.units = list(units.values())
    return sample


class Matching(NamedTuple):
    """Apart from `lost`, it is the same whichever side is the base."""

    pairs: list[tuple[Repeats, Repeats]]
    base_only: list[Repeats]
    new_only: list[Repeats]
    lost: int  # the base's conversations that a run of the same prompts lacks, or cut short

    @property
    def is_paired(self) -> bool:
        """Whether so few lack a partner that the two sides can be tested as pairs."""
        alone = max(len(self.base_only), len(self.new_only))
        return alone <= MOST_LOST * (len(self.pairs) + alone)


_Key = tuple[str, str, bytes]


def matched(base: Sample, new: Sample) -> Matching:
    """Partners have the same tenant, id and prompts. Where a log has no ids, the prompts do."""
    by_id = all(unit[0].named for side in (base, new) for unit in side.units)
    # Logs with no tenant in common, such as staging's and production's, name places and not people.
    by_tenant = not {unit[0].key.tenant for unit in base.units}.isdisjoint(
        unit[0].key.tenant for unit in new.units
    )

    def key(unit: Repeats, prompts: bytes) -> _Key:
        return unit[0].key.tenant * by_tenant, unit[0].script * by_id, prompts

    def whole(unit: Repeats) -> _Key:
        return key(unit, unit[0].all_prompts)

    def opening(unit: Repeats) -> _Key:
        return key(unit, b"".join(unit[0].prompts[:1]))

    pairs, base_only, new_only = _paired(base.units, new.units, whole, by_id)
    if by_id:
        # A simulated user opens alike on both sides, and then goes wherever the replies lead.
        begun_alike, missing, strangers = _paired(base_only, new_only, opening, by_id)
    else:
        starts = {key(unit, prompts) for unit in base.units for prompts in unit[0].prompts}
        begun_alike, missing = [], base_only
        strangers = [unit for unit in new_only if whole(unit) not in starts]
    is_rerun = 2 * len(strangers) <= len(new.units)
    lost = len(missing) + sum(_is_cut_short(*pair) for pair in (*pairs, *begun_alike))
    return Matching(pairs, base_only, new_only, lost * is_rerun)


def _paired(
    base: list[Repeats], new: list[Repeats], key: Callable[[Repeats], _Key], by_id: bool
) -> tuple[list[tuple[Repeats, Repeats]], list[Repeats], list[Repeats]]:
    alike: dict[_Key, tuple[list[Repeats], list[Repeats]]] = defaultdict(lambda: ([], []))
    for side, units in enumerate((base, new)):
        for unit in units:
            alike[key(unit)][side].append(unit)
    pairs: list[tuple[Repeats, Repeats]] = []
    base_only: list[Repeats] = []
    new_only: list[Repeats] = []
    for (*_, prompts), (before, after) in sorted(alike.items(), key=lambda item: item[0]):
        count = min(len(before), len(after)) if by_id or prompts else 0
        before, after = _shuffled(before), _shuffled(after)
        pairs += zip(before[:count], after[:count], strict=True)
        base_only += before[count:]
        new_only += after[count:]
    return pairs, base_only, new_only


def _shuffled(units: list[Repeats]) -> list[Repeats]:
    """Among equal prompts, any order that follows the replies would fake a link within pairs.

    The seed comes from the replies, so the order of a log changes nothing.
    """
    if len(units) > 1:
        units = sorted(units, key=lambda unit: unit[0].answers)
        random.Random(b"".join(unit[0].answers for unit in units)).shuffle(units)
    return units


def _is_cut_short(base: Repeats, new: Repeats) -> bool:
    before, after = (max(unit, key=lambda one: one.answered) for unit in (base, new))
    return after.answered < before.answered and after.all_prompts in before.prompts


def identical(base: Sample, new: Sample) -> bool:
    first, second = (
        Counter((one.all_prompts, one.answers) for unit in side.units for one in unit)
        for side in (base, new)
    )
    return first == second
