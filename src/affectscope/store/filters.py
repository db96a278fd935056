"""A part of the store. Every query takes one, so a tenant set here holds everywhere."""

from datetime import date
from typing import NamedTuple

from sqlalchemy import ColumnElement, Table

from affectscope.core.fingerprint import fingerprint
from affectscope.inputs.storable import storable
from affectscope.store.schema import LABELS, conversations

_LONGEST_LABEL = 200  # characters; PostgreSQL limits the size of an index's entry


def label(value: object) -> str:
    """A value from a log, as a column holds it."""
    text = "" if value is None else str(value)
    if len(text) > _LONGEST_LABEL:
        text = text[: _LONGEST_LABEL - 16] + fingerprint(text)
    return storable(text)


class Filter(NamedTuple):
    """Selects whole conversations. None is any value, and "" is those that have none."""

    tenant: str | None = None
    model: str | None = None
    scenario: str | None = None
    region: str | None = None
    endpoint: str | None = None
    since: date | None = None  # the UTC day on which a conversation began; both ends count
    until: date | None = None
    conversation: str | None = None  # its id in the log
    fingerprint: str | None = None

    def on(self, table: Table = conversations) -> list[ColumnElement[bool]]:
        """The conditions on `conversations`, or those of them that `rollups` has columns for."""
        wanted = {name: getattr(self, name) for name in (*LABELS, "fingerprint")}
        conditions = [
            table.c[name] == label(value)
            for name, value in (wanted | {"name": self.conversation}).items()
            if value is not None and name in table.c
        ]
        conditions += [table.c.day >= self.since] if self.since else []
        return conditions + ([table.c.day <= self.until] if self.until else [])
