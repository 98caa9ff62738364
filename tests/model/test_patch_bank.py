import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyroset.data.synthesis import with_flaws
from pyroset.encoders.base import cell_statistics, in_context
from pyroset.model.patch_bank import HeatScale, PatchBank
from pyroset.training.recipes.patch_scores import coreset


def test_a_distance_is_to_the_nearest_patch_that_is_not_hidden():
    torch.manual_seed(0)
    kept, patches, is_hidden = torch.randn(5000, 8).bfloat16(), torch.randn(2, 3, 4, 8), torch.rand(5000) < 0.7
    bank, all_pairs = PatchBank(kept, torch.tensor(0.0)), torch.cdist(patches, kept.float())
    torch.testing.assert_close(bank(patches), all_pairs.amin(3), atol=1e-4, rtol=0)
    torch.testing.assert_close(bank(patches, is_hidden), all_pairs[..., ~is_hidden].amin(3), atol=1e-4, rtol=0)


def test_a_coreset_keeps_the_rare_points_that_a_sample_loses():
    torch.manual_seed(0)
    points = torch.cat([0.1 * torch.randn(8000, 6), 3 * torch.randn(200, 6)])
    chosen = coreset(points, 700)
    assert len(set(chosen.tolist())) == 700
    assert set(range(8000, 8200)) <= set(chosen.tolist())
    assert torch.cdist(points, points[chosen]).amin(1).max() < 0.3


@given(st.integers(1, 1200), st.integers(1, 700))
def test_a_coreset_of_identical_points_repeats_no_index(n_points, count):
    assert len(set(coreset(torch.ones(n_points, 2), count).tolist())) == min(n_points, count)


def test_one_known_image_in_twenty_is_outlined():
    torch.manual_seed(0)
    shares = [
        (HeatScale.of(torch.rand(99, 4, 4))(torch.rand(200, 4, 4).numpy()).max((1, 2)) > 1).mean() for _ in range(100)
    ]
    assert np.mean(shares) == pytest.approx(0.05, abs=0.01)
    assert np.isfinite(HeatScale.of(torch.zeros(5, 2, 2))(np.ones((1, 2, 2)))).all()


@given(st.integers(8, 70), st.integers(8, 70), st.sampled_from([1, 3]))
def test_patches_of_cells_cover_the_last_pixel_and_are_bounded_in_number(height, width, channels):
    images = torch.zeros(1, channels, height, width)
    images[..., -1, -1] = 1
    assert cell_statistics(images)[0, -1, -1, 0] > 0
    assert in_context(torch.rand(1, 3 * height, 3 * width, 2))[0, ..., 0].numel() < 2300


def test_a_flaw_changes_one_small_place():
    torch.manual_seed(0)
    pixels = torch.randint(60, 200, (200, 64, 48, 3), dtype=torch.uint8)
    changed = ((with_flaws(pixels, (0.002, 0.05)).float() - pixels).abs().amax(3) > 10).float().mean((1, 2))
    assert 0 < changed.min() < changed.max() < 0.12
