"""A data set as it was given, and its division into parts that share no image."""

import hashlib
from dataclasses import dataclass, field, replace

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.images import NO_IMAGES, UNKNOWN, Images
from pyroset.data.sources import natural_order

MIN_PER_CLASS = 5
MAX_CLASSES = 1000
SEEN_KIND, OTHER_CLASSES = "held-out negatives", "other classes"  # names of unknown test sets
PARTS = ("train", "tuning", "calibration", "test", "negatives", "unlabeled")
_SHARE, _MOST_HELD_OUT, _MOST_TESTED = 0.2, 5000, 10_000


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    train: Images
    val: Images = NO_IMAGES
    test: Images = NO_IMAGES
    negatives: Images = NO_IMAGES
    unlabeled: Images = NO_IMAGES
    unknown_tests: dict[str, Images] = field(default_factory=dict)
    seen_kinds: tuple[str, ...] = (SEEN_KIND,)
    """The unknown test sets that are of the same kind as the negatives."""
    about: str = ""
    """What the data is, and whose."""


@dataclass(frozen=True, eq=False)
class Splits:
    """Nothing is trained or tuned on `calibration`, `test` or `unknown_tests`."""

    classes: list[str]
    train: Images
    tuning: Images
    calibration: Images
    test: Images
    negatives: Images
    unlabeled: Images
    unknown_tests: dict[str, Images]
    seen_kinds: tuple[str, ...]

    def parts(self) -> dict[str, Images]:
        unknown = {f"unknown: {name}": images for name, images in self.unknown_tests.items()}
        return {name: getattr(self, name) for name in PARTS} | unknown

    def summary(self) -> dict[str, dict[str, int | str]]:
        return {name: {"images": len(x), "sha256": content_hash(x)} for name, x in self.parts().items() if len(x)}


def content_hash(images: Images) -> str:
    content = images.digests.astype("<i8").tobytes() + "\0".join(images.labels).encode(errors="replace")
    return hashlib.sha256(content).hexdigest()


def class_indices(labels: np.ndarray, classes: list[str]) -> np.ndarray:
    index = {name: i for i, name in enumerate(classes)}
    return np.array([index[label] for label in labels.tolist()], np.int64)


def split(data: Dataset, seed: int, *, hold_out_test: bool) -> Splits:
    """With `hold_out_test`, data that brings no test images gives up some, and likewise some of its negatives."""
    random = np.random.default_rng(seed)
    train, val, test = (part.identified() for part in (data.train, data.val, data.test))
    train, val, negatives = _separate_negatives(train, val, data.negatives.identified())
    classes = sorted(set(train.labels.tolist()), key=natural_order)
    if stray := sorted(set(val.labels.tolist()) - set(classes)):
        raise PyrosetError(f"the validation images have a class that the training images lack: {stray[0]!r}")
    test, unknown_tests = separate_unknowns(test, classes)
    unknown_tests |= {name: images.identified() for name, images in data.unknown_tests.items()}

    # A duplicate stays in the first of these parts that has it.
    test, val, train, negatives = _distinct([test, val, train, negatives])
    _check_classes(train, classes)
    if hold_out_test and not len(test):
        test, train = _stratified_sample(train, min(round(_SHARE * len(train)), _MOST_TESTED), random)
        note(f"no test split was given, so {len(test):,} images are held out as one")
    if hold_out_test and not unknown_tests and len(negatives) >= 1 / _SHARE:
        unknown_tests[SEEN_KIND], negatives = _stratified_sample(negatives, round(_SHARE * len(negatives)), random)
    if len(val) < 2:
        more_val, train = _stratified_sample(train, min(max(round(_SHARE * len(train)), 2), _MOST_HELD_OUT), random)
        val = Images.join([val, more_val])
    tuning, calibration = _stratified_sample(val, len(val) // 2, random)

    unlabeled = data.unlabeled.identified().labelled("")
    splits = Splits(classes, train, tuning, calibration, test, negatives, unlabeled, unknown_tests, data.seen_kinds)
    return _without_leaks(splits)


def _separate_negatives(train: Images, val: Images, given: Images) -> tuple[Images, Images, Images]:
    """Training and validation images labelled "unknown" join the negatives that were given as such."""
    marked = Images.join(part[part.labels == UNKNOWN] for part in (train, val))
    if len(marked):
        note(f"the class 'unknown' holds negatives, not a class to learn: {len(marked):,} images")
    return train[train.labels != UNKNOWN], val[val.labels != UNKNOWN], Images.join([given, marked]).labelled(UNKNOWN)


def _without_leaks(splits: Splits) -> Splits:
    """Nothing held out is also a negative or unlabelled, and no unknown test image is also a known one."""
    held_out = Images.join([splits.tuning, splits.calibration, splits.test, *splits.unknown_tests.values()]).digests
    negatives, unlabeled = splits.negatives.without(held_out), splits.unlabeled.without(held_out)
    known = Images.join([splits.train, splits.tuning, splits.calibration]).digests
    unknown_tests = {name: rest for name, x in splits.unknown_tests.items() if len(rest := x.without(known))}
    seen_kinds = tuple(name for name in unknown_tests if len(negatives) and name in (*splits.seen_kinds, UNKNOWN))
    return replace(splits, negatives=negatives, unlabeled=unlabeled, unknown_tests=unknown_tests, seen_kinds=seen_kinds)


def separate_unknowns(test: Images, classes: list[str]) -> tuple[Images, dict[str, Images]]:
    """Test images of known classes, then those labelled "unknown" or with a class that is not known."""
    known, marked = np.isin(test.labels, classes), test.labels == UNKNOWN
    if other := sorted(set(test.labels[~known & ~marked].tolist()), key=natural_order):
        note(f"test classes that are not known count as unknown: {', '.join(other[:10])}")
    parts = {UNKNOWN: test[marked], OTHER_CLASSES: test[~known & ~marked]}
    return test[known], {name: images for name, images in parts.items() if len(images)}


def _distinct(parts: list[Images]) -> list[Images]:
    everything = Images.join(parts)
    _, first, group = np.unique(everything.digests, return_index=True, return_inverse=True)
    disputed = np.isin(group, group[everything.labels != everything.labels[first][group]])
    keep = np.isin(np.arange(len(everything)), first) & ~disputed
    if disputed.any():
        example = " and ".join(everything[group == group[disputed][0]].names()[:2])
        warn(f"left out {disputed.sum():,} identical images with different labels, such as {example}")
    if copies := int((~keep & ~disputed).sum()):
        note(f"left out {copies:,} exact duplicates")
    ends = np.cumsum([len(part) for part in parts])
    return [part[keep[end - len(part) : end]] for part, end in zip(parts, ends, strict=True)]


def _check_classes(train: Images, classes: list[str]) -> None:
    if not classes:
        raise PyrosetError("there is no readable training image of a known class")
    if len(classes) > MAX_CLASSES:
        raise PyrosetError(f"there are {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
    counts = np.bincount(class_indices(train.labels, classes), minlength=len(classes))
    if counts.min() < MIN_PER_CLASS:
        raise PyrosetError(
            f"class {classes[counts.argmin()]!r} has {counts.min()} distinct training images; "
            f"each class needs at least {MIN_PER_CLASS}"
        )


def _stratified_sample(images: Images, count: int, random: np.random.Generator) -> tuple[Images, Images]:
    """`count` images, and the rest. Each class gives its share, and every image has the same chance."""
    shuffled = images.digests.argsort()[random.permutation(len(images))]  # whatever the files are called
    by_class = shuffled[images.labels[shuffled].argsort(kind="stable")]
    taken = np.zeros(len(images), bool)
    taken[by_class[((np.arange(count) + random.random()) * len(images) / count).astype(int)]] = True
    return images[taken], images[~taken]
