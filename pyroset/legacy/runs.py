"""Runs of formats 1 and 2."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.files import read_json
from pyroset.data.arrays import arrays_under, load_arrays
from pyroset.data.location import Location
from pyroset.data.names import DROP
from pyroset.data.samples import UNKNOWN_TEST, Samples
from pyroset.data.scale import InputScale
from pyroset.legacy.format_1 import INPUT_SCALE, renamed
from pyroset.model.seen import Seen

Arrays = dict[str, np.ndarray]
_PARTS = ("train", "tuning", "calibration", "test", "negatives", "unlabeled")  # the first groups of splits.npz
_RESULT_KEYS = {r"/evidence$": "/novelty_scores", "/example_rows$": "/example_indices"}
_RESULT_KEYS |= {r"/novelty_scores$": "/prediction.novelty_scores"}


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Its run.json."""
    if record["format"] == 1:
        calibration = {"method": "exact", "images": record["data"]["calibration"]["images"], "classes": {}}
        record = renamed(record, {r"^evidence$": "score_names"}) | {"input_scale": INPUT_SCALE}
        record |= {"forecast": None, "score_weights": None, "heat_scale": None, "calibration": calibration}
    if record["format"] < 3:  # whose split passed over the groups of a class that had few
        record = record | {"may_ignore_groups": True, "set_aside": 0, "ambiguous_below": 0.8}
    return record


def upgrade_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    for measures in (x for part in (metrics, metrics.get("point", {})) for x in part.get("unknown", {}).values()):
        measures.setdefault("caught_at_5", 1 - measures["fpr95_unknowns_accepted"])
    return {"left_out": 0, "by_rate": []} | metrics


def upgrade_arrays(folder: Path, record: dict[str, Any], name: str, arrays: Arrays) -> Arrays:
    """Those of its file `name`."""
    if record["format"] > 2:
        return arrays
    if name == "splits.npz":
        return _one_table(folder, record, arrays)
    if name == "training.npz" and record["settings"]["encoder"]["name"] == "supervised":
        # The audit went by that encoder's features, which vouch for wrong labels, so it is made again.
        return {key: x for key, x in arrays.items() if not key.startswith("audit/")}
    return renamed(arrays, _RESULT_KEYS)


def _one_table(folder: Path, record: dict[str, Any], arrays: Arrays) -> Arrays:
    """Each split had arrays of its own, and the last held the images that were labelled later, once more."""
    splits = [*_PARTS, *(UNKNOWN_TEST + name for name in record["unknown_sets"]), "dropped"]
    *parts, labelled = (_part(arrays_under(number, arrays), split) for number, split in enumerate(splits))
    pixels = labelled.pop("values")
    parts.append({key: x[labelled["labels"] == DROP] for key, x in labelled.items()})
    if "field" in record:  # of which it kept only the digests
        digests = load_arrays(folder / "field.npz")["field/digests"]
        identity = np.pad(digests[:, None], ((0, 0), (0, 3)), constant_values=1)
        parts.append(_part({"identity": identity, "labels": np.full(len(digests), "")}, "field"))
    table = {key: np.concatenate([part[key] for part in parts]) for key in labelled}
    is_picked = np.isin(table["digests"], labelled["digests"]) & ~np.isin(table["splits"], ["unlabeled", "field"])
    rows = {digest: row for row, digest in enumerate(labelled["digests"].tolist())}
    values = pixels[[rows[digest] for digest in table["digests"][is_picked].tolist()]]
    return table | {"is_picked": is_picked, "kept": np.flatnonzero(is_picked), "values": values}


def _part(arrays: Arrays, split: str) -> Arrays:
    if (identity := arrays.pop("identity", None)) is not None:  # in format 1, which kept no path
        names = np.array([f"an image labelled {label!r}" for label in arrays["labels"].tolist()], str)
        arrays |= {"digests": identity[:, 0], "shapes": identity[:, 1:], "names": names, "groups": 0 * identity[:, 0]}
    return arrays | {"splits": np.full(len(arrays["labels"]), split)}


def seen_by_run(model_file: Path, provenance: dict[str, Any]) -> Seen | None:
    """None unless the file lies in the run that it was fitted in. A damaged run does not stop its model."""
    with suppress(PyrosetError, LookupError, TypeError, ValueError):
        if (record := read_json((folder := model_file.parent) / "run.json"))["data"] == provenance["data"]:
            table = upgrade_arrays(folder, record, "splits.npz", load_arrays(folder / "splits.npz"))
            return Seen.of(Samples.from_arrays(table, InputScale()), None)
    return None


def find_field_images(folder: Path, record: dict[str, Any], field: Samples) -> Samples:
    """Format 2 did not keep them, but says where they lay."""
    data = record["field"]["data"]
    with suppress(PyrosetError):
        images = Location(data).load_everything().with_scale(field.scale).identified(checked=False)
        if field.is_among(images.digests).all():
            return images.find(field.digests)
    raise PyrosetError(
        f"the images that {folder} was calibrated on are no longer at {data}; put them back, or calibrate it again"
    )


def comparable_plan(identity: dict[str, Any]) -> dict[str, Any]:
    """Of a comparison's progress. Release 0.1 wrote encoder.size as 32 where none was given."""
    settings = identity["settings"]
    encoder = settings["encoder"] | {"size": settings["encoder"]["size"] or 32}
    return identity | {"settings": settings | {"encoder": encoder}}
