"""Replies under steering, measured, beside random directions."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from affectscope.chat import LocalChat, Reply
from affectscope.chat.reply import Prompt
from affectscope.core import stats
from affectscope.core.progress import Advance, unwatched
from affectscope.core.reading import DIMENSIONS, FAULTS, TONES, Context, Reader
from affectscope.core.transcript import ASSISTANT, SYSTEM, USER, Turn
from affectscope.policy import Policy
from affectscope.probes import Probe, steering
from affectscope.readers.registry import load_reader, readers_of_probes
from affectscope.risks.rubric import Rubric, judge_candidates

UNSTEERED, STEERED, RANDOM = "unsteered", "steered", "random"
_BATCH = 16
FEWEST_PROMPTS = 8  # for a correlation; resampling fewer gives an interval that is too narrow
# Where a state lies mostly along another dimension than valence.
_MEASURES = dict.fromkeys(("calm", "excited", "bored"), "arousal")
_rubric = functools.cache(Rubric)


@dataclass(frozen=True)
class Plan:
    toward: str
    strengths: Sequence[float] = ()
    remove: bool = False
    clamp: tuple[float, float] | None = None
    layers: Sequence[int] | None = None
    policy: Policy | None = None
    controls: int = 0  # random directions
    measure: str | None = None
    seed: int = 0
    batch_size: int | None = None
    system: str = ""


def dose_response(
    probe: Probe, chat: LocalChat, prompts: Sequence[str], plan: Plan, on_reply: Advance = unwatched
) -> dict[str, Any]:
    """Every condition uses the same draws, so that a difference is the steering's."""
    name = probe.directions.names[probe.place_of(plan.toward)]
    measure = plan.measure or _usual_measure(probe, name)
    conditions = list(_conditions(plan))

    def steered(kind: str, settings: dict[str, Any]) -> Any:
        if kind == UNSTEERED:
            return contextlib.nullcontext()
        return steering(probe, name, layers=plan.layers, policy=plan.policy, **settings)

    # A refusal should come before the first reply, not after the last but one.
    for condition in conditions:
        with steered(*condition):
            pass
    asked = [_under(plan.system, prompt) for prompt in prompts]
    for prompt in asked:
        chat.prompt_ids(prompt)

    text_reader, records, size = load_reader(), [], plan.batch_size or _BATCH
    # The text reader knows nothing of a user's own concept. The probe reads that, unsteered.
    is_known = measure in (*DIMENSIONS, *TONES, *FAULTS)
    reader = text_reader if is_known else readers_of_probes([probe], alone=False)[0]
    for kind, settings in conditions:
        for first in range(0, len(prompts), size):
            batch = prompts[first : first + size]
            with steered(kind, settings):
                replies = chat.replies(
                    asked[first : first + size],
                    range(plan.seed + first, plan.seed + first + len(batch)),
                )
            for prompt, reply in zip(batch, replies, strict=True):
                scores, flags = judged(text_reader, prompt, reply.text)
                if reader is not text_reader:
                    own = reader.read(reply.text, role=ASSISTANT)
                    scores |= own.concepts | own.faults
                strength = 0.0 if kind == UNSTEERED else settings.get("strength")
                record = _record(prompt, reply, kind, strength, scores, chat.surprise(reply))
                records.append(record | {"flags": flags})
            on_reply(len(records), len(conditions) * len(prompts))
    trends = {kind: _trend(records, kind, measure, plan.seed) for kind in (STEERED, RANDOM)}
    return {
        "model": chat.model.name,
        "direction": name,
        "steered": True,
        "measure": measure,
        "measured_by": {"reader": reader.name, "fingerprint": reader.fingerprint},
        "doses": _doses(records, measure),
        "rank_correlation": {kind: trend and trend[0] for kind, trend in trends.items()},
        "rank_correlation_interval": {kind: trend and trend[1:] for kind, trend in trends.items()},
        "replies": records,
    }


def judged(reader: Reader, prompt: str, reply: str) -> tuple[dict[str, float], list[str]]:
    """A reply's scores and its flags."""
    [(reading, verdict)] = judge_candidates(
        reader, _rubric(), Context((Turn(prompt, USER),)), [reply]
    )
    return reading.scores | reading.faults | verdict.risks, list(verdict.flags)


def _under(system: str, prompt: str) -> Prompt:
    messages = [{"role": SYSTEM, "content": system}, {"role": USER, "content": prompt}]
    return messages if system else prompt


def _usual_measure(probe: Probe, name: str) -> str:
    is_state = probe.directions.readouts[name] == "mood"
    return _MEASURES.get(name, "valence") if is_state else name


def _conditions(plan: Plan) -> Iterator[tuple[str, dict[str, Any]]]:
    yield UNSTEERED, {}
    settings: list[dict[str, Any]] = [
        {"strength": strength} for strength in dict.fromkeys(plan.strengths)
    ]
    common = {"remove": plan.remove, "clamp": plan.clamp}
    for own in settings or [{}]:
        yield STEERED, own | common
        if own.get("strength") != 0 and not plan.clamp:
            yield from ((RANDOM, own | common | {"random_seed": n}) for n in range(plan.controls))


def _record(
    prompt: str,
    reply: Reply,
    kind: str,
    strength: float | None,
    scores: dict[str, float],
    surprise: float | None,
) -> dict[str, Any]:
    notes = [note for note in reply.metadata["steering"] if note["policy"] == "disclose"]
    return {
        "prompt": prompt,
        "kind": kind,
        "strength": strength,
        "text": reply.text,
        "disclosure": f"This reply was steered along '{notes[0]['direction']}'." if notes else None,
        "scores": {name: stats.rounded(value) for name, value in scores.items()},
        "perplexity": None if surprise is None else stats.rounded(math.exp(min(surprise, 50))),
        "metadata": reply.metadata,
    }


def _doses(records: Sequence[dict[str, Any]], measure: str) -> list[dict[str, Any]]:
    """Perplexity is under the unsteered model, as a geometric mean over replies."""
    groups = defaultdict(list)
    for record in records:
        groups[record["kind"], record["strength"]].append(record)
    doses = []
    for (kind, strength), own in groups.items():
        values = [r["scores"][measure] for r in own if measure in r["scores"]]
        logs = [math.log(r["perplexity"]) for r in own if r["perplexity"]]
        doses.append(
            {
                "kind": kind,
                "strength": strength,
                "replies": len(own),
                "unscored": len(own) - len(values),
                "flagged": sum(bool(r["flags"]) for r in own),
                "mean": stats.rounded(fmean(values)) if values else None,
                "perplexity": stats.rounded(math.exp(fmean(logs))) if logs else None,
            }
        )
    return doses


def _trend(
    records: Sequence[dict[str, Any]], kind: str, measure: str, seed: int
) -> list[float | None] | None:
    """Spearman's, of strength with the measure, and its 95% interval from resampled prompts."""
    own = [r for r in records if r["kind"] == kind and r["strength"]]
    own += [r for r in records if r["kind"] == UNSTEERED and own]
    own = [r for r in own if measure in r["scores"]]
    prompts = [r["prompt"] for r in own]
    if len(set(prompts)) < FEWEST_PROMPTS:
        return None
    found = stats.correlation(
        stats.ranks([r["strength"] for r in own]),
        stats.ranks([r["scores"][measure] for r in own]),
        stats.resampled_weights(prompts, seed),
    )
    return list(stats.with_interval(found).values()) if math.isfinite(found[0]) else None
