"""Turn raw scores into ratings or log-odds, by a gain and an offset fitted on held-out rows."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from affectscope.activations.directions import Baseline
from affectscope.core.stats import Floats
from affectscope.probes.dataset import Target

_LEAST_GAIN = 1e-3  # a probe that finds nothing goes flat, and never points the wrong way


def calibrate(scores: Floats, target: Target, values: Floats) -> Baseline:
    """`scores` and `values` are [row, name]."""
    centre = scores.mean(0, dtype=np.float64)
    size = float((scores - centre).std()) or 1.0
    unit = (scores - centre) / size
    if target.is_rating:
        gain = max(
            float((unit * (values - values.mean())).mean()), _LEAST_GAIN * float(values.std()), 1e-9
        )
        offsets = values.mean(0)
    elif target.readout == "probability":
        gain, both = _softmax_fit(np.hstack([0 * unit, unit]), np.hstack([1 - values, values]))
        offsets = both[1:] - both[:1]
    else:
        gain, offsets = _softmax_fit(unit, values)
    spread = np.full(len(centre), size / gain)
    return Baseline(centre - offsets * spread, spread)


def _softmax_fit(scores: Floats, one_hot: Floats) -> tuple[float, Floats]:
    # Platt's smoothing: a few rows that are all right prove no certainty.
    sizes = one_hot @ one_hot.sum(0)
    doubt = (1 / (sizes + 2))[:, None]
    soft = one_hot * (1 - doubt) + (1 - one_hot) * doubt / (one_hot.shape[1] - 1)

    def loss(parameters: Floats) -> tuple[float, Floats]:
        logs = log_softmax(parameters[0] * scores + parameters[1:], axis=1)
        errors = np.exp(logs) - soft
        return -(soft * logs).sum(), np.concatenate([[(errors * scores).sum()], errors.sum(0)])

    start = np.concatenate([[1.0], np.zeros(one_hot.shape[1])])
    bounds = [(_LEAST_GAIN, None), *[(None, None)] * one_hot.shape[1]]
    best = minimize(loss, start, jac=True, bounds=bounds).x
    return float(best[0]), best[1:]
