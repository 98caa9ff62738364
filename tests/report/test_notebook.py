"""`pyroset.evaluate`, `diagnose` and `compare`, on arrays."""

import json
import re
import warnings
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from pyro.infer.autoguide import AutoNormal

import pyroset
from pyroset import PyrosetError, PyrosetWarning
from pyroset.analysis.diagnostics import reference
from pyroset.cli.tables import comparison_tables
from pyroset.guides import MAP, SGLD, Laplace, PyroGuide
from tests.guides.tiny import quick
from tests.report.pages import report
from tests.synthetic import bars, blobs, speckles

pytestmark = pytest.mark.usefixtures("quiet")
FEATURES, LABELS = blobs(240, classes=4)
QUICK = {"encoder": "none", "draws": 10, "options": {"guide.min_steps": 30, "guide.learning_rate": 0.01}}
SHORT_CHAINS = {"nuts.chains": 2, "nuts.warmup": 2, "nuts.samples": 4}


def test_evaluate_gives_what_the_command_gives(cli, robust_run, tmp_path):
    images, labels = bars(80, seed=4, classes=("across", "down", "slant"))
    images, labels, model = np.r_[images, speckles(20, 4)], [*labels, *["dots"] * 20], pyroset.load(robust_run)
    np.savez(tmp_path / "test.npz", images=images, labels=labels)
    found = pyroset.evaluate(model, images, labels)
    assert json.loads(json.dumps(found)) == json.loads(
        cli("evaluate", robust_run, tmp_path / "test.npz", "--json").stdout
    )

    found = pyroset.evaluate(model, images, labels, unknown={"<b>dots</b>": speckles(20, 4)})
    assert found.table["auroc"]["<b>dots</b>"] == found["unknown"]["other classes"]["auroc"] > 0.9
    assert found["known"]["closed_set_nll"] < found["known"]["nll"]
    assert found._repr_html_().count("<img") == 3
    assert "<b>" not in (shown := found._repr_html_())
    assert re.findall("<th>(.+)</th>", shown)[:4] == ["caught at 5%", "knowns rejected", "AUROC", "unknowns rejected"]
    assert "fpr95_unknowns_accepted" in found.table
    assert "fpr95_unknowns_accepted" not in shown
    assert found.figures["roc"]._repr_png_().startswith(b"\x89PNG")


def test_a_prediction_is_a_table(model):
    prediction = model.predict(bars(5)[0])
    frame = prediction.to_frame()
    assert list(frame["label"]) == list(prediction.label)
    assert list(frame["p_unknown"]) == list(prediction.probs[:, -1])


def test_diagnose_finds_too_wide_a_guide_and_chains_that_stood_still_in_a_saved_model(tmp_path):
    wide, still = Laplace(min_steps=100, recentre=False, temperature=1.0, tune_prior=False), quick(SGLD, step_size=1e-4)
    pyroset.fit(FEATURES, LABELS, encoder="none", guide=wide, set_guide=still).save(tmp_path / "model.safetensors")
    found = pyroset.diagnose(pyroset.load(tmp_path / "model.safetensors"), *blobs(200, seed=1, classes=5))
    warnings = " ".join(found.table.query("level == 'warning'")["text"])
    assert "posterior is too wide" in warnings
    assert "set head's sgld chains have not mixed" in warnings
    assert list(found["monte_carlo"]["unknown"]) == ["other classes"]
    assert "R-hat" in found._repr_html_()


def test_diagnose_finds_no_width_in_a_good_model_and_a_reference_knows_the_fits_images(model, monkeypatch, recwarn):
    assert not pyroset.diagnose(model, *bars(200, seed=2)).table["text"].str.contains("too wide").any()
    like = reference._sampler_like
    monkeypatch.setattr(reference, "_sampler_like", lambda guide: replace(like(guide), chains=2, warmup=1, samples=4))
    monkeypatch.setattr(reference, "_guides", lambda own: {own.name: own})
    small = pyroset.fit(FEATURES, LABELS, guide="map", **QUICK)
    found = pyroset.diagnose(small, FEATURES, LABELS, reference="nuts")
    assert found["reference"]["class_head"]["points"] == 240
    assert "fidelity-set-head" in found.figures
    assert not any("not just the images" in str(x.message) for x in recwarn)
    with pytest.warns(PyrosetWarning, match="not just the images"):
        pyroset.diagnose(small, FEATURES[:100], LABELS[:100], reference="nuts")


@pytest.fixture(scope="module")
def comparison():
    with warnings.catch_warnings(action="ignore", category=PyrosetWarning):
        guides = {"point": MAP(), "<i>$masks$</i>": "dropout"}
        settings = QUICK | {"options": QUICK["options"] | SHORT_CHAINS, "reject_rate": 0.1}
        return pyroset.compare(FEATURES, LABELS, guides=guides, seeds=2, reference="nuts", **settings)


def test_with_no_unknown_images_each_seed_leaves_a_class_out(comparison):
    record, table = comparison.record, comparison.table
    assert len({tuple(names) for names in record["left_out"].values()}) == 2
    assert record["data"]["unknown: left-out classes"]["images"] == 60
    assert sum(record["data"][part]["images"] for part in ("train", "calibration", "test")) == 180
    assert table["auroc"]["point"] > 0.9
    assert table["kind"]["Mahalanobis"] == "baseline"
    assert table["closed_set_nll"]["point"] == pytest.approx(table["nll"]["point alone, entropy"])
    assert "tie" not in set(comparison.standings["closed_set_accuracy"])  # 36 test images cannot show one


def test_a_comparison_displays_itself(comparison):
    assert comparison.fidelity["spread_ratio"]["set", "point"] == 0
    assert "±" in repr(comparison)
    assert re.match(" +Caught at 5% +Knowns rejected +AUROC +Unknowns rejected", repr(comparison))
    assert comparison._repr_html_().count("<img") == 3
    assert "<i>" not in comparison._repr_html_()


def test_a_doubtful_reference_and_a_bug_in_a_guide_are_said_in_every_output(tmp_path, undrawn):
    def buggy(model):
        return {}["oops"]

    guides = {"map": MAP(), "mine": PyroGuide(buggy)}
    settings = QUICK | {"options": QUICK["options"] | SHORT_CHAINS}
    with pytest.warns(PyrosetWarning) as caught:
        found = pyroset.compare(FEATURES, LABELS, guides=guides, seeds=1, reference="nuts", **settings)
    outputs = [repr(found), found._repr_html_(), found.report(tmp_path).read_text(encoding="utf-8")]
    for text in (*outputs, " ".join(str(x.message) for x in caught), " ".join(comparison_tables(found.record).split())):
        assert "reference is itself in doubt" in text
        assert "mine failed on the class head" in text
        assert "KeyError in test_notebook.py" in text


def test_its_report_replaces_nothing_unasked(comparison, tmp_path, undrawn):
    assert comparison.report(tmp_path) == comparison.report(tmp_path) == tmp_path / "report.html"
    page = report(tmp_path)
    assert list(page.get("fidelity-set_head").rows())[-2:] == ["<i>$masks$</i>", "nuts, between chains"]
    assert "without a quarter of the classes" in page.get("summary").text
    other = type(comparison)(comparison.record | {"name": "other"})
    with pytest.raises(PyrosetError, match="holds another comparison"):
        other.report(tmp_path)
    with pytest.raises(PyrosetError, match="was not written by this command"):
        other.report(tmp_path / "figures", force=True)
    assert "compared on other" in other.report(tmp_path, force=True).read_text(encoding="utf-8")


def test_a_test_label_that_training_lacks_is_unknown_and_like_guides_are_numbered():
    guides = ["map", MAP(), MAP(prior_scale=1.0)]
    found = pyroset.compare(FEATURES, LABELS, test=blobs(100, 1, classes=5), guides=guides, seeds=1, seed=3, **QUICK)
    assert list(found.table.query("kind == 'guide'").index) == ["map", "map 2"]
    assert (found.record["seeds"], found.record["left_out"]) == ([3], {})
    assert found.record["data"]["unknown: other classes"]["images"] == 20


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"guide": "map"}, "no argument 'guide'"),
        ({"guides": "map"}, "must be a list"),
        ({"guides": []}, "must be a list"),
        ({"guides": {"Mahalanobis": "map"}}, "how a baseline's row is named"),
        ({"guides": [Laplace]}, r"such as Laplace\(\)"),
        ({"guides": [AutoNormal]}, r"such as PyroGuide\(AutoNormal\)"),
        ({"seeds": 0}, "seeds"),
        ({"margin": 0}, "margin"),
        ({"reference": "hmc"}, "must be nuts"),
        ({"test": FEATURES}, "test must be a pair"),
        ({"guides": [MAP(learning_rate=1e30)], "seeds": 1}, "every guide failed, the first because .* not finite"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(arguments, cause):
    with pytest.raises(PyrosetError, match=cause):
        pyroset.compare(FEATURES, LABELS, encoder="none", **arguments)


def test_a_path_is_not_a_model():
    with pytest.raises(PyrosetError, match=r"pyroset\.load"):
        pyroset.evaluate("runs/first", FEATURES, LABELS)


def test_the_worked_example_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/research.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert names["comparison"].table["closed_set_accuracy"]["low rank"] > 0.9
    assert sorted(names["ranking"].index) == ["laplace", "low rank"]
    assert (tmp_path / "weights.png").stat().st_size > 10_000
