"""Every guide on the paper's data over three seeds: `pyroset compare mnist` with NUTS too, as Markdown."""

import sys
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments import material
from experiments.output import REPORTS, publish, table
from pyroset.analysis.comparison import runner
from pyroset.base.files import cache_folder
from pyroset.data.location import Location

MARKS = {"best": " ★", "tie": " ="}


def comparison(guides: list[str], seeds: int = 3, afresh: bool = True) -> dict[str, Any]:
    folder = cache_folder() / "experiments" / "compare"
    plan = runner.Plan(Location("mnist"), runner.entries_for(guides, []), tuple(range(seeds)), folder)
    return runner.compare(plan, "", force=afresh and "--resume" not in sys.argv)


def cell(x: dict[str, Any] | None, scale: float = 100, digits: int = 2) -> str:
    if x is None:
        return ""
    spread = "" if x["std"] is None else f" ± {scale * x['std']:.{digits}f}"
    return f"{scale * x['mean']:.{digits}f}{spread}{MARKS.get(x.get('standing', ''), '')}"


def results_table(record: dict[str, Any]) -> str:
    rows = []
    for row in record["rows"]:
        values, overall = row["values"], row["overall"]
        quality = [cell(values["closed_set_accuracy"]), cell(values.get("nll"), 1, 3), cell(values.get("ece"))]
        cost = [f"{values[key]['mean']:,.0f}" for key in ("fit_seconds", "images_per_second", "megabytes")]
        rows.append([row["name"], *quality, cell(overall["auroc"]), cell(overall["rejected"]), *cost])
    header = ["", "Closed-set accuracy", "NLL", "ECE", "AUROC", "Caught", "Fit, s", "Images/s", "MB"]
    notes = sorted({f"- {x['name']}: {x['message'].partition(' (')[0].partition(';')[0]}." for x in record["warnings"]})
    notes += [f"- {x['name']} failed on seed {x['seed']}: {x['error']}" for x in record["failures"]]
    shared = np.mean(list(record["shared_seconds"].values()))
    text = f"Fit times are the heads' alone; the work that all rows share took {shared:.0f} s a seed, which includes training the encoder unless it was cached."
    return "\n\n".join([table(header, rows), text, *(["Warnings:", "\n".join(notes)] if notes else [])])


def plot(record: dict[str, Any]) -> None:
    figure = Figure(figsize=(8, 6), layout="constrained")
    axes, colours = figure.subplots(), {"guide": "#0072B2", "alone": "#E69F00", "baseline": "#777777"}
    for place, row in enumerate(record["rows"]):
        missed = 100 * (1 - np.array(row["overall"]["auroc"]["values"]))
        axes.plot(missed, [place] * len(missed), "o", color=colours[row["kind"]], alpha=0.7)
    axes.set_yticks(range(len(record["rows"])), [row["name"] for row in record["rows"]], fontsize=8)
    axes.set(xscale="log", xlabel="100 − AUROC, a dot a seed (lower is better)")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.savefig(REPORTS / "guides.png", dpi=110)


def main() -> None:
    first = comparison([*runner.DEFAULT_GUIDES, "nuts"], seeds=1)
    record = comparison(list(runner.DEFAULT_GUIDES), afresh=False)
    # NUTS is slow, so it gets one seed, and no standing among the others.
    for row in (row for row in first["rows"] if "nuts" in row["name"] and row["kind"] == "guide"):
        for statistics in (*row["values"].values(), *row["overall"].values()):
            statistics["standing"] = "untested"
        record["rows"].insert(sum(x["kind"] == "guide" for x in record["rows"]), row)
    record["warnings"] += [x for x in first["warnings"] if x["name"] == "nuts"]
    plot(record)
    seeds = ", ".join(map(str, record["seeds"]))
    sections = [
        f"Each guide fits both heads of the default recipe on the same features and splits of `mnist`, over seeds {seeds}. "
        "Rows marked *alone* drop the set head and score by entropy or mutual information (MI). AUROC and the share "
        f"caught, at a reject rate of {record['reject_rate']:.0%}, are means over the never-seen {', '.join(record['headline_sets'])}. Figures are "
        f"percent, but for NLL. ★ is the best row, and = ties with it by a paired 95% interval. NUTS has seed {first['seeds'][0]} only, and sees a subsample of "
        "the class head's images, so read it against *laplace on nuts subsample*.",
        results_table(record),
        "![Each row's distance from a perfect AUROC](guides.png)",
        material.CREDITS.partition(", EuroSAT")[0] + ".",
    ]
    record["rows"] = [
        {key: x for key, x in row.items() if key not in ("entropy", "reliability")} for row in record["rows"]
    ]
    publish("guides", "The guides compared", sections, record)


if __name__ == "__main__":
    main()
