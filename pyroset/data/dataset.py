"""A data set as it was given, and its cleaning: one scale, readable images only, and no duplicates."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.names import UNKNOWN, check_spellings, counted, listed, natural_order
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.scale import InputScale
from pyroset.data.scaling import find_scale
from pyroset.data.skipped import skip

MIN_PER_CLASS = 5
MAX_CLASSES = 1000
SEEN_KIND, OTHER_CLASSES = "held-out negatives", "other classes"  # names of unknown test sets


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    train: Samples
    val: Samples = NO_SAMPLES
    test: Samples = NO_SAMPLES
    negatives: Samples = NO_SAMPLES
    unlabeled: Samples = NO_SAMPLES
    unknown_tests: dict[str, Samples] = field(default_factory=dict)
    seen_kinds: tuple[str, ...] = (SEEN_KIND,)
    """The unknown test sets that are of the same kind as the negatives."""
    about: str = ""
    """What the data is, and whose."""
    scale: InputScale = field(default_factory=InputScale)
    """What `clean` read the images with."""

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.train.labels.tolist()) - {UNKNOWN}, key=natural_order)

    def everything(self) -> Samples:
        parts = (self.train, self.val, self.test, self.negatives, self.unlabeled, *self.unknown_tests.values())
        return Samples.join(parts)

    def map(self, function: Callable[[Samples], Samples]) -> Self:
        return replace(
            self,
            train=function(self.train),
            val=function(self.val),
            test=function(self.test),
            negatives=function(self.negatives),
            unlabeled=function(self.unlabeled),
            unknown_tests={name: function(images) for name, images in self.unknown_tests.items()},
        )


def clean(data: Dataset, scale: InputScale | None = None, *, will_read: bool = True) -> Dataset:
    """Identify the images, and leave only distinct ones of known classes in `train`, `val` and `test`.

    Without a `scale`, the data's own is found. `will_read` is as for `Samples.identified`.
    """
    if scale is None:
        others = replace(data, train=NO_SAMPLES, val=NO_SAMPLES).everything()
        scale = find_scale(Samples.join([data.train, data.val]), others)
    data = replace(data.map(lambda images: images.with_scale(scale).identified(will_read=will_read)), scale=scale)
    data = _separate_negatives(data)
    classes = data.classes
    check_spellings(Samples.join([data.train, data.val, data.test]).labels.tolist())
    if stray := sorted(set(data.val.labels.tolist()) - set(classes)):
        warn(f"the training images lack these validation classes, which count as unknown: {listed(stray)}")
        is_stray = np.isin(data.val.labels, stray)
        data = replace(data, val=data.val[~is_stray], test=Samples.join([data.test, data.val[is_stray]]))
    test, unknown_tests = separate_unknowns(data.test, classes)
    test, val, train, negatives = _distinct([test, data.val, data.train, data.negatives])
    if len(data.train) and not len(train) and len(val) + len(test):
        raise PyrosetError("every training image is also a validation or test image; give other images for those")
    _check_classes(train, classes)
    unknown_tests |= data.unknown_tests
    return replace(data, train=train, val=val, test=test, negatives=negatives, unknown_tests=unknown_tests)


def separate_unknowns(test: Samples, classes: list[str]) -> tuple[Samples, dict[str, Samples]]:
    """Test images of known classes, then those labelled "unknown" or with a class that is not known."""
    known, marked = np.isin(test.labels, classes), test.labels == UNKNOWN
    if other := sorted(set(test.labels[~known & ~marked].tolist()), key=natural_order):
        note(f"test classes that are not known count as unknown: {listed(other, 10)}")
    parts = {UNKNOWN: test[marked], OTHER_CLASSES: test[~known & ~marked]}
    return test[known], {name: images for name, images in parts.items() if len(images)}


def _separate_negatives(data: Dataset) -> Dataset:
    """Training and validation images labelled "unknown" join the negatives that were given as such."""
    marked = Samples.join(part[part.labels == UNKNOWN] for part in (data.train, data.val))
    if len(marked):
        note(f"the class 'unknown' holds negatives, not a class to learn: {len(marked):,} images")
    train, val = (part[part.labels != UNKNOWN] for part in (data.train, data.val))
    return replace(data, train=train, val=val, negatives=Samples.join([data.negatives, marked]).labelled(UNKNOWN))


def _distinct(parts: list[Samples]) -> list[Samples]:
    """A duplicate stays in the first part that has it, and in none if its copies' labels differ."""
    everything = Samples.join(parts)
    _, first, group = np.unique(everything.digests, return_index=True, return_inverse=True)
    disputed = np.isin(group, group[everything.labels != everything.labels[first][group]])
    keep = np.isin(np.arange(len(everything)), first) & ~disputed
    if disputed.any():
        skip(everything[disputed].names(), "identical to an image with another label")
        example = " and ".join(everything[group == group[disputed][0]].names()[:2])
        warn(f"left out {disputed.sum():,} identical images with different labels, such as {example}")
    if len(copies := everything[~keep & ~disputed]):
        skip(copies.names(), "an exact duplicate")
        note(f"left out {counted(len(copies), 'exact duplicate')}")
    ends = np.cumsum([len(part) for part in parts])
    return [part[keep[end - len(part) : end]] for part, end in zip(parts, ends, strict=True)]


def _check_classes(train: Samples, classes: list[str]) -> None:
    if not classes:
        raise PyrosetError("there is no readable training image of a known class")
    if len(classes) > MAX_CLASSES:
        raise PyrosetError(f"there are {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
    counts = {name: int((train.labels == name).sum()) for name in classes}
    if counts[smallest := min(counts, key=counts.__getitem__)] < MIN_PER_CLASS:
        raise PyrosetError(
            f"class {smallest!r} has {counts[smallest]} distinct training images; "
            f"each class needs at least {MIN_PER_CLASS}"
        )
