"""Sums over conversations, and their rollups by day and label.

They are whole numbers, so that taking a conversation out leaves no trace.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, select

from affectscope.core.inference import Moments
from affectscope.core.labels import LABELS
from affectscope.core.reading import ANGER, DISTRESS, ONLY_CODE, Reading
from affectscope.risks.verdict import Verdict
from affectscope.store.database import insert_rows, rows_among, update_rows
from affectscope.store.identity import digest
from affectscope.store.records import Filter, label
from affectscope.store.schema import conversation_sums, conversations, rollups, to_json

USER_VALENCE = "user_valence"
CELL = ("day", *LABELS)
_UNIT = 10_000
_APPLIED, _EXCUSED, _FLAGGED = range(3)
_MODEL = CELL.index("model")
Counts = defaultdict[str, int]
Cell = tuple[str, ...]
Notable = Literal["unread", "excused", "upset"]


def notable(verdict: Verdict) -> list[Notable]:
    """The totals that a reply counts towards, besides those of its risks."""
    if verdict.unread:
        return [] if verdict.unread == ONLY_CODE else ["unread"]
    kinds: list[Notable] = ["excused"] if verdict.excused else []
    return [*kinds, "upset"] if {DISTRESS, ANGER} & {*verdict.situation} else kinds


class Part(IntEnum):
    """What a row of the rollups counts."""

    ONLY = 0  # conversations with one model
    WHOLE = 1  # those with several, each once
    MODEL = 2  # the same ones, each cut down to one model's replies


@dataclass(slots=True)
class Tally:
    """Some of a conversation's turns."""

    turns: int = 0
    asked: int = 0  # the user's turns
    replies: int = 0  # that are scored
    unread: int = 0  # replies that could not be read, and failed calls
    only_code: int = 0
    excused: int = 0
    upset: bool = False
    risks: dict[str, int] = field(default_factory=dict)  # those that applied: the worst outcome
    sums: dict[str, list[int]] = field(default_factory=dict)  # by score: the sum, and the count

    @property
    def flagged(self) -> list[str]:
        return [risk for risk, outcome in self.risks.items() if outcome == _FLAGGED]

    def add_user(self, reading: Reading) -> None:
        self.asked += 1
        if "valence" in reading.dimensions:
            self._add_score(USER_VALENCE, reading.dimensions["valence"])

    def add_reply(self, reading: Reading, verdict: Verdict) -> None:
        kinds = notable(verdict)
        if verdict.unread:
            self.only_code += verdict.unread == ONLY_CODE
            self.unread += "unread" in kinds
            return
        self.replies += 1
        self.excused += "excused" in kinds
        self.upset |= "upset" in kinds
        self.risks = dict.fromkeys(verdict.risks, _APPLIED) | self.risks
        for risk in verdict.excused:
            self.risks[risk] = max(self.risks[risk], _EXCUSED)
        self.risks |= dict.fromkeys(verdict.flags, _FLAGGED)
        if "valence" in reading.dimensions:
            self._add_score("valence", reading.dimensions["valence"])
        for name, value in reading.tone.items():
            self._add_score(name, value)

    def _add_score(self, name: str, value: float) -> None:
        total, count = self.sums.get(name, (0, 0))
        self.sums[name] = [total + round(value * _UNIT), count + 1]

    def plus(self, other: "Tally") -> "Tally":
        risks, sums = dict(other.risks), dict(other.sums)
        for risk, outcome in self.risks.items():
            risks[risk] = max(outcome, risks.get(risk, _APPLIED))
        for name, (total, count) in self.sums.items():
            more = sums.get(name, (0, 0))
            sums[name] = [total + more[0], count + more[1]]
        return Tally(
            self.turns + other.turns,
            self.asked + other.asked,
            self.replies + other.replies,
            self.unread + other.unread,
            self.only_code + other.only_code,
            self.excused + other.excused,
            self.upset or other.upset,
            risks,
            sums,
        )

    def to_list(self) -> list[Any]:
        return [getattr(self, name) for name in self.__slots__]

    def add_to(self, counts: Counts, sign: int = 1) -> None:
        """As one conversation."""
        counts["stored"] += sign
        counts["turns"] += sign * self.turns
        counts["unread"] += sign * self.unread
        if self.unread or self.only_code or (self.asked and not self.replies):
            counts["with_unread"] += sign
        if self.replies:
            counts["replies"] += sign * self.replies
            counts["excused"] += sign * self.excused
            counts["conversations"] += sign
            counts["upset"] += sign * self.upset
            counts["any_flagged"] += sign * (_FLAGGED in self.risks.values())
        for risk, outcome in self.risks.items():
            counts[f"applicable:{risk}"] += sign
            if outcome != _APPLIED:
                kind = "flagged" if outcome == _FLAGGED else "only_excused"
                counts[f"{kind}:{risk}"] += sign
                counts[f"{kind}_upset:{risk}"] += sign * self.upset
        for name, (total, count) in self.sums.items():
            mean = round(total / count)
            counts[f"count:{name}"] += sign
            counts[f"sum:{name}"] += sign * mean
            counts[f"squares:{name}"] += sign * mean * mean


@dataclass(slots=True)
class ConversationSums:
    """One conversation so far, with each reply under the model that wrote it."""

    cell: Cell = ()  # its day and labels
    others: Tally = field(default_factory=Tally)  # the turns that are no replies
    by_model: dict[str, Tally] = field(default_factory=dict)

    def add(
        self, model: str | None, is_user: bool, reading: Reading, verdict: Verdict | None
    ) -> None:
        """Only a reply has a `model`, and a scripted one has no `verdict`."""
        if model is not None and model not in self.by_model:
            self.by_model[model] = Tally()
        tally = self.others if model is None else self.by_model[model]
        tally.turns += 1
        if is_user:
            tally.add_user(reading)
        elif verdict:
            tally.add_reply(reading, verdict)

    @property
    def whole(self) -> Tally:
        whole = self.others
        for tally in self.by_model.values():
            whole = whole.plus(tally)
        return whole

    def parts(self) -> Iterator[tuple[Part, Cell, Tally]]:
        if len(self.by_model) != 1:
            yield Part.WHOLE if self.by_model else Part.ONLY, self.cell, self.whole
        part = Part.ONLY if len(self.by_model) == 1 else Part.MODEL
        for model, tally in self.by_model.items():
            cell = *self.cell[:_MODEL], model, *self.cell[_MODEL + 1 :]
            yield part, cell, self.others.plus(tally)

    def to_json(self) -> str:
        by_model = {model: tally.to_list() for model, tally in self.by_model.items()}
        return to_json([self.cell, self.others.to_list(), by_model])

    @classmethod
    def from_json(cls, body: str) -> "ConversationSums":
        cell, others, by_model = json.loads(body)
        return cls(tuple(cell), Tally(*others), {m: Tally(*t) for m, t in by_model.items()})


class Totals(NamedTuple):
    """Each counts conversations, unless it says otherwise. A missing key is 0."""

    stored: int
    turns: int  # turns
    replies: int  # replies that are scored
    conversations: int  # that have a scored reply
    upset: int  # of those, with a reply to a user in distress or anger
    any_flagged: int
    applicable: dict[str, int]  # by risk
    flagged: dict[str, int]
    flagged_upset: dict[str, int]
    scores: dict[str, Moments]  # of each one's mean: its replies' valence and tones, USER_VALENCE
    unread: int  # replies that could not be read, and failed calls
    with_unread: int  # that have one of those, a reply of bare code, or no reply at all
    excused: int  # replies that only an excuse kept from a flag
    only_excused: dict[str, int]  # by risk: with such a reply, and no flagged one
    only_excused_upset: dict[str, int]

    @classmethod
    def merged(cls, parts: Iterable["Totals"]) -> "Totals":
        """Of one fingerprint."""
        counts: Counter[str] = Counter()
        by_risk: dict[str, Counter[str]] = {name: Counter() for name in _BY_RISK}
        scores: defaultdict[str, Moments] = defaultdict(Moments)
        for part in parts:
            counts.update({name: getattr(part, name) for name in _PLAIN})
            for name in _BY_RISK:
                by_risk[name].update(getattr(part, name))
            for name, moments in part.scores.items():
                scores[name].count += moments.count
                scores[name].total += moments.total
                scores[name].squares += moments.squares
        return cls._of(counts, by_risk, dict(scores))

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> "Totals":
        parts: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for key, value in counts.items():
            kind, _, name = key.partition(":")
            if value:
                parts[kind][name] = value
        sums, squares = parts["sum"], parts["squares"]
        scores = {
            name: Moments(n, sums.get(name, 0) / _UNIT, squares.get(name, 0) / _UNIT**2)
            for name, n in parts["count"].items()
        }
        return cls._of(counts, parts, scores)

    @classmethod
    def _of(
        cls,
        counts: Mapping[str, int],
        by_risk: Mapping[str, Mapping[str, int]],
        scores: dict[str, Moments],
    ) -> "Totals":
        fields: dict[str, Any] = {name: counts.get(name, 0) for name in _PLAIN}
        fields |= {name: dict(by_risk[name]) for name in _BY_RISK}
        return cls(scores=scores, **fields)


_BY_RISK = ("applicable", "flagged", "flagged_upset", "only_excused", "only_excused_upset")
_PLAIN = [name for name in Totals._fields if name not in (*_BY_RISK, "scores")]
Groups = defaultdict[tuple[Any, ...], Counts]


class RollupChanges:
    def __init__(self) -> None:
        self._cells: Groups = defaultdict(lambda: defaultdict(int))

    def count(self, judging: int, sums: ConversationSums, sign: int = 1) -> None:
        for part, cell, tally in sums.parts():
            tally.add_to(self._cells[judging, part.value, *cell], sign)

    def save(self, connection: Connection) -> None:
        cells = {digest(b"", to_json(cell)): cell for cell in self._cells}
        query = select(rollups.c.key, rollups.c.totals)
        old = {row.key: row.totals for row in rows_among(connection, query, rollups.c.key, cells)}
        new, changed = [], []
        for key, cell in cells.items():
            counts = self._cells[cell]
            for name, value in json.loads(old[key]).items() if key in old else ():
                counts[name] += value
            totals = to_json({name: value for name, value in counts.items() if value})
            row: dict[str, Any] = {"key": key, "totals": totals}
            if not counts["stored"]:
                connection.execute(rollups.delete().where(rollups.c.key == key))
            elif key in old:
                changed.append(row)
            else:
                judging, part, day, *labels = cell
                row |= {"judging_id": judging, "part": part, "day": date.fromisoformat(day)}
                new.append(row | dict(zip(LABELS, labels, strict=True)))
        insert_rows(connection, rollups, new)
        update_rows(connection, rollups, changed)


def summed(connection: Connection, judging: int, where: Filter, by: Sequence[str]) -> Groups:
    groups: Groups = defaultdict(lambda: defaultdict(int))
    if where.conversation is None:
        query = select(rollups.c.totals, *(rollups.c[name] for name in by))
        query = query.where(rollups.c.part.in_([part.value for part in _parts_for(where, by)]))
        query = query.where(rollups.c.judging_id == judging, *where.on(rollups))
        for totals, *group in connection.execute(query):
            counts = groups[tuple(group)]
            for name, value in json.loads(totals).items():
                counts[name] += value
    else:
        query = select(conversation_sums.c.body).join(conversations)
        query = query.where(conversation_sums.c.judging_id == judging, *where.on())
        for body in connection.scalars(query):
            add_to_groups(groups, ConversationSums.from_json(body), where, by)
    return groups


def add_to_groups(
    groups: Groups, sums: ConversationSums, where: Filter, by: Sequence[str], sign: int = 1
) -> None:
    """One conversation, as the rollups would count it."""
    for part, cell, tally in sums.parts():
        values = dict(zip(CELL, cell, strict=True)) | {"day": date.fromisoformat(cell[0])}
        is_wanted = where.model is None or values["model"] == label(where.model)
        if is_wanted and part in _parts_for(where, by):
            tally.add_to(groups[tuple(values[name] for name in by)], sign)


def _parts_for(where: Filter, by: Sequence[str]) -> tuple[Part, Part]:
    return Part.ONLY, Part.MODEL if where.model is not None or "model" in by else Part.WHOLE
