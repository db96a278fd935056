"""OpenTelemetry in OTLP/JSON: batches of spans or of log events."""

from collections.abc import Iterator, Mapping
from typing import Any

from affectscope.inputs.calls import Call, Parser
from affectscope.inputs.formats.attributes import attributes_of, flattened, unwrapped
from affectscope.inputs.formats.spans import MESSAGE_EVENTS, Event, span_call
from affectscope.inputs.layout import Layout, lookup
from affectscope.inputs.records import UnusableRecordError
from affectscope.inputs.values import as_dict, as_dicts, name_in

_SPANS = ("resourcespans", "scopespans", "spans")
_LOGS = ("resourcelogs", "scopelogs", "logrecords")
_Item = tuple[dict[str, Any], dict[str, Any]]  # a span or a log record, and its attributes


def parser_for(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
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
