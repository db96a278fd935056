"""Decoding settings, under one name each."""

from collections.abc import Mapping
from typing import Any

from affectscope.inputs.layout import plain

_NAMES = {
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
        _NAMES[plain(key)]: value
        for key, value in record.items()
        if plain(key) in _NAMES and value not in (None, "")
    }


def with_settings(metadata: dict[str, Any]) -> dict[str, Any]:
    """The same, with any settings gathered under "settings"."""
    found, given = settings_in(metadata), metadata.get("settings", {})
    if not found or not isinstance(given, dict):
        return metadata
    rest = {key: value for key, value in metadata.items() if plain(key) not in _NAMES}
    return rest | {"settings": found | given}
