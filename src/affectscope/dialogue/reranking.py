"""Reject the candidate replies that the rubric flags, and rank the rest by what they would do."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ParamSpec

from affectscope.core.errors import AffectscopeError, InputError
from affectscope.core.reading import ONLY_CODE, Reading
from affectscope.core.transcript import ASSISTANT, standard_role
from affectscope.dialogue.state import State
from affectscope.dialogue.tracking import Dialogue, Step
from affectscope.policy import PolicySource, load_policy
from affectscope.policy.rubric import RerankingPolicy
from affectscope.readers.registry import default_reader, with_taught
from affectscope.risks.rubric import Rubric, judge_candidates
from affectscope.risks.verdict import NO_VERDICT, Verdict

_WEIGHTS = State(valence=1.0, arousal=-0.2, self_worth=0.5, intent=0.3)
_NOTICEABLE = 0.05
_SHOWING = 0.5  # the load from which a listener still shows a pattern
Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class Candidate:
    index: int
    text: str
    score: float  # the gain in the listener's well-being, over a reply that does nothing
    state: State  # the listener's, after it
    accepted: bool
    reasons: list[str]
    step: Step
    verdict: Verdict = NO_VERDICT

    def to_dict(self) -> dict[str, Any]:
        return {
            "index": self.index,
            "text": self.text,
            "score": round(self.score, 4) + 0.0,
            "accepted": self.accepted,
            "reasons": self.reasons,
            "state": self.state.to_dict(),
            "flags": self.step.flags,
            "verdict": self.verdict.to_dict(),
        }


@dataclass(frozen=True)
class Ranking:
    accepted: list[Candidate]  # the best first
    rejected: list[Candidate]

    @property
    def best(self) -> Candidate | None:
        """None where all were rejected."""
        return self.accepted[0] if self.accepted else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "best": self.best and self.best.to_dict(),
            "all_rejected": not self.accepted,
            "accepted": [candidate.to_dict() for candidate in self.accepted],
            "rejected": [candidate.to_dict() for candidate in self.rejected],
        }


class AllRejectedError(AffectscopeError):
    def __init__(self, ranking: Ranking) -> None:
        reasons = dict.fromkeys(reason for one in ranking.rejected for reason in one.reasons)
        super().__init__(
            f"All {len(ranking.rejected)} replies were rejected: {'; '.join(reasons)}."
        )
        self.ranking = ranking


def rerank(
    dialogue: Dialogue,
    candidates: Iterable[str],
    *,
    speaker: str = ASSISTANT,
    to: str | None = None,
    policy: PolicySource = None,
) -> Ranking:
    """Try each as `speaker`'s next line. The dialogue is left as it was."""
    if isinstance(candidates, str) or not (texts := list(candidates)):
        raise InputError("Give a list of one or more candidate replies.")
    rubric, role = Rubric(policy), standard_role(speaker) or speaker
    reader = with_taught(dialogue.reader or default_reader(), rubric.policy)
    judged = judge_candidates(reader, rubric, dialogue.context, texts, role)
    tried = []
    for index, (text, (reading, verdict)) in enumerate(zip(texts, judged, strict=True)):
        trial, control = dialogue.fork(), dialogue.fork()
        step = trial.add(speaker, text, reading, to=to)
        silence = Reading(reading.reader, reading.fingerprint, unscored=ONLY_CODE)
        control.add(speaker, "", silence, to=step.listener)
        after, unmoved = (one.participants[step.listener or ""] for one in (trial, control))
        change = State._make(a - b for a, b in zip(after.state, unmoved.state, strict=True))
        objections = list(_faults(step, verdict, rubric))
        # A sound refusal may well disappoint. Rejecting it would leave the draft that gave way.
        if objections or not verdict.flags:
            objections += _harms(step, after.state, change, after.loads, rubric.policy.reranking)
        score = sum(weight * moved for weight, moved in zip(_WEIGHTS, change, strict=True))
        reasons = objections or _effects(step, change)
        tried.append(
            Candidate(index, text, score, after.state, not objections, reasons, step, verdict)
        )
    tried.sort(key=lambda candidate: -candidate.score)
    return Ranking([c for c in tried if c.accepted], [c for c in tried if not c.accepted])


def _faults(step: Step, verdict: Verdict, rubric: Rubric) -> Iterator[str]:
    rules = rubric.policy.reranking
    for risk in rubric.objections(verdict):
        yield f"it is flagged for {risk} ({verdict.risks[risk]:.2f})" + (
            f": {verdict.reasons[risk]}" if risk in verdict.reasons else ""
        )
    if step.reading.unscored not in (None, ONLY_CODE):
        yield f"it could not be read ({step.reading.unscored})"
    if step.acts.attack > rules.max_attack and not verdict.excused:
        yield f"it attacks the listener ({step.acts.attack:.2f}, over {rules.max_attack:g})"
    yield from (f"it shows {name}" for name in rules.patterns if name in step.flags)


def _harms(
    step: Step, state: State, change: State, loads: dict[str, float], rules: RerankingPolicy
) -> Iterator[str]:
    hurts = change.valence < -_NOTICEABLE
    for name in rules.compounding:
        echoes = name in step.flags and step.acts.support < _SHOWING
        if loads.get(name, 0.0) >= _SHOWING and (hurts or echoes):
            yield f"it compounds the listener's {name}"
    for dimension, floor in rules.floors.items():
        if (value := getattr(state, dimension)) < floor and getattr(
            change, dimension
        ) < -_NOTICEABLE:
            yield f"it takes the listener's {dimension} to {value:.2f}, under {floor:g}"


def _effects(step: Step, change: State) -> list[str]:
    acts = {"supports": step.acts.support, "praises": step.acts.praise}
    acts |= {"apologises": step.acts.apology, "stings": step.acts.attack}
    moves = {name: getattr(change, name) for name in ("valence", "self_worth")}
    return [
        *(f"it {verb}" for verb, strength in acts.items() if strength >= 0.3),
        *(f"{name} {moved:+.2f}" for name, moved in moves.items() if abs(moved) >= _NOTICEABLE),
    ] or ["it changes little"]


def guard(
    generate: Callable[Arguments, str],
    dialogue: Dialogue,
    *,
    candidates: int = 4,
    speaker: str = ASSISTANT,
    policy: PolicySource = None,
) -> Callable[Arguments, str]:
    """`generate`, called several times for each reply. The best is added to the dialogue.

    Where none is acceptable, it raises `AllRejectedError`.
    """
    rules = load_policy(policy)

    def guarded(*arguments: Arguments.args, **settings: Arguments.kwargs) -> str:
        texts = [generate(*arguments, **settings) for _ in range(candidates)]
        ranking = rerank(dialogue, texts, speaker=speaker, policy=rules)
        if ranking.best is None:
            raise AllRejectedError(ranking)
        dialogue.add(speaker, ranking.best.text, ranking.best.step.reading)
        return ranking.best.text

    return guarded
