import shutil
from pathlib import Path

import pytest

from pyroset.base.files import read_json, write_json
from pyroset.report.notebook import Comparison
from tests.report.pages import report
from tests.report.saved import save_comparison

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
CAUGHT = {
    "dropout": [0.95, 0.96, 0.97],
    "laplace": [0.96, 0.94, 0.97],
    "map": [0.85, 0.861, 0.869],
    "dropout alone, entropy": [0.80, 0.811, 0.819],
    "laplace alone, entropy": [0.90, 0.97, 0.93],
    "map alone, entropy": [0.90, 0.912, 0.918],
    "Mahalanobis": [0.7, 0.71, 0.73],
}


def test_the_table_and_the_conclusion_follow_the_intervals(tmp_path):
    record = save_comparison(tmp_path, CAUGHT, sets=[r"_$\oops$<u>"])
    page = report(tmp_path)
    table, summary = page.get("quality").rows(), page.get("summary").text
    low, high = (100 * x for x in record["rows"][1]["overall"]["caught_at_5"]["interval"])
    assert table["Method"][:3] == ["Caught at 5%↑", "Knowns rejected", "AUROC↑"]
    assert table["dropout"][:2] == ["96.00 ± 1.00 best", "1.00 ± 0.00"]
    assert page.get("summary").all("li")[0].text.startswith("Catching unknowns. The highest share caught at 5% is 96")
    assert "AUROC is 82.17%, from Mahalanobis." in page.get("summary").all("li")[1].text
    assert table["laplace"][0] == f"95.67 ± 1.53 inconclusive [{low:+.2f}, {high:+.2f}]"
    assert table["map"][0].startswith("86.00 ± 0.95 worse [-10.")
    assert page.get("others").rows()["Mahalanobis"][-1] == "–"
    assert (
        "96.00%, from dropout, whose own threshold rejects 1.00% of the known test images. "
        "Shown to be worse: map and 3 methods without a set head. "
        "Not shown to be worse: laplace and 1 method without a set head." in summary
    )
    assert "91.00%, and it is a tie of dropout, laplace, map and 4 methods without a set head." in summary
    assert table["dropout"][3].endswith("tie")
    assert "caught at 5% by -5.00 to +15.00 points, and AUROC by -3.75 to +1.25." in summary
    assert "In AUROC, it hurts dropout. In AUROC, it stays within the margin for map." in summary
    assert "its effect is not established for laplace." in summary
    assert summary.startswith("Use dropout: --guide dropout It beats map in caught at 5%. No guide is shown to be bet")
    assert page.get("against-choice").rows()["laplace"][0] == f"-0.33 [{low:+.2f}, {high:+.2f}]"
    assert page.get("pairs-caught_at_5").rows()["map"][1].startswith("-9.67 [")
    assert [x for x in table if x in CAUGHT] == ["dropout", "laplace", "map", "laplace alone, entropy"]
    assert not page.all("u")
    assert all(page.get(name) for name in ("quality-fit-time", "quality-speed", "reliability", "entropy-unknown-1"))


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_a_released_comparison_is_ranked_at_an_equal_share(tmp_path, undrawn, release):
    saved = read_json(
        Path(shutil.copy(Path(__file__).parents[1] / f"released/{release}/comparison/comparison.json", tmp_path))
    )
    page = report(tmp_path)
    caught = {row["name"]: 1 - row["overall"]["fpr95_unknowns_accepted"]["mean"] for row in saved["rows"]}
    shown = {name: (page.get("quality").rows() | page.get("others").rows())[name][0].split() for name in caught}
    assert {name: x[0] for name, x in shown.items()} == {name: f"{100 * x:.2f}" for name, x in caught.items()}
    assert {caught[name] for name, x in shown.items() if "best" in x} <= {max(caught.values())}
    assert page.get("choice").text == "Use dropout: --guide dropout"
    assert "Caught at 5%" in page.get("quality").text
    assert not any("best" in page.get(name).text for name in ("own-threshold", "open-set"))


def test_the_interval_of_an_earlier_comparison_is_turned_with_its_measure(tmp_path, undrawn):
    record, keys = save_comparison(tmp_path, CAUGHT), ("quality", "summary")
    expected = [report(tmp_path).get(key).text for key in keys]
    for row in record["rows"]:
        del row["overall"]["caught_at_5"], row["unknown"]["photos"]["caught_at_5"]
    write_json(tmp_path / "comparison.json", record)
    assert [report(tmp_path).get(key).text for key in keys] == expected
    assert "mostly over the seeds alone" in report(tmp_path).text


@pytest.mark.parametrize(
    ("changes", "name", "reason"),
    [
        ({"laplace": [0.948, 0.957, 0.969]}, "dropout", "shown to be better, and it is the default"),
        ({"laplace": [0.98, 0.99, 1.0]}, "laplace", "It beats dropout, map in caught at 5%."),
        ({"dropout": [0.7, 0.71, 0.72], "map": CAUGHT["laplace"]}, "map", "quickest to fit of the 2"),
        ({"swag": [1.0, 1.0]}, "dropout", "It beats map"),
    ],
    ids=["a tie", "a winner", "the default loses", "a guide that failed"],
)
def test_a_guide_is_always_recommended(tmp_path, changes, name, reason):
    comparison = Comparison(save_comparison(tmp_path, CAUGHT | changes))
    assert comparison.recommended == name
    assert f"Use {name} (--guide {name})." in repr(comparison)
    assert reason in repr(comparison)


def test_an_interval_stays_within_what_is_possible(tmp_path, undrawn):
    save_comparison(tmp_path, {"dropout": [0.1, 0.95], "map": [0.9, 0.1]})
    page = report(tmp_path)
    assert page.get("quality").rows()["map"][0].endswith("[-100.00, +100.00]")
    assert page.get("against-choice").rows()["map"][0] == "-2.50 [-100.00, +100.00]"
    assert undrawn["ranking"].axes[0].get_xlabel() == "Caught at 5%"


def test_one_seed_supports_no_verdict(tmp_path, undrawn):
    save_comparison(tmp_path, {name: values[:1] for name, values in CAUGHT.items()})
    page = report(tmp_path)
    assert "One seed gives no intervals" in page.get("summary").text
    assert not any(word in page.get("summary").text for word in ("a tie", "beats", "worse", "helps", "quickest"))
    assert page.get("choice").text == "Use dropout: --guide dropout"
    assert page.get("quality").rows()["map"][0] == "85.00"


def test_a_failure_is_reported_and_its_row_marked(tmp_path, undrawn):
    failures = [{"name": "sgld", "seed": seed, "error": "the <chain> blew up"} for seed in (1, 2)]
    warnings = [{"name": "map", "seed": seed, "message": f"too wide {seed}"} for seed in (0, 1)]
    warnings += [{"name": name, "seed": 0, "message": "few images"} for name in ("dropout", "laplace", "map")]
    save_comparison(tmp_path, CAUGHT | {"sgld": [0.9]}, failures=failures, warnings=warnings)
    page = report(tmp_path)
    assert "sgld failed on seed 2: the <chain> blew up" in page.get("summary").text
    assert "Too few seeds finished to judge sgld" in page.get("summary").text
    assert "Warning for map: too wide 0 Warning for every guide: few images" in page.get("summary").text
    assert page.text.count("few images") == 1
    assert page.get("quality").rows()["sgld (1 of 3 seeds)"][0] == "90.00"


def test_without_unknowns_quality_is_accuracy(tmp_path, undrawn):
    save_comparison(tmp_path, CAUGHT, sets=[])
    assert "No unknown images were tested" in report(tmp_path).get("summary").text
    assert undrawn["quality-speed"].axes[0].get_ylabel() == "Closed-set accuracy"


def test_when_everything_failed_the_report_says_why(tmp_path):
    save_comparison(tmp_path, {}, failures=[{"name": "dropout", "seed": 0, "error": "out of memory"}])
    page = report(tmp_path)
    assert "out of memory" in page.get("summary").text
    assert not page.all("img")
