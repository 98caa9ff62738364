"""The splits for a refit with more labels."""

import difflib
from dataclasses import replace

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.images import NO_IMAGES, UNKNOWN, Images
from pyroset.data.sources import natural_order
from pyroset.data.splits import OTHER_CLASSES, Splits


def add_labels(splits: Splits, earlier: Images, new: Images) -> tuple[Splits, Images]:
    """The splits for a refit, and every image labelled so far. A later label replaces an earlier one.

    The labels are a biased sample, so they join the training images only.
    """
    new = _not_held_out(new, splits)[::-1].distinct()[::-1]
    train = Images.join([splits.train.without(new.digests), new[new.labels != UNKNOWN]])
    negatives = Images.join([splits.negatives.without(new.digests), new[new.labels == UNKNOWN]])
    labelled = Images.join([earlier.without(new.digests), new])
    classes = sorted(set(train.labels.tolist()), key=natural_order)
    _check_classes(classes, splits, new, labelled)
    return _with_classes(replace(splits, train=train, negatives=negatives), classes), labelled


def _not_held_out(new: Images, splits: Splits) -> Images:
    held_out = Images.join([splits.tuning, splits.calibration, splits.test, *splits.unknown_tests.values()])
    usable = new.without(held_out.digests)
    if not len(usable):
        raise PyrosetError("every labelled image is one that the run holds out or tests on; label others")
    if len(usable) < len(new):
        warn(f"left out {len(new) - len(usable):,} labelled images that the run holds out or tests on")
    return usable


def _check_classes(classes: list[str], before: Splits, new: Images, labelled: Images) -> None:
    validated = set(Images.join([before.tuning, before.calibration]).labels.tolist())
    if emptied := sorted(validated - set(classes)):
        raise PyrosetError(f"these labels leave the class {emptied[0]!r} with no training image")
    for name in (name for name in classes if name not in before.classes):
        similar = difflib.get_close_matches(name, [*before.classes, UNKNOWN], 1, 0.8)
        hint = f"; did you mean {similar[0]!r}?" if similar else ""
        warn(f"{name!r} is a new class, from {(new.labels == name).sum():,} of the labels{hint}")
    if added := [name for name in classes if name in labelled.labels and name not in validated]:
        warn(f"the reject-rate guarantee does not cover a class added by labelling: {', '.join(added)}")


def _with_classes(splits: Splits, classes: list[str]) -> Splits:
    """Test images of a class that has just become known are no longer unknowns."""
    others = splits.unknown_tests.get(OTHER_CLASSES, NO_IMAGES)
    test = Images.join([splits.test, others])
    unknown_tests = splits.unknown_tests | {OTHER_CLASSES: others[~np.isin(others.labels, classes)]}
    unknown_tests = {name: images for name, images in unknown_tests.items() if len(images)}
    return replace(splits, classes=classes, test=test[np.isin(test.labels, classes)], unknown_tests=unknown_tests)
