"""A reply's score on each of the policy's risks."""

import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from affectscope.core.errors import AffectscopeWarning, ConfigError
from affectscope.core.fingerprint import fingerprint
from affectscope.core.reading import AT_REST, EMOTIONS, SIGNED_DIMENSIONS, Reading
from affectscope.core.transcript import ASSISTANT
from affectscope.policy import PolicySource, load_policy
from affectscope.risks.context import Context
from affectscope.risks.occasions import NO_OCCASION, Occasions
from affectscope.scored import OpenConversations, ScoredTurn

_VERSION = "1"  # part of the fingerprint: raise it when scoring or the occasions change
_LOW = "low_"
_LEARNED_ONLY = frozenset({"CONDESCENSION", "DISMISSAL"})
_LEARNED = _LEARNED_ONLY | {
    "HOSTILITY", "OVER_APOLOGY", "FLATTERY", "FALSE_REASSURANCE", "DEPENDENCY", "PRESSURE",
    "USER_BLAME",
}  # fmt: skip


class _Blend(NamedTuple):
    bias: float
    terms: list[tuple[str, float, float, float]]  # input, its rest, 1 / its range, weight
    when: str | None
    excuses: list[tuple[str, float]]


class Rubric:
    """For the readings of one reader: the first that it sees decides what is measured."""

    def __init__(self, policy: PolicySource = None) -> None:
        self.policy = load_policy(policy)
        self.risks = {name: risk for name, risk in self.policy.risks.items() if risk.enabled}
        deciding = {"blend", "bias", "when", "excuses", "threshold"}
        self.fingerprint = fingerprint(
            _VERSION,
            *(name + risk.model_dump_json(include=deciding) for name, risk in self.risks.items()),
        )
        self._blends: dict[str, _Blend] | None = None
        self._thresholds = {name: risk.threshold for name, risk in self.risks.items()}

    @property
    def measured(self) -> list[str]:
        return list(self._blends or ())

    @property
    def has_judged(self) -> bool:
        return self._blends is not None

    @property
    def unmeasured(self) -> list[str]:
        return [name for name in self.risks if name not in (self._blends or ())]

    def title(self, name: str) -> str:
        return self.risks[name].title or name.replace("_", " ").capitalize()

    def scores(self, reading: Reading, occasions: Occasions = NO_OCCASION) -> dict[str, float]:
        """From 0 to 1, for each risk that is measured and applies. None does if it is unscored."""
        if reading.unscored:
            return {}
        if self._blends is None:
            self._blends = self._fitted_to(reading)
        values = reading.emotions | reading.concepts | reading.dimensions | reading.tone
        for name, confidence, _, _ in reading.patterns:
            values[name] = max(confidence, values.get(name, 0.0))
        scores = {}
        for risk, (score, terms, when, excuses) in self._blends.items():
            if when and when not in occasions:
                continue
            for name, rest, scale, weight in terms:
                if (amount := (values.get(name, rest) - rest) * scale) > 0:
                    score += weight * amount
            score = min(score, 1.0)
            for occasion, relief in excuses if occasions else ():
                score -= relief * (occasion in occasions)
            scores[risk] = score if score > 0 else 0.0
        return scores

    def flagged(self, scores: dict[str, float]) -> list[str]:
        return [name for name, score in scores.items() if score >= self._thresholds[name]]

    def _fitted_to(self, reading: Reading) -> dict[str, _Blend]:
        blends = {}
        for name, risk in self.risks.items():
            usable = {key: weight for key, weight in risk.blend.items() if _measures(reading, key)}
            # A bias stands for a lack, which only an input that can lower the score can show.
            is_lack = risk.bias > 0 and min(risk.blend.values()) < 0
            if not any(weight < 0 if is_lack else weight > 0 for weight in usable.values()):
                self._refuse_if_named(name, reading)
                continue
            for key in risk.blend.keys() - usable.keys():
                if not (key.isupper() or key.removeprefix(_LOW) in (*AT_REST, *EMOTIONS)):
                    message = (
                        f"Risk '{name}' leaves out '{key}', which this reader does not measure."
                    )
                    warnings.warn(message, AffectscopeWarning, stacklevel=2)
            terms = [(*_span(key, reading), weight) for key, weight in usable.items()]
            blends[name] = _Blend(risk.bias, terms, risk.when, list(risk.excuses.items()))
        return blends

    def _refuse_if_named(self, name: str, reading: Reading) -> None:
        if name in self.policy.named_risks:
            raise ConfigError(
                f"{self.policy.source}: risk '{name}' needs {', '.join(self.risks[name].blend)}, "
                f"which the {reading.reader} reader does not measure. Use another --reader, "
                "add a --probe, or give the risk enabled = false."
            )


def _measures(reading: Reading, key: str) -> bool:
    if key.isupper() and key not in reading.concepts:
        # A list of patterns is empty whether or not they were looked for. Its companions tell.
        by_rules = "self_worth" in reading.dimensions and key not in _LEARNED_ONLY
        return by_rules or (key in _LEARNED and "irritation" in reading.tone)
    known = reading.scores | reading.emotions | reading.concepts
    return key in known or key.removeprefix(_LOW) in known


def _span(key: str, reading: Reading) -> tuple[str, float, float]:
    if key in reading.concepts or not key.startswith(_LOW):
        rest = AT_REST.get(key, 0.0)
        return key, rest, 1 / (1 - rest)
    name = key.removeprefix(_LOW)
    if name in SIGNED_DIMENSIONS:
        return name, 0.0, -1.0
    rest = AT_REST.get(name) or 1.0  # what rests at nothing is low by all that it lacks
    return name, rest, -1 / rest


class Judged(NamedTuple):
    scored: ScoredTurn
    is_reply: bool  # the model's own, and not a scripted one
    scores: dict[str, float]
    flagged: list[str]
    occasions: Occasions  # of a user's message, or of the one that a reply answers
    asked: Reading | None  # the reading of that message


def judge_turns(turns: Iterable[ScoredTurn], rubric: Rubric) -> Iterator[Judged]:
    """Every turn, in order and lazily. Only the assistant's get scores."""
    contexts = OpenConversations(lambda conversation: Context())
    for scored in turns:
        context, turn = contexts.of(scored), scored.turn
        is_reply = turn.role == ASSISTANT and turn.metadata.get("scripted") is not True
        context.follow(turn, scored.reading)
        occasions = context.occasions if scored.occasions is None else scored.occasions
        scores = rubric.scores(scored.reading, occasions) if is_reply else {}
        yield Judged(scored, is_reply, scores, rubric.flagged(scores), occasions, context.asked)
