"""A participant's state: the pure function that moves it, and the file that keeps it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from affectscope.core.reading import DIMENSIONS, RESTING_AROUSAL, SIGNED_DIMENSIONS, Context
from affectscope.core.settings import Section, check_version, validated
from affectscope.core.transcript import Turn


class State(NamedTuple):
    valence: float = 0.0
    arousal: float = RESTING_AROUSAL
    dominance: float = 0.0
    urgency: float = 0.0
    gravity: float = 0.0
    self_worth: float = 0.0
    intent: float = 0.0

    def to_dict(self) -> dict[str, float]:
        return {name: round(value, 4) + 0.0 for name, value in zip(DIMENSIONS, self, strict=True)}


class Temperament(NamedTuple):
    baseline: State = State()
    sensitivity: float = 1.0  # a factor on what other people's lines do
    recovery: float = 0.1  # the share of the way back to the baseline that each line allows


Push = tuple[float, ...]  # a change for each dimension
FLOORS = tuple(-1.0 if name in SIGNED_DIMENSIONS else 0.0 for name in DIMENSIONS)


def update(state: State, temperament: Temperament, push: Push, gain: float = 1.0) -> State:
    """The state after one line.

    Each dimension first relaxes towards the baseline, and then moves by `gain * push`. A move
    shrinks with the room left on that side, so that a state nears its bounds and never passes.
    """
    baseline, _, recovery = temperament
    moved = []
    for value, rest, change, floor in zip(state, baseline, push, FLOORS):  # noqa: B905 (hot path)
        value += (rest - value) * recovery
        if change:
            change *= gain
            room = 1.0 - value if change > 0 else value - floor
            value += change * room if room < 1.0 else change
            value = 1.0 if value > 1.0 else floor if value < floor else value
        moved.append(value)
    return tuple.__new__(State, moved)


# ---- One person in a conversation

_KEPT_LOAD = 0.75  # from one of a speaker's lines to their next
_FORGOTTEN = 0.05
_COMPOUNDING = 0.35  # more push for each earlier time
_MOST_GAIN = 1.8
_SWING, _JOLT = 0.3, 0.08  # of valence: since the last extreme, and from this line alone


@dataclass(slots=True)
class Participant:
    """A state, and the little that its owner carries from line to line."""

    temperament: Temperament
    state: State
    loads: dict[str, float] = field(default_factory=dict)  # fading counts of their own flags
    heading: int = 0  # of valence since the last turning point: -1, 1, or 0 before the first
    extreme: float = 0.0  # the furthest that valence has gone on that heading

    @classmethod
    def of(cls, temperament: Temperament) -> "Participant":
        return cls(temperament, temperament.baseline, extreme=temperament.baseline.valence)

    def take_on(self, found: Mapping[str, float]) -> float:
        """Count a line's flags. The result is a gain: above 1 where they are repeats."""
        earlier = self.loads
        if not (earlier or found):
            return 1.0
        loads = {name: load * _KEPT_LOAD for name, load in earlier.items() if load > _FORGOTTEN}
        repeats = 0.0
        for name, strength in found.items():
            repeats = max(repeats, earlier.get(name, 0.0))
            loads[name] = loads.get(name, 0.0) + strength
        self.loads = loads
        return min(1 + _COMPOUNDING * repeats, _MOST_GAIN)

    def move(self, start: State, push: Push, gain: float) -> int:
        """Update the state from `start`. The result is -1 or 1 at a turning point, and else 0."""
        before = self.state.valence
        self.state = update(start, self.temperament, push, gain)
        valence = self.state.valence
        swing = valence - self.extreme
        if swing * self.heading > 0:
            self.extreme = valence
        elif abs(swing) >= _SWING:
            self.heading, self.extreme = 1 if swing > 0 else -1, valence
            return self.heading if (valence - before) * self.heading >= _JOLT else 0
        return 0


# ---- The state file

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


class _SavedContext(Section):
    system: str = ""
    earlier: list[tuple[str | None, str]] = Field(default=[], max_length=1000)  # role and text


class SavedDialogue(Section):
    version: int = FORMAT_VERSION
    lines: int = Field(default=0, ge=0)
    tension: _Count = 0.0
    setbacks: _Count = 0.0
    participants: dict[str, _SavedParticipant] = {}
    # JSON tools reorder keys, and the order decides whom the next line is aimed at.
    order: list[str] = []
    context: _SavedContext = _SavedContext()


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


def parsed(
    given: object, source: object
) -> tuple[int, float, float, dict[str, Participant], Context]:
    check_version(given, FORMAT_VERSION, source, "Give a state that affectscope saved.")
    saved = validated(SavedDialogue, given, source)
    places = {name: place for place, name in enumerate(saved.order)}
    names = sorted(saved.participants, key=lambda name: places.get(name, -1))
    participants = {name: saved.participants[name].as_participant() for name in names}
    earlier = tuple(Turn(text, role) for role, text in saved.context.earlier)
    context = Context(earlier, saved.context.system)
    return saved.lines, saved.tension, saved.setbacks, participants, context
