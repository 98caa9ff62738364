"""The set head that pools novelty scores, under every guide."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

from pyroset.base.torch_state import seeded
from pyroset.guides import MAP, NUTS, Dropout, Laplace
from pyroset.guides.base import GUIDES
from pyroset.guides.last_layer import LastLayer
from pyroset.guides.score_head import ScoreHead
from pyroset.model.neck import PATCH_SCORE
from pyroset.predictive.posterior import Posterior
from pyroset.training.fitting import fit_head
from pyroset.training.recipes import HeadTask
from pyroset.training.recipes.head_tasks import score_head
from tests.guides.tiny import model_logits, quick, random_weights

HEAD = ScoreHead((3, 2), views=(0, 1, 2), base_rate=0.5, example_rate=0.5)


def task(count):
    """Only the last score tells the unknowns."""
    labels = torch.arange(count) % 2
    scores = torch.randn(count, 3, generator=torch.Generator().manual_seed(0))
    scores[:, 2] += 2 * labels
    return HeadTask(scores, labels, HEAD)


@cache
def fitted(name):
    guide = quick(GUIDES[name], prior_scale=16.0, min_steps=80, learning_rate=0.1)
    return fit_head(guide.but(hidden_rate=0.25), task(400), 12, 1)[0]  # a learnt rate is near 0 on so many


def log_odds(posterior, scores):
    return posterior(scores).diff(dim=2)[..., 0]


@pytest.mark.parametrize("name", sorted(GUIDES))
def test_every_guide_learns_which_score_matters(name):
    posterior = fitted(name)
    assert posterior.layers[0].log_weight.exp().mean(0)[2] > 0.55
    torch.testing.assert_close(posterior.layers[0].log_weight.exp().sum(1), torch.ones(posterior.draws))
    assert (len(log_odds(posterior, task(5).inputs).unique(dim=0)) > 1) == (name != "map")
    rebuilt = Posterior.from_spec(posterior.spec(), posterior.state_dict())
    assert torch.equal(rebuilt(task(5).inputs), posterior(task(5).inputs))


def test_the_guide_and_the_prior_change_the_ranking():
    narrow = fit_head(quick(MAP, prior_scale=0.5), task(400), 2, 0)[0]
    orders = [
        log_odds(x, task(50).inputs).sigmoid().mean(0).argsort() for x in (narrow, *map(fitted, ("map", "dropout")))
    ]
    assert len(torch.stack(orders).unique(dim=0)) == 3


@given(seed=st.integers(0, 999), scores=st.lists(st.floats(-5, 20), min_size=3, max_size=3), which=st.integers(0, 2))
def test_every_draw_of_the_prior_rises_with_every_score_and_one_alarm_suffices(seed, scores, which):
    with seeded(seed):
        draws = HEAD.freeze([[(torch.randn(HEAD.shapes[0]), torch.randn(1))] for _ in range(8)], "independent")
    triple = torch.tensor([scores] * 3)
    triple[1:, which] += torch.tensor([1.0, 1000.0])
    low, high, alarm = log_odds(draws, triple).T
    assert (high >= low).all()
    assert (alarm > 10).all()


def test_prediction_is_the_pyro_model_with_the_base_rate_in_place_of_the_training_sets():
    head, scores = replace(HEAD, base_rate=0.02, example_rate=0.7), task(9).inputs
    with seeded(0):
        weights = random_weights(head)
    expected = model_logits(head, weights, scores)[:, 1] - logit(0.7) + logit(0.02)
    torch.testing.assert_close(log_odds(head.point(weights), scores)[0], expected)


def test_dropout_drops_whole_scores_but_never_the_first():
    posterior, _ = fit_head(quick(Dropout, hidden_rate=0.4), task(50), 2000, 0)
    dropped = (posterior.layers[0].log_weight.exp() == 0).float().mean(0)
    assert dropped.tolist() == pytest.approx([0, 0.4, 0.4], abs=0.04)


def test_the_curvature_is_the_fisher_information():
    data = task(30)
    with seeded(0):
        layer = LastLayer.of(HEAD, random_weights(HEAD), data.inputs, data.labels, None)

    def cross_entropy(theta):
        logits = HEAD.logits([(theta[:-1, None], theta[-1:])], layer.hidden)
        return -(logits.softmax(1).detach() * logits.log_softmax(1)).sum()

    expected = torch.autograd.functional.hessian(cross_entropy, layer.theta[:, 0])
    curvature = layer.normal().curvature
    torch.testing.assert_close(curvature.vectors * curvature.eigenvalues.T @ curvature.vectors.T, expected)


@pytest.mark.parametrize("guide", [Laplace, NUTS])
def test_the_posterior_narrows_with_more_data(guide):
    guide = quick(
        guide, prior_scale=16.0, min_steps=80, learning_rate=0.1, **({"samples": 25} if guide is NUTS else {})
    )
    probe = torch.tensor([[0.0, 0.0, 1.0]])
    few, many = (log_odds(fit_head(guide, task(count), 50, 0)[0], probe).std().item() for count in (30, 3000))
    assert many < few / np.sqrt(6)


@pytest.mark.parametrize(
    ("is_tiled", "last", "share"), [(False, PATCH_SCORE, 0.25), (True, PATCH_SCORE, 0.75), (True, "c: one", 0.25)]
)
def test_the_patch_score_of_tiles_starts_ahead(is_tiled, last, share):
    head = score_head(["a: one", "a: two", "b: one", last], 0.1, 0.1, is_tiled=is_tiled)
    at_median = head.parameters([(torch.zeros(head.shapes[0]), torch.zeros(1))])
    assert at_median["log_weight"].exp()[-1].item() == pytest.approx(share)
