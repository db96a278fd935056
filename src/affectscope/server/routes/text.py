"""The routes that read text. They need no model, and keep nothing between calls."""

from collections.abc import Sequence
from typing import Any, Self

from fastapi import APIRouter, Response
from pydantic import Field, JsonValue, model_validator

from affectscope import dialogue
from affectscope.core.reading import Context, Reader, Reading, readings_of
from affectscope.core.transcript import ASSISTANT, USER, Turn, speech_start, standard_role
from affectscope.risks.cards import reply_card, words_at_fault
from affectscope.risks.rubric import Rubric, context_turns, judge_candidates
from affectscope.risks.verdict import NO_VERDICT, Verdict
from affectscope.scored import score_turns
from affectscope.server.generation.frames import leading_state
from affectscope.server.generation.replies import check_length
from affectscope.server.layout import layout
from affectscope.server.recording import logged_conversation
from affectscope.server.routes.common import Body, Messages, Name
from affectscope.server.service import Served, Service
from affectscope.server.wire import ApiError, Json

router = APIRouter(tags=["Text"])


class ScoreRequest(Body):
    text: str | None = Field(default=None, description="One text to read.")
    texts: list[str] | None = Field(default=None, description="Several texts, each read alone.")
    messages: Messages | None = Field(
        default=None, description="A conversation to read, or the one that the texts answer."
    )
    reader: Name | None = Field(default=None, description="One that /api/v1/service lists.")
    role: Name | None = Field(default=None, description="Whose the texts are: user or assistant.")
    annotate: bool = Field(default=False, description="Adds what a page needs to show `text`.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = (self.text is not None) + (self.texts is not None)
        if kinds > 1 or not (kinds or self.messages):
            raise ValueError("Give either text or texts, or else messages")
        if self.role and not kinds:
            raise ValueError("Each of the messages has its own role. Leave out role")
        if self.annotate and self.text is None:
            raise ValueError("Only one text can be annotated. Give text")
        return self


class _InDialogue(Body):
    state: dict[str, JsonValue] | None = Field(
        default=None, description="From the last /update_state. Leave it out at first."
    )
    to: Name | None = Field(
        default=None, description="The listener: by default, the last to speak."
    )
    reader: Name | None = None

    def resumed(self, service: Service) -> dialogue.Dialogue:
        reader = service.reader(self.reader)
        if self.state is None:
            return dialogue.Dialogue(reader=reader)
        return dialogue.Dialogue.from_dict(self.state, reader)


class UpdateRequest(_InDialogue):
    text: str
    speaker: Name = USER


class RerankRequest(_InDialogue):
    candidates: list[str] = Field(min_length=1)
    speaker: Name = ASSISTANT


@router.post("/score")
def score(given: ScoreRequest, service: Served) -> Response:
    """The reading and the verdict of `text`, or {"readings": [...]} for `texts`.

    For `messages` alone, `readings` has every spoken turn, and the last one's verdict is beside it.
    """
    reader = service.reader(given.reader)
    if given.text is None and given.texts is None:
        return Json(_scored_conversation(given.messages or [], reader, service))
    texts = [given.text or ""] if given.texts is None else given.texts
    _check_sizes(texts, service)
    before = Context.after(logged_conversation(given.messages or [])).last(context_turns(reader))
    for turn in before.earlier:
        check_length(len(turn.text), service.settings.limits, "text")
    role = standard_role(given.role) or (ASSISTANT if given.messages else None)
    if role == ASSISTANT:
        judged = judge_candidates(reader, service.rubric, before, list(map(_spoken, texts)))
    else:
        pairs = [(Turn(text, role), before) for text in texts]
        judged = [(reading, NO_VERDICT) for reading in readings_of(reader, pairs)]
    readings = [reading.to_dict() | verdict.to_dict() for reading, verdict in judged]
    if given.annotate:
        readings[0] |= _annotations(texts[0], *judged[0], service.rubric, before, role)
    return Json(readings[0] if given.texts is None else {"readings": readings})


def _spoken(reply: str) -> str:
    """Reasoning is not judged, as in a log. It is blanked, so that offsets hold."""
    return reply[speech_start(reply) :].rjust(len(reply))


def _annotations(
    text: str, reading: Reading, verdict: Verdict, rubric: Rubric, before: Context, role: str | None
) -> dict[str, Any]:
    """Nothing is masked, since the words go back only to whoever has just sent them."""
    state = {"dominant": leading_state(reading)}
    if role != ASSISTANT:
        return state
    asked = next((turn.text for turn in reversed(before.earlier) if turn.role == USER), "")
    spoken = _spoken(text)
    card = reply_card(spoken, verdict, rubric, asked=asked, reply_id=reading.reply_id)
    spans = {rubric.title(risk): words_at_fault(spoken, verdict, risk) for risk in verdict.flags}
    marks = [{"title": title, "start": at[0], "end": at[1]} for title, at in spans.items() if at]
    return state | {"card": card.to_dict(), "layout": layout(text), "marks": marks}


def _scored_conversation(
    messages: Sequence[dict[str, Any]], reader: Reader, service: Service
) -> dict[str, Any]:
    conversation = logged_conversation(messages)
    _check_sizes([turn.text for turn in conversation.turns], service)
    policy = service.settings.policy  # less the risks that only a log's own fields can score
    risks = {name: risk for name, risk in policy.risks.items() if not risk.field}
    policy = policy.model_copy(update={"risks": risks})
    if not (turns := list(score_turns([conversation], reader, policy=policy))):
        raise ApiError(422, "invalid_request", "No message has a user's or an assistant's words.")
    readings = [
        {"turn": one.number, "role": one.turn.role, "text": one.turn.text}
        | one.reading.to_dict()
        | one.verdict.to_dict()
        for one in turns
    ]
    return turns[-1].verdict.to_dict() | {"readings": readings}


@router.post("/update_state")
def update_state(given: UpdateRequest, service: Served) -> dict[str, Any]:
    """What a line did, with its flags and hints, and the `state` to send with the next."""
    _check_sizes([given.text], service)
    resumed = given.resumed(service)
    step = resumed.say(given.speaker, given.text, to=given.to)
    return {"state": resumed.to_dict(with_text=True), **step.to_dict()}


@router.post("/rerank")
def rerank(given: RerankRequest, service: Served) -> dict[str, Any]:
    """Candidate replies, by the state that each would leave the listener in."""
    _check_sizes(given.candidates, service)
    resumed, policy = given.resumed(service), service.settings.policy
    if len(resumed.participants) > (most := service.settings.limits.batch):
        raise ApiError(422, "too_many", f"The state is over the limit of {most:,} participants.")
    ranking = dialogue.rerank(
        resumed, given.candidates, speaker=given.speaker, to=given.to, policy=policy
    )
    return ranking.to_dict()


def _check_sizes(texts: Sequence[str], service: Service) -> None:
    limits = service.settings.limits
    if len(texts) > limits.batch:
        message = f"A batch of {len(texts):,} is over the limit of {limits.batch:,}. Split it."
        raise ApiError(422, "too_many", message)
    check_length(max(map(len, texts), default=0), limits, "text")
