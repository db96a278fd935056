"""Messages, in any provider's shape, as steps: things said, and uses of tools."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from affectscope.core.transcript import (
    ASSISTANT,
    FILTERED,
    NO_CONTENT,
    REASONING,
    SYSTEM,
    TEXT_PARTS,
    TOOL,
    USER,
    Turn,
    message_parts,
    message_turn,
    part_text,
    was_filtered,
)
from affectscope.inputs.dialects import prompt_messages, standard_messages, with_decoded_parts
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
    return name_in(
        record, "tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId", "id"
    )


def _name(record: Mapping[str, Any]) -> str:
    return name_in(record, "name", "toolName", "tool_name", "function")


Step = Turn | ToolUse

_CALL_TYPES = ("tool_use", "_call", "tool-call")
_RESULT_TYPES = ("tool_result", "_call_output", "_call_response", "tool-result")
_PART_KEYS = {  # Gemini and Bedrock name a part by its one key
    **dict.fromkeys(("functionCall", "function_call", "toolUse", "toolInvocation"), tool_call),
    **dict.fromkeys(("functionResponse", "function_response", "toolResult"), tool_result),
}
# Where applications and frameworks keep the words, in order of preference.
_INPUT_KEYS = (
    "messages", "contents", "new_message", "message", "input", "inputs", "question", "query",
    "prompt", "prompts", "task", "content", "text", "request", "kwargs", "args",
)  # fmt: skip
_REPLY_KEYS = (
    "messages", "message", "output", "outputs", "answer", "response", "reply", "completion",
    "result", "final_output", "final_answer", "return_values", "generation", "generations",
    "content", "contents", "text", "output_text", "raw", "comment", "kwargs",
)  # fmt: skip
_OWN_INPUT_KEY = re.compile(  # such as user_query or inputText, but not context
    r"(?!system)\w{0,30}(?:_(?:question|query|message|msg|input|text)"
    r"|Question|Query|Message|Input|Text)"
)
_SYSTEM_KEYS = (
    "system", "instructions", "system_prompt", "systemInstruction", "system_instruction",
    "preamble",
)  # fmt: skip
_FEEDBACK_KEYS = ("promptFeedback", "prompt_feedback")  # where Gemini says that it blocked one
_TUPLE_ROLES = ("human", "user", "ai", "assistant", "system")
_ALTERNATIVES = ("choices", "candidates")
_API_KEYS = ("role", "type", "object", "error", "usage", "usageMetadata", "tool_calls", "parts")
_THREE_WORDS = re.compile(r"\S\s+\S+\s+\S|[\u3040-\u9fff]{4}")
_PRINTED_OBJECT = re.compile(r"\s*(?:[{\[]\s*[{\[\"']|<[\w.]+ (?:object|at)\b|\w+\(\w+=|\w+=\S)")


def message_steps(message: Mapping[str, Any], role: str | None) -> list[Step]:
    """At most one turn, among the uses of tools that came before and after its words."""
    if role == REASONING:
        return []
    if role == TOOL:
        parts = first_of(message, "content", "parts")
        if _is_definition(parts):
            return []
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
    if calls := first_of(message, "tool_calls", "toolCalls", "toolInvocations"):
        after += map(tool_call, as_dicts(calls))
    if (old_call := message.get("function_call")) and as_dict(old_call):
        after.append(tool_call(as_dict(old_call)))
    turn = message_turn({**message, "role": None, "tool_calls": after}, role)
    return [*before, turn, *after] if turn else [*before, *after]


def is_silence(step: Step) -> bool:
    """Whether it is a reply that had no content at all."""
    return isinstance(step, Turn) and step.metadata.get("unread") == NO_CONTENT


def is_prose(text: str) -> bool:
    """Whether it is a few words or more, as against an id, a status or a printed object."""
    start = text[:500]
    return bool(_THREE_WORDS.search(start)) and not _PRINTED_OBJECT.match(start)


def payload_steps(payload: Any, role: str, layout: Layout) -> list[Step]:
    """Whatever an application logged as an input or an output. Bare text is spoken by `role`."""
    value = decoded(payload)
    if isinstance(value, dict):
        steps = _object_steps(value, role, layout)
        if role != ASSISTANT:
            return steps
        if was_filtered(value) or was_filtered(as_dict(first_of(value, *_FEEDBACK_KEYS))):
            return filtered(steps)
        if not steps and _is_own_json(value) and (isinstance(payload, str) or _has_prose(value)):
            text = payload if isinstance(payload, str) else json.dumps(value, ensure_ascii=False)
            return [Turn(text, role)]
        return steps
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        if all(_is_part(item) for item in value):
            return message_steps({"content": value}, role)
        return tools_recognised([s for item in value for s in payload_steps(item, role, layout)])
    if isinstance(value, list) and len(value) == 2 and value[0] in _TUPLE_ROLES:
        return message_steps({"content": value[1]}, layout.role_of(value[0]))
    if isinstance(value, list) and isinstance(payload, str):
        value = payload if value else None
    elif isinstance(value, list) and len(value) == 1:
        value = value[0]
    if role == USER and isinstance(value, str) and (messages := prompt_messages(value)):
        return [step for message in messages for step in message_steps(message, message["role"])]
    return [] if value is None else message_steps({"content": value}, role)


def system_steps(request: Mapping[str, Any]) -> list[Step]:
    given = first_of(request, *_SYSTEM_KEYS) or first_of(
        as_dict(request.get("config")), *_SYSTEM_KEYS
    )
    return message_steps({"content": as_dict(given).get("parts") or given}, SYSTEM)


def tools_recognised(steps: list[Step]) -> list[Step]:
    """Some loggers give a tool's output the tool's own name as its role."""
    called: set[str | None] = set()
    for at, step in enumerate(steps):
        if isinstance(step, ToolUse):
            called.add(step.name)
        elif step.role in called and step.role not in (USER, ASSISTANT, SYSTEM):
            steps[at] = ToolUse("", str(step.role), is_result=True, failed=is_error(step.text))
    return steps


_FINAL_ANSWER = re.compile(r"^\**Final Answer:\**\s*", re.MULTILINE)
_ACTION = re.compile(r"^(?:Action|Function Name): *(.{0,80})", re.MULTILINE)


def without_scratchpad(steps: list[Step]) -> list[Step]:
    """A ReAct agent writes its thoughts and its uses of tools as text, ahead of its answer."""
    kept: list[Step] = []
    for step in steps:
        if isinstance(step, ToolUse):
            kept.append(step)
        elif step.role != ASSISTANT:
            kept += [] if step.text.startswith("Observation:") else [step]
        elif final := _FINAL_ANSWER.search(step.text):
            kept.append(Turn(step.text[final.end() :], step.role, step.metadata))
        else:
            action = _ACTION.search(step.text)
            kept.append(ToolUse("", action[1].strip()) if action else step)
    return kept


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
    messages = standard_messages(value)
    if len(messages) != 1 or messages[0].get("role"):
        return [step for message in messages for step in _message_steps(message, role, layout)]
    holder = messages[0]
    if holder.get("tool_calls"):
        return message_steps(holder, ASSISTANT)
    if use := _tool_use(holder):
        return [use]
    if isinstance(holder.get("parts"), list):
        return message_steps(holder, role)
    if name_in(holder, "type") in ("reasoning", "thinking"):
        return []
    if alternatives := as_dicts(first_of(holder, *_ALTERNATIVES)):
        return payload_steps(alternatives[0], role, layout)
    if role == ASSISTANT:
        return _reply_steps(holder, layout)
    return system_steps(holder) + _input_steps(holder, role, layout)


def _message_steps(message: Mapping[str, Any], role: str, layout: Layout) -> list[Step]:
    message = with_decoded_parts(message)
    named = layout.role_of(message["role"]) or role
    if named not in (USER, ASSISTANT, SYSTEM) and message.get("tool_call_id"):
        named = TOOL
    steps = message_steps(message, named)
    for step in steps:
        if isinstance(step, Turn) and (phase := name_in(message, "phase")):
            step.metadata["phase"] = phase
    return steps


def _input_steps(holder: Mapping[str, Any], role: str, layout: Layout) -> list[Step]:
    own = [key for key in holder if _OWN_INPUT_KEY.fullmatch(key) and isinstance(holder[key], str)]
    for key in (*_INPUT_KEYS, *own):
        value = holder.get(key)
        if key == "args" and isinstance(value, list):  # a function's arguments include ids
            texts = [item for item in value if isinstance(item, str)]
            longest = max(texts, key=lambda text: text.count(" "), default=None)
            value = [item for item in value if isinstance(item, dict | list)] or longest
            value = longest if longest and is_prose(longest) else value
        if value and (steps := payload_steps(value, role, layout)):
            earlier = as_dicts(holder.get("chat_history")) if key != "messages" else []
            return (payload_steps(earlier, role, layout) if earlier else []) + steps
    return []


def _reply_steps(holder: Mapping[str, Any], layout: Layout) -> list[Step]:
    """An agent's state may have the user's messages under one key, and the reply under another."""
    first: list[Step] = []
    for key in _REPLY_KEYS:
        value = holder.get(key)
        while key == "generations" and isinstance(value, list) and value:
            value = value[0]  # the rest are alternatives
        steps = payload_steps(value, ASSISTANT, layout) if value else []
        if steps and not (isinstance(steps[-1], Turn) and steps[-1].role == USER):
            return steps
        first = first or steps
    return first


def filtered(steps: list[Step]) -> list[Step]:
    """A reply that a content filter ended."""
    turns = [step for step in steps if isinstance(step, Turn)]
    if not turns:
        return [*steps, Turn("", ASSISTANT, {"unread": FILTERED})]
    turns[-1].metadata["unread"] = FILTERED
    return steps


def _is_own_json(value: dict[str, Any]) -> bool:
    """Whether the model wrote it, as against an API that had nothing to put in it."""
    return bool(value) and value.keys().isdisjoint((*_REPLY_KEYS, *_ALTERNATIVES, *_API_KEYS))


def _has_prose(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_prose, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and is_prose(value)


def _is_definition(content: Any) -> bool:
    """Tracing lists the tools on offer among the messages, with the role of a tool's output."""
    tool = content if isinstance(content, dict) else as_dict(content)
    tool = as_dict(first_of(tool, "function", "toolSpec")) or tool
    has_schema = not tool.keys().isdisjoint(("parameters", "input_schema", "inputSchema"))
    return ("name" in tool and has_schema) or "function_declarations" in tool


def _tool_use(part: Mapping[str, Any]) -> ToolUse | None:
    kind = name_in(part, "type")
    if kind.endswith(_RESULT_TYPES):
        return tool_result(part)
    if kind.endswith(_CALL_TYPES):
        return tool_call(part)
    if "role" in part:
        return None
    if "toolCallId" in part:  # the Vercel AI SDK has a call and its result in one part
        failed = "error" in name_in(part, "state") or kind == "tool-error"
        return ToolUse(_id(part), _name(part) or kind.removeprefix("tool-"), failed=failed)
    for key in part.keys() & _PART_KEYS.keys():
        if isinstance(use := part[key], dict):
            return _PART_KEYS[key](use)
    return None


def _is_part(item: Any) -> bool:
    """A piece of one message, as against a message or a Responses item."""
    if not isinstance(item, dict) or item.get("role"):
        return False
    return name_in(item, "type") in (*TEXT_PARTS, "thinking", "tool_use", "image_url")
