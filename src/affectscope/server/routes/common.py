"""What several routes share: parts of a request, and the way into the store."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from fastapi import Depends, Request
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from affectscope.core.labels import fold_label
from affectscope.server.recording import Storage
from affectscope.server.service import Served, Service
from affectscope.server.wire import ApiError
from affectscope.store import Filter, Store, StoreError
from affectscope.store.overview import ANY
from affectscope.store.schema import ANY_RISK

Every = Annotated[int, Field(ge=1, le=64, description="Tokens to a frame.")]
Messages = Annotated[
    list[dict[str, JsonValue]], Field(min_length=1, max_length=2000, description="As OpenAI's.")
]
History = Annotated[  # of a reply, which may be an agent's after thousands of steps
    list[dict[str, JsonValue]], Field(min_length=1, max_length=100_000, description="As OpenAI's.")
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


def without_labels(body: dict[str, Any]) -> dict[str, Any]:
    """Our labels are not the model's business, and OpenAI refuses `metadata` it does not store."""
    if not isinstance(given := body.get("metadata"), dict):
        return body
    ours = {key for _, *keys in _LABEL_SOURCES.values() for key in keys}
    theirs = {key: value for key, value in given.items() if key not in ours}
    rest = {key: value for key, value in body.items() if key != "metadata"}
    return rest | {"metadata": theirs} if theirs else rest


def no_store() -> ApiError:
    return ApiError(404, "no_store", "This server has no store. Start it with --db.")


def storage_of(service: Service) -> Storage:
    if service.storage is None:
        raise no_store()
    return service.storage


@contextlib.contextmanager
def opened(service: Served) -> Iterator[Store]:
    """The cause of a failure names the database, so it goes only to the log."""
    try:
        with storage_of(service).using() as store:
            yield store
    except StoreError:
        message = "The store cannot be used now. The server's log has the cause."
        raise ApiError(503, "store_unavailable", message, {"Retry-After": "5"}) from None


def known_risk(store: Store, risk: str) -> str:
    if risk != ANY and risk not in store.policy.risks:
        names = ", ".join([ANY, *store.policy.risks])
        raise ApiError(422, "unknown_risk", f"That is no risk of the policy. Choose among {names}.")
    return ANY_RISK if risk == ANY else risk


async def _where(request: Request, asked: Annotated[Filter, Depends()]) -> Filter:
    own, since, until = request.state.tenant, asked.since, asked.until
    if own is not None and asked.tenant is not None and fold_label(asked.tenant) != fold_label(own):
        raise ApiError(403, "forbidden", "This key sees only its own tenant.")
    if since and until and since > until:
        raise ApiError(422, "invalid_request", f"since {since} is after until {until}. Swap them.")
    return asked if own is None else asked._replace(tenant=own)


Where = Annotated[Filter, Depends(_where)]  # the URL's filters, held to the key's tenant
