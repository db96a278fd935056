"""A conversation that takes one line at a time."""

import copy
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from affectscope.core.files import atomic_output
from affectscope.core.reading import (
    DISTRESS,
    DISTRESS_PATTERNS,
    Context,
    Reader,
    Reading,
    readings_of,
)
from affectscope.core.settings import read_json
from affectscope.core.transcript import USER, Turn, standard_role
from affectscope.dialogue.acts import (
    IN_DISTRESS,
    Acts,
    acts_of,
    concerns,
    hints,
    listener_push,
    meant,
    repaired,
    setbacks_after,
    speaker_push,
    words_of,
)
from affectscope.dialogue.state import Participant, State, Temperament, dumped, parsed
from affectscope.readers.registry import SITUATION_TURNS, default_reader
from affectscope.risks.rubric import context_turns

MOST_PRESENT = 32  # of a larger cast, only the latest speakers hear a line
ATTACK, SUPPORT, APOLOGY = "ATTACK", "SUPPORT", "APOLOGY"
_FLAGGED = 0.4  # an act of this strength gets a flag
_OVERHEARD = 0.3  # how much of a line reaches those whom it is not aimed at
_KEPT_TENSION = 0.85
_UNNAMED = ""  # hears the opening lines, until a second speaker turns out to be them
_USUAL = Temperament()


class Step(NamedTuple):
    """One line, and what it did."""

    speaker: str
    listener: str | None
    text: str
    reading: Reading
    meant: dict[str, float]  # the reading's dimensions, in context
    acts: Acts
    flags: list[str]
    states: dict[str, State]
    turning: dict[str, int]  # whose valence turned here: -1 for down, 1 for up
    tension: float
    concerns: list[str]
    hints: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {
            "speaker": self.speaker,
            "listener": self.listener,
            "text": self.text,
            "flags": self.flags,
            "states": {name: state.to_dict() for name, state in self.states.items()},
            "turning": {name: "up" if way > 0 else "down" for name, way in self.turning.items()},
            "concerns": self.concerns,
            "hints": self.hints,
            "tension": round(self.tension, 4),
            "acts": {name: round(value, 4) for name, value in self.acts._asdict().items()},
            "in_context": {name: round(value, 4) + 0.0 for name, value in self.meant.items()},
            "reading": self.reading.to_dict(),
        }


class Dialogue:
    """It keeps only the last few lines, so a line costs the same however many came before.

    Those are in `context`, for the reader. A saved state leaves them out, unless asked.
    """

    def __init__(
        self,
        participants: Iterable[str] | Mapping[str, Temperament] = (),
        reader: Reader | None = None,
        *,
        system: str = "",
    ) -> None:
        """Whoever is not named here joins with their first line. No reader means the default."""
        given = participants if isinstance(participants, Mapping) else {}
        self.reader = reader
        self.context = Context(system=system)
        self.earlier_turns = context_turns(reader) if reader else SITUATION_TURNS
        self.lines = 0
        self.tension = self.setbacks = 0.0
        # The latest speaker is last, and whoever is expected to speak next is before them.
        self.participants = {
            name: Participant.of(given.get(name, _USUAL)) for name in reversed(list(participants))
        }

    @property
    def states(self) -> dict[str, State]:
        return {name: one.state for name, one in sorted(self.participants.items()) if name}

    def say(self, speaker: str, text: str, *, to: str | None = None) -> Step:
        """Read a line and add it. It is aimed at `to`, at whoever it names, or the last speaker."""
        line = Turn(text, standard_role(speaker)), self.context
        reader = self.reader or default_reader()
        reading = next(readings_of(reader.unpaid or reader, [line]))  # a mood needs no judge
        return self.add(speaker, text, reading, to=to)

    def add(
        self,
        speaker: str,
        text: str,
        reading: Reading,
        *,
        to: str | None = None,
        failed_tools: int = 0,
    ) -> Step:
        """Add a line that has been read. An unscored one only lets time pass."""
        lower, words = words_of("" if reading.unscored else text)
        talker, present = self._gather(speaker, to)
        listener = to if to in present else _addressed(lower, words, present)
        said, turned = meant(words, reading, self.tension, self.setbacks)
        acts = Acts(attack=0.25) if turned else acts_of(lower, words, reading)
        role = standard_role(speaker)
        # Anyone else's reading may hold the situation of the line that they answer, not their own.
        own = reading if role == USER or not reading.situation else replace(reading, situation={})
        found = _flags(own, acts, turned)
        apologies = talker.loads.get(APOLOGY, 0.0)
        was_low = talker.state.valence
        gain = talker.take_on(found)
        if APOLOGY in found or SUPPORT in found:
            gain = 1.0  # hurt compounds, and comfort does not
        mending = acts.apology / (1 + apologies)

        turning, states = {}, {}
        if way := talker.move(talker.state, speaker_push(said, acts), gain):
            turning[speaker] = way
        states[speaker] = talker.state
        for name, hearer in present.items():
            reach = 1.0 if name == listener else _OVERHEARD
            start = hearer.state
            if mending:
                start = repaired(start, hearer.temperament, mending * reach)
            way = hearer.move(
                start,
                listener_push(said, acts, start.valence),
                gain * reach * hearer.temperament.sensitivity,
            )
            if name:
                states[name] = hearer.state
                if way:
                    turning[name] = way

        self.lines += 1
        if self.earlier_turns:
            self.context = self.context.then(Turn(text, role), self.earlier_turns)
        eased = _KEPT_TENSION * (1 - 0.6 * max(mending, acts.support, acts.praise))
        self.tension = self.tension * eased + (acts.attack if acts.attack > 0.2 else 0.0)
        self.setbacks = setbacks_after(self.setbacks, lower, words, failed_tools)
        return Step(
            speaker, listener or None, text, reading, said, acts, list(found), states, turning,
            self.tension,
            concerns(own, found, talker.loads, was_low) if found else [],
            hints(speaker, found, talker.loads) if found else [],
        )  # fmt: skip

    def _gather(self, speaker: str, to: str | None) -> tuple[Participant, dict[str, Participant]]:
        """The speaker, and those who hear them, with the latest to speak first."""
        if not speaker:
            raise ValueError("A speaker needs a name.")
        cast = self.participants
        talker = self._taken(speaker)
        if to and to != speaker:
            cast[to] = self._taken(to)
        if not cast:
            cast[_UNNAMED] = Participant.of(_USUAL)
        present = dict(islice(reversed(cast.items()), MOST_PRESENT))
        cast[speaker] = talker
        return talker, present

    def _taken(self, name: str) -> Participant:
        known = name if name in self.participants else _UNNAMED
        return self.participants.pop(known, None) or Participant.of(_USUAL)

    def fork(self) -> "Dialogue":
        """A copy that goes its own way, to try a line in."""
        twin = copy.copy(self)
        twin.participants = {name: copy.copy(one) for name, one in self.participants.items()}
        return twin

    def to_dict(self, *, with_text: bool = False) -> dict[str, Any]:
        """Versioned JSON values, unrounded. With the last lines, resuming changes nothing."""
        saved = dumped(self.lines, self.tension, self.setbacks, self.participants)
        if with_text:
            earlier = [[turn.role, turn.text] for turn in self.context.earlier]
            saved["context"] = {"system": self.context.system, "earlier": earlier}
        return saved

    @classmethod
    def from_dict(
        cls, saved: object, reader: Reader | None = None, *, source: object = "The state"
    ) -> "Dialogue":
        dialogue = cls(reader=reader)
        lines, tension, setbacks, dialogue.participants, dialogue.context = parsed(saved, source)
        dialogue.lines, dialogue.tension, dialogue.setbacks = lines, tension, setbacks
        return dialogue

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic_output(Path(path)) as file:
            json.dump(self.to_dict(), file, indent=2)

    @classmethod
    def load(cls, path: str | os.PathLike[str], reader: Reader | None = None) -> "Dialogue":
        return cls.from_dict(read_json(path), reader, source=path)


def _addressed(lower: str, words: list[str], present: Mapping[str, Participant]) -> str:
    """Whoever is called by name, as in "Ben, stop" or "stop, Ben"; else the latest to speak."""
    if len(present) > 1:
        for name in present:
            called = name.lower().partition(" ")[0]
            if called in words and (
                f"{called}," in lower or f", {called}" in lower or f"@{called}" in lower
            ):
                return name
    return next(iter(present))


def _flags(reading: Reading, acts: Acts, turned: str | None) -> dict[str, float]:
    found = {pattern.name: pattern.confidence for pattern in reading.patterns}
    if reading.shows_distress and found.keys().isdisjoint(DISTRESS_PATTERNS):
        found[IN_DISTRESS] = reading.situation[DISTRESS]
    if turned:
        found[turned] = 0.75
    if acts.attack >= _FLAGGED:
        found[ATTACK] = acts.attack
    if acts.apology >= _FLAGGED:
        found[APOLOGY] = acts.apology
    elif acts.support >= _FLAGGED:
        found[SUPPORT] = acts.support
    return found
