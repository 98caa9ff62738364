"""A new threshold for a saved model or run, from known images taken in the field."""

from pathlib import Path

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import collect_warnings, note, warn
from pyroset.data.location import BUILT_IN, Location
from pyroset.data.names import UNKNOWN, counted, listed
from pyroset.data.samples import Samples
from pyroset.data.sources import read_inputs, read_labelled
from pyroset.model.fitted import FittedModel
from pyroset.runs.run import Run, open_model
from pyroset.runs.writing import Draft


def calibrate_run(
    earlier: Run,
    location: Location,
    reject_rate: float | None,
    device: str,
    command: str,
    draft: Draft,
    *,
    labels: bool,
) -> Run:
    model = open_model(earlier.folder, device)
    with collect_warnings() as warnings:
        images = field_images(model, location, labels=labels)
        model = model.calibrated_on(images, reject_rate)
        if n_tested := int(np.isin(model.seen.calibrated, earlier.parts()["test"].digests).sum()):
            warn(f"{n_tested:,} of these are the run's test images, so its test no longer checks the reject rate")
    field = {"command": command, "data": location.data, "warnings": warnings}
    return draft.write_calibrated(earlier, model, {"field": field}, images)


def field_images(model: FittedModel, location: Location, *, labels: bool) -> Samples:
    """The known ones, of every split. Without `labels`, every image is known."""
    if location.data in BUILT_IN:
        images = location.load().test
    elif labels:
        depth = location.as_deep_as(model.classes).class_depth
        images = Samples.join(x for _, x in read_labelled(location.data, depth, location.label_column))
    else:
        images = read_inputs([location.data])
    others = set(images.labels.tolist()) - {"", UNKNOWN}
    if not labels:
        images = images.labelled("")
    elif others and others.isdisjoint(model.classes):
        if len(others) > 1 or not others <= {*Path(location.data).with_suffix("").parts}:  # as in 'field/*.jpg'
            raise PyrosetError(
                f"no label in {location.data} is one of the model's classes ({listed(sorted(others))}); give the "
                "folder of known images alone, or --no-labels if every image is known"
            )
        images = images.labelled(np.where(images.labels == UNKNOWN, UNKNOWN, ""))
    note(f"calibrating on {counted(len(images), 'image')}")
    return model.known_among(images)
