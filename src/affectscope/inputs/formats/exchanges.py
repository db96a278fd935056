"""A request with its response, or either alone: in any provider's API, or in a batch."""

import re
from collections.abc import Mapping
from typing import Any

from affectscope.core.transcript import ASSISTANT, NO_CONTENT, USER, Turn
from affectscope.inputs.calls import Call, Kind
from affectscope.inputs.formats.streams import is_chunk, streamed_response
from affectscope.inputs.layout import Layout, lookup, metadata_of, settings_in, with_settings
from affectscope.inputs.messages import Step, neighbours_joined, payload_steps
from affectscope.inputs.records import (
    NO_CHAT,
    UnusableRecordError,
    as_dict,
    as_dicts,
    as_name,
    first_of,
    name_in,
    scalars,
)
from affectscope.inputs.times import utc_time

_REQUEST_KEYS = ("request", "request_body", "body", "params")
_RESPONSE_KEYS = ("response", "response_body", "result", "completion", "reply")
_CONFIG_KEYS = ("generationConfig", "generation_config", "inferenceConfig", "config", "options")
_FAILED_OUTCOMES = ("error", "errored", "failed", "failure", "expired", "canceled", "cancelled")
# These describe one call or hold its words, so they say nothing of the conversation.
_NOT_METADATA = (
    *_REQUEST_KEYS, *_RESPONSE_KEYS, "id", "custom_id", "method", "object", "type", "role", "input",
    "output", "output_text", "content", "messages", "instructions", "system", "error", "status",
    "previous_response_id", "created", "created_at", "request_id", "error_str", "contents",
    "prompt",
)  # fmt: skip


def is_exchange(record: Mapping[str, Any]) -> bool:
    record = _in_lower_case(record)
    if messages := record.get("messages"):
        outcomes = [key for key in _RESPONSE_KEYS if key in record]
        if "choices" in record and (not record["choices"] or as_dicts(record["choices"])):
            outcomes.append("choices")  # a quiz has choices too, but they are strings
        if not outcomes:
            return False
        unanswered = any(m.get("role") == USER for m in as_dicts(messages)[-1:])
        if unanswered and outcomes != ["result"]:
            return True
        if first_of(record, *outcomes) is None:
            return False
    if record.get("custom_id") is not None and ("response" in record or "result" in record):
        return not isinstance(first_of(record, "response", "result"), str) or _has_reply(record)
    return is_request(as_dict(first_of(record, *_REQUEST_KEYS))) or _has_reply(record)


def is_request(value: Mapping[str, Any]) -> bool:
    if value.get("messages") or as_dicts(value.get("contents")):
        return True
    return bool(value.get("model") and first_of(value, "input", "prompt", "contents"))


def is_response(value: Mapping[str, Any]) -> bool:
    choices = as_dicts(value.get("choices"))
    return (
        any(choice.get("message") or "finish_reason" in choice for choice in choices)
        or value.get("object") in ("response", "chat.completion.chunk")
        or (value.get("type") == "message" and "stop_reason" in value)
        or any(
            as_dict(one.get("content")).get("parts") for one in as_dicts(value.get("candidates"))
        )
        or (value.get("done") is True and isinstance(value.get("message"), dict))
        or ("stopReason" in value and "message" in as_dict(value.get("output")))
    )


def exchange_call(record: Mapping[str, Any], layout: Layout) -> Call:
    record = _in_lower_case(record)
    request = _request(record)
    envelope = as_dict(first_of(record, *_RESPONSE_KEYS))
    response = _response(record)
    if response is record and (is_chunk(record) or record.get("choices") == []):
        raise UnusableRecordError("one chunk of a stream; log a call's chunks as its 'response'")
    if response.get("object") == "list" or "results" in response:
        raise UnusableRecordError(NO_CHAT)
    asked = payload_steps(dict(request), USER, layout) if request else []
    logged = first_of(record, *_RESPONSE_KEYS)
    reply = payload_steps(logged if response == envelope else dict(response), ASSISTANT, layout)
    error = _error(record, envelope, response)
    if error and not is_response(response):
        reply = []
    elif not error and not reply:
        error, reply = _missing_reply(record, response)
    if response.get("type") == "message" or request.get("system"):
        asked = neighbours_joined(asked)
        _continue_prefix(asked, reply)
    id_column, time_column = layout.column("conversation", record), layout.column("time", record)
    own = as_dict(response.get("metadata")) | as_dict(request.get("metadata"))
    own |= as_dict(record.get("metadata"))
    own_id_column = layout.column("conversation", own)
    held = first_of(request, "conversation") or response.get("conversation")
    held_id = name_in(as_dict(held), "id") or as_name(held)
    metadata = with_settings(
        scalars(
            metadata_of(own | {**record}, [*_NOT_METADATA, id_column, own_id_column, "metadata"])
        )
    )
    metadata.pop(str(time_column), None)
    metadata |= scalars(
        {
            "model": name_in(response, "model", "modelVersion", "model_version")
            or name_in(request, "model", "modelId"),
            "user": name_in(request, "user", "safety_identifier"),
            "system": name_in(response, "instructions"),
        }
    )
    config = as_dict(first_of(request, *_CONFIG_KEYS))
    metadata["settings"] = settings_in(response) | settings_in(config) | settings_in(request)
    previous = name_in(request, "previous_response_id") or name_in(response, "previous_response_id")
    call = Call(
        asked,
        reply,
        metadata,
        conversation=as_name(lookup(record, id_column))
        or held_id
        or as_name(lookup(own, own_id_column)),
        name="" if response is record else name_in(record, "id"),
        time=utc_time(lookup(record, time_column), layout.day_first)
        or utc_time(first_of(response, "created", "created_at")),
        response_id=name_in(response, "id", "responseId"),
        previous_id=previous,
        error=error,
        only_new=bool(previous or (held_id and not request.get("messages"))),
    )
    if custom_id := name_in(record, "custom_id"):
        call.kind, call.key, call.name = Kind.BATCH, f"batch {custom_id}", custom_id
        call.conversation = call.conversation or (custom_id if asked else "")
    return call


def _in_lower_case(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """A table's header may have `Request` and `Response`."""
    if "".join(record).islower():
        return record
    keys = (*_REQUEST_KEYS, *_RESPONSE_KEYS, "messages")
    return {k.lower() if k.lower() in keys else k: value for k, value in record.items()}


def _has_reply(record: Mapping[str, Any]) -> bool:
    return is_response(_response(record))


def _request(record: Mapping[str, Any]) -> Mapping[str, Any]:
    if request := as_dict(first_of(record, *_REQUEST_KEYS)):
        return as_dict(request.get("body")) or request
    return record if first_of(record, "messages", "contents", "input", "prompt") else {}


def _response(record: Mapping[str, Any]) -> Mapping[str, Any]:
    if is_response(record):
        return record
    logged = first_of(record, *_RESPONSE_KEYS)
    envelope = as_dict(logged)
    if streamed := streamed_response(first_of(envelope, "body", "chunks") or logged):
        return streamed
    inner = as_dict(first_of(envelope, "body", "message"))
    return inner if "body" in envelope or is_response(inner) else envelope


def _error(*holders: Mapping[str, Any]) -> str:
    status = ""
    for holder in holders:
        is_error = holder.get("object") == "error"
        if error := holder if is_error else first_of(holder, "error", "error_str"):
            detail = as_dict(as_dict(error).get("error")) or as_dict(error)
            return (
                name_in(detail, "message", "errorMessage", "code", "type")
                or as_name(error)
                or "error"
            )
        if re.match(r"[45]\d\d\b", code := name_in(holder, "status_code", "status")):
            status = code
        elif (outcome := name_in(holder, "status", "type").lower()) in _FAILED_OUTCOMES:
            status = status or outcome
    return status


def _missing_reply(
    record: Mapping[str, Any], response: Mapping[str, Any]
) -> tuple[str, list[Step]]:
    """An error where no response came, and an unread reply where one came with no words."""
    if response or record.get("choices"):
        return "", [Turn("", ASSISTANT, {"unread": NO_CONTENT})]
    is_request_only = record.keys().isdisjoint(("choices", *_RESPONSE_KEYS))
    return "" if is_request_only else "no response", []


def _continue_prefix(asked: list[Step], reply: list[Step]) -> None:
    """A request that ends with the assistant's words has begun the reply."""
    prefix = asked[-1] if asked else None
    rest = next((step for step in reply if isinstance(step, Turn)), None)
    if isinstance(prefix, Turn) and prefix.role == ASSISTANT and rest and rest.text:
        rest.text = prefix.text + rest.text
        asked.pop()
