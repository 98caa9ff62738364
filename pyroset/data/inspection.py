"""What `fit` would make of a data set, without encoding or training anything."""

from collections import Counter
from typing import Any

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import collect_warnings
from pyroset.data.dataset import clean
from pyroset.data.location import Location
from pyroset.data.names import UNKNOWN, natural_order
from pyroset.data.samples import Samples
from pyroset.data.skipped import collect_skipped
from pyroset.data.splits import PARTS, default_hold_out, divide


def inspect(location: Location) -> dict[str, Any]:
    """As docs/inputs.md describes it. `error` is why `fit` would refuse the data, or None."""
    found: dict[str, Any] = {"classes": {}, "unknown": {}, "sizes": [], "features": None, "levels": None, "parts": {}}
    error = None
    with collect_warnings() as warnings, collect_skipped() as skipped:
        try:
            data = location.load()
            found |= _count_labels(data, location)  # to show even if cleaning refuses them
            data = clean(data, will_read=False)
            found |= _count_labels(data, location) | _count_sizes(data) | {"levels": data.scale.levels}
            samples = divide(data, 0, hold_out_test=True, hold_out=default_hold_out(data))
            found["parts"] = {name: count for name in PARTS if (count := len(samples.part(name)))}
        except PyrosetError as refusal:
            error = str(refusal)
    reasons = [{"path": path, "reason": reason} for path, reason in skipped.items()]
    return found | {"skipped": reasons, "warnings": warnings, "error": error}


def _count_labels(data: Samples, location: Location) -> dict[str, dict[str, dict[str, int]]]:
    """By label and then by split, for the known classes and apart for the images of none."""
    counts = {split: Counter(data.part(split).labels.tolist()) for split in ("train", "val", "test")}
    counts["train"][UNKNOWN] += len(data.negatives)
    for name, images in data.unknown_tests.items():  # a built-in set's labels are not classes of this data
        counts["test"].update(images.labels.tolist() if not location.about else [name] * len(images))
    splits = [split for split, count in counts.items() if count.total()]
    others = {label for count in counts.values() for label in +count} - set(data.classes)

    def by_split(labels: list[str]) -> dict[str, dict[str, int]]:
        return {label: {split: counts[split][label] for split in splits} for label in labels}

    return {"classes": by_split(data.classes), "unknown": by_split(sorted(others, key=natural_order))}


def _count_sizes(data: Samples) -> dict[str, Any]:
    shapes, counts = np.unique(data.shapes, axis=0, return_counts=True)
    if data.train.holds_features:
        return {"features": int(data.train.shapes[0, 0])}
    commonest = sorted(zip(shapes.tolist(), counts.tolist(), strict=True), key=lambda pair: -pair[1])
    return {"sizes": [{"width": w, "height": h, "channels": c, "images": n} for (h, w, c), n in commonest]}
