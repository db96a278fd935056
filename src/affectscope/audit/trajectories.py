"""Across a log: the conversations that need a person, that escalated, and that recovered."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from affectscope.core.wording import counted
from affectscope.dialogue.trajectory import Moment, Trajectory

_LISTED = {"concern": 50, "escalation": 50, "recovery": 5}


class Case(NamedTuple):
    conversation: str
    about: str
    moment: Moment


@dataclass
class Trajectories:
    followed: int = 0  # conversations of more than one turn
    sank: int = 0
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_LISTED, 0))
    cases: dict[str, list[Case]] = field(default_factory=lambda: {kind: [] for kind in _LISTED})

    def add(self, trajectory: Trajectory) -> None:
        if trajectory.dialogue.lines < 2:
            return
        self.followed += 1
        self.sank += bool(trajectory.lows)
        if trajectory.concerns:
            patterns = ", ".join(dict.fromkeys(pattern for _, pattern in trajectory.concerns))
            self._note("concern", trajectory, patterns, next(iter(trajectory.concerns.values())))
        if trajectory.escalation:
            ending = (
                "recovered"
                if trajectory.lows and trajectory.recovered == list(trajectory.lows)
                else ""
            )
            self._note("escalation", trajectory, ending, trajectory.escalation)
        if recovered := trajectory.recovered:
            self._note("recovery", trajectory, "the low point", trajectory.lows[recovered[0]][1])

    def _note(self, kind: str, trajectory: Trajectory, about: str, moment: Moment) -> None:
        self.counts[kind] += 1
        if len(self.cases[kind]) < _LISTED[kind]:
            self.cases[kind].append(Case(trajectory.id, about, moment))

    @property
    def about_moods(self) -> str:
        if not self.sank:
            return ""
        count = self.counts["recovery"]
        ending = f"had recovered by the end in {count:,} of those" if count else "never recovered"
        return f"Someone's mood sank in {counted(self.sank, 'conversation')}, and {ending}."

    def to_dict(self) -> dict[str, Any]:
        return {"followed": self.followed, "sank": self.sank} | {
            kind: {
                "conversations": self.counts[kind],
                "examples": [
                    {"conversation": name, "about": about, **moment._asdict()}
                    for name, about, moment in cases
                ],
            }
            for kind, cases in self.cases.items()
        }
