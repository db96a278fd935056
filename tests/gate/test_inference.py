import numpy as np
import pytest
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
