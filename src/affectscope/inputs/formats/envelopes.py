"""Formats that only wrap messages or calls in keys of their own.

An envelope is opened to the records that `openai.parse` reads: `{id, messages}`, or
`{request, response}`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from affectscope.core.transcript import ASSISTANT, SYSTEM, USER
from affectscope.inputs.dialects import is_framework_message
from affectscope.inputs.doubts import CUT, DOUBT
from affectscope.inputs.formats.sharegpt import without_html
from affectscope.inputs.formats.streams import piece_of_text
from affectscope.inputs.layout import Layout, lookup
from affectscope.inputs.records import (
    NO_CHAT,
    Record,
    UnusableRecordError,
    as_dict,
    as_dicts,
    as_name,
    decoded,
    first_of,
    name_in,
)
from affectscope.inputs.times import utc_time

Fields = Mapping[str, Any]


class Envelope(NamedTuple):
    fits: Callable[[Fields], bool]  # asked of every sampled record of every file, so it is cheap
    opened: Callable[[Iterable[Record]], Iterator[Record]]


def one_by_one(
    fits: Callable[[Fields], bool], inside: Callable[[Fields], Iterable[Any]]
) -> Envelope:
    """An envelope for each record. `inside` gives an `UnusableRecordError` for one to skip."""

    def opened(records: Iterable[Record]) -> Iterator[Record]:
        for line, value in records:
            for inner in inside(value) if isinstance(value, dict) and fits(value) else [value]:
                yield Record(line, inner)

    return Envelope(fits, opened)


def by_session(
    fits: Callable[[Fields], bool],
    session_of: Callable[[Fields], str],
    inside: Callable[[Iterator[Fields]], Fields | None],
) -> Envelope:
    """An envelope for each run of records in one session. A record may leave its session out."""

    def opened(records: Iterable[Record]) -> Iterator[Record]:
        session, line = "", 1

        def key(record: Record) -> str | None:
            nonlocal session, line
            if not isinstance(record.value, dict):
                return None
            session, line = session_of(record.value) or session, record.line
            return session

        for name, run in groupby(records, key):
            if name is None:
                yield from run
                continue
            start, chat = line, inside(value for _, value in run)
            if chat and chat["messages"]:
                yield Record(start, {"id": name or None, **chat})

    return Envelope(fits, opened)


def _without(record: Fields, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key not in keys}


# Exports of chat applications.


def _claude_ai(chat: Fields) -> Iterator[Fields]:
    # "text" is every block run together, reasoning and all. Older exports have nothing else.
    messages = [
        {
            "role": message.get("sender"),
            "content": message.get("content") or message.get("text") or None,
            "time": message.get("created_at"),
        }
        for message in as_dicts(chat["chat_messages"])
    ]
    if messages:  # a chat that was opened and never used is exported too
        about = {"title": chat.get("name"), "time": chat.get("created_at")}
        yield {"id": chat.get("uuid"), "messages": messages, "model": chat.get("model"), **about}


CLAUDE_AI = one_by_one(lambda record: isinstance(record.get("chat_messages"), list), _claude_ai)

_WORKINGS = re.compile(
    r'<details\s+type="(?:reasoning|tool_calls|code_interpreter)".*?(?:</details>\s*|\Z)', re.DOTALL
)


def _is_open_webui(record: Fields) -> bool:
    chat = as_dict(record.get("chat")) or record
    return (
        "models" in chat
        and (isinstance(chat.get("history"), dict) or "title" in chat)
        and ("messages" in chat or "history" in chat)
    )


def _open_webui(record: Fields) -> Iterator[Fields]:
    chat = as_dict(record.get("chat")) or record
    history = as_dict(chat.get("history"))
    nodes, at, branch = dict(as_dict(history.get("messages"))), name_in(history, "currentId"), []
    while node := as_dict(nodes.pop(at, None)):  # taking each out ends a cycle
        branch.append(node)
        at = name_in(node, "parentId")
    messages = []
    for message in branch[::-1] or as_dicts(chat.get("messages")):
        content = message.get("content")
        if message.get("role") == ASSISTANT and isinstance(content, str):
            content = _WORKINGS.sub("", content)
        kept = {key: message.get(key) for key in ("role", "model", "timestamp", "error")}
        messages.append(kept | {"content": content})
    about = {"title": chat.get("title"), "user_id": record.get("user_id")}
    yield {"id": record.get("id") or None, "messages": messages, **about}


OPEN_WEBUI = one_by_one(_is_open_webui, _open_webui)


def _intercom(chat: Fields) -> Iterator[Fields]:
    parts = as_dicts(lookup(chat, "conversation_parts.conversation_parts"))
    opening = as_dict(first_of(chat, "source", "conversation_message"))
    messages = []
    for part in ({"created_at": chat.get("created_at"), **opening}, *parts):
        # A note is for the team, and the customer never sees it.
        if isinstance(body := part.get("body"), str) and "note" not in name_in(part, "part_type"):
            is_ours = name_in(as_dict(part.get("author")), "type") in ("admin", "bot", "team")
            said = {"role": ASSISTANT if is_ours else USER, "content": without_html(body)}
            messages += [said | {"time": part.get("created_at")}] if said["content"] else []
    yield {"id": chat.get("id"), "messages": messages}


INTERCOM = one_by_one(
    lambda record: (
        "conversation_parts" in record
        or (record.get("type") == "conversation" and "body" in as_dict(record.get("source")))
    ),
    _intercom,
)


def _thread(records: Iterator[Fields]) -> Fields:
    messages = [
        {"role": m.get("role"), "content": m.get("content"), "time": utc_time(m.get("created_at"))}
        for m in records
    ]
    # The API lists the newest first unless it is told otherwise, and counts whole seconds.
    ends = [(message["time"], message["role"] != USER) for message in (messages[0], messages[-1])]
    return {"messages": messages[::-1] if ends[0] > ends[1] else messages}


ASSISTANTS = by_session(
    lambda record: record.get("object") == "thread.message",
    lambda record: name_in(record, "thread_id"),
    _thread,
)


# Logs of providers and gateways.


def _is_bedrock(record: Fields) -> bool:
    event = record.get("message")  # CloudWatch has each entry as a string
    if isinstance(event, str) and event.startswith("{") and '"ModelInvocationLog"' in event:
        return True
    return record.get("schemaType") == "ModelInvocationLog" or "modelInput" in record


def _bedrock(record: Fields) -> Iterator[Any]:
    record = as_dict(record.get("message")) or record
    request = as_dict(record.get("modelInput") or lookup(record, "input.inputBodyJson"))
    response = decoded(record.get("modelOutput") or lookup(record, "output.outputBodyJson"))
    if "embed" in name_in(record, "modelId") or "embedding" in as_dict(response):
        yield UnusableRecordError(NO_CHAT)
        return
    if not request:
        yield UnusableRecordError("a call whose body is in S3, or was not logged")
        return
    if isinstance(response, dict) and (text := piece_of_text(response)) is not None:
        response = {"message": {"role": ASSISTANT, "content": text}}
    prompt = first_of(request, "prompt", "inputText", "message")  # in a model's own body
    history = [*as_dicts(request.get("chat_history")), prompt]
    call = {
        "request": {"model": record.get("modelId"), "messages": history, **request},
        "metadata": record.get("requestMetadata"),
        "error": first_of(record, "error", "errorCode"),
        "custom_id": record.get("recordId"),
        "timestamp": record.get("timestamp"),
        "region": record.get("region"),
    }
    yield call if response is None and "modelInput" in record else call | {"response": response}


BEDROCK = one_by_one(_is_bedrock, _bedrock)


def _litellm(record: Fields) -> Iterator[Any]:
    kind, about = name_in(record, "call_type"), as_dict(record.get("metadata"))
    if re.search("embed|moderation|rerank|image|speech|transcription", kind):
        yield UnusableRecordError(NO_CHAT)
        return
    body = as_dict(record.get("proxy_server_request") or about.get("proxy_server_request"))
    request = as_dict(record.get("model_parameters")) | (as_dict(body.get("body")) or body)
    sent = first_of(request, "messages", "input", "prompt", "contents")
    if not (messages := decoded(record.get("messages")) or sent):
        yield UnusableRecordError("a call with no messages; set store_prompts_in_spend_logs")
        return
    failure = as_dict(record.get("error_information") or about.get("error_information"))
    own = as_dict(request.get("metadata"))
    for key in ("requester_metadata", "spend_logs_metadata"):
        own = own | as_dict(about.get(key))
    was_cut = "litellm_truncated" in f"{messages} {record.get('response')}"
    yield {
        # LiteLLM makes up a session for a call that names none, so it only names what it starts.
        "id": first_of(record, "session_id", "trace_id", "id", "request_id"),
        "request": request | {"messages": messages, "model": record.get("model")},
        "response": decoded(record.get("response")) or None,
        "error": record.get("error_str") or failure.get("error_message"),
        "status": record.get("status"),
        "time": record.get("startTime"),
        "metadata": own,
        "user_id": record.get("end_user"),
        "team": first_of(about, "user_api_key_team_alias", "user_api_key_team_id"),
        DOUBT: CUT if was_cut else None,
        **{key: record[key] for key in ("tenant", "scenario", "conversation_id") if key in record},
    }


LITELLM = one_by_one(
    lambda record: "proxy_server_request" in record or {"call_type", "startTime"} <= record.keys(),
    _litellm,
)


def _is_gemini(record: Fields) -> bool:
    if "chunkedPrompt" in record or (
        "events" in record and first_of(record, "app_name", "appName")
    ):
        return True
    if record.keys() in ({"key", "response"}, {"key", "error"}):  # a line of a batch's results
        return "error" in record or "candidates" in as_dict(record["response"])
    request = as_dict(record.get("request")) or record
    return any("parts" in content for content in as_dicts(request.get("contents"))[:1])


def _gemini(record: Fields) -> Iterator[Fields]:
    if not record.keys().isdisjoint(("request", "response", "candidates", "error")):
        # Vertex gives a batch item's failure as its status, which is otherwise empty.
        failure = record.get("status") if not record.get("response") else None
        absent = {"response": None} if "error" in record else {}
        yield {
            "custom_id": record.get("key"),
            "error": failure,
            **absent,
            **_without(record, "key"),
        }
        return
    if "chunkedPrompt" in record:  # AI Studio
        chunks = as_dicts(lookup(record, "chunkedPrompt.chunks"))
        contents = [
            {key: chunk.get(key) for key in ("role", "text", "isThought")}
            for chunk in chunks
            if chunk.get("text")
        ]
        about = {"model": lookup(record, "runSettings.model")}
    elif "events" in record:  # a session of the Agent Development Kit
        events = (event for event in as_dicts(record["events"]) if not event.get("partial"))
        contents = [content for event in events if (content := as_dict(event.get("content")))]
        about = _without(record, "events", "state")
    else:
        contents = [{**c, "role": c.get("role") or USER} for c in as_dicts(record["contents"])]
        about = _without(record, "contents", "systemInstruction", "system_instruction")
    given = first_of(record, "systemInstruction", "system_instruction")
    system = {"role": SYSTEM, "content": as_dict(given).get("parts") or given}
    yield {**about, "messages": [system, *contents]}


GEMINI = one_by_one(_is_gemini, _gemini)


def _ollama(records: Iterable[Record]) -> Iterator[Record]:
    """A stream that was saved as it came has a line for each chunk, and no request."""
    chunks: list[Any] = []
    line = 1
    for line, chunk in records:
        chunks.append(chunk)
        if not isinstance(chunk, dict) or chunk.get("done") is not False:
            yield Record(line, _ollama_call(chunks) if isinstance(chunk, dict) else chunk)
            chunks = []
    if chunks:
        yield Record(line, _ollama_call(chunks))


def _ollama_call(chunks: list[Any]) -> Fields:
    return {**_without(chunks[-1], "message"), "response": chunks}


OLLAMA = Envelope(
    lambda record: (
        isinstance(record.get("done"), bool)
        and "model" in record
        and ("message" in record or "response" in record)
    ),
    _ollama,
)


# A framework's messages, with a record for each.


def _message_in(record: Fields) -> Fields:
    """LangChain's SQL history has each message in a column."""
    message = as_dict(record.get("message"))
    return message if message and is_framework_message(message) else record


def _session_of(record: Fields) -> str:
    return as_name(lookup(record, Layout().column("conversation", record)))


MESSAGES = by_session(
    lambda record: is_framework_message(_message_in(record)),
    _session_of,
    lambda records: {"messages": [_message_in(record) for record in records]},
)
