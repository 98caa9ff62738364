"""What an unlabelled pool teaches the set head."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import logit

import pyroset
from pyroset import PyrosetWarning
from pyroset.analysis.explanation import Parts
from pyroset.guides.base import GUIDES
from pyroset.model.scores.like_the_pool import _NOISE, LikeThePool
from pyroset.predictive.metrics import separation
from pyroset.report.examples import _top_scores
from pyroset.runs.writing import _score_weights
from tests.deploy.test_export import run
from tests.guides.tiny import quick

MEANS = np.eye(6, 40) * [[6], [6], [6], [3.5], [20], [3.5]] + np.eye(6, 40)[[0]] * [[0], [0], [0], [6], [0], [6]]
LOOK_ALIKE, STRANGER, OTHER_LOOK_ALIKE = 3, 4, 5
QUICK = {"encoder": "none", "guide": "map", "draws": 2, "reject_rate": 0.05, "options": {"guide.min_steps": 150}}


def draw(classes, count, seed):
    labels = np.resize(classes, count)
    return (MEANS[labels] + np.random.default_rng(seed).normal(size=(count, 40))).astype("f4")


def fit(pool, **changes):
    return pyroset.fit(draw([0, 1, 2], 300, 0), np.resize([0, 1, 2], 300), unlabeled=pool, **QUICK | changes)


def caught(model, kind):
    known, unknown = (model.predict(x).unknown_score for x in (draw([0, 1, 2], 900, 8), draw([kind], 300, 9)))
    return separation(known, np.ones(len(known), bool), unknown)["caught_at_5"]


POOL = draw([0, 1, 2, LOOK_ALIKE], 240, 1)


@pytest.fixture(scope="module")
def without():
    return fit(None)


@pytest.fixture(scope="module")
def taught():
    return fit(POOL)


@pytest.mark.usefixtures("quiet")
def test_it_catches_the_pools_look_alike_and_keeps_the_rate(without, taught):
    assert caught(taught, LOOK_ALIKE) > caught(without, LOOK_ALIKE) + 0.15
    assert caught(taught, STRANGER) == 1
    assert (taught.predict(draw([0, 1, 2], 3000, 2)).label == "unknown").mean() < 0.075
    assert (taught.predict(POOL[np.arange(240) % 4 < 3]).label == "unknown").mean() < 0.09
    assert 0.1 < taught.set_head.layers[0].share.item() < 0.4


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize("classes", [[0, 1, 2], [0, 1, 2, STRANGER]])
def test_a_pool_with_nothing_to_teach_does_no_harm(without, classes):
    assert caught(fit(draw(classes, 240, 1)), OTHER_LOOK_ALIKE) > caught(without, OTHER_LOOK_ALIKE) - 0.03


@pytest.mark.usefixtures("quiet")
def test_a_pool_of_known_images_leaves_p_unknown_as_it_was(without):
    odds = [
        logit(x.predict(draw([OTHER_LOOK_ALIKE], 300, 9)).probs[:, -1]) for x in (without, fit(draw([0, 1, 2], 240, 1)))
    ]
    assert abs(np.median(odds[1] - odds[0])) < 0.7


def from_visits(n_visits, size, seed):
    """Known images. Some visits are odder than others, and the seed alone sets them."""
    random, labels = np.random.default_rng(seed), np.resize([0, 1, 2], n_visits)
    light = 0.5 * random.normal(size=(n_visits, 40)) * random.lognormal(0, 0.3, (n_visits, 1))
    shots = 0.87 * np.random.default_rng([seed, size]).normal(size=(n_visits * size, 40))
    return (MEANS[labels] + light).repeat(size, 0) + shots, labels.repeat(size)


@pytest.mark.usefixtures("quiet")
def test_the_visits_of_a_pool_are_not_learnt_as_new_classes():
    def fitted(pool):
        return pyroset.fit(*from_visits(60, 5, 0), groups=np.arange(300) // 5, unlabeled=pool, **QUICK)

    without, rises = fitted(None), []
    for seed in range(1, 11):
        taught, later = fitted(from_visits(36, 5, seed)[0]), from_visits(36, 10, seed)[0]
        assert taught.neck.has_learnt_pool
        rises.append(np.diff([(x.predict(later).label == "unknown").mean() for x in (without, taught)]))
    assert np.mean(rises) < 0.015


@pytest.mark.usefixtures("quiet")
def test_a_pool_of_mostly_one_class_is_not_taken_for_another_camera(without):
    model = fit(draw([0, 0, 0, LOOK_ALIKE], 240, 1))
    assert caught(model, LOOK_ALIKE) > caught(without, LOOK_ALIKE) + 0.15


def test_near_copies_of_labelled_images_are_no_pool():
    with pytest.warns(PyrosetWarning, match="no readable image that is new"):
        assert not fit(draw([0, 1, 2], 300, 0) + 0.01).neck.has_learnt_pool


def test_an_empty_pool_is_refused():
    with pytest.raises(pyroset.PyrosetError, match="unlabeled holds no images"):
        fit(POOL[:0])


@pytest.mark.parametrize(("shift", "cause"), [(0.4, "told from the labelled ones"), (2, "hardly any")])
def test_another_camera_is_not_learnt(without, shift, cause):
    with pytest.warns(PyrosetWarning, match=f"{cause}.*another camera"):
        model = fit(draw([0, 1, 2], 240, 1) + shift * (np.arange(40) > 5))
    assert model.neck.score_names == without.neck.score_names


def test_an_image_of_the_pool_is_scored_as_if_it_were_left_out():
    random = torch.Generator().manual_seed(0)
    pool, known, targets = (torch.randn(*x, generator=random) for x in ((30, 8), (20, 8), (30, 1)))
    score = LikeThePool.regress(pool, known, targets)
    kernel = (-torch.cdist(score.points, score.points).square()).exp()
    others = torch.cat([targets[1:], torch.zeros(20, 1)])
    expected = kernel[0, 1:] @ torch.linalg.solve(kernel[1:, 1:] + _NOISE * torch.eye(49), others)
    torch.testing.assert_close(score.predictions(pool[:1])[0], expected, atol=1e-3, rtol=0)


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize("name", ["dropout", "meanfield", "laplace", "sgld"])
def test_each_kind_of_guide_learns_from_it(without, name):
    model = fit(draw([0, 1, 2, LOOK_ALIKE], 240, 2), set_guide=quick(GUIDES[name], min_steps=150), draws=20)
    assert caught(model, LOOK_ALIKE) > caught(without, LOOK_ALIKE) + 0.15
    assert (model.set_head.layers[0].share.std() > 0.001) == (name != "dropout")


@pytest.mark.usefixtures("quiet")
def test_the_file_onnx_and_any_batch_give_one_answer(taught, tmp_path):
    new = np.concatenate([POOL[:20], draw(range(6), 40, 3)])
    expected = taught.predict(new)
    taught.save(tmp_path / "model.safetensors")
    alone = [pyroset.load(tmp_path / "model.safetensors").predict(x[None]).unknown_score[0] for x in new[::10]]
    assert alone == pytest.approx(expected.unknown_score[::10], abs=1e-3)
    taught.export(tmp_path / "model.onnx")
    found = run(tmp_path / "model.onnx", new.astype("f8") if taught.input_scale.unit else new)
    assert found["label"].tolist() == expected.label.tolist()
    assert "share" in taught.to_arviz(new, ["0"] * 60, head="set").posterior


def test_a_refit_takes_a_pool_and_keeps_it_while_it_is_there(cli, tmp_path, undrawn):
    np.savez(data := tmp_path / "data.npz", draw([0, 1, 2], 150, 0), np.resize([0, 1, 2], 150))
    (pool := tmp_path / "pool").mkdir()
    np.save(pool / "new.npy", POOL)
    cli("fit", data, "--encoder", "none", "--guide", "map", "--option", "guide.min_steps=20", "--out", tmp_path / "0")
    cli("fit", "--from", tmp_path / "0", "--unlabeled", pool, "--out", tmp_path / "1")
    cli("fit", data, "--from", tmp_path / "1", "--out", tmp_path / "2")
    (pool / "new.npy").unlink()
    assert "is gone or empty" in cli("fit", data, "--from", tmp_path / "2", "--out", tmp_path / "3").stderr
    assert [pyroset.load(tmp_path / x).neck.has_learnt_pool for x in "0123"] == [False, True, True, False]


@pytest.mark.usefixtures("quiet")
def test_a_report_names_the_score_that_an_explanation_does(taught):
    prediction = taught.predict(draw([LOOK_ALIKE, STRANGER], 100, 4))
    results = SimpleNamespace(prediction=prediction, novelty_scores=prediction.novelty_scores)
    names, named = taught.neck.score_names, _top_scores(results, taught.neck.score_names, _score_weights(taught))
    largest = Parts.of(taught.set_head, taught.encoder.on_device(prediction.novelty_scores)).mean.argmax(1).cpu()
    assert named == {index: names[largest[index]] for index in named}
    assert Counter(index % 2 for index, name in named.items() if name == names[-1]).keys() == {0}  # the look-alikes
