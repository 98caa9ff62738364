import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pyroset
from pyroset.predictive.calibration import Calibration
from tests.synthetic import bars, speckles

pytestmark = pytest.mark.usefixtures("quiet")
QUICK = {"encoder": "none", "guide": "map", "draws": 2, "options": {"guide.min_steps": 40, "guide.learning_rate": 0.01}}


def overlapping(count, seed):
    """Four classes, of which a third of the rows are nearer to another's mean."""
    labels = np.arange(count) % 4
    return np.random.default_rng(seed).normal(size=(count, 6)) + 1.5 * np.eye(6)[labels], labels.astype(str)


def covered(prediction, labels):
    return np.array([y in x for x, y in zip(prediction.label_set, labels, strict=True)])[prediction.class_index >= 0]


@pytest.fixture(scope="module")
def cross_fitted():
    return pyroset.fit(*overlapping(200, 0), reject_rate=0.1, **QUICK)


@pytest.mark.parametrize("method", ["cross-fitted", "exact"])
def test_the_coverage_holds_over_seeds_where_the_label_alone_falls_short(method):
    shares, sizes, n_seeds = [], [], 8
    for seed in range(n_seeds):
        validation = overlapping(200, 200 + seed) if method == "exact" else None
        model = pyroset.fit(*overlapping(200, seed), validation=validation, reject_rate=0.1, seed=seed, **QUICK)
        assert model.calibration["method"] == method
        features, labels = overlapping(2000, 100 + seed)
        prediction = model.predict(features, coverage=0.9)
        assert (prediction.label == labels).mean() < 0.75
        shares.append(covered(prediction, labels).mean())
        sizes.append(np.mean([len(x) for x in prediction.label_set if x]))
    standard_error = np.sqrt(0.9 * 0.1 / 180 / n_seeds)
    assert 0.9 - 2.5 * standard_error < np.mean(shares) < 0.95
    assert np.mean(sizes) < 2.6


def test_only_accepted_images_calibrate():
    """The rejected ones are the surest here, so counting them would raise the bar."""
    scores = torch.arange(99, dtype=torch.float64)
    calibration = Calibration(scores).with_labels(
        scores, scores[:, None], torch.zeros(99, dtype=int), is_of_class_head=False
    )
    assert calibration.at(0.01, 0.9).least_support == 9
    assert calibration.at(0.5, 0.9).least_support == 4


@given(st.floats(0.5, 0.98), st.floats(0.5, 0.98))
def test_a_set_is_the_likeliest_classes_and_grows_with_the_coverage(cross_fitted, a, b):
    features = np.concatenate([overlapping(40, 1)[0], np.full((2, 6), 30.0)])
    small, large = (cross_fitted.predict(features, coverage=x) for x in sorted([a, b]))
    assert np.array_equal(small.probs, cross_fitted.predict(features).probs)
    assert small.label_set[-1] == large.label_set[-1] == []
    for few, many, probs, label in zip(small.label_set, large.label_set, small.known_probs, small.label, strict=True):
        assert many == [cross_fitted.classes[x] for x in np.argsort(-probs)[: len(many)]]
        assert few == many[: len(few)]
        assert few[:1] == ([] if label == "unknown" else [label])


def test_sets_survive_saving_and_follow_a_labelled_calibration(cross_fitted, tmp_path):
    features, labels = overlapping(3000, 2)
    cross_fitted.save(tmp_path / "model.safetensors")
    before = cross_fitted.predict(features, coverage=0.9)
    assert (
        pyroset.load(tmp_path / "model.safetensors")
        .predict(features, coverage=0.9)
        .to_frame()
        .equals(before.to_frame())
    )
    blurred = features + np.random.default_rng(0).normal(size=features.shape)
    labelled = cross_fitted.calibrate(blurred[:1000], labels[:1000])
    assert 0.87 < covered(labelled.predict(blurred[1000:], coverage=0.9), labels[1000:]).mean() < 0.93
    with pytest.raises(pyroset.PyrosetError, match="only once it is calibrated on labelled images"):
        cross_fitted.calibrate(blurred[:1000]).predict(blurred[1000:], coverage=0.9)


def test_no_images_give_no_sets(cross_fitted):
    assert cross_fitted.predict(np.zeros((0, 6)), coverage=0.9).label_set.shape == (0,)


@pytest.mark.parametrize(
    ("coverage", "message"), [(95, "between 0 and 1"), (True, "between 0 and 1"), (0.999, "needs 999 accepted")]
)
def test_a_coverage_that_cannot_be_honoured_is_refused(cross_fitted, coverage, message):
    with pytest.raises(pyroset.PyrosetError, match=message):
        cross_fitted.predict(np.zeros((1, 6)), coverage=coverage)


def test_a_model_of_format_1_gives_sets_once_calibrated():
    folder = Path(__file__).parents[1] / "released" / "format-1"
    model = pyroset.load(folder / "runs" / "features")
    with np.load(folder / "data" / "features.npz") as data:
        features, labels = (data[key] for key in sorted(data, key=lambda key: -data[key].ndim))
    with pytest.raises(pyroset.PyrosetError, match="once it is calibrated on labelled images"):
        model.predict(features, coverage=0.8)
    assert any(model.calibrate(features, labels).predict(features, coverage=0.8).label_set)


@pytest.mark.parametrize("run", ["robust_run", "paper_run"])
def test_the_command_adds_a_last_column_and_replaces_its_own_table(cli, run, request, tmp_path):
    run, images = request.getfixturevalue(run), np.concatenate([bars(5, seed=3)[0], speckles(2, seed=3)])
    np.save(path := tmp_path / "new.npy", images)
    (bad := tmp_path / "bad.png").write_text("not a picture")
    expected = pyroset.load(run).predict(images, coverage=0.9).label_set.tolist()
    assert [] in expected
    rows = list(csv.DictReader(io.StringIO(cli("predict", run, bad, path, "--coverage", 0.9).stdout)))
    assert list(rows[0])[-2:] == ["error", "label_set"]
    assert [json.loads(row["label_set"] or "null") for row in rows] == [None, *expected]
    for _ in range(2):
        cli("predict", run, path, "--coverage", 0.9, "--out", out := tmp_path / "out.json")
    assert [row["label_set"] for row in json.loads(out.read_text())] == expected
    assert not cli("predict", run, path, "--coverage", 0.9999, code=1).stdout
