import json
import shutil

import numpy as np
import pytest
from PIL import Image

import pyroset
from pyroset import PyrosetError, PyrosetWarning
from pyroset.runs.run import Run
from tests.data.folders import save_tree
from tests.synthetic import QUICK_OPTIONS, bars, blobs, speckles

pytestmark = pytest.mark.usefixtures("quiet", "undrawn")


def field(count, seed):
    """From a noisier camera."""
    images, labels = bars(count, seed)
    return np.maximum(images, np.random.default_rng(seed).integers(0, 90, images.shape, np.uint8)), labels


def test_the_rate_holds_in_the_field_and_nothing_else_changes(model, tmp_path):
    new = field(2000, 99)[0]
    before, models = model.predict(new), [model.calibrate(field(39, seed)[0]) for seed in range(30)]
    scores = before.unknown_score
    assert (before.class_index < 0).mean() > 0.3
    assert np.mean([(scores > x.conformal.threshold).mean() for x in models]) == pytest.approx(0.05, abs=0.018)
    models[0].save(tmp_path / "model")
    loaded = pyroset.load(tmp_path / "model")
    assert loaded.calibration == {"method": "exact", "images": 39, "classes": {}}
    np.testing.assert_array_equal(loaded.predict(new).probs, before.probs)
    assert model.calibration["method"] == "cross-fitted"


def test_labels_leave_out_strangers_and_few_images_raise_the_rate(model):
    images, labels = field(12, 0)
    with pytest.warns(PyrosetWarning) as caught:
        calibrated = model.calibrate(np.r_[images, images[:2]], [*labels[:9], "unknown", "owl", "owl", *labels[:2]])
    assert "left out 3 images whose label is not one of the model's classes: owl, unknown" in str(caught[0].message)
    assert "the reject rate is 10%, the smallest that 9 calibration images can honour; 5% needs 19" in str(
        caught[1].message
    )
    assert calibrated.reject_rate == 0.1
    with pytest.raises(PyrosetError, match="needs 99 calibration images and there are 12"):
        model.calibrate(images, reject_rate=0.01)
    with pytest.raises(PyrosetError, match="no image of a known class"):
        model.calibrate(images, ["owl"] * 12)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "field").mkdir()
    for number, image in enumerate(field(40, 0)[0]):
        Image.fromarray(image).save(tmp_path / "field" / f"{number}.png")
    return tmp_path / "field"


@pytest.mark.parametrize("which", ["robust_run", "paper_run"])
def test_a_calibrated_run_is_whole_and_its_results_are_its_models(cli, request, which, bars_file, folder, tmp_path):
    earlier, out = request.getfixturevalue(which), tmp_path / "new"
    assert (
        "10% rests on 40 held-out images"
        in cli("calibrate", earlier, folder, "--out", out, "--reject-rate", 0.1).stdout
    )
    run, model = Run.open(out), pyroset.load(out)
    tested = [int(name.rpartition("[")[2][:-1]) for name in run.samples.part("test").names()]
    saved, fresh = run.results()[0].prediction, model.predict(np.load(bars_file)["images"][tested])
    for name in ("label", "class_index", "p_value", "verdict"):
        np.testing.assert_array_equal(getattr(saved, name), getattr(fresh, name))
    assert json.loads(cli("evaluate", out, "--json").stdout)["reject_rate"] == run.metrics["reject_rate"] == 0.1
    assert "Those images are from the field" in (out / "report.html").read_text(encoding="utf-8")
    assert "fitted on every one" in cli("evaluate", out, "--unknown", folder, code=1).stderr
    assert "--force" in cli("calibrate", earlier, folder, "--out", out, code=1).stderr


def test_a_model_file_gives_a_model_file_and_replaces_nothing_else(cli, robust_run, folder, tmp_path):
    file, out = shutil.copy(robust_run / "model.safetensors", tmp_path), tmp_path / "new.safetensors"
    cli("calibrate", file, folder, "--out", out)
    assert pyroset.load(out).calibration["images"] == 40
    cli("calibrate", file, folder, "--out", out, code=1)
    cli("calibrate", file, folder, "--out", out, "--force")
    cli("calibrate", file, folder, "--out", folder / "0.png", "--force", code=1)
    assert Image.open(folder / "0.png").size == (12, 12)


def test_folders_that_are_no_classes_are_not_taken_as_known(cli, robust_run, folder, tmp_path):
    (tmp_path / "day/flawed").mkdir(parents=True)
    folder.rename(tmp_path / "day/ok")
    for number, image in enumerate(speckles(20)):
        Image.fromarray(image).save(tmp_path / f"day/flawed/{number}.png")
    command = "calibrate", robust_run, "--out", tmp_path / "new", "--force"
    assert "model's classes (flawed, ok)" in cli(*command, tmp_path / "day", code=1).stderr
    assert "rests on 40 held-out" in cli(*command, tmp_path / "day/ok").stdout
    assert "rests on 60 held-out" in cli(*command, tmp_path / "day", "--no-labels").stdout


def test_a_refit_keeps_the_threshold_of_the_field_when_its_images_are_gone(
    cli, robust_run, bars_file, folder, tmp_path
):
    new = field(500, 99)[0]
    cli("calibrate", robust_run, folder, "--out", tmp_path / "calibrated")
    shutil.rmtree(folder)
    cli("fit", "--from", tmp_path / "calibrated", bars_file, "--out", tmp_path / "refit")
    at_home, refit = pyroset.load(robust_run), pyroset.load(tmp_path / "refit")
    assert (refit.reject_rate, refit.calibration["images"]) == (0.05, 40)
    assert (refit.predict(new).class_index < 0).mean() < 0.15 < 0.3 < (at_home.predict(new).class_index < 0).mean()


def test_a_class_that_came_after_the_field_images_is_named_as_not_covered(cli, tmp_path):
    features, labels = blobs(200, classes=4)
    for name, rows in (
        ("first", np.flatnonzero(labels < 3)[:90]),
        ("all", np.arange(120)),
        ("field", np.flatnonzero(labels < 3)[90:]),
    ):
        np.savez(tmp_path / name, x=features[rows], y=labels[rows])
    cli(
        "fit",
        tmp_path / "first.npz",
        "--encoder",
        "none",
        "--guide",
        "map",
        "--out",
        tmp_path / "first",
        *QUICK_OPTIONS,
    )
    cli("calibrate", tmp_path / "first", tmp_path / "field.npz", "--out", tmp_path / "field")
    said = cli("fit", "--from", tmp_path / "field", tmp_path / "all.npz", "--out", tmp_path / "refit").stderr
    assert "the reject rate does not cover 3:" in said


def test_a_refit_counts_no_test_image_that_new_groups_tie_to_training(cli, tmp_path):
    save_tree(tmp_path, *(files := [f"{number}.png" for number in range(40)]))
    for name, days in (("plain.csv", 40), ("some.csv", 30), ("all.csv", 4)):
        rows = [f"{file},{'ab'[number < 20]},{number % days}" for number, file in enumerate(files)]
        (tmp_path / name).write_text("\n".join(["path,label,group", *rows]))
    cli("fit", tmp_path / "plain.csv", "--out", tmp_path / "first", *QUICK_OPTIONS)
    refit = "fit", "--from", tmp_path / "first", "--out", tmp_path / "second"
    assert "every test image is a near-copy of a training image" in cli(*refit, tmp_path / "all.csv", code=1).stderr
    cli(*refit, tmp_path / "some.csv")
    parts, metrics = Run.open(tmp_path / "second").samples.parts(), Run.open(tmp_path / "second").metrics
    n_tied = np.isin(parts["test"].groups, parts["train"].groups).sum()
    assert 0 < n_tied == metrics["left_out"] == 8 - metrics["known"]["images"]
