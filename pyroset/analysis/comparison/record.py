"""comparison.json and comparison.csv. docs/formats.md describes them."""

from pathlib import Path
from typing import Any

import pandas as pd

from pyroset.analysis.comparison.summary import Row, settled, summarise
from pyroset.base import layouts
from pyroset.base.files import read_versioned, write_json
from pyroset.base.ownership import updating
from pyroset.base.sharing import without_paths
from pyroset.data.tables import as_text
from pyroset.guides.chains import why_not_mixed
from pyroset.legacy.comparisons import upgrade_comparison
from pyroset.training.checks import HEAD_TITLES

FORMAT, RECORD_FILE = 2, "comparison.json"
_NEWER_MEASURES = ("closed_set_nll", "closed_set_brier", "closed_set_ece")
Record = dict[str, Any]


def write_record(folder: Path, record: Record) -> None:
    record = without_paths(record)
    table = pd.DataFrame(map(_line, record["rows"]))
    with updating(folder, layouts.COMPARISON) as scratch:
        write_json(scratch / RECORD_FILE, record)
        table.to_csv(scratch / "comparison.csv", index=False, encoding="utf-8-sig", lineterminator="\r\n")


def _line(row: Row) -> dict[str, Any]:
    """Each measure's mean, deviation and interval against the best row. Columns that are newer go last."""
    line = {"row": as_text(row["name"]), "kind": row["kind"], "seeds": len(row["seeds"])}
    newer, newest = dict[str, Any](), dict[str, Any]()
    groups = {"": row["values"], "overall ": row["overall"]} | {f"{name} ": x for name, x in row["unknown"].items()}
    for prefix, measures in groups.items():
        for key, x in measures.items():
            low, high = x.get("interval") or (None, None)
            cells = {"": x["mean"], " std": x["std"], " vs best low": low, " vs best high": high}
            later = newest if key.startswith("caught") else newer
            columns = later if later is newest or key in _NEWER_MEASURES else line
            columns |= {as_text(f"{prefix}{key}{suffix}"): value for suffix, value in cells.items()}
            later[as_text(f"{prefix}{key} standing")] = x.get("standing")
    return line | newer | newest


def read_record(folder: Path) -> Record:
    """In the present format, whatever it is on disk."""
    record = upgrade_comparison(read_versioned(folder / RECORD_FILE, "comparison", FORMAT), summarised)
    return record | {"rows": settled(record["rows"])}


def summarised(record: Record, by_seed: dict[int, list[Row]]) -> Record:
    n_images = {name: part["images"] for name, part in record["data"].items()}
    return record | {"rows": summarise(by_seed, record["headline_sets"], n_images, record["margin"])}


def fidelity_cautions(record: Record) -> list[str]:
    """What a reader of the fidelity tables must know."""
    found = []
    for head, numbers in record["fidelity"].items():
        title, chains = HEAD_TITLES[head], numbers["chains"]
        if cause := why_not_mixed(chains["rhat"]) or (chains["divergences"] and f"{chains['divergences']} divergences"):
            found.append(
                f"the {title}'s NUTS reference is itself in doubt ({cause}); raise nuts.warmup and nuts.samples"
            )
        found += [f"{name} failed on the {title}'s reference: {cause}" for name, cause in numbers["failures"].items()]
    return found
