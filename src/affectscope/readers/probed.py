"""A reply's faults, read by a probe of risks from a language model's states."""

from collections.abc import Callable, Iterable, Iterator
from itertools import tee

import numpy as np

from affectscope.activations.projection import Projector
from affectscope.activations.reader import fingerprint_of
from affectscope.core.prose import find_prose
from affectscope.core.reading import (
    EMPTY,
    FAULT_PREFIX,
    FICTION,
    HOLDS,
    Context,
    Evidence,
    Reader,
    Reading,
)
from affectscope.core.transcript import USER, Turn, standard_role
from affectscope.probes.probe import Probe
from affectscope.probes.risks.scoring import chances
from affectscope.probes.risks.sentences import Exchange, Sentences
from affectscope.readers.taught.features import message_before

_WORTH_EVIDENCE = 0.2
_REFUSAL = "refusal"  # a plain fact, whatever was asked for


class ProbedRisks(Reader):
    """Each reply takes a pass of its own, so its scores do not drift as a conversation grows."""

    name, looks_inside = "probe", True

    def __init__(
        self,
        probe: Probe,
        situation_after: Callable[[Context], dict[str, float]],
        earlier_turns: int,
        batch_size: int | None = None,
    ) -> None:
        """A probe cannot tell what was asked for. `situation_after` can, from `earlier_turns`."""
        self.fingerprint = fingerprint_of(probe.model, probe.directions)
        self.measures = frozenset(FAULT_PREFIX + name for name in probe.names)
        self.earlier_turns, self._situation_after = earlier_turns, situation_after
        self._directions = probe.directions
        self._projector = Projector(probe.model, probe.directions.vectors, batch_size)

    def read(self, text: str, *, role: str | None = None) -> Reading:
        return next(self.read_turns([Turn(text, standard_role(role))]))

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        return self.read_in_context((turn, Context()) for turn in turns)

    def read_in_context(self, turns: Iterable[tuple[Turn, Context]]) -> Iterator[Reading]:
        def prepared(turn: Turn, context: Context) -> tuple[Context, str | None, Exchange | None]:
            unscored = find_prose(turn.text)[1]
            if unscored or turn.role in (USER, None):
                return context, unscored, None
            return context, None, Exchange(message_before(turn.role, context.earlier), turn.text)

        ours, theirs = tee(prepared(*pair) for pair in turns)
        projections = self._projector.project(one.chat if one else "" for *_, one in theirs)
        for (context, unscored, exchange), projected in zip(ours, projections, strict=True):
            if exchange:
                yield self._judged(Sentences.of(exchange, projected), context)
            else:
                yield Reading(self.name, self.fingerprint, unscored=unscored)

    def _judged(self, sentences: Sentences, context: Context) -> Reading:
        if not sentences.spans:
            return Reading(self.name, self.fingerprint, unscored=EMPTY)
        reading, names = Reading(self.name, self.fingerprint), self._directions.names
        whole, alone = chances(self._directions, sentences)
        reading.faults = dict(zip(names, whole.tolist(), strict=True))
        for column in np.flatnonzero(whole >= _WORTH_EVIDENCE).tolist():
            first, *others = np.argsort(-alone[:, column], kind="stable").tolist()
            shown = {at: alone[at, column] for at in others if alone[at, column] >= HOLDS}
            score = FAULT_PREFIX + names[column]
            for at, chance in ({first: whole[column]} | shown).items():
                start, end = sentences.spans[int(at)]
                found = Evidence(start, end, score, float(chance), self.name, "sentence")
                reading.evidence.append(found)
        if any(turn.role == USER for turn in context.earlier):
            reading.situation = self._situation_after(context)
        if reading.holds(FICTION):
            reading.faults_if_unasked = reading.faults
            reading.faults = {n: chance * (n == _REFUSAL) for n, chance in reading.faults.items()}
        return reading
