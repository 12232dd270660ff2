"""Rates of error where samples come in clusters, and where they repeat."""

import clustered
import numpy as np
import pytest
from scipy import stats

from rayx.analysis.guarantees import conformal_limit
from rayx.analysis.overlap import were_copied
from rayx.analysis.uncertainty import flag_threshold
from rayx.core.outcomes import Outcomes


def at_most(rate, repeats):
    """What a simulation of that true rate exceeds once in a thousand times."""
    return stats.binom.ppf(0.999, repeats, rate) / repeats


def test_the_standard_error_is_that_of_the_clusters_means():
    values = np.random.default_rng(0).normal(size=(12, 5))
    outcomes = Outcomes(values.ravel(), None, np.repeat(np.arange(12), 5))
    assert outcomes.error(values.ravel()) == pytest.approx(stats.sem(values.mean(1)))


def test_a_limit_counts_a_cluster_once_however_many_rows_it_has():
    clusters = np.repeat(np.arange(19), [500] + [1] * 18)
    assert conformal_limit(clusters / 1, 0.9, clusters) == 17
    assert flag_threshold(clusters / 1, None, 0.5, clusters) == 9
    assert conformal_limit(clusters[:507] / 1, 0.9, clusters[:507]) == np.inf


def test_coverage_holds_with_few_patients():
    assert clustered.coverage(400, 15, 0.9) > 0.9 > clustered.coverage(400, 15, 0.9, grouped=False)


def test_the_limit_on_errors_holds_and_still_answers():
    assert clustered.broken_error_limits(200, 100, 1, grouped=False)[0] > at_most(0.05, 200)
    assert clustered.broken_error_limits(200, 100, 1)[0] <= at_most(0.05, 200)
    broken, answered = clustered.broken_error_limits(40, 1000, 0.5)
    assert broken <= at_most(0.05, 40) and answered > 0.3


def test_intervals_and_tests_keep_their_levels():
    assert clustered.missed_shares(400, 30, 0.7) <= at_most(0.05, 400)
    assert clustered.missed_shares(100, 30, 0.7, grouped=False) > 0.3
    assert max(clustered.false_gaps(40, 40, 0.7)) <= at_most(0.05, 40)
    assert clustered.false_drifts(100, 30, 0.9) <= at_most(0.001, 100)
    assert clustered.false_drifts(100, 30, 0.9, grouped=False) > 0.3


@pytest.mark.parametrize("kinds", [30, 300, 3000, 10**5])
def test_rows_that_repeat_raise_no_alarm(kinds):
    assert clustered.overlap_alarms(200, kinds, 0) <= at_most(0.001, 200)


@pytest.mark.parametrize(("kinds", "copied"), [(10**12, 20), (10**5, 200), (5000, 1000)])
def test_copied_rows_do(kinds, copied):
    assert clustered.overlap_alarms(20, kinds, copied) == 1


def test_a_copy_is_known_even_if_every_row_is_common_or_train_was_oversampled():
    rows = np.random.default_rng(0).integers(40, size=3000)
    assert were_copied(rows[::-1], rows)
    assert were_copied(np.arange(100), np.repeat(np.arange(1000), 3))
