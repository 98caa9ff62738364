"""One battery that every score in `CONTRACT` passes, and then each one's own definition."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load, save
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import pyroset
from pyroset.base.torch_state import seeded
from pyroset.guides import MAP, Dropout
from pyroset.legacy.models import ClassMean
from pyroset.model.scores import VIEW_SCORES
from pyroset.model.scores.base import KINDS, meaning_of
from pyroset.model.scores.class_family import ClassFamily
from pyroset.model.scores.features import Features, Space
from pyroset.model.scores.gaussian_process import GaussianProcess, LikeNegatives
from pyroset.model.scores.mahalanobis import Mahalanobis
from pyroset.model.scores.neighbours import Neighbours, PlainNeighbour
from pyroset.model.scores.one_class_svm import OneClassSVM
from pyroset.predictive.metrics import auroc
from tests.synthetic import blobs

NEW = torch.from_numpy(blobs(30, seed=1, width=20)[0])
CONTRACT = [*VIEW_SCORES, PlainNeighbour, OneClassSVM, ClassMean, ClassFamily]


def fitted(kind, points, labels, negatives, *, are_directions=True):
    """The score, and a function from points to what it reads."""
    with seeded(0):
        space = Space.fit(points, labels, points, negatives, are_directions=are_directions)
        return kind.fit(space.features_of_bank(points), labels), lambda new: Features(new, space)


@pytest.fixture(params=[(kind, x) for kind in CONTRACT for x in (True, False)], ids=lambda x: f"{x[0].__name__}-{x[1]}")
def score(request):
    """As a function of points, on classes of which one is missing, with `strange` negatives."""
    (kind, are_directions), (points, labels) = request.param, map(torch.from_numpy, blobs(150, width=20))
    scale = F.normalize if are_directions else torch.clone
    module, read = fitted(kind, scale(points), 2 * labels, scale(strange(2)), are_directions=are_directions)
    return SimpleNamespace(module=module, of=lambda new, module=module: module(read(scale(new))))


def strange(seed):
    return torch.from_numpy(blobs(30, seed, width=20, classes=1)[0]).roll(7, 1)


def test_every_score_rises_with_unknown(score):
    assert auroc(score.of(NEW).numpy(), score.of(strange(3)).numpy()) > 0.9


def test_every_score_gives_an_image_one_number_in_any_batch(score):
    assert score.of(NEW).shape == (30,)
    torch.testing.assert_close(torch.cat([score.of(x) for x in NEW.flip(0).split(7)]).flip(0), score.of(NEW))


def test_every_score_is_finite_on_blank_and_on_huge_features(score):
    assert score.of(torch.cat([0 * NEW, 1e6 * NEW])).isfinite().all()


def test_every_score_is_its_tensors(score):
    again = KINDS[type(score.module).__name__](**load(save(score.module.state_dict())))
    assert torch.equal(score.of(NEW, again), score.of(NEW))
    assert meaning_of(f"some view: {again.name}").endswith(".")


def test_every_score_traces_for_any_batch_size(score):
    class Traced(torch.nn.Module):
        def forward(self, points):
            return score.of(points)

    graph = torch.export.export(Traced(), (NEW[:5],), dynamic_shapes=({0: torch.export.Dim("images")},)).module()
    torch.testing.assert_close(graph(NEW), score.of(NEW))


@pytest.mark.parametrize("kind", VIEW_SCORES)
@pytest.mark.parametrize("n_bank", [0, 1, 40])
def test_every_view_score_takes_one_class_and_any_bank_or_declines(kind, n_bank):
    points, labels = torch.from_numpy(blobs(40, width=20, classes=1)[0]), torch.zeros(40, dtype=torch.int64)
    space = Space.fit(points, labels, points[:n_bank], points[:0], are_directions=False)
    module = kind.fit(space.features_of_bank(points[:n_bank]), labels[:n_bank])
    assert module is None or module(Features(NEW, space)).isfinite().all()


def problem(count, width):
    random, labels = np.random.default_rng(0), 2 * (np.arange(count + 20) % 3)  # a fold may lack classes
    points = random.normal(size=(count + 20, width)) @ random.normal(size=(width, width)) + 3 * labels[:, None]
    points, labels = torch.tensor(points).float(), torch.tensor(labels)
    return points[20:], labels[20:], points[:20]


def inverse_covariance(points, labels, shrinkage):
    points = points.double().numpy()
    means = np.stack([points[labels == k].mean(0) for k in (0, 2, 4)])
    covariance = np.cov((points - means[labels // 2]).T, bias=True)
    return means, np.linalg.inv(covariance + shrinkage * covariance.diagonal().mean() * np.eye(len(covariance)))


@pytest.mark.parametrize(("count", "width", "max_axes"), [(300, 5, 512), (15, 40, 512), (15, 40, 20)])
def test_mahalanobis_is_over_all_dimensions_even_if_few_axes_are_kept(count, width, max_axes, monkeypatch):
    monkeypatch.setattr("pyroset.model.scores.features._MAX_AXES", max_axes)
    points, labels, new = problem(count, width)
    score, read = fitted(Mahalanobis, points, labels, new[:0], are_directions=False)
    means, inverse = inverse_covariance(points, labels, 0.1)
    expected = cdist(new, means, "mahalanobis", VI=inverse).min(1)
    np.testing.assert_allclose(score(read(new)) * width**0.5, expected, rtol=2e-3)


def test_the_other_scores_are_those_of_their_definitions():
    points, labels, new = problem(90, 6)
    means, inverse = inverse_covariance(points, labels, 3)
    means, bank, queries, negatives = (
        (np.asarray(x) - points.mean(0).numpy()) @ np.linalg.cholesky(inverse)
        for x in (means, points, new, new[:4] + 1)
    )
    nearest = np.sort(cdist(queries, bank, "cosine"))[:, :3].mean(1)
    process = GaussianProcessRegressor(RBF(bank.var(0).sum() ** 0.5), alpha=0.03, optimizer=None)
    predicted = process.fit(np.r_[bank, negatives], np.eye(4)[np.r_[labels // 2, [3] * 4]]).predict(queries)
    gamma = 1 / np.sort(np.sort(cdist(bank, bank, "sqeuclidean"))[:, 1])[44]
    expected = {
        ClassMean: np.log(0.01 + cdist(queries, means, "cosine").min(1)),
        Neighbours: np.log(0.01 + nearest),
        GaussianProcess: -predicted[:, :3].max(1),
        LikeNegatives: predicted[:, 3],
        OneClassSVM: -np.log(svm.OneClassSVM(gamma=gamma, nu=0.1).fit(bank).score_samples(queries)),
        PlainNeighbour: -100 * F.cosine_similarity(new[:, None], points, dim=2).amax(1),
    }
    for kind, values in expected.items():
        score, read = fitted(kind, points, labels, new[:4] + 1)
        np.testing.assert_allclose(score(read(new)), values, rtol=1e-4, atol=3e-3, err_msg=kind.__name__)


@pytest.mark.usefixtures("quiet")
def test_far_clusters_behind_and_between_two_classes_are_rejected_among_two_features():
    random, labels = np.random.default_rng(0), np.arange(1200) // 600
    known = random.normal(0, 0.6, (1200, 2)) + np.array([[-1.6, 0], [1.6, 0]])[labels]
    model = pyroset.fit(known, labels, encoder="none", guide=MAP(min_steps=100), device="cpu")
    for centre in ((-4.6, -3.4), (0, 3.6)):
        assert (model.predict(random.normal(centre, 0.4, (200, 2))).label == "unknown").mean() > 0.9
    assert (model.predict(np.array([[-4.8, 0.0], [4.8, 0.0]])).probs[:, -1] > 0.5).all()


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize(("width", "classes"), [(6, 1), (6, 3), (40, 3)])
def test_the_unknown_score_grows_without_bound_even_under_heavy_dropout(width, classes):
    features, labels = blobs(90, width=width, classes=classes)
    model = pyroset.fit(features, labels, encoder="none", guide=Dropout(min_steps=30, hidden_rate=0.9))
    scores = model.predict(features[:1] * np.array([[10], [100], [1000]], "f4")).unknown_score
    assert scores[2] > 5 * scores[1] > 25 * scores[0] > 0


@pytest.mark.usefixtures("quiet")
def test_a_model_of_very_many_classes_is_small_and_comes_back_as_it_was(tmp_path):
    random, labels = np.random.default_rng(0), np.arange(2600) % 520
    centres = random.normal(size=(520, 24))
    features = centres[labels] + 0.2 * random.normal(size=(2600, 24))
    model = pyroset.fit(features, labels, encoder="none", guide=Dropout(min_steps=100, learning_rate=0.02))
    model.save(path := tmp_path / "model")
    assert path.stat().st_size < 1.2e6
    prediction = pyroset.load(path).predict(new := np.r_[centres, random.normal(size=(50, 24))])
    np.testing.assert_array_equal(prediction.probs, model.predict(new).probs)
    assert (prediction.class_index == np.r_[np.arange(520), [-1] * 50]).mean() > 0.97
