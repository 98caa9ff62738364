import json
from pathlib import Path

import numpy as np
import pytest

import pyroset
from pyroset.cli.tables import forecast_table, metrics_table
from pyroset.runs.run import Run
from pyroset.training.forecast import in_words, side_by_side
from tests.data.folders import save_images
from tests.synthetic import bars, speckles


def test_a_run_has_its_report_and_diagnostics(robust_run):
    for name in ("model.safetensors", "metrics.json", "report.html", "diagnostics/diagnostics.json"):
        assert (robust_run / name).stat().st_size


def test_from_a_folder_to_a_run_even_if_the_extras_fail(cli, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("no fonts")

    monkeypatch.setattr("pyroset.report.write_report", fail)
    monkeypatch.setattr("pyroset.analysis.diagnostics.diagnose", fail)
    images = bars(60, classes=("a", "b"))[0]
    for name, part in (("=2", images[::2]), ("été", images[1::2]), ("Unknown", speckles(10))):
        save_images(Path("my photos", name), part)
    Path("my photos/été/cut.jpg").write_bytes(b"\xff\xd8")
    Path("runs/my photos-map").mkdir(parents=True)
    options = ("--guide", "map", "--recipe", "paper", "--option", "guide.min_steps=9", "--option", "encoder.epochs=1")
    result = cli("fit", "my photos", *options)

    assert pyroset.load("runs/my photos-map-2").classes == ["=2", "été"]
    assert "pyroset predict 'runs/my photos-map-2' IMAGES" in result.stdout
    assert "No report; try: pyroset report" in result.stdout
    assert result.stderr.index("2 classes: =2, été") < result.stderr.index("encoder: autoencoder")
    for said in ("cut.jpg", "holds negatives", "12 images are held out", "encoder: autoencoder", "not the diagnostics"):
        assert said in result.stderr
        assert said not in result.stdout
    assert "cut.jpg" in Run.open(Path("runs/my photos-map-2")).record["warnings"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--reject-rate", 0.01), "needs 99 calibration images and there are 48"),
        (("--recipe", "paper"), "needs negatives"),
        (("--encoder", "none"), "must be an array of features"),
        (("--out", "bars.npz"), "was not written by this command"),
    ],
)
def test_what_cannot_work_is_refused_before_training(cli, monkeypatch, options, message):
    monkeypatch.setattr("pyroset.training.recipes.Recipe.prepare", None)
    np.savez("bars.npz", *bars(60))
    assert message in cli("fit", "bars.npz", *options, code=1).stderr
    assert list(Path().iterdir()) == [Path("bars.npz")]


def test_evaluate_defaults_to_the_run_s_own_test_split(cli, robust_run):
    saved = json.loads((robust_run / "metrics.json").read_text())
    assert json.loads(cli("evaluate", robust_run, "--json").stdout) == {k: x for k, x in saved.items() if k != "point"}
    assert "give DATA" in cli("evaluate", robust_run / "model.safetensors", code=1).stderr


def test_evaluate_on_new_data(cli, robust_run, model):
    images, labels = bars(30, seed=3)
    labels[0] = "down"
    np.savez("new.npz", np.concatenate([images, speckles(4, seed=3)]), [*labels, "dots", "dots", "dots", "unknown"])
    save_images(Path("odd"), speckles(5, seed=4))
    result = cli("evaluate", robust_run / "model.safetensors", "new.npz", "--unknown", "odd", "--json")
    metrics = json.loads(result.stdout)
    assert metrics["known"]["accuracy"] == (model.predict(images).label == labels).mean() < 1
    assert {name: x["images"] for name, x in metrics["unknown"].items()} == {"unknown": 1, "other classes": 3, "odd": 5}
    assert metrics["unknown"]["odd"]["auroc"] > 0.9


def test_evaluate_refuses_unreadable_data(cli, robust_run):
    Path("bad/across").mkdir(parents=True)
    Path("bad/across/1.png").touch()
    assert "holds no readable image" in cli("evaluate", robust_run, "bad", code=1).stderr


def test_the_table_opens_with_caught_at_5_and_uses_that_word_for_nothing_else(robust_run):
    metrics = Run.open(robust_run).metrics
    x = metrics["unknown"]["held-out negatives"] | {"caught_at_5": 0.6, "auroc": 0.9, "rejected": 0.3}
    known = metrics["known"] | {"rejected": 0.0123, "images": 19}
    printed = metrics_table(metrics | {"known": known, "unknown": {"held-out negatives": x}})
    header, first = printed.splitlines()[:2]
    assert " ".join(header.split()) == "Unknown caught at 5% knowns rejected AUROC unknowns rejected"
    assert first.split()[2:] == ["60.00", "1.23", "90.00", "30.00"]
    assert printed.lower().count("caught") == printed.lower().count("caught at 5%")
    assert "5% is no image" in " ".join(printed.split())
    assert "1.23" in metrics_table(metrics | {"known": known, "unknown": {}})
    assert metrics_table(metrics | {"known": None}).splitlines()[1].split()[3] == "-"


def test_a_forecast_opens_with_caught_at_5_or_the_least_share_that_it_has():
    def forecast(*rates):
        caught = [dict.fromkeys(("mean", "lowest", "highest"), 4 * x) | {"reject_rate": x} for x in rates]
        return {"auroc": dict.fromkeys(("mean", "lowest", "highest"), 0.9), "caught": caught}

    full, few = forecast(0.01, 0.05, 0.1), forecast(0.1, 0.2)
    titles = [line.split("  ")[0] for line in forecast_table(full, 0.01).splitlines()[1:5]]
    assert titles == ["caught at 5%", "AUROC", "caught at 1%", "caught at 10%"]
    assert in_words(full).endswith(": caught at 5% is 20.0%, and AUROC is 90.0%")
    assert in_words(few).endswith(": caught at 10% is 40.0%, and AUROC is 90.0%")
    assert in_words(forecast()).endswith(": AUROC is 90.0%")
    assert side_by_side(few, full)[0] == ("left-out classes, caught at 10%", 0.4, 0.4)


def test_the_table_fits_a_terminal(robust_run):
    metrics = Run.open(robust_run).metrics
    widest = dict.fromkeys(metrics["unknown"]["held-out negatives"], 1) | {"images": 100_000, "nll": 20}
    by_rate = [x | {"unknowns_rejected": {"long " * 20: 1}} for x in metrics["by_rate"]]
    printed = metrics_table(metrics | {"unknown": {"long " * 20: widest}, "by_rate": by_rate})
    assert max(map(len, printed.splitlines())) <= 80


ONE_CLASS = Path(__file__).parents[1] / "released/format-1/runs/one-class"


@pytest.mark.parametrize(
    ("good", "bad"), [("", None), ("monday", None), ("fine", "unknown"), ("OK", "crack"), ("test/fine", "test/crack")]
)
def test_one_class_is_evaluated_on_good_images_under_any_name(cli, good, bad):
    save_images(Path("new", good), bars(7, 3, 8, ("across",))[0])
    if bad:
        save_images(Path("new", bad), speckles(4, 3, 8))
    if good.startswith("test/"):
        save_images(Path("new/train/fine"), bars(5, 4, 8, ("across",))[0])
    result = cli("evaluate", ONE_CLASS, "new", "--json")
    metrics = json.loads(result.stdout)
    assert (metrics["known"]["images"], [x["images"] for x in metrics["unknown"].values()]) == (7, [4] if bad else [])
    assert "is taken as the model's one class, 'across'" in result.stderr


def test_deeper_classes_are_fitted_and_then_evaluated_without_saying_so_again(cli, monkeypatch):
    monkeypatch.setattr("pyroset.report.write_report", str)
    images = bars(45, size=8)[0]
    for name, part in (
        ("a/x", images[::3]),
        ("a/y", images[1::3]),
        ("b", images[2::3]),
        ("unknown", speckles(9, size=8)),
    ):
        save_images(Path("data", name), part)
    options = ("--guide", "map", "--recipe", "paper", "--option", "guide.min_steps=9", "--option", "encoder.epochs=1")
    assert "3 classes: a/x, a/y, b" in cli("fit", "data", "--class-depth", 2, "--out", "run", *options).stderr
    for name, part in zip(("a/x", "a/y", "b"), np.split(bars(15, seed=1, size=8)[0], 3), strict=True):
        save_images(Path("new", name), part)
    assert json.loads(cli("evaluate", "run/model.safetensors", "new", "--json").stdout)["known"]["images"] == 15
