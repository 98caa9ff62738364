import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyroset import PyrosetError
from pyroset.base.errors import PyrosetWarning
from pyroset.predictive.calibration import Calibration, check_rate, default_rate

SCORES = st.lists(st.integers(-3, 3), min_size=1, max_size=20)
SPLITS = 3000


def p_values(calibration, scores):
    return Calibration.of(calibration).p_values(torch.from_numpy(scores)).numpy()


@given(SCORES, SCORES)
def test_p_values_match_their_definition(calibration, scores):
    expected = [(1 + sum(x >= score for x in calibration)) / (len(calibration) + 1) for score in scores]
    assert p_values(np.sort(calibration), np.array(scores)).tolist() == expected


def rejected(rule, calibration, rate, levels=None):
    """The share of known images rejected, over many splits, and its standard error. `levels` makes ties."""
    scores = np.random.default_rng(0).random((SPLITS, calibration + 50))
    scores = scores if levels is None else np.floor(scores * levels)
    shares = [(rule(np.sort(row[:calibration]), row[calibration:]) <= rate).mean() for row in scores]
    return np.mean(shares), np.std(shares) / SPLITS**0.5


@pytest.mark.parametrize(("calibration", "rate", "exact"), [(19, 0.05, 0.05), (99, 0.01, 0.01), (30, 0.1, 3 / 31)])
def test_known_images_are_rejected_at_the_rate_or_just_below(calibration, rate, exact):
    share, error = rejected(p_values, calibration, rate)
    assert abs(share - exact) < 4 * error


@pytest.mark.parametrize("levels", [1, 4, 40])
def test_ties_never_raise_the_rate(levels):
    share, error = rejected(p_values, 39, 0.05, levels)
    assert share <= 0.05 + 4 * error


@pytest.mark.parametrize(
    ("rule", "levels"),
    [
        (lambda calibration, scores: (calibration >= scores[:, None]).mean(1), None),
        (lambda calibration, scores: (1 + (calibration > scores[:, None]).sum(1)) / (len(calibration) + 1), 4),
    ],
    ids=["without the added one", "with ties broken against the image"],
)
def test_the_simulation_catches_a_wrong_p_value(rule, levels):
    share, error = rejected(rule, 20, 0.05, levels)
    assert share > 0.05 + 8 * error


@pytest.mark.parametrize(
    ("calibration", "rate", "rank"),
    [(1, 0.5, 1), (7, 0.125, 1), (19, 0.05, 1), (150, 0.05, 7), (199, 0.05, 10), (499, 0.02, 10), (2500, 0.01, 25)],
)
def test_the_default_rate_rests_on_ten_images_between_1_and_5_percent(calibration, rate, rank):
    assert default_rate(calibration) == rate
    assert Calibration.of(np.zeros(calibration), rate).rank == rank
    check_rate(rate, calibration)


def test_rounding_never_takes_an_image_from_behind_the_default_threshold():
    assert {Calibration.of(np.zeros(n), default_rate(n)).rank for n in range(199, 1000)} == {10}


@pytest.mark.parametrize("rate", [0, 1, -0.1, 5, float("nan"), "0.1"])
def test_a_rate_outside_0_to_1_is_refused(rate):
    with pytest.raises(PyrosetError, match="between 0 and 1"):
        check_rate(rate)


def test_a_rate_that_the_calibration_images_cannot_honour_says_what_would_do():
    with pytest.raises(PyrosetError, match=r"needs 99 calibration images and there are 98; use a rate of 0\.0102"):
        check_rate(0.01, 98)


def test_only_far_too_many_rejections_draw_a_warning():
    calibration = Calibration.of(np.zeros(99), 0.01)
    with pytest.warns(PyrosetWarning, match="400 of 1,000"):
        calibration.warn_of_excess(400, 1000)
    calibration.warn_of_excess(25, 1000)
    calibration.warn_of_excess(2, 2)


@given(SCORES, SCORES, st.floats(0.5, 0.99))
def test_the_threshold_the_p_value_and_the_decision_are_one_rule(known, new, rate):
    calibration, scores = Calibration.of(np.array(known, float), rate), torch.tensor(new, dtype=torch.float64)
    decided = calibration.decide(scores, scores.sigmoid(), torch.ones(len(new), 1))["class_index"] < 0
    assert calibration.is_rejected(scores).tolist() == decided.tolist() == (scores > calibration.threshold).tolist()
