"""One person in a conversation: their state, and the little that they carry from line to line."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from affectscope.dialogue.state import Push, State, Temperament, update

_KEPT_LOAD = 0.75  # from one of a speaker's lines to their next
_FORGOTTEN = 0.05
_COMPOUNDING = 0.35  # more push for each earlier time
_MOST_GAIN = 1.8
_SWING, _JOLT = 0.3, 0.08  # of valence: since the last extreme, and from this line alone


@dataclass(slots=True)
class Participant:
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
