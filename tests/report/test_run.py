import shutil

import numpy as np
import pytest
from matplotlib.text import Text

from pyroset import PyrosetError
from pyroset.base.files import read_json, write_json
from pyroset.report import write_report
from pyroset.report.page import _save
from pyroset.runs.run import Run
from tests.report.pages import report
from tests.report.saved import SCORE_NAMES, save_run

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # a missing glyph, or a layout that collapsed
CLASSES = ["cat", "dog", "cow"]


def drawn_texts(figure):
    return {text.get_text(): text for text in figure.findobj(Text)}


def test_a_fitted_run_gets_a_page_and_figure_files_without_its_model(robust_run, tmp_path):
    folder = shutil.copytree(robust_run, tmp_path / "run", ignore=lambda *_: ["model.safetensors", "splits.npz"])
    page, record, metrics = report(folder), read_json(folder / "run.json"), read_json(folder / "metrics.json")

    known = metrics["known"]
    assert f"it names {round(known['accuracy'] * known['images'])} rightly" in page.get("summary").text
    assert "Eq. " not in page.get("diagnostics").text
    assert "About 5% of known images" in page.get("summary").text
    assert f"the threshold, {record['threshold']:.2f}," in page.get("scores").text
    assert all(x in page.text for x in ("pyroset fit .../bars.npz", record["data"]["train"]["sha256"]))
    stems = [{path.stem for path in (folder / "figures").glob(pattern)} for pattern in ("*.png", "*.pdf")]
    assert stems[0] == stems[1] >= {"fig4c-known-entropy", "scores", "reliability", "confusion", "training"}


def test_the_numbers_are_those_of_metrics_json(robust_run, tmp_path, undrawn):
    save_run(tmp_path, robust_run, CLASSES, {"letters": 3, "photos": 0}, seen_kinds=["letters"])
    # Every number differs from the others and from the results, so none can come from the wrong place.
    metrics, values = read_json(tmp_path / "metrics.json"), iter(np.linspace(0.1, 0.9, 60))
    for part in (metrics, metrics["point"]):
        for group in (part["known"], *part["unknown"].values()):
            group |= {key: next(values) for key, x in group.items() if isinstance(x, float)}
    write_json(tmp_path / "metrics.json", metrics)
    page, passes = report(tmp_path), {"MC dropout": metrics, "No MC dropout": metrics["point"]}

    def cells(group, *shares):
        return [f"{group[key]:.2%}" for key in shares] + [f"{group[key]:.3f}" for key in ("nll", "brier")]

    table = page.get("table-1").rows()
    assert table["Test set"] == list(passes)
    assert table["Known test images"] == [f"{x['known']['accuracy']:.2%}" for x in passes.values()]
    for name, x in passes.items():
        assert page.get("known-measures").rows()[name] == cells(x["known"], "rejected", "closed_set_accuracy", "ece")
    for name, x in metrics["unknown"].items():
        assert table[name] == [f"{part['unknown'][name]['rejected']:.2%}" for part in passes.values()]
        first = [f"{y:.2%}" for y in (x["caught_at_5"], metrics["known"]["rejected"], x["auroc"], x["rejected"])]
        assert page.get("unknown-measures").rows()[name] == [*first, "60", *cells(x, "oscr", "fpr95_knowns_rejected")]
    assert list(table)[-3:] == ["photos", "Unknown, of a kind seen in training", "letters"]


@pytest.mark.parametrize(("name", "shown"), [("mnist", True), ("digits", False)])
def test_published_numbers_appear_only_for_the_papers_data(robust_run, tmp_path, undrawn, name, shown):
    save_run(tmp_path, robust_run, CLASSES, {"Fashion-MNIST": 0}, name=name)
    assert report(tmp_path).get("table-1").rows()["Fashion-MNIST"][2:] == ["70.45%", "70.23%"] * shown


def test_a_run_that_lacks_caught_at_5_shows_it(robust_run, tmp_path, undrawn):
    save_run(tmp_path, robust_run, CLASSES, {"photos": -2})
    metrics = read_json(tmp_path / "metrics.json")
    caught = [part["unknown"]["photos"].pop("caught_at_5") for part in (metrics, metrics["point"])]
    write_json(tmp_path / "metrics.json", metrics)
    assert report(tmp_path).get("unknown-measures").rows()["photos"][0] == f"{caught[0]:.2%}"
    assert Run.open(tmp_path).metrics["point"]["unknown"]["photos"]["caught_at_5"] == pytest.approx(caught[1])


def test_each_rejection_is_put_down_to_its_largest_score(robust_run, tmp_path, undrawn):
    _, unknown = save_run(tmp_path, robust_run, CLASSES, {"photos": 1})
    page, rejected = report(tmp_path), np.flatnonzero(unknown["photos"].prediction.class_index < 0)
    second = (rejected % 4 == 0).mean()
    rows = page.get("novelty-scores").rows()
    column = [rows[name][-1] for name in (*SCORE_NAMES, "Images rejected")]
    assert column == [f"{1 - second:.0%}", f"{second:.0%}", str(len(rejected))]
    examples = page.get("verdict-unknown").all("figure")
    expected = [SCORE_NAMES[int(x.all("span")[-1].text[3:-4]) % 4 == 0] for x in examples]
    assert [x.all("span")[-2].text.removeprefix("by ") for x in examples] == expected
    assert set(expected) == set(SCORE_NAMES)
    assert "by " not in page.get("verdict-confident").text


def test_names_stay_text(robust_run, tmp_path, undrawn):
    classes, odd = ["<b>", "$x_1$", "_under", r"$\frac{$"], r"_$\oops$<script>"
    save_run(tmp_path, robust_run, classes, {odd: -1}, name="<script>", about="<u>credit", warnings=["<u>careful"])
    page = report(tmp_path)
    assert not page.all("u") + page.all("i")
    assert all(text in page.text for text in (*classes, odd, "<u>credit", "Warning: <u>careful"))
    assert page.get("key") is None
    expected = {"fig2-missed-classes-1": classes, "confusion": [*classes, odd], "roc": [odd], "scores": [odd]}
    for name, texts in expected.items():
        assert not any(drawn_texts(undrawn[name])[text].get_parse_math() for text in texts)
    for name in ("fig3-confident-misses-1", "confusion", "scores"):
        _save(undrawn[name], tmp_path / name)  # broken mathematics would raise here


@pytest.mark.parametrize("name", ["猫", "قطة", "very " * 40])
def test_names_that_cannot_be_drawn_become_numbers_with_a_key(robust_run, tmp_path, undrawn, name):
    save_run(tmp_path, robust_run, ["dog", name], {name: 0})
    key = [item.text for item in report(tmp_path).get("key").all("li")]
    assert key == ["#1 dog", f"#2 {name.strip()}", f"set 1 {name.strip()}"]
    assert {"#1", "#2", "set 1"} <= set(drawn_texts(undrawn["confusion"]))
    assert not any(name in text for figure in undrawn.values() for text in drawn_texts(figure))


def test_many_classes_and_sets_of_colour_images_stay_light(robust_run, tmp_path):
    classes, shifts = [f"species number {i}" for i in range(200)], {f"place {i}": i - 9 for i in range(7)}
    save_run(tmp_path, robust_run, classes, shifts, shape=(96, 96, 3), decoded=True)
    page = report(tmp_path)
    assert set(shifts) <= set(page.get("unknown-measures").rows())
    assert "the first 5 unknown sets" in page.text
    assert {x.picture().mode for x in page.get("fig3-confident-misses-1").all("img")} == {"RGB"}


def test_one_class_of_features_and_no_unknown_set(robust_run, tmp_path):
    save_run(tmp_path, robust_run, ["good"], {}, shape=None, score_names=[], losses={})
    page = report(tmp_path)
    assert "No unknown images were tested" in page.get("summary").text
    assert not any(page.get(name) for name in ("roc", "unknowns", "novelty-scores", "training"))
    assert not page.get("verdict-confident").all("img")
    assert "<i>0.png" in page.get("verdict-confident").text


def test_an_empty_population_gets_a_sentence_and_no_figure(robust_run, tmp_path, undrawn):
    save_run(tmp_path, robust_run, CLASSES, {"easy": 40, "hard": -40}, shape=None)
    page = report(tmp_path)
    assert "easy Nothing was missed: all 60" in page.text
    assert "hard Nothing was rejected: all 60" in page.text
    assert "it catches 0 of 60 in hard, 60 of 60 in easy." in page.get("summary").text
    studies = {name for name in undrawn if name[-1] in "12"}
    assert studies == {"fig4b-caught-entropy-1", "fig2-missed-classes-2", "fig4a-missed-entropy-2"}


def test_chains_and_saved_diagnostics(robust_run, tmp_path, undrawn):
    settings = read_json(robust_run / "run.json")["settings"] | {"guide": {"name": "sgld"}}
    chains = {"class_head/traces": np.random.default_rng(0).normal(size=(4, 50, 9))}
    save_run(tmp_path, robust_run, CLASSES, {}, chains=chains, settings=settings)
    findings = [
        {"level": "ok", "text": "The draws suffice.", "advice": ""},
        {"level": "warning", "text": "The chains disagree.", "advice": "Run them longer."},
    ]
    tables = [{"title": "Mixing", "header": ["Head", "R-hat"], "rows": [["<class>", "1.31"]]}]
    write_json(tmp_path / "diagnostics" / "diagnostics.json", {"findings": findings, "tables": tables})
    page = report(tmp_path)
    assert "The chains disagree. Run them longer." in page.get("summary").text
    assert "The draws suffice." not in page.get("summary").text
    assert "The draws suffice." in page.get("diagnostics").text
    assert page.get("diagnostics").rows()["<class>"] == ["1.31"]
    assert all(page.get(f"class_head-{kind}") for kind in ("trace", "rank"))
    assert page.get("table-1").rows()["Test set"] == ["Posterior draws", "MAP weights"]


def test_a_failure_leaves_the_earlier_report_whole(robust_run, tmp_path, undrawn):
    save_run(tmp_path, robust_run, CLASSES, {})
    write_report(tmp_path)
    write_json(tmp_path / "metrics.json", {})
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    with pytest.raises(PyrosetError, match="incomplete"):
        write_report(tmp_path)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("notes.txt", "", "not the folder of a run or a comparison"),
        ("run.json", "{", "cannot read"),
        ("comparison.json", "[]", "not the record"),
        ("comparison.json", '{"format": 1}', "incomplete"),
        ("comparison.json", '{"format": 99}', "upgrade"),
    ],
)
def test_other_folders_are_refused_in_one_line(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(PyrosetError, match=cause) as caught:
        write_report(tmp_path)
    assert "\n" not in str(caught.value)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_weights_are_shown_with_their_intervals_and_decide_which_score_counted(robust_run, tmp_path, undrawn):
    weights = [{"mean": x, "low": x / 2, "high": x + 0.005, "slope": 0.3} for x in (0.99, 0.01)]
    save_run(tmp_path, robust_run, CLASSES, {"photos": 1}, score_weights=weights)
    rows = report(tmp_path).get("novelty-scores").rows()
    assert [rows[name][:2] + rows[name][-1:] for name in SCORE_NAMES] == [
        ["0.990", "0.495 to 0.995", "100%"],
        ["0.010", "0.005 to 0.015", "0%"],
    ]


def test_the_forecast_and_the_rejections_by_class_are_the_runs(robust_run, tmp_path, undrawn):
    share = {"mean": 0.5, "lowest": 0.25, "highest": 0.75}
    forecast = {"auroc": share, "caught": [share | {"reject_rate": 0.05, "mean": 0.4}], "rehearsals": 3}
    calibration = {"method": "exact", "images": 9, "classes": {CLASSES[1]: {"images": 9, "rejected": 9}}}
    save_run(tmp_path, robust_run, CLASSES, {}, forecast=forecast, calibration=calibration)
    page = report(tmp_path)
    rows = list(page.get("forecast-table").rows().items())[1:]
    assert rows == [("Caught at 5%", ["40.0%", "25.0%", "75.0%"]), ("AUROC", ["50.0%", "25.0%", "75.0%"])]
    assert page.get("by-class").rows()[CLASSES[1]][0] == "9 of 9 (100.0%)"
