"""Rows over seeds: means, spreads, and each row's standing against the best one."""

from typing import Any

import numpy as np
from scipy import stats

MARGIN = 0.01
"""Within which two methods tie: a point of a share, or a hundredth of a nat."""
CAUGHT_AT = 0.05
"""The share of the test knowns that every row gives up for its `caught`, unless a reject rate is asked for."""
# Each sees the knowns or the unknowns alone, so a row would win it just by saying "unknown" less often, or more.
_UNRANKED = ("rejected", "accuracy", "nll", "brier", "ece")
_COSTS = ("fit_seconds", "images_per_second", "megabytes")  # they have no test images to vary over
_LOWER_IS_BETTER = (
    *("closed_set_nll", "closed_set_brier", "closed_set_ece"),
    *("fpr95_knowns_rejected", "fpr95_unknowns_accepted", "fit_seconds", "megabytes"),
)
DECISIVE = {
    ("overall", "caught_at_5"): "caught at 5%",
    ("values", "closed_set_accuracy"): "closed-set accuracy",
    ("values", "closed_set_nll"): "NLL",
}
"""The measures in which each guide is held against every other, the weightiest first."""
SUBSAMPLED = "laplace on nuts subsample"
"""The row that NUTS is held against."""
_ORDER = ("guide", "alone", "baseline")

Row = dict[str, Any]
Column = tuple[str, ...]
"""The path to a measure within a row."""
BySeed = dict[int, np.ndarray]
"""A measure, followed by any bootstrap replicates of it."""


def paired_interval(row: BySeed, other: BySeed, n_images: int) -> list[float] | None:
    """The 95% interval of the mean difference, over seeds and test images. One seed gives none.

    Its half-width joins three in quadrature: Student's over the seeds; the bootstrap's over the images; and the rule
    of three, since two methods that agree on n images may still differ on 3 in every n others.
    """
    differences = np.array([row[seed] - other[seed] for seed in row if seed in other])
    if (n_seeds := len(differences)) < 2:
        return None
    mean, *replicates = differences.mean(0)
    over_seeds = stats.t.ppf(0.975, n_seeds - 1) * stats.sem(differences[:, 0])
    over_images = stats.norm.ppf(0.975) * np.std(replicates) if replicates else 0
    half = np.linalg.norm([over_seeds, over_images, 3 / n_images])
    return [float(mean - half), float(mean + half)]


def standing(interval: list[float] | None, margin: float) -> str:
    """Of a row that is not the best."""
    if interval is None:
        return "untested"
    low, high = interval
    if -margin <= low and high <= margin:
        return "tie"
    return "inconclusive" if low <= 0 <= high else "worse"


def summarise(
    by_seed: dict[int, list[Row]], headline_sets: list[str], n_images: dict[str, int], margin: float
) -> list[Row]:
    """One row for each name. Its "overall" measures are means over `headline_sets`.

    `n_images` counts each part of the data, under the keys of `Samples.parts`.
    """
    rows, columns = _by_column(by_seed, headline_sets)

    def fewest_images(column: Column) -> int:
        sets = {"values": [], "overall": headline_sets, "unknown": column[1:2]}[column[0]]
        return min([n_images["test"], *(n_images[f"unknown: {name}"] for name in sets)])

    for column, measured in columns.items():
        for name, seeds in measured.items():
            values = [float(x[0]) for x in seeds.values()]
            cell: dict[str, Any] = {
                "mean": _mean(seeds),
                "std": float(np.std(values, ddof=1)) if values[1:] else None,
                "values": values,
            }
            if column[-1] not in _UNRANKED:
                best = _best(column[-1], measured)
                is_tested = name != best and column[-1] not in _COSTS
                interval = paired_interval(seeds, measured[best], fewest_images(column)) if is_tested else None
                cell |= {
                    "best": best,
                    "interval": interval,
                    "standing": "best" if name == best else standing(interval, margin),
                }
            if column in DECISIVE and rows[name]["kind"] == "guide":
                others = (x for x in measured if x != name and rows[x]["kind"] == "guide")
                cell["against"] = {x: paired_interval(seeds, measured[x], fewest_images(column)) for x in others}
            place = rows[name]
            for key in column[:-1]:
                place = place.setdefault(key, {})
            place[column[-1]] = cell

    auroc = columns.get(column := ("overall", "auroc"), {})
    for name, both in auroc.items():
        if alone := auroc.get(f"{name} alone, entropy"):
            interval = paired_interval(both, alone, fewest_images(column))
            rows[name]["set_head_gain"] = {"mean": _mean(both) - _mean(alone), "interval": interval}
    return settled(sorted(rows.values(), key=lambda row: _ORDER.index(row["kind"])))


def settled(rows: list[Row]) -> list[Row]:
    """With each interval within what is possible, and no best row in a column where another is level with it."""
    columns: dict[Column, list[dict[str, Any]]] = {}
    for row in rows:
        groups = {("values",): row["values"], ("overall",): row["overall"], (): {"gain": row.get("set_head_gain", {})}}
        for path, cells in (groups | {("unknown", name): x for name, x in row["unknown"].items()}).items():
            for key, cell in cells.items():
                columns.setdefault((*path, key), []).append(cell)
    for (*_, key), cells in columns.items():
        most = np.inf if key.endswith("nll") else 2.0 if key.endswith("brier") else 1.0
        for interval in filter(None, (x for y in cells for x in (y.get("interval"), *y.get("against", {}).values()))):
            interval[:] = np.clip(interval, -most, most).tolist()
        for best in [x for x in cells if x.get("standing") == "best"]:
            level = [
                x for x in cells if abs(x["mean"] - best["mean"]) < 1e-9 and len(x["values"]) == len(best["values"])
            ]
            if any(x["standing"] == "tie" for x in cells):
                best["standing"] = "tie"
            elif len(level) > 1:  # the same mean, and too little data to call that a tie
                best["standing"] = next(x["standing"] for x in level if x is not best)
    return rows


def _mean(seeds: BySeed) -> float:
    return float(np.mean([x[0] for x in seeds.values()]))


def sign_of(measure: str) -> int:
    """1 where higher is better."""
    return -1 if measure in _LOWER_IS_BETTER else 1


def _best(measure: str, measured: dict[str, BySeed]) -> str:
    """Among the rows that finished most seeds."""
    return max(measured, key=lambda x: (len(measured[x]), sign_of(measure) * round(_mean(measured[x]), 9)))


def _by_column(
    by_seed: dict[int, list[Row]], headline_sets: list[str]
) -> tuple[dict[str, Row], dict[Column, dict[str, BySeed]]]:
    """The rows, as yet without measures, and each column's measures by row."""
    rows, columns = dict[str, Row](), dict[Column, dict[str, BySeed]]()
    for seed, seed_rows in sorted(by_seed.items()):
        for row in seed_rows:
            first = {key: row[key] for key in ("name", "kind", "reliability", "entropy") if key in row}
            merged = rows.setdefault(row["name"], first | {"seeds": [], "values": {}, "overall": {}, "unknown": {}})
            merged["seeds"].append(seed)
            cells: dict[Column, Any] = {("values", key): value for key, value in row["values"].items()}
            for set_name, measures in row["unknown"].items():
                for key, value in measures.items():
                    cells["unknown", set_name, key] = value
                    cells["overall", key] = np.mean([row["unknown"][x][key] for x in headline_sets], 0)
            for column, value in cells.items():
                columns.setdefault(column, {}).setdefault(row["name"], {})[seed] = np.atleast_1d(value)
    return rows, columns
