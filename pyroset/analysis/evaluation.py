"""A saved model's metrics on test images: the run's own, or new ones."""

import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.dataset import Dataset, separate_unknowns
from pyroset.data.images import NO_IMAGES, Images
from pyroset.data.location import Location
from pyroset.data.names import UNKNOWN, listed, warn_of_lookalikes
from pyroset.data.sources import read_inputs
from pyroset.data.splits import class_indices
from pyroset.model.fitted import FittedModel
from pyroset.model.storage import read_model
from pyroset.predictive import metrics
from pyroset.predictive.prediction import Prediction
from pyroset.runs.run import Run, is_run

_NAMES_OF_GOOD = ("good", "normal", "ok")


class Predicted(NamedTuple):
    known: Prediction
    truth: np.ndarray
    unknown: dict[str, Prediction]

    def metrics(self, model: FittedModel, seen_kinds: tuple[str, ...] = ()) -> dict[str, Any]:
        """What metrics.json holds."""
        forecast = {key: x for key, x in model.provenance.items() if key == "forecast"}  # format 1 has none
        return {"reject_rate": model.reject_rate} | metrics.evaluate(*self, seen_kinds) | copy.deepcopy(forecast)


def _readable(model: FittedModel, images: Images, name: str) -> Images:
    if not len(images := images.with_scale(model.input_scale).identified()):
        raise PyrosetError(f"{name} holds no readable image")
    return images


def labelled_sets(model: FittedModel, images: Images, name: str) -> tuple[Images, dict[str, Images]]:
    """The readable images of the model's classes, and the others as unknown sets."""
    known, unknown = separate_unknowns(_readable(model, images, name), model.classes)
    if not len(known):
        warn(
            f"{name} has none of the model's classes ({listed(model.classes, 10)}), so all is unknown; "
            "give any known images those names as their labels or folders"
        )
    return known, unknown


def with_more_sets(model: FittedModel, sets: dict[str, Images], more: dict[str, Images]) -> dict[str, Images]:
    """Sets of one name are joined."""
    return sets | {
        name: Images.join([sets.get(name, NO_IMAGES), _readable(model, x, name)]) for name, x in more.items()
    }


def predict_sets(model: FittedModel, known: Images, unknown: dict[str, Images]) -> Predicted:
    others = {name: model.predict(images, model.reject_rate) for name, images in unknown.items()}
    return Predicted(model.predict(known, model.reject_rate), class_indices(known.labels, model.classes), others)


def evaluate(path: Path, location: Location | None, unknown_paths: list[str], device: str) -> dict[str, Any]:
    """Without a `location`, the run's saved test results stand for the known images."""
    if location is None and path.is_file():
        raise PyrosetError(f"{path} is a model file alone, which has no test split; give DATA, or the run's folder")
    model, name, known, sets = read_model(path, device), "", NO_IMAGES, dict[str, Images]()
    if location is not None:
        data = location.as_deep_as(model.classes).load()
        images = data.test if len(data.test) else Images.join([data.train, data.val])
        known, sets = labelled_sets(model, _in_models_terms(images, data, model.classes), name := data.name)
        sets = with_more_sets(model, sets, data.unknown_tests)
        seen = (*data.seen_kinds, UNKNOWN) if "negatives" in model.provenance["data"] else ()
    sets = with_more_sets(model, sets, {source: read_inputs([source]) for source in unknown_paths})
    fitted = Run.open(path).fitted_digests() if is_run(path) else np.zeros(0)
    for title, images in [(name, known), *sets.items()]:
        if count := int(np.isin(images.digests, fitted).sum()):
            warn(f"the model was trained, tuned or calibrated on {count:,} images of {title}, which flatters it")
    predicted = predict_sets(model, known, sets)
    if location is None:
        saved, others = (run := Run.open(path)).results()
        unknown = {title: results.prediction for title, results in others.items()} | predicted.unknown
        predicted, seen = Predicted(saved.prediction, saved.truth, unknown), tuple(run.record["seen_kinds"])
    return predicted.metrics(model, seen)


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
