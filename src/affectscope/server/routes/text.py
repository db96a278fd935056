"""The routes that read text. They need no model, and keep nothing between calls."""

from collections.abc import Sequence
from typing import Any, Self

from fastapi import APIRouter, Response
from pydantic import Field, JsonValue, model_validator

from affectscope import dialogue
from affectscope.core.transcript import ASSISTANT, USER, Turn, standard_role
from affectscope.server.generation.replies import check_length
from affectscope.server.routes.bodies import Body, Name
from affectscope.server.service import Served, Service
from affectscope.server.wire import Json, Refusal

router = APIRouter(tags=["Text"])


class ScoreRequest(Body):
    text: str | None = Field(default=None, description="Or give texts.")
    texts: list[str] | None = None
    reader: Name | None = Field(default=None, description="One that /api/v1/service lists.")
    role: Name | None = Field(default=None, description="user or assistant.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.text is None) == (self.texts is None):
            raise ValueError("Give either text or texts")
        return self


class _InDialogue(Body):
    state: dict[str, JsonValue] | None = Field(
        default=None, description="From the last /update_state. Leave it out at first."
    )
    to: Name | None = Field(default=None, description="The listener. Else the last to speak.")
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
    """The reading of `text`, or {"readings": [...]} for `texts`."""
    texts = [given.text or ""] if given.texts is None else given.texts
    _check_sizes(texts, service)
    turns = [Turn(text, standard_role(given.role)) for text in texts]
    readings = [reading.to_dict() for reading in service.reader(given.reader).read_turns(turns)]
    return Json(readings[0] if given.texts is None else {"readings": readings})


@router.post("/update_state")
def update_state(given: UpdateRequest, service: Served) -> dict[str, Any]:
    """What a line did, with its flags and hints, and the `state` to send with the next."""
    _check_sizes([given.text], service)
    talk = given.resumed(service)
    step = talk.say(given.speaker, given.text, to=given.to)
    return {"state": talk.to_dict(), **step.to_dict()}


@router.post("/rerank")
def rerank(given: RerankRequest, service: Served) -> dict[str, Any]:
    """Candidate replies, by the state that each would leave the listener in."""
    _check_sizes(given.candidates, service)
    talk, policy = given.resumed(service), service.settings.policy
    if len(talk.participants) > (most := service.settings.limits.batch):
        raise Refusal(422, "too_many", f"The state is over the limit of {most:,} participants.")
    ranking = dialogue.rerank(
        talk, given.candidates, speaker=given.speaker, to=given.to, policy=policy
    )
    return ranking.to_dict()


def _check_sizes(texts: Sequence[str], service: Service) -> None:
    limits = service.settings.limits
    if len(texts) > limits.batch:
        message = f"A batch of {len(texts):,} is over the limit of {limits.batch:,}. Split it."
        raise Refusal(422, "too_many", message)
    check_length(max(map(len, texts), default=0), limits, "text")
