import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from pyroset.analysis.localisation import pixel_metrics, regions


def test_the_metrics_are_those_of_their_definitions():
    random = np.random.default_rng(0)
    masks = ndimage.gaussian_filter(random.normal(size=(3, 40, 60)), (0, 2, 2)) > 0.17
    masks[0], maps = False, random.normal(size=masks.shape) + masks * np.linspace(0, 3, 60)
    found = pixel_metrics(maps, masks)
    assert found["pixel_auroc"] == pytest.approx(roc_auc_score(masks.ravel(), maps.ravel()), abs=1e-4)

    numbered = [ndimage.label(mask, np.ones((3, 3))) for mask in masks]
    flaws = [heat[x == n + 1] for heat, (x, count) in zip(maps, numbered, strict=True) for n in range(count)]
    levels = np.quantile(maps[~masks], 1 - np.linspace(0, 0.3, 3000))
    assert found["aupro"] == pytest.approx(np.mean([(x[:, None] > levels).mean() for x in flaws]), abs=1e-3)


def test_a_hairline_in_a_large_mask_counts_in_aupro_as_much_as_a_stain():
    heat, mask = np.zeros((1, 20, 20)), np.zeros((2000, 2000), bool)
    heat[0, :10], heat[0, :4], mask[:200, :200], mask[1501, 100:140] = 1, 2, True, True
    found = pixel_metrics(heat, [mask])
    assert found["aupro"] == pytest.approx(
        pixel_metrics(heat, [mask & (np.arange(2000) < 200)[:, None]])["aupro"] / 2, abs=1e-3
    )


def test_regions_join_at_corners_and_come_hottest_first():
    heat = np.array([[2, 0, 0, 0], [0, 1.5, 0, 3], [1, 0, 0, 0]])
    assert regions(heat, 40, 60, (0, 0)) == [(30, 20, 40, 40, 200, 3), (0, 0, 20, 40, 400, 2)]
    assert regions(heat / 3, 40, 60, (0, 0)) == []
