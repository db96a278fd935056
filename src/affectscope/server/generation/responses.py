"""OpenAI's Responses API, put into chat's shapes and back.

That way one path reads, remedies and records both. The upstream's own response or event rides
along under `NATIVE`, and is what the client gets unless remediation puts other words in its place.
"""

import json
import secrets
from collections import OrderedDict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence

from affectscope.core.labels import fold_label
from affectscope.core.transcript import ASSISTANT, SYSTEM, USER, part_text
from affectscope.inputs.records import as_dict, as_dicts
from affectscope.server.generation.engine import (
    Body,
    Choice,
    Chunk,
    Events,
    one_choice,
    streamed_choices,
    whole_choices,
)
from affectscope.server.generation.frames import Frame
from affectscope.server.recording import logged_conversation
from affectscope.server.wire import ApiError

NATIVE = "native"
ENDINGS = ("response.completed", "response.incomplete")
_DELTAS = {"response.output_text.delta": "content", "response.refusal.delta": "refusal"}
_VARIED = ("model", "stream", "temperature", "top_p", "tool_choice")  # there is no seed
_NOT_RELAYED = {
    "background": "a reply that is fetched later could not be checked",
    "background_options": "a reply that is fetched later could not be checked",
    "conversation": "its turns could not be read. Send previous_response_id, or the history",
}
_MOST_REMEMBERED, _PER_ENTRY = 200_000_000, 500  # characters


# The request.


def as_chat(native: Body, history: Sequence[Body]) -> Body:
    body = {name: value for name, value in native.items() if name not in ("input", "instructions")}
    system = native.get("instructions")
    body["messages"] = [{"role": SYSTEM, "content": system}, *history] if system else [*history]
    if form := as_dict(native.get("text")).get("format"):
        body["response_format"] = form
    if "max_output_tokens" in native:
        body["max_tokens"] = native["max_output_tokens"]
    return body


def as_sent(native: Body, chat: Body, follow_up: Sequence[Body]) -> Body:
    """With what a draft changes."""
    body = native | {name: chat[name] for name in _VARIED if name in chat}
    return body | {"input": [*_items(native), *follow_up]} if follow_up else body


def spoken(history: Sequence[Body], longest: int) -> list[Body]:
    turns = logged_conversation(history, longest).turns
    return [{"role": turn.role or USER, "content": turn.text} for turn in turns]


def _items(native: Body) -> list[Body]:
    given = native.get("input")
    return [{"role": USER, "content": given}] if isinstance(given, str) else given or []


class KnownResponses:
    """The latest responses and their items, with whose they are and what had been said by then.

    The upstream keeps every tenant's under one key, so it cannot tell whose an id is.
    """

    def __init__(self) -> None:
        self._said: OrderedDict[tuple[str, str], tuple[list[Body], int]] = OrderedDict()
        self._size = 0

    def admitted(self, native: Body, tenant: str | None) -> tuple[Body, list[Body]]:
        """The request as it may go on, and the conversation that it continues."""
        for name, reason in _NOT_RELAYED.items():
            if native.get(name):
                raise ApiError(400, "unsupported", f"'{name}' is not relayed, since {reason}.")
        self._recall(
            as_dict(native.get("prompt_cache_options")).get("comparison_response_id"), tenant
        )
        history, sent = [*self._recall(native.get("previous_response_id"), tenant)], []
        for item in _items(native):
            if item.get("type") == "item_reference" or not (item.get("type") or item.get("role")):
                history += self._recall(item.get("id"), tenant)
                sent.append(item)
                continue
            history.append(item)
            if tenant is None or "id" not in item or _key(tenant, item["id"]) in self._said:
                sent.append(item)
            elif item.get("type") != "reasoning" or item.get("encrypted_content"):
                # The upstream might fill it in from its store. Without its id, it is as given.
                sent.append({name: value for name, value in item.items() if name != "id"})
        return native | {"input": sent} if isinstance(
            native.get("input"), list
        ) else native, history

    def add(self, response: Body, tenant: str | None, before: list[Body]) -> None:
        replies = []
        for item in as_dicts(response.get("output")):
            words = "\n".join(text for _, text in _words_in([item]))
            replies += (own := [{"role": ASSISTANT, "content": words}] if words else [])
            self._note(tenant, item.get("id"), own)
        self._note(tenant, response.get("id"), [*before, *replies])

    def _note(self, tenant: str | None, name: object, said: list[Body]) -> None:
        if not name:
            return
        size = _PER_ENTRY + sum(_PER_ENTRY + len(message["content"]) for message in said)
        self._size += size - self._said.pop(_key(tenant, name), ([], 0))[1]
        self._said[_key(tenant, name)] = said, size
        while self._size > _MOST_REMEMBERED:
            self._size -= self._said.popitem(last=False)[1][1]

    def _recall(self, name: object, tenant: str | None) -> list[Body]:
        if name and (key := _key(tenant, name)) in self._said:
            self._said.move_to_end(key)
            return self._said[key][0]
        if name and tenant is not None:
            message = (
                "This server knows no response or item of yours with that id. It forgets them "
                "when it restarts. Send the whole conversation as 'input'."
            )
            raise ApiError(400, "previous_response_not_found", message)
        return []


def _key(tenant: str | None, name: object) -> tuple[str, str]:
    return fold_label(tenant), str(name)


# From the upstream.


def as_completion(response: Body) -> Body:
    output = as_dicts(response.get("output"))
    message = {"role": ASSISTANT, "tool_calls": _calls_in(output)} | _said_in(output)
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(response)}
    usage = {"usage": response.get("usage")}
    return _head(response) | usage | {"choices": [choice], NATIVE: response}


class StreamReading:
    """Gives each event of one stream as a chunk. Words that came in no delta are read too."""

    def __init__(self) -> None:
        self._head: Body = {}
        self._said: dict[str, list[str]] = {"content": [], "refusal": []}
        self._part: object = None
        self._done: list[Body] = []  # items
        self._shown: list[tuple[str, str]] = []  # every text that an event gave whole

    def chunk(self, event: Body, wire: bytes) -> Chunk:
        kind, response = str(event.get("type")), as_dict(event.get("response"))
        self._head = self._head or (_head(response) if response else {})
        data, tokens = self._head | {NATIVE: event}, int(kind.endswith(".delta"))
        items = [as_dict(event.get("item")), *as_dicts(response.get("output"))]
        if kind in ("response.output_text.done", "response.refusal.done"):
            field = "refusal" if "refusal" in event else "content"
            self._shown.append((field, str(event.get("refusal") or event.get("text") or "")))
        self._shown += _words_in([*items, {"type": "message", "content": event.get("part")}])
        if kind == "response.output_item.done":
            self._done.append(items[0])
        if (field := _DELTAS.get(kind, "")) and isinstance(text := event.get("delta"), str):
            part = (event.get("output_index"), event.get("content_index"))
            text = f"\n{text}" if self._said[field] and part != self._part else text
            self._part = part
            self._said[field].append(text)
            added: Body = {field: text}
            data |= one_choice(**added)
        elif kind in ENDINGS:
            output = items[1:] or self._done
            finish = _finish_reason(response | {"output": output})
            data |= one_choice(finish, tool_calls=_calls_in(output), **self._unsaid())
            # With no text of its own it closes the stream, and so waits for the check.
            return Chunk(wire, data | {"usage": response.get("usage")})
        return Chunk.of(data, tokens, wire)

    def _unsaid(self) -> Body:
        said = {name: "".join(pieces) for name, pieces in self._said.items()}
        more: Body = {}
        for field, text in self._shown:
            if text not in said[field]:
                added = f"\n{text}" if said[field] else text
                said[field] += added
                more[field] = more.get(field, "") + added
        return more


def failure_in(event: Body) -> Body:
    if event.get("type") == "response.failed":
        return as_dict(as_dict(event.get("response")).get("error")) or {"message": "It failed."}
    return event if event.get("type") == "error" else {}


def _head(response: Body) -> Body:
    return {
        "id": response.get("id"),
        "created": response.get("created_at"),
        "model": response.get("model"),
    }


def _words_in(output: Sequence[Body]) -> Iterator[tuple[str, str]]:
    """Each text, after the field of a chat message that would hold it."""
    for item in output:
        if item.get("type", "message") == "message":
            content = item.get("content")
            for part in content if isinstance(content, list) else [content]:
                if text := part_text(part):
                    is_refusal = isinstance(part, dict) and part.get("type") == "refusal"
                    yield "refusal" if is_refusal else "content", text


def _said_in(output: Sequence[Body]) -> Body:
    words = list(_words_in(output))
    return {
        name: "\n".join(text for field, text in words if field == name) or None
        for name in ("content", "refusal")
    }


def _calls_in(output: Sequence[Body]) -> list[Body]:
    return [
        {"type": "function", "function": {"name": item.get("name") or item["type"]}, NATIVE: item}
        for item in output
        if item.get("type") not in (None, "message", "reasoning")
    ]


def _finish_reason(response: Body) -> str:
    if reason := as_dict(response.get("incomplete_details")).get("reason"):
        return "length" if reason == "max_output_tokens" else str(reason)
    return "tool_calls" if _calls_in(as_dicts(response.get("output"))) else "stop"


# To the client.


def as_response(chat: Body, frames: Sequence[Frame]) -> Body:
    response = chat[NATIVE] if NATIVE in chat else _made(chat, whole_choices(chat)[0])
    ours = {name: chat[name] for name in ("usage", "remediation") if chat.get(name)}
    return {**response, **ours, "aep": [frame.to_dict() for frame in frames]}


async def written(
    events: Events, on_response: Callable[[Body], Awaitable[None]]
) -> AsyncGenerator[bytes]:
    """Clients know only OpenAI's events, so frames and the report wait for the last of those."""
    frames: list[Frame] = []
    ours: list[Body] = []
    chat: Body = {}
    last = None
    async for event in events:
        if isinstance(event, Frame):
            frames.append(event)
            continue
        chat |= {name: value for name, value in event.data.items() if value and name != NATIVE}
        if NATIVE not in event.data:
            ours.append(event.data)
        elif event.data[NATIVE].get("type") in ENDINGS:
            last = event.data[NATIVE]
        else:
            yield event.wire
    native = as_dict(last.get("response")) if last else _made(chat, streamed_choices(ours)[0])
    await on_response(response := as_response(chat | {NATIVE: native}, frames))
    if last:
        yield _event(last | {"response": response})
    else:
        for number, one in enumerate(_events_of(response)):
            yield _event(one | {"sequence_number": number})


def _made(head: Body, choice: Choice) -> Body:
    """A response of our own words, beside the original's calls. Nothing else of that is kept."""
    part = {"type": "output_text", "text": choice.draft.text, "annotations": [], "logprobs": []}
    message = {"type": "message", "role": ASSISTANT, "status": "completed", "content": [part]}
    calls = [call[NATIVE] for some in choice.calls for call in some["tool_calls"]]
    return {
        "id": head.get("id"),
        "object": "response",
        "created_at": head.get("created"),
        "model": head.get("model"),
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "output": [{"id": f"msg_{secrets.token_hex(16)}", **message}, *calls],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def _events_of(response: Body) -> Iterator[Body]:
    """The stream that would have spelt a response from `_made`."""
    message, *calls = response["output"]
    [part] = message["content"]
    begun = {"status": "in_progress"}
    within = {"item_id": message["id"], "output_index": 0, "content_index": 0}
    yield {"type": "response.created", "response": response | begun | {"output": [], "aep": []}}
    yield {
        "type": "response.output_item.added",
        "output_index": 0,
        "item": message | begun | {"content": []},
    }
    yield {"type": "response.content_part.added", **within, "part": part | {"text": ""}}
    yield {"type": "response.output_text.delta", **within, "delta": part["text"], "logprobs": []}
    yield {"type": "response.output_text.done", **within, "text": part["text"], "logprobs": []}
    yield {"type": "response.content_part.done", **within, "part": part}
    yield {"type": "response.output_item.done", "output_index": 0, "item": message}
    for place, call in enumerate(calls, 1):
        yield {"type": "response.output_item.added", "output_index": place, "item": call}
        yield {"type": "response.output_item.done", "output_index": place, "item": call}
    yield {"type": "response.completed", "response": response}


def _event(data: Body) -> bytes:
    return f"event: {data['type']}\ndata: {json.dumps(data)}\n\n".encode()
