"""Phoenix's spans: one a record, or a row of its dataframe."""

from collections.abc import Mapping
from typing import Any

from affectscope.inputs.calls import Call, Parser
from affectscope.inputs.formats import otel
from affectscope.inputs.formats.attributes import attributes_of, flattened
from affectscope.inputs.formats.spans import span_call
from affectscope.inputs.layout import Layout
from affectscope.inputs.records import UnusableRecordError

_COLUMN = "attributes."
_OWN_KEYS = (
    "openinference.",
    "llm.input_messages",
    "gen_ai.input.",
    "gen_ai.operation.",
    "gen_ai.prompt.0",
)


def parser_for(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    if "messages" in sample or not _is_span(sample):
        return otel.parser_for(sample, layout)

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
