"""What a Python program holds, as a log. Lists and frames become the records that a file gives."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import Any, TypeAlias

from affectscope.core.errors import AffectscopeWarning, InputError
from affectscope.core.safe import one_line
from affectscope.core.transcript import Conversation, Turn
from affectscope.core.wording import counted
from affectscope.inputs.containers import unwrapped
from affectscope.inputs.conversations import prepared
from affectscope.inputs.layout import Layout
from affectscope.inputs.log import Log
from affectscope.inputs.records import MAX_NESTING, TOO_DEEP, Problems, Record, json_value
from affectscope.inputs.sources import Rows, Source

# A path, a `Log`, a list of conversations, messages or paths, or a data frame. No type names the
# frames of every library.
Data: TypeAlias = Any
_KINDS = "a path, a list of conversations or of messages, or a pandas or Polars DataFrame"


def log_of(data: Data, layout: Layout | None = None, name: str = "data") -> Log:
    """`name` stands for the name of a file, where there is none."""
    if isinstance(data, Log):
        if layout not in (None, data.layout):
            raise InputError("A Log has a layout of its own. Give this one to Log(paths, layout).")
        return data
    if (frame := frame_of(data)) is not None:
        return _Records(name, _rows(frame), layout)
    if isinstance(data, bytes) or not isinstance(data, Iterable | os.PathLike | Conversation):
        raise InputError(f"Cannot read a value of type {type(data).__name__}. Give {_KINDS}.")
    first, items = peeked(data)
    if isinstance(first, Conversation):
        return _Conversations(name, items, layout)
    if not isinstance(first, str | os.PathLike):
        return _Records(name, items, layout)
    paths = list(_only(items, (str, os.PathLike), name))
    for path in paths:
        if isinstance(path, str) and " " in path and not os.path.exists(path):  # noqa: PTH110
            raise InputError(
                f"Cannot read {one_line(path, 200)}: no such file. A string is taken for a path, "
                'so give texts as [{"text": ...}].'
            )
    return Log(paths, layout)


def peeked(data: Data) -> tuple[Any, Iterator[Any]]:
    """The first item or None, and then all of them. A lone path or record is its own only item."""
    is_lone = isinstance(data, str | os.PathLike | Mapping | Conversation)
    items = iter([data] if is_lone else data)
    start = list(islice(items, 1))
    return next(iter(start), None), chain(start, items)


def frame_of(data: Data) -> Any:
    """A narwhals frame, or None where `data` is no frame of any library."""
    if "columns" not in dir(type(data)):  # asking a lazy frame itself would start its query
        return None
    import narwhals

    frame = narwhals.from_native(data, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        return frame.collect()
    return frame if isinstance(frame, narwhals.DataFrame) else None


def warn_of(problems: Problems) -> None:
    """What a command would say on standard error, at the line that called our caller."""
    told = [*problems.warnings, *problems.doubts]
    if problems.examples:
        file, line, reason = problems.examples[0]
        first = f"The first is number {line} in {file}: {reason}."
        told.insert(0, f"{counted(problems.skipped, 'record')} skipped. {first}")
    for message in told:
        warnings.warn(one_line(message), AffectscopeWarning, stacklevel=3)


class _InMemory(Log):
    def __init__(self, name: str, items: Iterable[Any], layout: Layout | None) -> None:
        super().__init__([], layout)
        self.name, self._items = name, items


class _Records(_InMemory):
    def _conversations(self) -> Iterator[Conversation]:
        records = (Record(at, _as_json(item)) for at, item in enumerate(self._items, 1))
        rows = Rows(unwrapped(records, self.layout))
        self._sources.named = [Source(self.name, "", lambda: contextlib.nullcontext(rows))]
        return super()._conversations()


class _Conversations(_InMemory):
    def _conversations(self) -> Iterator[Conversation]:
        given = _only(self._items, (Conversation,), self.name)
        return prepared(one if one.source else replace(one, source=self.name) for one in given)


def _only(items: Iterable[Any], kinds: tuple[type, ...], name: str) -> Iterator[Any]:
    for number, item in enumerate(items, 1):
        if not isinstance(item, kinds):
            raise InputError(
                f"{name}: item {number} is of type {type(item).__name__}, unlike the first. "
                "Give items of one kind."
            )
        yield item


def _rows(frame: Any) -> Iterator[dict[str, Any]]:
    import narwhals

    # After `set_index`, pandas keeps a conversation's id or a time outside the columns.
    index = narwhals.maybe_get_index(frame)
    if index is not None and (
        levels := [n for n in index.names if n not in (None, *frame.columns)]
    ):
        frame = narwhals.from_native(frame.to_native().reset_index(levels))
    columns = {str(column.name): _cells(column) for column in frame.iter_columns()}
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _cells(column: Any) -> list[Any]:
    pairs = zip(column.to_list(), column.is_null().to_list(), strict=True)
    cells = [None if is_missing else cell for cell, is_missing in pairs]
    given = [cell for cell in cells if cell is not None]
    # One blank cell makes pandas turn whole numbers into floats, and the id 7 into "7.0".
    if len(given) < len(cells) and all(isinstance(c, float) and c.is_integer() for c in given):
        return [cell if cell is None else int(cell) for cell in cells]
    return cells


def _as_json(value: Any, depth: int = 0) -> Any:
    """A copy, as it would come back from a file."""
    if value is None or isinstance(value, str):
        return value
    if depth > MAX_NESTING:
        raise InputError(f"The data holds {TOO_DEEP}, or holds itself. Leave that part out.")
    if isinstance(value, Conversation):
        raise InputError("The data mixes Conversations with other items. Give items of one kind.")
    if isinstance(value, Turn):
        value = value.metadata | {"role": value.role, "content": value.text}
    elif hasattr(value, "model_dump"):  # the messages of the OpenAI, Anthropic and LangChain SDKs
        value = value.model_dump(exclude_none=True)
    elif hasattr(value, "tolist"):  # NumPy's arrays and numbers
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _as_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item, depth + 1) for item in value]
    return json_value(value)
