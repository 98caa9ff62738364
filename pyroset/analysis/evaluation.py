"""A saved model's metrics on test images: the run's own, or new ones."""

import copy
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyroset.analysis import localisation
from pyroset.analysis.explanation import has_heat_maps, heat_maps
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.dataset import Dataset, separate_unknowns
from pyroset.data.location import Location
from pyroset.data.masks import Mask, masks_in, mvtec_masks
from pyroset.data.names import UNKNOWN, check_spellings, listed
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.sources import read_unknowns
from pyroset.data.splits import class_indices
from pyroset.model.fitted import FittedModel, Inspection
from pyroset.model.seen import warn_of_seen
from pyroset.predictive import metrics
from pyroset.predictive.prediction import Prediction
from pyroset.runs.finding import find_splits
from pyroset.runs.run import Run, open_model

_NAMES_OF_GOOD = ("good", "normal", "ok")


class Predicted(NamedTuple):
    known: Prediction
    truth: np.ndarray
    unknown: dict[str, Prediction]
    left_out: int
    """How many images were not counted, since the model was fitted on them or on near-copies."""
    pixel_auroc: float | None = None

    def metrics(self, model: FittedModel, seen_kinds: tuple[str, ...] = ()) -> dict[str, Any]:
        """What metrics.json holds."""
        forecast = {key: x for key, x in model.provenance.items() if key == "forecast"}  # format 1 has none
        measures = metrics.evaluate(self.known, self.truth, self.unknown, seen_kinds)
        located: dict[str, Any] = {} if self.pixel_auroc is None else {"pixel_auroc": self.pixel_auroc}
        measures["by_rate"] = metrics.by_rate(self.known, self.unknown, len(model.calibration_scores))
        located["left_out"] = self.left_out
        return {"reject_rate": model.reject_rate} | measures | located | copy.deepcopy(forecast)


def _readable(model: FittedModel, images: Samples, name: str) -> Samples:
    if not len(images := images.with_scale(model.input_scale).identified()):
        raise PyrosetError(f"{name} holds no readable image")
    return images


def labelled_sets(model: FittedModel, images: Samples, name: str) -> tuple[Samples, dict[str, Samples]]:
    """The readable images of the model's classes, and the others as unknown sets."""
    known, unknown = separate_unknowns(_readable(model, images, name), model.classes)
    if not len(known):
        warn(
            f"{name} has none of the model's classes ({listed(model.classes, 10)}), so all is unknown; "
            "give any known images those names as their labels or folders"
        )
    return known, unknown


def with_more_sets(model: FittedModel, sets: dict[str, Samples], more: dict[str, Samples]) -> dict[str, Samples]:
    """Sets of one name are joined."""
    return sets | {
        name: Samples.join([sets.get(name, NO_SAMPLES), _readable(model, x, name)]) for name, x in more.items()
    }


def predict_sets(
    model: FittedModel, known: Samples, unknown: dict[str, Samples], masks: Mapping[str, Mask] | None = None
) -> Predicted:
    """Of the images that are new to the model. `masks` are of unknown images, by name; known ones have no flaw."""
    n_given, seen, maps = len(known) + sum(map(len, unknown.values())), model.seen.digests, []
    unknown = {name: new for name, images in unknown.items() if len(new := images.without(seen))}
    if n_given and not len(known) and not unknown:
        raise PyrosetError("the model was fitted on every one of these images; give images that are new to it")
    if masks is not None and not has_heat_maps(model):
        raise PyrosetError("this model has no heat maps to hold against masks; fit it anew, on images")
    flaws = [] if masks is None else localisation.read_masks(Samples.join(unknown.values()), masks)

    def predict(images: Samples, found: Inspection | None = None) -> Prediction:
        if not len(images) or (masks is None and found is None):
            return model.predict(images, model.reject_rate)
        outputs, distances, _ = found or model.inspect(images)
        if masks is not None and (heat := heat_maps(model, images, distances)) is not None:
            maps.append(heat if found else heat[[name in masks for name in images.names()]])
        return model.decide(outputs, model.reject_rate)

    known, found = model.inspect_new(known, seen) if len(known) else (known, None)
    warn_of_seen(left_out := n_given - len(known) - sum(map(len, unknown.values())))
    return Predicted(
        predict(known, found),
        class_indices(known.labels, model.classes),
        {name: predict(images) for name, images in unknown.items()},
        left_out,
        None if masks is None else localisation.pixel_auroc(np.concatenate(maps), [None] * len(known) + flaws),
    )


def evaluate(
    path: Path, location: Location | None, unknown_paths: list[str], masks: Path | None, device: str
) -> dict[str, Any]:
    """Without a `location`, the run's test images are used. Without `masks`, any that the data brings are."""
    if location is None and path.is_file():
        raise PyrosetError(f"{path} is a model file alone, which has no test split; give DATA, or the run's folder")
    model = open_model(path, device)
    own_masks = mvtec_masks((location or Run.open(path).origin().location).data)
    evaluate_with = partial(_evaluate, model, path, location, unknown_paths)
    if masks is None and own_masks:
        try:
            return evaluate_with(None, own_masks)
        except PyrosetError as error:
            warn(f"the masks in {own_masks} are not used: {error}")
    return evaluate_with(masks, own_masks if masks and unknown_paths else None)


def _evaluate(
    model: FittedModel,
    path: Path,
    location: Location | None,
    unknown_paths: list[str],
    masks: Path | None,
    own_masks: Path | None,
) -> dict[str, Any]:
    """The data's unknown images take their masks from `own_masks`, if given, and all others from `masks`."""
    known, sets = NO_SAMPLES, dict[str, Samples]()
    if location is not None:
        data = location.as_deep_as(model.classes).load()
        images = data.test if len(data.test) else Samples.join([data.train, data.val])
        known, sets = labelled_sets(model, _in_models_terms(images, data, model.classes), data.name)
        sets = with_more_sets(model, sets, data.unknown_tests)
        seen = (*data.seen_kinds, UNKNOWN) if "negatives" in model.provenance["data"] else ()
    elif masks or own_masks:  # a run keeps its test results, but few of their heat maps
        splits = find_splits(Run.open(path))
        known, sets, seen = splits.test, splits.unknown_tests, splits.seen_kinds
    own_names = Samples.join(sets.values()).names() if own_masks else []
    sets = with_more_sets(model, sets, {source: read_unknowns(source) for source in unknown_paths})
    if masks or own_masks:
        by_name = masks_in(own_masks, own_names) if own_masks else {}
        if masks:
            by_name |= masks_in(masks, sorted({*Samples.join(sets.values()).names()} - {*own_names}))
        return predict_sets(model, known, sets, by_name).metrics(model, seen)
    predicted = predict_sets(model, known, sets)
    if location is None:
        saved, others = (run := Run.open(path)).results()
        unknown = {title: results.prediction for title, results in others.items()} | predicted.unknown
        left_out, seen = predicted.left_out + run.metrics.get("left_out", 0), tuple(run.record["seen_kinds"])
        predicted = Predicted(saved.prediction, saved.truth, unknown, left_out)
    return predicted.metrics(model, seen)


def _in_models_terms(images: Samples, data: Dataset, classes: list[str]) -> Samples:
    """A one-class model's class is often named after a folder, so other good images have another name."""
    labels = set(images.labels.tolist()) - {UNKNOWN}
    if len(classes) == 1 and classes[0] not in labels:
        good = data.classes if len(data.classes) == 1 else [x for x in labels if x.casefold() in _NAMES_OF_GOOD]
        if len(good) == 1 and good[0] in labels:
            warn(f"{good[0]!r} is taken as the model's one class, {classes[0]!r}; give other images with --unknown")
            return images.labelled(np.where(images.labels == good[0], classes[0], images.labels))
    if others := labels - set(classes):
        check_spellings(others, classes)
    return images
