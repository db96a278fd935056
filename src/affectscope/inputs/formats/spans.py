"""A span or an event as a call, by OpenTelemetry's GenAI conventions or by OpenInference's."""

from collections.abc import Mapping
from typing import Any

from affectscope.core.transcript import ASSISTANT, SYSTEM, USER
from affectscope.inputs.calls import Call, Kind
from affectscope.inputs.formats.attributes import (
    attributes_of,
    flattened,
    gathered,
    users_metadata,
)
from affectscope.inputs.layout import Layout
from affectscope.inputs.settings import settings_in
from affectscope.inputs.steps import Step, payload_steps
from affectscope.inputs.times import utc_time
from affectscope.inputs.tools import ToolUse, is_error
from affectscope.inputs.values import as_dict, as_dicts, decoded, first_of, name_in

_MODEL_OPERATIONS = ("llm", "chat", "text_completion", "generate_content", "completion")
_MAY_SPEAK = ("", "agent", "chain", "invoke_agent", "invoke_workflow")
_CONVERSATION_KEYS = (
    "gen_ai.conversation.id", "session.id", "langfuse.session.id", "metadata.session_id",
    "metadata.thread_id", "metadata.conversation_id", "traceloop.association.properties.session_id",
)  # fmt: skip
_TIME_KEYS = (
    "startTimeUnixNano", "start_time_unix_nano", "start_time", "timeUnixNano", "time_unix_nano",
    "observedTimeUnixNano", "observed_time_unix_nano",
)  # fmt: skip
# The older style has an event for each message.
MESSAGE_EVENTS = {
    **{f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")},
    "gen_ai.choice": ASSISTANT,
}
Event = tuple[str, Mapping[str, Any]]  # a name and a body


def span_call(
    span: Mapping[str, Any],
    attributes: dict[str, Any],
    layout: Layout,
    events: list[Event] | None = None,
) -> Call | None:
    """None for a span that has nothing to do with a conversation."""
    events = [*(events or ())]
    for event in as_dicts(span.get("events")):
        name, details = name_in(event, "name"), attributes_of(event)
        if name in MESSAGE_EVENTS:
            events.append((name, as_dict(details.get("gen_ai.event.content")) or _nested(details)))
        elif name.startswith(("gen_ai.content.", "gen_ai.client.inference.")):
            attributes = details | attributes
    operation = (
        name_in(attributes, "openinference.span.kind")
        or name_in(span, "span_kind")
        or name_in(attributes, "gen_ai.operation.name", "llm.request.type", "traceloop.span.kind")
    ).lower()
    error = _error(span, attributes)
    kind, asked, reply = _content(span, attributes, operation, events, layout)
    if kind is Kind.TOOL:
        name = name_in(attributes, "gen_ai.tool.name", "tool.name") or name_in(span, "name")
        failed = error or is_error(first_of(attributes, "gen_ai.tool.call.result", "output.value"))
        call_id = name_in(attributes, "gen_ai.tool.call.id", "tool_call.id", "tool.id")
        reply = [ToolUse(call_id, name, is_result=True, failed=bool(failed))]
    conversation = name_in(attributes, *_CONVERSATION_KEYS)
    metadata = users_metadata(attributes)
    if kind is Kind.WRAPPER and not (asked or reply or conversation or metadata):
        return None
    if kind is Kind.MODEL or asked:
        metadata |= _model_and_settings(attributes)
    ids = {**as_dict(span.get("context")), **span}
    trace_id = name_in(ids, "traceId", "trace_id", "context.trace_id").removeprefix("0x")
    span_id = name_in(ids, "spanId", "span_id", "context.span_id").removeprefix("0x")
    response_id = name_in(attributes, "gen_ai.response.id")
    times = (utc_time(span[key], layout.day_first) for key in _TIME_KEYS if span.get(key))
    return Call(
        asked,
        reply,
        metadata,
        kind,
        conversation=conversation,
        name=trace_id,
        key=span_id and f"span {trace_id} {span_id}",
        time=next(filter(None, times), ""),
        trace_id=trace_id,
        span_id=span_id,
        response_id=response_id,
        error=error,
    )


def _content(
    span: Mapping[str, Any],
    attributes: dict[str, Any],
    operation: str,
    events: list[Event],
    layout: Layout,
) -> tuple[Kind, list[Step], list[Step]]:
    if operation in ("tool", "execute_tool"):
        return Kind.TOOL, [], []
    said = _messages(attributes, "input", "gen_ai.prompt") or [
        {"role": MESSAGE_EVENTS[name], **body} for name, body in events if name != "gen_ai.choice"
    ]
    choices = [as_dict(body.get("message")) for name, body in events if name == "gen_ai.choice"]
    answered = _messages(attributes, "output", "gen_ai.completion") or choices
    is_model = operation in _MODEL_OPERATIONS or (
        operation in ("", "unknown")
        and bool(said or answered or "gen_ai.request.model" in attributes)
    )
    if not is_model and operation not in _MAY_SPEAK:
        return Kind.WRAPPER, [], []
    if is_model or not name_in(span, "parentSpanId", "parent_span_id", "parent_id"):
        said = said or attributes.get("input.value")
        answered = answered or attributes.get("output.value")
    if is_model and (alternatives := as_dicts(answered)) and alternatives[0].get("role") != SYSTEM:
        answered = _first_choice(alternatives)
    asked = payload_steps(attributes.get("gen_ai.system_instructions"), SYSTEM, layout)
    asked += payload_steps(said, USER, layout)
    return (
        Kind.MODEL if is_model else Kind.WRAPPER,
        asked,
        payload_steps(answered, ASSISTANT, layout),
    )


def _first_choice(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Several replies are alternatives. Reasoning and tool calls may be listed before the first."""
    for count, message in enumerate(messages, 1):
        parts = as_dicts(first_of(message, "parts", "content"))
        if message.get("finish_reason") or any(part.get("type") == "text" for part in parts):
            return messages[:count]
        if not parts and message.get("content"):
            return messages[:count]
    return messages


def _messages(attributes: dict[str, Any], side: str, older_key: str) -> Any:
    if messages := attributes.get(f"gen_ai.{side}.messages"):
        # A string that does not parse was cut short, and its JSON is not speech.
        return as_dicts(messages)
    if listed := as_dicts(gathered(attributes, f"llm.{side}_messages")):
        return [_openinference_message(as_dict(item.get("message")) or item) for item in listed]
    older = decoded(gathered(attributes, older_key))
    for message in as_dicts(older):
        # Parts are written as JSON, where a message has them.
        if (parts := as_dicts(message.get("content"))) and "type" in parts[0]:
            message["content"] = parts
    return older


def _openinference_message(message: dict[str, Any]) -> dict[str, Any]:
    parts = [as_dict(part.get("message_content")) for part in as_dicts(message.get("contents"))]
    calls = [as_dict(call.get("tool_call")) for call in as_dicts(message.get("tool_calls"))]
    if old_name := message.get("function_call_name"):
        calls.append({"name": old_name})
    return message | {"content": message.get("content") or parts, "tool_calls": calls}


def _model_and_settings(attributes: dict[str, Any]) -> dict[str, Any]:
    given = as_dict(attributes.get("llm.invocation_parameters"))
    given = given | as_dict(gathered(attributes, "gen_ai.request"))
    model = name_in(attributes, "gen_ai.response.model", "llm.model_name") or name_in(
        given, "model"
    )
    return {"model": model, "settings": settings_in(given)}


def _error(span: Mapping[str, Any], attributes: dict[str, Any]) -> str:
    status = as_dict(span.get("status"))
    code = name_in(status, "code", "status_code") or name_in(span, "status_code")
    kind = name_in(attributes, "error.type")
    if not (kind or code == "2" or code.upper().endswith("ERROR")):
        return ""
    return name_in(status, "message") or name_in(span, "status_message") or kind or "error"


def _nested(details: dict[str, Any]) -> dict[str, Any]:
    return as_dict(gathered(flattened({"event": details}), "event"))
