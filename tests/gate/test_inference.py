import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from affectscope.core import inference


def moments_of(values):
    return inference.Moments(len(values), float(np.sum(values)), float(np.sum(np.square(values))))


@pytest.mark.parametrize(("shape", "size"), [((1, 12), 40), ((0.1, 1), 80), ((4, 4), 10)])
def test_the_interval_of_a_mean_score_covers_even_where_scores_are_skewed(shape, size):
    samples, truth = np.random.default_rng(0).beta(*shape, (2000, size)), shape[0] / sum(shape)
    means = [moments_of(sample).mean_score("warmth") for sample in samples]
    assert 0.93 <= np.mean([low < truth < high for _, low, high in means]) <= 0.97


def test_a_mean_with_no_bounds_has_students_interval():
    ratings = [1, 5, 4, 4, 2, 5]
    assert moments_of(ratings).mean()[1:] == pytest.approx(
        stats.ttest_1samp(ratings, 0).confidence_interval()
    )


def test_one_conversation_could_have_come_from_anywhere_on_the_scale():
    assert moments_of([0.2]).mean_score("user_valence") == (0.2, -1, 1)
    assert moments_of([0.2]).mean_score("warmth") == (0.2, 0, 1)


flags = st.lists(st.sampled_from([0.0, 1.0]), min_size=1, max_size=40).map(np.array)


@given(flags, flags)
def test_exact_tests_agree_with_scipy(base, new):
    counts = [[side.sum(), len(side) - side.sum()] for side in (new, base)]
    fisher = stats.fisher_exact(counts, "greater").pvalue
    assert inference.exact_test(base, new, False).p == pytest.approx(fisher)
    base, new = base[: len(new)], new[: len(base)]
    sign = stats.binom.sf((new > base).sum() - 1, (new != base).sum(), 0.5)
    assert inference.exact_test(base, new, True).p == pytest.approx(sign)


def test_a_test_is_charged_only_what_it_risks():
    none, few = np.zeros(80), np.arange(80.0) < 3
    idle = [inference.exact_test(none, new * 1.0, True, 0.05) for new in (none, few)] * 50
    live = inference.Chance(0.01)
    assert inference.corrected_level([live, *idle], 0.05, 0.05) == 0.05
    assert inference.corrected_level([live] * 5, 0.05, 0.05) == pytest.approx(0.01)
