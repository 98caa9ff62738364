"""The division of a data set into parts that share no image."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.dataset import SEEN_KIND, Dataset, clean
from pyroset.data.groups import by_value
from pyroset.data.names import UNKNOWN, listed
from pyroset.data.samples import Samples
from pyroset.data.scale import InputScale

PARTS = ("train", "tuning", "calibration", "test", "negatives", "unlabeled")
FITTED_PARTS = PARTS[:3]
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


@dataclass(frozen=True, eq=False)
class Splits:
    """Nothing is trained or tuned on `calibration`, `test` or `unknown_tests`."""

    classes: list[str]
    train: Samples
    tuning: Samples
    calibration: Samples
    test: Samples
    negatives: Samples
    unlabeled: Samples
    unknown_tests: dict[str, Samples]
    seen_kinds: tuple[str, ...]
    scale: InputScale
    picked: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The digests of training images that were picked for labelling. They are a biased sample, and never calibrate."""

    @property
    def n_calibrating(self) -> int:
        """Cross-fitting cannot hold out a class that lies in one group."""
        alone = [name for name, count in _groups_by_class(self.train).items() if count == 1]
        return len(self.calibrating) or len(self.train[~np.isin(self.train.labels, alone)].without(self.picked))

    @property
    def fitted_on(self) -> Samples:
        """The known images that train, tune or calibrate."""
        return Samples.join(getattr(self, name) for name in FITTED_PARTS)

    @property
    def tested(self) -> Samples:
        """The test images that figures count. One in a group with an image that is fitted on would flatter them."""
        return _apart_from(self.fitted_on, self.test)

    @property
    def calibrating(self) -> Samples:
        """The same of the calibration images. A refit keeps each image in its part, although the groups change."""
        return _apart_from(Samples.join([self.train, self.tuning]), self.calibration)

    def with_labels(self) -> Samples:
        """Every image but the unlabelled ones."""
        return Samples.join(images for name, images in self.parts().items() if name != "unlabeled")

    def parts(self) -> dict[str, Samples]:
        unknown = {f"unknown: {name}": images for name, images in self.unknown_tests.items()}
        return {name: getattr(self, name) for name in PARTS} | unknown

    def summary(self) -> dict[str, dict[str, int | str]]:
        return {name: {"images": len(x), "sha256": content_hash(x)} for name, x in self.parts().items() if len(x)}


def default_hold_out(data: Dataset) -> HoldOut:
    is_many = len(data.train) + len(data.val) >= max(_MANY_IMAGES, _MANY_PER_CLASS * len(data.classes))
    return HoldOut.TUNING_AND_CALIBRATION if is_many else HoldOut.GIVEN_VALIDATION


def content_hash(images: Samples) -> str:
    content = images.digests.astype("<i8").tobytes() + "\0".join(images.labels).encode(errors="replace")
    return hashlib.sha256(content).hexdigest()


def class_indices(labels: np.ndarray, classes: list[str]) -> np.ndarray:
    index = {name: i for i, name in enumerate(classes)}
    return np.array([index[label] for label in labels.tolist()], np.int64)


def split(data: Dataset, seed: int, *, hold_out_test: bool) -> Splits:
    return divide(clean(data), seed, hold_out_test=hold_out_test)


def divide(
    data: Dataset,
    seed: int,
    *,
    hold_out_test: bool,
    hold_out: HoldOut = HoldOut.TUNING_AND_CALIBRATION,
    n_needed: int | None = None,
) -> Splits:
    """Of clean data. With `hold_out_test`, data with no test images gives up some, and so do its negatives.

    `n_needed` is how many calibration images a reject rate needs that the caller asked for.
    """
    random, negatives, unknown_tests = np.random.default_rng(seed), data.negatives, dict(data.unknown_tests)
    val, test = _apart_from(data.train, data.val), data.test
    train = Samples.join([data.train, data.val.without(val.digests)])
    _tell_of_shared_groups(val, data.val, "validation", "they are trained on instead")
    if hold_out_test and not len(_apart_from(Samples.join([train, val]), test)):
        taken, train = _hold_out(train, min(round(_SHARE * len(train)), _MAX_TESTED), random, "test", groups_left=2)
        note(f"no {'usable ' * bool(len(test))}test split was given, so {len(taken):,} images are held out as one")
        test = Samples.join([test, taken])
    if hold_out_test and not unknown_tests and len(negatives) >= 1 / _SHARE:
        unknown_tests[SEEN_KIND], negatives = stratified_sample(negatives, round(_SHARE * len(negatives)), random, 1)
    enough = min(
        _n_held_out(len(val) + len(train)), _ENOUGH_TO_CALIBRATE * (1 + (hold_out is HoldOut.TUNING_AND_CALIBRATION))
    )
    if hold_out is HoldOut.GIVEN_VALIDATION and len(val) and (shortfall := _shortfall(val, train, n_needed or enough)):
        warn(f"the validation split has {shortfall}, so it is trained on, and cross-fitting sets the threshold")
        hold_out = HoldOut.NOTHING
    if hold_out is HoldOut.NOTHING:
        train, val = Samples.join([train, val]), val[:0]
    elif hold_out is not HoldOut.GIVEN_VALIDATION:
        if not len(val):
            val, train = _hold_out(train, _n_held_out(len(train)), random, "calibrate")
        elif shortfall := _shortfall(val, train, enough):
            val, train = _top_up(val, train, shortfall, random)
    tuning, calibration = val[:0], val
    if hold_out is HoldOut.TUNING_AND_CALIBRATION:
        tuning, calibration = _halves(val, random)
    parts = train, tuning, calibration, test, negatives, data.unlabeled.labelled("")
    splits = Splits(data.classes, *parts, unknown_tests, data.seen_kinds, data.scale)
    _tell_of_shared_groups(splits.tested, test, "test", "they are left out")
    _warn_of_classes_in_few_groups(splits, is_tested=hold_out_test)
    return without_leaks(splits)


def check_refit_groups(splits: Splits, *, may_ignore_groups: bool) -> Splits:
    """New groups may straddle the parts of a refit. Formats 1 and 2 hold runs whose split ignored them altogether."""
    for part, fair in (("test", splits.tested), ("calibration", splits.calibrating)):
        if len(fair) or not len(images := getattr(splits, part)):
            _tell_of_shared_groups(fair, getattr(splits, part), part, "they are left out")
            continue
        cause = f"every {part} image is a near-copy of a training image, or in a group with one"
        if not may_ignore_groups:
            raise PyrosetError(f"{cause}; fit afresh, without --from")
        warn(f"{cause}, so this run's figures flatter it as the earlier run's do; fit afresh, without --from")
        splits = replace(splits, **{part: images.with_group_ids(~images.digests)})  # type: ignore[arg-type]
    return splits


def _apart_from(trained: Samples, held_out: Samples) -> Samples:
    return held_out[~np.isin(held_out.group_ids, trained.group_ids)]


def _tell_of_shared_groups(fair: Samples, given: Samples, part: str, consequence: str) -> None:
    if count := len(given) - len(fair):
        (warn if count > _TELLING_SHARE * len(given) else note)(
            f"{count:,} of the {len(given):,} {part} images are near-copies of training images, "
            f"or in a group with some, so {consequence}"
        )


def with_calibration(splits: Splits, seed: int) -> Splits:
    """With held-out images, if these splits were made for cross-fitting."""
    if len(splits.calibration):
        return splits
    random, fair = np.random.default_rng(seed), splits.train.without(splits.picked)
    val, _ = _hold_out(fair, _n_held_out(len(fair)), random, "calibrate")
    tuning, calibration = _halves(val, random)
    return replace(splits, train=splits.train.without(val.digests), tuning=tuning, calibration=calibration)


def _warn_of_classes_in_few_groups(splits: Splits, *, is_tested: bool) -> None:
    """A class needs a group to train on, one to calibrate on, and one to test on."""
    groups = _groups_by_class(splits.fitted_on)
    uncalibrated = [name for name in splits.classes if groups[name] < 2]
    tested = set(splits.tested.labels.tolist())
    untested = [name for name in splits.classes if is_tested and groups[name] < 3 and name not in tested]
    for names, figure in ((untested, "the test results"), (uncalibrated, "the reject rate")):
        if names:
            warn(
                f"these classes lie in too few groups to hold one out, so they are left out of {figure}: "
                f"{listed(names, 10)}; add images of them from other occasions"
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
    quotas = Counter(stratified_sample(known, _n_held_out(len(known)), random)[0].labels.tolist())
    order = np.concatenate([_shuffled(val, random), len(val) + _shuffled(train, random)])
    held_out = np.zeros(len(known), bool)
    for name, quota in quotas.items():
        held_out[order[known.labels[order] == name][:quota]] = True
    held_out = held_out[_first_of_group(known)]
    n_added, n_returned = held_out[len(val) :].sum(), (~held_out[: len(val)]).sum()
    returned = f", and {n_returned:,} that would outweigh the other classes are trained on" if n_returned else ""
    warn(f"the validation split has {shortfall}, so it is topped up with {n_added:,} training images{returned}")
    return known[held_out], known[~held_out]


def without_leaks(splits: Splits) -> Splits:
    """Nothing held out is also a negative or unlabelled, and no unknown test image is also a known one."""
    held_out = Samples.join([splits.tuning, splits.calibration, splits.test, *splits.unknown_tests.values()]).digests
    negatives, unlabeled = splits.negatives.without(held_out), splits.unlabeled.without(held_out)
    known = Samples.join([splits.train, splits.tuning, splits.calibration]).digests
    unknown_tests = {name: rest for name, x in splits.unknown_tests.items() if len(rest := x.without(known))}
    seen_kinds = tuple(name for name in unknown_tests if len(negatives) and name in (*splits.seen_kinds, UNKNOWN))
    return replace(splits, negatives=negatives, unlabeled=unlabeled, unknown_tests=unknown_tests, seen_kinds=seen_kinds)


def stratified_sample(
    images: Samples, count: int, random: np.random.Generator, groups_left: int = 0
) -> tuple[Samples, Samples]:
    """About `count` images, and the rest. Each class gives its share, and every image has the same chance.

    Groups are taken whole, but not one of over twice `count` while there are smaller ones, nor one whose loss
    would leave a class with fewer than `groups_left`.
    """
    first = _first_of_group(images)
    leaders, sizes = np.unique(first, return_counts=True)
    is_grouped, is_small_enough = len(leaders) < len(images), sizes <= max(2 * count, sizes.min(initial=len(images)))
    leaders, n_images = leaders[is_small_enough], max(sizes[is_small_enough].sum(), 1)
    count = min(count, len(leaders), max(1, round(count * len(leaders) / n_images)))
    shuffled = leaders[_shuffled(images[leaders], random)]
    by_class = shuffled[images.labels[shuffled].argsort(kind="stable")]
    picks = by_class[((np.arange(count) + random.random()) * len(leaders) / max(count, 1)).astype(int)]
    if groups_left and is_grouped:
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
