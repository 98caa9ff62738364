"""The Python contract, and the promises that make a number repeatable."""

import random
import subprocess
import sys

import numpy as np
import pyro
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits

import pyroset
from pyroset import PyrosetError, PyrosetWarning
from pyroset.guides import MAP, Dropout
from pyroset.predictive.metrics import auroc
from tests.synthetic import bars, blobs, speckles

pytestmark = pytest.mark.usefixtures("quiet")
QUICK = Dropout(min_steps=60)
IMAGES = np.concatenate([bars(40, seed=5)[0], speckles(20, seed=5)])


@pytest.fixture(scope="module", params=["robust_run", "paper_run"])
def run(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def either(run):
    return pyroset.load(run, device="cpu")


def test_prediction_has_every_field(either):
    prediction = either.predict(IMAGES)
    assert either.classes == ["across", "down", "slant"]
    assert prediction.probs.shape == (60, 4)
    assert prediction.known_probs.shape == (60, 3)
    for name in ("label", "class_index", "unknown_score", "p_value", "entropy", "mutual_information", "mc_error"):
        assert getattr(prediction, name).shape == (60,)
    assert (prediction.label[:40] == bars(40, seed=5)[1]).mean() > 0.8
    assert (prediction.label[40:] == "unknown").mean() > 0.8
    assert (np.isin(prediction.verdict, ["unknown", "unfamiliar"]) == (prediction.class_index == -1)).all()


@given(rows=st.lists(st.integers(0, 59), min_size=1, max_size=70))
def test_an_image_gets_the_same_answer_in_any_batch(either, rows):
    np.testing.assert_allclose(either.predict(IMAGES[rows]).probs, either.predict(IMAGES).probs[rows], atol=1e-5)


def test_chunking_does_not_change_the_answer(either, monkeypatch):
    whole = either.predict(IMAGES)
    monkeypatch.setattr("pyroset.base.devices._CPU_WORKING_BYTES", 200_000)
    assert either.batch_size < 20
    np.testing.assert_allclose(either.predict(IMAGES).probs, whole.probs, atol=1e-5)


def test_a_new_process_gives_the_same_answer(either, tmp_path):
    either.save(tmp_path / "model.safetensors")
    np.save(tmp_path / "images.npy", IMAGES)
    code = "np.save('probs.npy', pyroset.load('model.safetensors').predict(np.load('images.npy')).probs)"
    subprocess.run([sys.executable, "-c", f"import numpy as np, pyroset; {code}"], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "probs.npy"), either.predict(IMAGES).probs, atol=1e-4)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x / 255,
        lambda x: torch.tensor(x)[:, None].float() / 255,
        lambda x: np.repeat(x[..., None], 3, 3),
        lambda x: [Image.fromarray(image) for image in x],
        list,
    ],
)
def test_every_form_of_input_gives_the_same_answer(model, form):
    np.testing.assert_allclose(model.predict(form(IMAGES)).probs, model.predict(IMAGES).probs, atol=1e-6)


@pytest.mark.parametrize("empty", [[], IMAGES[:0]])
def test_an_empty_batch_gives_an_empty_result(model, empty):
    assert model.predict(empty).probs.shape == (0, 4)
    assert model.suggest(empty).shape == (0,)


def test_the_rate_changes_labels_and_nothing_else(model):
    strict, lax = (model.predict(IMAGES, reject_rate=rate) for rate in (0.6, 0.02))
    assert (strict.class_index == -1).sum() > (lax.class_index == -1).sum()
    np.testing.assert_array_equal(strict.probs, lax.probs)
    np.testing.assert_array_equal(strict.class_index == -1, strict.p_value <= 0.6)
    with pytest.raises(PyrosetError, match="needs 9,999 calibration images"):
        model.predict(IMAGES, reject_rate=1e-4)


def test_predict_warns_when_far_too_much_is_rejected(model):
    with pytest.warns(PyrosetWarning, match="inverted"):
        model.predict(255 - IMAGES)


def test_the_seed_alone_decides_the_model_and_nothing_global_changes(tmp_path, monkeypatch):
    images, labels = bars(45, size=8)

    def state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    def fitted(seed, name):
        monkeypatch.setenv("PYROSET_CACHE", str(tmp_path / name))  # so that the encoder is really trained again
        torch.rand(3)
        before = state()
        pyroset.fit(images, labels, guide=QUICK, seed=seed, device="cpu").save(tmp_path / f"{name}.safetensors")
        loaded = pyroset.load(tmp_path / f"{name}.safetensors")
        assert state() == before
        assert not list(pyro.get_param_store().keys())
        return loaded

    first = fitted(1, "first")
    probs = first.predict(images).probs
    assert not np.allclose(fitted(2, "other").predict(images).probs, probs)
    fitted(1, "again")
    assert (tmp_path / "again.safetensors").read_bytes() == (tmp_path / "first.safetensors").read_bytes()
    np.testing.assert_array_equal(first.predict(images).probs, probs)


def test_quality_floor_on_real_digits_with_no_negatives():
    digits = load_digits()
    images, known, tested = digits.images / 16, digits.target < 6, np.arange(len(digits.target)) % 4 == 0
    model = pyroset.fit(images[known & ~tested], digits.target[known & ~tested])
    inside, outside = model.predict(images[known & tested]), model.predict(images[~known])
    assert (inside.known_probs.argmax(1) == digits.target[known & tested]).mean() > 0.97
    assert (inside.class_index == -1).mean() < 0.06
    assert auroc(inside.unknown_score, outside.unknown_score) > 0.95


def test_one_class_is_novelty_detection():
    images, labels = bars(600, size=8, classes=("across",))
    model = pyroset.fit(images, labels, guide=QUICK, reject_rate=0.1)
    assert (model.predict(bars(100, 1, 8, ("across",))[0]).label == "across").mean() > 0.7
    assert (model.predict(speckles(50, size=8)).label == "unknown").mean() > 0.9


def test_labelled_negatives_help_on_their_own_kind():
    features, labels = blobs(900)
    # Inside the first class's cloud, where no distance can see them, but for one coordinate.
    near = blobs(900, seed=1)[0][::3] * [1, 0.3, 0.3, 0.3, 0.3, 0.3] + [0, 0, 0, 0, 0, 1.8]

    def separation(**negatives):
        model = pyroset.fit(features, labels, encoder="none", guide=QUICK, **negatives)
        return auroc(model.predict(blobs(300, seed=2)[0]).unknown_score, model.predict(near[100:]).unknown_score)

    assert separation(unknown=near[:100]) > max(0.9, separation() + 0.2)


def test_suggest_offers_doubtful_images_and_no_near_copies(model):
    known = bars(200, seed=7)[0]
    doubt = model.predict(known).entropy
    pool = np.concatenate([known, np.repeat(known[[doubt.argmax()]], 60, 0) ^ np.eye(12, dtype=np.uint8)])
    picks = model.suggest(pool, count=10)
    assert len(set(picks.tolist())) == 10
    assert (picks >= 200).sum() <= 1
    assert (model.suggest(np.concatenate([known, speckles(5)]), count=10) >= 200).any()
    assert model.predict(pool[picks]).entropy.mean() > 1.2 * doubt.mean()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recipe": "paper"}, "needs negatives"),
        ({"recipe": "best"}, "robust or paper"),
        ({"guide": "adam"}, "guide must be one of"),
        ({"encoder": "resnet"}, "timm:NAME"),
        ({"encoder": "auto"}, "encoder 'none' for features"),
        ({"device": "tpu"}, "device must be"),
        ({"draws": 0}, "draws must be"),
        ({"reject_rate": 0.001}, "needs 999 calibration images"),
        ({"labels": [0, 1]}, "60 images but 2 labels"),
        ({"images": np.full((60, 6), np.nan)}, "NaN"),
        ({"guide": MAP(learning_rate=1e30), "recipe": "paper", "unknown": blobs(9, 1)[0]}, "not finite"),
    ],
)
def test_bad_arguments_name_their_cause(change, message):
    features, labels = blobs(60)
    with pytest.raises(PyrosetError, match=message):
        pyroset.fit(**{"images": features, "labels": labels, "encoder": "none"} | change)
