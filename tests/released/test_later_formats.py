"""Files written by releases 0.2 and 0.3, which must open, whole, for ever. README.md lists them."""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import pyroset
from pyroset.analysis.comparison.record import read_record
from pyroset.labelling.review.memory import Memory
from pyroset.runs.run import Run
from tests.released.checks import assert_predicts, read
from tests.report.pages import report

TWO, THREE = (Path(__file__).parent / f"format-{number}" for number in (2, 3))
pytestmark = pytest.mark.usefixtures("quiet")


def each(*patterns):
    paths = [path for pattern in patterns for x in (TWO, THREE) for path in sorted(x.glob(pattern))]
    return pytest.mark.parametrize("path", paths, ids=lambda x: x.relative_to(TWO.parent).as_posix())


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Copies a released folder to where its relative paths hold, and goes there."""

    def to_its_place(path):
        release = TWO if path.is_relative_to(TWO) else THREE
        shutil.copytree(release / "data", "data")
        return shutil.copytree(path, path.relative_to(release))

    monkeypatch.chdir(tmp_path)
    return to_its_place


@each("runs/*", "models/*")
def test_a_model_predicts_and_explains_as_it_did_also_once_saved_again(path, tmp_path):
    name, release = path.name.removesuffix(".safetensors.xz"), path.parents[1]
    expected = read(release / "expected" / f"{name}.json")
    pool = np.load(release / "data" / f"{expected['data']}-pool.npy")
    own = {"encoder": nn.Conv2d(3, 16, 4, 2)} if name == "own" else {}
    if path.is_file():
        content, path = lzma.decompress(path.read_bytes()), tmp_path / "model.safetensors"
        path.write_bytes(content)
    (released := pyroset.load(path, device="cpu", **own)).save(tmp_path / "again.safetensors")
    assert released.explain(pool).nearest["source"].tolist()[::4] == expected["nearest"]
    for model in (released, pyroset.load(tmp_path / "again.safetensors", device="cpu", **own)):
        assert_predicts(model, pool, expected)
        assert model.reject_rate == expected["reject_rate"]
        if expected["label_set"]:
            assert list(model.predict(pool, coverage=0.8).label_set) == expected["label_set"]
        explanation = model.explain(pool)
        assert explanation.heat_maps == (
            expected["heat_maps"] and pytest.approx(np.array(expected["heat_maps"]), abs=2e-3)
        )
        assert explanation.scores.to_dict("list") == {
            key: pytest.approx(x, abs=1e-3) for key, x in expected["scores"].items()
        }


@each("runs/*")
def test_evaluate_report_and_diagnose_on_a_run(cli, copy, path, undrawn):
    saved = read((run := copy(path)) / "metrics.json")
    evaluated = json.loads(cli("evaluate", run, "--json").stdout)
    assert {key: evaluated["known"][key] for key in saved["known"]} == pytest.approx(saved["known"])
    assert (
        f"rejects {round(saved['known']['rejected'] * saved['known']['images'])} as" in report(run).get("summary").text
    )
    assert "Findings" in cli("diagnose", run).stdout


@each("runs/*")
def test_a_run_is_refitted_with_its_settings_and_its_splits(cli, copy, path, monkeypatch):
    monkeypatch.setattr("pyroset.report.write_report", str)
    before = read((run := copy(path)) / "run.json")
    cli("fit", "--from", run, before["location"]["data"], "--out", "refit")
    after = read("refit/run.json")
    for key, value in before["settings"].items():  # a guide may have gained settings
        assert after["settings"][key] == (after["settings"][key] | value if isinstance(value, dict) else value)
    assert after["data"] == before["data"]


@pytest.mark.parametrize(
    ("path", "labels"), [(TWO / "runs/dinov2", "data/labels.csv"), (THREE / "runs/pool", "runs/pool/labels.csv")]
)
def test_a_table_of_labels_is_still_read(cli, copy, monkeypatch, path, labels):
    monkeypatch.setattr("pyroset.report.write_report", str)
    cli("fit", "--from", copy(path), "--labels", labels, "--out", "refit")
    assert read("refit/run.json")["data"] == read(path.parent / "relabelled/run.json")["data"]


@pytest.mark.parametrize("path", [TWO / "runs/dinov2", THREE / "runs/pool"])
def test_the_saved_audit_needs_no_data(cli, copy, path):
    run = copy(path)
    shutil.rmtree("data")
    cli("audit", run)
    expected = path.parents[1] / f"expected/{path.name}-audit.csv"
    assert Path("audit.csv").read_text("utf-8-sig") == expected.read_text("utf-8-sig")


def test_a_comparison_is_reported_and_run_again(cli, copy, undrawn):
    saved = read((folder := copy(TWO / "comparison")) / "comparison.json")
    auroc = saved["rows"][0]["overall"]["auroc"]["mean"]
    assert report(folder).get("quality").rows()["map"][2].startswith(f"{100 * auroc:.2f}")
    options = ["--encoder", "none", "--recipe", "paper", "--seeds", 1, "--draws", 8, "--option", "guide.min_steps=30"]
    cli("compare", "data/features.npz", "--out", folder, "--guide", "map", *options)
    assert read(folder / "comparison.json")["data"] == saved["data"]


def test_a_comparison_of_two_seeds_keeps_its_intervals_and_its_choice(copy, undrawn):
    saved = read((folder := copy(THREE / "comparison")) / "comparison.json")
    assert read_record(folder)["rows"] == saved["rows"]
    assert "--guide dropout" in report(folder).text


def test_a_run_keeps_its_later_unknowns_its_descent_and_what_review_remembers():
    run = Run.open(THREE / "runs/pool")
    assert {name: len(x.truth) for name, x in run.evaluated().items()} == {"data/strangers.npy": 6}
    assert {x.folder.name for x in run.relatives()} == {"calibrated", "relabelled"}
    assert Memory(run.folder, []).unselected == set(read(run.folder / "review.json")["unselected"]) != set()
