import pytest
import torch

from pyroset.base.torch_state import seeded
from pyroset.encoders.scaler import Scaler


def test_a_column_that_seldom_moves_is_not_blown_up_and_the_others_keep_their_units():
    with seeded(0):
        dense, sparse = torch.randn(500, 2) * torch.tensor([1e-3, 1e4]), 1.0 * (torch.rand(500, 3) < 0.2)
    scaler = Scaler.fit(torch.cat([dense, sparse, torch.zeros(500, 1)], 1), share_unit=False)
    assert scaler.scale[:2].tolist() == pytest.approx([1e-3, 1e4], rel=0.1)
    assert 1 < scaler(torch.tensor([0, 0, 0, 0, 0, 1.0]))[-1] < 3


def test_later_features_together_weigh_no_more_than_the_favoured_ones():
    features = torch.randn(500, 8, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 9)
    scaler = Scaler.fit(features, share_unit=False)
    variances = scaler.favouring(2)(features).var(0, correction=0)
    torch.testing.assert_close(variances, torch.tensor([1, 1, *[1 / 3] * 6]))
    assert torch.equal(scaler.favouring(6).scale, scaler.scale)
