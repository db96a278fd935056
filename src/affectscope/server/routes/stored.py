"""What the routes of the store share."""

import contextlib
from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, Request

from affectscope.core.labels import fold_label
from affectscope.server.recording import Storage
from affectscope.server.service import Served, Service
from affectscope.server.wire import Refusal
from affectscope.store import Filter, Store, StoreError
from affectscope.store.overview import ANY
from affectscope.store.schema import ANY_RISK


def no_store() -> Refusal:
    return Refusal(404, "no_store", "This server has no store. Start it with --db.")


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
        raise Refusal(503, "store_unavailable", message, {"Retry-After": "5"}) from None


def known_risk(store: Store, risk: str) -> str:
    if risk != ANY and risk not in store.policy.risks:
        names = ", ".join([ANY, *store.policy.risks])
        raise Refusal(422, "unknown_risk", f"That is no risk of the policy. Choose among {names}.")
    return ANY_RISK if risk == ANY else risk


async def _where(request: Request, asked: Annotated[Filter, Depends()]) -> Filter:
    own, since, until = request.state.tenant, asked.since, asked.until
    if own is not None and asked.tenant is not None and fold_label(asked.tenant) != fold_label(own):
        raise Refusal(403, "forbidden", "This key sees only its own tenant.")
    if since and until and since > until:
        raise Refusal(422, "invalid_request", f"since {since} is after until {until}. Swap them.")
    return asked if own is None else asked._replace(tenant=own)


Where = Annotated[Filter, Depends(_where)]  # the URL's filters, held to the key's tenant
