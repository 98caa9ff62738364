"""Files written by release 0.2, which must open, whole, for ever. README.md lists them."""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import pyroset
from tests.released.checks import assert_predicts, read
from tests.report.pages import report

HERE = Path(__file__).parent / "format-2"
RUNS = sorted(path.name for path in (HERE / "runs").iterdir())
MODELS = sorted(path.name.removesuffix(".safetensors.xz") for path in (HERE / "models").iterdir())
pytestmark = pytest.mark.usefixtures("quiet")


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Copies a released folder to where its relative paths hold, and goes there."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(HERE / "data", "data")
    return lambda name: shutil.copytree(HERE / name, Path(name))


@pytest.mark.parametrize("name", [*RUNS, *MODELS])
def test_a_model_predicts_and_explains_as_it_did_also_once_saved_again(name, tmp_path):
    path, expected = HERE / "runs" / name, read(HERE / "expected" / f"{name}.json")
    pool = np.load(HERE / "data" / f"{expected['data']}-pool.npy")
    own = {"encoder": nn.Conv2d(3, 16, 4, 2)} if name == "own" else {}
    if name in MODELS:
        path = tmp_path / "model.safetensors"
        path.write_bytes(lzma.decompress((HERE / "models" / f"{name}.safetensors.xz").read_bytes()))
    (released := pyroset.load(path, device="cpu", **own)).save(tmp_path / "again.safetensors")
    assert released.explain(pool).nearest["source"].tolist()[::4] == expected["nearest"]
    for model in (released, pyroset.load(tmp_path / "again.safetensors", device="cpu", **own)):
        assert_predicts(model, pool, expected)
        assert model.reject_rate == expected["reject_rate"]
        assert list(model.predict(pool, coverage=0.8).label_set) == expected["label_set"]
        explanation = model.explain(pool)
        assert explanation.heat_maps == (
            expected["heat_maps"] and pytest.approx(np.array(expected["heat_maps"]), abs=2e-3)
        )
        assert explanation.scores.to_dict("list") == {
            key: pytest.approx(x, abs=1e-3) for key, x in expected["scores"].items()
        }


@pytest.mark.parametrize("name", RUNS)
def test_evaluate_report_and_diagnose_on_a_run(cli, copy, name, undrawn):
    saved = read((run := copy(f"runs/{name}")) / "metrics.json")
    evaluated = json.loads(cli("evaluate", run, "--json").stdout)
    assert {key: evaluated["known"][key] for key in saved["known"]} == pytest.approx(saved["known"])
    assert (
        f"rejects {round(saved['known']['rejected'] * saved['known']['images'])} as" in report(run).get("summary").text
    )
    assert "Findings" in cli("diagnose", run).stdout


@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_refitted_with_its_settings_and_its_splits(cli, copy, name, monkeypatch):
    monkeypatch.setattr("pyroset.report.write_report", str)
    before = read((run := copy(f"runs/{name}")) / "run.json")
    cli("fit", "--from", run, before["location"]["data"], "--out", "refit")
    after = read("refit/run.json")
    for key, value in before["settings"].items():  # a guide may have gained settings
        assert after["settings"][key] == (after["settings"][key] | value if isinstance(value, dict) else value)
    assert after["data"] == before["data"]


def test_a_table_of_labels_is_still_read(cli, copy, monkeypatch):
    monkeypatch.setattr("pyroset.report.write_report", str)
    cli("fit", "--from", copy("runs/dinov2"), "--labels", "data/labels.csv", "--out", "refit")
    assert read("refit/run.json")["data"] == read(HERE / "runs/relabelled/run.json")["data"]


def test_the_saved_audit_needs_no_data(cli, copy):
    run = copy("runs/dinov2")
    shutil.rmtree("data")
    cli("audit", run)
    found, expected = (
        x.read_text("utf-8-sig").splitlines() for x in (Path("audit.csv"), HERE / "expected/dinov2-audit.csv")
    )
    assert found == expected


def test_a_comparison_is_reported_and_run_again(cli, copy, undrawn):
    saved = read((folder := copy("comparison")) / "comparison.json")
    auroc = saved["rows"][0]["overall"]["auroc"]["mean"]
    assert report(folder).get("quality").rows()["map"][2].startswith(f"{100 * auroc:.2f}")
    options = ["--encoder", "none", "--recipe", "paper", "--seeds", 1, "--draws", 8, "--option", "guide.min_steps=30"]
    cli("compare", "data/features.npz", "--out", folder, "--guide", "map", *options)
    assert read(folder / "comparison.json")["data"] == saved["data"]
