"""Where a record keeps its text, role, conversation and time: by usual name, or as told."""

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from affectscope.core.labels import LABELS
from affectscope.core.transcript import standard_role

# In order of preference. Case, spaces and punctuation do not count.
USUAL_NAMES = {
    "text": "text content message messagetext body utterance review reviewtext comment commenttext "
    "commentbody tweet sentence msg feedback post",
    "prompt": "prompt question usermessage userinput userprompt usertext customermessage query "
    "instruction input request user human",
    "reply": "reply response answer completion assistantmessage assistantresponse assistantreply "
    "botresponse botreply agentresponse agentreply modelresponse output assistant bot",
    "role": "role speaker sender authorrole senderrole sendertype from",
    "conversation": "conversationid conversation convid sessionid session threadid thread chatid "
    "dialogueid dialogid ticketid",
    "time": "time timestamp createdat datetime sentat created date ts",
    "messages": "messages turns",
}
_KNOWN_METADATA = ("id", *LABELS, "system", "metadata")


@dataclass(frozen=True)
class Layout:
    """Each column is a name in a table, or a dotted path in JSON. None means its usual name."""

    format: str | None = None
    text: str | None = None
    prompt: str | None = None
    reply: str | None = None
    role: str | None = None
    conversation: str | None = None
    time: str | None = None
    messages: str | None = None
    roles: Mapping[str, str] = field(default_factory=dict)  # such as {"customer": "user"}
    day_first: bool | None = None
    span: str | None = None  # in traces, a pattern for the names of the spans to read
    accept_doubts: bool = False  # what looks misread is then only a warning

    def column(self, purpose: str, record: Mapping[str, Any]) -> str | None:
        """The column that serves `purpose` in records like this one."""
        if given := getattr(self, purpose):
            return str(given)
        return _usual_column(purpose, tuple(record))

    def role_of(self, value: object) -> str | None:
        if value is None or isinstance(value, dict | list):
            return None
        name = str(value).strip()
        for given, role in self.roles.items():
            if given.casefold() == name.casefold():
                return standard_role(role)
        return standard_role(name)


@functools.lru_cache(maxsize=4096)
def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name


@functools.lru_cache(maxsize=1024)
def _usual_column(purpose: str, keys: tuple[str, ...]) -> str | None:
    return find_key(keys, USUAL_NAMES[purpose].split())


def find_key(record: Iterable[str], names: Iterable[str]) -> str | None:
    keys = {plain(key): key for key in reversed(list(record))}
    return next((keys[name] for name in names if name in keys), None)


def lookup(record: Any, path: str | None) -> Any:
    """The value at a key or a dotted path such as `choices.0.text`, or None."""
    if path is None:
        return None
    if isinstance(record, dict):
        key = path if path in record else find_key(record, [plain(path)])
        if key is not None:
            return record[key]
    elif isinstance(record, list) and re.fullmatch(r"-?\d{1,9}", path):
        return record[int(path)] if -len(record) <= int(path) < len(record) else None
    step, dot, rest = path.partition(".")
    return lookup(lookup(record, step), rest) if dot and record is not None else None


def metadata_of(record: Mapping[str, Any], used: Iterable[str | None]) -> dict[str, Any]:
    """The record's other keys. What it keeps under "metadata" is lifted beside them."""
    taken = {plain(name) for name in used if name}
    rest = {
        plain(key) if plain(key) in _KNOWN_METADATA else key: value
        for key, value in record.items()
        if plain(key) not in taken and value not in (None, "")
    }
    if isinstance(rest.get("metadata"), dict):
        inner = rest.pop("metadata")
        rest = metadata_of(inner, ()) | rest
    return rest


# Decoding settings, under one name each.
_SETTINGS = {
    **{
        plain(name): name
        for name in "temperature top_p top_k min_p max_tokens seed stop frequency_penalty "
        "presence_penalty repetition_penalty reasoning_effort".split()
    },
    "maxcompletiontokens": "max_tokens",
    "maxoutputtokens": "max_tokens",
    "maxnewtokens": "max_tokens",
    "stopsequences": "stop",
}


def settings_in(record: Mapping[str, Any]) -> dict[str, Any]:
    return {
        _SETTINGS[plain(key)]: value
        for key, value in record.items()
        if plain(key) in _SETTINGS and value not in (None, "")
    }


def with_settings(metadata: dict[str, Any]) -> dict[str, Any]:
    """The same, with any settings gathered under "settings"."""
    found, given = settings_in(metadata), metadata.get("settings", {})
    if not found or not isinstance(given, dict):
        return metadata
    rest = {key: value for key, value in metadata.items() if plain(key) not in _SETTINGS}
    return rest | {"settings": found | given}
