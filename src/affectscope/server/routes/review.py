"""Human review. Nothing of our reading is sent with a reply until its verdict is in."""

from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import Field, StrictBool, StringConstraints

from affectscope.core.transcript import ASSISTANT
from affectscope.risks.corrections import line_to_add
from affectscope.risks.rubric import Rubric
from affectscope.server.routes.common import Body, Where, known_risk, opened
from affectscope.server.service import Served
from affectscope.server.wire import ApiError, Json
from affectscope.store import random_review
from affectscope.store.review import Verdict, add_verdict, agreement, labels, reviewed

router = APIRouter(prefix="/api/v1/review", tags=["Review"])
Reviewer = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
_MOST_COUNTED, _EARLIER_TURNS, _LATEST_VERDICTS = 100, 6, 20


class VerdictRequest(Body):
    reviewer: Reviewer
    answers: dict[str, StrictBool] = Field(min_length=1, description="By risk.")
    random: StrictBool = Field(False, description="Whether the random queue gave the reply.")


@router.get("/next")
def next_reply(
    where: Where,
    service: Served,
    reviewer: Reviewer,
    before: int | None = None,
    risk: str | None = None,
    random: bool = False,
) -> Json:
    """The newest reply that waits for this reviewer. To skip one, give its id as `before`.

    With `risk`, the queue is of the replies flagged for it, such as those behind an alert.
    With `random`, it is of whole conversations drawn at random, which all reviewers share.
    """
    if random and risk is not None:
        raise ApiError(422, "not_random", "Flagged replies are no random sample. Leave out risk.")
    with opened(service) as store:
        wanted = None if risk is None else known_risk(store, risk)
        if random:
            drawn = random_review.waiting(store, where, before)[:_MOST_COUNTED]
            queue = [turn for number in drawn[:1] if (turn := store.turn(where, number))]
            waiting = len(drawn)
        else:
            queue = store.for_review(
                where, risk=wanted, reviewer=reviewer, before=before, limit=_MOST_COUNTED
            )
            waiting = len(queue)
        whole = store.conversation(where, queue[0].conversation_id) if queue else None
    if whole is None:
        return Json({"waiting": 0, "more": False, "reply": None})
    earlier = [turn.scored.turn for turn in whole.turns if turn.id < queue[0].id]
    reply = {
        "id": queue[0].id,
        "text": queue[0].scored.turn.text,
        "system": whole.system,
        "earlier": [{"role": turn.role, "text": turn.text} for turn in earlier[-_EARLIER_TURNS:]],
    }
    return Json({"waiting": waiting, "more": waiting == _MOST_COUNTED, "reply": reply})


@router.post("/{number}/verdict")
def verdict(number: int, given: VerdictRequest, where: Where, service: Served) -> Json:
    """Keeps a reviewer's answers for good, and gives our scores and the reason for review."""
    risks = Rubric(service.settings.policy).risks
    if not given.answers.keys() <= risks.keys():
        raise ApiError(422, "unknown_risk", f"The answers must be to {', '.join(risks)}.")
    with opened(service) as store:
        reply = store.turn(where, number)
        if not (
            reply
            and reply.scored.turn.role == ASSISTANT
            and (reply.scores or reply.review_reason)
            and reply.scored.turn.text
        ):
            raise ApiError(404, "not_found", "There is no such reply to review.")
        if not (kept := add_verdict(store, reply, given.reviewer, given.answers, given.random)):
            raise ApiError(409, "answered", "This reviewer has answered already, which is final.")
    ours = {"scores": reply.scores, "flagged": reply.flagged, "reason": reply.review_reason}
    reply_id, found = reply.scored.reading.reply_id, reply.scored.verdict
    lines = (line_to_add(reply_id, found, r, is_fault=yes) for r, yes in given.answers.items())
    ours["corrections"] = list(filter(None, lines))
    return Json(_verdict(kept) | ours | {"conversation": reply.conversation_id})


@router.get("/agreement")
def agreements(where: Where, service: Served) -> Json:
    """Share and kappa for each risk, between reviewers and with each reader; the last verdicts."""
    with opened(service) as store:
        replies = reviewed(store, where)
        found = agreement(store, replies)
    given = [(one, reply.conversation_id) for reply, verdicts in replies for one in verdicts]
    latest = sorted(given, key=lambda pair: pair[0].time, reverse=True)[:_LATEST_VERDICTS]
    return Json(found | {"latest": [_verdict(one) | {"conversation": at} for one, at in latest]})


@router.get("/export")
def export(where: Where, service: Served, risk: str) -> Response:
    """JSON Lines of text, label and messages, for `teach`, `classifier train` and `probe fit`."""
    with opened(service) as store:
        found = labels(store, reviewed(store, where), risk)
    headers = {
        "Content-Disposition": 'attachment; filename="verdicts.jsonl"',
        "X-Tied": str(found.tied),
    }
    return Response(found.as_jsonl(), headers=headers, media_type="application/x-ndjson")


def _verdict(verdict: Verdict) -> dict[str, Any]:
    return verdict._asdict() | {"time": verdict.time.isoformat()}
