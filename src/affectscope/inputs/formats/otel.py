"""Spans, in OTLP or as Phoenix and MLflow save them, by any of the usual conventions."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from affectscope.core.transcript import ASSISTANT, SYSTEM, USER, standard_role, was_filtered
from affectscope.inputs.calls import Call, Kind, Parser
from affectscope.inputs.doubts import CUT, DOUBT
from affectscope.inputs.layout import Layout, lookup, metadata_of, plain, settings_in
from affectscope.inputs.messages import Step, ToolUse, filtered, is_error, payload_steps, tool_call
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

# From the outside in, with the names that Grafana Tempo and older exporters use.
_Path = tuple[tuple[str, ...], ...]
_SPANS: _Path = (
    ("resourcespans", "batches", "trace.resourcespans"),
    ("scopespans", "instrumentationlibraryspans"),
    ("spans",),
)
_LOGS: _Path = (("resourcelogs",), ("scopelogs",), ("logrecords",))
_Item = tuple[dict[str, Any], dict[str, Any]]  # a span or a log record, and its attributes


def otlp_parser(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    if not _is_batch(sample):
        return None

    def parse(record: Mapping[str, Any]) -> list[Call]:
        if not _is_batch(record) and lookup(record, "resourcemetrics") is None:
            raise UnusableRecordError("no resourceSpans or resourceLogs")
        return otlp_calls(record, layout)

    return parse


def otlp_calls(batch: Mapping[str, Any], layout: Layout) -> list[Call]:
    calls = [span_call(span, found, layout) for span, found in _items(batch, _SPANS)]
    return [call for call in (*calls, *_event_calls(batch, layout)) if call]


def _is_batch(record: Mapping[str, Any]) -> bool:
    if "batches" in record:
        return any(_listed(batch, _SPANS[1]) for batch in as_dicts(record["batches"]))
    return any(isinstance(lookup(record, name), list) for name in (*_SPANS[0], *_LOGS[0]))


def _listed(holder: Mapping[str, Any], names: tuple[str, ...]) -> list[dict[str, Any]]:
    return next(filter(None, (as_dicts(lookup(holder, name)) for name in names)), [])


def _items(record: Mapping[str, Any], path: _Path) -> Iterator[_Item]:
    for resource in _listed(record, path[0]):
        shared = attributes_of(as_dict(resource.get("resource")))
        for scope in _listed(resource, path[1]):
            for item in _listed(scope, path[2]):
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
    "gen_ai.prompt",
    "gen_ai.request.",
    "ai.operationId",
    "mlflow.span",
    "traceloop.span.",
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


def mlflow_parser(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    if "info" not in sample or "spans" not in as_dict(sample.get("data")):
        return None

    def parse(record: Mapping[str, Any]) -> list[Call]:
        info, spans = (
            as_dict(record.get("info")),
            as_dicts(as_dict(record.get("data")).get("spans")),
        )
        if not spans:
            raise UnusableRecordError("a trace with no spans")
        about = as_dict(first_of(info, "trace_metadata", "request_metadata"))
        shared = {f"metadata.{k}": v for k, v in as_dict(info.get("tags")).items() if "." not in k}
        shared |= {"session.id": about.get("mlflow.trace.session")}
        shared |= {"user.id": about.get("mlflow.trace.user")}
        calls = (span_call(span, scalars(shared) | _from_json(span), layout) for span in spans)
        return list(filter(None, calls))

    return parse


def _from_json(span: Mapping[str, Any]) -> dict[str, Any]:
    """MLflow writes every attribute as JSON, even a string."""
    given = as_dict(span.get("attributes"))
    return flattened({key: decoded(value) for key, value in given.items()})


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


# Each convention has its own key for what a span does, its own words for that, and its own keys
# for the span's input and output.
_OPERATION_KEYS = (
    "openinference.span.kind", "mlflow.spanType", "langfuse.observation.type",
    "langsmith.span.kind", "span_kind", "gen_ai.operation.name", "llm.request.type",
    "traceloop.span.kind", "ai.operationId",
)  # fmt: skip
_KINDS = {
    **dict.fromkeys(
        "llm chat chat_model generation text_completion generate_content completion dogenerate "
        "dostream".split(),
        Kind.MODEL,
    ),
    **dict.fromkeys(("tool", "execute_tool", "toolcall"), Kind.TOOL),
    **dict.fromkeys(
        "guardrail evaluator retriever retrieval reranker rerank embedding embeddings embed "
        "embedmany doembed prompt parser memory create_agent".split(),
        Kind.HELPER,
    ),
}
_INPUT_KEYS = (
    "ai.prompt.messages", "ai.prompt", "mlflow.spanInputs", "langfuse.observation.input",
    "gcp.vertex.agent.llm_request", "input.value", "traceloop.entity.input", "langfuse.trace.input",
)  # fmt: skip
_OUTPUT_KEYS = (
    "ai.response.text", "ai.result.text", "ai.response.object", "mlflow.spanOutputs",
    "langfuse.observation.output", "gcp.vertex.agent.llm_response", "output.value",
    "traceloop.entity.output", "langfuse.trace.output", "final_result",
)  # fmt: skip
_ATTRIBUTE_LIMIT = 128  # the SDKs' default
_CONVERSATION_KEYS = (
    "gen_ai.conversation.id", "session.id", "langfuse.session.id", "metadata.session_id",
    "metadata.thread_id", "metadata.conversation_id", "traceloop.association.properties.session_id",
    "ai.telemetry.metadata.sessionId", "ai.telemetry.metadata.session_id",
    "langsmith.metadata.thread_id", "langsmith.metadata.session_id", "gcp.vertex.agent.session_id",
)  # fmt: skip
_TIME_KEYS = (
    "startTimeUnixNano", "start_time_unix_nano", "start_time", "timeUnixNano", "time_unix_nano",
    "observedTimeUnixNano", "observed_time_unix_nano", "startTime",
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
    for body in as_dicts(attributes.get("events")):  # Pydantic AI keeps them in an attribute
        if (name := name_in(body, "event.name")) in MESSAGE_EVENTS:
            events.append((name, body))
    for event in as_dicts(span.get("events")):
        name, details = name_in(event, "name"), attributes_of(event)
        if name in MESSAGE_EVENTS:
            events.append((name, as_dict(details.get("gen_ai.event.content")) or _nested(details)))
        elif name.startswith(("gen_ai.content.", "gen_ai.client.inference.")):
            attributes = details | attributes
    given = attributes | {"span_kind": span.get("span_kind")}
    operations = (name_in(given, key).lower().rpartition(".")[2] for key in _OPERATION_KEYS)
    operation = next((name for name in operations if name not in ("", "unknown")), "")
    error = _error(span, attributes)
    kind, asked, reply = _content(attributes, operation, events, layout)
    if kind is Kind.TOOL:
        name = name_in(attributes, "gen_ai.tool.name", "tool.name", "ai.toolCall.name")
        result = first_of(
            attributes, "gen_ai.tool.call.result", "ai.toolCall.result", *_OUTPUT_KEYS
        )
        call_id = name_in(
            attributes, "gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id"
        )
        failed = bool(error) or is_error(result)
        reply = [ToolUse(call_id, name or name_in(span, "name"), is_result=True, failed=failed)]
    metadata = users_metadata(attributes)
    if kind is Kind.MODEL or asked:
        metadata |= _model_and_settings(attributes)
    if kind is Kind.MODEL and _was_cut(span, attributes, bool(reply)):
        metadata[DOUBT] = CUT
    ids = {**as_dict(span.get("context")), **span}
    trace_id = name_in(ids, "traceId", "trace_id", "context.trace_id").removeprefix("0x")
    span_id = name_in(ids, "spanId", "span_id", "context.span_id").removeprefix("0x")
    if kind in (Kind.WRAPPER, Kind.HELPER) and not (asked or reply or trace_id):
        return None
    parent_id = name_in(span, "parentSpanId", "parent_span_id", "parent_id", "parentId")
    times = (utc_time(span[key], layout.day_first) for key in _TIME_KEYS if span.get(key))
    return Call(
        asked,
        reply,
        metadata,
        kind,
        conversation=name_in(attributes, *_CONVERSATION_KEYS),
        name=trace_id,
        key=span_id and f"span {trace_id} {span_id}",
        time=next(filter(None, times), ""),
        trace_id=trace_id,
        span_id=span_id,
        parent_id=parent_id.removeprefix("0x"),
        span_name=name_in(attributes, "ai.telemetry.functionId") or name_in(span, "name"),
        response_id=name_in(attributes, "gen_ai.response.id", "ai.response.id"),
        error=error,
    )


def _content(
    attributes: dict[str, Any], operation: str, events: list[Event], layout: Layout
) -> tuple[Kind, list[Step], list[Step]]:
    kind = _KINDS.get(operation, Kind.WRAPPER)
    if kind in (Kind.TOOL, Kind.HELPER):
        return kind, [], []
    said = _messages(attributes, "input", "gen_ai.prompt") or [
        {"role": MESSAGE_EVENTS[name], **body} for name, body in events if name != "gen_ai.choice"
    ]
    choices = [_choice(body) for name, body in events if name == "gen_ai.choice"]
    answered = _messages(attributes, "output", "gen_ai.completion") or choices
    if not operation and (said or answered or "gen_ai.request.model" in attributes):
        kind = Kind.MODEL
    said = said or _whole(first_of(attributes, *_INPUT_KEYS))
    answered = answered or _whole(first_of(attributes, *_OUTPUT_KEYS))
    if kind is Kind.MODEL and (alternatives := as_dicts(answered)):
        answered = _first_choice(alternatives) if "role" in alternatives[0] else answered
    asked = payload_steps(attributes.get("gen_ai.system_instructions"), SYSTEM, layout)
    asked += payload_steps(said, USER, layout)
    reply = payload_steps(answered, ASSISTANT, layout)
    reply += map(tool_call, as_dicts(attributes.get("ai.response.toolCalls")))
    reason = first_of(attributes, "ai.response.finishReason", "gen_ai.response.finish_reasons.0")
    return kind, asked, filtered(reply) if was_filtered({"finish_reason": reason}) else reply


def _choice(body: Mapping[str, Any]) -> dict[str, Any]:
    message = as_dict(body.get("message")) or {"content": body.get("message")}
    return {"role": ASSISTANT, "finish_reason": body.get("finish_reason"), **message}


def _whole(value: Any) -> Any:
    """JSON that does not parse was cut short, and is not speech."""
    return None if _is_broken_json(value) else value


def _is_broken_json(value: Any) -> bool:
    is_json = isinstance(value, str) and value.startswith(('[{"', '{"'))
    return is_json and isinstance(decoded(value), str)


def _was_cut(span: Mapping[str, Any], attributes: dict[str, Any], has_reply: bool) -> bool:
    """Past its limit a span loses attributes, and two or more go to each message."""
    sides = ("gen_ai.input.messages", "gen_ai.output.messages", "ai.prompt.messages")
    if any(_is_broken_json(attributes.get(key)) for key in sides):
        return True
    numbered = ("llm.input_messages.", "gen_ai.prompt.")
    messages = [key for key in attributes if key.startswith(numbered)]
    dropped = name_in(span, "droppedAttributesCount", "dropped_attributes_count") not in ("", "0")
    if not messages:
        return dropped and not has_reply
    # Phoenix does not keep the count. SDKs drop the newest attributes, or else the oldest.
    has_start = any(key.startswith(tuple(f"{start}0." for start in numbered)) for key in messages)
    is_full = len(attributes) >= _ATTRIBUTE_LIMIT and len(messages) > _ATTRIBUTE_LIMIT // 2
    return dropped or (is_full and not (has_start and has_reply))


def _first_choice(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Several replies are alternatives. Reasoning and tool calls may be listed before the first."""
    for count, message in enumerate(messages, 1):
        if standard_role(name_in(message, "role")) not in (None, ASSISTANT):
            continue
        parts = as_dicts(first_of(message, "parts", "content"))
        if any(part.get("type") == "text" for part in parts) or (
            message.get("content") and not parts
        ):
            return messages[:count]
        if message.get("finish_reason") and all(part.get("type") != "reasoning" for part in parts):
            return messages[:count]
    return messages


def _messages(attributes: dict[str, Any], side: str, older_key: str) -> Any:
    if messages := attributes.get(f"gen_ai.{side}.messages"):
        # A string that does not parse was cut short, and its JSON is not speech.
        return as_dicts(messages)
    if listed := as_dicts(gathered(attributes, f"llm.{side}_messages")):
        return [_openinference_message(as_dict(item.get("message")) or item) for item in listed]
    return decoded(_whole(gathered(attributes, older_key)))


def _openinference_message(message: dict[str, Any]) -> dict[str, Any]:
    parts = [as_dict(part.get("message_content")) for part in as_dicts(message.get("contents"))]
    calls = [as_dict(call.get("tool_call")) for call in as_dicts(message.get("tool_calls"))]
    if old_name := message.get("function_call_name"):
        calls.append({"name": old_name})
    return message | {"content": message.get("content") or parts, "tool_calls": calls}


def _model_and_settings(attributes: dict[str, Any]) -> dict[str, Any]:
    given = as_dict(attributes.get("llm.invocation_parameters"))
    given = given | as_dict(gathered(attributes, "gen_ai.request"))
    given = as_dict(attributes.get("mlflow.spanInputs")) | given
    keys = ("gen_ai.response.model", "llm.model_name", "ai.response.model", "ai.model.id")
    model = name_in(attributes, *keys) or name_in(given, "model")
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
).union(_INPUT_KEYS, _OUTPUT_KEYS) - {"ai.prompt"}
_MAY_BE_JSON = frozenset(
    "attributes context llm llm.input_messages llm.output_messages metadata session".split()
)
_DEEPEST = 12
_USERS_OWN = re.compile(
    r"(?:(?:ai\.telemetry\.|langsmith\.|langfuse\.(?:trace\.|observation\.)?)?metadata"
    r"|traceloop\.association\.properties)\."
)
_INSTRUMENTATION = re.compile(
    r"(?:gen_ai|llm|openinference|input|output|tool|tag|session|retrieval|embedding|reranker|graph"
    r"|server|client|network|net|http|url|db|rpc|telemetry|otel|process|host|os|thread|code|k8s"
    r"|container|service|cloud|event|error|exception|openai|traceloop|langfuse|ai|user_agent"
    r"|mlflow|langsmith|logfire|pydantic_ai|gcp|operation|resource)\."
)
_HOLD_SPEECH = ("events", "all_messages_events", "final_result", "history", "request_data")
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
    return metadata_of(metadata, ("content", "role", *_HOLD_SPEECH))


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
