import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import mahalanobis

import pyroset
from pyroset.base.torch_state import seeded
from pyroset.data.dataset import Dataset
from pyroset.data.images import Images
from pyroset.data.inputs import as_images
from pyroset.data.splits import split
from pyroset.guides import MAP
from pyroset.model.distances import ClassMahalanobis, NearestNeighbour
from pyroset.model.novelty import SCORE_OFFSETS
from pyroset.predictive.decision import unknown_score
from pyroset.predictive.marginal import marginalise
from pyroset.training.fitting import fit_heads, prepare_training_data
from pyroset.training.settings import Settings
from tests.synthetic import blobs


def test_mahalanobis_gives_the_distance_to_the_nearest_class():
    random = np.random.default_rng(0)
    groups = [random.normal(size=(5000, 3)) @ random.normal(size=(3, 3)) + shift for shift in (0, 6)]
    shapes = ClassMahalanobis.fit(torch.tensor(np.concatenate(groups)), torch.arange(10_000) // 5000, 2)
    pooled = sum(np.cov(group.T) for group in groups) / 2
    inverses = [np.linalg.inv(0.9 * np.cov(x.T) + 0.1 * pooled + 0.01 * pooled.trace() / 3 * np.eye(3)) for x in groups]
    points = random.normal(3, 4, (20, 3))
    slow = [
        min(mahalanobis(p, x.mean(0), inverse) for x, inverse in zip(groups, inverses, strict=True)) for p in points
    ]
    assert (shapes(torch.tensor(points).float()) * 3**0.5).tolist() == pytest.approx(slow, rel=0.01)


@given(scores=st.lists(st.floats(-3, 50), min_size=6, max_size=6), which=st.integers(0, 5))
def test_more_of_any_score_never_makes_an_image_look_known(model, scores, which):
    network, pair = model._model.network, torch.tensor([scores, scores])
    pair[1, which] = pair[0].max() + 1
    low, high = unknown_score(marginalise(network.set_head, network.neck.set_head_inputs(pair)).in_float64())
    assert high > low


def test_neighbours_give_the_cosine_distance_to_the_nearest_of_the_bank():
    with seeded(0):
        bank, points = torch.rand(50, 6), torch.rand(20, 6)
        found = NearestNeighbour.fit(bank, 6)(7 * points)
    nearest = F.cosine_similarity(points[:, None], bank, dim=2).amax(1)
    torch.testing.assert_close(found, (1.01 - nearest).log(), atol=1e-3, rtol=0)


def test_normal_scores_are_scaled_to_unit_spread_about_their_offset(model):
    neck = copy.deepcopy(model._model.network.neck)
    with seeded(0):
        raw = 5 + torch.arange(1.0, 7.0) * torch.randn(20_000, 6)
    neck.fit_standardisation(raw)
    spread, centre = torch.std_mean(neck.standardise(raw), 0)
    assert spread.tolist() == pytest.approx([1] * 6, abs=0.04)
    assert centre.tolist() == pytest.approx([SCORE_OFFSETS.get(name, 0) for name in neck.score_names], abs=0.04)


@pytest.mark.usefixtures("quiet")
def test_a_far_cluster_behind_a_class_is_rejected_among_two_features():
    """Odd points between the classes must not lift the threshold above it."""
    random, labels = np.random.default_rng(0), np.arange(1200) // 600
    known = random.normal(0, 0.6, (1200, 2)) + np.array([[-1.6, 0], [1.6, 0]])[labels]
    fitted = pyroset.fit(known, labels, encoder="none", guide=MAP(min_steps=100), device="cpu")
    assert (fitted.predict(random.normal((-4.6, -3.4), 0.4, (200, 2))).label == "unknown").mean() > 0.9


def test_a_stray_that_lifts_the_threshold_is_named():
    features, labels = blobs(400)
    splits = split(Dataset("", as_images(features).labelled(labels.astype(str))), 0, hold_out_test=False)
    strayed = replace(splits, calibration=Images.join([splits.calibration, as_images(1e3 + features[:1], "stray")]))
    settings = Settings.of(MAP(min_steps=100), encoder="none", reject_rate=0.025)
    data = prepare_training_data(splits, settings, torch.device("cpu"))
    fit_heads(data, splits, settings)  # a warning would be an error
    with pytest.warns(pyroset.PyrosetWarning, match=r"such as stray\[0\] look plainly unknown"):
        fit_heads(data, strayed, settings)
