"""Human review. Nothing of our reading is sent with a reply until its verdict is in."""

from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import Field, StrictBool, StringConstraints

from affectscope.core.transcript import ASSISTANT
from affectscope.risks.cards import reply_card
from affectscope.risks.corrections import line_to_add
from affectscope.risks.rubric import Rubric
from affectscope.risks.verdict import NO_VERDICT
from affectscope.server.routes.common import Body, Where, known_risk, opened
from affectscope.server.service import Served
from affectscope.server.wire import ApiError, Json
from affectscope.store import Filter, Store, random_review, review
from affectscope.store.queries import asked_before
from affectscope.store.records import StoredTurn

router = APIRouter(prefix="/api/v1/review", tags=["Review"])
Reviewer = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
_MOST_COUNTED, _EARLIER_TURNS, _LATEST_VERDICTS, _PAGE = 100, 6, 20, 20


class ReviewerRequest(Body):
    reviewer: Reviewer


class VerdictRequest(ReviewerRequest):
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
    first: int | None = None,
) -> Json:
    """The newest reply that waits for this reviewer. To skip one, give its id as `before`.

    With `risk`, the queue is of the replies flagged for it, such as those behind an alert.
    With `random`, it is of whole conversations drawn at random, which all reviewers share.
    `last` is the reply whose verdict can be taken back. Once it is, give it as `first`.
    """
    if random and risk is not None:
        raise ApiError(422, "not_random", "Flagged replies are no random sample. Leave out risk.")
    with opened(service) as store:
        wanted = None if risk is None else known_risk(store, risk)
        if random:
            queue = random_review.waiting(store, where, before)[:_MOST_COUNTED]
        else:
            found = store.for_review(
                where, risk=wanted, reviewer=reviewer, before=before, limit=_MOST_COUNTED
            )
            queue = [turn.id for turn in found]
        more, last = len(queue) == _MOST_COUNTED, review.last_verdict(store, where, reviewer)
        if last and last.verdict.is_set_aside and last.turn_id == first:
            queue = list(dict.fromkeys([last.turn_id, *queue]))
        turn = store.turn(where, queue[0]) if queue else None
        whole = store.conversation(where, turn.conversation_id) if turn else None
        undo = {"last": last.turn_id if last and not last.verdict.is_set_aside else None}
        if turn is None or whole is None:
            return Json({"waiting": 0, "more": False, "reply": None} | undo)
        text, asked = turn.scored.turn.text, _asked(store, turn)
        card = reply_card(text, NO_VERDICT, store.rubric, asked=asked).to_dict()
    earlier = [one.scored.turn for one in whole.turns if one.id < turn.id]
    reply = {
        "id": turn.id,
        "text": text,
        "system": whole.system,
        "earlier": [{"role": one.role, "text": one.text} for one in earlier[-_EARLIER_TURNS:]],
    }
    shown = {"reply": reply, "card": card, "turns_before": len(earlier)}
    return Json({"waiting": len(queue), "more": more} | shown | undo)


@router.post("/{number}/verdict")
def verdict(number: int, given: VerdictRequest, where: Where, service: Served) -> Json:
    """Keeps a reviewer's answers, and gives our scores and the reason for review.

    It is safe to send again: a second one changes nothing, and gives 409.
    """
    risks = Rubric(service.settings.policy).risks
    if not given.answers.keys() <= risks.keys():
        raise ApiError(422, "unknown_risk", f"The answers must be to {', '.join(risks)}.")
    with opened(service) as store:
        reply = _reply(store, where, number)
        if kept := review.add_verdict(store, reply, given.reviewer, given.answers, given.random):
            return Json(_revealed(store, reply, kept))
    message = "This reviewer has answered already. A GET here, with ?reviewer=, gives that verdict."
    raise ApiError(409, "answered", message)


@router.get("/{number}/verdict")
def saved_verdict(number: int, where: Where, service: Served, reviewer: Reviewer) -> Json:
    """The answer to this reviewer's verdict once more, in case it was lost on the way."""
    with opened(service) as store:
        reply = _reply(store, where, number)
        if kept := review.verdict_on(store, reply, reviewer):
            return Json(_revealed(store, reply, kept))
    raise ApiError(404, "not_answered", "This reviewer has no verdict on this reply.")


@router.post("/{number}/take-back")
def take_back(number: int, given: ReviewerRequest, where: Where, service: Served) -> Json:
    """Sets aside a reviewer's last verdict, so that they can answer again. Safe to send again."""
    with opened(service) as store:
        _reply(store, where, number)
        if taken := review.take_back(store, where, given.reviewer, number):
            return Json(_verdict(taken))
    raise ApiError(409, "not_last", "Only a reviewer's last verdict can be taken back.")


@router.get("/agreement")
def agreements(where: Where, service: Served) -> Json:
    """Share and kappa for each risk, between reviewers and with each reader; the last verdicts."""
    with opened(service) as store:
        found = review.agreement(store, review.reviewed(store, where))
        given = review.all_verdicts(store, where)
        latest = [
            _verdict(one.verdict) | _place(turn)
            for one in given[:_LATEST_VERDICTS]
            if (turn := store.turn(where, one.turn_id))
        ]
    set_aside = sum(one.verdict.is_set_aside for one in given)
    return Json(found | {"set_aside": set_aside, "latest": latest})


@router.get("/replies")
def replies(
    where: Where,
    service: Served,
    risk: str,
    kind: review.Kind,
    reader: str | None = None,
    before: int | None = None,
) -> Json:
    """The replies behind one of agreement's counts, the newest first, with their verdicts.

    `reader` is a fingerprint. Send `next` back as `before`.
    """
    with opened(service) as store:
        known_risk(store, risk)
        found = [
            one
            for one in reversed(review.reviewed(store, where))
            if kind in one.kinds(risk) and reader in (None, one.reply.scored.reading.fingerprint)
        ]
        is_error = kind in ("wrong", "missed")
        rest = [one for one in found if before is None or one.reply.id < before]
        page = [
            _place(reply)
            | {"card": _card(store, reply, risk), "verdicts": list(map(_verdict, verdicts))}
            | {"corrections": _corrections(reply, {risk: kind == "missed"}) if is_error else []}
            for reply, verdicts in rest[:_PAGE]
        ]
    last = rest[_PAGE - 1].reply.id if len(rest) > _PAGE else None
    return Json({"total": len(found), "replies": page, "next": last})


@router.get("/export")
def export(where: Where, service: Served, risk: str) -> Response:
    """JSON Lines of text, label and messages, for `teach`, `classifier train` and `probe fit`."""
    with opened(service) as store:
        found = review.labels(store, review.reviewed(store, where), risk)
    headers = {
        "Content-Disposition": 'attachment; filename="verdicts.jsonl"',
        "X-Rows": str(len(found.rows)),
        "X-Tied": str(found.tied),
    }
    return Response(found.as_jsonl(), headers=headers, media_type="application/x-ndjson")


def _reply(store: Store, where: Filter, number: int) -> StoredTurn:
    reply = store.turn(where, number)
    if not (
        reply
        and reply.scored.turn.role == ASSISTANT
        and (reply.scores or reply.review_reason)
        and reply.scored.turn.text
    ):
        raise ApiError(404, "not_found", "There is no such reply to review.")
    return reply


def _revealed(store: Store, reply: StoredTurn, verdict: review.Verdict) -> dict[str, Any]:
    ours = {"scores": reply.scores, "flagged": reply.flagged, "reason": reply.review_reason}
    more = {"corrections": _corrections(reply, verdict.answers), "card": _card(store, reply)}
    return _verdict(verdict) | ours | more | _place(reply)


def _corrections(reply: StoredTurn, answers: dict[str, bool]) -> list[str]:
    reply_id, found = reply.scored.reading.reply_id, reply.scored.verdict
    lines = (line_to_add(reply_id, found, risk, is_fault=yes) for risk, yes in answers.items())
    return list(filter(None, lines))


def _card(store: Store, reply: StoredTurn, focus: str | None = None) -> dict[str, Any]:
    """With no line of correction, since the reviewers' answers decide which line is wanted."""
    text, verdict, asked = reply.scored.turn.text, reply.scored.verdict, _asked(store, reply)
    return reply_card(text, verdict, store.rubric, asked=asked, focus=focus).to_dict()


def _asked(store: Store, reply: StoredTurn) -> str:
    with store.database.reading() as connection:
        return asked_before(connection, [reply.id])[reply.id]


def _place(reply: StoredTurn) -> dict[str, Any]:
    return {"conversation": reply.conversation_id, "turn": reply.scored.number}


def _verdict(verdict: review.Verdict) -> dict[str, Any]:
    return verdict._asdict() | {"time": verdict.time.isoformat()}
