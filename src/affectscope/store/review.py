"""What reviewers answered, how far they agree, and labelled rows to train on."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import combinations
from operator import attrgetter
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import exc, select

from affectscope.core.errors import ConfigError
from affectscope.store import Store
from affectscope.store.database import chunks
from affectscope.store.queries import conversation_so_far, stored_turns
from affectscope.store.records import Filter, StoredTurn, label
from affectscope.store.schema import conversations, turns, verdicts

_AT_ONCE = 500

Pairs = Sequence[tuple[bool, bool]]
Said = tuple[tuple[str | None, str], ...]  # the role and the text of each turn
# Reviewers differ; a flag that one of them denies; no flag, where one of them said yes; no score
# from the reader; and no score, where one of them said yes.
Kind = Literal["split", "wrong", "missed", "unscored", "unscored_yes"]


class Verdict(NamedTuple):
    reviewer: str  # folded
    time: datetime
    answers: dict[str, bool]  # by risk
    is_random: bool = False  # given in the random queue
    is_revised: bool = False  # given after one was taken back, and so after our reading was shown
    is_set_aside: bool = False  # kept, and not counted


class Reviewed(NamedTuple):
    reply: StoredTurn
    verdicts: list[Verdict]  # those that count, in order of reviewer

    def answers(self, risk: str) -> list[bool]:
        return [verdict.answers[risk] for verdict in self.verdicts if risk in verdict.answers]

    def readers_answer(self, risk: str) -> bool | None:
        """Before any correction. None where the reader gave this reply no score for the risk."""
        ours = self.reply.scored.verdict
        return risk in ours.uncorrected_flags if risk in ours.risks else None

    def kinds(self, risk: str) -> set[Kind]:
        """Which of agreement's counts it is in."""
        answers, ours = set(self.answers(risk)), self.readers_answer(risk)
        holds: dict[Kind, bool] = {
            "split": len(answers) > 1,
            "wrong": ours is True and False in answers,
            "missed": ours is False and True in answers,
            "unscored": ours is None and bool(answers),
            "unscored_yes": ours is None and True in answers,
        }
        return {kind for kind, is_so in holds.items() if is_so}


class Given(NamedTuple):
    """A verdict, and where it is."""

    verdict: Verdict
    turn_id: int
    conversation_id: int


def add_verdict(
    store: Store,
    reply: StoredTurn,
    reviewer: str,
    answers: Mapping[str, bool],
    is_random: bool = False,
) -> Verdict | None:
    """None if this reviewer has answered already, or the reply has just been deleted."""
    row = {"turn_id": reply.id, "reviewer": label(reviewer), "time": datetime.now(UTC)}
    try:
        with store.database.writing() as connection:
            connection.execute(
                verdicts.insert().values(**row, answers=dict(answers), is_random=is_random)
            )
    except exc.IntegrityError:
        return None
    return verdict_on(store, reply, reviewer)


def verdict_on(store: Store, reply: StoredTurn, reviewer: str) -> Verdict | None:
    """This reviewer's, if they have one that counts."""
    theirs = verdicts.c.turn_id == reply.id, verdicts.c.reviewer == label(reviewer)
    found = _given(store, *theirs, ~verdicts.c.is_set_aside)
    return found[0].verdict if found else None


def last_verdict(store: Store, where: Filter, reviewer: str) -> Given | None:
    """Even if it has been taken back, so that to take it back twice loses no other."""
    theirs = verdicts.c.reviewer == label(reviewer)
    return next(iter(_given(store, *where.on(), theirs, limit=1)), None)


def take_back(store: Store, where: Filter, reviewer: str, turn_id: int) -> Verdict | None:
    """The reply then waits for this reviewer again. None unless it is the last they answered."""
    last = last_verdict(store, where, reviewer)
    if last is None or last.turn_id != turn_id:
        return None
    theirs = verdicts.update().filter_by(turn_id=turn_id, reviewer=label(reviewer))
    with store.database.writing() as connection:
        connection.execute(theirs.values(is_set_aside=True))
    return last.verdict._replace(is_set_aside=True)


def all_verdicts(store: Store, where: Filter) -> list[Given]:
    """The newest first, with those that are set aside."""
    return _given(store, *where.on(), *where.on_turns())


def _given(store: Store, *conditions: Any, limit: int | None = None) -> list[Given]:
    ours, earlier = verdicts.c, verdicts.alias().c
    same = earlier.turn_id == ours.turn_id, earlier.reviewer == ours.reviewer
    is_revised = select(earlier.id).where(*same, earlier.id < ours.id).exists()
    query = select(verdicts, is_revised.label("is_revised"), turns.c.conversation_id)
    query = query.select_from(verdicts.join(turns).join(conversations)).where(*conditions)
    with store.database.reading() as connection:
        rows = connection.execute(query.order_by(ours.id.desc()).limit(limit)).all()
    fields = attrgetter(*Verdict._fields)
    return [Given(Verdict(*fields(row)), row.turn_id, row.conversation_id) for row in rows]


def reviewed(store: Store, where: Filter) -> list[Reviewed]:
    """Every reply with a verdict that counts, in the order in which they were stored."""
    judged, given = store.judgings(where), dict[int, list[Verdict]]()
    for verdict, turn_id, _ in all_verdicts(store, where):
        if not verdict.is_set_aside:
            given.setdefault(turn_id, []).append(verdict)
    with store.database.reading() as connection:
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
    readings = [one.reply.scored.reading for one in replies]
    readers = {reading.fingerprint: reading.reader for reading in readings}
    counted = [verdict for one in replies for verdict in one.verdicts]
    return {
        "replies": len(replies),
        "reviewers": dict(Counter(verdict.reviewer for verdict in counted).most_common()),
        "revised": sum(verdict.is_revised for verdict in counted),
        "readers": readers,
        "risks": {
            risk: {"title": store.rubric.title(risk)} | _agreement_on(risk, replies, readers)
            for risk in store.rubric.risks
        },
    }


def _agreement_on(risk: str, replies: Sequence[Reviewed], readers: Iterable[str]) -> dict[str, Any]:
    between: list[tuple[bool, bool]] = []
    pairs = {name: list[tuple[bool, bool]]() for name in readers}
    counts = {name: Counter[Kind]() for name in pairs}
    for one in replies:
        answers, reader = one.answers(risk), one.reply.scored.reading.fingerprint
        between += combinations(answers, 2)
        if (ours := one.readers_answer(risk)) is not None:
            pairs[reader] += [(answer, ours) for answer in answers]
        counts[reader].update(one.kinds(risk))
    return {
        "between_reviewers": agreed(between),
        "split": sum(count["split"] for count in counts.values()),
        "with_reader": {name: agreed(theirs) for name, theirs in pairs.items()},
        "against_reader": {
            name: {kind: count[kind] for kind in get_args(Kind) if kind != "split"}
            for name, count in counts.items()
        },
    }


def labels(store: Store, replies: Sequence[Reviewed], risk: str) -> Labels:
    """Each reply with the conversation that led to it, and the majority's yes or no."""
    votes: defaultdict[Said, Counter[bool]] = defaultdict(Counter)
    ids: dict[Said, str] = {}
    with store.database.reading() as connection:
        for one in replies:
            if answers := one.answers(risk):
                reply = one.reply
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
