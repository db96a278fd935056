"""How frameworks spell a message, rewritten as `{role, content}` for the one reader of messages."""

import re
from collections.abc import Mapping
from typing import Any

from affectscope.core.transcript import (
    ASSISTANT,
    REASONING,
    SYSTEM,
    TEXT_PARTS,
    TOOL,
    USER,
    standard_role,
)
from affectscope.inputs.records import as_dict, as_dicts, first_of, name_in

Message = Mapping[str, Any]

_KNOWN_ROLES = (USER, ASSISTANT, SYSTEM, TOOL)
_CLASS_NAME = re.compile(r"(\w+?)Message(?:Chunk)?")  # HumanMessage, AIMessageChunk
_CALLING_ROLES = ("tool-call", "tool_call", "tool_use", "function_call")
_PART_TYPES = ("tool", "image", "thinking", "reasoning")
_PART_KEYS = {"text", "toolUse", "toolResult", "reasoningContent", "image"}  # Bedrock has no types
_PYDANTIC_ROLES = {
    "system-prompt": SYSTEM,
    "user-prompt": USER,
    **dict.fromkeys(("tool-return", "builtin-tool-return", "retry-prompt"), TOOL),
}


def standard_messages(message: Message) -> list[Message]:
    """What is no framework's message comes back as it is. Pydantic AI's may hold several."""
    if "role" not in message:
        if _is_pydantic(message):
            return _from_pydantic(message)
        message = _typed(message)
        if "role" not in message:
            return [message]
    if "gen_ai.event.content" in message:  # Semantic Kernel
        event = as_dict(message["gen_ai.event.content"])
        message = {**message, **(as_dict(event.get("message")) or event)}
    if "additional_kwargs" in message:
        message = _from_langchain(message)
    if message.get("content") is None and not message.get("parts"):
        message = _with_content(message)
    if message["role"] in _CALLING_ROLES:
        return [{"role": ASSISTANT, "tool_calls": message.get("tool_calls") or [{"id": ""}]}]
    if message.get("channel") == "analysis" or message.get("isThought"):
        return [{**message, "role": REASONING}]
    return [message]


def is_framework_message(value: Message) -> bool:
    """Whether it is a message that a table's columns could not stand for."""
    if "role" in value:
        return "content" not in value and isinstance(value.get("parts"), list)
    is_langchain = not value.keys().isdisjoint(("lc", "data", "additional_kwargs"))
    return _is_pydantic(value) or (is_langchain and "role" in _typed(value))


def _typed(message: Message) -> Message:
    """LangChain and AutoGen give the role as a type, or as the name of a class."""
    kind, fields = name_in(message, "type"), message
    if message.get("lc") and isinstance(path := message.get("id"), list) and path:
        kind, fields = str(path[-1]), as_dict(message.get("kwargs"))
        if not _CLASS_NAME.fullmatch(kind):
            return fields
    elif isinstance(data := message.get("data"), dict) and "content" in data:
        fields = data
    if not kind or fields.keys().isdisjoint(("content", "text", "tool_calls")):
        return message
    role = standard_role(named[1] if (named := _CLASS_NAME.fullmatch(kind)) else kind)
    if kind.startswith(("FunctionExecutionResult", "ToolCall", "Remove", "remove")):
        role = TOOL
    elif "source" in fields and kind == "TextMessage":
        role = USER if fields["source"] == USER else ASSISTANT
    if role in _KNOWN_ROLES or "role" in fields:
        return {"role": role, **{key: item for key, item in fields.items() if key != "type"}}
    return message


def _from_langchain(message: Message) -> Message:
    extra, about = as_dict(message["additional_kwargs"]), as_dict(message.get("response_metadata"))
    kept = {key: message[key] for key in ("role", "content", "parts") if key in message}
    for key in ("id", "name", "status", "tool_call_id", "tool_calls", "function_call", "refusal"):
        if value := message.get(key) or extra.get(key):
            kept[key] = value
    if reason := first_of(about, "finish_reason", "stop_reason", "stopReason"):
        kept["finish_reason"] = reason
    if model := name_in(about, "model_name", "model"):
        kept["model"] = model
    return kept


def _with_content(message: Message) -> Message:
    if blocks := as_dicts(message.get("blocks")):  # LlamaIndex
        parts = [{**block, "type": block.get("block_type")} for block in blocks]
        return {**{k: v for k, v in message.items() if k != "blocks"}, "content": parts}
    for key in ("text", "message", "contents"):
        if isinstance(words := message.get(key), str | list):
            return {**{k: v for k, v in message.items() if k != key}, "content": words}
    return message


def _is_pydantic(message: Message) -> bool:
    return message.get("kind") in ("request", "response") and isinstance(message.get("parts"), list)


def _from_pydantic(message: Message) -> list[Message]:
    parts = as_dicts(message["parts"])
    if message["kind"] == "response":
        reply = {
            "role": ASSISTANT,
            "content": [{**part, "type": part.get("part_kind")} for part in parts],
            "model": message.get("model_name"),
            "timestamp": message.get("timestamp"),
            "finish_reason": message.get("finish_reason"),
        }
        return [reply]
    messages: list[Message] = []
    if instructions := message.get("instructions"):
        messages.append({"role": SYSTEM, "content": instructions})
    for part in parts:
        kind = name_in(part, "part_kind")
        if role := _PYDANTIC_ROLES.get(kind):
            own = {key: part.get(key) for key in ("content", "timestamp", "tool_call_id")}
            about = {"name": part.get("tool_name"), "is_error": kind == "retry-prompt" or None}
            messages.append({"role": role} | own | about)
    return messages


def with_decoded_parts(message: Message) -> Message:
    """Tracing has only strings, so it may write a message's parts or its tool calls as JSON."""
    content = message.get("content")
    if not (
        isinstance(content, str)
        and content.lstrip().startswith("[")
        and (parts := as_dicts(content))
    ):
        return message
    if all("arguments" in as_dict(part.get("function")) for part in parts):
        return {"role": ASSISTANT, "tool_calls": parts}
    kinds = [name_in(part, "type") for part in parts]
    is_known = any(kind in TEXT_PARTS or kind.startswith(_PART_TYPES) for kind in kinds)
    is_known |= all(len(part) == 1 and part.keys() <= _PART_KEYS for part in parts)
    return {**message, "content": parts} if is_known else message


# A whole history that was logged as one string.

_LABEL = re.compile(r"^(system|developer|user|human|assistant|ai|tool): ?", re.I | re.MULTILINE)
_TEMPLATE_MARK = re.compile(
    r"<\|im_start\|>(\w{1,20})|<\|start_header_id\|>(\w{1,20})<\|end_header_id\|>"
    r"|<start_of_turn>(\w{1,20})|<\|(system|user|assistant)\|>|(\[/?INST\]|<</?SYS>>)"
)
_TEMPLATE_ROLES = {"[INST]": USER, "[/INST]": ASSISTANT, "<<SYS>>": SYSTEM, "<</SYS>>": USER}
_TEMPLATE_END = re.compile(r"<\|(?:im_end|eot_id|end|begin_of_text)\|>|<end_of_turn>|</?s>|<bos>")


def prompt_messages(prompt: str) -> list[Message]:
    """The messages in `System: …\\nHuman: …` or in a chat template's text, or else none."""
    is_template = prompt.lstrip().startswith(("<", "[INST]")) and _TEMPLATE_MARK.search(prompt)
    if is_template:
        prompt = _TEMPLATE_END.sub("", prompt)
    marks = list((_TEMPLATE_MARK if is_template else _LABEL).finditer(prompt))
    names = [next(filter(None, mark.groups())) for mark in marks]
    roles = [_TEMPLATE_ROLES.get(name) or standard_role(name) for name in names]
    if USER not in roles:
        return []
    ends = [mark.start() for mark in marks[1:]] + [len(prompt)]
    texts = [prompt[mark.end() : end].strip() for mark, end in zip(marks, ends, strict=True)]
    preamble = prompt[: marks[0].start()].strip()
    # A person may paste a chat, but only a program ends with the cue for the reply.
    if preamble and (roles[-1] != ASSISTANT or texts[-1]):
        return []
    said = [(SYSTEM, preamble), *zip(roles, texts, strict=True)]
    return [{"role": role, "content": text} for role, text in said if text]
