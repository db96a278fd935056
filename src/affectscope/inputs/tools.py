"""Calls to tools, and whether they failed."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from affectscope.inputs.values import as_dict, as_dicts, as_name, decoded, first_of, name_in

_ERROR_TEXT = re.compile(
    r"""[\W_]{0,3}(?:tool[ _](?:call[ _]|use[ _])?)?(?:
    (?:[\w.]{1,60}(?-i:Error|Exception)|error|exception)
    \s*(?:[:(\]>!]|-\s|$|[45]\d\d\b|while|executing|calling|code)
    |an\ (?:unexpected\ )?error\ (?:has\ )?occurred|traceback\ \(most|fatal:
    |fail(?:ed|ure)(?:\s*[:.!]|$|\ to\ )|(?:request\ |connection\ )?timed\ out
    |permission\ denied|connection\ refused|http\ [45]\d\d\b
    |[45]\d\d\ (?:bad|unauthorized|forbidden|not\ found|too\ many|internal|service|gateway))""",
    re.IGNORECASE | re.VERBOSE,
)
_ERROR_STATUS = re.compile(r"error|failed|failure|timeout|[45]\d\d", re.IGNORECASE)
_OUTPUT_KEYS = ("content", "output", "response", "result")


class ToolUse(NamedTuple):
    """A call to a tool, or what came back from it."""

    id: str
    name: str
    is_result: bool = False
    failed: bool = False


def tool_call(call: Mapping[str, Any]) -> ToolUse:
    name = name_in(as_dict(first_of(call, "function", "custom")), "name") or _name(call)
    return ToolUse(_id(call), name or name_in(call, "type"), failed=_marked_failed(call))


def tool_result(result: Mapping[str, Any]) -> ToolUse:
    failed = _marked_failed(result) or is_error(first_of(result, *_OUTPUT_KEYS))
    return ToolUse(_id(result), _name(result), is_result=True, failed=failed)


def is_error(output: Any) -> bool:
    """Whether a tool's output is plainly an error, and does not merely mention one."""
    output = decoded(output)
    if parts := as_dicts(output):
        output = decoded(parts[0].get("text"))
    if isinstance(output, dict):
        refused = first_of(output, "success", "ok") is False
        return refused or _marked_failed(output) or name_in(output, "type").endswith("error")
    return isinstance(output, str) and bool(_ERROR_TEXT.match(output.strip()))


def _marked_failed(record: Mapping[str, Any]) -> bool:
    status = as_name(first_of(record, "status", "status_code"))
    return bool(first_of(record, "is_error", "isError", "error") or _ERROR_STATUS.fullmatch(status))


def _id(record: Mapping[str, Any]) -> str:
    return name_in(record, "tool_call_id", "tool_use_id", "call_id", "toolCallId", "id")


def _name(record: Mapping[str, Any]) -> str:
    return name_in(record, "name", "toolName")
