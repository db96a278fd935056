"""Decoding JSON within limits: a whole text, or a file value by value."""

import json
import math
import re
from typing import Any

from affectscope.core.errors import InputError
from affectscope.core.files import TextFile
from affectscope.inputs.records import MAX_RECORD_LENGTH, UnusableRecordError

MAX_NESTING = 100
TOO_LONG = f"a record over the limit of {MAX_RECORD_LENGTH:,} characters"
_TOO_DEEP = f"JSON nested deeper than the limit of {MAX_NESTING}"
_CHUNK = 1 << 20
_LOOK_AHEAD = 100  # characters, so that a number is never cut in two
_BETWEEN_VALUES = re.compile(r"[\s,:]*")


def _finite(number: str) -> float | None:
    """NaN and infinity would make the output invalid JSON."""
    return value if math.isfinite(value := float(number)) else None


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)


def decode_value(text: str) -> Any:
    try:
        value = _DECODER.decode(text.strip().lstrip("\ufeff").removesuffix(","))
    except RecursionError:
        raise UnusableRecordError(_TOO_DEEP) from None
    except ValueError as error:
        raise UnusableRecordError(f"not valid JSON ({_complaint(error)})") from None
    if text.count("{") + text.count("[") > MAX_NESTING and _too_deep(value):
        raise UnusableRecordError(_TOO_DEEP)
    return value


class Scanner:
    """A place in a JSON file, of which only the next value or so is in memory."""

    def __init__(self, file: TextFile) -> None:
        self.line = 1
        self.offset = 0  # characters passed
        self._file, self._text, self._at = file, "", 0

    def peek(self) -> str:
        """The next character that is no separator, or "" at the end."""
        while True:
            if gap := _BETWEEN_VALUES.match(self._text, self._at):
                self._move(gap.end())
            if len(self._text) - self._at > _LOOK_AHEAD or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, bracket: str) -> bool:
        if found := self.peek() == bracket:
            self._move(self._at + 1)
        return found

    def value(self) -> Any:
        while True:
            if not self.peek():
                raise self._fault("not valid JSON (it ends too soon)")
            try:
                return self._decoded()
            except ValueError as error:  # perhaps it only runs past what has been read
                if len(self._text) - self._at > MAX_RECORD_LENGTH:
                    raise self._fault(f"broken JSON, or {TOO_LONG}") from None
                if not self._read_more():
                    self._move(getattr(error, "pos", self._at))
                    raise self._fault(f"not valid JSON ({_complaint(error)})") from None

    def value_at_hand(self) -> Any:
        """The next value if all of it has been read already, or else None."""
        try:
            return self._decoded()
        except ValueError:
            return None

    def _decoded(self) -> Any:
        try:
            value, end = _DECODER.raw_decode(self._text, self._at)
        except RecursionError:
            raise self._fault(_TOO_DEEP) from None
        if _too_deep(value):
            raise self._fault(_TOO_DEEP)
        self._move(end)
        return value

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self.offset, self._at = self.offset + to - self._at, to

    def _read_more(self) -> bool:
        # Doubling keeps a long value linear.
        if more := self._file.stream.read(max(_CHUNK, len(self._text) - self._at)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _fault(self, cause: str) -> InputError:
        return InputError(f"{self._file.name}, line {self.line}: {cause}.")


def _complaint(error: ValueError) -> str:
    message = error.msg if isinstance(error, json.JSONDecodeError) else "a number is too long"
    return re.sub(r"( starting)? at$", "", message[:1].lower() + message[1:])


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for item in level
            if isinstance(item, dict | list)
            for child in (item.values() if isinstance(item, dict) else item)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True
