"""Traces by OpenTelemetry's or OpenInference's conventions, in OTLP or as Phoenix saves them."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from affectscope.core.transcript import ASSISTANT, SYSTEM, USER
from affectscope.inputs.calls import Call, Kind, Parser
from affectscope.inputs.layout import Layout, lookup, metadata_of, plain, settings_in
from affectscope.inputs.messages import Step, ToolUse, is_error, payload_steps
from affectscope.inputs.records import (
    UnusableRecordError,
    as_dict,
    as_dicts,
    decoded,
    first_of,
    name_in,
    scalars,
)
from affectscope.inputs.times import utc_time

_SPANS = ("resourcespans", "scopespans", "spans")
_LOGS = ("resourcelogs", "scopelogs", "logrecords")
_Item = tuple[dict[str, Any], dict[str, Any]]  # a span or a log record, and its attributes


def otlp_parser(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    if not _is_batch(sample):
        return None

    def parse(record: Mapping[str, Any]) -> list[Call]:
        if not _is_batch(record) and lookup(record, "resourcemetrics") is None:
            raise UnusableRecordError("no resourceSpans or resourceLogs")
        calls = [span_call(span, found, layout) for span, found in _items(record, _SPANS)]
        return [call for call in (*calls, *_event_calls(record, layout)) if call]

    return parse


def _is_batch(record: Mapping[str, Any]) -> bool:
    return any(isinstance(lookup(record, path[0]), list) for path in (_SPANS, _LOGS))


def _items(record: Mapping[str, Any], path: tuple[str, str, str]) -> Iterator[_Item]:
    for resource in as_dicts(lookup(record, path[0])):
        shared = attributes_of(as_dict(resource.get("resource")))
        for scope in as_dicts(lookup(resource, path[1])):
            for item in as_dicts(lookup(scope, path[2])):
                yield item, shared | attributes_of(item)


def _event_calls(record: Mapping[str, Any], layout: Layout) -> Iterator[Call | None]:
    by_span: dict[str, tuple[_Item, list[Event]]] = {}
    replies = 0  # with no span to group them by, a call's events run up to its reply
    for item, attributes in _items(record, _LOGS):
        name = name_in(item, "eventName", "event_name") or name_in(attributes, "event.name")
        body = as_dict(unwrapped(item.get("body")))
        if name in MESSAGE_EVENTS:
            if name == "gen_ai.choice" and body.get("index"):
                continue
            span = name_in(item, "spanId", "span_id") or str(replies)
            group = f"{name_in(item, 'traceId', 'trace_id')} {span}"
            by_span.setdefault(group, ((item, attributes), []))[1].append((name, body))
            replies += name == "gen_ai.choice"
        elif name.startswith("gen_ai.client.inference.") or "gen_ai.input.messages" in attributes:
            yield span_call(item, flattened(body) | attributes, layout)
    for (item, attributes), events in by_span.values():
        if call := span_call(item, attributes, layout, events):
            call.partial = True
            yield call


_COLUMN = "attributes."
_OWN_KEYS = (
    "openinference.",
    "llm.input_messages",
    "gen_ai.input.",
    "gen_ai.operation.",
    "gen_ai.prompt.0",
)


def openinference_parser(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    if "messages" in sample or not _is_span(sample):
        return otlp_parser(sample, layout)

    def parse(record: Mapping[str, Any]) -> list[Call]:
        attributes = _attributes(record)
        if not attributes and "name" not in record:
            raise UnusableRecordError("not a span")
        call = span_call(record, attributes, layout)
        return [call] if call else []

    return parse


def _is_span(span: Mapping[str, Any]) -> bool:
    attributes = _attributes(span)
    has_kind = bool(attributes and span.get("span_kind"))
    return has_kind or any(key.startswith(_OWN_KEYS) for key in attributes)


def _attributes(span: Mapping[str, Any]) -> dict[str, Any]:
    columns = {
        key.removeprefix(_COLUMN): value
        for key, value in span.items()
        if key.startswith((_COLUMN, "openinference.", "gen_ai.", "llm.", "session."))
    }
    return attributes_of(span) | flattened(columns)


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


_KEPT_WHOLE = frozenset(
    "gen_ai.input.messages gen_ai.output.messages gen_ai.system_instructions input.value "
    "output.value llm.invocation_parameters gen_ai.request.stop_sequences".split()
)
_MAY_BE_JSON = frozenset(
    "attributes context llm llm.input_messages llm.output_messages metadata session".split()
)
_DEEPEST = 12
_USERS_OWN = re.compile(
    r"(?:metadata|traceloop\.association\.properties|langfuse\.(?:trace\.|observation\.)?metadata)\."
)
_INSTRUMENTATION = re.compile(
    r"(?:gen_ai|llm|openinference|input|output|tool|tag|session|retrieval|embedding|reranker|graph"
    r"|server|client|network|net|http|url|db|rpc|telemetry|otel|process|host|os|thread|code|k8s"
    r"|container|service|cloud|event|error|exception|openai|traceloop|langfuse|ai|user_agent)\."
)
_SHORT_NAME = re.compile(r"(?:^|\.)(tenant|scenario|region|endpoint|rating)(?:[._](?:id|name))?$")
_RENAMED = {"user.id": "user_id", "enduser.id": "user_id", "service.name": "service"}


def attributes_of(holder: Mapping[str, Any]) -> dict[str, Any]:
    given = decoded(holder.get("attributes"))
    return flattened(_pairs(given) if isinstance(given, list) else given)


def flattened(value: Any) -> dict[str, Any]:
    return dict(_leaves("", value)) if isinstance(value, dict) else {}


def unwrapped(value: Any) -> Any:
    """OTLP's `{"stringValue": "a"}` as "a". Phoenix spells it `string_value`."""
    if not isinstance(value, dict):
        return value
    for key, inner in value.items():
        if inner is None:
            continue
        items = inner.get("values") if isinstance(inner, dict) else inner
        match plain(key):
            case "arrayvalue":
                return [unwrapped(item) for item in as_dicts(items)]
            case "kvlistvalue":
                return _pairs(items)
            case "intvalue" | "doublevalue" if isinstance(inner, str):
                return _number(inner)
        return inner
    return None


def gathered(attributes: Mapping[str, Any], prefix: str) -> Any:
    """The value at `prefix`, built up again from keys such as `prefix.0.role`."""
    if prefix in attributes:
        return attributes[prefix]
    tree: dict[str, Any] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            *parents, leaf = key[len(prefix) + 1 :].split(".", _DEEPEST)
            node = tree
            for parent in parents:
                if not isinstance(node.get(parent), dict):
                    node[parent] = {}
                node = node[parent]
            node[leaf] = value
    return _with_lists(tree) or None


def users_metadata(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """What the application added, as against what its instrumentation did."""
    metadata = {}
    for key, value in scalars(attributes).items():
        own = _USERS_OWN.match(key)
        if (
            not own
            and key not in _RENAMED
            and key != "cloud.region"
            and _INSTRUMENTATION.match(key)
        ):
            continue
        short = _SHORT_NAME.search(key)
        metadata[short[1] if short else key[own.end() :] if own else _RENAMED.get(key, key)] = value
    return metadata_of(metadata, ("content", "role"))


def _pairs(pairs: Any) -> dict[str, Any]:
    return {name_in(pair, "key"): unwrapped(pair.get("value")) for pair in as_dicts(pairs)}


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if path in _MAY_BE_JSON:
        value = decoded(value)
    if isinstance(value, dict | list) and path not in _KEPT_WHOLE:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{path}.{key}" if path else str(key), item)
    elif value is not None and value != "":
        yield path, value


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if numbers := [key for key in node if key.isdecimal() and len(key) < 9]:
        return [_with_lists(node[key]) for key in sorted(numbers, key=int)]
    return {key: _with_lists(item) for key, item in node.items()}


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 25 else number
