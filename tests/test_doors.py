"""One battery of guards, run through the command line and through Python, which must agree."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import pyroset
from pyroset import PyrosetError
from pyroset.cli import main
from tests.synthetic import bars, speckles

pytestmark = pytest.mark.usefixtures("undrawn")
TRAIN, NEW = bars(780), bars(60, seed=7)  # the first are those of `robust_run`
SOME_SEEN = tuple(np.concatenate([seen[:90], new]) for seen, new in zip(TRAIN, NEW, strict=True))


class Python:
    """Each method gives a result that the other door must give too."""

    def __init__(self, run):
        self.model = pyroset.load(run)

    def __call__(self, name, data, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                result = getattr(self, name)(*data, **options)
            except PyrosetError as error:
                return None, str(error)
        return result, "\n".join(str(x.message) for x in caught)

    def fit(self, images, labels, **options):
        pyroset.fit(images, labels, **options)

    def compare(self, images, labels, **options):
        pyroset.compare(images, labels, **options)

    def predict(self, images, _, **options):
        return self.model.predict(images, **options).label.tolist()

    def explain(self, images, _, **options):
        return self.model.explain(images, **options).sentences

    def evaluate(self, images, labels):
        return dict(pyroset.evaluate(self.model, images, labels))

    def calibrate(self, images, labels, **options):
        return self.model.calibrate(images, labels, **options).calibration

    def suggest(self, images, _, **options):
        return self.model.suggest(images, **options).tolist()


class CommandLine:
    def __init__(self, run):
        self.run = str(run)

    def __call__(self, name, data, **options):
        np.savez("data.npz", images=data[0], labels=data[1])
        flags = [x for key, value in options.items() for x in (f"--{key.replace('_', '-')}", str(value))]
        out = {"evaluate": ["--json"], "predict": ["--out", "out.csv"], "suggest": ["--out", "out.csv"]}
        given = ["data.npz"] if name in ("fit", "compare") else [self.run, "data.npz"]
        done = CliRunner().invoke(
            main, [name, *given, *flags, *out.get(name, ["--out", "out"])], catch_exceptions=False
        )
        return None if done.exit_code else getattr(self, name)(done.stdout), done.stderr

    def predict(self, _):
        return pd.read_csv("out.csv").label.tolist()

    def explain(self, _):
        return pd.read_csv("out/explanation.csv").sentence.tolist()

    def evaluate(self, printed):
        return json.loads(printed)

    def calibrate(self, _):
        return pyroset.load("out").calibration

    def suggest(self, _):
        return [int(name.rpartition("[")[2][:-1]) for name in pd.read_csv("out.csv").source]


def renamed(data, old, new):
    return data[0], np.where(data[1] == old, new, data[1])


REFUSALS = {
    "too few images": ("fit", [x[:5] for x in NEW], {}, "needs at least 5 distinct training images"),
    "two spellings of a class": ("fit", renamed(NEW, "down", "Across"), {}, "differ only in how they are written"),
    "a rate that few images cannot honour": ("fit", NEW, {"reject_rate": 0.001}, "needs 999 calibration images"),
    "the paper's recipe with no negatives": ("fit", NEW, {"recipe": "paper"}, "needs negatives"),
    "too few draws": ("fit", NEW, {"draws": 1}, "draws must be a whole number"),
    "comparing at too small a rate": ("compare", NEW, {"reject_rate": 0.001}, "needs 999 calibration images"),
    "predicting at too small a rate": ("predict", NEW, {"reject_rate": 0.0001}, "needs 9,999 calibration images"),
    "too high a coverage": ("predict", NEW, {"coverage": 0.9999}, "needs 9,999 accepted calibration images"),
    "explaining at too small a rate": ("explain", NEW, {"reject_rate": 0.0001}, "needs 9,999 calibration images"),
    "evaluating on training images": ("evaluate", [x[:30] for x in TRAIN], {}, "give images that are new to it"),
    "evaluating on a misspelt class": ("evaluate", renamed(NEW, "down", "Down"), {}, "differ only in how"),
    "calibrating on training images": ("calibrate", [x[:30] for x in TRAIN], {}, "give images that are new to it"),
    "calibrating on a misspelt class": ("calibrate", renamed(NEW, "down", "Down"), {}, "differ only in how"),
    "calibrating on no class": ("calibrate", (NEW[0], np.repeat(["ok", "flawed"], 30)), {}, "class"),
    "calibrating at too small a rate": ("calibrate", NEW, {"reject_rate": 0.01}, "needs 99 calibration images"),
    "a pool that the run has used": ("suggest", [x[:30] for x in TRAIN], {}, "no image that the run has not used"),
}
RESULTS = {
    "many rejections": ("predict", (speckles(40, seed=3), NEW[1][:40]), {"reject_rate": 0.1}, "40 of 40 images"),
    "an explanation": ("explain", [x[:3] for x in NEW], {"reject_rate": 0.5}, ""),
    "evaluating on some training images": ("evaluate", SOME_SEEN, {}, "that the model was fitted on"),
    "evaluating on another class": ("evaluate", renamed(NEW, "down", "up"), {}, ""),
    "calibrating on some training images": ("calibrate", SOME_SEEN, {}, "that the model was fitted on"),
    "calibrating on some strangers": ("calibrate", renamed(NEW, "down", "up"), {}, "left out 20 images whose label"),
    "a pool that the run has partly used": ("suggest", SOME_SEEN, {"count": 70}, ""),
}


@pytest.fixture(params=["run", "model file"])
def doors(request, robust_run, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.safetensors")
    return [door(robust_run if request.param == "run" else Path("model.safetensors")) for door in (Python, CommandLine)]


@pytest.mark.parametrize(("name", "data", "options", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_both_refuse(doors, name, data, options, cause):
    for result, said in (door(name, data, **options) for door in doors):
        assert result is None
        assert cause in said


@pytest.mark.parametrize(("name", "data", "options", "warning"), RESULTS.values(), ids=RESULTS)
def test_both_warn_and_give_one_result(doors, name, data, options, warning):
    (first, said), (second, printed) = (door(name, data, **options) for door in doors)
    assert first
    assert first == second
    assert warning in said
    assert warning in printed
