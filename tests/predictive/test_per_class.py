"""A reject rate for each class."""

import numpy as np
import pytest
import torch

import pyroset
from pyroset import PyrosetError, PyrosetWarning
from pyroset.predictive.calibration import Calibration
from tests.deploy.test_export import run
from tests.synthetic import QUICK_OPTIONS

QUICK = {"encoder": "none", "guide": "map", "draws": 2, "options": {"guide.min_steps": 60, "recipe.set_aside": False}}
SIZES = {"tight": 300, "loose": 160, "rare": 8}


def uneven(sizes, seed=0):
    """The second class is twice as wide as the others."""
    labels, random = np.repeat([0, 1, 2], sizes), np.random.default_rng(seed)
    features = random.normal(size=(len(labels), 6)) * np.array([1, 2, 1])[labels, None] + 12 * np.eye(6)[labels]
    return features.astype("f4"), np.array(list(SIZES))[labels]


@pytest.fixture(scope="module")
def per_class():
    with pytest.warns(PyrosetWarning, match=r"needs 19 calibration images for .* 5% of its own.*: 'rare' \(8\)$"):
        return pyroset.fit(*uneven(list(SIZES.values())), per_class=True, **QUICK)


def test_each_true_class_keeps_its_rate_although_the_class_head_errs():
    random, rates = torch.Generator().manual_seed(0), []

    def draw(truth):
        logits = torch.randn(len(truth), 3, generator=random).double() + 1.5 * torch.eye(3)[truth]
        return torch.randn(len(truth), generator=random).double() + 4.0 * truth, logits.softmax(1)

    truth, new = torch.arange(3).repeat(19), torch.arange(3).repeat(100)
    for _ in range(300):
        scores, probs = draw(truth)
        rule = Calibration.of(scores, 0.1).with_labels(scores, probs, truth, is_of_class_head=True).by_class(truth, 3)
        rates.append(
            (rule.decide((x := draw(new))[0], x[0].sigmoid(), x[1])["class_index"] < 0).view(-1, 3).double().mean(0)
        )
    assert (torch.stack(rates).mean(0) < 0.11).all()
    assert torch.stack(rates).mean(0)[2] > 0.07  # and is not merely accepted


@pytest.mark.usefixtures("quiet")
def test_a_wide_class_no_longer_bears_the_rejections(per_class):
    new, labels = uneven([1000, 1000, 0], seed=1)
    overall = pyroset.fit(*uneven(list(SIZES.values())), reject_rate=0.05, **QUICK)
    before, after = (model.predict(new).label == "unknown" for model in (overall, per_class))
    assert before[labels == "loose"].mean() > 0.1 > after[labels == "loose"].mean()
    assert 0.01 < after[labels == "tight"].mean() < 0.09
    assert per_class.calibration["own_rate"] == ["loose", "tight"]
    assert (per_class.predict(new[:50] - 30).label == "unknown").all()


@pytest.mark.usefixtures("quiet")
def test_under_cross_fitting_a_class_that_is_mistaken_for_another_keeps_its_rate():
    rates = []
    for random in map(np.random.default_rng, range(3)):
        means = 0.7 * random.normal(size=(4, 64))
        means[3] = 0.75 * means[0] + 0.25 * means[3]
        labels = np.repeat(range(4), [200, 200, 200, 1100])
        features = means[labels] + np.where(labels == 3, 1.2, 1)[:, None] * random.normal(size=(len(labels), 64))
        model = pyroset.fit(features[:700], labels[:700], per_class=True, reject_rate=0.05, **QUICK)
        rates.append((model.predict(features[700:]).label == "unknown").mean())
    assert np.mean(rates) < 0.07


def test_the_file_and_onnx_decide_alike(per_class, tmp_path, quiet):
    new = 1.2 * uneven([40, 40, 40], seed=2)[0]
    per_class.save(tmp_path / "model.safetensors")
    assert np.array_equal(
        pyroset.load(tmp_path / "model.safetensors").predict(new).p_value, per_class.predict(new).p_value
    )
    per_class.export(tmp_path / "model.onnx")
    found = run(tmp_path / "model.onnx", new.astype("f8") if per_class.input_scale.unit else new)
    assert found["label"].tolist() == per_class.predict(new).label.tolist()
    assert "unknown" in found["label"]


def test_calibrating_keeps_the_rule_and_needs_labels(per_class):
    field, labels = uneven([40, 40, 40], seed=3)
    assert per_class.calibrate(field, labels).calibration["own_rate"] == sorted(SIZES)
    with pytest.raises(PyrosetError, match="every image needs its label"):
        per_class.calibrate(field)


def test_what_cannot_keep_it_is_refused(per_class):
    with pytest.raises(PyrosetError, match="needs 199 calibration images and one class has"):
        per_class.predict(uneven([1, 1, 1])[0], reject_rate=0.005)
    with pytest.raises(PyrosetError, match="leave per_class out"):
        pyroset.compare(*uneven([30, 30, 30]), per_class=True, encoder="none")
    with pytest.raises(PyrosetError, match="True or False"):
        pyroset.fit(*uneven([30, 30, 30]), per_class="yes", **QUICK)


def test_the_command_and_a_refit_keep_it(cli, tmp_path, undrawn):
    np.savez(data := tmp_path / "data.npz", *uneven([100, 60, 40]))
    options = ["--encoder", "none", *QUICK_OPTIONS[:2], "--draws", 4]
    cli("fit", data, "--per-class", "--out", tmp_path / "first", *options)
    cli("fit", data, "--from", tmp_path / "first", "--out", tmp_path / "second")
    assert pyroset.load(tmp_path / "second").calibration["own_rate"] == sorted(SIZES)
    cli("fit", data, "--from", tmp_path / "first", "--out", tmp_path / "third", "--no-per-class")
    assert "own_rate" not in pyroset.load(tmp_path / "third").calibration


def test_each_images_own_threshold_is_where_it_is_rejected():
    random = torch.Generator().manual_seed(0)
    scores, support = (torch.randn(size, generator=random, dtype=torch.float64) for size in ((300,), (300, 3)))
    own = torch.stack([torch.linspace(-1, 3, 39), torch.linspace(-3, 0, 39), torch.full((39,), -torch.inf)]).double()
    rule = Calibration(scores.sort().values, 0.1, class_scores=own)
    rejected = rule.rejects(rule.p_values(3 * scores, support))
    assert torch.equal(rejected, 3 * scores > rule.threshold_for(support))
    assert not torch.equal(rejected, 3 * scores > rule.threshold)
