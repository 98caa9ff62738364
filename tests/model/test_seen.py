"""Images that a model was fitted on neither calibrate nor test it, whichever way it is opened."""

import io
import json
from itertools import cycle

import numpy as np
import pytest
from PIL import Image

import pyroset
from pyroset import PyrosetError, PyrosetWarning
from pyroset.runs.run import Run
from tests.synthetic import blobs

pytestmark = pytest.mark.usefixtures("quiet", "undrawn")
OPTIONS = "--encoder", "none", "--guide", "map", "--option", "guide.min_steps=40"


def hard(count, seed):
    """Classes that overlap, so that a model is better on its training images than on new ones."""
    features, labels = blobs(count, seed, width=40)
    return features - 3 * np.eye(40, dtype="f4")[labels], labels


TRAIN, TEST, NEW = hard(150, 0), hard(60, 1), hard(90, 2)
COPIES = TRAIN[0] + np.float32(0.01), TRAIN[1]


def joined(*parts):
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def saved(path, data):
    np.savez(path, x=data[0], y=data[1])
    return path


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    """Its test split holds 40 near-copies of training images."""
    folder, (features, labels) = tmp_path_factory.mktemp("seen"), joined(TEST, [x[:40] for x in COPIES])
    np.savez(folder / "data.npz", x_train=TRAIN[0], y_train=TRAIN[1], x_test=features, y_test=labels)
    cli("fit", folder / "data.npz", "--out", folder / "run", *OPTIONS)
    return folder / "run"


def test_near_copies_in_a_test_split_are_left_out_and_counted(cli, run):
    metrics = Run.open(run).metrics
    assert (metrics["known"]["images"], metrics["left_out"]) == (60, 40)
    assert metrics["known"]["accuracy"] == (pyroset.load(run).predict(TEST[0]).class_index == TEST[1]).mean()
    assert "Not counted: 40 " in cli("evaluate", run).stdout


@pytest.mark.parametrize("seen", [TRAIN, COPIES], ids=["training images", "near-copies"])
def test_in_python(run, seen):
    model = pyroset.load(run / "model.safetensors")
    for call in (model.calibrate, lambda *data: pyroset.evaluate(model, *data)):
        with pytest.raises(PyrosetError, match="fitted on 150 of these 150 known images"):
            call(*seen)
    with pytest.warns(PyrosetWarning, match="left out 150 images that the model was fitted on"):
        calibrated, metrics = model.calibrate(*joined(seen, NEW)), pyroset.evaluate(model, *joined(seen, NEW))
    np.testing.assert_array_equal(calibrated.predict(TEST[0]).p_value, model.calibrate(*NEW).predict(TEST[0]).p_value)
    assert metrics["known"] == pytest.approx(pyroset.evaluate(model, *NEW)["known"])
    assert metrics["left_out"] == 150


@pytest.mark.parametrize("name", [".", "model.safetensors"])
def test_on_the_command_line(cli, run, name, tmp_path):
    seen, mixed = saved(tmp_path / "seen.npz", TRAIN), saved(tmp_path / "mixed.npz", joined(TRAIN, NEW))
    for command in (["evaluate"], ["calibrate", "--out", tmp_path / "new"]):
        assert "fitted on 150 of these 150" in cli(*command, run / name, seen, code=1).stderr
    assert json.loads(cli("evaluate", run / name, mixed, "--json").stdout)["known"]["images"] == 90
    cli("calibrate", run / name, mixed, "--out", tmp_path / "new")
    assert pyroset.load(tmp_path / "new").calibration["images"] == 90


def test_a_model_is_not_tested_on_what_calibrated_it(run):
    with pytest.raises(PyrosetError, match="fitted on 90 of these 90"):
        pyroset.evaluate(pyroset.load(run).calibrate(*NEW), *NEW)


def test_each_rate_is_shown_as_predict_would_apply_it(cli, run, tmp_path):
    model, others = pyroset.load(run), 1.2 * NEW[0]
    np.save(tmp_path / "others.npy", others)
    by_rate = pyroset.evaluate(model, *TEST, unknown={"others": others})["by_rate"]
    assert [x["reject_rate"] for x in by_rate] == [0.01, 0.05, 0.1]
    for x in by_rate:
        rejected = [(model.predict(y, reject_rate=x["reject_rate"]).class_index < 0).mean() for y in (TEST[0], others)]
        assert [x["knowns_rejected"], x["unknowns_rejected"]["others"]] == pytest.approx(rejected)
    printed = cli("evaluate", run, "--unknown", tmp_path / "others.npy").stdout.splitlines()
    (shown,) = (line.split()[-3:] for line in printed if "others.npy rejected" in line)
    assert shown == [f"{100 * x['unknowns_rejected']['others']:.2f}" for x in by_rate]


def saved_again(pixels, side):
    Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC).save(
        file := io.BytesIO(), "jpeg", quality=85
    )
    return file.getvalue()


@pytest.mark.parametrize("recipe", ["robust", "paper"])
def test_photos_that_were_resized_and_compressed_are_still_known_for_training_images(recipe):
    photos = np.kron(np.random.default_rng(0).integers(0, 256, (140, 6, 6, 3)), np.ones((1, 8, 8, 1))).astype(np.uint8)
    labels, options = np.arange(100) % 2, {"guide.min_steps": 5, "encoder.epochs": 1, "encoder.size": 16}
    model = pyroset.fit(
        photos[:100], labels, unknown=photos[100:110], recipe=recipe, encoder="autoencoder", options=options
    )
    files = [saved_again(x, side) for x, side in zip([*photos[:100], *photos[110:]], cycle([36, 48, 64]))]
    n_held_out = 10 if recipe == "paper" else 0  # those may calibrate again
    assert model.calibrate(files).calibration["images"] == 30 + n_held_out
