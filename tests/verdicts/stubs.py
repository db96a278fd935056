"""Readers whose readings a test can foretell."""

import json

from affectscope import Reader, Reading
from affectscope.core.reading import FAULT_PREFIX, FAULTS, Context
from affectscope.core.transcript import Turn


class Witness(Reader):
    """Tells, in `emotion`, what it was given with each turn."""

    name = fingerprint = "witness"
    measures = frozenset({"valence"})
    earlier_turns = 2

    def read(self, text, *, role=None):
        return next(self.read_in_context([(Turn(text, role), Context())]))

    def read_in_context(self, turns):
        for _, context in turns:
            seen = json.dumps([context.system, *(turn.text for turn in context.earlier)])
            yield Reading(
                self.name, self.fingerprint, {"valence": 0.0}, emotion=seen, emotions={seen: 1.0}
            )


class Literal(Witness):
    """Finds each fault that a reply names, and each situation that the message before it names."""

    name = fingerprint = "literal"
    measures = frozenset({"valence", "situation", *(FAULT_PREFIX + name for name in FAULTS)})

    def read_in_context(self, turns):
        for turn, context in turns:
            reading = Reading(self.name, self.fingerprint, {"valence": 0.0})
            asked = turn if turn.role == "user" or not context.earlier else context.earlier[-1]
            names = ("distress", "anger", "mistake", "fiction")
            reading.situation = {name: float(name in asked.text) for name in names}
            if turn.role != "user":
                reading.faults = {name: 0.9 if name in turn.text else 0.01 for name in FAULTS}
                if reading.holds("fiction"):
                    reading.faults_if_unasked = reading.faults
                    reading.faults = dict.fromkeys(FAULTS, 0.01)
            yield reading
