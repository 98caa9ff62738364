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
