"""Whole runs, fitted in a moment on ready-made features."""

import json
from dataclasses import replace

import numpy as np
import pytest

from pyroset import PyrosetError
from pyroset.analysis.diagnostics import diagnose, reference
from pyroset.base import arviz_compat
from pyroset.base.devices import CPU
from pyroset.base.messages import collect_warnings
from pyroset.data.location import Location
from pyroset.guides import MAP, SGLD, Dropout, Ensemble, Laplace, MeanField
from pyroset.runs.run import Run
from pyroset.runs.writing import Draft
from pyroset.training.fitting import fit_model
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings
from tests.guides.tiny import quick
from tests.synthetic import blobs

pytestmark = pytest.mark.usefixtures("quiet")
POINT, GOOD = quick(MAP, learning_rate=0.01), quick(Dropout, learning_rate=0.01, input_rate=0.05, hidden_rate=0.25)


@pytest.fixture
def make_run(tmp_path):
    def make(guide, set_guide=POINT, draws=100, classes=3, reject_rate=None):
        features, labels = blobs(600, classes=classes)
        negatives = blobs(200, seed=1, classes=1)[0][:, ::-1]
        np.savez(tmp_path / "blobs.npz", images=np.r_[features, negatives], labels=[*labels, *["unknown"] * 200])
        location = Location.of(str(tmp_path / "blobs.npz"), None, None, None)
        settings = Settings.of(guide, set_guide, "none", recipe="paper", draws=draws, reject_rate=reject_rate)
        with collect_warnings() as warnings:
            start = set_up(location.load(), settings, CPU, hold_out_test=True)
            fit = fit_model(start, settings)
        with Draft(tmp_path / "run", force=True) as draft:
            draft.write(fit, start.audit, location, {"command": "", "warnings": warnings})
            return Run.open(draft.publish())

    return make


def said(result, level):
    return " ".join(f"{x['text']} {x['advice']}" for x in result["findings"] if x["level"] == level)


def test_a_good_run_is_quiet_needs_no_data_and_is_saved_for_arviz(make_run, tmp_path):
    run = make_run(GOOD, GOOD, reject_rate=0.05)
    (tmp_path / "blobs.npz").unlink()
    result, folder = diagnose(run), run.folder / "diagnostics"
    assert run.record["warnings"] == []
    assert said(result, "warning") == ""
    assert result["chains"] == {}
    assert "no R-hat is given" in said(result, "ok")
    assert "R-hat" not in json.dumps(result["tables"])
    assert json.loads((folder / "diagnostics.json").read_text()) == result
    assert sorted(x.name for x in folder.iterdir()) == ["class_head.nc", "diagnostics.json", "set_head.nc"]

    prediction = run.results()[0].prediction
    assert result["monte_carlo"]["known"]["confidence_error"]["mean"] == pytest.approx(
        prediction.mc_error.mean(), rel=0.15
    )
    draws = arviz_compat.import_arviz().from_netcdf(folder / "class_head.nc").posterior["probability"]
    assert dict(draws.sizes) == {"chain": 1, "draw": 100, "image": 32, "outcome": 3}
    name = next(x for x in draws["image"].values if x.startswith("known #"))
    mean = draws.sel(image=name, outcome="2").mean().item()
    assert mean == pytest.approx(prediction.known_probs[int(name.removeprefix("known #")), 2], abs=1e-5)


def test_too_few_draws_fire(make_run):
    result = diagnose(make_run(quick(Dropout, input_rate=0.5, hidden_rate=0.25), draws=3))
    assert "class head has only 3 draws" in said(result, "warning")
    assert "more draws could flip" in said(result, "warning")
    assert result["monte_carlo"]["all"]["draws_to_settle"] > 30


@pytest.mark.parametrize("head", ["class head", "set head"])
def test_a_guide_that_is_far_too_wide_fires_in_fit_and_in_diagnose(make_run, head):
    bad = quick(MeanField, prior_scale=1e3, initial_scale=1.0, temperature=1.0, learning_rate=0.01)
    run = make_run(*((bad, POINT) if head == "class head" else (POINT, bad)), draws=10)
    (warning,) = run.record["warnings"]
    assert f"the {head}'s meanfield draws have" in warning
    assert f"The {head}'s meanfield draws have" in said(diagnose(run), "warning")


def test_chains_that_barely_move_fire_in_fit_and_in_diagnose(make_run):
    run = make_run(quick(SGLD, step_size=1e-3, warmup=20, samples=12, thin=1))
    assert "class head's sgld chains have not mixed" in run.record["warnings"][0]
    result = diagnose(run)
    assert "class head's sgld chains have not mixed" in said(result, "warning")
    assert list(result["chains"]) == ["class_head"]
    assert (run.folder / "diagnostics/class_head_chains.nc").is_file()


def test_points_and_members_are_called_what_they_are(make_run):
    result = diagnose(make_run(POINT))
    assert said(result, "ok").count("no Monte Carlo error") == 2
    assert result["monte_carlo"]["all"]["confidence_error"]["max"] == result["monte_carlo"]["all"]["could_flip"] == 0
    assert result["tables"] == []
    assert "2 ensemble members are not posterior draws" in said(diagnose(make_run(quick(Ensemble))), "ok")


def test_one_class_has_no_chains_to_judge(make_run):
    result = diagnose(make_run(quick(SGLD), GOOD, classes=1))
    assert result["chains"] == {}
    assert said(result, "warning") == ""


def test_the_reference_shares_the_fits_trunk_says_its_limits_and_is_kept(make_run, monkeypatch):
    like = reference._sampler_like
    monkeypatch.setattr(reference, "_sampler_like", lambda guide: replace(like(guide), chains=2, warmup=3, samples=5))
    run = make_run(quick(Laplace, max_points=60), GOOD)
    result = diagnose(run, reference="nuts")
    tuned = run.record["facts"]["class_head"]["prior_precision"]
    assert tuned != pytest.approx(128 / 2**2)
    assert result["reference"]["class_head"]["prior_precision"] == pytest.approx(tuned, rel=1e-6)
    assert list(result["reference"]) == ["class_head", "set_head"]
    assert list(result["reference"]["set_head"]["guides"]) == ["map", "laplace", "meanfield", "dropout"]
    assert "class head's reference uses a subsample, 60 of" in said(result, "note")
    assert "set head's reference uses a subsample" not in said(result, "note")
    assert "no verdict on this run's dropout" in said(result, "note")
    assert "NUTS reference is itself in doubt" in said(result, "warning")
    assert diagnose(run) == result


def test_the_reference_takes_the_prior_that_the_run_tuned_on_all_its_examples(make_run, monkeypatch):
    like = reference._sampler_like
    small = {"chains": 2, "warmup": 1, "samples": 4, "max_points": 40}
    monkeypatch.setattr(reference, "_sampler_like", lambda guide: replace(like(guide), **small))
    run = make_run(POINT, quick(Laplace), classes=1)
    found = diagnose(run, reference="nuts")["reference"]["set_head"]
    assert found["points"] < run.record["facts"]["set_head"]["points"]
    assert found["prior_precision"] == run.record["facts"]["set_head"]["prior_precision"]


def test_draws_that_are_right_but_far_too_unsure_fire_in_fit_and_in_diagnose(make_run):
    run = make_run(Laplace(min_steps=100, recentre=False, temperature=1.0, tune_prior=False, max_points=30), draws=300)
    result = diagnose(run)
    assert result["quality"]["class_head"]["draws"] > 0.98
    assert "laplace draws have ECE" in run.record["warnings"][0]
    assert "laplace draws have ECE" in said(result, "warning")


def test_an_unknown_reference_is_refused(make_run):
    with pytest.raises(PyrosetError, match="must be nuts"):
        diagnose(make_run(POINT), reference="hmc")


def test_the_command_fits_a_terminal_writes_the_report_and_ends_with_what_to_do(make_run, cli, monkeypatch):
    run, reported = make_run(quick(Dropout, input_rate=0.5), draws=3), []
    run.record["unknown_sets"] = ["a very long name for a set of unknown images"]
    (run.folder / "run.json").write_text(json.dumps(run.record))
    monkeypatch.setattr("pyroset.report.write_report", lambda folder: reported.append(folder) or folder / "report.html")
    output = cli("diagnose", run.folder).stdout
    assert reported == [run.folder]
    assert max(len(line) for line in output.splitlines() if str(run.folder) not in line) <= 80
    assert output.index("draws needed") < output.index("Findings") < output.rindex("\nok ") < output.index("WARNING")
    assert "not a run's folder" in cli("diagnose", run.folder / "model.safetensors", code=1).stderr
