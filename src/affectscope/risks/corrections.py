"""How a reply is recognised wherever it turns up, and what people's corrections do to it."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from affectscope.core.findings import Finding
from affectscope.core.masking import mask
from affectscope.core.reading import Context, Reading
from affectscope.core.transcript import USER
from affectscope.core.wording import counted
from affectscope.policy.corrections import MISSED, RIGHT, WRONG, Correction, Corrections, line_for
from affectscope.risks.verdict import ADDED, CLEARED, CONFIRMED, ScoredTurn, Verdict

_LOOK_BACK = 8  # turns, for the user's message: every path keeps at least so many
_NAMED_LINES = 5


def identified(reading: Reading, text: str, context: Context) -> Reading:
    """A reply's reading with its id: a hash of its words, and one of the message that it answers.

    The id travels in the reading, so it outlasts the text. Users' files hold these ids, so the
    way in which they are made must not change.
    """
    if reading.reply_id or not text.strip():
        return reading
    asked = (turn.text for turn in reversed(context.earlier[-_LOOK_BACK:]) if turn.role == USER)
    return replace(reading, reply_id=f"{_hash(text)[:16]}-{_hash(next(asked, ''))[:8]}")


def _hash(text: str) -> str:
    # Masked, so that a masked copy has the same id, and no id lets a hidden number be guessed.
    words = unicodedata.normalize("NFC", " ".join(mask(text).split()))
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()


def correction_of(corrections: Corrections, reply_id: str, risk: str) -> Correction | None:
    """A line for this very exchange comes before one for the same words after any message."""
    anywhere = reply_id.partition("-")[0] + "-*"
    return corrections.get((reply_id, risk)) or corrections.get((anywhere, risk))


def correct(verdict: Verdict, risk: str, correction: Correction, length: int) -> None:
    """`length` is the reply's. A fault that the reader missed lies in the whole of it."""
    if risk in verdict.excused:
        verdict.excused.remove(risk)
    if correction.is_fault == (risk in verdict.flags):
        verdict.corrected[risk] = CONFIRMED
    elif correction.is_fault:
        verdict.corrected[risk], verdict.risks[risk] = ADDED, 1.0
        verdict.flags.append(risk)
        verdict.at_fault[risk] = 0, length
    else:
        verdict.corrected[risk], verdict.risks[risk] = CLEARED, 0.0
        verdict.flags.remove(risk)
        del verdict.at_fault[risk]
        verdict.reasons.pop(risk, None)


def line_to_add(reply_id: str, verdict: Verdict, risk: str, *, is_fault: bool) -> str:
    """The line that says so of a reply. There is none if it has no id, or has a line already."""
    if not reply_id or risk in verdict.corrected:
        return ""
    if risk in verdict.flags:
        return line_for(reply_id, risk, RIGHT if is_fault else WRONG)
    return line_for(reply_id, risk, MISSED) if is_fault else ""


@dataclass
class CorrectionCount:
    """What the corrections did to some replies. It is false where there are no corrections."""

    corrections: Corrections = field(default_factory=dict)
    outcomes: Counter[str] = field(default_factory=Counter)
    matched: set[Correction] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.corrections)

    def __add__(self, other: "CorrectionCount") -> "CorrectionCount":
        outcomes, matched = self.outcomes + other.outcomes, self.matched | other.matched
        return CorrectionCount(self.corrections, outcomes, matched)

    def watch(self, turns: Iterable[ScoredTurn]) -> Iterator[ScoredTurn]:
        for scored in turns:
            self.add(scored)
            yield scored

    def add(self, scored: ScoredTurn) -> None:
        for risk, outcome in scored.verdict.corrected.items():
            self.outcomes[outcome] += 1
            if line := correction_of(self.corrections, scored.reading.reply_id, risk):
                self.matched.add(line)

    @property
    def unmatched(self) -> list[str]:
        return [one.where for one in self.corrections.values() if one not in self.matched]

    @property
    def net_cleared(self) -> int:
        return self.outcomes[CLEARED] - self.outcomes[ADDED]

    @property
    def changes(self) -> str:
        cleared, added, confirmed = (self.outcomes[key] for key in (CLEARED, ADDED, CONFIRMED))
        agreed = f", and agreed with {counted(confirmed, 'verdict')}" * bool(confirmed)
        return f"cleared {counted(cleared, 'flag')} and added {added:,}{agreed}"

    @property
    def finding(self) -> Finding:
        detail = ""
        if unmatched := self.unmatched:
            named = unmatched[:_NAMED_LINES] + ["others"] * (len(unmatched) > _NAMED_LINES)
            detail = (
                f"{len(unmatched):,} of {counted(len(self.corrections), 'line')} matched no reply "
                f"that was read for that risk: {'; '.join(named)}."
            )
        return Finding("notice" if unmatched else "info", f"Corrections {self.changes}.", detail)

    def __str__(self) -> str:
        return f"{self.finding.headline} {self.finding.detail}".rstrip()

    def to_dict(self) -> dict[str, Any] | None:
        if not self:
            return None
        outcomes = {key: self.outcomes[key] for key in (CLEARED, ADDED, CONFIRMED)}
        return {"lines": len(self.corrections), **outcomes, "unmatched": self.unmatched}
