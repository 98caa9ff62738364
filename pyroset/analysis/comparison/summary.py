"""Rows over seeds: means, spreads, and paired intervals against the best row."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from pyroset.base.files import atomic_file
from pyroset.data.tables import as_text

_COSTS = ("fit_seconds", "megabytes")
_LOWER_IS_BETTER = {"nll", "brier", "ece", "fpr95_knowns_rejected", "fpr95_unknowns_accepted", *_COSTS}
_ORDER = ("guide", "alone", "baseline")

Measured = dict[str, dict[int, float]]
"""Row name, then seed."""


def paired_interval(differences: np.ndarray) -> list[float] | None:
    """Student's 95% interval for the mean. One seed gives none."""
    if len(differences) < 2:
        return None
    half = stats.t.ppf(0.975, len(differences) - 1) * differences.std(ddof=1) / np.sqrt(len(differences))
    return [float(differences.mean() - half), float(differences.mean() + half)]


def _statistics(measured: Measured, lower_is_better: bool, ranked: bool = True) -> dict[str, dict[str, Any]]:
    means = {name: float(np.mean(list(seeds.values()))) for name, seeds in measured.items()}
    best = (min if lower_is_better else max)(means, key=means.__getitem__)
    result: dict[str, dict[str, Any]] = {}
    for name, seeds in measured.items():
        values = list(seeds.values())
        result[name] = {
            "mean": means[name],
            "std": float(np.std(values, ddof=1)) if len(values) > 1 else None,
            "values": values,
        }
        if ranked:
            differences = [x - measured[best][seed] for seed, x in seeds.items() if seed in measured[best]]
            interval, standing = paired_interval(np.array(differences)), "best" if name == best else "untested"
            if name != best and interval is not None:
                standing = "tie" if interval[0] <= 0 <= interval[1] else "worse"
            result[name] |= {"best": best, "interval": interval, "standing": standing}
    return result


def summarise(by_seed: dict[int, list[dict[str, Any]]], headline_sets: list[str]) -> list[dict[str, Any]]:
    """One row for each name. Its "overall" measures are means over `headline_sets`."""
    columns: dict[tuple[str, ...], Measured] = {}
    rows: dict[str, dict[str, Any]] = {}
    for seed, seed_rows in sorted(by_seed.items()):
        for row in seed_rows:
            first = {key: row[key] for key in ("name", "kind", "reliability", "entropy") if key in row}
            merged = rows.setdefault(row["name"], first | {"seeds": [], "values": {}, "overall": {}, "unknown": {}})
            merged["seeds"].append(seed)
            cells: dict[tuple[str, ...], float] = {("values", key): value for key, value in row["values"].items()}
            for set_name, measures in row["unknown"].items():
                cells |= {("unknown", set_name, key): value for key, value in measures.items()}
                cells |= {
                    ("overall", key): float(np.mean([row["unknown"][x][key] for x in headline_sets]))
                    for key in measures
                }
            for column, value in cells.items():
                columns.setdefault(column, {}).setdefault(row["name"], {})[seed] = value
    for column, measured in columns.items():
        ranked = column != ("values", "rejected")  # every row aims at the same rate
        for name, statistics in _statistics(measured, column[-1] in _LOWER_IS_BETTER, ranked).items():
            place = rows[name]
            for key in column[:-1]:
                place = place.setdefault(key, {})
            place[column[-1]] = statistics
    return sorted(rows.values(), key=lambda row: _ORDER.index(row["kind"]))


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    """A line for each row, with each measure's mean, deviation and interval against the best row."""
    lines = []
    for row in rows:
        line = {"row": as_text(row["name"]), "kind": row["kind"], "seeds": len(row["seeds"])}
        groups = {"": row["values"], "overall ": row["overall"]} | {f"{name} ": x for name, x in row["unknown"].items()}
        for prefix, measures in groups.items():
            for key, x in measures.items():
                low, high = x.get("interval") or (None, None)
                cells = {"": x["mean"], " std": x["std"], " vs best low": low, " vs best high": high}
                line |= {as_text(f"{prefix}{key}{suffix}"): value for suffix, value in cells.items()}
        lines.append(line)
    with atomic_file(path) as scratch, scratch.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for line in lines for key in line)))
        writer.writeheader()
        writer.writerows(lines)
