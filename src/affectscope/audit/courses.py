"""Across a log: the conversations that need a person, that escalated, and that recovered."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from affectscope.dialogue.trajectory import Moment, Trajectory

_LISTED = {"concern": 50, "escalation": 10, "recovery": 5}


class Case(NamedTuple):
    conversation: str
    about: str
    moment: Moment


@dataclass
class Courses:
    followed: int = 0  # conversations of more than one turn
    sank: int = 0
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_LISTED, 0))
    cases: dict[str, list[Case]] = field(default_factory=lambda: {kind: [] for kind in _LISTED})

    def add(self, course: Trajectory) -> None:
        if course.dialogue.lines < 2:
            return
        self.followed += 1
        self.sank += bool(course.lows)
        if course.concerns:
            patterns = ", ".join(dict.fromkeys(pattern for _, pattern in course.concerns))
            self._note("concern", course, patterns, next(iter(course.concerns.values())))
        if course.escalation:
            ending = "recovered" if course.lows and course.recovered == list(course.lows) else ""
            self._note("escalation", course, ending, course.escalation)
        if recovered := course.recovered:
            self._note("recovery", course, "the low point", course.lows[recovered[0]][1])

    def _note(self, kind: str, course: Trajectory, about: str, moment: Moment) -> None:
        self.counts[kind] += 1
        if len(self.cases[kind]) < _LISTED[kind]:
            self.cases[kind].append(Case(course.id, about, moment))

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
