"""The errors that one set of draws claims, against what redrawing really does."""

import numpy as np
import pytest
import torch

from pyroset.analysis.diagnostics import monte_carlo
from pyroset.analysis.diagnostics.monte_carlo import Errors, HeadErrors
from pyroset.predictive.posterior import Dense, Posterior
from tests.predictive.test_decision import predict, with_logits

REDRAWS = 500


def errors(class_logits, set_logits, threshold=None):
    return Errors.of(*(HeadErrors.of(*with_logits(x)) for x in (class_logits, set_logits)), threshold)


def redrawn(known, score, draws=60, spreads=(1, 1)):
    """Logits in which every image is the same image, with draws of its own."""
    random = np.random.default_rng(0)
    means = (known, [0, score])
    return [random.normal(x, spread, (draws, REDRAWS, len(x))) for x, spread in zip(means, spreads, strict=True)]


@pytest.mark.parametrize(
    ("known", "score", "spreads"),
    [([2, 0, 0], -2, (1, 0.01)), ([2, 0, 0], -2, (0.01, 1)), ([2, 0, 0], 2, (1, 1)), ([0], -2, (1, 1))],
    ids=["class head", "set head", "rejected", "one class"],
)
def test_the_errors_of_eq_4_and_eq_5_are_their_spread_over_redrawn_draws(known, score, spreads):
    logits = redrawn(known, score, spreads=spreads)
    claimed, prediction = errors(*logits), predict(*logits)
    assert claimed.confidence.mean() == pytest.approx(prediction.confidence.std(), rel=0.15)
    assert claimed.entropy.mean() == pytest.approx(prediction.entropy.std(), rel=0.15)
    np.testing.assert_allclose(claimed.confidence, prediction.mc_error, rtol=0.15)


@pytest.mark.parametrize(
    ("known", "score", "threshold", "is_open"),
    [
        ([0, 0], -6, None, True),  # two classes tie
        ([0, 0], 6, None, False),  # which does not matter in a rejected image
        ([9, 0], 0, None, True),  # on the argmax's boundary
        ([9, 0], 0, -5.0, False),  # which is not the threshold's
        ([9, 0], -6, -5.0, True),  # near -5 once the draws are averaged
        ([9, 0], -6, None, False),
        ([9, 0], -800, -799.0, True),  # where the probabilities underflow
    ],
)
def test_a_decision_is_open_only_at_a_boundary_of_the_models_own_rule(known, score, threshold, is_open):
    share = errors(*redrawn(known, score), threshold).summary(slice(None), 60)["could_flip"]
    assert share > 0.8 if is_open else share == 0


def test_real_flips_lie_among_the_open_decisions_and_the_stated_draws_settle_them():
    random = np.random.default_rng(0)
    means = random.normal(0, 4, (600, 3)), random.normal([2, 0], 4, (600, 2))

    def draw(count):
        return [random.normal(x, 1, (count, *x.shape)) for x in means]

    few = draw(20)
    claimed = errors(*few)
    summary = claimed.summary(slice(None), 20)
    many = draw(summary["draws_to_settle"])
    flipped = predict(*few).label != predict(*many).label
    assert flipped.sum() >= 5
    assert (monte_carlo.OPEN_WITHIN * claimed.doubt[flipped] > 1).mean() > 0.8
    assert 0.04 < summary["could_flip"] < 0.2
    assert errors(*many).summary(slice(None), 1)["could_flip"] < 0.025


def test_autocorrelation_widens_the_error_through_arviz():
    logits = np.random.default_rng(0).normal(size=(200, 40, 2))
    fresh, sticky = (HeadErrors.of(*with_logits(x, "chains", 2)) for x in (logits, logits[:20].repeat(10, 0)))
    assert fresh.effective_draws > 160
    assert sticky.effective_draws < 35
    assert sticky.top_prob_error.mean() > 2.3 * fresh.top_prob_error.mean()


def test_many_draws_and_classes_are_reduced_in_small_chunks():
    posterior = Posterior([Dense(weight=torch.zeros(10_000, 1, 200), bias=torch.eye(200).repeat(50, 1))], "independent")
    sizes = []
    posterior.register_forward_hook(lambda _, __, logits: sizes.append(logits.numel()))
    result = HeadErrors.of(posterior, torch.ones(3, 1))
    assert max(sizes) == result.draws.size == 10_000 * 200
    assert result.log_probs.shape == (3, 200)
