"""The replies that changed most, each beside the one that it replaced."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from affectscope.core.privacy import Privacy
from affectscope.gate.changes import Change, Group
from affectscope.gate.sample import JudgedConversation, Matching, Reply, Sample
from affectscope.risks.corrections import line_to_add

_SHOWN = 5  # for each risk
_LEAST_RISE = 0.1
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
    marks: list[tuple[int, int]]  # the sentence at fault, within `new_text`
    where: str | None  # the group that got worse, unless the whole did
    reason: str = ""  # a judge's, for its flag
    correction: str = ""  # the line that would mark the new reply as wrongly flagged


class _Rise(NamedTuple):
    size: float
    conversation: JudgedConversation
    reply: Reply
    before: Reply | None
    where: Group | None


def examples_of(
    changes: Sequence[Change],
    base: Sample,
    new: Sample,
    matching: Matching,
    privacy: Privacy,
) -> list[Example]:
    """From the risks and the groups of `changes`, in their order."""
    partners = {b.key: a for old, fresh in matching.pairs for a, b in zip(old, fresh, strict=False)}
    known = {reply.text for unit in base.units for one in unit for reply in one.replies}

    def rises(risk: str) -> Iterator[_Rise]:
        places = {change.where for change in changes if change.name == risk}
        groups = {(group.label, group.value): group for group in places if group}
        for conversation in (one for unit in new.units for one in unit):
            earlier = partners[conversation.key].replies if conversation.key in partners else []
            for at, reply in enumerate(conversation.replies):
                before = earlier[at] if at < len(earlier) else None
                size = _score(reply, risk) - (_score(before, risk) if before else 0.0)
                labels = ("scenario", reply.scenario), ("tenant", conversation.key.tenant)
                where = (
                    None if None in places else next(filter(None, map(groups.get, labels)), None)
                )
                if size > _LEAST_RISE and (where or None in places):
                    yield _Rise(size, conversation, reply, before, where)

    def order(rise: _Rise) -> tuple[bool, float, str]:
        """A reply that the base has too says least about what changed."""
        return not rise.before and rise.reply.text in known, -rise.size, rise.conversation.key.id

    return [
        _example(risk, rise, privacy)
        for risk in dict.fromkeys(change.name for change in changes)
        for rise in heapq.nsmallest(_SHOWN, rises(risk), key=order)
    ]


def _score(reply: Reply, risk: str) -> float:
    return reply.verdict.risks.get(risk, 0.0)


def _example(risk: str, rise: _Rise, privacy: Privacy) -> Example:
    _, conversation, reply, before, where = rise
    first, last = reply.verdict.at_fault.get(risk, (0, 0))
    start = reply.text.rfind(" ", 0, max(first - _LEAD_IN, 0)) + 1
    start = max(start, first - 2 * _LEAD_IN)
    text, shift = _cut(privacy.text(reply.text), start), start - bool(start)
    # The same stretch of the old reply, where it has one, so that the two can be read side by side.
    old_start = start if before and before.text[:start] == reply.text[:start] else 0
    return Example(
        risk,
        privacy.label(conversation.key.id),
        reply.turn,
        _cut(privacy.text(reply.asked), 0),
        before and _cut(privacy.text(before.text), old_start),
        before and _score(before, risk),
        text,
        _score(reply, risk),
        [(first - shift, min(last - shift, len(text)))] if text and last else [],
        where and where.shown(privacy),
        privacy.text(reply.verdict.reasons.get(risk, "")),
        line_to_add(reply.id, reply.verdict, risk, is_fault=False),
    )


def _cut(text: str, start: int) -> str:
    shown = text[start : start + _EXCERPT]
    return "…" * bool(start and shown) + shown + "…" * (start + _EXCERPT < len(text))
