"""The comparison.json of releases 0.1 and 0.2, as today's record."""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]
Summariser = Callable[[Json, dict[int, list[Json]]], Json]

_LACKING_IN_FORMAT_1 = {"margin": 0.01, "bootstrapped": False, "left_out": {}, "fidelity": {}}
_ONCE_RANKED = ("rejected", "accuracy", "nll", "brier", "ece")


def upgrade_comparison(record: Json, summarised: Summariser) -> Json:
    """Format 1 is `summarised` again from its seeds' values. It kept nothing of single images to bootstrap."""
    if record["format"] == 1:
        record = summarised(record | _LACKING_IN_FORMAT_1, _rows_by_seed(record["rows"]))
    for row in record["rows"]:
        for measures in (row["values"], row["overall"], *row["unknown"].values()):
            _rank_at_an_equal_share(measures)
    guides = (x for x in record["rows"] if x["kind"] == "guide")
    if any("against" not in x["overall"].get("caught_at_5", x["values"]["closed_set_accuracy"]) for x in guides):
        record = _with_guide_against_guide(record, summarised(record, _rows_by_seed(record["rows"]))["rows"])
    return {"caught_at": 0.05, "pairs_bootstrapped": record["bootstrapped"]} | record


def _with_guide_against_guide(record: Json, again: list[Json]) -> Json:
    """From the seeds' values alone, unless one of the two is the column's best, against which it kept an interval."""
    by_name = {row["name"]: row for row in record["rows"]}
    for row, group in ((x, group) for x in again for group in ("values", "overall")):
        for key, cell in ((key, x) for key, x in row[group].items() if "against" in x):
            (own := by_name[row["name"]][group][key])["against"] = cell["against"]
            for name in cell["against"]:
                if own["best"] == name:
                    own["against"][name] = own["interval"]
                elif own["best"] == row["name"] and (interval := by_name[name][group][key]["interval"]):
                    own["against"][name] = [-x for x in reversed(interval)]
    return record | {"pairs_bootstrapped": False}


def _rows_by_seed(rows: list[Json]) -> dict[int, list[Json]]:
    by_name, by_seed = {row["name"]: row for row in rows}, dict[int, list[Json]]()
    for name, row in by_name.items():
        closed_set = by_name.get(f"{name} alone, entropy", {"values": {}}) if row["kind"] == "guide" else row
        scores = {f"closed_set_{key}": x for key, x in closed_set["values"].items() if key in ("nll", "brier", "ece")}
        for index, seed in enumerate(row["seeds"]):
            values = {key: x["values"][index] for key, x in (row["values"] | scores).items()}
            unknown = {title: {key: x["values"][index] for key, x in y.items()} for title, y in row["unknown"].items()}
            by_seed.setdefault(seed, []).append(row | {"values": values, "unknown": unknown})
    return by_seed


def _rank_at_an_equal_share(measures: Json) -> None:
    """Both releases ranked one-sided measures, and kept only 1 − `caught_at_5`."""
    for name in measures.keys() & _ONCE_RANKED:
        measures[name] = {key: measures[name][key] for key in ("mean", "std", "values")}
    if "caught_at_5" not in measures and (missed := measures.get("fpr95_unknowns_accepted")):
        measures["caught_at_5"] = missed | {
            "mean": 1 - missed["mean"],
            "values": [1 - x for x in missed["values"]],
            "interval": missed["interval"] and [-x for x in reversed(missed["interval"])],
        }
        measures.setdefault("caught", measures["caught_at_5"])
