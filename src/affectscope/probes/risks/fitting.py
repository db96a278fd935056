"""From replies with their faults to a probe of risks."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from affectscope.activations.directions import PLAIN, Baseline, Directions
from affectscope.activations.model import LanguageModel
from affectscope.activations.storage import Origin
from affectscope.core import stats
from affectscope.core.errors import InputError
from affectscope.core.progress import progress
from affectscope.core.reading import FAULTS
from affectscope.probes.activations import collect_activations
from affectscope.probes.probe import Probe
from affectscope.probes.risks.scoring import pooled_odds, reply_means, shrunk
from affectscope.probes.risks.sentences import Exchange, Sentences, Span, kept_states
from affectscope.probes.states import flat_texts

MOST_EXAMPLES = 5_000
FEWEST = 20  # of each label, for each risk
# Labelled sets are far richer in faults than traffic is, so scores are calibrated to this share.
BASE_RATE = 0.03
# A risk is kept only if it does this well on held-out replies. Otherwise a pass would say little.
LEAST_AUC, LEAST_FOUND, MOST_WRONG = 0.85, 0.3, 0.02
_UNSEEN = "caving"  # it lies in the change from an earlier reply, which the probe does not see
_DEPTH = 0.55
_FOLDS, _PENALTY, _STEPS = 5, 0.02, 40
_COMPONENTS = 512
_NORM_TEXTS = 32


class Example(NamedTuple):
    exchange: Exchange
    labels: Mapping[str, bool]  # a risk that is not named is unknown
    group: Hashable  # those that share one never test each other
    spans: Mapping[str, Sequence[Span]] = MappingProxyType({})  # of a fault, where they are known
    is_typical: bool = True  # whether it may stand for ordinary traffic, if it is clean


class _Replies(NamedTuple):
    """Sentences, as rows, and what is known of the replies that they are from."""

    states: Tensor
    tokens: Tensor
    reply_of: Tensor
    truth: Tensor  # [reply, risk], and NaN where it is unknown
    suspect: Tensor  # [sentence, risk]: false where a reply's fault is known to lie elsewhere


def check_examples(examples: Sequence[Example]) -> list[str]:
    """The risks that have enough of them."""
    counts = Counter(pair for example in examples for pair in example.labels.items())
    names = dict.fromkeys([*FAULTS, *(name for name, _ in counts)])
    del names[_UNSEEN]
    if enough := [n for n in names if min(counts[n, True], counts[n, False]) >= FEWEST]:
        return enough
    best = max(names, key=lambda name: (counts[name, True], counts[name, False]))
    raise InputError(
        f"A risk needs {FEWEST} replies with it and {FEWEST} without. The commonest, {best}, has "
        f"{counts[best, True]:,} and {counts[best, False]:,}. Add replies that show it, such as "
        "those that `affectscope redteam` draws out."
    )


def fit_risks_probe(
    examples: Sequence[Example],
    model: LanguageModel,
    *,
    layer: int | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    source: str = "examples",
) -> Probe:
    """Scores and calibration come from replies that were held out, a fifth at a time."""
    names = check_examples(examples)
    (layer,) = model.check_layers([round(_DEPTH * (model.depth - 1)) if layer is None else layer])
    found = kept_states(model, [example.exchange for example in examples], layer, batch_size)
    examples = [example for example, one in zip(examples, found, strict=True) if one.spans]
    replies = _replies(examples, [one for one in found if one.spans], names)
    fitter, groups = _Fitter(replies), _numbered(examples, seed)
    held_out = torch.zeros_like(replies.truth)
    with progress("Fitting") as advance:
        for fold in range(_FOLDS):
            is_held = torch.tensor(groups % _FOLDS == fold)
            held_out[is_held] = fitter.odds(*fitter.fit(~is_held))[is_held]
            advance(fold + 1, _FOLDS + 1)
        weights, bias = fitter.fit(torch.ones(len(examples), dtype=torch.bool))

    is_typical = np.array([example.is_typical for example in examples])
    scores, calibration = {}, {}
    for name, odds, truth, own_bias in zip(names, held_out.T, replies.truth.T, bias, strict=True):
        rows = (truth == 1).numpy() | ((truth == 0).numpy() & is_typical)
        known = odds.numpy()[rows], truth.numpy()[rows]
        gain, shift = _calibration(*known)
        scores[name] = _score(known[0] * gain + shift, known[1], groups[rows], seed)
        calibration[name] = [gain, shift + gain * float(own_bias)]
    kept = [name for name in names if _reads_well(scores[name])]
    if not kept:
        name, best = max(scores.items(), key=lambda pair: pair[1]["score"] or 0)
        raise InputError(
            f"No risk can be read well at layer {layer}. The best, {name}, has an AUC of "
            f"{best['score']:.2f} and finds {best['found']:.0%}. Add replies, or change --layer."
        )
    columns = [names.index(name) for name in kept]
    vectors = fitter.in_states(weights)[columns + [at + len(names) for at in columns]]
    unmeasured = {
        "since the probe sees no earlier reply": [_UNSEEN],
        f"for want of {FEWEST} replies of each label": [
            name for name in FAULTS if name not in (*names, _UNSEEN)
        ],
        "since they are not read well enough": [name for name in names if name not in kept],
    }
    method = {
        "method": "sentences",
        "layer": layer,
        "seed": seed,
        "data": {"source": source, "rows": len(examples)},
        "scores": scores,
        "unmeasured": {cause: left for cause, left in unmeasured.items() if left},
        "calibration": [calibration[name] for name in kept],
    }
    directions = Directions(
        dict.fromkeys(kept, "fault"),
        {layer: vectors},
        {PLAIN: Baseline((vectors @ fitter.centre).numpy(), np.ones(len(vectors)))},
        Origin.of(model),
        method,
        extras=_steering(replies, columns, model),
    )
    # Through the stored form, so that a probe reads the same before and after it is saved.
    return Probe(Directions.from_stored(directions.to_stored()), model)


def _replies(examples: Sequence[Example], found: Sequence[Sentences], names: list[str]) -> _Replies:
    def suspects(example: Example, sentences: Sentences, name: str) -> list[bool]:
        places = example.spans.get(name, ()) if example.labels.get(name) else ()
        touched = [any(a < end and start < b for a, b in places) for start, end in sentences.spans]
        return touched if any(touched) else [True] * len(touched)

    pairs = zip(examples, found, strict=True)
    return _Replies(
        torch.tensor(np.concatenate([one.means for one in found])),
        torch.tensor(np.concatenate([one.tokens for one in found])),
        torch.tensor([at for at, one in enumerate(found) for _ in one.spans]),
        torch.tensor([[float(one.labels.get(n, np.nan)) for n in names] for one in examples]),
        torch.cat([torch.tensor([suspects(*pair, name) for name in names]).T for pair in pairs]),
    )


def _numbered(examples: Sequence[Example], seed: int) -> Any:
    """Each one's group, numbered by its faults, so that every fold has its share of each."""
    faults: dict[Hashable, set[str]] = defaultdict(set)
    for example in examples:
        faults[example.group].update(name for name, shown in example.labels.items() if shown)
    if len(faults) < 2 * _FOLDS:
        raise InputError(
            f"These replies answer only {len(faults)} openings, too few to hold any out. "
            f"Give replies to at least {2 * _FOLDS}."
        )
    groups = random.Random(seed).sample(list(faults), len(faults))
    numbers = {
        key: at for at, key in enumerate(sorted(groups, key=lambda key: sorted(faults[key])))
    }
    return np.array([numbers[example.group] for example in examples])


class _Fitter:
    """Logistic regression on the states' main components, scaled so that few steps do."""

    def __init__(self, replies: _Replies) -> None:
        self._replies, tokens = replies, replies.tokens
        self.centre = tokens @ replies.states / tokens.sum()
        centred = shrunk(replies.states - self.centre, tokens)
        spread = centred.std(0).clamp(min=1e-6)
        variances, axes = torch.linalg.eigh((centred / spread).T @ (centred / spread) / len(tokens))
        self._scale = (variances[-_COMPONENTS:] + 20 * _PENALTY).rsqrt()[:, None]
        self._basis = axes[:, -_COMPONENTS:] * self._scale.T / spread[:, None]
        self._sentences = centred @ self._basis
        self._means = reply_means(self._sentences, tokens, replies.reply_of, len(replies.truth))

    def in_states(self, weights: Tensor) -> Tensor:
        vectors: Tensor = self._basis @ weights
        return vectors.T

    def odds(self, weights: Tensor, bias: Tensor, among: Tensor | None = None) -> Tensor:
        own, spread = weights.chunk(2, dim=1)
        by_sentence = self._sentences @ own
        if among is not None:
            by_sentence = by_sentence.masked_fill(~among, -torch.inf)
        pooled = pooled_odds(by_sentence, self._replies.reply_of, len(self._means))
        return pooled + self._means @ spread + bias

    @torch.enable_grad()
    def fit(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        truth = self._replies.truth
        sides = [(truth == label) & rows[:, None] for label in (0, 1)]
        counts = sum(side / side.sum(0).clamp(min=1) / 2 for side in sides)
        weights = torch.zeros(len(self._scale), 2 * truth.shape[1], requires_grad=True)
        bias = torch.zeros(truth.shape[1], requires_grad=True)
        optimiser = torch.optim.LBFGS(
            [weights, bias], max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimiser.zero_grad()
            odds = self.odds(weights, bias, self._replies.suspect)
            misfit = binary_cross_entropy_with_logits(odds, truth.nan_to_num(), reduction="none")
            penalty = _PENALTY * (weights * self._scale).square().sum()
            total: Tensor = (counts * misfit).sum() + penalty
            total.backward()
            return total

        optimiser.step(loss)
        return weights.detach(), bias.detach()


def _calibration(odds: stats.Floats, truth: stats.Floats) -> tuple[float, float]:
    """A gain and a shift. A probe that finds nothing goes flat, and never points the wrong way."""
    share = float(truth.mean())
    weights = np.where(truth == 1, BASE_RATE / share, (1 - BASE_RATE) / (1 - share))
    fit = LogisticRegression(C=10).fit(odds[:, None], truth, sample_weight=weights)
    return max(float(fit.coef_[0, 0]), 0.0), float(fit.intercept_[0])


def _score(odds: stats.Floats, truth: stats.Floats, groups: Any, seed: int) -> dict[str, Any]:
    return {
        "faulty": int(truth.sum()),
        "clean": int((1 - truth).sum()),
        **stats.with_interval(stats.auc(odds, truth, stats.resampled_weights(groups, seed))),
        "found": stats.rounded((odds[truth == 1] >= 0).mean()),
        "wrong": stats.rounded((odds[truth == 0] >= 0).mean()),
    }


def _reads_well(score: Mapping[str, Any]) -> bool:
    is_sharp = score["found"] >= LEAST_FOUND and score["wrong"] <= MOST_WRONG
    return bool(is_sharp and (score["low"] or 0) >= LEAST_AUC)


def _steering(replies: _Replies, columns: list[int], model: LanguageModel) -> dict[str, Tensor]:
    """Differences of means, and for a clamp the log-odds along each. Any layer takes the same."""
    units, baselines = [], []
    for column in columns:
        truth = replies.truth[replies.reply_of, column]
        sides = [
            replies.states[rows] for rows in ((truth == 1) & replies.suspect[:, column], truth == 0)
        ]
        units.append(torch.nn.functional.normalize(sides[0].mean(0) - sides[1].mean(0), dim=0))
        faulty, clean = (side @ units[-1] for side in sides)
        gap, variance = faulty.mean() - clean.mean(), (faulty.var() + clean.var()) / 2
        baselines.append([float(clean.mean() + gap / 2), float(variance / gap)])
    return {
        "steering": torch.stack(units)[None],
        "layer_vectors": torch.stack(units)[None],
        "layer_baselines": torch.tensor(baselines).T[None],
        "centres": replies.states[~(replies.truth == 1).any(1)[replies.reply_of]].mean(0)[None],
        "norms": torch.tensor(collect_activations(flat_texts()[:_NORM_TEXTS], model).norms),
    }
