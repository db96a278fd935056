"""How often the audit's corrected 95% intervals cover the true rate, with a reader that errs.

Run `python -m benchmarks.corrections`. It needs no data, and takes a few seconds.
"""

import itertools

import numpy as np

from affectscope.audit.corrected_rates import corrected_share
from affectscope.core.inference import Z

CONVERSATIONS, RUNS = 5000, 4000
RATES = (0.01, 0.03, 0.1, 0.3)
READERS = ((0.9, 0.01), (0.7, 0.03), (0.5, 0.1))  # its recall, and its rate of false flags
SAMPLES = (100, 300, 1000)


def simulate(
    rate: float, recall: float, false_flags: float, size: int, runs: int = RUNS
) -> dict[str, float]:
    """Each run is a new log of independent conversations, of which `size` are labelled."""
    rng = np.random.default_rng([size, *(round(1000 * x) for x in (rate, recall, false_flags))])
    kinds = [rate * recall, (1 - rate) * false_flags, rate * (1 - recall)]
    right, wrong, missed, clean = rng.multinomial(size, [*kinds, 1 - sum(kinds)], runs).T
    flagged = right + wrong + rng.binomial(CONVERSATIONS - size, kinds[0] + kinds[1], runs)
    value, low, high = corrected_share(flagged, CONVERSATIONS, right, wrong, missed, clean)
    # The textbook form: the flagged share plus the mean error, with a normal interval.
    raw, shift = flagged / CONVERSATIONS, (missed - wrong) / size
    of_log = raw * (1 - raw) / CONVERSATIONS
    spread = np.sqrt(of_log + ((missed + wrong) / size - shift**2) / size)
    return {
        "covered": np.mean((low <= rate) & (rate <= high)),
        "textbook": np.mean(abs(raw + shift - rate) <= Z * spread),
        "uncorrected": np.mean(abs(raw - rate) <= Z * np.sqrt(of_log)),
        "width": np.mean(high - low),
        "bias": np.mean(value) - rate,
    }


def main() -> None:
    print("rate  recall  false  sample  covered  textbook  uncorrected  width   bias")
    found = []
    for rate, (recall, false_flags), size in itertools.product(RATES, READERS, SAMPLES):
        found.append(one := simulate(rate, recall, false_flags, size))
        print(
            f"{rate:4.0%} {recall:7.0%} {false_flags:6.0%} {size:7} {one['covered']:8.1%} "
            f"{one['textbook']:9.1%} {one['uncorrected']:12.1%} {one['width']:6.1%} "
            f"{one['bias']:+6.1%}"
        )
    for name in ("covered", "textbook", "uncorrected"):
        shares = np.array([one[name] for one in found])
        print(
            f"{name}: mean {shares.mean():.1%}, from {shares.min():.1%} to {shares.max():.1%}; "
            f"{np.sum(shares < 0.93)} of {len(shares)} under 93%, {np.sum(shares > 0.97)} over 97%"
        )


if __name__ == "__main__":
    main()
