"""Langfuse: rows of traces or observations, from a table, blob storage or one trace's download."""

from collections.abc import Mapping
from typing import Any

from affectscope.core.transcript import ASSISTANT, USER
from affectscope.inputs.calls import Call, Kind, Parser
from affectscope.inputs.layout import Layout, lookup, metadata_of, plain, settings_in
from affectscope.inputs.messages import Step, ToolUse, is_error, payload_steps
from affectscope.inputs.records import (
    UnusableRecordError,
    as_dict,
    as_dicts,
    as_name,
    first_of,
    name_in,
    scalars,
)
from affectscope.inputs.times import utc_time

_TRACE_KEYS = {"environment", "tags", "release", "bookmarked", "public", "projectid"}
_KEPT = {"userid": "user_id"} | {
    key: key for key in "environment release version tenant scenario region endpoint rating".split()
}
_JUDGES = "langfuse-llm-as-a-judge"  # the environment in which its evaluators are traced
_KINDS = {"GENERATION": Kind.MODEL, "TOOL": Kind.TOOL} | dict.fromkeys(
    ("EVENT", "RETRIEVER", "EMBEDDING", "EVALUATOR", "GUARDRAIL"), Kind.HELPER
)


def parser_for(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    rows = [_plain_keys(row) for row in _rows(sample)]
    told = layout.format == "langfuse" and any("input" in row or "output" in row for row in rows)
    if not told and not any(map(_is_langfuse, rows)):
        return None

    def parse(record: Mapping[str, Any]) -> list[Call]:
        rows = map(_plain_keys, _rows(record))
        return [_call(row, layout) for row in rows if not _is_score(row)]

    return parse


def _rows(record: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    trace = as_dict(record.get("trace")) or record
    observations = as_dicts(record.get("observations")) or as_dicts(trace.get("observations"))
    if observations:
        return [*([trace] if trace.get("id") else as_dicts(record.get("traces"))), *observations]
    return [trace]


def _plain_keys(row: Mapping[str, Any]) -> dict[str, Any]:
    """Tables have `sessionId` where blob storage has `session_id`."""
    return {plain(key): value for key, value in row.items()}


def _is_langfuse(row: dict[str, Any]) -> bool:
    if {"traceid", "type", "starttime"} <= row.keys() or _is_score(row):
        return True
    if {"id", "timestamp", "sessionid"} <= row.keys() and _TRACE_KEYS & row.keys():
        return "input" in row or "projectid" in row
    asked = as_dicts(as_dict(row.get("input")).get("messages") or row.get("input"))
    return ("output" in row or "traceid" in row) and any("role" in message for message in asked)


def _is_score(row: dict[str, Any]) -> bool:
    return {"traceid", "datatype", "value", "source"} <= row.keys()


def _call(row: dict[str, Any], layout: Layout) -> Call:
    if first_of(row, "id", "input", "output") is None:
        raise UnusableRecordError("no id, input or output")
    kind_name, own_id = name_in(row, "type").upper(), name_in(row, "id")
    is_trace = not name_in(row, "traceid")
    kind = _KINDS.get(kind_name, Kind.WRAPPER)
    failed = name_in(row, "level").upper() == "ERROR"
    own = scalars(metadata_of(as_dict(row.get("metadata")), ()))
    metadata = own | scalars({name: row.get(key) for key, name in _KEPT.items()})
    metadata |= scalars({"model": name_in(row, "providedmodelname", "model")})
    metadata["settings"] = settings_in(
        as_dict(row.get("input")) | as_dict(row.get("modelparameters"))
    )
    if "embed" in name_in(metadata, "model") or metadata.get("environment") == _JUDGES:
        kind = Kind.HELPER
    asked: list[Step] = []
    reply: list[Step] = []
    if kind is Kind.TOOL:
        reply = [ToolUse("", name_in(row, "name"), True, failed or is_error(row.get("output")))]
    elif kind is not Kind.HELPER:
        asked = payload_steps(row.get("input"), USER, layout)
        reply = [] if failed else payload_steps(row.get("output"), ASSISTANT, layout)
    trace_id = name_in(row, "traceid", "id")
    return Call(
        asked,
        reply,
        metadata,
        kind,
        conversation=as_name(lookup(row, layout.conversation))
        or name_in(row, "sessionid", "conversationid"),
        name=trace_id,
        key=own_id and f"langfuse {trace_id} {'' if is_trace else own_id}",
        time=utc_time(first_of(row, "starttime", "timestamp"), layout.day_first),
        trace_id=trace_id,
        span_id="" if is_trace else own_id,
        parent_id=name_in(row, "parentobservationid"),
        span_name=name_in(row, "name"),
        response_id=name_in(as_dict(row.get("output")), "id"),
        error=(name_in(row, "statusmessage") or "error") if failed else "",
    )
