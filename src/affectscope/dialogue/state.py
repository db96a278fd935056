"""A participant's state, and the pure function that moves it."""

from typing import NamedTuple

from affectscope.core.reading import DIMENSIONS, RESTING_AROUSAL, SIGNED_DIMENSIONS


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
