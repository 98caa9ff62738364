"""The division of a data set into parts that share no image."""

import hashlib
from collections import Counter
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.dataset import SEEN_KIND
from pyroset.data.groups import by_value
from pyroset.data.names import listed
from pyroset.data.samples import NO_SAMPLES, UNKNOWN_TEST, Samples

PARTS = ("train", "tuning", "calibration", "test", "negatives", "unlabeled")
_SHARE, _MAX_HELD_OUT, _MAX_TESTED = 0.2, 5000, 10_000
_MANY_IMAGES, _MANY_PER_CLASS = 5000, 100  # from here, holding some out costs little
_ENOUGH_TO_CALIBRATE = 99  # for a reject rate of 1%
_TELLING_SHARE = 0.1  # of a given split


class HoldOut(Enum):
    """Which known images a fit does not train on, besides the test images. With none, cross-fitting calibrates."""

    NOTHING = auto()
    GIVEN_VALIDATION = auto()
    """The data's own validation images, if they are enough to calibrate."""
    CALIBRATION = auto()
    TUNING_AND_CALIBRATION = auto()


def default_hold_out(data: Samples) -> HoldOut:
    is_many = data.is_in("train", "val").sum() >= max(_MANY_IMAGES, _MANY_PER_CLASS * len(data.classes))
    return HoldOut.TUNING_AND_CALIBRATION if is_many else HoldOut.GIVEN_VALIDATION


def fair_test(samples: Samples) -> Samples:
    """The test images that figures count. One in a group with an image that is fitted on would flatter them."""
    return _apart_from(samples.fitted_on, samples.part("test"))


def fair_calibration(samples: Samples) -> Samples:
    """The same of the calibration images. A refit keeps each image in its split, although the groups change."""
    return _apart_from(samples.part("train", "tuning"), samples.part("calibration"))


def count_calibrating(samples: Samples) -> int:
    """Cross-fitting cannot hold out a class that lies in one group."""
    train = samples.train
    alone = [name for name, count in _groups_by_class(train).items() if count == 1]
    return len(fair_calibration(samples)) or int((~np.isin(train.labels, alone) & ~train.is_picked).sum())


def summary(samples: Samples) -> dict[str, dict[str, int | str]]:
    """The size and hash of each split that a fit uses."""
    parts = (samples.part(*PARTS).parts() | samples[samples.is_unknown_test].parts()).items()
    return {name: {"images": len(rows), "sha256": content_hash(rows)} for name, rows in parts}


def content_hash(images: Samples) -> str:
    content = images.digests.astype("<i8").tobytes() + "\0".join(images.labels).encode(errors="replace")
    return hashlib.sha256(content).hexdigest()


def class_indices(labels: np.ndarray, classes: list[str]) -> np.ndarray:
    index = {name: i for i, name in enumerate(classes)}
    return np.array([index[label] for label in labels.tolist()], np.int64)


def divide(
    data: Samples,
    seed: int,
    *,
    hold_out_test: bool,
    hold_out: HoldOut = HoldOut.TUNING_AND_CALIBRATION,
    n_needed: int = 0,
) -> Samples:
    """Of clean data. With `hold_out_test`, data with no test images gives up some, and so do its negatives.

    `n_needed` is how many calibration images a reject rate needs that the caller asked for.
    """
    random, given_val, test = np.random.default_rng(seed), data.part("val"), data.part("test")
    val = _apart_from(data.train, given_val)
    train = Samples.join([data.train, given_val.without(val.digests)])
    _tell_of_shared_groups(val, given_val, "validation", "they are trained on instead")
    if hold_out_test and not len(_apart_from(Samples.join([train, val]), test)):
        taken, train = _hold_out(train, min(round(_SHARE * len(train)), _MAX_TESTED), random, "test", groups_left=2)
        note(f"no {'usable ' * bool(len(test))}test split was given, so {len(taken):,} images are held out as one")
        test = Samples.join([test, taken])
    if hold_out_test and not data.is_unknown_test.any() and len(negatives := data.negatives) >= 1 / _SHARE:
        free = negatives[~negatives.shares_scene(Samples.join([train, val, test]))]
        taken = stratified_sample(free, round(_SHARE * len(free)), random, 1)[0] if len(free) else free
        taken = Samples.join([taken, negatives[negatives.shares_scene(test)]])
        data = data.moved(data.is_in("negatives") & data.is_among(taken.digests), UNKNOWN_TEST + SEEN_KIND)
    enough = min(
        _n_held_out(len(val) + len(train)), _ENOUGH_TO_CALIBRATE * (1 + (hold_out is HoldOut.TUNING_AND_CALIBRATION))
    )
    if hold_out is HoldOut.GIVEN_VALIDATION and len(val) and (shortfall := _shortfall(val, train, n_needed or enough)):
        warn(f"the validation split has {shortfall}, so it is trained on, and cross-fitting sets the threshold")
        hold_out = HoldOut.NOTHING
    if hold_out is HoldOut.NOTHING:
        train, val = Samples.join([train, val]), NO_SAMPLES
    elif hold_out is not HoldOut.GIVEN_VALIDATION:
        if not len(val):
            val, train = _hold_out(train, _n_held_out(len(train)), random, "calibrate")
        elif shortfall := _shortfall(val, train, enough):
            val, train = _top_up(val, train, shortfall, random)
    tuning, calibration = _halves(val, random) if hold_out is HoldOut.TUNING_AND_CALIBRATION else (NO_SAMPLES, val)
    samples = data.with_parts(train=train, val=NO_SAMPLES, tuning=tuning, calibration=calibration, test=test)
    _tell_of_shared_groups(fair_test(samples), test, "test", "they are left out")
    _warn_of_classes_in_few_groups(samples, is_tested=hold_out_test)
    return without_leaks(samples.labelled(np.where(samples.is_in("unlabeled"), "", samples.labels)))


def check_refit_groups(samples: Samples, *, may_ignore_groups: bool) -> Samples:
    """New groups may straddle the splits of a refit, and the earlier run's own split may have ignored them."""
    for part, fair in (("test", fair_test(samples)), ("calibration", fair_calibration(samples))):
        if len(fair) or not len(samples.part(part)):
            _tell_of_shared_groups(fair, samples.part(part), part, "they are left out")
            continue
        cause = f"every {part} image is a near-copy of a training image, or in a group with one"
        if not may_ignore_groups:
            raise PyrosetError(f"{cause}; fit afresh, without --from")
        warn(f"{cause}, so this run's figures flatter it as the earlier run's do; fit afresh, without --from")
        samples = replace(samples, groups=np.where(samples.is_in(part), ~samples.digests, samples.groups))
    return samples


def _apart_from(trained: Samples, held_out: Samples) -> Samples:
    return held_out[~np.isin(held_out.group_ids, trained.group_ids)]


def _tell_of_shared_groups(fair: Samples, given: Samples, part: str, consequence: str) -> None:
    if count := len(given) - len(fair):
        (warn if count > _TELLING_SHARE * len(given) else note)(
            f"{count:,} of the {len(given):,} {part} images are near-copies of training images, "
            f"or in a group with some, so {consequence}"
        )


def with_calibration(samples: Samples, seed: int) -> Samples:
    """With held-out images, if these were split for cross-fitting."""
    if samples.is_in("calibration").any():
        return samples
    random, train = np.random.default_rng(seed), samples.train
    val, _ = _hold_out(fair := train[~train.is_picked], _n_held_out(len(fair)), random, "calibrate")
    tuning, calibration = _halves(val, random)
    return samples.with_parts(train=train.without(val.digests), tuning=tuning, calibration=calibration)


def _warn_of_classes_in_few_groups(samples: Samples, *, is_tested: bool) -> None:
    """A class needs a group to train on, one to calibrate on, and one to test on."""
    groups, tested = _groups_by_class(samples.fitted_on), set(fair_test(samples).labels.tolist())
    uncalibrated = [name for name in samples.classes if groups[name] < 2]
    untested = [name for name in samples.classes if is_tested and groups[name] < 3 and name not in tested]
    figures = {"the test results": untested, "the reject rate": uncalibrated}
    for figure, names in ({" and ".join(figures): untested} if untested == uncalibrated else figures).items():
        if names:
            warn(
                f"these classes have too few images, or groups of them, to hold one out, so they are left out of "
                f"{figure}: {listed(names, 10)}; add images of them from other occasions"
            )


def _groups_by_class(images: Samples) -> Counter[str]:
    return Counter(
        label for label, _ in dict.fromkeys(zip(images.labels.tolist(), images.group_ids.tolist(), strict=True))
    )


def _hold_out(
    images: Samples, count: int, random: np.random.Generator, purpose: str, groups_left: int = 1
) -> tuple[Samples, Samples]:
    taken, rest = stratified_sample(images, count, random, groups_left)
    if not len(taken):
        raise PyrosetError(
            f"the images lie in too few groups to spare one to {purpose} on, and a group is never split; add images "
            "from other occasions, or if they are not near-copies, give finer groups or recipe.near_copies=false"
            if len(set(images.group_ids)) < len(images)
            else f"no class has enough images to spare one to {purpose} on; one of {groups_left + 1} would, "
            "or give a split of other images"
        )
    return taken, rest


def _halves(val: Samples, random: np.random.Generator) -> tuple[Samples, Samples]:
    """Tuning and calibration images. A single group calibrates."""
    if len(np.unique(val.group_ids)) == 1:
        return val[:0], val
    return stratified_sample(val, len(val) // 2, random)


def _n_held_out(n_known: int) -> int:
    return min(max(round(_SHARE * n_known), 2), _MAX_HELD_OUT)


def _shortfall(val: Samples, train: Samples, enough: int) -> str | None:
    """Why a threshold from these validation images would not hold for the known images, if it would not."""
    if len(val) < enough:
        return f"only {len(val):,} images"
    in_val, in_train = Counter(val.labels.tolist()), Counter(train.labels.tolist())
    for name, count in in_train.items():
        # A class may have its share of the training images, or an equal share. Under half the lesser is too few.
        share = min(count / len(train), 1 / len(in_train))
        if in_val[name] < int(share * len(val) / 2):
            return f"{in_val[name]:,} of its {len(val):,} images in the class {name!r}"
    return None


def _top_up(val: Samples, train: Samples, shortfall: str, random: np.random.Generator) -> tuple[Samples, Samples]:
    """Hold out as many of each class as if there were no validation split, taking the given images first."""
    known = Samples.join([val, train])
    quotas = Counter(stratified_sample(known, _n_held_out(len(known)), random, 1)[0].labels.tolist())
    order = np.concatenate([_shuffled(val, random), len(val) + _shuffled(train, random)])
    held_out = np.zeros(len(known), bool)
    for name, quota in quotas.items():
        held_out[order[known.labels[order] == name][:quota]] = True
    held_out = held_out[_first_of_group(known)]
    n_added, n_returned = held_out[len(val) :].sum(), (~held_out[: len(val)]).sum()
    returned = f", and {n_returned:,} that would outweigh the other classes are trained on" if n_returned else ""
    warn(f"the validation split has {shortfall}, so it is topped up with {n_added:,} training images{returned}")
    return known[held_out], known[~held_out]


def without_leaks(samples: Samples) -> Samples:
    """Nothing held out is also a negative or unlabelled, and no unknown test image is also a known one.

    Nor do they share a scene.
    """
    is_tested, known = samples.is_unknown_test, samples.fitted_on
    if n_beside := int((is_beside := is_tested & samples.shares_scene(known)).sum()):
        note(f"{n_beside:,} unknown boxes lie in scenes that are fitted on, so they are not tested")
    is_held_out = samples.is_in("tuning", "calibration", "test") | is_tested
    is_near = samples.is_among(samples.digests[is_held_out]) | samples.shares_scene(samples[is_held_out & ~is_beside])
    is_leak = (samples.is_in("negatives", "unlabeled") & is_near) | (is_tested & samples.is_among(known.digests))
    return samples[~(is_leak | is_beside)]


def stratified_sample(
    images: Samples, count: int, random: np.random.Generator, groups_left: int = 0
) -> tuple[Samples, Samples]:
    """About `count` images, and the rest. Each class gives its share, and every image has the same chance.

    Groups are taken whole, but not one of over twice `count` while there are smaller ones, nor one whose loss
    would leave a class with fewer than `groups_left`.
    """
    first = _first_of_group(images)
    leaders, sizes = np.unique(first, return_counts=True)
    is_small_enough = sizes <= max(2 * count, sizes.min(initial=len(images)))
    leaders, n_images = leaders[is_small_enough], max(sizes[is_small_enough].sum(), 1)
    count = min(count, len(leaders), max(1, round(count * len(leaders) / n_images)))
    shuffled = leaders[_shuffled(images[leaders], random)]
    by_class = shuffled[images.labels[shuffled].argsort(kind="stable")]
    picks = by_class[((np.arange(count) + random.random()) * len(leaders) / max(count, 1)).astype(int)]
    if groups_left:
        picks = _spare(images, first, picks, groups_left)
    taken = np.isin(first, picks)
    return images[taken], images[~taken]


def _first_of_group(images: Samples) -> np.ndarray:
    """[N] The index of the image that stands for each one's group: that of the least digest."""
    order = images.digests.argsort(kind="stable")
    _, first, group = np.unique(images.group_ids[order], return_index=True, return_inverse=True)
    return order[first][group][order.argsort()]


def _spare(images: Samples, first: np.ndarray, picks: np.ndarray, groups_left: int) -> np.ndarray:
    left, members, spared = _groups_by_class(images), dict(zip(np.unique(first), by_value(first), strict=True)), []
    for pick in picks:
        labels = set(images.labels[members[pick]].tolist())
        if all(left[label] > groups_left for label in labels):
            left.subtract(labels)
            spared.append(pick)
    return np.array(spared, int)


def _shuffled(images: Samples, random: np.random.Generator) -> np.ndarray:
    """Indices in an order that follows the images' content, whatever their files are called."""
    return images.random_order[random.permutation(len(images))]
