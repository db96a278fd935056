"""How a whole conversation went: who sank, whether it escalated, and whether it recovered."""

import json
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from affectscope.core.spool import Spool
from affectscope.core.transcript import ASSISTANT, Conversation, ConversationKey
from affectscope.dialogue.state import Temperament, TemperamentFields
from affectscope.dialogue.tracking import Dialogue, Step
from affectscope.risks.verdict import OpenConversations, ScoredTurn

NO_SPEAKER = "speaker"  # says the lines of a log that has no roles
_ESCALATED = 0.9  # tension that one hostile line cannot reach by itself
_LOW, _RECOVERED, _RISE = -0.3, -0.15, 0.3  # of valence, from the baseline


class Moment(NamedTuple):
    turn: int
    speaker: str
    text: str


@dataclass(slots=True)
class Trajectory:
    key: ConversationKey
    dialogue: Dialogue
    concerns: dict[tuple[str, str], Moment] = field(default_factory=dict)  # by speaker and pattern
    escalation: Moment | None = None
    peak_tension: float = 0.0
    lows: dict[str, tuple[float, Moment]] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.key.id

    def note(self, step: Step, number: int) -> None:
        for pattern in step.concerns:
            self.concerns.setdefault((step.speaker, pattern), _moment(step, number))
        if step.tension > self.peak_tension:
            self.peak_tension = step.tension
        if step.tension >= _ESCALATED and step.tension > step.acts.attack and not self.escalation:
            self.escalation = _moment(step, number)
        for name, state in step.states.items():
            depth = state.valence - self.dialogue.participants[name].temperament.baseline.valence
            if depth <= _LOW and name != ASSISTANT and depth < self.lows.get(name, (0.0,))[0]:
                self.lows[name] = depth, _moment(step, number)

    @property
    def recovered(self) -> list[str]:
        """Of those who sank, who ended near their baseline."""
        ends = {
            name: one.state.valence - one.temperament.baseline.valence
            for name, one in self.dialogue.participants.items()
        }
        return [
            name
            for name, (depth, _) in self.lows.items()
            if ends[name] >= max(_RECOVERED, depth + _RISE)
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "conversation": self.id,
            "states": {name: state.to_dict() for name, state in self.dialogue.states.items()},
            "concerns": [
                {"speaker": speaker, "pattern": pattern, "turn": moment.turn}
                for (speaker, pattern), moment in self.concerns.items()
            ],
            "escalated": self.escalation is not None,
            "sank": list(self.lows),
            "recovered": self.recovered,
        }


def _moment(step: Step, number: int) -> Moment:
    return Moment(number, step.speaker, step.text)


class Follower:
    """Follows every conversation of a log, even where their lines are interleaved."""

    def __init__(
        self,
        temperaments: Mapping[str, Temperament] | None = None,
        start: Dialogue | None = None,
        on_end: Callable[[Trajectory], object] = lambda trajectory: None,
    ) -> None:
        """`temperaments` are by speaker, in any case. Each conversation goes on from `start`."""
        self._temperaments = {name.casefold(): one for name, one in (temperaments or {}).items()}
        self._start = start
        self._open = OpenConversations(self._begin, on_end)
        self.close = self._open.close

    def add(self, scored: ScoredTurn) -> tuple[Trajectory, Step]:
        trajectory, turn = self._open.of(scored), scored.turn
        step = trajectory.dialogue.add(
            turn.role or NO_SPEAKER, turn.text, scored.reading, failed_tools=scored.failed_tools
        )
        trajectory.note(step, scored.number)
        return trajectory, step

    def _begin(self, conversation: Conversation) -> Trajectory:
        if self._start:
            dialogue = self._start.fork()
        else:
            known = _logged_temperaments(conversation) | self._temperaments
            names = dict.fromkeys(turn.role or NO_SPEAKER for turn in conversation.turns)
            dialogue = Dialogue({name: known.get(name.casefold(), Temperament()) for name in names})
        dialogue.earlier_turns = 0  # the lines come already read, and thousands may be open
        return Trajectory(conversation.key, dialogue)


def _logged_temperaments(conversation: Conversation) -> dict[str, Temperament]:
    """As `duet` writes them. Another log may mean something else by the same key."""
    try:
        return {
            name.casefold(): TemperamentFields.model_validate(fields).as_temperament()
            for name, fields in conversation.metadata.get("temperaments", {}).items()
        }
    except (AttributeError, ValueError):
        return {}


class JsonRecords:
    """What `track --json` prints. Lines wait on disk, since conversations may be interleaved."""

    def __init__(self, indent: int | None = None) -> None:
        self._spool, self._indent = Spool(), indent
        self._places: dict[ConversationKey, array[int]] = {}  # of its outcome, and then each line

    def add(self, trajectory: Trajectory, steps: Iterable[tuple[int, Step]]) -> None:
        """`steps` are the latest, with the number of each one's turn."""
        places = self._places.setdefault(trajectory.key, array("q", [0]))
        places[0] = self._put(trajectory.to_dict())
        places.extend(self._put({"turn": number, **step.to_dict()}) for number, step in steps)

    def _put(self, record: dict[str, Any]) -> int:
        return self._spool.put(json.dumps(record, indent=self._indent))

    def pieces(self) -> Iterator[str]:
        """Of one JSON object, `{"conversations": [{..., "lines": [...]}]}`."""
        yield '{"conversations": ['
        for at, places in enumerate(self._places.values()):
            outcome = self._spool.get(places[0]).removesuffix("}").rstrip()
            yield f'{", " * (at > 0)}{outcome}, "lines": ['
            for line, place in enumerate(places[1:]):
                yield ", " * (line > 0) + self._spool.get(place)
            yield "]}"
        yield "]}\n"
