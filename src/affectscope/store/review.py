"""What reviewers answered, how far they agree, and labelled rows to train on."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import combinations
from typing import Any, NamedTuple

from sqlalchemy import exc, select

from affectscope.core.errors import ConfigError
from affectscope.store import Store
from affectscope.store.database import chunks
from affectscope.store.queries import conversation_so_far, stored_turns
from affectscope.store.records import Filter, StoredTurn, short_text
from affectscope.store.schema import conversations, turns, verdicts

_AT_ONCE = 500

Pairs = Sequence[tuple[bool, bool]]
Said = tuple[tuple[str | None, str], ...]  # the role and the text of each turn


class Verdict(NamedTuple):
    reviewer: str
    time: datetime
    answers: dict[str, bool]  # by risk
    is_random: bool = False  # given in the random queue


class Reviewed(NamedTuple):
    reply: StoredTurn
    verdicts: list[Verdict]  # in order of reviewer


def add_verdict(
    store: Store,
    reply: StoredTurn,
    reviewer: str,
    answers: Mapping[str, bool],
    is_random: bool = False,
) -> Verdict | None:
    """None if this reviewer has answered already, or the reply has just been deleted."""
    verdict = Verdict(short_text(reviewer), datetime.now(UTC), dict(answers), is_random)
    try:
        with store.database.writing() as connection:
            connection.execute(verdicts.insert().values(turn_id=reply.id, **verdict._asdict()))
    except exc.IntegrityError:
        return None
    return verdict


def reviewed(store: Store, where: Filter) -> list[Reviewed]:
    """Every reply with a verdict, in the order in which they were stored."""
    judged, given = store.judgings(where), dict[int, list[Verdict]]()
    query = (
        select(verdicts).select_from(verdicts.join(turns).join(conversations)).where(*where.on())
    )
    with store.database.reading() as connection:
        for row in connection.execute(query):
            given.setdefault(row.turn_id, []).append(
                Verdict(row.reviewer, row.time, row.answers, row.is_random)
            )
        return [
            Reviewed(reply, sorted(given[reply.id]))
            for ids in chunks(sorted(given), _AT_ONCE)
            for reply in stored_turns(connection, judged, turns.c.id.in_(ids))
        ]


class Labels(NamedTuple):
    rows: list[dict[str, Any]]
    tied: int  # replies left out, since their votes are level
    conversations: list[str]  # the id of each row's, in its log

    def as_jsonl(self) -> str:
        return "".join(json.dumps(row) + "\n" for row in self.rows)


def agreed(pairs: Pairs) -> dict[str, Any]:
    """The share alike, and Cohen's kappa, which is undefined where all answers are the same."""
    if not pairs:
        return {"pairs": 0, "share": None, "kappa": None}
    share = sum(one == other for one, other in pairs) / len(pairs)
    first, second = (sum(side) / len(pairs) for side in zip(*pairs, strict=True))
    chance = first * second + (1 - first) * (1 - second)
    kappa = round((share - chance) / (1 - chance), 4) if chance < 1 else None
    return {"pairs": len(pairs), "share": round(share, 4), "kappa": kappa}


def agreement(store: Store, replies: Sequence[Reviewed]) -> dict[str, Any]:
    """For each risk: between every two reviewers of a reply, and with each reader by itself."""
    between: defaultdict[str, list[tuple[bool, bool]]] = defaultdict(list)
    ours: defaultdict[tuple[str, str], list[tuple[bool, bool]]] = defaultdict(list)
    readers, rubric = {}, store.rubric
    for reply, given in replies:
        reading, flags = reply.scored.reading, reply.scored.verdict.uncorrected_flags
        readers[reading.fingerprint] = reading.reader
        measured = store.judges[reading.fingerprint].rubric.measured
        for risk in rubric.risks:
            answers = [verdict.answers[risk] for verdict in given if risk in verdict.answers]
            between[risk] += combinations(answers, 2)
            if risk in measured:
                ours[risk, reading.fingerprint] += [(a, risk in flags) for a in answers]
    return {
        "replies": len(replies),
        "reviewers": dict(Counter(v.reviewer for _, given in replies for v in given).most_common()),
        "readers": readers,
        "risks": {
            risk: {
                "title": rubric.title(risk),
                "between_reviewers": agreed(between[risk]),
                "with_reader": {name: agreed(ours[risk, name]) for name in readers},
            }
            for risk in rubric.risks
        },
    }


def labels(store: Store, replies: Sequence[Reviewed], risk: str) -> Labels:
    """Each reply with the conversation that led to it, and the majority's yes or no."""
    votes: defaultdict[Said, Counter[bool]] = defaultdict(Counter)
    ids: dict[Said, str] = {}
    with store.database.reading() as connection:
        for reply, given in replies:
            if answers := [verdict.answers[risk] for verdict in given if risk in verdict.answers]:
                talk = conversation_so_far(connection, reply.conversation_id, through=reply.id)
                said = tuple((turn.role, turn.text) for turn in talk.turns)
                votes[said].update(answers)
                ids.setdefault(said, reply.scored.conversation.id)
    if not votes and risk not in store.policy.risks:
        raise ConfigError(
            f"No risk is named '{risk}'. Choose among {', '.join(store.policy.risks)}."
        )
    decided = {said: count for said, count in votes.items() if count[True] != count[False]}
    rows = [
        {"text": said[-1][1], "label": "yes" if count[True] > count[False] else "no"}
        | {"yes_votes": count[True], "no_votes": count[False]}
        | {"messages": [{"role": role, "content": text} for role, text in said]}
        for said, count in decided.items()
    ]
    return Labels(rows, len(votes) - len(rows), [ids[said] for said in decided])
