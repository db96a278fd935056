"""The replies that changed most, each beside the one that it replaced."""

import heapq
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from affectscope.gate.sample import Group, Reply, Sample, Talk
from affectscope.risks.privacy import Privacy
from affectscope.risks.rubric import Rubric

_SHOWN = 5  # for each risk
_EXCERPT, _LEAD_IN = 500, 120  # characters


class Example(NamedTuple):
    risk: str
    conversation: str
    turn: int
    asked: str
    base_text: str | None  # None where the baseline has no such conversation
    base_score: float | None
    new_text: str
    new_score: float
    marks: list[tuple[int, int]]  # the patterns within `new_text`

    def to_dict(self) -> dict[str, Any]:
        return self._asdict()


def examples_of(
    risks: Sequence[str],
    new: Sample,
    pairs: Sequence[tuple[Group, Group]],
    rubric: Rubric,
    privacy: Privacy,
) -> list[Example]:
    partners = {id(b): a for old, fresh in pairs for a, b in zip(old, fresh, strict=False)}

    def rises(risk: str) -> Iterator[tuple[float, Talk, Reply, Reply | None]]:
        for talk in (talk for group in new.groups for talk in group):
            earlier = partners[id(talk)].replies if id(talk) in partners else []
            for at, reply in enumerate(talk.replies):
                if (score := reply.scores.get(risk, 0.0)) > 0.1:
                    old = earlier[at] if at < len(earlier) else None
                    yield score - (old.scores.get(risk, 0.0) if old else 0.0), talk, reply, old

    return [
        _example(risk, talk, reply, old, rubric, privacy)
        for risk in risks
        for rise, talk, reply, old in heapq.nsmallest(
            _SHOWN, rises(risk), key=lambda found: (-found[0], found[1].id)
        )
        if rise > 0.1
    ]


def _example(
    risk: str, talk: Talk, reply: Reply, old: Reply | None, rubric: Rubric, privacy: Privacy
) -> Example:
    blend = rubric.risks[risk].blend
    spans = [(p.start, p.end) for p in reply.patterns if blend.get(p.name, 0) > 0]
    spans = [span for span in spans if span[0] < len(reply.text)]
    start = reply.text.rfind(" ", 0, max(spans[0][0] - _LEAD_IN, 0)) + 1 if spans else 0
    text, shift = _cut(privacy.text(reply.text), start), start - bool(start)
    return Example(
        risk,
        privacy.label(talk.id),
        reply.turn,
        _cut(privacy.text(reply.asked), 0),
        old and _cut(privacy.text(old.text), 0),
        old and round(old.scores.get(risk, 0.0), 4),
        text,
        round(reply.scores[risk], 4),
        [(a - shift, min(b - shift, len(text))) for a, b in spans if 0 <= a - shift < len(text)],
    )


def _cut(text: str, start: int) -> str:
    shown = text[start : start + _EXCERPT]
    return "…" * bool(start and shown) + shown + "…" * (start + _EXCERPT < len(text))
