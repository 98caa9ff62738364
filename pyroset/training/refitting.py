"""The splits for a refit with more labels."""

import difflib
from dataclasses import replace

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.dataset import OTHER_CLASSES
from pyroset.data.names import DROP, UNKNOWN, counted, listed, natural_order
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.splits import PARTS, Splits


def add_labels(splits: Splits, earlier: Samples, new: Samples) -> tuple[Splits, Samples]:
    """The splits for a refit, and every image labelled so far. A later label replaces an earlier one.

    The labels are a biased sample, so they join the training images only. A label that stays changes nothing.
    """
    new = _changed(_last_copies(_not_tested(new, splits)), Samples.join([earlier, splits.with_labels()]))
    labelled, after = Samples.join([earlier.without(new.digests), new]), with_labelled(splits, new)
    _check_classes(after.classes, splits, new, labelled)
    _tell(new, labelled, splits)
    return after, labelled


def with_labelled(splits: Splits, labelled: Samples) -> Splits:
    """`labelled` leave whatever part they were in, and unless dropped, join the training images or the negatives."""
    parts = {name: getattr(splits, name).without(labelled.digests) for name in PARTS if name != "unlabeled"}
    parts["train"] = Samples.join([parts["train"], labelled[~np.isin(labelled.labels, [UNKNOWN, DROP])]])
    parts["negatives"] = Samples.join([parts["negatives"], labelled[labelled.labels == UNKNOWN]])
    unknown_tests = {name: images.without(labelled.digests) for name, images in splits.unknown_tests.items()}
    classes = sorted(set(parts["train"].labels.tolist()), key=natural_order)
    picked = np.union1d(splits.picked, labelled.digests)
    return _with_classes(replace(splits, **parts, unknown_tests=unknown_tests, picked=picked), classes)


def _last_copies(images: Samples) -> Samples:
    last_index = {digest: index for index, digest in enumerate(images.digests.tolist())}
    last_labels = images.labels[[last_index[digest] for digest in images.digests.tolist()]]
    if len(disputed := images[images.labels != last_labels]):
        warn(f"the table gives some images two labels, and the last is used: {listed(disputed.names(), 3)}")
    return images[np.sort(list(last_index.values()))]


def _not_tested(new: Samples, splits: Splits) -> Samples:
    usable = new.without(Samples.join([splits.test, *splits.unknown_tests.values()]).digests)
    if not len(usable):
        raise PyrosetError("every labelled image is one that the run tests on; label others")
    if len(usable) < len(new):
        warn(f"left out {counted(len(new) - len(usable), 'labelled image')} that the run tests on")
    return usable


def _changed(new: Samples, own: Samples) -> Samples:
    labels = dict(zip(own.digests.tolist(), own.labels.tolist(), strict=True))
    return new[np.array([labels.get(digest, "") for digest in new.digests.tolist()]) != new.labels]


def _tell(new: Samples, labelled: Samples, before: Splits) -> None:
    if not len(new):
        warn("the table changes no label, since the run has them all already")
        return
    own = new.labels[np.isin(new.digests, before.with_labels().digests)]
    note(f"{counted(len(new), 'new label')}, {len(labelled):,} over all rounds; none is used for calibration")
    if len(own):
        note(f"of the run's own images: {(own != DROP).sum():,} corrected, {(own == DROP).sum():,} dropped")


def _check_classes(classes: list[str], before: Splits, new: Samples, labelled: Samples) -> None:
    calibrating = before.calibration if len(before.calibration) else before.train.without(before.picked)
    validated = set(Samples.join([before.tuning, calibrating]).labels.tolist())
    if emptied := sorted(validated - set(classes)):
        raise PyrosetError(f"these labels leave the class {emptied[0]!r} with no training image")
    for name in (name for name in classes if name not in before.classes):
        similar = difflib.get_close_matches(name, [*before.classes, UNKNOWN, DROP], 1, 0.8)
        hint = f"; did you mean {similar[0]!r}?" if similar else ""
        warn(f"{name!r} is a new class, from {(new.labels == name).sum():,} of the labels{hint}")
    if added := [name for name in classes if name in labelled.labels and name not in validated]:
        warn(f"the reject-rate guarantee does not cover a class added by labelling: {', '.join(added)}")


def _with_classes(splits: Splits, classes: list[str]) -> Splits:
    """Test images of a class that has just become known are no longer unknowns."""
    others = splits.unknown_tests.get(OTHER_CLASSES, NO_SAMPLES)
    test = Samples.join([splits.test, others])
    unknown_tests = splits.unknown_tests | {OTHER_CLASSES: others[~np.isin(others.labels, classes)]}
    unknown_tests = {name: images for name, images in unknown_tests.items() if len(images)}
    return replace(splits, classes=classes, test=test[np.isin(test.labels, classes)], unknown_tests=unknown_tests)
