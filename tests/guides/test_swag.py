import torch

from pyroset.guides import SWAG
from pyroset.guides.swag import normal_draws
from tests.guides.tiny import fitted, quick, z_scores


def test_the_covariance_is_the_mean_of_the_iterates_own_and_its_diagonal():
    iterates = torch.randn(6, 1) * torch.tensor([1.0, -2.0, 0.5]) + 0.3 * torch.randn(6, 3) + 4
    deviations, full = normal_draws(iterates, 20_000) - iterates.mean(0), iterates.T.cov()
    products = deviations[:, :, None] * deviations[:, None]
    assert z_scores(products, (full + full.diag().diag()) / 2).max() < 4
    assert z_scores(products, full).max() > 10


def test_it_has_a_spread_on_less_data_than_a_batch_and_keeps_few_networks():
    posterior, _ = fitted(quick(SWAG, min_steps=300, kept=5))
    assert posterior.draws == 5
    assert all(layer.weight.std(0).median() > 0.005 for layer in posterior.layers)
