import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyroset
from pyroset import PyrosetError
from pyroset.labelling.table import read_labels
from pyroset.runs.finding import find_samples
from pyroset.runs.run import Run
from tests.report.pages import report
from tests.synthetic import MARKUP, MISLABELLED, bars, blobs


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def audited(path):
    table = pd.read_csv(path, encoding="utf-8-sig")
    return table.assign(position=table.source.str.extract(r"\[(\d+)\]$")[0].astype(int))


def test_swapped_labels_and_strays_come_first_with_their_reasons():
    features, truth = blobs(600, width=20, classes=4)
    labels, swapped, strays = truth.copy(), np.arange(3, 600, 25), [0, 1, 2]
    labels[swapped] = (labels[swapped] + 1) % 4
    features[strays] = 12 * np.eye(20)[[10, 13, 16]]
    found = pyroset.audit(features, labels, encoder="none")
    assert list(found) == ["source", "label", "suggested", "reason", "score", "position"]
    assert found.score.is_monotonic_decreasing
    assert set(found.position[:27]) == {*swapped, *strays}
    assert (found.reason[27:] != "looks right").sum() <= 3
    by_position = found.set_index("position").sort_index()
    assert by_position.label.tolist() == labels.astype(str).tolist()
    mistaken = by_position.loc[swapped].query("reason == 'looks like another class'")
    assert len(mistaken) >= 22  # one from the tail of its class may pass for a stray
    assert mistaken.suggested.tolist() == truth[mistaken.index].astype(str).tolist()
    assert (
        by_position.loc[strays, ["suggested", "reason"]].to_numpy().tolist() == [["unknown", "looks like no class"]] * 3
    )


def test_copies_with_the_same_wrong_label_cannot_vouch_for_each_other():
    features, labels = blobs(150, width=20)
    copies = features[0] + np.random.default_rng(0).normal(0, 0.01, (6, 20)).astype("f4")
    found = pyroset.audit(np.vstack([copies, features[1:]]), [*[1] * 6, *labels[1:]], encoder="none")
    assert set(found.position[:6]) == set(range(6))
    assert set(found.suggested[:6]) == {"0"}


@pytest.mark.usefixtures("quiet")
@settings(max_examples=12)
@given(st.integers(1, 4), st.integers(5, 12), st.sampled_from([1, 2, 30]), st.booleans())
def test_tiny_or_odd_data_gets_a_score_for_every_image(n_classes, per_class, width, is_constant_but_one):
    features = np.random.default_rng(width).normal(size=(n_classes * per_class, width))
    features[:, 1:] *= not is_constant_but_one
    found = pyroset.audit(features, np.arange(len(features)) % n_classes, encoder="none")
    assert sorted(found.position) == list(range(len(features)))
    assert found.score.between(0, 1).all()
    assert ((found.suggested == found.label) == (found.reason == "looks right")).all()


def test_bad_arguments_are_named():
    with pytest.raises(PyrosetError, match="audit has no argument 'guides'"):
        pyroset.audit(*blobs(30), guides=[])


def test_an_encoder_that_has_learnt_the_labels_does_not_vouch_for_them():
    images, labels = bars(301)
    labels[MISLABELLED] = labels[np.add(MISLABELLED, 1)]
    options = {"encoder.epochs": 8, "recipe.near_copies": False}
    found = pyroset.audit(images[:300], labels[:300], encoder="supervised", options=options)
    assert sorted(found.position[: len(MISLABELLED)]) == list(MISLABELLED)


def test_an_edited_audit_corrects_and_drops(cli, mislabelled_run, monkeypatch):
    monkeypatch.setattr("pyroset.report.write_report", str)
    monkeypatch.setattr("pyroset.analysis.diagnostics.diagnose", lambda *_, **__: None)
    before = Run.open(mislabelled_run)
    assert "Next: pyroset fit --from" in cli("audit", mislabelled_run).stdout
    assert "may hold labels" in cli("audit", mislabelled_run, "--out", "audit.csv", code=1).stderr
    table = audited("audit.csv")
    assert len(table) == before.record["data"]["train"]["images"]
    n_wrong = table.position.isin(MISLABELLED).sum()
    assert n_wrong >= 4
    assert table.position[:n_wrong].isin(MISLABELLED).all()

    table.loc[: n_wrong - 1, "label"] = [*table.suggested[: n_wrong - 1], "(Drop)"]
    table.to_csv("edited.csv", sep=";", index=False)
    result = cli("fit", "--from", mislabelled_run, "--labels", "edited.csv", "--out", "second")
    assert f"{n_wrong - 1} corrected, 1 dropped" in result.stderr
    assert "left-out classes, AUROC" in result.stdout
    after = Run.open(Path("second"))
    assert after.record["calibration"]["images"] == len(table) - n_wrong
    assert set(after.samples.digests) == set(before.samples.digests)
    assert set(find_samples(after).train.names()) == set(table.source) - {table.source[n_wrong - 1]}
    own = find_samples(after)
    unedited = read_labels(Path("audit.csv"), after.record["classes"], own.scale, own)
    assert unedited.labels.tolist() == table.label.replace("(Drop)", "(drop)").tolist()
    cli("audit", "second", "--out", "again.csv")
    again = audited("again.csv")
    assert again.label.tolist() == bars(300, classes=("across", "down", MARKUP))[1][again.position].tolist()


def test_a_run_without_its_audit_gets_the_same_one_again(cli, mislabelled_run):
    shutil.copytree(mislabelled_run, "private", ignore=shutil.ignore_patterns("training.npz"))
    cli("audit", mislabelled_run)
    cli("audit", "private")
    pd.testing.assert_frame_equal(audited("audit.csv")[:4], audited("audit-2.csv")[:4], atol=1e-3)


@pytest.mark.usefixtures("undrawn")
def test_the_report_shows_the_worst(mislabelled_run):
    page, audit = report(shutil.copytree(mislabelled_run, Path("run"))), Run.open(mislabelled_run).audit()
    shown = [x for x in page.all("figure") if "suggested:" in x.text]
    assert [x.all("span")[-1].text for x in shown] == [Path(x).name for x in audit.names[: audit.n_suspects]]
    assert all(
        f"labelled {x}" in figure.text and figure.all("img") for x, figure in zip(audit.labels, shown, strict=False)
    )
