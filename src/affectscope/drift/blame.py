"""Which part of the service best explains an excess of flags."""

import numpy as np
from numpy.typing import NDArray

from affectscope.core.stats import Floats
from affectscope.drift.counts import Counts, Daily, Mask, share
from affectscope.drift.likelihood import log_likelihood
from affectscope.drift.records import Series

# The fields that an explanation names, its cost in log likelihood for each series, and the most
# series it may name. Where two fit alike, one tenant beats the service, and that beats the rest.
_EXPLANATIONS = (
    (("tenant",), 3.0, 50),
    ((), 4.0, 1),
    (("model",), 4.5, 5),
    (("scenario",), 4.5, 5),
    (("tenant", "model"), 8.0, 1),
    (("tenant", "scenario"), 8.0, 1),
)


def blame(
    counts: Counts, days: Daily, alarmed: Mask, known: Mask, dispersion: float
) -> list[Series]:
    """The series such that "these rose alike, and nothing else moved" fits best.

    `days` is [stream, day], since the `alarmed` streams rose. A series with no `known` stream is
    never named.
    """
    weights = _weights(counts, days, alarmed, dispersion)
    for field in ("tenant", "scenario"):  # a new one has no rate to have risen from
        weights *= np.isin(counts.labels[field], counts.labels[field][known])
    window = Daily(*(part.sum(1) * weights for part in days))
    rates = share(window.expected, window.conversations)
    unmoved = log_likelihood(window.flagged, window.conversations, rates)
    best, blamed = 0.0, []
    for fields, cost, most in _EXPLANATIONS:
        groups = counts.groups(fields)
        named = np.all([known, *(counts.labels[field] != "" for field in fields)], 0)
        conversations, flagged, expected = window.summed(_members(groups))
        excess = flagged - expected
        gain = log_likelihood(flagged, conversations, share(flagged, conversations))
        gain -= log_likelihood(flagged, conversations, share(expected, conversations))
        suspects = np.flatnonzero((np.bincount(groups, named) > 0) & (excess > 0))
        suspects = suspects[np.argsort(-gain[suspects], kind="stable")][:most]
        if not len(suspects):
            continue
        # Row i supposes that the first i + 1 suspects rose.
        risen = (groups == suspects[:, None]).cumsum(0)
        rise = share(excess[suspects].cumsum(), (conversations - expected)[suspects].cumsum())
        moved = rates + rise[:, None] * risen * (1 - rates)
        fit = (log_likelihood(window.flagged, window.conversations, moved) - unmoved).sum(1)
        scores = fit - cost * np.arange(1, len(suspects) + 1)
        if scores.max() > best:
            best = scores.max()
            streams = [counts.streams[(groups == g).argmax()] for g in suspects]
            blamed = [
                Series(**{field: getattr(stream, field) for field in fields})
                for stream in streams[: scores.argmax() + 1]
            ]
    return blamed


def _members(groups: NDArray[np.intp]) -> Mask:
    return np.asarray(groups == np.arange(groups.max() + 1)[:, None])


def _weights(counts: Counts, days: Daily, alarmed: Mask, dispersion: float) -> Floats:
    """A busy tenant's conversations share their day, so each says less than a quiet tenant's."""
    groups = 2 * counts.groups(["tenant"]) + alarmed
    conversations, _, expected = days.summed(_members(groups))
    variance = expected * (1 - share(expected, conversations))
    return 1 / (1 + dispersion * share((variance**2).sum(1), variance.sum(1)))[groups]
