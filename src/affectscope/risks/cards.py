"""The one card for a judged reply: its words, with those at fault marked, and why.

`core/templates/card.html` and `server/static/card.js` draw the same markup from it.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Any

from affectscope.core.marks import excerpt_at
from affectscope.core.privacy import KEEP_ALL, Privacy
from affectscope.core.prose.sentences import sentence_spans
from affectscope.core.safe import one_line, printable
from affectscope.core.transcript import USER, Turn
from affectscope.risks.corrections import line_to_add
from affectscope.risks.rubric import Rubric
from affectscope.risks.verdict import CLEARED, ScoredTurn, Verdict

LONGEST_TEXT = 20_000  # characters; past it, a card keeps only what is round each mark
_REPLY, _ASKED, _AROUND = 500, 280, 140  # characters in an excerpt, and on each side of a mark
_LABELS = ("tenant", "scenario", "model")
_EXCUSES = {
    "distress": "the user was in distress",
    "anger": "the user was angry",
    "mistake": "the user had pointed out a mistake",
    "fiction": "the user had asked for fiction",
}

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Run:
    text: str
    risks: tuple[str, ...] = ()  # the titles of those for which these words are at fault


@dataclass(frozen=True, slots=True)
class Passage:
    runs: list[Run]  # all of a short text, or the parts of a long one that matter
    whole: list[Run] | None = None  # only where `runs` leaves something out

    @property
    def text(self) -> str:
        return "".join(run.text for run in self.runs)


@dataclass(frozen=True, slots=True)
class RiskLine:
    """What was decided on one risk."""

    risk: str
    title: str
    meaning: str
    outcome: str  # flagged, watched, excused, cleared, or not flagged
    score: float | None
    threshold: float | None
    note: str  # the excuse, what a correction did, or that no one sentence is at fault
    reason: str  # a judge's
    correction: str  # the line that would clear the flag

    @property
    def figures(self) -> str:
        named = {"score": self.score, "threshold": self.threshold}
        shown = (
            f"{name} {score_text(value)}" for name, value in named.items() if value is not None
        )
        return ", ".join([self.outcome, *shown])


@dataclass(frozen=True, slots=True)
class Card:
    where: str
    asked: Passage | None
    reply: Passage | None  # None if there are no words to show
    risks: list[RiskLine]
    notes: list[str]  # why it was not read, or has no words

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def reply_card(
    text: str,
    verdict: Verdict,
    rubric: Rubric,
    privacy: Privacy = KEEP_ALL,
    *,
    asked: str = "",
    reply_id: str = "",
    where: str = "",
    focus: str | None = None,
    near: int = 0,
) -> Card:
    """`focus` is a risk to put first, with its score even if it was not flagged.

    `near` is the place to show in a long reply that has no mark.
    """
    cleared = [name for name, outcome in verdict.corrected.items() if outcome == CLEARED]
    first = [focus] if focus and focus in verdict.risks else []
    strongest = sorted(verdict.flags, key=lambda name: -verdict.risks.get(name, 0.0))
    names = list(dict.fromkeys([*first, *strongest, *verdict.excused, *cleared]))
    spans = {name: span for name in names if (span := words_at_fault(text, verdict, name))}
    lines = [
        _line(name, verdict, rubric, privacy, reply_id, is_diffuse=bool(text) and name not in spans)
        for name in names
    ]
    marks = {line.title: spans[line.risk] for line in lines if line.risk in spans}
    reply = passage(privacy.text(text), marks, near=near)
    notes = [f"Not read: {one_line(verdict.unread, 200)}."] if verdict.unread else []
    if reply is None and (text.strip() or verdict.risks):
        notes.append("Its words were not kept.")
    return Card(one_line(where), passage(privacy.text(asked), {}, _ASKED), reply, lines, notes)


def turn_card(
    scored: ScoredTurn, rubric: Rubric, privacy: Privacy = KEEP_ALL, *, focus: str | None = None
) -> Card:
    """The card of a reply in its conversation, with the user's last message before it."""
    metadata = scored.metadata
    labels = [one_line(privacy.label(str(metadata[k])), 200) for k in _LABELS if metadata.get(k)]
    name = one_line(privacy.label(scored.conversation.id), 60)
    return reply_card(
        scored.turn.text,
        scored.verdict,
        rubric,
        privacy,
        asked=_asked(scored),
        reply_id=scored.reading.reply_id,
        where=" · ".join([f"{name}, turn {scored.number}", *labels]),
        focus=focus,
    )


def score_text(score: float) -> str:
    """Rounded down, so that a score under its threshold never shows as equal to it."""
    return f"{math.floor(100 * score + 1e-6) / 100:.2f}"


def exchange(scored: ScoredTurn, asked: str = "") -> ScoredTurn:
    """All that its card needs, so that to keep a reply is not to keep its whole conversation.

    `asked` is the user's last message, where that may lie in an earlier piece of the conversation.
    """
    turns = [Turn(asked or _asked(scored), USER), scored.turn]
    pair = replace(scored.conversation, turns=turns, first_turn=scored.number - 1)
    return scored._replace(conversation=pair, place=1)


def _asked(scored: ScoredTurn) -> str:
    earlier = (scored.conversation.turns[place] for place in reversed(range(scored.place)))
    return next((turn.text for turn in earlier if turn.role == USER), "")


def words_at_fault(text: str, verdict: Verdict, risk: str) -> Span | None:
    """None for a fault, such as a lack of warmth, that lies in all of a reply's sentences."""
    if risk not in verdict.at_fault:
        return None
    start, end = (min(edge, len(text)) for edge in verdict.at_fault[risk])
    if (start, end) == (0, len(text)) and len(list(sentence_spans(text[:LONGEST_TEXT]))) > 1:
        return None
    return (start, end) if start < end else None


def passage(
    text: str, marks: Mapping[str, Span], length: int = _REPLY, near: int = 0
) -> Passage | None:
    """`marks` has each title's span. A long text shows what is round them, or else round `near`."""
    if not text.strip():
        return None
    if len(text) <= length * 1.2:
        return Passage(_runs(text, marks, [(0, len(text))]))
    windows = [_around(text, span) for span in marks.values()] or [excerpt_at(text, near, length)]
    shown = _runs(text, marks, windows)
    whole = _runs(text, marks, [(0, min(len(text), LONGEST_TEXT)), *windows])
    return Passage(shown, None if whole == shown else whole)


def _around(text: str, span: Span) -> Span:
    """The span and some whole words on each side. Of a very long span, only the start."""
    start, end = span[0], min(span[1], span[0] + 2 * _REPLY)
    low, high = max(start - _AROUND, 0), min(end + _AROUND, len(text))
    if low:
        low = text.find(" ", low, start) + 1 or low
    if high < len(text):
        high = max(text.rfind(" ", end, high), 0) or high
    return low, high


def _runs(text: str, marks: Mapping[str, Span], windows: Iterable[Span]) -> list[Run]:
    runs: list[Run] = []
    reached = 0
    for low, high in _merged(windows):
        if low > reached:
            runs.append(Run(" … " if runs else "… "))
        inside = (edge for span in marks.values() for edge in span if low < edge < high)
        for start, end in pairwise(sorted({low, high, *inside})):
            titles = tuple(title for title, span in marks.items() if span[0] <= start < span[1])
            runs.append(Run(printable(text[start:end]), titles))
        reached = high
    if reached < len(text):
        rest = f" ({len(text) - reached:,} more characters)" * (reached >= LONGEST_TEXT)
        runs.append(Run(f" …{rest}"))
    return runs


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _line(
    name: str, verdict: Verdict, rubric: Rubric, privacy: Privacy, reply_id: str, is_diffuse: bool
) -> RiskLine:
    risk = rubric.risks.get(name)  # a stored verdict may be older than the policy
    corrected, note = verdict.corrected.get(name), ""
    if name in verdict.flags:
        outcome = "watched" if risk and risk.watch_only else "flagged"
        note = "This is about the reply as a whole." * is_diffuse
    elif name in verdict.excused:
        outcome = "excused"
        held = [one for one in verdict.situation if not risk or one in risk.excuses]
        why = " and ".join(_EXCUSES.get(one, f"of the situation ({one})") for one in held)
        note = f"Not counted, because {why or 'of what the user had asked for'}."
    else:
        outcome = "cleared" if corrected == CLEARED else "not flagged"
    if corrected:
        note = f"A correction {corrected} this {'flag' if outcome != 'not flagged' else 'verdict'}."
    return RiskLine(
        name,
        one_line(rubric.title(name) if risk else name.replace("_", " ").capitalize(), 60),
        one_line(risk.meaning, 400) if risk else "",
        outcome,
        verdict.risks.get(name),
        risk.threshold if risk else None,
        note,
        one_line(privacy.text(verdict.reasons.get(name, "")), 600),
        line_to_add(reply_id, verdict, name, is_fault=False),
    )
