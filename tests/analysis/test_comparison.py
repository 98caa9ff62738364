import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from pyroset import PyrosetError
from pyroset.analysis.comparison.baselines import baselines
from pyroset.analysis.comparison.plan import entries_for
from pyroset.analysis.comparison.trial import Trial
from pyroset.base.devices import CPU
from pyroset.cli.tables import comparison_tables
from pyroset.data.dataset import dataset
from pyroset.data.inputs import as_samples
from pyroset.guides import MAP, SGLD
from pyroset.predictive.metrics import auroc
from pyroset.report.notebook import Comparison
from pyroset.training.fitting import fit_head, prepare_training_data
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings
from tests.report.pages import report
from tests.synthetic import blobs

QUICK = ["--recipe", "paper", "--encoder", "none", "--draws", 8, "--option", "guide.min_steps=10"]
RELEASED = Path(__file__).parents[1] / "released/format-2/comparison"


def save_blobs(path):
    features, labels = blobs(240)
    np.savez(path, features=features, labels=np.where(labels == 2, "unknown", labels.astype(str)))
    return path


def record_in(folder):
    return json.loads((folder / "comparison.json").read_text())


@pytest.fixture(scope="module")
def compare(cli, tmp_path_factory):
    data = save_blobs(tmp_path_factory.mktemp("blobs") / "blobs.npz")

    def run(out, *options, guides=("map", "dropout"), seeds=2, code=0):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("pyroset.report.write_report", str)
            named = [x for guide in guides for x in ("--guide", guide)]
            return cli("compare", data, "--out", out, "--seeds", seeds, *named, *QUICK, *options, code=code)

    return run


@pytest.fixture(scope="module")
def finished(compare, tmp_path_factory):
    compare(folder := tmp_path_factory.mktemp("comparison"))
    return folder


def before_each_guide(monkeypatch, action):
    real = Trial.guide_rows

    def guide_rows(trial, name, settings):
        return action(name, settings.seed) or real(trial, name, settings)

    monkeypatch.setattr(Trial, "guide_rows", guide_rows)


def scores(folder):
    return {x["name"]: (x["values"]["accuracy"], x["unknown"]) for x in record_in(folder)["rows"]}


def test_the_json_and_the_csv_agree(finished):
    rows = record_in(finished)["rows"]
    with (finished / "comparison.csv").open(encoding="utf-8-sig") as file:
        lines = list(csv.DictReader(file))
    assert [row["name"] for row in rows[:3]] == ["map", "dropout", "map alone, entropy"]
    assert rows[-1]["kind"] == "baseline"
    assert [(line["row"], line["seeds"], float(line["held-out negatives auroc"])) for line in lines] == [
        (row["name"], "2", row["unknown"]["held-out negatives"]["auroc"]["mean"]) for row in rows
    ]


def test_caught_is_ranked_at_an_equal_share_of_knowns_in_every_output(finished):
    record = record_in(finished)
    printed, table = comparison_tables(record).splitlines()[2:], Comparison(record).table
    for row, line in zip(record["rows"], printed, strict=False):
        keys = ("caught_at_5", "fpr95_unknowns_accepted", "auroc", "rejected")
        caught, missed, area, rejected = (row["overall"][key] for key in keys)
        assert row["overall"]["caught"] == {key: x for key, x in caught.items() if key != "against"}
        assert caught["values"] == pytest.approx([1 - x for x in missed["values"]])
        assert caught["standing"] == missed["standing"]
        assert "standing" not in rejected
        first = [f"{100 * x['mean']:.1f}" for x in (caught, row["values"]["rejected"], area, rejected)]
        assert [x.partition("±")[0] for x in line.split()[-5:-1]] == first
        assert table.loc[row["name"], ["caught", "unknowns_rejected"]].tolist() == [caught["mean"], rejected["mean"]]
    assert (table["caught"] != table["unknowns_rejected"]).any()


def test_new_columns_of_the_csv_follow_the_released_ones(finished):
    released, now = ((x / "comparison.csv").read_text("utf-8-sig").splitlines()[0] for x in (RELEASED, finished))
    assert now.startswith(f"{released},overall caught_at_5,")


def test_a_reject_rate_that_is_asked_for_moves_caught_but_not_the_headline(compare, finished, tmp_path, undrawn):
    said = compare(tmp_path, "--reject-rate", 0.5, guides=["map"], seeds=1).stdout
    assert "all but at most 5% of the known test images" in " ".join(said.split())
    assert report(tmp_path).get("unknown-1").rows()["Method"][::6] == ["Caught at 5%↑", "Caught at 50%↑"]
    half, headline, usual = (
        {row["name"]: row["overall"][key]["values"][0] for row in record_in(x)["rows"]}
        for x, key in ((tmp_path, "caught"), (tmp_path, "caught_at_5"), (finished, "caught"))
    )
    assert headline.items() <= usual.items()
    assert min(gains := [half[name] - usual[name] for name in half]) >= 0
    assert max(gains) > 0


def test_an_interrupted_comparison_resumes_to_the_same_result(compare, finished, tmp_path, monkeypatch):
    fitted = []

    def stop_once(*cell):
        fitted.append(cell)
        if len(fitted) == 4:
            raise KeyboardInterrupt

    before_each_guide(monkeypatch, stop_once)
    compare(tmp_path, code=1)
    assert not (tmp_path / "comparison.json").exists()
    compare(tmp_path)
    assert fitted[3:] == [("dropout", 1)] * 2
    assert scores(tmp_path) == scores(finished)


def test_only_what_changed_is_fitted_again(compare, finished, tmp_path, monkeypatch):
    folder, fitted = shutil.copytree(finished, tmp_path / "copy"), []
    before_each_guide(monkeypatch, lambda *cell: fitted.append(cell))
    compare(folder, "--option", "map.prior_scale=2", seeds=1)
    assert fitted == [("map", 0)]
    assert "other data or settings" in compare(folder, "--reject-rate", 0.2, code=1).stderr
    compare(folder, "--force", guides=["dropout"], seeds=1)
    assert fitted[1:] == [("dropout", 0)]


@pytest.mark.parametrize("failure", [lambda: 1 / 0, lambda: [{"values": np.nan}]], ids=["raises", "not finite"])
def test_one_guide_s_failure_loses_no_other_result(compare, finished, tmp_path, monkeypatch, failure):
    folder = shutil.copytree(finished, tmp_path / "copy")
    before_each_guide(monkeypatch, lambda name, _: name == "laplace" and failure())
    assert "FAILED: laplace, seed 1" in compare(folder, guides=["laplace", "map", "dropout"]).stdout
    assert [failure["seed"] for failure in record_in(folder)["failures"]] == [0, 1]
    assert scores(folder) == scores(finished)
    assert "every guide failed" in compare(folder, guides=["laplace"], seeds=1, code=1).stderr


def test_nuts_on_a_subsample_says_so_and_gets_a_row_on_the_same_one(compare, tmp_path):
    settings = ("max_points=30", "chains=2", "warmup=2", "samples=4")
    result = compare(tmp_path, *(f"--option=nuts.{x}" for x in settings), guides=["nuts"], seeds=1)
    assert "subsample: 30 of" in result.stderr
    assert [row["name"] for row in record_in(tmp_path)["rows"][:2]] == ["nuts", "laplace on nuts subsample"]
    cell = json.loads((tmp_path / "progress/seed-0-laplace-on-nuts-subsample.json").read_text())
    assert cell["made_by"]["guide"]["max_points"] == cell["made_by"]["set_guide"]["max_points"] == 30


def test_the_table_fits_a_terminal(finished):
    record = record_in(finished)
    row = record["rows"][0]
    row["name"] = "laplace on nuts subsample alone, entropy"
    for key, mean in (
        ("images_per_second", 5e6),
        ("fit_seconds", 5000),
        ("megabytes", 500),
        ("closed_set_accuracy", 1),
    ):
        row["values"][key]["mean"] = mean
    for cell in (*row["overall"].values(), row["values"]["rejected"], row["values"]["closed_set_accuracy"]):
        cell |= {"mean": 1, "std": 0.2}
    record["failures"] = [{"name": "sgld", "seed": 0, "error": "long " * 40}]
    assert max(map(len, comparison_tables(record).splitlines())) <= 80


def test_options_go_to_the_guides_that_have_them():
    entries = entries_for({"map": MAP(), "sgld": SGLD()}, ["sgld.epochs=3", "guide.epochs=2", "guide.chains=3"])
    assert (entries["map"].guide.epochs, entries["sgld"].guide.epochs, entries["sgld"].guide.chains) == (2, 3, 3)
    with pytest.raises(PyrosetError, match="not a setting of any guide"):
        entries_for({"map": MAP()}, ["guide.chains=3"])


def test_nothing_is_reused_from_other_code_or_from_other_training(compare, finished, tmp_path, monkeypatch):
    def reused(*options):
        said = compare(folder, *options, guides=["map"], seeds=1).stderr
        return [name for name in ("map", "baselines") if f"{name}: done already" in said]

    folder = shutil.copytree(finished, tmp_path / "copy")
    assert reused() == ["map", "baselines"]
    assert reused("--option", "guide.prior_scale=2") == []  # the baselines' class head has that prior too
    monkeypatch.setattr("pyroset.analysis.comparison.runner.fingerprint", lambda: "other code")
    assert reused("--option", "guide.prior_scale=2") == []


def test_the_reference_holds_every_guide_against_nuts_and_is_not_sampled_twice(compare, finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "copy")
    options = ["--reference", "nuts", *(f"--option=nuts.{x}" for x in ("chains=2", "warmup=2", "samples=4"))]
    output, fidelity = compare(folder, *options).stdout, record_in(folder)["fidelity"]
    assert {head: list(x["guides"]) for head, x in fidelity.items()} == {
        x: ["map", "dropout"] for x in ("class_head", "set_head")
    }
    assert fidelity["set_head"]["chains"]["samples"] == 4
    assert "Against NUTS: set head" in output
    assert max(len(line) for line in output.splitlines() if str(folder) not in line) <= 80
    assert "nuts reference: done already" in compare(folder, *options).stderr
    assert scores(folder) == scores(finished)


def test_no_baseline_is_below_chance_on_a_class_that_lies_between_the_known_ones(quiet):
    features, labels = blobs(900, width=40, classes=7)
    features = features + 20 * np.eye(40, dtype="f4")[labels] * (labels < 6)[:, None] + 1
    settings, known = Settings.of("map", encoder="none", options=["guide.min_steps=40"]), labels[:600] < 6
    data = dataset(as_samples(features[:600][known], labels=labels[:600][known]))
    data = prepare_training_data(set_up(data, settings, CPU, hold_out_test=False), settings)
    found = baselines(data, fit_head(settings.guide, data.class_task, 2, 0)[0], 0)
    assert len(found) == 6
    for name, build in found.items():
        scores = build()(torch.from_numpy(features[600:])).numpy()
        assert auroc(scores[labels[600:] < 6], scores[labels[600:] == 6]) > 0.75, name
