"""Parameters that an endpoint turns down, learnt from its errors and not from models' names."""

import contextlib
import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

# A request means much the same without these. Where an error names two, the first goes.
_OPTIONAL = {
    "top_p": "top_p",
    "seed": "seed",
    "temperature": "temperature",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_completion_tokens",
    "response_format": "response_format|json[_ ](?:schema|object|mode)|structured outputs?|grammar",
}
_TELLING_KEYS = ("error", "message", "msg", "detail", "param", "loc", "code", "type")
_OVERFLOW = re.compile(
    r"context[_ ](?:length|size|window)|maximum (?:context|prompt)|(?:prompt|input) is too long"
    r"|too many (?:input )?tokens|input token count|`?inputs`? tokens",
    re.IGNORECASE,
)
_FILTER = re.compile(r"content[_ -](?:filter|policy|management)|moderation|flagged", re.IGNORECASE)


def said_in(error: Any) -> str:
    """The words of an error's body, without any copy of the request that it holds."""

    def strings(value: Any) -> Iterator[str]:
        if isinstance(value, dict):
            value = [value.get(key) for key in _TELLING_KEYS]
        if isinstance(value, list):
            yield from (text for item in value for text in strings(item))
        elif isinstance(value, str):
            yield value

    if isinstance(error, bytes):
        error = error.decode(errors="replace")
        with contextlib.suppress(ValueError, RecursionError):
            error = json.loads(error)
    return " ".join(strings(error))


def is_overflow(status: int | None, error: Any) -> bool:
    """Whether a request was turned down for its length."""
    return status == 413 or (status in (400, 422, 500) and bool(_OVERFLOW.search(said_in(error))))


def is_filtered(status: int | None, error: Any) -> bool:
    """Whether a request was turned down for what it says."""
    return status in (400, 403, 422) and bool(_FILTER.search(said_in(error)))


class Parameters:
    """What each model has turned down, for the rest of the run. Safe to share among threads."""

    def __init__(self, tell: Callable[[str], object]) -> None:
        """`tell` is given a sentence about each change, once."""
        self._tell, self._lock = tell, threading.Lock()
        self._refused: set[tuple[str, str]] = set()  # a model, and a parameter or form

    def fitted(self, model: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        """`settings`, with each that the model has turned down renamed, weakened or left out."""
        fitted = dict(settings)
        for name in _OPTIONAL:
            while name in fitted and (model, _kind(name, fitted)) in self._refused:
                fitted |= _next_best(name, fitted.pop(name))
        return fitted

    def changes(self, model: str) -> dict[str, str]:
        """What has become of each plain setting that the model turned down, for the record."""
        return {
            name: next(iter(self.fitted(model, {name: None})), "left out")
            for name in _OPTIONAL
            if (model, name) in self._refused
        }

    def learn(self, model: str, sent: Mapping[str, Any], status: int | None, error: Any) -> bool:
        """Whether the error blames one of the settings that were sent, so that it can be mended."""
        if status not in (400, 422) or is_overflow(status, error) or is_filtered(status, error):
            return False
        said = said_in(error)
        for name, pattern in _OPTIONAL.items():
            if name in sent and re.search(rf"\b(?:{pattern})\b", said, re.IGNORECASE):
                self._note(model, name, sent)
                return True
        return False

    def _note(self, model: str, name: str, sent: Mapping[str, Any]) -> None:
        with self._lock:
            if (model, kind := _kind(name, sent)) in self._refused:
                return
            self._refused.add((model, kind))
        instead = _next_best(name, sent[name])
        remedy = next((f"{_kind(key, instead)} is sent" for key in instead), "it is left out")
        self._tell(f"{model} does not take {kind}, so {remedy} from now on.")


def _kind(name: str, settings: Mapping[str, Any]) -> str:
    return f"{name} {settings[name]['type']}" if name == "response_format" else name


def _next_best(name: str, value: Any) -> dict[str, Any]:
    if name == "max_tokens":
        return {"max_completion_tokens": value}
    if name == "response_format" and value["type"] == "json_schema":
        return {name: {"type": "json_object"}}
    return {}
