"""A new threshold for a saved model or run, from known images taken in the field."""

from pathlib import Path

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import collect_warnings, note, warn
from pyroset.data.images import Images
from pyroset.data.location import BUILT_IN, Location
from pyroset.data.names import UNKNOWN, counted, listed
from pyroset.data.sources import read_labelled
from pyroset.model.fitted import FittedModel
from pyroset.model.storage import read_model
from pyroset.runs.run import Run
from pyroset.runs.writing import Draft


def calibrate_model(path: Path, location: Location, reject_rate: float | None, device: str) -> FittedModel:
    """A model file alone cannot tell which images it was fitted on."""
    model = read_model(path, device)
    return model.calibrated_on(_field_images(model, location), reject_rate)


def calibrate_run(
    earlier: Run, location: Location, reject_rate: float | None, device: str, command: str, draft: Draft
) -> Run:
    model = read_model(earlier.folder, device)
    with collect_warnings() as warnings:
        images = _field_images(model, location)
        fresh = images.without(earlier.digests_of("train", "tuning", "negatives"))
        if len(images) and not len(fresh):
            raise PyrosetError(f"the model was fitted on every image of {location.data}; calibrate on new ones")
        if len(fresh) < len(images):
            warn(f"left out {counted(len(images) - len(fresh), 'image')} that the model was fitted on")
        if n_tested := int(np.isin(fresh.digests, earlier.digests_of("test")).sum()):
            warn(f"{n_tested:,} of these are the run's test images, so its test no longer checks the reject rate")
        model = model.calibrated_on(fresh, reject_rate)
    field = {"command": command, "data": location.data, "warnings": warnings}
    return draft.write_calibrated(earlier, model, {"field": field}, fresh.digests)


def _field_images(model: FittedModel, location: Location) -> Images:
    """Of every split. Folders whose names are none of the model's classes, such as dates, are no labels."""
    if location.data in BUILT_IN:
        return model.known_among(location.load().test)
    depth = location.as_deep_as(model.classes).class_depth
    images = Images.join(x for _, x in read_labelled(location.data, depth, location.label_column))
    if (others := set(images.labels.tolist()) - {"", UNKNOWN}) and others.isdisjoint(model.classes):
        warn(
            f"no label is one of the model's classes ({listed(sorted(others))}), so these images are all taken as known"
        )
        images = images.labelled(np.where(images.labels == UNKNOWN, UNKNOWN, ""))
    note(f"calibrating on {counted(len(images), 'image')}")
    return model.known_among(images)
