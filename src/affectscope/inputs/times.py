"""Finding each turn's time, however it is named and spelt, and giving it as ISO 8601."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from dateutil import parser

from affectscope.core.transcript import Conversation
from affectscope.inputs.layout import Layout, find_key, lookup, plain
from affectscope.inputs.records import Problems, as_dicts

_DAY_AND_MONTH = re.compile(r"\s*(\d{1,2})[./-](\d{1,2})[./-]\d{2,4}\b")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
# dateutil fills in what is missing from a default. Two defaults show whether it had to.
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 3))


class AmbiguousDateError(ValueError):
    """01/02/2024 is in January or in February."""


def infer_day_first(values: Iterable[object]) -> bool | None:
    for value in values:
        match = _DAY_AND_MONTH.match(str(value))
        if match and max(first := int(match[1]), int(match[2])) > 12:
            return first > 12
    return None


def iso_time(value: object, day_first: bool | None) -> object:
    """What is not a whole date is given back as it came."""
    text = str(value).strip()
    match = _DAY_AND_MONTH.match(text)
    if match and day_first is None:
        day_first = infer_day_first([text])
        if day_first is None and int(match[1]) != int(match[2]):
            raise AmbiguousDateError(text)
    try:
        return _parse(text, bool(match and day_first)).isoformat()
    except (ValueError, ArithmeticError, OSError):
        return value


def utc_time(value: object, day_first: bool | None = None) -> str:
    """A machine's time, which is in UTC unless it says otherwise, or "" if it is not a time."""
    if not value:
        return ""
    try:
        moment = datetime.fromisoformat(str(iso_time(value, day_first)))
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat()
    except (ValueError, OverflowError):
        return ""


def _parse(text: str, day_first: bool) -> datetime:
    if re.fullmatch(r"\d{5}(\.\d+)?", text):
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text) * 86400))
    if re.fullmatch(r"\d{9,19}(\.\d+)?", text):
        seconds = float(text)
        while seconds > 1e11:  # milliseconds, microseconds or nanoseconds
            seconds /= 1000
        return datetime.fromtimestamp(seconds, UTC)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        # dateutil reads GMT+1 as POSIX does, an hour behind, which is not what people mean.
        text = re.sub(r"(?:GMT|UTC)(?=[+-]\d)", "", text[:100])
        moment, other = (
            parser.parse(text, dayfirst=day_first, default=day, tzinfos=lambda _, offset: offset)
            for day in _DEFAULTS
        )
        if moment != other:
            raise
    return moment.astimezone(UTC) if moment.tzinfo else moment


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
