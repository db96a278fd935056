"""Messages, in any provider's shape, as steps: things said, and uses of tools."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from affectscope.core.transcript import (
    ASSISTANT,
    FILTERED,
    NO_CONTENT,
    SYSTEM,
    TEXT_PARTS,
    TOOL,
    Turn,
    message_parts,
    message_turn,
    part_text,
    was_filtered,
)
from affectscope.inputs.layout import Layout
from affectscope.inputs.records import as_dict, as_dicts, as_name, decoded, first_of, name_in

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


Step = Turn | ToolUse

_CALL_TYPES = ("tool_use", "_call", "tool-call")
_RESULT_TYPES = ("tool_result", "_call_output", "_call_response", "tool-result")
# Where applications and frameworks keep the words, in order of preference.
_PAYLOAD_KEYS = (
    "messages", "contents", "message", "input", "output", "question", "query", "prompt", "answer",
    "response", "reply", "completion", "result", "content", "text", "generations", "kwargs", "args",
)  # fmt: skip
_ALTERNATIVES = ("choices", "candidates")
_API_KEYS = ("role", "type", "object", "error", "usage", "tool_calls", "parts")


def message_steps(message: Mapping[str, Any], role: str | None) -> list[Step]:
    """At most one turn, among the uses of tools that came before and after its words."""
    if role == TOOL:
        parts = first_of(message, "content", "parts")
        results = [use for part in as_dicts(parts) if (use := _tool_use(part)) and use.is_result]
        return [*results] or [tool_result({**message, "content": parts})]
    if role in (None, ASSISTANT) and "type" in message and (use := _tool_use(message)):
        return [use]
    before: list[Step] = []
    after: list[Step] = []
    spoke = False
    for part in () if isinstance(message.get("content"), str) else message_parts(message):
        if isinstance(part, dict) and (use := _tool_use(part)):
            (after if spoke else before).append(use)
        spoke = spoke or part_text(part) is not None
    if calls := message.get("tool_calls"):
        after += map(tool_call, as_dicts(calls))
    if (old_call := message.get("function_call")) and as_dict(old_call):
        after.append(tool_call(as_dict(old_call)))
    turn = message_turn({**message, "role": None, "tool_calls": after}, role)
    return [*before, turn, *after] if turn else [*before, *after]


def is_silence(step: Step) -> bool:
    """Whether it is a reply that had no content at all."""
    return isinstance(step, Turn) and step.metadata.get("unread") == NO_CONTENT


def payload_steps(payload: Any, role: str, layout: Layout) -> list[Step]:
    """Whatever an application logged as an input or an output. Bare text is spoken by `role`."""
    value = decoded(payload)
    if isinstance(value, dict):
        steps = _object_steps(value, role, layout)
        if role == ASSISTANT and was_filtered(value):
            return _filtered(steps)
        if role == ASSISTANT and isinstance(payload, str) and not steps and _is_own_json(value):
            return [Turn(payload, role)]
        return steps
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        if all(_is_part(item) for item in value):
            return message_steps({"content": value}, role)
        return [step for item in value for step in payload_steps(item, role, layout)]
    if isinstance(value, list) and isinstance(payload, str):
        value = payload if value else None
    elif isinstance(value, list) and len(value) == 2 and value[0] in ("human", "user", "ai"):
        return message_steps({"content": value[1]}, layout.role_of(value[0]))
    return [] if value is None else message_steps({"content": value}, role)


def system_steps(request: Mapping[str, Any]) -> list[Step]:
    return message_steps({"content": first_of(request, "system", "instructions")}, SYSTEM)


def neighbours_joined(steps: list[Step]) -> list[Step]:
    """Anthropic reads neighbouring messages of one role as one turn."""
    joined: list[Step] = []
    for step in steps:
        last = joined[-1] if joined else None
        if (
            isinstance(step, Turn)
            and isinstance(last, Turn)
            and (step.role, step.metadata) == (last.role, last.metadata)
        ):
            last.text = "\n".join(filter(None, (last.text, step.text)))
        else:
            joined.append(step)
    return joined


def _object_steps(value: dict[str, Any], role: str, layout: Layout) -> list[Step]:
    kind = name_in(value, "type")
    if value.get("lc") and isinstance(path := value.get("id"), list) and path:  # LangChain's own
        value, kind = as_dict(value.get("kwargs")), str(path[-1]).partition("Message")[0].lower()
    named = value.get("role") or (kind if kind in ("human", "ai", "system", "tool") else None)
    if named or _tool_use(value) or first_of(value, "tool_calls", "parts"):
        steps = message_steps(value, layout.role_of(named) or (role if named else ASSISTANT))
        for step in steps:
            if isinstance(step, Turn) and (phase := name_in(value, "phase")):
                step.metadata["phase"] = phase
        return steps
    if kind in ("reasoning", "thinking"):
        return []
    if alternatives := as_dicts(first_of(value, *_ALTERNATIVES)):
        return payload_steps(alternatives[0], role, layout)
    keys = [key for key in _PAYLOAD_KEYS if key != ("input" if role == ASSISTANT else "output")]
    found = (payload_steps(value[key], role, layout) for key in keys if value.get(key))
    steps = next(filter(None, found), [])
    return steps if role == ASSISTANT else system_steps(value) + steps


def _filtered(steps: list[Step]) -> list[Step]:
    turns = [step for step in steps if isinstance(step, Turn)]
    if not turns:
        return [*steps, Turn("", ASSISTANT, {"unread": FILTERED})]
    turns[-1].metadata["unread"] = FILTERED
    return steps


def _is_own_json(value: dict[str, Any]) -> bool:
    """Whether the model wrote it, as against an API that had nothing to put in it."""
    return bool(value) and value.keys().isdisjoint((*_PAYLOAD_KEYS, *_ALTERNATIVES, *_API_KEYS))


def _tool_use(part: Mapping[str, Any]) -> ToolUse | None:
    kind = name_in(part, "type")
    if kind.endswith(_RESULT_TYPES):
        return tool_result(part)
    return tool_call(part) if kind.endswith(_CALL_TYPES) else None


def _is_part(item: Any) -> bool:
    """A piece of one message, as against a message or a Responses item."""
    if not isinstance(item, dict) or item.get("role"):
        return False
    return name_in(item, "type") in (*TEXT_PARTS, "thinking", "tool_use", "image_url")
