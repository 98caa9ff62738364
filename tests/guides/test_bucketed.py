"""The cheap dropout draw against independent masks, over many redrawn signs."""

import pytest
import torch

from pyroset.base.torch_state import seeded
from pyroset.guides.dropout import frozen_layers
from pyroset.guides.head import NetworkHead
from pyroset.predictive.marginal import standard_error
from pyroset.predictive.posterior import Bucketed, Masked, Posterior
from tests.guides.tiny import random_weights

INPUTS, REPEATS = 700, 200


class Problem:
    def __init__(self):
        (self.weight, self.bias), (last, bias) = random_weights(NetworkHead((INPUTS, 16, 3), 1.0))
        self.weights = [(self.weight, self.bias), (2 * last, bias / 4)]
        self.features = torch.randn(24, INPUTS).relu() * 1.5
        many = torch.cat([self.probs(self.independent(5000)) for _ in range(8)])
        self.truth, self.spread, self.draws = many.mean(0), many.std(0), len(many)

    def probs(self, posterior):
        return posterior(self.features).softmax(2)

    def bucketed(self, draws):
        posterior = Posterior(frozen_layers(self.weights, [0.5, 1], draws), "independent")
        assert isinstance(posterior.layers[0], Bucketed)
        return posterior

    def independent(self, draws):
        layer = Masked(weight=2 * self.weight, bias=self.bias, mask=torch.rand(draws, INPUTS) < 0.5)
        return Posterior([layer, Posterior.point(self.weights).layers[1]], "independent")

    def measure(self, make):
        """The worst bias in standard errors, the RMS error, and the RMS of the error that is claimed."""
        means, claimed = [], []
        for _ in range(REPEATS):
            probs = self.probs(posterior := make())
            means.append(probs.mean(0))
            claimed.append(standard_error(probs, posterior))
        errors = torch.stack(means) - self.truth
        bias = errors.mean(0).abs() / (errors.var(0) / REPEATS + self.spread**2 / self.draws).sqrt()
        return (
            bias.max().item(),
            errors.square().mean().sqrt().item(),
            torch.stack(claimed).square().mean().sqrt().item(),
        )


@pytest.fixture(scope="module")
def problem():
    with seeded(1):
        return Problem()


@pytest.mark.parametrize("draws", [20, 100, 300])
def test_it_is_unbiased_as_accurate_as_independent_masks_and_honest_about_its_error(problem, draws):
    bias, error, claimed = problem.measure(lambda: problem.bucketed(draws))
    independent = (problem.spread.square().mean() / draws).sqrt().item()
    assert bias < 4
    assert error < 1.25 * independent
    assert 0.85 < claimed / error < 1.15


def changed(posterior, **buffers):
    return Posterior.from_spec(
        posterior.spec(), posterior.state_dict() | {f"layers.0.{k}": x for k, x in buffers.items()}
    )


def test_signs_that_are_not_random_are_caught_as_bias(problem):
    def make():
        posterior = problem.bucketed(5)
        return changed(posterior, sign=posterior.layers[0].sign.abs())

    assert problem.measure(make)[0] > 8


def test_correlated_draws_are_caught_by_their_error(problem):
    def make():
        posterior = problem.bucketed(100)
        return changed(posterior, mix=posterior.layers[0].mix[:25].repeat(4, 1))

    _, error, claimed = problem.measure(make)
    assert error > 1.25 * (problem.spread.square().mean() / 100).sqrt()
    assert claimed / error < 0.85
