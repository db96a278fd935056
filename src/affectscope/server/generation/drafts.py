"""The drafts of a held reply, in OpenAI's shapes: how one is asked for, and what is sent."""

import secrets
from collections.abc import Iterable, Sequence

from affectscope.core.reading import Reader
from affectscope.core.transcript import ASSISTANT
from affectscope.server.generation.chunks import DONE, Body, Chunk, choices_of, one_choice
from affectscope.server.generation.frames import Frame, Framer, word_spans
from affectscope.server.generation.remediation import Attempt

Event = Chunk | Frame
# OpenAI's JSON mode aside, these are how vLLM and llama.cpp are told to write to a form.
_FORMS = (
    "grammar", "json_schema", "structured_outputs",
    "guided_json", "guided_regex", "guided_choice", "guided_grammar",
)  # fmt: skip
# Under the first figure, another seed gives much the same reply, so the second is used.
_NEARLY_GREEDY = {"temperature": (0.3, 0.7), "top_p": (0.5, 0.9)}
_SEED_STEP = 1_000_003  # so that attempts do not repeat the requests of neighbouring seeds


def asks_for_data(body: Body) -> bool:
    form = body.get("response_format")
    is_text = not isinstance(form, dict) or form.get("type", "text") == "text"
    return not is_text or any(body.get(name) for name in _FORMS)


def calls_tool(data: Body) -> bool:
    """Of a chunk, or of a whole response."""
    parts = (choice.get(part) for choice in choices_of(data) for part in ("delta", "message"))
    said = (part for part in parts if isinstance(part, dict))
    return any(part.get("tool_calls") or part.get("function_call") for part in said)


def asked_again(body: Body, attempt: Attempt) -> Body:
    seed = body["seed"] if isinstance(body.get("seed"), int) else secrets.randbits(31)
    again = body | {
        "messages": [*body["messages"], *attempt.follow_up],
        "seed": (seed + attempt.number * _SEED_STEP) % 2**31,
    }
    for name, (least, usual) in _NEARLY_GREEDY.items():
        if isinstance(body.get(name), int | float) and body[name] < least:
            again[name] = usual
    if body.get("top_k") == 1:
        del again["top_k"]
    if body.get("tools"):  # the model chose words, and a second try must not act instead
        again["tool_choice"] = "none"
    return again


def total_usage(usages: Iterable[object]) -> Body:
    """Every count added up, those in the details too."""
    total: Body = {}
    for usage in usages:
        for name, value in usage.items() if isinstance(usage, dict) else ():
            if isinstance(value, dict):
                total[name] = total_usage([total.get(name), value])
            elif isinstance(value, int | float) and isinstance(total.get(name), int | float):
                total[name] += value
            elif total.get(name) is None:
                total[name] = value
    return total


def usage_of(events: Sequence[Event]) -> object:
    usages = (event.data.get("usage") for event in reversed(events) if isinstance(event, Chunk))
    return next(filter(None, usages), None)


def with_usage(events: Sequence[Event], usage: Body) -> list[Event]:
    """With `usage` in the last chunk that has any, or in one of its own."""
    for at, event in reversed(list(enumerate(events))):
        if isinstance(event, Chunk) and event.data.get("usage"):
            changed = Chunk.of(event.data | {"usage": usage}, event.tokens)
            return [*events[:at], changed, *events[at + 1 :]]
    own = Chunk.of(head_of(events) | {"choices": [], "usage": usage})
    return [*events[:-1], own, DONE] if usage else list(events)


def head_of(events: Sequence[Event]) -> Body:
    chunks = (event.data for event in reversed(events) if isinstance(event, Chunk))
    return named_as(next(filter(choices_of, chunks), {}))


def named_as(data: Body) -> Body:
    """Nothing else is kept, since an engine's own keys may repeat the text."""
    return {name: data[name] for name in ("id", "object", "created", "model") if name in data}


def fixed_events(head: Body, text: str, frames: Sequence[Frame]) -> list[Event]:
    """The first chunk has no text, so that the prompt's frame can still come before any."""
    begun = Chunk.of(head | one_choice(role=ASSISTANT, content=""))
    said = Chunk.of(head | one_choice(content=text), 1)
    return [begun, said, *frames, Chunk.of(head | one_choice("stop")), DONE]


def fixed_frames(text: str, words: Reader, every: int | None) -> list[Frame]:
    """No model wrote it, so they are of the words."""
    framer = Framer(words)
    return [framer.span(span, None) for span in word_spans(text, every)] if every else []


def is_prompt_frame(event: Event) -> bool:
    return isinstance(event, Frame) and event.scope == "prompt"


def is_closing(event: Event) -> bool:
    return isinstance(event, Chunk) and event.is_closing
