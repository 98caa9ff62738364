"""The report of a comparison, from comparison.json alone."""

from pathlib import Path
from typing import Any

from pyroset.analysis.comparison.record import fidelity_cautions, read_record
from pyroset.analysis.comparison.summary import Row, standing
from pyroset.predictive.metrics import headline_key
from pyroset.report import comparison_figures
from pyroset.report.page import Page

_UNTESTED = {"standing": "untested"}


def standings(rows: list[Row], group: str, measure: str) -> dict[str, list[str]]:
    """The names of the rows that have this measure, by their standing in it."""
    return {
        kind: [row["name"] for row in rows if row[group].get(measure, {}).get("standing") == kind]
        for kind in ("best", "tie", "worse", "inconclusive", "untested")
    }


def set_head_gains(rows: list[Row], margin: float) -> list[dict[str, Any]]:
    """Each guide's lead over its own class head's entropy, from the same fits. Only that in AUROC has an interval."""
    gains = [row["set_head_gain"] | {"name": row["name"]} for row in rows if "set_head_gain" in row]
    caught = {row["name"]: row["overall"]["caught_at_5"]["mean"] for row in rows if gains}
    for gain in gains:
        gain["caught"] = caught[gain["name"]] - caught[f"{gain['name']} alone, entropy"]
        effects = {"worse": "helps" if gain["mean"] > 0 else "hurts", "tie": "none"}
        gain["effect"] = effects.get(standing(gain["interval"], margin), "unclear")
    return gains


def cheapest_contender(guides: list[Row]) -> Row | None:
    """The quickest to fit of the guides that are best, or tie with the best, in both caught at 5% and accuracy.

    None while any guide's standing is open, since that one may be the better.
    """
    found = [
        {x["standing"] for x in (row["overall"].get("caught_at_5", _UNTESTED), row["values"]["closed_set_accuracy"])}
        for row in guides
    ]
    level = [row for row, x in zip(guides, found, strict=True) if "worse" not in x]
    if any(not x <= {"best", "tie"} for x in found if "worse" not in x):
        return None
    return min(level, key=lambda row: row["values"]["fit_seconds"]["mean"], default=None)


def comparison_page(folder: Path) -> Page:
    record = read_record(folder)
    rows = record["rows"]
    guides = [row for row in rows if row["kind"] == "guide"]
    values = {
        "record": record,
        "guides": guides,
        "plotted": comparison_figures.plotted_sets(record),
        "quality": comparison_figures.main_measure(record)[2],
        "headline_key": headline_key,
        "standings": standings,
        "gains": set_head_gains(rows, record["margin"]),
        "contender": cheapest_contender(guides) if len(record["seeds"]) > 1 else None,
        "cautions": fidelity_cautions(record),
        "with_ceiling": comparison_figures.with_ceiling,
    }
    return Page("comparison.html", values, comparison_figures.every_figure(record))
