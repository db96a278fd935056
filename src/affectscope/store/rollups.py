"""Totals for each day, tenant, model, scenario, region and endpoint, under one judging."""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from typing import Any

from sqlalchemy import Connection, select

from affectscope.store import bulk
from affectscope.store.filters import Filter
from affectscope.store.identity import digest
from affectscope.store.schema import LABELS, conversations, rollups, standings, to_json
from affectscope.store.totals import Counts, Standing


class Changes:
    def __init__(self) -> None:
        self._cells: defaultdict[tuple[Any, ...], Counts] = defaultdict(lambda: defaultdict(int))

    def count(self, judging: int, standing: Standing, sign: int = 1) -> None:
        standing.add_to(self._cells[judging, *standing.cell], sign)

    def save(self, connection: Connection) -> None:
        cells = {digest(b"", to_json(cell)): cell for cell in self._cells}
        query = select(rollups.c.key, rollups.c.totals)
        found = bulk.rows_among(connection, query, rollups.c.key, cells)
        old = {row.key: row.totals for row in found}
        new, changed = [], []
        for key, cell in cells.items():
            counts = self._cells[cell]
            for name, value in json.loads(old[key]).items() if key in old else ():
                counts[name] += value
            row: dict[str, Any] = {
                "key": key,
                "totals": to_json({k: v for k, v in counts.items() if v}),
            }
            if not counts["stored"]:
                connection.execute(rollups.delete().where(rollups.c.key == key))
            elif key in old:
                changed.append(row)
            else:
                row |= {"judging_id": cell[0], "day": date.fromisoformat(cell[1])}
                new.append(row | dict(zip(LABELS, cell[2:], strict=True)))
        bulk.insert(connection, rollups, new)
        bulk.update(connection, rollups, changed)


def summed(
    connection: Connection, judging: int, where: Filter, by: Sequence[str]
) -> defaultdict[tuple[Any, ...], Counts]:
    groups: defaultdict[tuple[Any, ...], Counts] = defaultdict(lambda: defaultdict(int))
    if where.conversation is None:
        query = select(rollups.c.totals, *(rollups.c[name] for name in by))
        query = query.where(rollups.c.judging_id == judging, *where.on(rollups))
        for totals, *group in connection.execute(query):
            counts = groups[tuple(group)]
            for name, value in json.loads(totals).items():
                counts[name] += value
    else:
        query = select(standings.c.body, *(conversations.c[name] for name in by))
        query = query.select_from(standings.join(conversations))
        query = query.where(standings.c.judging_id == judging, *where.on())
        for body, *group in connection.execute(query):
            Standing(*json.loads(body)).add_to(groups[tuple(group)])
    return groups
