"""What a client says its conversation is, in the request's `metadata` or else in headers."""

from collections.abc import Mapping

_SOURCES = {
    "conversation": ("x-conversation-id", "conversation", "conversation_id", "session_id"),
    "scenario": ("x-scenario", "scenario"),
    "region": ("x-region", "region"),
    "tenant": ("x-tenant", "tenant"),  # heeded only where the key has none
}


def labels_of(metadata: object, headers: Mapping[str, str]) -> dict[str, str]:
    given = metadata if isinstance(metadata, dict) else {}
    labels = {}
    for name, (header, *keys) in _SOURCES.items():
        values = (*map(given.get, keys), headers.get(header))
        if usable := [value for value in values if isinstance(value, str | int) and value != ""]:
            labels[name] = str(usable[0])
    return labels
