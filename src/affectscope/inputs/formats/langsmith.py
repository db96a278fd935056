"""LangSmith: runs from its API or a bulk export, flat or nested, and examples from a dataset."""

from collections.abc import Iterator, Mapping
from typing import Any

from affectscope.core.transcript import ASSISTANT, USER
from affectscope.inputs.calls import Call, Kind, Parser
from affectscope.inputs.layout import Layout, lookup, metadata_of, settings_in
from affectscope.inputs.messages import Step, ToolUse, is_error, payload_steps
from affectscope.inputs.records import (
    UnusableRecordError,
    as_dict,
    as_dicts,
    as_name,
    name_in,
    scalars,
)
from affectscope.inputs.times import utc_time

_KINDS = {"llm": Kind.MODEL, "tool": Kind.TOOL, "chain": Kind.WRAPPER, "": Kind.WRAPPER}
# A run's own "session_id" is its project. The conversation is in its metadata.
_THREAD_KEYS = ("thread_id", "session_id", "conversation_id")
_INTERNAL = ("ls_", "langgraph_", "checkpoint_", "LANGSMITH_", "LANGCHAIN_", "revision_id")


def parser_for(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    if "inputs" not in sample or not (
        "run_type" in sample or (as_dict(sample["inputs"]) and as_dict(sample.get("outputs")))
    ):
        return None

    def parse(record: Mapping[str, Any]) -> list[Call]:
        if "inputs" not in record and "run_type" not in record:
            raise UnusableRecordError("not a run: it has no 'inputs'")
        trace_id = name_in(record, "trace_id", "id")
        return list(_calls(record, trace_id, name_in(record, "parent_run_id"), layout))

    return parse


def _calls(run: Mapping[str, Any], trace_id: str, parent_id: str, layout: Layout) -> Iterator[Call]:
    kind, own_id = _KINDS.get(name_in(run, "run_type"), Kind.HELPER), name_in(run, "id")
    extra, error = as_dict(run.get("extra")), name_in(run, "error").partition("\n")[0]
    own = as_dict(extra.get("metadata")) or as_dict(run.get("metadata"))
    given = as_dict(extra.get("invocation_params")) | as_dict(run.get("inputs"))
    added = {key: value for key, value in scalars(own).items() if not key.startswith(_INTERNAL)}
    model = name_in(own, "ls_model_name") or name_in(given, "model", "model_name")
    metadata = metadata_of(added, _THREAD_KEYS) | scalars({"model": model})
    asked: list[Step] = []
    reply: list[Step] = []
    if kind is Kind.TOOL:
        failed = bool(error) or is_error(as_dict(run.get("outputs")).get("output"))
        reply = [ToolUse("", name_in(run, "name"), is_result=True, failed=failed)]
    elif kind is not Kind.HELPER:
        asked = payload_steps(run.get("inputs"), USER, layout)
        reply = payload_steps(run.get("outputs"), ASSISTANT, layout)
    yield Call(
        asked,
        reply,
        metadata | {"settings": settings_in(given)},
        kind,
        conversation=as_name(lookup(run, layout.conversation)) or name_in(own, *_THREAD_KEYS),
        name=trace_id,
        key=own_id and f"langsmith {own_id}",
        time=utc_time(run.get("start_time"), layout.day_first),
        trace_id=trace_id,
        span_id=own_id,
        parent_id=parent_id,
        span_name=name_in(run, "name"),
        error=error,
    )
    for child in as_dicts(run.get("child_runs")):
        yield from _calls(child, trace_id, own_id, layout)
