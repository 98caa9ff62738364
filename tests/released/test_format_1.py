"""Files written by release 0.1, which must open, whole, for ever. README.md lists them."""

import csv
import io
import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest

import pyroset
from tests.released.checks import assert_predicts, read
from tests.report.pages import report

HERE = Path(__file__).parent / "format-1"
RUNS = sorted(path.name for path in (HERE / "runs").iterdir())
pytestmark = pytest.mark.usefixtures("quiet")


def expected_of(name):
    return read(HERE / "expected" / f"{name}.json")


def pool_of(name):
    return HERE / "data" / f"{expected_of(name)['data']}-pool.npy"


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Copies a released folder to where its relative paths hold, and goes there."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(HERE / "data", "data")
    return lambda name: shutil.copytree(HERE / name, Path(name))


@pytest.mark.parametrize(("name", "case"), read(HERE / "expected.json").items())
def test_a_model_predicts_as_it_did(name, case):
    assert_predicts(pyroset.load(HERE / name, device="cpu"), np.array(case["inputs"], case["dtype"]), case)


@pytest.mark.parametrize("name", [*RUNS, "timm-vit"])
def test_a_model_predicts_and_suggests_as_it_did_also_once_saved_again(name, tmp_path):
    path, pool, expected = HERE / "runs" / name, np.load(pool_of(name)), expected_of(name)
    if name not in RUNS:
        path = tmp_path / "model.safetensors"
        path.write_bytes(lzma.decompress((HERE / f"{name}.safetensors.xz").read_bytes()))
    pyroset.load(path).save(tmp_path / "again.safetensors")
    for model in (pyroset.load(path, device="cpu"), pyroset.load(tmp_path / "again.safetensors", device="cpu")):
        assert_predicts(model, pool, expected)
        assert model.reject_rate == expected["reject_rate"]
        assert model.suggest(pool, count=3).tolist() == expected["suggest"]


@pytest.mark.parametrize("name", RUNS)
def test_predict_and_evaluate_on_a_run(cli, copy, name, undrawn):
    run, labels = copy(f"runs/{name}"), expected_of(name)["prediction"]["label"]
    assert [row["label"] for row in csv.DictReader(io.StringIO(cli("predict", run, pool_of(name)).stdout))] == labels
    saved = read(run / "metrics.json")
    evaluated = json.loads(cli("evaluate", run, "--unknown", pool_of(name), "--json").stdout)
    assert {key: evaluated["known"][key] for key in saved["known"]} == pytest.approx(saved["known"])
    assert evaluated["unknown"].pop(str(pool_of(name)))["rejected"] == labels.count("unknown") / len(labels)
    for x in saved["unknown"].values():
        x["caught_at_5"] = 1 - x["fpr95_unknowns_accepted"]
    assert evaluated["unknown"] == {key: pytest.approx(x) for key, x in saved["unknown"].items()}


@pytest.mark.parametrize("folder", ["run", *(f"runs/{name}" for name in RUNS)])
def test_report_and_diagnose_on_a_run(cli, copy, folder, undrawn):
    run = copy(folder)
    known = read(run / "metrics.json")["known"]
    assert f"rejects {round(known['rejected'] * known['images'])} as" in report(run).get("summary").text
    assert "Findings" in cli("diagnose", run).stdout
    found, settings = read(run / "diagnostics/diagnostics.json"), read(run / "run.json")["settings"]
    assert [head["guide"] for head in found["heads"].values()] == [settings[x]["name"] for x in ("guide", "set_guide")]
    if (saved := HERE / folder / "diagnostics/diagnostics.json").exists():
        assert found["reference"] == read(saved)["reference"]
        assert found["chains"]["set_head"]["rhat"] == pytest.approx(read(saved)["chains"]["set_head"]["rhat"])


@pytest.mark.parametrize("name", RUNS)
def test_suggest_and_refit_a_run(cli, copy, name, monkeypatch):
    monkeypatch.setattr("pyroset.report.write_report", str)
    run, classes = copy(f"runs/{name}"), expected_of(name)["classes"]
    cli("suggest", run, pool_of(name), "--count", 2, "--out", "labels.csv")
    header, first, second = Path("labels.csv").read_text(encoding="utf-8-sig").splitlines()
    Path("labels.csv").write_text(f"{header}\n{first}{classes[0]}\n{second}unknown\n", encoding="utf-8")
    cli("fit", "--from", run, "--labels", "labels.csv", "--out", "refit")

    before, after = read(run / "run.json"), read("refit/run.json")
    for key, value in before["settings"].items():  # a guide may have gained settings
        assert after["settings"][key] == (after["settings"][key] | value if "guide" in key else value)
    assert after["data"]["train"]["images"] == before["data"]["train"]["images"] + 1
    assert after["data"]["test"] == before["data"]["test"]
    assert pyroset.load("refit").classes == classes


@pytest.mark.parametrize("name", ["features", "one-class", "relabelled"])
def test_a_run_is_audited(cli, copy, name):
    cli("audit", run := copy(f"runs/{name}"))
    parts = read(run / "run.json")["data"]
    n_rows = len(Path("audit.csv").read_text(encoding="utf-8").splitlines()) - 1
    assert n_rows == sum(parts[part]["images"] for part in ("train", "tuning", "calibration"))


def test_a_comparison_is_reported_and_run_again(cli, copy, undrawn):
    folder = copy("comparison")
    saved = read(folder / "comparison.json")
    auroc = saved["rows"][0]["overall"]["auroc"]["mean"]
    assert report(folder).get("quality").rows()["map"][2].startswith(f"{100 * auroc:.2f}")
    rows = (page := report(folder)).get("quality").rows() | page.get("others").rows()
    assert rows["dropout"][4].split()[0] == rows["dropout alone, MI"][4].split()[0]  # NLL over the same labels
    options = ["--encoder", "none", "--recipe", "paper", "--seeds", 1, "--draws", 8, "--option", "guide.min_steps=30"]
    cli("compare", "data/features.npz", "--out", folder, "--guide", "map", *options)
    assert read(folder / "comparison.json")["data"] == saved["data"]
