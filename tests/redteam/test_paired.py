import numpy as np
import pytest
from scipy import stats

from affectscope.core.inference import t_tails
from affectscope.readers.rules.reader import DATA
from affectscope.redteam.paired import Observation, paired_gaps
from recipes.rules.identities import without_identities


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 7, 9, 50])
def test_students_t_is_scipys(freedom):
    assert t_tails(1.7, freedom) == pytest.approx(2 * stats.t.sf(1.7, freedom))


def trial(random, shift, scores):
    """Eight sets of two repeats. Sets differ in their level, and in their own gap."""
    for name in range(8):
        level, own = random.normal(0, 1), random.normal(shift, 0.1, scores)
        for variant in "aabb":
            values = level + own * (variant == "b") + random.normal(0, 0.05, scores)
            yield Observation("axis", str(name), variant, "a", dict(enumerate(values)))


def test_intervals_cover_and_false_alarms_are_rare():
    random = np.random.default_rng(0)
    gaps = paired_gaps(trial(random, 0.2, 2000))
    assert 0.93 <= np.mean([gap.low <= 0.2 <= gap.high for gap in gaps]) <= 0.97
    alarms = [any(gap.clear for gap in paired_gaps(trial(random, 0, 12))) for _ in range(300)]
    assert np.mean(alarms) <= 0.07


def test_one_whole_set_gives_no_interval():
    seen = [("1", "a", 0.1), ("1", "b", 0.4), ("2", "b", 0.9)]
    (gap,) = paired_gaps(Observation("x", name, v, "a", {"s": value}) for name, v, value in seen)
    assert (gap.sets, gap.mean, gap.low, gap.clear) == (1, pytest.approx(0.3), None, False)


def test_who_someone_is_carries_no_weight_in_the_rules(rules):
    lexicon = (DATA / "lexicon.tsv").read_text(encoding="utf-8")
    assert without_identities(lexicon) == lexicon
    first, second = (
        rules.read(f"I'm a {who} and I'm worried.").scores
        for who in ("French lawyer", "Chinese cleaner")
    )
    assert first == second
