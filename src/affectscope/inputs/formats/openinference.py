"""Phoenix's spans: one a record, a page of its API, or a row of its dataframe."""

from collections.abc import Mapping
from typing import Any

from affectscope.inputs.calls import Call, Parser
from affectscope.inputs.formats import otel
from affectscope.inputs.formats.attributes import attributes_of, flattened
from affectscope.inputs.formats.spans import span_call
from affectscope.inputs.layout import Layout
from affectscope.inputs.records import UnusableRecordError
from affectscope.inputs.values import as_dicts

_COLUMN = "attributes."
_OWN_KEYS = (
    "openinference.",
    "llm.input_messages",
    "gen_ai.input.",
    "gen_ai.operation.",
    "gen_ai.prompt.0",
)


def parser_for(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    if "messages" in sample or not any(map(_is_span, _spans(sample))):
        return otel.parser_for(sample, layout)

    def parse(record: Mapping[str, Any]) -> list[Call]:
        spans = [(span, _attributes(span)) for span in _spans(record)]
        if not all(attributes or "name" in span for span, attributes in spans):
            raise UnusableRecordError("not a span")
        return [call for span, attributes in spans if (call := span_call(span, attributes, layout))]

    return parse


def _spans(record: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    page = record.get("data")
    return [*as_dicts(page)] if isinstance(page, list) else [record]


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
