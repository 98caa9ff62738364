"""What a run's report opens with."""

import shutil

import numpy as np
import pytest

from pyroset.base.files import read_json, write_json
from pyroset.report.readiness import Readiness, Share
from pyroset.runs.results import _pick_examples
from pyroset.runs.run import Run
from tests.report.pages import report
from tests.report.saved import save_run
from tests.synthetic import speckles

CLASSES = ["cat", "dog", "cow"]


def with_counts(folder, like, *, lost, caught, wrong=0, n_known=240, n_calibration=2000):
    """`lost` and `caught` are at 1%, 5%, 10% and 20%, of which the first is the model's own. There are 60 unknowns."""
    calibration = {"method": "exact", "images": n_calibration, "classes": {}}
    known, unknown = save_run(
        folder, like, CLASSES, {"photos": 0}, n_known=n_known, calibration=calibration, warnings=[]
    )
    arrays = dict(np.load(folder / "results.npz"))
    for number, (results, counts) in enumerate([(known, lost), (unknown["photos"], caught)]):
        p_values = np.array([0.01, 0.05, 0.1, 0.2, 1])[np.searchsorted(counts, np.arange(len(results.truth)), "right")]
        given = (results.truth + (np.arange(len(p_values))[::-1] < wrong)) % 3
        arrays[f"{number}/prediction.p_value"] = p_values
        arrays[f"{number}/prediction.class_index"] = np.where(p_values <= 0.01, -1, given)
    np.savez(folder / "results.npz", **arrays)
    write_json(folder / "metrics.json", read_json(folder / "metrics.json") | {"reject_rate": 0.01})
    return folder


def test_each_rate_has_its_counts_intervals_and_command(robust_run, tmp_path, undrawn):
    page = report(with_counts(tmp_path, robust_run, lost=(2, 3, 5, 9), caught=(30, 57, 58, 60), n_known=48))
    rows = page.get("rates").rows()
    assert rows["1% the model's own"] == ["2 of 48 4% (1 to 14%)", "30 of 60 50% (38 to 62%)"]
    assert rows["5%"][1] == "57 of 60 95% (86 to 98%)"
    assert "pyroset predict RUN IMAGES --reject-rate 0.05" in rows
    assert page.get("summary").text.startswith("Fit to ship at a reject rate of 5%")
    assert "Choose 5%," in page.text
    assert "At its own rate of 1%, of 48 known test images" in page.text
    assert "The test's 2 of 48 is within chance of that." in page.text


@pytest.mark.parametrize(
    ("counts", "obstacle"),
    [
        ({"caught": (20, 30, 47, 47)}, "under 80% of some unknowns, even at a rate of 10%: 47 of 60 in photos"),
        ({"lost": (12, 20, 30, 50)}, "more known images than its rate allows: 12 of 240, where 1% would be about 2"),
        ({"wrong": 13}, "get the wrong class: 13 of 238"),
        ({"n_known": 19, "lost": (0, 0, 0, 0)}, "too few to tell"),
    ],
)
def test_what_stands_in_the_way_is_named(robust_run, tmp_path, undrawn, counts, obstacle):
    page = report(with_counts(tmp_path, robust_run, **{"lost": (2, 12, 24, 48), "caught": (59, 60, 60, 60)} | counts))
    assert page.get("summary").text.startswith("Not ready to ship yet")
    assert [obstacle in x.text for x in page.get("obstacles").all("li")] == [True]


def test_a_rate_that_rests_on_few_images_is_not_advised(robust_run, tmp_path):
    run = Run.open(with_counts(tmp_path, robust_run, lost=(2, 12, 24, 48), caught=[60] * 4, n_calibration=120))
    for own, advised in ((0.01, 0.01), (0.1, 0.05)):
        assert Readiness.of(run.record, run.metrics | {"reject_rate": own}, *run.results()).advised.rate == advised


@pytest.mark.parametrize(("share", "total"), [(0.01, 48), (0.05, 48), (0.05, 500)])
def test_a_rate_that_holds_is_seldom_said_not_to(share, total):
    counts, chances = np.unique(np.random.default_rng(0).binomial(total, share, 4000), return_counts=True)
    assert np.average([Share(x, total).is_surely_over(share) for x in counts], weights=chances) < 0.03


def test_every_mistake_of_a_small_test_shows_with_its_name(robust_run, tmp_path, undrawn):
    known, _ = save_run(tmp_path, robust_run, list("abcdefg"), {})
    wrong = np.flatnonzero(known.prediction.class_index != known.truth)
    assert len(wrong) > 2
    assert set(wrong) <= set(_pick_examples(known.prediction, known.truth))
    shown = report(tmp_path).get("confusions").all("figure")
    assert sorted(x.all("span")[-1].text for x in shown) == sorted(f"<i>{x}.png" for x in wrong)


def test_unknowns_that_are_evaluated_later_join_the_report(cli, mislabelled_run, tmp_path, undrawn):
    run = shutil.copytree(mislabelled_run, tmp_path / "run")
    page = report(run)
    assert "No unknown images were tested" in page.get("obstacles").text
    assert "% likely that this label is wrong suggested: " in page.text
    for name, count in (("first", 30), ("second", 25)):
        np.save(tmp_path / name, speckles(count))
        cli("evaluate", run, "--unknown", tmp_path / f"{name}.npy")
    text = (run / "report.html").read_text(encoding="utf-8")
    assert ("No unknown" in text, str(tmp_path) in text) == (False, False)
    assert sorted(x.split()[2] for x in report(run).get("rates").rows()["10%"][1:3]) == ["25", "30"]
    assert page.get("roc") is None is not report(run).get("roc")
    assert "second.npy[" in report(run).get("verdict-unknown").text + report(run).get("verdict-confident").text

    (run / "report.html").write_text("my notes")
    assert "does not have these unknowns" in cli("evaluate", run, "--unknown", tmp_path / "first.npy").stderr
    assert (run / "report.html").read_text() == "my notes"
