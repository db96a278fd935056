"""Drift alerts. A tenant's key reaches only that tenant's."""

from datetime import date
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import StringConstraints

from affectscope.drift import Series
from affectscope.drift.alerts import with_words
from affectscope.drift.check import Remark
from affectscope.server.routes.common import Body, Where, opened
from affectscope.server.service import Served
from affectscope.server.wire import ApiError
from affectscope.store import Filter, Store
from affectscope.store.alerts import Alert
from affectscope.store.records import label

router = APIRouter(prefix="/api/v1/alerts", tags=["Alerts"])
_MOST_RESOLVED = 200


class Acknowledgement(Body):
    who: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


@router.get("")
def alerts(
    request: Request,
    service: Served,
    where: Where,
    resolved: Annotated[int, Query(ge=0, le=_MOST_RESOLVED)] = 20,
) -> dict[str, Any]:
    """Open and acknowledged alerts, and the last few `resolved`, that bear on the filters.

    `outside` counts the unresolved ones that the filters leave out.
    """
    with opened(service) as store:
        monitor = request.app.state.monitor
        check, kept = monitor.latest, monitor.alerts(store)
        listed = kept.listed(where.tenant, _MOST_RESOLVED + 1)
        lasting = [one for one in listed if not one.resolved and _bears_on(store, one, where)]
        over = (one for one in listed if one.resolved and _bears_on(store, one, where))
        ended = list(islice(over, resolved + 1))
        shown = [_with_cards(store, alert) for alert in lasting + ended[:resolved]]
        outside = len(kept.listed(request.state.tenant, resolved=0)) - len(lasting)
        status = monitor.status(store)

    def seen(remarks: list[Remark]) -> list[str]:
        everyone = where.tenant is None
        return [text for tenant, text in remarks if everyone or tenant == label(where.tenant)]

    return {
        "alerts": shown,
        "outside": max(outside, 0),
        "more_resolved": len(ended) > resolved,
        "cannot_tell": seen(check.doubts),
        "notes": seen(check.notes),
        "thin": seen(check.thin),
        "now": check.now and check.now.isoformat(),
        **status,
    }


def _bears_on(store: Store, alert: Alert, where: Filter) -> bool:
    """Whether the filters select any conversation of its series, from while it lasted."""
    if where == Filter(where.tenant):
        return True
    series = {name: alert.body[name] for name in Series._fields if alert.body.get(name) is not None}
    if any(
        getattr(where, name) is not None and label(getattr(where, name)) != own
        for name, own in series.items()
    ):
        return False
    since = max(date.fromisoformat(alert.body["since"]), where.since or date.min)
    until = min(alert.resolved.date() if alert.resolved else date.max, where.until or date.max)
    return store.latest(where._replace(since=since, until=until, **series)) is not None


def _with_cards(store: Store, alert: Alert) -> dict[str, Any]:
    shown = with_words(store, alert.to_dict())
    where = Filter(alert.tenant, fingerprint=alert.fingerprint)
    found = store.cards(where, alert.body["examples"], alert.body["risk"]).values()
    cards = {(turn.conversation_id, turn.scored.number): card.to_dict() for turn, card in found}
    for example in shown["examples"]:
        example["card"] = cards.get((example["conversation_id"], example["turn"]))
    return shown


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
