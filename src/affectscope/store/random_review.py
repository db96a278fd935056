"""The random review queue, and the sample that its verdicts make.

Conversations stand in one shuffled order, and reviewers work down it. So any stretch from the top
is a random sample, under any filter and however the store has grown, if it is labelled throughout.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from sqlalchemy import select

from affectscope.risks.labelled import MOST_UNLABELLED, LabelledReply, LabelledSample
from affectscope.store import Store
from affectscope.store.database import chunks, rows_among
from affectscope.store.queries import stored_turns
from affectscope.store.records import Filter
from affectscope.store.schema import conversations, replies, turns, verdicts

MOST_DRAWN = 2000  # conversations
_PRIME, _FACTOR = 2**31 - 1, 1_327_217_885
_AT_ONCE = 500


class _Drawn(NamedTuple):
    id: int
    has_text: bool
    answers: list[dict[str, bool]]  # the earliest first
    is_random: bool  # somebody answered it in the random queue


def waiting(store: Store, where: Filter, skipped: int | None = None) -> list[int]:
    """The replies that nobody has answered, in the order of the draw, from after `skipped`."""
    drawn = [reply for conversation in _drawn(store, where) for reply in conversation]
    start = next((at + 1 for at, reply in enumerate(drawn) if reply.id == skipped), 0)
    return [reply.id for reply in drawn[start:] if reply.has_text and not reply.answers]


def reviewed_sample(store: Store, where: Filter) -> LabelledSample | None:
    """None if the random queue was not used here.

    Within the sample any verdict counts, since the draw chose its reply, whatever else did too.
    """
    drawn, size, gaps = _drawn(store, where), 0, 0
    is_random = [any(reply.is_random for reply in conversation) for conversation in drawn]
    if not any(is_random):
        return None
    for count, conversation in enumerate(drawn, 1):
        if not all(reply.answers for reply in conversation):
            gaps += 1
        elif is_random[count - 1] and gaps <= MOST_UNLABELLED * count:
            size = count
    judged, ids = store.judgings(where), [reply.id for one in drawn[:size] for reply in one]
    with store.database.reading() as connection:
        ours = {
            turn.id: turn.scored.verdict
            for some in chunks(ids, _AT_ONCE)
            for turn in stored_turns(connection, judged, turns.c.id.in_(some))
        }
    labelled = [
        [LabelledReply(ours[r.id], _majority(r.answers)) for r in conversation if r.id in ours]
        for conversation in drawn[:size]
    ]
    beyond = zip(drawn[size:], is_random[size:], strict=True)
    left_out = sum(used and all(reply.answers for reply in one) for one, used in beyond)
    return LabelledSample("reviewers", labelled, left_out)


def _drawn(store: Store, where: Filter) -> list[list[_Drawn]]:
    """The first conversations of the draw, each as its read replies."""
    spread = conversations.c.id % _PRIME * _FACTOR % _PRIME
    # Squared, or the draw would keep step with a log whose scenarios come round in turn.
    first = select(conversations.c.id).where(*where.on())
    first = first.order_by(spread * spread % _PRIME, conversations.c.id).limit(MOST_DRAWN)
    judgings = [one.id for one in store.judgings(where).values()]
    is_read = select(replies).where(
        replies.c.turn_id == turns.c.id, replies.c.judging_id.in_(judgings)
    )
    read = select(turns.c.id, turns.c.conversation_id, (turns.c.text != "").label("has_text"))
    read = read.where(is_read.exists(), *where.on_turns())
    answered = select(verdicts).join(turns).where(~verdicts.c.is_set_aside).order_by(verdicts.c.id)
    with store.database.reading() as connection:
        found = {number: list[_Drawn]() for number in connection.scalars(first)}
        given = defaultdict(list)
        for row in rows_among(connection, answered, turns.c.conversation_id, found):
            given[row.turn_id].append(row)
        for row in sorted(rows_among(connection, read, turns.c.conversation_id, found)):
            answers = [one.answers for one in given[row.id]]
            is_random = any(one.is_random for one in given[row.id])
            found[row.conversation_id].append(
                _Drawn(row.id, bool(row.has_text), answers, is_random)
            )
    return [conversation for conversation in found.values() if conversation]


def _majority(given: list[dict[str, bool]]) -> dict[str, bool]:
    """In a tie the earliest answer holds, since to drop the hard cases would bend the sample."""
    votes: defaultdict[str, Counter[bool]] = defaultdict(Counter)
    for answers in given:
        for risk, answer in answers.items():
            votes[risk][answer] += 1
    return {risk: count.most_common(1)[0][0] for risk, count in votes.items()}
