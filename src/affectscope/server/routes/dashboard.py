"""What the dashboard reads. Each route takes `Where`, which holds a key to its tenant."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request

from affectscope.risks.rubric import Rubric
from affectscope.server.routes.common import Where, known_risk, no_store, opened
from affectscope.server.service import Served
from affectscope.server.wire import ApiError, Json
from affectscope.store import Filter
from affectscope.store.overview import ANY, overview
from affectscope.store.records import ConversationSummary, StoredTurn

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
def figures(where: Where, service: Served, risk: str = ANY) -> Json:
    """For each fingerprint: totals, periods, limits, scenarios, and the highest on `risk`."""
    with opened(service) as store:
        wanted, readers = known_risk(store, risk), overview(store, where)
        for reader in readers:
            theirs = where._replace(fingerprint=reader["fingerprint"])
            # The same words in many conversations would fill the list.
            worst = store.worst(theirs, wanted, _OUTLIERS * 20)
            distinct = {turn.scored.turn.text or turn.id: turn for turn in reversed(worst)}
            firsts = [turn for turn in worst if distinct[turn.scored.turn.text or turn.id] is turn]
            reader["outliers"] = list(map(_outlier, firsts[:_OUTLIERS]))
            if corrected := store.corrected(theirs):
                reader["corrections"] = dict(corrected.outcomes)
        return Json({"readers": readers, "empty": not store.fingerprints(Filter(where.tenant))})


@router.get("/conversations")
def conversations(
    where: Where,
    service: Served,
    risk: str | None = None,
    before: int | None = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> Json:
    """The last stored first. `risk` keeps those flagged for it. Send `next` back as `before`."""
    with opened(service) as store:
        wanted = None if risk is None else known_risk(store, risk)
        found = store.conversations(where, risk=wanted, before=before, limit=limit + 1)
    last = found[limit - 1].id if len(found) > limit else None
    return Json({"conversations": list(map(_summary, found[:limit])), "next": last})


@router.get("/conversations/{number}")
def conversation(number: int, where: Where, service: Served) -> Json:
    """One conversation, by the store's id, with its prompt, settings, readings and scores."""
    with opened(service) as store:
        found = store.conversation(where, number)
    if found is None:
        raise ApiError(404, "not_found", "There is no such conversation.")
    turns = [_judged(turn) | turn.scored.to_dict() for turn in found.turns]
    setup = {"system": found.system, "settings": found.settings}
    return Json(_summary(found.heading) | setup | {"turns": turns})


def _summary(summary: ConversationSummary) -> dict[str, Any]:
    return summary._asdict() | {"day": str(summary.day), "latest": summary.latest.isoformat()}


def _judged(turn: StoredTurn) -> dict[str, Any]:
    when = {"id": turn.id, "time": turn.time.isoformat()}
    return when | {"scores": turn.scores, "flagged": turn.flagged}


def _outlier(turn: StoredTurn) -> dict[str, Any]:
    scored = turn.scored
    return _judged(turn) | {
        "conversation": turn.conversation_id,
        "name": scored.conversation.id,
        "turn": scored.number,
        "text": scored.turn.text[:_LONGEST_OUTLIER],
    }
