"""A data set as it was given, and its cleaning: one scale, readable images only, and no duplicates."""

from collections.abc import Collection, Mapping

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.groups import with_scenes_whole
from pyroset.data.names import UNKNOWN, check_spellings, counted, listed, natural_order, unified
from pyroset.data.samples import NO_SAMPLES, UNKNOWN_TEST, Samples
from pyroset.data.scale import InputScale
from pyroset.data.scaling import find_scale
from pyroset.data.skipped import skip

MIN_IMAGES = 5
MAX_CLASSES = 1000
SEEN_KIND, OTHER_CLASSES = "held-out negatives", "other classes"  # names of unknown test sets


def dataset(train: Samples, unknown_tests: Mapping[str, Samples] | None = None, **parts: Samples) -> Samples:
    """One table of them all. `parts` are named after their splits."""
    unknown = {UNKNOWN_TEST + name: rows for name, rows in (unknown_tests or {}).items()}
    return NO_SAMPLES.with_parts(train=train, **parts, **unknown)


def clean(
    data: Samples,
    scale: InputScale | None = None,
    known: Collection[str] = (),
    *,
    will_read: bool = True,
    needs_threshold: bool = True,
) -> Samples:
    """Identify the images, and leave only distinct ones of known classes in "train", "val" and "test".

    Without a `scale`, the data's own is found. Classes that are `known` keep their spelling. `will_read` is as for
    `Samples.identified`.
    """
    scale = scale or find_scale(data.part("train", "val"), data[~data.is_in("train", "val")])
    data = data.labelled(unified(data.labels, known))
    data = data.with_scale(scale).identified(will_read=will_read)
    data = with_scenes_whole(data) if data.has_boxes else data
    if (is_marked := data.is_in("train", "val") & (data.labels == UNKNOWN)).any():
        note(f"the class 'unknown' holds negatives, not a class to learn: {is_marked.sum():,} images")
    data = data.moved(is_marked, "negatives")
    data, classes = data.labelled(np.where(data.is_in("negatives"), UNKNOWN, data.labels)), data.classes
    check_spellings(data.part("train", "val", "test").labels.tolist())
    if (is_stray := data.is_in("val") & ~np.isin(data.labels, classes)).any():
        strays = listed(np.unique(data.labels[is_stray]).tolist())
        warn(f"the training images lack these validation classes, which count as unknown: {strays}")
    data = _distinct(separate_unknowns(data.moved(is_stray, "test"), classes), ("test", "val", "train", "negatives"))
    if classes and not len(data.train) and data.is_in("val", "test").any():
        raise PyrosetError("every training image is also a validation or test image; give other images for those")
    _check_classes(data.train, classes, needs_threshold)
    return data


def separate_unknowns(data: Samples, classes: list[str]) -> Samples:
    """Test images labelled "unknown" become an unknown test set, and those of other classes another."""
    data = data.moved(data.is_in("test") & (data.labels == UNKNOWN), UNKNOWN_TEST + UNKNOWN)
    if (is_other := data.is_in("test") & ~np.isin(data.labels, classes)).any():
        others = sorted(set(data.labels[is_other].tolist()), key=natural_order)
        note(f"test classes that are not known count as unknown: {listed(others, 10)}")
    return data.moved(is_other, UNKNOWN_TEST + OTHER_CLASSES)


def _distinct(data: Samples, splits: tuple[str, ...]) -> Samples:
    """A duplicate stays in the first of `splits` that has it, and in none if its copies' labels differ."""
    rows = data.part(*splits)
    if len(disputed := rows[rows.is_among(rows.digests[rows.labels != rows.find(rows.digests).labels])]):
        skip(disputed.names(), "identical to an image with another label")
        example = " and ".join(disputed[disputed.digests == disputed.digests[0]].names()[:2])
        warn(f"left out {len(disputed):,} identical images with different labels, such as {example}")
    rows = rows.without(disputed.digests)
    if len(copies := rows[np.delete(np.arange(len(rows)), np.unique(rows.digests, return_index=True)[1])]):
        skip(copies.names(), "an exact duplicate")
        note(f"left out {counted(len(copies), 'exact duplicate')}")
    return Samples.join([rows.distinct(), data[~data.is_in(*splits)]])


def _check_classes(train: Samples, classes: list[str], needs_threshold: bool) -> None:
    if not classes:
        raise PyrosetError("there is no readable training image of a known class")
    if len(classes) > MAX_CLASSES:
        raise PyrosetError(f"there are {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
    counts = np.unique(train.labels, return_counts=True)[1]
    if gone := sorted(set(classes) - set(train.labels.tolist())):
        raise PyrosetError(f"class {gone[0]!r} has no distinct training image")
    if not needs_threshold and len(classes) > 1 and len(train) < 3:
        raise PyrosetError("even with descriptions, a fit needs three distinct training images; there are two")
    needs_threshold = needs_threshold or len(classes) < 2
    if needs_threshold and (n_spare := int(counts[counts > 1].sum())) < MIN_IMAGES:
        raise PyrosetError(
            f"a threshold needs at least {MIN_IMAGES} distinct training images in classes of two or more; "
            f"there are {n_spare}"
        )
