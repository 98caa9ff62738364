"""Setting a model's threshold from known images, and what those images say of it."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import bdtrc
from torch import Tensor

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.names import CLASSES_NAMED, check_spellings, counted, listed, unified
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices
from pyroset.model.detecting import Detector, FindBoxes
from pyroset.model.model import Inspection, Model
from pyroset.model.patch_bank import HeatScale
from pyroset.model.seen import is_near_copy, require_enough_new, sketch, warn_if_it_cannot_tell, warn_of_seen
from pyroset.predictive.calibration import (
    Calibration,
    check_rate,
    choose_rate,
    default_rate,
    images_needed,
    steady_rate,
)

EXACT, CROSS_FITTED = "exact", "cross-fitted"
_PLAINLY_UNKNOWN = 9.2  # log odds: 99.99%
_TOO_FAMILIAR = 0.7  # a mean p-value
_TIMES_THE_RATE, _SIGNIFICANCE = 2.5, 0.01  # of a class that suffers


def calibrate(
    model: Model, images: Samples, reject_rate: float | None, detector: str | FindBoxes | None = None
) -> tuple[Model, Samples]:
    """On those of the `images` that are known, and new to it, which come back too; or on what a `detector` finds."""
    of_boxes = {}
    if detector is not None:
        finder = Detector.of(detector, model.encoder.device)
        images, of_boxes = finder.known_objects(model.samples(images)), {"detector": finder.name}
    if not (n_given := len(images := known_among(model, images))):
        raise PyrosetError("there is no image of a known class to calibrate on")
    images = images.labelled(model.classes[0]) if len(model.classes) == 1 else images
    has_labels, per_class = bool((images.labels != "").all()), model.conformal.class_scores is not None
    if per_class and not has_labels:
        raise PyrosetError("this model has a reject rate for each class, so every image needs its label to calibrate")
    if reject_rate is not None:
        check_rate(reject_rate, n_given)
    images, (prediction, _, distances, _) = inspect_new(model, images, model.seen.trained, locate=True)
    warn_of_seen(n_given - len(images))
    scores = torch.from_numpy(prediction.unknown_score)
    conformal = model.conformal.anew(scores, choose_rate(reject_rate, len(images), _kept_rate(model, len(images))))
    if not model.conformal.lacks_threshold:
        _check_familiarity(prediction.p_value, knows_its_images=len(model.seen.trained) > 0)
    warn_of_strays(conformal, scores, images)
    if has_labels:  # any earlier label sets were for other images, and would not cover these
        known_probs, truth = map(
            torch.from_numpy, (prediction.known_probs, class_indices(images.labels, model.classes))
        )
        conformal = conformal.with_labels(scores, known_probs, truth, is_of_class_head=True)
        conformal = by_class(conformal, truth, model.classes) if per_class else conformal
    described = describe(conformal, scores, images, model.classes, EXACT) | of_boxes
    changes: dict[str, Any] = {
        "provenance": model.provenance | {"calibration": described},
        "heat_scale": model.heat_scale and HeatScale.of(distances),
        "seen": model.seen._replace(calibrated=np.unique(images.digests)),
    }
    return replace(model, conformal=conformal, **changes), images


def by_class(conformal: Calibration, truth: Tensor, classes: list[str]) -> Calibration:
    """It names the classes that have too few images."""
    conformal, counts = conformal.by_class(truth, len(classes)), truth.bincount(minlength=len(classes))
    if few := [
        f"{name!r} ({n})" for name, n, own in zip(classes, counts, conformal.class_sizes, strict=True) if not own
    ]:
        rate = conformal.reject_rate or 0
        warn(
            f"a class needs {images_needed(rate):,} calibration images for a reject rate of {100 * rate:.3g}% of its "
            f"own; these have fewer, and share the threshold of all classes: {listed(few, CLASSES_NAMED)}"
        )
    return conformal


def known_among(model: Model, images: Samples) -> Samples:
    """Those that are readable and distinct, and either have no label or that of a known class."""
    images = images.labelled(unified(images.labels, model.classes))
    if len(others := images[~np.isin(images.labels, ["", *model.classes])]):
        check_spellings(names := sorted(set(others.labels.tolist())), model.classes)
        warn(f"left out {counted(len(others), 'image')} whose label is not one of the model's classes: {listed(names)}")
    return model.samples(images[np.isin(images.labels, ["", *model.classes])]).identified().distinct()


def inspect_new(model: Model, images: Samples, seen: np.ndarray, *, locate: bool) -> tuple[Samples, Inspection]:
    """The identified images that are neither among the digests `seen`, nor near-copies of training images."""
    if len(images):
        warn_if_it_cannot_tell(model.seen)
    require_enough_new(len(new := images.apart_from(seen)), len(images))
    found = model.inspect(new, locate=locate, describe=model.neck.is_near_copy)
    sketches = (torch.from_numpy(x) for x in (sketch(new, model.encoder.overview), model.seen.sketches))
    require_enough_new((is_new := ~(found.descriptions | is_near_copy(*sketches)).numpy()).sum(), len(images))
    return new[is_new], found._replace(prediction=found.prediction.select(is_new), distances=found.distances[is_new])


def _kept_rate(model: Model, n_images: int) -> float | None:
    """The model's own. One that nobody chose rises, if it would rest on too few of these images."""
    rate, chosen = model.reject_rate, model.provenance["settings"]["reject_rate"]
    is_default = chosen is None and rate == default_rate(len(model.conformal.scores))
    return max(rate, steady_rate(n_images)) if rate and is_default else rate


def describe(
    conformal: Calibration, scores: Tensor, images: Samples, classes: list[str], method: str
) -> dict[str, Any]:
    """For the model's provenance, from the `images`' unknown scores. It warns of a class that suffers."""
    losses, own = {}, dict(zip(classes, conformal.class_sizes.tolist(), strict=False))
    if conformal.reject_rate is not None:
        is_rejected = conformal.is_rejected(scores)
        for name in classes:
            if count := int((is_of_class := images.labels == name).sum()):
                rejected = conformal.rank_among(count) - 1 if own.get(name) else int(is_rejected[is_of_class].sum())
                losses[name] = {"images": count, "rejected": rejected}
        _warn_of_suffering(losses, conformal.reject_rate)
    described = {"method": method, "images": len(images), "classes": losses}
    return described | {"own_rate": [name for name, size in own.items() if size]} if own else described


def _warn_of_suffering(losses: dict[str, dict[str, int]], rate: float) -> None:
    """A binomial test, corrected for the number of classes."""
    suffering = [
        f"{name!r} ({x['rejected']} of {x['images']:,})"
        for name, x in losses.items()
        if x["rejected"] >= max(2, _TIMES_THE_RATE * rate * x["images"])
        and bdtrc(x["rejected"] - 1, x["images"], rate) < _SIGNIFICANCE / len(losses)
    ]
    if suffering:
        warn(
            f"the reject rate of {100 * rate:.3g}% holds over all classes, but far more is rejected of "
            f"{listed(suffering)}; look for wrong labels there, or add images"
        )


def _check_familiarity(p_values: np.ndarray, *, knows_its_images: bool) -> None:
    """New images have p-values of about a half on average, or less."""
    if p_values.mean() <= max(_TOO_FAMILIAR, 0.5 + len(p_values) ** -0.5):
        return
    cause = "these images look far more familiar than those that set the present threshold"
    if not knows_its_images:
        raise PyrosetError(
            f"{cause}, and this model file cannot tell whether it was fitted on them; "
            "calibrate the run's folder, or fit again"
        )
    warn(f"{cause}, so the new one is stricter, and holds only for images like them")


def warn_of_strays(conformal: Calibration, scores: Tensor, images: Samples) -> None:
    if (conformal.threshold or 0) > _PLAINLY_UNKNOWN:
        stray = images[np.array([int(scores.argmax())])].names()[0]
        warn(
            f"calibration images such as {stray} look plainly unknown, so the threshold lets plain unknowns pass; "
            "remove any that are of no class, or raise the reject rate"
        )
