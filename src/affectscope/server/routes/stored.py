"""What the routes of the store share."""

import contextlib
from collections.abc import Iterator
from datetime import date
from typing import Annotated

from fastapi import Depends, Request

from affectscope.server.service import Served, Service
from affectscope.server.storage import Storage
from affectscope.server.wire import Refusal
from affectscope.store import Filter, Store, StoreError
from affectscope.store.schema import ANY_RISK
from affectscope.workflows.overview import ANY


def storage_of(service: Service) -> Storage:
    if service.storage is None:
        raise Refusal(404, "no_store", "This server has no store. Start it with --db.")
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


async def _where(
    request: Request,
    tenant: str | None = None,
    model: str | None = None,
    scenario: str | None = None,
    region: str | None = None,
    endpoint: str | None = None,
    since: date | None = None,
    until: date | None = None,
    conversation: str | None = None,
    fingerprint: str | None = None,
) -> Filter:
    own = request.state.tenant
    if own is not None and tenant not in (None, own):
        raise Refusal(403, "forbidden", "This key sees only its own tenant.")
    if since and until and since > until:
        raise Refusal(422, "invalid_request", f"since {since} is after until {until}. Swap them.")
    labels = tenant if own is None else own, model, scenario, region, endpoint
    return Filter(*labels, since, until, conversation, fingerprint)


Where = Annotated[Filter, Depends(_where)]  # the URL's filters, held to the key's tenant
