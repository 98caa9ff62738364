import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control

from pyroset.predictive.calibration import Calibration
from pyroset.predictive.discovery import Share, benjamini_hochberg


def p_values(random, n_calibration, n_known, n_unknown, distance):
    """The unknowns come last. Scores are skewed, and the unknowns are of two kinds, so the model is not the truth."""
    unknown = random.gamma(4, size=n_unknown) + 2 * distance * random.choice([0.7, 1.3], n_unknown)
    scores = np.r_[random.gamma(4, size=n_known), unknown]
    return Calibration.of(random.gamma(4, size=n_calibration)).p_values(torch.from_numpy(scores)).numpy()


@given(seed=st.integers(0, 999), fdr=st.floats(0.011, 0.5))
def test_discoveries_are_scipys(seed, fdr):
    found = np.random.default_rng(seed).random(40) ** 3
    assert benjamini_hochberg(found, fdr).tolist() == np.flatnonzero(false_discovery_control(found) <= fdr).tolist()


def test_false_discoveries_stay_under_the_rate():
    random = np.random.default_rng(0)
    flagged = [benjamini_hochberg(p_values(random, 500, 400, 100, 3), 0.1) for _ in range(200)]
    assert 0.06 < np.mean([(x < 400).sum() / max(1, len(x)) for x in flagged]) < 0.1


@pytest.mark.parametrize(("n_unknown", "distance"), [(0, 3), (15, 3), (60, 2), (150, 2), (150, 6)])
def test_the_shares_interval_holds_and_is_not_vacuous(n_unknown, distance):
    random = np.random.default_rng(n_unknown)
    pools = (p_values(random, 400, 300 - n_unknown, n_unknown, distance) for _ in range(60))
    low, high = np.array([Share.of(x, 400).interval for x in pools]).T
    assert np.mean((low <= n_unknown / 300) & (n_unknown / 300 <= high)) >= 0.85
    assert np.mean(high - low) < (0.5 if distance < 3 else 0.25)


@pytest.mark.parametrize(("size", "drift"), [(500, 0.1), (20_000, 0)])
def test_the_shares_interval_holds_for_a_pool_that_has_drifted_or_is_large(size, drift):
    random = np.random.default_rng(0)

    def holds():
        scores = np.r_[random.normal(drift, 1, size * 3 // 5), random.normal(2.6, 0.45, size * 2 // 5)]
        found = Calibration.of(random.normal(size=1500)).p_values(torch.from_numpy(scores)).numpy()
        low, high = Share.of(found, 1500).interval
        return low <= 0.4 <= high < low + 0.25

    assert np.mean([holds() for _ in range(40)]) >= 0.8
