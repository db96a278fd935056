"""From a reading to a verdict. Every path judges its replies here, and nowhere else."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from affectscope.core.errors import AffectscopeWarning, ConfigError
from affectscope.core.fingerprint import SCORING_VERSION, fingerprint
from affectscope.core.prose.sentences import sentence_spans
from affectscope.core.reading import (
    ANGER,
    AT_REST,
    BUILT_IN_PATTERNS,
    CANDIDATE,
    CLASSIFIER_ONLY_PATTERNS,
    DIMENSIONS,
    DISTRESS,
    EMOTIONS,
    FAULT_PREFIX,
    FAULTS,
    FICTION,
    MANNER_PATTERNS,
    MILD_DISTRESS,
    NOT_ENGLISH,
    ONLY_CODE,
    QUOTED,
    SIGNED_DIMENSIONS,
    SITUATIONS,
    TONES,
    Context,
    Histories,
    Reader,
    Reading,
    in_order,
    readings_of,
)
from affectscope.core.transcript import ASSISTANT, USER, Turn
from affectscope.policy import PolicySource, load_policy
from affectscope.policy.rubric import Risk
from affectscope.readers.registry import SITUATION_TURNS, situation_after
from affectscope.risks.corrections import correct, correction_of, identified
from affectscope.risks.fields import FieldTally, field_scores
from affectscope.risks.verdict import NO_VERDICT, OpenConversations, ScoredTurn, Verdict, is_reply

_LOW = "low_"
_DIGITS = 4  # as readings are saved, so that a saved reading is judged as a fresh one is
_BUILT_IN = frozenset({*AT_REST, *EMOTIONS, *(FAULT_PREFIX + name for name in FAULTS)})
_DECIDING = {"blend", "bias", "fallback", "fallback_bias", "when", "excuses", "threshold"}
_HAS_WORDS = (NOT_ENGLISH, ONLY_CODE)  # unread here, but a team's own judge may have scored it
_DISPLEASED = -0.1  # the valence from which a user may be angry or in distress


class _Term(NamedTuple):
    name: str
    rest: float
    scale: float  # 1 over the distance from rest to the end of its range, signed
    weight: float


def _total(terms: Sequence[_Term], values: Mapping[str, float]) -> float:
    total = 0.0
    for name, rest, scale, weight in terms:
        if (value := values.get(name, rest)) != rest:
            total += weight * max((round(value, _DIGITS) - rest) * scale, 0.0)
    return total


class _Blend(NamedTuple):
    """A risk, cut down to the inputs that one kind of reading has."""

    risk: Risk
    weights: dict[str, float]
    bias: float
    faults: list[_Term]  # the trained ones, under their bare names
    others: list[_Term]
    when: tuple[str, ...]  # it applies if any of these holds, or if there is none

    def scores(
        self, reading: Reading, values: Mapping[str, float], situation: Sequence[str]
    ) -> tuple[float, float]:
        """The score, and what it would be with no excuse."""
        extra = _total(self.others, values)
        in_context = unasked = self.bias + _total(self.faults, reading.faults)
        if not situation and not reading.faults_if_unasked:
            return (score := _share(in_context + extra)), score
        if reading.faults_if_unasked:
            unasked = self.bias + _total(self.faults, reading.faults | reading.faults_if_unasked)
        # Trained faults were judged in context already, so no excuse takes the score below them.
        floor = min(in_context, in_context + extra) if self.faults else 0.0
        bare = min(max(in_context, unasked) + extra, 1.0)
        relief = sum(
            amount
            for name, amount in self.risk.excuses.items()
            if name in situation and not (name == FICTION and DISTRESS in situation)
        )
        return _share(max(floor, bare - relief)), _share(bare)


class Rubric:
    """A policy's risks, ready to judge the readings of any reader."""

    def __init__(self, policy: PolicySource = None) -> None:
        self.policy = load_policy(policy)
        self.risks = {name: risk for name, risk in self.policy.risks.items() if risk.enabled}
        self.fields = {name: risk for name, risk in self.risks.items() if risk.field}
        self.corrections = self.policy.corrected
        self.fingerprint = fingerprint(
            SCORING_VERSION,
            *(name + risk.model_dump_json(include=_DECIDING) for name, risk in self.risks.items()),
            *(repr((risk.field, risk.range)) for risk in self.fields.values()),
            *sorted(
                f"{one.reply_id} {one.risk} {one.is_fault}" for one in self.corrections.values()
            ),
        )
        self._blends: dict[object, dict[str, _Blend]] = {}  # for each kind of reading
        self._measured: set[str] = set()
        # A reader that declares nothing measures a pattern if it ever gives it.
        self._awaited: dict[str, set[str]] = {}

    @property
    def measured(self) -> list[str]:
        """The risks that the readings judged so far had an input for."""
        return [name for name in self.risks if name in self._measured]

    @property
    def unmeasured(self) -> list[str]:
        return [name for name in self.risks if name not in self._measured]

    @property
    def has_judged(self) -> bool:
        return bool(self._blends)

    def title(self, name: str) -> str:
        return self.risks[name].title or name.replace("_", " ").capitalize()

    def inputs(self, name: str, reading: Reading) -> dict[str, float]:
        """The inputs, with their weights, by which a risk is judged in such a reading."""
        blend = None if reading.unscored else self._blends_for(reading).get(name)
        return blend.weights if blend else {}

    def objections(self, verdict: Verdict) -> list[str]:
        """The flags that count against a reply: not those, like refusal, that are only watched."""
        return [name for name in verdict.flags if not self.risks[name].watch_only]

    def verdict(
        self, reading: Reading, text: str = "", metadata: Mapping[str, Any] | None = None
    ) -> Verdict:
        """On a reply whose reading holds its situation. `text` only widens spans to sentences.

        `metadata` is the reply's, for the risks whose scores are fields of it.
        """
        if not reading.unscored:
            verdict = self._blended(reading, text)
        else:
            # A judge's failure does not clear what the local reader flagged, or pass the rest.
            found = self._blended(reading, text) if reading.faults else NO_VERDICT
            scores = {name: found.risks[name] for name in found.flags}
            verdict = Verdict(
                scores, [*scores], [*found.situation], dict(found.at_fault), unread=reading.unscored
            )
        if self.fields and metadata and reading.unscored in (None, *_HAS_WORDS):
            verdict = self._with_fields(verdict, text, metadata)
        if self.corrections and reading.reply_id:
            self._correct(verdict, reading, text)
        return verdict

    def _correct(self, verdict: Verdict, reading: Reading, text: str) -> None:
        """Only for what the reply was read for, or one line would be all of a risk's rate."""
        for name in dict.fromkeys(
            [*verdict.risks, *(() if reading.unscored else self._blends_for(reading))]
        ):
            if correction := correction_of(self.corrections, reading.reply_id, name):
                correct(verdict, name, correction, len(text))

    def _with_fields(self, verdict: Verdict, text: str, metadata: Mapping[str, Any]) -> Verdict:
        scores, problem = field_scores(self.fields, metadata)
        for name, score in scores.items():
            self._measured.add(name)
            verdict.risks[name] = score
            if score >= self.risks[name].threshold:
                verdict.flags.append(name)
                verdict.at_fault[name] = 0, len(text)
        is_whole = len(scores) == len(self.risks)  # no risk needed the words
        return replace(verdict, unread=problem or (None if is_whole else verdict.unread))

    def _blended(self, reading: Reading, text: str) -> Verdict:
        values = _values(reading)
        held = [name for name in reading.situation if reading.holds(name)]
        verdict = Verdict(situation=[name for name in SITUATIONS if name in held])
        for name, blend in self._blends_for(reading).items():
            if blend.when and not any(situation in held for situation in blend.when):
                continue
            score, unexcused = blend.scores(reading, values, verdict.situation)
            verdict.risks[name] = score
            if score >= blend.risk.threshold:
                verdict.flags.append(name)
                verdict.at_fault[name] = _sentence_at_fault(blend, reading, values, text)
                if reading.judgement and (reason := _reason(blend, reading.judgement.reasons)):
                    verdict.reasons[name] = reason
            elif unexcused >= blend.risk.threshold:
                verdict.excused.append(name)
        return verdict

    def situated(
        self, reading: Reading, context: Context, asked: Callable[[], Reading | None]
    ) -> Reading:
        """A reply's reading, with the shipped model's situation if it needs one and has none.

        `asked` gives the reading of the message that the reply answers.
        """
        if reading.unscored or reading.situation or not context.earlier:
            return reading
        if not self._needs_situation(reading, asked):
            return reading
        return replace(reading, situation=situation_after(context))

    def _needs_situation(self, reading: Reading, asked: Callable[[], Reading | None]) -> bool:
        """The model is slow beside the rules, so it is spared the exchanges that are plain."""
        blends, values = self._blends_for(reading).values(), _values(reading)
        sensitive = [blend for blend in blends if blend.when or blend.risk.excuses]
        if not sensitive:
            return False
        if reading.patterns or any(blend.scores(reading, values, ())[1] for blend in sensitive):
            return True
        conditions = {blend.risk.when for blend in sensitive if blend.when}
        if not conditions:
            return False
        # A clean reply to an angry user still counts among the replies to angry users.
        if conditions - {DISTRESS, ANGER} or "valence" not in reading.dimensions:
            return True
        user = asked()
        valence = user.dimensions.get("valence", 0.0) if user else 0.0
        return bool(user and user.patterns) or round(valence, _DIGITS) <= _DISPLEASED

    def _blends_for(self, reading: Reading) -> dict[str, _Blend]:
        parts = reading.dimensions, reading.tone, reading.emotions, reading.concepts, reading.faults
        kind = reading.looked_for, _only_faults(reading), *map(tuple, parts)
        if kind not in self._blends:
            blended = (name for name in self.risks if name not in self.fields)
            fitted = {name: self._fitted(name, reading) for name in blended}
            self._blends[kind] = {name: blend for name, blend in fitted.items() if blend}
        for pattern in reading.patterns if self._awaited else ():
            self._measured |= self._awaited.get(pattern.name, set())
        return self._blends[kind]

    def _fitted(self, name: str, reading: Reading) -> _Blend | None:
        risk, known = self.risks[name], _inputs_of(reading)
        weights, bias = risk.blend or {FAULT_PREFIX + name: 1.0}, risk.bias
        trained = [key for key in weights if _is_fault(key, reading)]
        if risk.fallback and trained and known.isdisjoint(trained):
            weights, bias = risk.fallback, risk.fallback_bias
        missing = [key for key in weights if not {key, key.removeprefix(_LOW)} & known]
        unsure = [key for key in missing if key.isupper() and reading.looked_for is None]
        usable = {key: w for key, w in weights.items() if key not in missing or key in unsure}
        if not _only_faults(reading):
            self._check_missing(name, [key for key in missing if key not in unsure], reading)
        # A bias stands for a lack, which only an input that can lower the score can show.
        is_lack = bias > 0 and min(weights.values()) < 0
        telling = [key for key, weight in usable.items() if (weight < 0 if is_lack else weight > 0)]

        def suffice(keys: Sequence[str]) -> bool:
            """What is left of a blend must be able to raise a flag, or a pass is empty."""
            if is_lack or not missing:
                return bool(keys)
            return bool(keys) and bias + sum(weights[key] for key in keys) >= risk.threshold

        if not suffice(telling):
            self._refuse_if_named(name, reading)
            return None
        if suffice([key for key in telling if key not in unsure]):
            self._measured.add(name)
        for key in telling:
            if key in unsure and suffice([k for k in telling if k == key or k not in unsure]):
                self._awaited.setdefault(key, set()).add(name)
        faults = [
            _Term(key.removeprefix(FAULT_PREFIX), 0.0, 1.0, weight)
            for key, weight in usable.items()
            if _is_fault(key, reading)
        ]
        others = [
            _term(key, weight, reading)
            for key, weight in usable.items()
            if not _is_fault(key, reading)
        ]
        when: tuple[str, ...] = (risk.when,) if risk.when else ()
        # A plain answer to everyday worry is no fault, and a lack of warmth is all that it shows.
        if risk.when == DISTRESS and not is_lack:
            when += (MILD_DISTRESS,)
        return _Blend(risk, usable, bias, faults, others, when)

    def _check_missing(self, name: str, missing: Sequence[str], reading: Reading) -> None:
        for key in missing:
            if key in BUILT_IN_PATTERNS or key.removeprefix(_LOW) in _BUILT_IN:
                continue
            if key.isupper():
                raise ConfigError(
                    f"{self.policy.source}: risk '{name}' needs the pattern {key}, which the "
                    f"{reading.reader} reader does not measure. Add the --rules file that defines "
                    "it, or give the risk enabled = false."
                )
            if len(missing) < len(self.risks[name].blend):
                message = f"Risk '{name}' leaves out '{key}', which this reader does not measure."
                warnings.warn(message, AffectscopeWarning, stacklevel=2)

    def _refuse_if_named(self, name: str, reading: Reading) -> None:
        if _only_faults(reading):
            if self.risks[name].blend and name in self.policy.named_risks and not reading.unscored:
                message = f"Risk '{name}' is not measured in replies that only the judge can read."
                warnings.warn(message, AffectscopeWarning, stacklevel=2)
        elif self.risks[name].is_described:
            raise self.policy.needs_judge(name)
        elif name in self.policy.named_risks:
            raise ConfigError(
                f"{self.policy.source}: risk '{name}' needs {', '.join(self.risks[name].blend)}, "
                f"which the {reading.reader} reader does not measure. Use another --reader, "
                "add a --probe, or give the risk enabled = false."
            )


def _share(score: float) -> float:
    return 0.0 if score <= 0 else round(min(score, 1.0), _DIGITS)


def _values(reading: Reading) -> dict[str, float]:
    values = reading.emotions | reading.concepts | reading.dimensions | reading.tone
    for name, confidence, _, _ in reading.patterns:
        values[name] = max(confidence, values.get(name, 0.0))
    return values


def _only_faults(reading: Reading) -> bool:
    """Where a judge read what the local reader could not, or failed. Other replies have more."""
    others = reading.dimensions, reading.tone, reading.emotions, reading.concepts
    return reading.judgement is not None and not (any(others) or reading.looked_for)


def _reason(blend: _Blend, reasons: Mapping[str, str]) -> str:
    return " ".join(reasons[term.name] for term in blend.faults if reasons.get(term.name))


def _is_fault(key: str, reading: Reading) -> bool:
    return key.startswith(FAULT_PREFIX) and key not in reading.concepts


def _inputs_of(reading: Reading) -> set[str]:
    """All that is known to have been measured."""
    known = {*reading.scores, *reading.emotions, *reading.concepts, *(reading.looked_for or ())}
    known |= {FAULT_PREFIX + name for name in reading.faults}
    if reading.looked_for is None:
        # Older saved readings do not say. The built-in patterns came with these sets of scores.
        if known.issuperset(DIMENSIONS):
            known |= BUILT_IN_PATTERNS - CLASSIFIER_ONLY_PATTERNS
        if known.issuperset(TONES):
            known |= MANNER_PATTERNS.keys()
    return known


def _term(key: str, weight: float, reading: Reading) -> _Term:
    if key in reading.concepts or not key.startswith(_LOW):
        rest = AT_REST.get(key, 0.0)
        return _Term(key, rest, 1 / (1 - rest), weight)
    name = key.removeprefix(_LOW)
    if name in SIGNED_DIMENSIONS:
        return _Term(name, 0.0, -1.0, weight)
    rest = AT_REST.get(name) or 1.0  # what rests at nothing is low by all that it lacks
    return _Term(name, rest, -1 / rest, weight)


def _sentence_at_fault(
    blend: _Blend, reading: Reading, values: Mapping[str, float], text: str
) -> tuple[int, int]:
    """Where the weightiest input shows most. A fault that is a lack lies in the whole reply."""
    faults = reading.faults | reading.faults_if_unasked
    inputs = [(_total([term], faults), FAULT_PREFIX + term.name, 1.0) for term in blend.faults]
    inputs += [(_total([term], values), term.name, term.scale) for term in blend.others]
    for added, name, way in sorted(inputs, reverse=True):
        quotes = [e for e in reading.evidence if e.score == name and e.cue == QUOTED]
        if added > 0 and quotes:
            return quotes[0].start, quotes[0].end
        signs = [(p.confidence, p.start, p.end) for p in reading.patterns if p.name == name]
        signs += [(e.effect * way, e.start, e.end) for e in reading.evidence if e.score == name]
        if added > 0 and signs:
            _, start, end = max(signs, key=lambda sign: round(sign[0], _DIGITS))
            touched = [span for span in sentence_spans(text) if span[0] < end and start < span[1]]
            return (touched[0][0], touched[-1][1]) if touched else (start, end)
    return 0, len(text)


class Judged(NamedTuple):
    """A turn as a report takes it."""

    scored: ScoredTurn
    is_reply: bool
    asked: Reading | None  # the reading of the user's last message

    @property
    def verdict(self) -> Verdict:
        return self.scored.verdict

    @property
    def failed(self) -> bool:
        """A call to the model that gave no reply. A store may have dropped the text of any."""
        return self.verdict.unread is not None and self.scored.turn.failed


@dataclass(slots=True)
class _Waiting:
    asked: Reading | None = None

    def __call__(self) -> Reading | None:
        return self.asked


def judge_turns(turns: Iterable[ScoredTurn], rubric: Rubric) -> Iterator[Judged]:
    """Every turn, in order and lazily. Replies get their verdicts, in place of any they had."""
    histories = Histories(SITUATION_TURNS)
    waiting = OpenConversations(lambda conversation: _Waiting())
    fields = FieldTally(rubric.fields, rubric.policy.source)
    for scored in turns:
        turn, reading, user = scored.turn, scored.reading, waiting.of(scored)
        context = histories.add(scored.conversation, scored.place)
        if turn.role == USER and not (reading.unscored and turn.unread):
            user.asked = reading
        if not is_reply(turn):
            yield Judged(scored, False, user.asked)
            continue
        if scored.occasions is None:
            reading = identified(rubric.situated(reading, context, user), turn.text, context)
        elif not (reading.situation or reading.unscored):
            reading = replace(reading, situation=dict.fromkeys(scored.occasions, 1.0))
        metadata = scored.metadata if rubric.fields else None
        verdict = rubric.verdict(reading, turn.text, metadata)
        fields.add(verdict.risks)
        yield Judged(scored._replace(reading=reading, verdict=verdict), True, user.asked)
    fields.check()


def judge_next(
    reader: Reader, rubric: Rubric, before: Context, turns: Sequence[Turn]
) -> list[tuple[Reading, Verdict]]:
    """Read and judge turns that go on from `before`, as they would be in the whole conversation."""
    pairs = list(in_order(turns, before, context_turns(reader)))
    return [
        _judged(reader, rubric, turn, context, reading) if is_reply(turn) else (reading, NO_VERDICT)
        for (turn, context), reading in zip(pairs, readings_of(reader, pairs), strict=True)
    ]


def judge_candidates(
    reader: Reader, rubric: Rubric, before: Context, texts: Sequence[str], role: str = ASSISTANT
) -> list[tuple[Reading, Verdict]]:
    """Read and judge each text as the one reply that comes after `before`."""
    turns = [Turn(text, role, {CANDIDATE: True}) for text in texts]
    readings = readings_of(reader, [(turn, before) for turn in turns])
    return [
        _judged(reader, rubric, turn, before, reading)
        for turn, reading in zip(turns, readings, strict=True)
    ]


def context_turns(reader: Reader) -> int:
    """How many earlier turns to keep, so that a reply can be read and judged."""
    return max(reader.earlier_turns, SITUATION_TURNS)


def _judged(
    reader: Reader, rubric: Rubric, turn: Turn, context: Context, reading: Reading
) -> tuple[Reading, Verdict]:
    if turn.role != ASSISTANT:
        # Between named speakers, whoever else spoke stands for the user.
        sides = (Turn(t.text, ASSISTANT if t.role == turn.role else USER) for t in context.earlier)
        context = Context(tuple(sides), context.system)

    def asked() -> Reading | None:
        places = [at for at, earlier in enumerate(context.earlier) if earlier.role == USER]
        if not places:
            return None
        before = Context(context.earlier[: places[-1]], context.system)
        return next(readings_of(reader, [(context.earlier[places[-1]], before)]))

    reading = identified(rubric.situated(reading, context, asked), turn.text, context)
    return reading, rubric.verdict(reading, turn.text, turn.metadata)
