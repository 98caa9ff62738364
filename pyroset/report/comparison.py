"""The report of a comparison, from comparison.json alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pyroset.analysis.comparison.runner import FORMAT
from pyroset.analysis.comparison.summary import paired_interval
from pyroset.base.errors import PyrosetError
from pyroset.base.files import read_json
from pyroset.report import comparison_figures
from pyroset.report.comparison_figures import Row
from pyroset.report.drawing import plot_names, reliability_diagram
from pyroset.report.page import Page

_MAX_PLOTTED_SETS = 3


@dataclass(frozen=True)
class Standings:
    """Of one measure: the best row, and the names of the others by their paired interval against it."""

    best: str
    mean: float
    tie: list[str]
    worse: list[str]
    untested: list[str]


def standings(rows: list[Row], group: str, measure: str) -> Standings | None:
    cells = {row["name"]: row[group][measure] for row in rows if measure in row[group]}
    if not cells:
        return None
    best = next(iter(cells.values()))["best"]
    others = ([name for name, x in cells.items() if x["standing"] == kind] for kind in ("tie", "worse", "untested"))
    return Standings(best, cells[best]["mean"], *others)


def set_head_gains(rows: list[Row]) -> list[dict[str, Any]]:
    """Each guide's AUROC minus that of its own class head's entropy. Both rows come from the same fits."""
    auroc = {row["name"]: row["overall"]["auroc"] for row in rows if row["overall"]}
    gains = []
    for name, both in auroc.items():
        if alone := auroc.get(f"{name} alone, entropy"):
            differences = np.subtract(both["values"], alone["values"])
            interval = paired_interval(differences)
            if interval is None or interval[0] <= 0 <= interval[1]:
                effect = "unclear"
            else:
                effect = "helps" if interval[0] > 0 else "hurts"
            gains.append({"name": name, "mean": differences.mean(), "interval": interval, "effect": effect})
    return gains


def cheapest_contender(guides: list[Row]) -> Row | None:
    """The quickest to fit of the guides that are best, or tie with the best, in both AUROC and accuracy."""
    level = [
        row
        for row in guides
        if row["overall"]
        and {row["overall"]["auroc"]["standing"], row["values"]["closed_set_accuracy"]["standing"]} <= {"best", "tie"}
    ]
    return min(level, key=lambda row: row["values"]["fit_seconds"]["mean"], default=None)


def comparison_page(folder: Path) -> Page:
    record = read_json(path := folder / "comparison.json")
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise PyrosetError(f"{path} is not the record of a pyroset comparison")
    if record["format"] > FORMAT:
        raise PyrosetError(f"{folder} has the newer format {record['format']}, not {FORMAT}; upgrade pyroset")
    rows, plotted = record["rows"], record["headline_sets"][:_MAX_PLOTTED_SETS]
    guides = [row for row in rows if row["kind"] == "guide"]
    quality = ("overall", "auroc", "AUROC") if plotted else ("values", "closed_set_accuracy", "Closed-set accuracy")

    def figures() -> Iterator[tuple[str, Figure]]:
        if rows:
            yield "ranking", comparison_figures.ranking(rows, *quality)
            yield "quality-fit-time", comparison_figures.against_cost(rows, *quality, "fit_seconds", "Seconds to fit")
            yield (
                "quality-speed",
                comparison_figures.against_cost(rows, *quality, "images_per_second", "Images a second"),
            )
        if guides:
            classes = len(record["classes"])
            yield "reliability", reliability_diagram({row["name"]: row["reliability"] for row in guides}, 2)
            yield "entropy-known", comparison_figures.entropies(guides, "known", "known images", classes)
            for number, (name, label) in enumerate(zip(plotted, plot_names(plotted, "set "), strict=True), 1):
                yield (
                    f"entropy-unknown-{number}",
                    comparison_figures.entropies(guides, f"unknown: {name}", label, classes),
                )

    values = {
        "record": record,
        "guides": guides,
        "plotted": plotted,
        "quality": quality[2],
        "auroc": standings(rows, "overall", "auroc"),
        "accuracy": standings(rows, "values", "closed_set_accuracy"),
        "nll": standings(rows, "values", "nll"),
        "gains": set_head_gains(rows),
        "contender": cheapest_contender(guides) if len(record["seeds"]) > 1 else None,
    }
    return Page("comparison.html", values, figures())
