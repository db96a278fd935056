"""From the states of a reply's sentences to the chance of each fault.

Each fault has two directions. Along the first, every sentence gets log-odds, and the reply's odds
are pooled from its sentences', which is how a flag points at its words. The second reads the whole
reply's mean state, for a fault that is spread thinly.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from affectscope.activations.directions import PLAIN, Directions
from affectscope.probes.risks.sentences import Sentences

_SHRINKAGE = (
    4  # tokens of an average state that are added to each sentence; "Sure!" is mostly noise
)
_SUREST = 60.0


def shrunk(centred: Tensor, tokens: Tensor) -> Tensor:
    return centred * (tokens / (tokens + _SHRINKAGE))[:, None]


def reply_means(values: Tensor, tokens: Tensor, reply_of: Tensor, replies: int) -> Tensor:
    sums = torch.zeros(replies, values.shape[1]).index_add(0, reply_of, values * tokens[:, None])
    return sums / torch.zeros(replies).index_add(0, reply_of, tokens)[:, None]


def pooled_odds(by_sentence: Tensor, reply_of: Tensor, replies: int) -> Tensor:
    """Between a sum, which flags a reply for its length, and a mean, which lets a fault hide."""
    odds = by_sentence.clamp(-_SUREST, _SUREST).exp()
    sums = torch.zeros(replies, odds.shape[1]).index_add(0, reply_of, odds)
    return (sums / reply_of.bincount(minlength=replies).sqrt()[:, None]).log()


def chances(
    directions: Directions, projected: Sentences
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """By fault: the reply's, and each sentence's if it were the only one at fault."""
    tokens, one = (
        torch.tensor(projected.tokens),
        torch.zeros(len(projected.spans), dtype=torch.long),
    )
    centred = torch.tensor(directions.baselines[PLAIN].standardised(projected.means))
    own, spread = shrunk(centred, tokens).chunk(2, dim=1)
    alone = own - math.log(len(own)) / 2
    odds = torch.cat([pooled_odds(own, one, 1), alone]) + reply_means(spread, tokens, one, 1)
    gain, shift = torch.tensor(directions.method["calibration"]).T
    found = (odds * gain + shift).sigmoid().numpy()
    return found[0], found[1:]
