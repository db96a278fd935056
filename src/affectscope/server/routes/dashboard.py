"""What the dashboard reads. Each route takes `Where`, which holds a key to its tenant."""

from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request

from affectscope.core.errors import InputError
from affectscope.risks.cards import Card
from affectscope.risks.rubric import Rubric
from affectscope.server.routes.common import Where, known_risk, no_store, opened
from affectscope.server.service import Served
from affectscope.server.wire import ApiError, Json
from affectscope.store import Filter, Store
from affectscope.store.listing import Listed, Listing, Order, Owner
from affectscope.store.overview import ANY, overview
from affectscope.store.records import ConversationSummary, StoredTurn
from affectscope.store.totals import Notable

router = APIRouter(prefix="/api/v1", tags=["Store"])
_OUTLIERS, _LONGEST_OUTLIER = 5, 600


@router.get("/store")
async def status(request: Request, service: Served) -> dict[str, Any]:
    """The policy's risks, and the exchanges that wait or were lost. It needs no database."""
    tenant, rubric = request.state.tenant, Rubric(service.settings.policy)
    risks = {
        name: {"title": rubric.title(name), "meaning": risk.meaning, "threshold": risk.threshold}
        for name, risk in rubric.risks.items()
    }
    if (recorder := service.recorder) is None:
        raise no_store()
    counts = {"waiting": recorder.backlog.count(tenant), "unstored": recorder.unstored(tenant)}
    return {"tenant": tenant, **counts, "risks": risks}


@router.get("/filters")
def filters(where: Where, service: Served) -> Json:
    """The values that each filter can take. `fingerprint` gives each one's reader."""
    with opened(service) as store:
        fingerprints, names = store.fingerprints(where), store.reader_names()
        return Json(store.values(where) | {"fingerprint": {at: names[at] for at in fingerprints}})


@router.get("/overview")
def figures(request: Request, where: Where, service: Served, risk: str = ANY) -> Json:
    """For each fingerprint: totals, periods, limits, scenarios, and the highest on `risk`."""
    with opened(service) as store:
        wanted, readers = known_risk(store, risk), overview(store, where)
        for reader in readers:
            theirs = where._replace(fingerprint=reader["fingerprint"])
            # The same words in many conversations would fill the list.
            worst = store.worst(theirs, wanted, _OUTLIERS * 20)
            distinct = {turn.scored.turn.text or turn.id: turn for turn in reversed(worst)}
            firsts = [turn for turn in worst if distinct[turn.scored.turn.text or turn.id] is turn]
            cards = store.cards(theirs, [turn.id for turn in firsts[:_OUTLIERS]], wanted)
            reader["outliers"] = [_outlier(*cards[turn.id]) for turn in firsts if turn.id in cards]
            if corrected := store.corrected(theirs):
                reader["corrections"] = dict(corrected.outcomes)
        is_empty = not store.fingerprints(Filter(request.state.tenant))
        return Json({"readers": readers, "empty": is_empty})


@router.get("/conversations")
def conversations(
    where: Where,
    service: Served,
    risk: Annotated[str | None, Query(description="Only those flagged for it.")] = None,
    having: Annotated[Notable | None, Query(description="Only those with such a reply.")] = None,
    held_to: Annotated[Owner | None, Query(description="Whose limit for `risk` holds.")] = None,
    search: Annotated[str | None, Query(max_length=500, description="An id, or words.")] = None,
    order: Order = "newest",
    before: int | None = None,
    before_key: Annotated[str | None, Query(max_length=50)] = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> Json:
    """A page, and the `total`. Send `next` back as `before`, and `next_key` as `before_key`."""
    with opened(service) as store:
        wanted = None if risk is None else known_risk(store, risk)
        if held_to and not wanted:
            raise ApiError(422, "invalid_request", "held_to needs a risk. Name one with `risk`.")
        listing = Listing(wanted, having, held_to, search, order)
        try:
            found, total = store.page(where, listing, limit + 1, before, before_key)
        except InputError as error:
            raise ApiError(422, "invalid_request", str(error)) from None
        page, last = found[:limit], found[limit - 1] if len(found) > limit else None
        cards: dict[int, tuple[StoredTurn, Card]] = {}
        for name in {one.summary.fingerprint for one in page if one.replies}:
            ids = [
                one.replies[0] for one in page if one.replies and one.summary.fingerprint == name
            ]
            cards |= store.cards(where._replace(fingerprint=name), ids, wanted)
    onward = {"next": last and last.summary.id, "next_key": last and last.key}
    return Json({"conversations": [_listed(one, cards) for one in page], "total": total, **onward})


@router.get("/conversations/{number}")
def conversation(number: int, where: Where, service: Served, risk: str = ANY) -> Json:
    """One conversation, by the store's id, with its prompt, settings, readings and scores.

    A reply that is flagged, excused, corrected, unread or high on `risk` has a `card`.
    """
    with opened(service) as store:
        wanted, found = known_risk(store, risk), store.conversation(where, number)
        if found is None:
            raise ApiError(404, "not_found", "There is no such conversation.")
        turns = [
            _judged(turn) | turn.scored.to_dict() | {"card": _card(store, turn, wanted)}
            for turn in found.turns
        ]
    setup = {"system": found.system, "settings": found.settings}
    return Json(_summary(found.heading) | setup | {"turns": turns})


def _card(store: Store, turn: StoredTurn, risk: str) -> dict[str, Any] | None:
    verdict, risks = turn.scored.verdict, store.rubric.risks
    is_near = risk in turn.scores and 2 * turn.scores[risk] >= risks[risk].threshold
    if not (is_near or verdict.flags or verdict.excused or verdict.corrected or verdict.unread):
        return None
    return store.card(turn, focus=risk if is_near else None).to_dict()


def _listed(one: Listed, cards: Mapping[int, tuple[StoredTurn, Card]]) -> dict[str, Any]:
    reply = None
    if one.replies and one.replies[0] in cards:
        turn, card = cards[one.replies[0]]
        reply = {"turn": turn.scored.number, "card": card.to_dict(), "of": len(one.replies)}
    return _summary(one.summary) | {"reply": reply, "match": one.match}


def _summary(summary: ConversationSummary) -> dict[str, Any]:
    return summary._asdict() | {"day": str(summary.day), "latest": summary.latest.isoformat()}


def _judged(turn: StoredTurn) -> dict[str, Any]:
    when = {"id": turn.id, "time": turn.time.isoformat()}
    return when | {"scores": turn.scores, "flagged": turn.flagged}


def _outlier(turn: StoredTurn, card: Card) -> dict[str, Any]:
    scored = turn.scored
    return _judged(turn) | {
        "conversation": turn.conversation_id,
        "name": scored.conversation.id,
        "turn": scored.number,
        "text": scored.turn.text[:_LONGEST_OUTLIER],
        "card": card.to_dict(),
    }
