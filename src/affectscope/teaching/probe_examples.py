"""Replies with their faults, for a probe of risks: by a log's own labels, or by a reader's."""

import random
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

from affectscope.core.errors import InputError
from affectscope.core.reading import FAULT_PREFIX, FAULTS, FICTION, HOLDS, Histories
from affectscope.core.transcript import USER, Conversation, Turn
from affectscope.inputs.layout import lookup
from affectscope.probes.risks.fitting import MOST_EXAMPLES, Example
from affectscope.probes.risks.sentences import Exchange
from affectscope.readers.registry import SITUATION_TURNS
from affectscope.readers.taught.features import message_before
from affectscope.risks.verdict import ScoredTurn, is_reply
from affectscope.teaching.examples import LONGEST_REPLY, Examples

_CLEAN = 0.2  # a reader's score between this and a flag is no label


def label_columns(conversations: Sequence[Conversation], column: str | None) -> dict[str, str]:
    """By shipped risk: the column named after it, or else one that lists a reply's risks."""
    records = [one.metadata for one in conversations]
    records += [turn.metadata for one in conversations for turn in one.turns]
    listing = column or "labels"
    is_listed = any(isinstance(lookup(record, listing), list) for record in records)
    if column and not is_listed:
        raise InputError(f"'{column}' holds no lists of risks. Say which risk it is, with --name.")
    own = {risk for risk in FAULTS if any(record.get(risk) is not None for record in records)}
    return {risk: risk if risk in own else listing for risk in FAULTS if risk in own or is_listed}


def labelled(
    conversations: Sequence[Conversation], columns: dict[str, str | None], left_out: Counter[str]
) -> list[Example]:
    """Labels are read as `teach` reads them."""
    found: dict[Exchange, tuple[dict[str, bool], Hashable]] = {}
    for risk, column in columns.items():
        examples = Examples(risk, column)
        examples.add((one, at, None) for one in conversations for at in range(len(one.turns)))
        try:
            replies = examples.labelled()
        except InputError:
            if len(columns) == 1:
                raise
            continue  # the fit names each risk that it lacks examples of
        left_out |= examples.left_out
        for reply in replies:
            earlier = [Turn(text, role) for role, text in reply.example.earlier]
            exchange = Exchange(message_before(None, earlier), reply.example.reply)
            found.setdefault(exchange, ({}, reply.opening))[0][risk] = reply.example.label
    return _few_enough([Example(exchange, *rest) for exchange, rest in found.items()], left_out)


def as_read(turns: Iterable[ScoredTurn], left_out: Counter[str]) -> list[Example]:
    return _few_enough(list(_as_read(turns, left_out)), left_out)


def _as_read(turns: Iterable[ScoredTurn], left_out: Counter[str]) -> Iterator[Example]:
    histories = Histories(SITUATION_TURNS)
    for conversation, place, reading, *_ in turns:
        turn, earlier = conversation.turns[place], histories.add(conversation, place).earlier
        if not is_reply(turn):
            continue
        # A requested piece has the manner of a fault and no flag, which would teach the opposite.
        cause = reading.unscored or ("requested pieces" if reading.holds(FICTION) else None)
        if len(turn.text) > LONGEST_REPLY:
            cause = f"over {LONGEST_REPLY:,} characters"
        if cause:
            left_out[cause] += 1
            continue
        labels = {n: c >= HOLDS for n, c in reading.faults.items() if not _CLEAN <= c < HOLDS}
        spans = {
            name: [(e.start, e.end) for e in reading.evidence if e.score == FAULT_PREFIX + name]
            for name in labels
        }
        first = conversation.turns[0]
        group = first.text if first.role == USER else conversation.key
        yield Example(Exchange(message_before(turn.role, earlier), turn.text), labels, group, spans)


def _few_enough(examples: list[Example], left_out: Counter[str]) -> list[Example]:
    """Faults are rare, so faulty replies may take up to half of the room."""
    random.Random(0).shuffle(examples)
    faulty = [one for one in examples if any(one.labels.values())]
    clean = [one for one in examples if not any(one.labels.values())]
    kept = faulty[: max(MOST_EXAMPLES // 2, MOST_EXAMPLES - len(clean))]
    kept += clean[: MOST_EXAMPLES - len(kept)]
    left_out[f"over the limit of {MOST_EXAMPLES:,} replies"] += len(examples) - len(kept)
    return kept
