"""A reader, with taught risks among the faults of each reply."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import repeat, tee

import numpy as np

from affectscope.core.errors import AffectscopeWarning, ConfigError
from affectscope.core.fingerprint import fingerprint
from affectscope.core.reading import (
    FAULT_PREFIX,
    HOLDS,
    TAUGHT_PREFIX,
    Context,
    Evidence,
    Reader,
    Reading,
    readings_of,
)
from affectscope.core.transcript import USER, Turn, standard_role
from affectscope.policy.taught import Head, RiskFile
from affectscope.readers.classifier.reader import ClassifierReader
from affectscope.readers.taught import features

_EARLIER_TURNS = 3
_LEAST_EVIDENCE = 0.05
_CUE = "sentence"

_refitted: dict[str, Head] = {}  # by the file's content, since a fit takes seconds


class TaughtReader(Reader):
    @classmethod
    def around(cls, local: Reader, risks: Mapping[str, RiskFile]) -> Reader:
        """A reader that declares no `measures` cannot say by them that it has these risks."""
        return local if isinstance(local, cls) and local.risks == risks else cls(local, risks)

    def __init__(self, local: Reader, risks: Mapping[str, RiskFile]) -> None:
        self.name, self.looks_inside, self.unpaid = local.name, local.looks_inside, local.unpaid
        self.local, self.risks = local, risks
        self._heads = {name: _current_head(risk) for name, risk in risks.items()}
        self._adapted = [name for name, risk in risks.items() if risk.adapts]
        # An adapted risk starts from the shipped model, which a reader of rules does not hold.
        is_lacking = any(FAULT_PREFIX + name not in local.measures for name in self._adapted)
        self._shipped = ClassifierReader.load() if is_lacking else None
        wanted = self._shipped.earlier_turns if self._shipped else _EARLIER_TURNS
        self.earlier_turns = max(local.earlier_turns, wanted)
        if local.measures:
            added = {prefix + name for name in risks for prefix in (FAULT_PREFIX, TAUGHT_PREFIX)}
            self.measures = local.measures | added
        self.fingerprint = fingerprint(
            local.fingerprint,
            features.model_fingerprint(),
            *(name + _deciding(risks[name]) for name in sorted(risks)),
        )

    def read(self, text: str, *, role: str | None = None) -> Reading:
        return self._added((Turn(text, role), Context()), self.local.read(text, role=role), None)

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        return self.read_in_context((turn, Context()) for turn in turns)

    def read_in_context(self, turns: Iterable[tuple[Turn, Context]]) -> Iterator[Reading]:
        ours, theirs, *more = tee(turns, 3 if self._shipped else 2)
        wanted = self.local.earlier_turns
        local = self.local.read_in_context((turn, context.last(wanted)) for turn, context in theirs)
        shipped = readings_of(self._shipped, more[0]) if self._shipped else repeat(None)
        jobs = zip(ours, local, shipped, strict=False)
        return features.in_threads(lambda job: self._added(*job), jobs)

    def _added(
        self, pair: tuple[Turn, Context], local: Reading, shipped: Reading | None
    ) -> Reading:
        turn, context = pair
        reading = replace(local, fingerprint=self.fingerprint)
        if local.unscored or standard_role(turn.role) in (None, USER):
            return reading
        if self._shipped:
            shipped = shipped or self._shipped.read(turn.text, role=turn.role)
        shipped = shipped or local
        sentences = features.sentences_of(turn.text)
        message = features.message_before(turn.role, context.earlier)
        replaced = {FAULT_PREFIX + name for name in self.risks}
        # What a line of the team's own rules found stands, whatever the head makes of it.
        ruled = [item for item in local.evidence if item.score in replaced and item.cue != _CUE]
        reading.evidence = [item for item in local.evidence if item.score not in replaced] + ruled
        reading.faults, reading.faults_if_unasked = {**local.faults}, {**local.faults_if_unasked}
        for name, head in self._heads.items():
            odds, score = features.head_odds(head, sentences, message), FAULT_PREFIX + name
            starts = [(reading.faults, np.zeros(len(odds)))]
            if name in self._adapted:
                sides = [(reading.faults, shipped.faults.get(name, 0.0))]
                if name in shipped.faults_if_unasked:
                    sides.append((reading.faults_if_unasked, shipped.faults_if_unasked[name]))
                starts = [
                    (faults, features.shipped_odds(name, chance, shipped.evidence, sentences.spans))
                    for faults, chance in sides
                ]
            totals = [head.gain * (start + odds) for _, start in starts]
            for (faults, _), total in zip(starts, totals, strict=True):
                faults[name] = features.chance_of(total.max())
            for item in ruled:
                if item.score == score:
                    starts[-1][0][name] = max(starts[-1][0][name], item.effect)
            reading.evidence += self._evidence(score, np.max(totals, axis=0), sentences)
        return reading

    def _evidence(
        self, score: str, odds: features.Odds, sentences: features.Sentences
    ) -> Iterator[Evidence]:
        """The likeliest sentence, and then any other that would be flagged by itself."""
        for rank, at in enumerate(np.argsort(-odds, kind="stable").tolist()):
            if (chance := features.chance_of(odds[at])) < (HOLDS if rank else _LEAST_EVIDENCE):
                return
            start, end = sentences.spans[at]
            yield Evidence(start, end, score, chance, "taught", _CUE)


def _deciding(risk: RiskFile) -> str:
    # Not the refitted weights, whose last digits may differ from one machine to the next.
    return risk.model_dump_json(exclude={"meaning"})


def _current_head(risk: RiskFile) -> Head:
    """Weights mean nothing on the vectors of any model but the one that they were fitted on."""
    if risk.model == features.model_fingerprint():
        width = len(features.message_vector("A word."))
        if {len(risk.head.sentence), len(risk.head.message)} - {0, width}:
            raise ConfigError(f"The file of risk '{risk.name}' is damaged. Teach it again.")
        return risk.head
    cause = f"Risk '{risk.name}' was taught on another version of the model"
    if not risk.examples and risk.by_words:
        message = (
            f"{cause}, and its file holds no examples, so it now goes by words alone, which is "
            "less accurate. Teach it again from your examples."
        )
        warnings.warn(message, AffectscopeWarning, stacklevel=2)
        return risk.by_words.model_copy(update={"sentence": (), "message": ()})
    if (key := fingerprint(_deciding(risk))) not in _refitted:
        from affectscope.readers.taught.fitting import Problem

        message = (
            f"{cause}, so it is fitted again from the examples in its file. To save these "
            "seconds, run: affectscope teach FILE -o FILE"
        )
        warnings.warn(message, AffectscopeWarning, stacklevel=2)
        _refitted[key] = Problem(risk.name, risk.examples).fit().head
    return _refitted[key]
