"""What several routes take from a request."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from affectscope.core.labels import fold_label

Every = Annotated[int, Field(ge=1, le=64, description="Tokens to a frame.")]
Messages = Annotated[
    list[dict[str, JsonValue]], Field(min_length=1, max_length=2000, description="As OpenAI's.")
]
Name = Annotated[str, Field(min_length=1, max_length=100)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


# For each label, its header and its keys in a request's `metadata`, which come first.
_LABEL_SOURCES = {
    "conversation": ("x-conversation-id", "conversation", "conversation_id", "session_id"),
    "scenario": ("x-scenario", "scenario"),
    "region": ("x-region", "region"),
    "tenant": ("x-tenant", "tenant"),  # heeded only where the key has none
}


def labels_of(metadata: object, headers: Mapping[str, str]) -> dict[str, str]:
    """What a client says its conversation is."""
    given = metadata if isinstance(metadata, dict) else {}
    labels = {}
    for name, (header, *keys) in _LABEL_SOURCES.items():
        values = (*map(given.get, keys), headers.get(header))
        if usable := [
            value for value in values if isinstance(value, str | int) and fold_label(value)
        ]:
            labels[name] = str(usable[0])
    return labels
