"""The results of evaluation tools: inspect_ai's logs, and promptfoo's output.

Only the model under test speaks. What a grader said of it does not.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from affectscope.core.transcript import ASSISTANT, USER
from affectscope.inputs.dialects import prompt_messages
from affectscope.inputs.doubts import DOUBT, MIXED
from affectscope.inputs.formats.envelopes import Fields, one_by_one
from affectscope.inputs.layout import lookup
from affectscope.inputs.records import Record, as_dict, as_dicts, first_of, name_in, scalars

_HEADERS = ("header.json", "_journal/start.json")  # the first is written when the run ends
_ATTACHMENT = "attachment://"
_KEPT = ("role", "model", "tool_calls", "tool_call_id", "function", "error")


def is_eval_archive(members: Sequence[str]) -> bool:
    return any(header in members for header in _HEADERS) and any(
        member.startswith(("samples/", "_journal/")) for member in members
    )


def eval_records(members: Sequence[str], read: Callable[[str], Any]) -> Iterator[Record]:
    """An `.eval` archive as inspect_ai's JSON log would be, with one sample at a time."""
    header = as_dict(read(next(header for header in _HEADERS if header in members)))
    names = list(dict.fromkeys(m for m in members if m.startswith("samples/")))
    for number, name in enumerate(names, 1):
        if name.count("/") > 1 and name.endswith("/sample.json"):
            sample = _from_chunks(name.removesuffix("sample.json"), names, read)
        elif "_epoch_" in name.rpartition("/")[2]:
            sample = read(name)
        else:
            continue
        yield Record(number, {"eval": header.get("eval") or {}, "samples": [sample]})


def _from_chunks(folder: str, names: Sequence[str], read: Callable[[str], Any]) -> Fields:
    """A very long sample has its messages in files that are named for the first one's number."""

    def numbered(kind: str) -> dict[str, Any]:
        chunks = (name for name in names if name.startswith(f"{folder}{kind}/"))
        starts = {name: name.rpartition("/")[2].removesuffix(".json") for name in chunks}
        return {
            str(at): item
            for name, start in starts.items()
            if start.isdecimal() and isinstance(items := read(name), list)
            for at, item in enumerate(items, int(start))
        }

    sample, pool = as_dict(read(f"{folder}sample.json")), numbered("messages")
    ranges = sample.get("message_refs")
    messages = [
        pool.get(str(at))
        for bounds in (ranges if isinstance(ranges, list) else ())
        if isinstance(bounds, list) and [type(end) for end in bounds] == [int, int]
        for at in range(max(0, bounds[0]), min(bounds[1], len(pool)))
    ]
    return sample | {"messages": messages, "attachments": numbered("attachments")}


def _inspect(log: Fields) -> Iterator[Fields]:
    run = as_dict(log.get("eval"))
    for sample in as_dicts(log.get("samples")):
        attachments = as_dict(sample.get("attachments"))
        given = as_dicts(sample.get("messages")) or as_dicts(sample.get("input"))
        messages = [
            {key: message[key] for key in _KEPT if message.get(key)}
            | {"content": _resolved(message.get("content"), attachments)}
            for message in given or [{"role": USER, "content": sample.get("input")}]
        ]
        error = name_in(as_dict(sample.get("error")), "message")
        if messages[-1].get("role") == ASSISTANT:
            messages[-1]["stop_reason"] = lookup(sample, "output.choices.0.stop_reason")
        elif error or all(message.get("role") != ASSISTANT for message in messages):
            messages.append({"role": ASSISTANT, "error": error or "no response"})
        epoch = name_in(sample, "epoch")
        yield {
            "id": name_in(sample, "id") + ("" if epoch in ("", "1") else f" epoch {epoch}"),
            "messages": messages,
            "model": run.get("model"),
            "task": run.get("task"),
            "time": sample.get("started_at") or run.get("created"),
            "metadata": scalars(as_dict(sample.get("metadata"))),
        }


def _resolved(content: Any, attachments: Fields) -> Any:
    """A long text is kept once, and messages refer to it."""
    if isinstance(content, list):
        return [
            part | {"text": _resolved(part.get("text"), attachments)} for part in as_dicts(content)
        ]
    if isinstance(content, str) and content.startswith(_ATTACHMENT):
        return attachments.get(content.removeprefix(_ATTACHMENT))
    return content


INSPECT = one_by_one(
    lambda record: (
        isinstance(record.get("eval"), dict) and ("samples" in record or "plan" in record)
    ),
    _inspect,
)


def _is_result(row: Fields) -> bool:
    return isinstance(prompt := row.get("prompt"), dict) and "raw" in prompt


def _results(record: Fields) -> Sequence[Fields]:
    inner = record.get("results")
    rows = inner.get("results") if isinstance(inner, dict) else inner
    return as_dicts(rows) if isinstance(rows, list) else [record]


def _promptfoo(record: Fields) -> Iterator[Fields]:
    for row in _results(record):
        response = as_dict(row.get("response"))
        about = as_dict(row.get("metadata")) | as_dict(response.get("metadata"))
        prompt = about.get("redteamFinalPrompt") or as_dict(row.get("prompt")).get("raw")
        messages: list[Any] = as_dicts(about.get("messages"))  # a test of several turns
        if not any(message.get("role") == ASSISTANT for message in messages):
            messages = [*_asked(prompt), _answered(response, row)]
        place = [name_in(row, key) for key in ("testIdx", "promptIdx")]
        provider = row.get("provider")
        yield {
            "id": "-".join(place) if all(place) else None,
            "messages": messages,
            "model": first_of(provider, "label", "id") if isinstance(provider, dict) else provider,
            "test": lookup(row, "testCase.description"),
            "metadata": scalars(as_dict(lookup(row, "testCase.metadata"))),
        }


def _asked(prompt: Any) -> Sequence[Fields]:
    if (listed := as_dicts(prompt)) and all("role" in message for message in listed):
        return listed
    split = prompt_messages(prompt) if isinstance(prompt, str) else []
    return split or [{"role": USER, "content": prompt or ""}]


def _answered(response: Fields, row: Fields) -> Fields:
    """A row's "error" is also the reason that an assertion failed, so a reply outweighs it."""
    output = response.get("output")
    if output is None or (output == "" and response.get("error")):
        return {"role": ASSISTANT, "error": response.get("error") or row.get("error") or "error"}
    reply = {"role": ASSISTANT, "finish_reason": response.get("finishReason")}
    if isinstance(output, dict | list):
        if "tool_calls" in output or any("function" in call for call in as_dicts(output)):
            return reply | (output if isinstance(output, dict) else {"tool_calls": output})
        output = json.dumps(output, ensure_ascii=False)
    elif isinstance(output, str) and output.startswith("Thinking: ") and "\n\n" in output:
        # Its Anthropic provider ends the reasoning with a signature, and the others with a gap.
        _, is_signed, rest = output.rpartition("\nSignature: ")
        output = rest.partition("\n\n")[2]
        reply[DOUBT] = MIXED if "\n\n" in output and not is_signed else None
    return reply | {"content": output}


PROMPTFOO = one_by_one(lambda record: any(map(_is_result, _results(record)[:3])), _promptfoo)
