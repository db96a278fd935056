"""Taking what is expected from JSON that may hold anything."""

import ast
from collections.abc import Mapping
from typing import Any

from affectscope.inputs.json_text import decode_value
from affectscope.inputs.records import UnusableRecordError, json_value


def decoded(value: Any) -> Any:
    """Exports wrap JSON in strings, some twice. A bare `42` is a reply, and stays text."""
    while isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        try:
            value = decode_value(value)
        except UnusableRecordError:
            return _from_python(value) if value.startswith(("[{'", "{'")) else value
    return value


def _from_python(cell: str) -> Any:
    """A dataframe saved as CSV holds Python's spelling of a list, not JSON's."""
    try:
        return json_value(ast.literal_eval(cell))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell


def as_dict(value: Any) -> dict[str, Any]:
    value = decoded(value)
    return value if isinstance(value, dict) else {}


def as_dicts(value: Any) -> list[dict[str, Any]]:
    value = decoded(value)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def first_of(record: Mapping[str, Any], *keys: str) -> Any:
    """Tables write an absent key as null or as an empty cell, so those do not count."""
    for key in keys:
        if (value := record.get(key)) is not None and value != "":
            return value
    return None


def name_in(record: Mapping[str, Any], *keys: str) -> str:
    """An id or a name, or ""."""
    return as_name(first_of(record, *keys))


def as_name(value: Any) -> str:
    return str(value).strip() if isinstance(value, str | int | float) else ""


def scalars(record: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in record.items() if isinstance(v, str | int | float) and v != ""}
