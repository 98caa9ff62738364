"""A saved model's metrics on test images: the run's own, or new ones."""

from pathlib import Path
from typing import Any

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.dataset import Dataset, separate_unknowns
from pyroset.data.images import Images
from pyroset.data.location import Location
from pyroset.data.names import UNKNOWN, listed, warn_of_lookalikes
from pyroset.data.sources import read_inputs
from pyroset.data.splits import class_indices
from pyroset.model.storage import read_model
from pyroset.predictive import metrics
from pyroset.predictive.prediction import Prediction
from pyroset.runs.run import Run, is_run

_NAMES_OF_GOOD = ("good", "normal", "ok")


def evaluate(path: Path, location: Location | None, unknown_paths: list[str], device: str) -> dict[str, Any]:
    """Without a `location`, the run's saved test results stand for the known images."""
    model = read_model(path, device)
    fitted = Run.open(path).fitted_digests() if is_run(path) else np.zeros(0)

    def readable(images: Images, name: str) -> Images:
        if not len(images := images.with_scale(model.input_scale).identified()):
            raise PyrosetError(f"{name} holds no readable image")
        return images

    def predict(images: Images, name: str) -> Prediction:
        if count := int(np.isin(images.digests, fitted).sum()):
            warn(f"the model was trained, tuned or calibrated on {count:,} images of {name}, which flatters it")
        return model.predict(images, model.reject_rate)

    if location is None:
        if path.is_file():
            raise PyrosetError(f"{path} is a model file alone, which has no test split; give DATA, or the run's folder")
        saved, others = (run := Run.open(path)).results()
        known, truth, seen = saved.prediction, saved.truth, tuple(run.record["seen_kinds"])
        unknown = {name: results.prediction for name, results in others.items()}
    else:
        data = location.as_deep_as(model.classes).load()
        images = readable(data.test if len(data.test) else Images.join([data.train, data.val]), location.data)
        images, sets = separate_unknowns(_in_models_terms(images, data, model.classes), model.classes)
        if not len(images):
            warn(
                f"{data.name} has none of the model's classes ({listed(model.classes, 10)}), so all is unknown; "
                "put any known images in folders of those names"
            )
        known, truth = predict(images, data.name), class_indices(images.labels, model.classes)
        unknown = {name: predict(readable(x, name), name) for name, x in (sets | data.unknown_tests).items()}
        seen = (*data.seen_kinds, UNKNOWN) if "negatives" in model.provenance["data"] else ()
    unknown |= {source: predict(readable(read_inputs([source]), source), source) for source in unknown_paths}
    forecast = {key: x for key, x in model.provenance.items() if key == "forecast"}  # format 1 has none
    return {"reject_rate": model.reject_rate} | metrics.evaluate(known, truth, unknown, seen) | forecast


def _in_models_terms(images: Images, data: Dataset, classes: list[str]) -> Images:
    """A one-class model's class is often named after a folder, so other good images have another name."""
    labels = set(images.labels.tolist()) - {UNKNOWN}
    if len(classes) == 1 and classes[0] not in labels:
        good = data.classes if len(data.classes) == 1 else [x for x in labels if x.casefold() in _NAMES_OF_GOOD]
        if len(good) == 1 and good[0] in labels:
            warn(f"{good[0]!r} is taken as the model's one class, {classes[0]!r}; give other images with --unknown")
            return images.labelled(np.where(images.labels == good[0], classes[0], images.labels))
    if not labels <= set(classes):
        warn_of_lookalikes([*classes, *labels])
    return images
