"""Messages, in any provider's shape, as steps: things said, and uses of tools."""

import re
from collections.abc import Mapping
from typing import Any

from affectscope.core.transcript import ASSISTANT, SYSTEM, TOOL, Turn
from affectscope.inputs.layout import Layout
from affectscope.inputs.tools import ToolUse, tool_call, tool_result
from affectscope.inputs.values import as_dict, as_dicts, decoded, first_of, name_in

Step = Turn | ToolUse

_TEXT_TYPES = ("", "text", "input_text", "output_text", "refusal")
_CALL_TYPES = ("tool_use", "_call", "tool-call")
_RESULT_TYPES = ("tool_result", "_call_output", "_call_response", "tool-result")
_INLINE_REASONING = re.compile(
    r"\s*<(think|thinking)>.*?(?:</\1>\s*|\Z)"
    r"|(?:(?!<think>|```).)*?\n</think>\n\s*",  # some chat templates write the opening tag
    re.DOTALL,
)
_HIDDEN = "__REDACTED__"
# Where applications and frameworks keep the words, in order of preference.
_PAYLOAD_KEYS = (
    "messages", "contents", "message", "input", "output", "question", "query", "prompt", "answer",
    "response", "reply", "completion", "result", "content", "text", "generations", "kwargs", "args",
)  # fmt: skip
_ALTERNATIVES = ("choices", "candidates")


def message_steps(message: Mapping[str, Any], role: str | None) -> list[Step]:
    """At most one turn, among the uses of tools that came before and after its words."""
    if role == TOOL:
        parts = first_of(message, "content", "parts")
        results = [use for part in as_dicts(parts) if (use := _tool_use(part)) and use.is_result]
        return [*results] or [tool_result({**message, "content": parts})]
    if role in (None, ASSISTANT) and "type" in message and (use := _tool_use(message)):
        return [use]
    content = message.get("content")
    before, texts, after = _split(message.get("parts") if content is None else content)
    extra = (message.get("refusal"), as_dict(message.get("audio")).get("transcript"))
    texts += [text for text in extra if isinstance(text, str)]
    after += map(tool_call, as_dicts(message.get("tool_calls")))
    if old_call := as_dict(message.get("function_call")):
        after.append(tool_call(old_call))
    text = "\n".join(filter(None, texts))
    if role == ASSISTANT and "<" in text and (reasoning := _INLINE_REASONING.match(text)):
        text = text[reasoning.end() :]
    spoke = texts and (text.strip() or not (before or after))
    return [*before, Turn(text, role), *after] if spoke else [*before, *after]


def payload_steps(payload: Any, role: str, layout: Layout) -> list[Step]:
    """Whatever an application logged as an input or an output. Bare text is spoken by `role`."""
    value = decoded(payload)
    if isinstance(value, dict):
        return _object_steps(value, role, layout)
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        if all(_is_part(item) for item in value):
            return message_steps({"content": value}, role)
        return [step for item in value for step in payload_steps(item, role, layout)]
    if isinstance(value, list) and isinstance(payload, str):
        value = payload if value else None
    elif isinstance(value, list) and len(value) == 2 and value[0] in ("human", "user", "ai"):
        return message_steps({"content": value[1]}, layout.role_of(value[0]))
    return message_steps({"content": value}, role)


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


def _split(content: Any) -> tuple[list[ToolUse], list[str], list[ToolUse]]:
    before: list[ToolUse] = []
    after: list[ToolUse] = []
    texts: list[str] = []
    for part in content if isinstance(content, list) else [content]:
        text = part
        if isinstance(part, dict):
            if use := _tool_use(part):
                (after if texts else before).append(use)
            is_text = name_in(part, "type") in _TEXT_TYPES and not part.get("thought")
            text = first_of(part, "text", "content", "refusal") if is_text else None
            text = part.get("text") if is_text and text is None else text
        if isinstance(text, str | int | float) and text != _HIDDEN:
            texts.append(str(text))
    return before, texts, after


def _tool_use(part: Mapping[str, Any]) -> ToolUse | None:
    kind = name_in(part, "type")
    if kind.endswith(_RESULT_TYPES):
        return tool_result(part)
    return tool_call(part) if kind.endswith(_CALL_TYPES) else None


def _is_part(item: Any) -> bool:
    """A piece of one message, as against a message or a Responses item."""
    if not isinstance(item, dict) or item.get("role"):
        return False
    return name_in(item, "type") in (*_TEXT_TYPES[1:], "thinking", "tool_use", "image_url")
