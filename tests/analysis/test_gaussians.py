import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import norm

from rayx import InputError
from rayx.analysis import gaussian_mean
from rayx.analysis.gaussians import gaussian_means


def on_a_fine_grid(means, sigmas, r, y):
    """The mean, the deviation and the log-density at y, by the trapezoid rule."""

    def heights(at):
        each = norm.logpdf(at, means[:, None], sigmas[:, None])
        if np.isinf(r):
            return each.max(0) if r > 0 else each.min(0)
        return logsumexp(r * each, 0, 1 / len(means)) / r if r else each.mean(0)

    grid, step = np.linspace(
        (means - 9 * sigmas).min(), (means + 9 * sigmas).max(), 20_001, retstep=True
    )
    log_total = logsumexp(on_grid := heights(grid)) + np.log(step)
    density = np.exp(on_grid - log_total) * step
    centre = density @ grid
    return centre, np.sqrt(density @ (grid - centre) ** 2), heights(np.array([y]))[0] - log_total


def test_the_closed_forms():
    assert gaussian_mean([0, 3], [1, 2], r=0) == pytest.approx((0.6, 1.6**0.5))
    assert gaussian_mean([0, 3], [1, 2], r=1) == pytest.approx((1.5, 4.75**0.5))
    assert gaussian_mean([0, 3], [1, 2], r=0.5, weights=[0, 1]) == pytest.approx((3, 2), rel=1e-5)


@given(
    st.integers(0, 10**6),
    st.sampled_from([2, 5, 60]),
    st.sampled_from([-np.inf, -4, -1, 0, 1e-9, 0.25, 0.5, 1, 2, 8, np.inf]),
    st.sampled_from([1e-4, 1, 1e5]),
)
def test_every_order_equals_a_plain_integral_in_any_unit(seed, members, r, unit):
    random = np.random.default_rng(seed)
    means, sigmas = unit * random.normal(50, 1, members), unit * random.lognormal(0, 0.6, members)
    y = unit * random.normal(50, 1)
    (found,), (log_density,) = gaussian_means(
        np.stack([means, sigmas], -1), [r], np.full(members, 1 / members), np.array(y)
    )
    mean, sigma, expected = on_a_fine_grid(means, sigmas, r, y)
    tolerance = 2e-4 if 0 <= r <= 1 else 5e-3 if r > 0 else 5e-2  # Far orders have corners.
    tolerance = 0.2 if r < 0 and members == 60 else tolerance  # The limit that the manual states.
    assert found == pytest.approx([mean, sigma], abs=tolerance * sigma)
    assert log_density == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("sigmas", [[1, 0], [1, -1], [1, np.nan]])
def test_a_sigma_that_is_none_is_refused(sigmas):
    with pytest.raises(InputError, match="σ above 0"):
        gaussian_mean([0, 1], sigmas, r=0.5)
