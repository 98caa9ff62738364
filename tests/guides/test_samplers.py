"""NUTS and SGLD on a logistic regression whose posterior is solved on a grid.

With one feature and two classes, only the differences of the two weights and of the two biases matter.
"""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pyroset.base.arviz_compat import convergence, mean_ess
from pyroset.guides import NUTS, SGLD, Laplace
from pyroset.guides.chains import kept_positions
from pyroset.guides.head import NetworkHead
from pyroset.training.fitting import fit_head
from pyroset.training.recipes import HeadTask
from tests.guides.tiny import fitted, quick

X = torch.tensor([-1.2, -0.9, -0.6, -0.3, 0.2, 0.5, 0.9, 1.3])
Y = torch.tensor([0, 0, 0, 0, 1, 1, 1, 1])  # separable, so the posterior is skewed and far from normal
START = {"prior_scale": 2.0, "epochs": 1, "min_steps": 100, "learning_rate": 0.2, "batch_size": 8}


def grid_moments(likelihood_weight=1.0, temperature=1.0):
    """The mean and standard deviation of (slope, intercept)."""
    points = torch.cartesian_prod(*[torch.linspace(-16, 16, 321).double()] * 2)
    likelihood = F.logsigmoid((2 * Y - 1) * (points[:, :1] * X + points[:, 1:])).sum(1)
    prior = -points.square().sum(1) / (2 * 2 * START["prior_scale"] ** 2)
    mass = ((likelihood_weight * likelihood + prior) / temperature).softmax(0)
    mean = mass @ points
    return mean.numpy(), (mass @ (points - mean).square()).sqrt().numpy()


def sample(guide, draws):
    """[chain, draw, (slope, intercept)], read off the frozen draws' predictions."""
    posterior, info = fit_head(guide, HeadTask(X[:, None], Y, NetworkHead((1, 2))), draws, 0)
    at_zero, at_one = posterior(torch.tensor([[0.0], [1.0]])).diff(dim=2)[..., 0].T
    return torch.stack([at_one - at_zero, at_zero], 1).unflatten(0, (posterior.chains, -1)).numpy(), info


def agrees(draws, mean, std, allowance=0.0):
    """Mean and standard deviation, each within 3.5 Monte Carlo standard errors plus `allowance` × std."""
    squares = (draws - draws.mean((0, 1))) ** 2
    mean_error, variance_error = (x.std((0, 1)) / np.sqrt(mean_ess(x)) for x in (draws, squares))
    gaps = np.abs([draws.mean((0, 1)) - mean, draws.std((0, 1)) - std])
    return bool((gaps < 3.5 * np.array([mean_error, variance_error / (2 * draws.std((0, 1)))]) + allowance * std).all())


def test_nuts_agrees_with_the_grid():
    draws, info = sample(NUTS(**START, chains=2, warmup=40, samples=400, tune_prior=False), 800)
    assert agrees(draws, *grid_moments())
    assert not agrees(draws, *grid_moments(likelihood_weight=2))
    assert convergence(info.traces)["rhat"].max() < 1.05
    assert info.diverging.sum() == 0


def test_the_normal_about_the_mode_does_not_and_recentring_brings_it_nearer():
    plain, recentred = (
        sample(Laplace(**START, tune_prior=False, temperature=1.0, recentre=x), 800)[0] for x in (False, True)
    )
    (slope, _), _ = grid_moments()
    assert not agrees(plain, *grid_moments())
    assert abs(recentred[..., 0].mean() - slope) < 0.7 * abs(plain[..., 0].mean() - slope)


@pytest.mark.parametrize(("last_layer", "step"), [(True, 0.3), (False, 0.5)])
def test_sgld_agrees_with_the_grid_up_to_its_step_size(last_layer, step):
    guide = SGLD(
        **START,
        chains=16,
        warmup=100,
        samples=60,
        thin=10,
        step_size=step,
        kept=1000,
        last_layer=last_layer,
        sampling_batch_size=4,
    )
    draws, _ = sample(guide, 1000)
    allowance = 0.1  # minibatch noise heats the chain a little
    assert agrees(draws, *grid_moments(), allowance)
    assert not agrees(draws, *grid_moments(temperature=0.5), allowance)  # noise without its factor of two
    assert not agrees(draws, *grid_moments(likelihood_weight=0.5), allowance)  # minibatches not scaled up


@pytest.mark.parametrize("last_layer", [True, False])
def test_sgld_starts_its_chains_apart_so_that_r_hat_sees_them_stand_still(last_layer):
    _, info = fitted(quick(SGLD, step_size=1e-4, warmup=0, chains=4, last_layer=last_layer))
    assert info.traces[:, 0, 1].std() > 100 * info.traces[..., 1].std(1).max()


@pytest.mark.parametrize(
    ("samples", "chains", "draws", "positions"), [(10, 2, 4, [4, 9]), (3, 2, 100, [0, 1, 2]), (10, 4, 2, [9])]
)
def test_kept_draws_are_spread_over_the_chain(samples, chains, draws, positions):
    assert kept_positions(samples, chains, draws) == positions
