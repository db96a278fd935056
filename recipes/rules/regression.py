"""Fit one dimension's weights by gradient descent, through the engine's own scoring formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from affectscope.core.prose import find_prose
from affectscope.core.reading import DIMENSIONS, RESTING_AROUSAL, SIGNED_DIMENSIONS
from affectscope.readers.rules.context import ABOUT_SELF, CONTEXTS, SELF_WORTH, VALENCE
from affectscope.readers.rules.reader import RulesReader
from affectscope.readers.rules.scoring import CROWDING, FLAT_WEIGHT
from recipes.rules.domains import Source

STEPS = 90
# Coarse labels would wear these down to nothing, and with them the sign of "not bad".
_LOGICAL = ("sarcastic", "negated", "overruled", "wished", "conceded", "after contrast")
_STIFF = 20.0


@dataclass(frozen=True)
class Restraint:
    """How hard the fit is held back. The values were chosen on the dev rows."""

    towards_prior: float
    towards_zero: float  # for words that no lexicon rates
    features: float
    smallest_weight: float
    factors: float = 0.008


VALENCE_RESTRAINT = Restraint(5e-4, 1e-5, 1e-3, 0.03)
OTHER_RESTRAINT = Restraint(8e-4, 8e-5, 3e-2, 0.1, 0.04)


@dataclass
class Cues:
    """Every cue of every training text, as parallel arrays. Unit -1 is a rule's fixed weights."""

    unit: Tensor
    fixed: Tensor
    context: Tensor
    about_self: Tensor
    sentence: Tensor
    text_of_sentence: Tensor
    targets: Tensor  # text by dimension; NaN where a text is not rated
    source: Tensor
    shares: Tensor
    sets_scale: Tensor


def collect(reader: RulesReader, sources: Sequence[Source], units: Mapping[str, int]) -> Cues:
    rows, fixed, source_of_text, shares = [], [], [], []
    text_of_sentence: list[int] = []
    targets: list[list[float]] = []
    for number, source in enumerate(sources):
        for text, ratings in source.train:
            prose, unscored = find_prose(text)
            if unscored:
                continue
            for sentence in reader.analyse(prose).sentences:
                for _, _, unit, context in sentence.cues:
                    context |= sentence.context
                    about_self = bool((context | unit.settled) & ABOUT_SELF)
                    index = units.get(unit.name, -1) if unit.label != unit.name else -1
                    rows.append((index, context & ~unit.settled, about_self, len(text_of_sentence)))
                    fixed.append(unit.weights)
                text_of_sentence.append(len(targets))
            targets.append([ratings.get(name, np.nan) for name in DIMENSIONS])
            source_of_text.append(number)
            shares.append(source.share / len(source.train))
    unit_of, context_of, about_self_of, sentence_of = torch.from_numpy(np.array(rows)).T
    return Cues(
        unit_of,
        torch.from_numpy(np.array(fixed, np.float32)),
        context_of,
        about_self_of.bool(),
        sentence_of,
        torch.tensor(text_of_sentence),
        torch.tensor(targets, dtype=torch.float32),
        torch.tensor(source_of_text),
        torch.tensor(shares),
        torch.tensor([source.sets_scale for source in sources]),
    )


def fit_dimension(
    cues: Cues,
    dimension: int,
    priors: NDArray[np.float64],
    factor_priors: NDArray[np.float64],
    features: Tensor,
    muted: NDArray[np.bool_],
    restraint: Restraint,
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each unit's weight, and each context's pair of factors.

    A weight is its prior, plus a linear function of its features, plus a residual. The features
    let words that are rare in the data borrow from their neighbours in meaning.
    """
    rated = ~cues.targets[:, dimension].isnan()
    live = torch.from_numpy(~muted)
    kept = rated[cues.text_of_sentence[cues.sentence]] & (live[cues.unit] | (cues.unit < 0))
    if dimension == SELF_WORTH:
        kept &= cues.about_self
    unit, fixed, sentence = cues.unit[kept], cues.fixed[kept, dimension], cues.sentence[kept]
    context_sets, context = cues.context[kept].unique(return_inverse=True)
    applies = (context_sets[:, None] >> torch.arange(len(CONTEXTS)) & 1).bool()
    target, source, shares = cues.targets[rated, dimension], cues.source[rated], cues.shares[rated]
    if DIMENSIONS[dimension] == "arousal":
        target = target - RESTING_AROUSAL
    counts = torch.bincount(unit[unit >= 0], minlength=len(priors)).float()

    prior, factor_prior = torch.tensor(priors).float(), torch.tensor(factor_priors).float()
    residual = torch.zeros(len(prior), requires_grad=True)
    direction = torch.zeros(features.shape[1], requires_grad=True)
    factor_shift = torch.zeros_like(factor_prior, requires_grad=True)
    calibration = torch.zeros(len(cues.sets_scale), 2, requires_grad=True)
    parameters = [residual, direction, factor_shift, calibration]
    optimizer = torch.optim.Adam(parameters, lr=0.02, betas=(0.8, 0.95), eps=1e-5)
    rates = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    adjustable = ~cues.sets_scale[:, None].repeat(1, 2)
    # Without an offset, the commonest words would come to carry a dimension's mean.
    adjustable[:, 1] |= dimension != VALENCE
    stiffness = torch.tensor([[_STIFF if name in _LOGICAL else 1.0] for name in CONTEXTS])
    usage = counts.sqrt() * (prior == 0)

    for step in range(STEPS + 1):
        weights = (prior + features @ direction + residual) * live
        if step in (STEPS * 2 // 3, STEPS):
            live = live & (weights.abs() >= restraint.smallest_weight)
            weights = weights * live
        factors = factor_prior + factor_shift
        if step == STEPS:
            break
        combined = torch.where(applies[:, :, None], factors, 1.0).prod(1).flatten()
        base = torch.where(unit >= 0, weights.index_select(0, unit.clamp(min=0)), fixed)
        changes = base * combined.index_select(0, 2 * context + (base < 0))
        scores = _text_scores(changes, sentence, cues.text_of_sentence, len(rated))[rated]
        if DIMENSIONS[dimension] not in (*SIGNED_DIMENSIONS, "arousal"):
            scores = torch.nn.functional.leaky_relu(scores, 0.3)
        gain, offset = (calibration * adjustable)[source].T
        loss = (
            (shares * (scores * (1 + gain) + offset - target) ** 2).sum()
            + restraint.towards_prior * residual.square().sum()
            + restraint.towards_zero * (weights.abs() * usage).sum()
            + restraint.factors * (stiffness * factor_shift.square()).sum()
            + restraint.features * direction.square().sum()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rates.step()
    return weights.detach().numpy(), factors.detach().numpy()


def _text_scores(changes: Tensor, sentence: Tensor, text_of_sentence: Tensor, texts: int) -> Tensor:
    """`affectscope.readers.rules.scoring.score` on arrays, less its fading of faint sums.

    A fit that saw the fading would swell the faint weights to get past it.
    """
    empty = torch.zeros(len(text_of_sentence))
    sizes = changes.abs()
    greatest = empty.scatter_reduce(0, sentence, sizes.detach(), "amax").clamp(min=1e-4)
    crowd = (empty.index_add(0, sentence, sizes.detach()) / greatest).clamp(min=1)
    total = empty.index_add(0, sentence, changes) / (1 - CROWDING + CROWDING * crowd)
    value = total / (1 + total * total).sqrt()
    say = FLAT_WEIGHT + value.abs()
    sums = torch.zeros(texts).index_add(0, text_of_sentence, value * say)
    return sums / torch.zeros(texts).index_add(0, text_of_sentence, say).clamp(min=1e-4)
