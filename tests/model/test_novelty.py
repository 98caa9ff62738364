import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import pyroset
from pyroset.base.torch_state import seeded
from pyroset.guides import MAP, Dropout
from pyroset.model import spaces
from pyroset.model.spaces import Labelled, Neighbours, Space
from tests.synthetic import blobs


def problem(count, width):
    random, labels = np.random.default_rng(0), 2 * (np.arange(count + 20) % 3)  # a fold may lack classes
    points = random.normal(size=(count + 20, width)) @ random.normal(size=(width, width)) + 3 * labels[:, None]
    points, labels = torch.tensor(points).float(), torch.tensor(labels)
    return Labelled(points[20:], labels[20:]), points[:20]


def inverse_covariance(known, shrinkage):
    points = known.points.double().numpy()
    means = np.stack([points[known.labels == k].mean(0) for k in (0, 2, 4)])
    covariance = np.cov((points - means[known.labels // 2]).T, bias=True)
    return means, np.linalg.inv(covariance + shrinkage * covariance.diagonal().mean() * np.eye(len(covariance)))


@pytest.mark.parametrize(("count", "width", "max_axes"), [(300, 5, 512), (15, 40, 512), (15, 40, 20)])
def test_mahalanobis_is_over_all_dimensions_even_if_few_axes_are_kept(count, width, max_axes, monkeypatch):
    monkeypatch.setattr(spaces, "_MAX_AXES", max_axes)
    known, new = problem(count, width)
    with seeded(0):
        found = Space.fit(known, known, new[:0])(new, by_angle=False)[spaces.MAHALANOBIS]
    means, inverse = inverse_covariance(known, 0.1)
    np.testing.assert_allclose(found * width**0.5, cdist(new, means, "mahalanobis", VI=inverse).min(1), rtol=2e-3)


def test_the_other_scores_are_those_of_their_definitions():
    known, new = problem(90, 6)
    negatives = new[:4] + 1
    found = Space.fit(known, known, negatives)(new, by_angle=True)
    means, inverse = inverse_covariance(known, 3)
    means, bank, queries, negatives = (
        (np.asarray(x) - known.points.mean(0).numpy()) @ np.linalg.cholesky(inverse)
        for x in (means, known.points, new, negatives)
    )
    nearest = np.sort(cdist(queries, bank, "cosine"))[:, :3].mean(1)
    process = GaussianProcessRegressor(RBF(bank.var(0).sum() ** 0.5), alpha=0.03, optimizer=None)
    predicted = process.fit(np.r_[bank, negatives], np.eye(4)[np.r_[known.labels // 2, [3] * 4]]).predict(queries)
    expected = {
        spaces.CLASS_MEAN: np.log(0.01 + cdist(queries, means, "cosine").min(1)),
        spaces.NEIGHBOURS: np.log(0.01 + nearest),
        spaces.GAUSSIAN_PROCESS: -predicted[:, :3].max(1),
        spaces.LIKE_THE_NEGATIVES: predicted[:, 3],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=2e-3, err_msg=name)


def test_plain_neighbours_ignore_contrast():
    with seeded(0):
        bank, points = torch.rand(50, 6), torch.rand(20, 6)
        found = Neighbours.fit(bank, 6)(7 * points)
    torch.testing.assert_close(found, -F.cosine_similarity(points[:, None], bank, dim=2).amax(1))


@pytest.mark.usefixtures("quiet")
def test_far_clusters_behind_and_between_two_classes_are_rejected_among_two_features():
    random, labels = np.random.default_rng(0), np.arange(1200) // 600
    known = random.normal(0, 0.6, (1200, 2)) + np.array([[-1.6, 0], [1.6, 0]])[labels]
    fitted = pyroset.fit(known, labels, encoder="none", guide=MAP(min_steps=100), device="cpu")
    for centre in ((-4.6, -3.4), (0, 3.6)):
        assert (fitted.predict(random.normal(centre, 0.4, (200, 2))).label == "unknown").mean() > 0.9
    assert (fitted.predict(np.array([[-4.8, 0.0], [4.8, 0.0]])).probs[:, -1] > 0.5).all()


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize(("width", "classes"), [(6, 1), (6, 3), (40, 3)])
def test_the_unknown_score_grows_without_bound_even_under_heavy_dropout(width, classes):
    features, labels = blobs(90, width=width, classes=classes)
    fitted = pyroset.fit(features, labels, encoder="none", guide=Dropout(min_steps=30, hidden_rate=0.9))
    scores = fitted.predict(features[:1] * np.array([[10], [100], [1000]], "f4")).unknown_score
    assert scores[2] > 5 * scores[1] > 25 * scores[0] > 0


@pytest.mark.usefixtures("quiet")
def test_a_model_of_very_many_classes_is_small_and_comes_back_as_it_was(tmp_path):
    random, labels = np.random.default_rng(0), np.arange(2600) % 520
    centres = random.normal(size=(520, 24))
    features = centres[labels] + 0.2 * random.normal(size=(2600, 24))
    fitted = pyroset.fit(features, labels, encoder="none", guide=Dropout(min_steps=100, learning_rate=0.02))
    fitted.save(path := tmp_path / "model")
    assert path.stat().st_size < 1e6
    prediction = pyroset.load(path).predict(new := np.r_[centres, random.normal(size=(50, 24))])
    np.testing.assert_array_equal(prediction.probs, fitted.predict(new).probs)
    assert (prediction.class_index == np.r_[np.arange(520), [-1] * 50]).mean() > 0.97
