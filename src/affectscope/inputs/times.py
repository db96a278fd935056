"""Times, however they are spelt, as ISO 8601."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from dateutil import parser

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
