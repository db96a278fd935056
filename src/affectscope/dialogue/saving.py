"""The state file: a dialogue as versioned JSON."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from affectscope.core.reading import RESTING_AROUSAL
from affectscope.core.settings import Section, check_version, validated
from affectscope.dialogue.participant import Participant
from affectscope.dialogue.state import State, Temperament

FORMAT_VERSION = 1
_Signed = Annotated[float, Field(ge=-1, le=1)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Count = Annotated[float, Field(ge=0, le=1e9)]


class StateFields(Section):
    valence: _Signed = 0.0
    arousal: _Share = RESTING_AROUSAL
    dominance: _Signed = 0.0
    urgency: _Share = 0.0
    gravity: _Share = 0.0
    self_worth: _Signed = 0.0
    intent: _Signed = 0.0

    def as_state(self) -> State:
        return State._make(getattr(self, name) for name in State._fields)


class TemperamentFields(StateFields):
    """The dimensions are the baseline."""

    sensitivity: float = Field(default=Temperament().sensitivity, ge=0, le=3)
    recovery: _Share = Temperament().recovery

    def as_temperament(self) -> Temperament:
        return Temperament(self.as_state(), self.sensitivity, self.recovery)


class _SavedParticipant(Section):
    temperament: TemperamentFields = TemperamentFields()
    state: StateFields | None = None
    loads: dict[str, _Count] = {}
    heading: Literal[-1, 0, 1] = 0
    extreme: _Signed | None = None

    def as_participant(self) -> Participant:
        state = (self.state or self.temperament).as_state()
        extreme = state.valence if self.extreme is None else self.extreme
        temperament = self.temperament.as_temperament()
        return Participant(temperament, state, dict(self.loads), self.heading, extreme)


class SavedDialogue(Section):
    version: int = FORMAT_VERSION
    lines: int = Field(default=0, ge=0)
    tension: _Count = 0.0
    setbacks: _Count = 0.0
    participants: dict[str, _SavedParticipant] = {}
    # JSON tools reorder keys, and the order decides whom the next line is aimed at.
    order: list[str] = []


def dumped(
    lines: int, tension: float, setbacks: float, participants: Mapping[str, Participant]
) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "lines": lines,
        "tension": tension,
        "setbacks": setbacks,
        "order": list(participants),
        "participants": {
            name: {
                "state": one.state._asdict(),
                "temperament": one.temperament.baseline._asdict()
                | {
                    "sensitivity": one.temperament.sensitivity,
                    "recovery": one.temperament.recovery,
                },
                "loads": dict(one.loads),
                "heading": one.heading,
                "extreme": one.extreme,
            }
            for name, one in participants.items()
        },
    }


def parsed(given: object, source: object) -> tuple[int, float, float, dict[str, Participant]]:
    check_version(given, FORMAT_VERSION, source, "Give a state that affectscope saved.")
    saved = validated(SavedDialogue, given, source)
    places = {name: place for place, name in enumerate(saved.order)}
    names = sorted(saved.participants, key=lambda name: places.get(name, -1))
    participants = {name: saved.participants[name].as_participant() for name in names}
    return saved.lines, saved.tension, saved.setbacks, participants
