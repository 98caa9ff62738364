import errno
import json
import os
import shutil
from dataclasses import make_dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch

import pyroset
from pyroset import PyrosetError, PyrosetWarning
from pyroset.base.devices import CPU
from pyroset.data.location import Location
from pyroset.data.splits import summary
from pyroset.runs.finding import find_samples
from pyroset.runs.run import Run
from pyroset.runs.writing import Draft
from pyroset.training.fitting import fit_model
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings
from tests.synthetic import blobs


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    """Writes one quick fit, as often as it is called."""
    features, labels = blobs(200)
    path = tmp_path_factory.mktemp("blobs") / "blobs.npz"
    np.savez(path, features=features, labels=np.where(labels == 2, "unknown", labels.astype(str)))
    location = Location(str(path))
    settings = Settings.of("map", encoder="none", options=["guide.min_steps=5"], recipe="paper")
    start = set_up(location.load(), settings, CPU, hold_out_test=True)
    fit = fit_model(start, settings)

    def write(folder, force):
        with Draft(folder, force=force) as draft:
            draft.write(fit, start.audit, location, {"command": "", "warnings": []})
            draft.publish()

    return write


@pytest.fixture
def copy(robust_run, tmp_path):
    return shutil.copytree(robust_run, tmp_path / "run")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_force_replaces_the_run_and_keeps_the_user_s_files(write, copy):
    (copy / "notes").mkdir()
    for name in (mine := ("notes/report.html", "figures/mine.png", "labels.csv")):
        (copy / name).write_text("mine")
    with pytest.raises(PyrosetError, match="--force"):
        write(copy, force=False)
    write(copy, force=True)
    assert pyroset.load(copy).classes == ["0", "1"]
    assert [(copy / name).read_text() for name in mine] == ["mine"] * 3
    assert os.listdir(copy / "figures") == ["mine.png"]
    assert not any((copy / stale).exists() for stale in ("report.html", "diagnostics", "earlier"))
    assert list(copy.parent.iterdir()) == [copy]


@pytest.mark.parametrize(("module", "step"), [(os, "fsync"), (np, "savez")])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt("stopped")])
def test_a_full_disk_or_an_interrupt_never_damages_the_earlier_run(write, copy, monkeypatch, module, step, error):
    def fail(*_, **__):
        raise error

    before = contents(copy.parent)
    monkeypatch.setattr(module, step, fail)
    with pytest.raises((PyrosetError, KeyboardInterrupt), match=r"cannot write .*/run: No space left|stopped"):
        write(copy, force=True)
    assert contents(copy.parent) == before


def test_even_force_refuses_what_is_not_a_run_or_was_edited(copy, tmp_path):
    (other := tmp_path / "other").mkdir()
    for name in ("run.json", "model.safetensors"):
        (other / name).write_text('{"format": 1}')
    (copy / "figures/scores.pdf").write_text("annotated")
    for folder, message in (
        (tmp_path, "not written by"),
        (other, "not written by"),
        (copy / "run.json/below", "not a folder"),
        (copy, "scores.pdf has changed"),
    ):
        with pytest.raises(PyrosetError, match=message):
            Draft(folder, force=True)


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_force_sets_a_released_run_aside_since_it_cannot_tell_what_was_edited(write, release, tmp_path):
    released = Path(__file__).parents[1] / "released" / release / "runs/features"
    folder = shutil.copytree(released, tmp_path / "run")
    (folder / "diagnostics/notes.txt").write_text("mine")
    with pytest.warns(PyrosetWarning, match="is kept in .*earlier"):
        write(folder, force=True)
    assert os.listdir(folder / "diagnostics") == ["notes.txt"]
    for file in (x for x in released.rglob("*.*") if x.name != "chains.npz"):  # which both have empty
        assert (folder / "earlier" / file.relative_to(released)).read_bytes() == file.read_bytes()
    before = contents(folder / "earlier")
    write(folder, force=True)
    assert contents(folder / "earlier") == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:50], "cannot read"),
        (lambda text: "[]", "not the record of a pyroset run"),
        (lambda text: '{"format": 1}', "damaged: it lacks"),
        (lambda text: json.dumps(json.loads(text) | {"format": 4}), "newer format 4"),
        (lambda text: json.dumps(json.loads(text) | {"settings": {}}), "damaged"),
    ],
)
def test_a_bad_record_is_refused(copy, change, message):
    (copy / "run.json").write_text(change((copy / "run.json").read_text()))
    with pytest.raises(PyrosetError, match=message):
        assert Run.open(copy).settings


@pytest.mark.parametrize(("name", "read"), [("results.npz", Run.results), ("splits.npz", lambda run: run.samples)])
def test_bad_arrays_are_refused(copy, name, read):
    (copy / name).write_bytes((copy / name).read_bytes()[:-40])
    with pytest.raises(PyrosetError, match=f"cannot read .*{name}"):
        read(Run.open(copy))
    np.savez(copy / name, other=np.zeros(3))
    with pytest.raises(PyrosetError, match=f"{name} is damaged"):
        read(Run.open(copy))


def test_the_saved_threshold_is_where_rejection_starts(robust_run, model):
    threshold = Run.open(robust_run).record["threshold"]
    at, above = model.conformal.p_values(torch.from_numpy(np.array([threshold, np.nextafter(threshold, np.inf)])))
    assert above <= model.reject_rate < at


def test_a_run_finds_its_images_by_content(robust_run, bars_file, tmp_path):
    run = Run.open(robust_run)
    moved = replace(run, record=run.record | {"location": {"data": str(tmp_path / "moved.npz")}})
    with np.load(bars_file) as arrays:
        np.savez(tmp_path / "moved.npz", **{key: x[::-1] for key, x in arrays.items()})
        assert summary(find_samples(moved)) == run.record["data"]
        np.savez(tmp_path / "moved.npz", **{key: x[1:] for key, x in arrays.items()})
    with pytest.raises(PyrosetError, match="has changed since the fit"):
        find_samples(moved)


def test_a_field_added_to_prediction_does_not_damage_an_older_run(robust_run, monkeypatch):
    later = make_dataclass("Later", [("new", object, None)], bases=(pyroset.Prediction,), frozen=True, eq=False)
    monkeypatch.setattr("pyroset.runs.results.Prediction", later)
    assert Run.open(robust_run).results()[0].prediction.new is None
