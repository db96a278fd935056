"""Finding each conversation's and each turn's time, whatever its column is called."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from affectscope.core.transcript import Conversation
from affectscope.inputs.layout import Layout, find_key, lookup, plain
from affectscope.inputs.records import Problems
from affectscope.inputs.times import AmbiguousDateError, infer_day_first, iso_time
from affectscope.inputs.values import as_dicts

_CLOCK = re.compile(r"\s*\d\d?:\d\d[\d:.]*\s*(?:[ap]m)?\s*", re.IGNORECASE)


def with_date_order(layout: Layout, sample: Sequence[Mapping[str, Any]]) -> Layout:
    """One date such as 25/03/2026 settles the order of day and month for its file."""
    if layout.day_first is not None:
        return layout
    return replace(layout, day_first=infer_day_first(_times(sample, layout)))


def settle_times(conversation: Conversation, line: int, layout: Layout, problems: Problems) -> None:
    """Each goes under "time", as ISO 8601."""
    for metadata in (conversation.metadata, *(turn.metadata for turn in conversation.turns)):
        value, columns = _time_in(metadata, layout) if metadata else (None, ())
        if value is None:
            continue
        for key in [key for key in metadata if plain(key) in columns]:
            del metadata[key]
        try:
            metadata["time"] = iso_time(value, layout.day_first)
        except AmbiguousDateError:
            metadata["time"] = value
            problems.warn_once(
                "dates",
                f"{conversation.source}, line {line}: '{value}' could have the day or the month "
                "first, so such dates are kept as typed. "
                "Say which with --day-first or --month-first.",
            )


def _times(sample: Sequence[Mapping[str, Any]], layout: Layout) -> Iterator[object]:
    for record in sample:
        for holder in (record, *as_dicts(lookup(record, layout.column("messages", record)))):
            yield _time_in(holder, layout)[0]


def _time_in(record: Mapping[str, Any], layout: Layout) -> tuple[object, tuple[str, ...]]:
    """With the columns that it came from. Spreadsheets often keep the date and the hour apart."""
    column = layout.column("time", record)
    value = lookup(record, column)
    if isinstance(value, str) and _CLOCK.fullmatch(value):
        day = find_key(record, ["date"])
        if day and day != column and record[day]:
            date = str(record[day]).removesuffix("T00:00:00")
            return f"{date} {value.strip()}", (plain(str(column)), "date")
    return value, (plain(str(column)),)
