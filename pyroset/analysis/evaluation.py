"""A model's results on test images: its run's own, or new ones."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from pyroset.analysis import localisation
from pyroset.analysis.explanation import has_heat_maps, heat_maps
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.dataset import separate_unknowns
from pyroset.data.location import Location
from pyroset.data.masks import Mask, masks_in, mvtec_masks
from pyroset.data.names import UNKNOWN, check_spellings, listed, unified
from pyroset.data.samples import NO_SAMPLES, UNKNOWN_TEST, Samples
from pyroset.data.sources import warn_if_whole
from pyroset.data.splits import class_indices
from pyroset.model.calibrating import inspect_new
from pyroset.model.model import Model
from pyroset.model.seen import warn_of_seen
from pyroset.runs.finding import find_samples
from pyroset.runs.results import Results, measure, with_examples
from pyroset.runs.run import Run

_NAMES_OF_GOOD = ("good", "normal", "ok")
Evaluated = tuple[dict[str, Any], Results, dict[str, Results]]
"""What metrics.json holds, the known images' results, and each unknown set's."""


def as_test_sets(model: Model, images: Samples, unknown: Mapping[str, Samples], name: str = "images") -> Samples:
    """The readable `images` of the model's classes as "test", and the others and `unknown` as unknown test sets."""
    test = _in_models_terms(_readable(model, images, name), model.classes) if len(images) else images
    samples = separate_unknowns(test.in_split("test"), model.classes)
    if len(images) and not samples.is_in("test").any():
        warn(
            f"{name} has none of the model's classes ({listed(model.classes, 10)}), so all is unknown; "
            "give any known images those names as their labels or folders"
        )
    return Samples.join(
        [samples, *(_readable(model, x, key).in_split(UNKNOWN_TEST + key) for key, x in unknown.items())]
    )


def _readable(model: Model, images: Samples, name: str) -> Samples:
    if not len(images := model.samples(images).identified()):
        raise PyrosetError(f"{name} holds no readable image")
    return images


def _in_models_terms(images: Samples, classes: list[str]) -> Samples:
    """A one-class model's class is often named after a folder, so other good images have another name."""
    images = images.labelled(unified(images.labels, classes))
    labels = set(images.labels.tolist()) - {UNKNOWN}
    if (
        len(classes) == 1
        and classes[0] not in labels
        and len(good := [x for x in labels if x.casefold() in _NAMES_OF_GOOD]) == 1
    ):
        return _as_one_class(images, good[0], classes[0])
    if others := labels - set(classes):
        check_spellings(others, classes)
    return images


def _as_one_class(images: Samples, label: str, name: str) -> Samples:
    warn(f"{label!r} is taken as the model's one class, {name!r}; give other images with --unknown")
    return images.labelled(np.where(images.labels == label, name, images.labels))


def evaluate(
    model: Model, samples: Samples, masks: Mapping[str, Mask] | None = None, seen_kinds: Sequence[str] = ()
) -> Evaluated:
    """On those of `as_test_sets` that are new to the model. `masks` are of unknown images, by name."""
    known, seen, locate = samples.part("test"), model.seen.fitted_on, masks is not None
    others = samples[samples.is_unknown_test].apart_from(seen)
    if len(samples) and not len(known) and not len(others):
        raise PyrosetError("the model was fitted on every one of these images; give images that are new to it")
    if locate and not has_heat_maps(model):
        raise PyrosetError("this model has no heat maps to hold against masks; fit it anew, on images")
    others = Samples.join(others.parts().values())
    flaws = [] if masks is None else localisation.read_masks(others, masks)
    known, of_known = inspect_new(model, known, seen, locate=locate)
    warn_of_seen(left_out := len(samples) - len(known) - len(others))
    of_others = model.inspect(others, locate=locate)
    unknown = {
        name: Results(of_others.prediction.select(others.is_in(UNKNOWN_TEST + name)), np.full(len(rows), -1))
        for name, rows in others.unknown_tests.items()
    }
    results = Results(of_known.prediction, class_indices(known.labels, model.classes))
    metrics = measure(model, results, unknown, seen_kinds, left_out)
    if masks is not None:
        has_mask = np.array([name in masks for name in others.names()])
        located = (known, of_known.distances), (others[has_mask], of_others.distances[has_mask])
        maps = np.concatenate([heat_maps(model, images, distances) for images, distances in located if len(images)])
        metrics |= localisation.pixel_metrics(maps, chain((np.zeros(x[:2], bool) for x in known.shapes), flaws))
    return metrics, results, unknown


def evaluate_saved(
    model: Model, path: Path, location: Location | None, unknown: dict[str, Samples], masks: Path | None
) -> tuple[dict[str, Any], dict[str, Results]]:
    """On the data at `location`, or else the run's own test images. The default `masks` are the data's own.

    The results are of the `unknown` sets, with some of their images.
    """
    if location is None and path.is_file():
        raise PyrosetError(f"{path} is a model file alone, which has no test split; give DATA, or the run's folder")
    more = as_test_sets(model, NO_SAMPLES, unknown)
    metrics, _, results = _evaluate_with(model, path, location, more, masks)
    new = more.apart_from(model.seen.fitted_on).unknown_tests
    return metrics, {name: with_examples(results[name], model, images) for name, images in new.items()}


def _evaluate_with(model: Model, path: Path, location: Location | None, more: Samples, masks: Path | None) -> Evaluated:
    own_masks = mvtec_masks((location or Run.open(path).location()).data)
    if masks or own_masks:
        try:
            own, seen_kinds = _test_sets_at(model, location) if location else _test_sets_of(Run.open(path))
            # The data's unknown images take their masks from its own folder, unless `masks` can only be for them.
            own_names = own[own.is_unknown_test].names() if own_masks and (len(more) or not masks) else []
            samples = Samples.join([own, more])
            by_name = masks_in(own_masks, own_names) if own_masks and own_names else {}
            if masks:
                by_name |= masks_in(masks, sorted({*samples[samples.is_unknown_test].names()} - {*own_names}))
            return evaluate(model, samples, by_name, seen_kinds)
        except PyrosetError as error:
            if masks:
                raise
            warn(f"the masks in {own_masks} are not used: {error}")
    if location:
        own, seen_kinds = _test_sets_at(model, location)
        return evaluate(model, Samples.join([own, more]), None, seen_kinds)
    (known, saved), (metrics, _, new) = (run := Run.open(path)).results(), evaluate(model, more)
    left_out = metrics["left_out"] + run.metrics["left_out"]
    return measure(model, known, saved | new, run.record["seen_kinds"], left_out), known, new


def _test_sets_at(model: Model, location: Location) -> tuple[Samples, list[str]]:
    """Its test split if it has one, and else all of it; and the unknown sets that are like the model's negatives."""
    data = location.as_deep_as(model.classes, has_boxes=model.has_boxes).load()
    images = data.part("test") or data.part("train", "val")
    images = warn_if_whole(images) if model.has_boxes else images
    if (
        len(model.classes) == len(data.classes) == 1
        and model.classes[0] not in images.labels
        and data.classes[0] in images.labels
    ):
        images = _as_one_class(images, data.classes[0], model.classes[0])
    samples = as_test_sets(model, images, data.unknown_tests, location.name)
    return samples, location.seen_kinds(samples) if "negatives" in model.provenance["data"] else []


def _test_sets_of(run: Run) -> tuple[Samples, list[str]]:
    """A run keeps its test results, but few of their heat maps."""
    samples = find_samples(run)
    return samples[samples.is_in("test") | samples.is_unknown_test], run.record["seen_kinds"]
