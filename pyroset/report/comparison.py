"""The report of a comparison, from comparison.json alone."""

import re
from pathlib import Path
from typing import Any

from pyroset.analysis.comparison.choice import choose
from pyroset.analysis.comparison.record import Record, fidelity_cautions, read_record
from pyroset.analysis.comparison.summary import DECISIVE, Row, standing
from pyroset.data.names import listed
from pyroset.predictive.metrics import headline_key
from pyroset.report import comparison_figures
from pyroset.report.page import Page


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


def warnings_once(record: Record) -> list[tuple[str, str]]:
    """Whom each is about, and its first wording. Those that differ only in their numbers or details are one."""
    alike: dict[str, list[dict[str, Any]]] = {}
    for x in record["warnings"]:
        alike.setdefault(re.sub(r"[\d.,]+|: .*", "", x["message"]), []).append(x)
    names = [list(dict.fromkeys(x["name"] for x in same)) for same in alike.values()]
    return [
        ("every guide" if len(x) > 1 and {*x} >= {*record["settings"]} else listed(x, 8), same[0]["message"])
        for x, same in zip(names, alike.values(), strict=True)
    ]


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
        "choice": choose(record),
        "decisive": DECISIVE,
        "warnings": warnings_once(record),
        "cautions": fidelity_cautions(record),
        "with_ceiling": comparison_figures.with_ceiling,
    }
    return Page("comparison.html", values, comparison_figures.every_figure(record))
