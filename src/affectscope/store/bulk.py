"""Many rows at once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Row, Select, Table, bindparam

Item = TypeVar("Item")
_MOST_PARAMETERS = 5000


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk


def rows_among(
    connection: Connection, query: Select[Any], column: ColumnElement[Any], values: Iterable[object]
) -> Iterator[Row[Any]]:
    query = query.where(column.in_(bindparam("among", expanding=True)))
    for chunk in chunks(values, _MOST_PARAMETERS):
        yield from connection.execute(query, {"among": chunk}).all()


def insert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        connection.execute(table.insert(), rows)


def update(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Each row is found by its primary key."""
    keys = table.primary_key.columns.keys()
    query = table.update().where(*(table.c[key] == bindparam(f"at_{key}") for key in keys))
    if rows:
        renamed = [{f"at_{k}" if k in keys else k: v for k, v in row.items()} for row in rows]
        connection.execute(query, renamed)
