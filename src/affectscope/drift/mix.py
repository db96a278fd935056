"""How many flags to expect from who asked and what they asked, had the assistant never changed."""

import numpy as np

from affectscope.core.stats import Floats
from affectscope.drift.counts import HISTORY_DAYS, Counts, share

# Each row corrects the rates so far: the fields, whether by mood, and how many flags it takes to
# be half believed. The model is absent, because a worse model is a change in the assistant.
_FACTORS = (
    ((), True, 0.5),
    (("scenario",), False, 1.0),
    (("tenant",), False, 0.5),
    (("scenario",), True, 3.0),
    (("tenant",), True, 3.0),
    (("tenant", "scenario"), True, 5.0),
)


def expected_flags(counts: Counts, flagged: Floats, until: int = HISTORY_DAYS) -> Floats:
    """[measure, stream, day], at the rates of `flagged` on the days before `until`."""
    conversations = counts.conversations[..., :until].sum(-1)
    flags = flagged[..., :until].sum(-1)
    overall = (flags.sum((1, 2), keepdims=True) + 0.5) / (conversations.sum() + 1)
    rates = np.broadcast_to(overall, flags.shape)
    for fields, by_mood, doubt in _FACTORS:
        groups = counts.groups(fields)
        totals = np.zeros((groups.max() + 1, 2, len(flags), flags.shape[-1]))
        np.add.at(totals, groups, np.stack([flags, rates * conversations]).transpose(2, 0, 1, 3))
        if not by_mood:
            totals = totals.sum(-1, keepdims=True)
        factor = share(totals[:, 0] + doubt, totals[:, 1] + doubt)
        rates = np.minimum(rates * factor[groups].swapaxes(0, 1), 1)
    return np.asarray(np.einsum("rsm,smd->rsd", rates, counts.conversations))
