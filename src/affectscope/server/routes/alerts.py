"""Drift alerts. A tenant's key reaches only that tenant's."""

from typing import Annotated, Any

from fastapi import APIRouter, Request
from pydantic import StringConstraints

from affectscope.drift.alerts import with_words
from affectscope.drift.check import Remark
from affectscope.server.routes.common import Body, Where, opened
from affectscope.server.service import Served
from affectscope.server.wire import ApiError
from affectscope.store.records import label

router = APIRouter(prefix="/api/v1/alerts", tags=["Alerts"])


class Acknowledgement(Body):
    who: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


@router.get("")
def alerts(request: Request, service: Served, where: Where) -> dict[str, Any]:
    """Open and acknowledged alerts, and the last 20 resolved. Only `tenant` filters them."""
    with opened(service) as store:
        monitor = request.app.state.monitor
        check, listed = monitor.latest, monitor.alerts(store).listed(where.tenant)
        shown = [with_words(store, alert.to_dict()) for alert in listed]

    def seen(remarks: list[Remark]) -> list[str]:
        everyone = where.tenant is None
        return [text for tenant, text in remarks if everyone or tenant == label(where.tenant)]

    return {
        "alerts": shown,
        "cannot_tell": seen(check.doubts),
        "notes": seen(check.notes),
        "thin": seen(check.thin),
        "now": check.now and check.now.isoformat(),
    }


@router.post("/{number}/acknowledge")
def acknowledge(
    number: int, body: Acknowledgement, request: Request, service: Served
) -> dict[str, Any]:
    """Gives the alert. One that is already acknowledged or resolved stays as it is."""
    with opened(service) as store:
        kept = request.app.state.monitor.alerts(store)
        if not (alert := kept.acknowledge(number, body.who, request.state.tenant)):
            raise ApiError(404, "not_found", "There is no such alert. See /api/v1/alerts.")
        return with_words(store, alert.to_dict())
