"""The division of a data set into parts that share no image."""

import hashlib
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from pyroset.base.messages import note, warn
from pyroset.data.dataset import SEEN_KIND, Dataset, clean
from pyroset.data.images import Images
from pyroset.data.names import UNKNOWN
from pyroset.data.scale import InputScale

PARTS = ("train", "tuning", "calibration", "test", "negatives", "unlabeled")
_SHARE, _MAX_HELD_OUT, _MAX_TESTED = 0.2, 5000, 10_000
_ENOUGH_HELD_OUT = 198  # half of them calibrate, and a reject rate of 1% needs 99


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
    scale: InputScale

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
    return divide(clean(data), seed, hold_out_test=hold_out_test)


def divide(data: Dataset, seed: int, *, hold_out_test: bool) -> Splits:
    """Of clean data. With `hold_out_test`, data with no test images gives up some, and so do its negatives."""
    random = np.random.default_rng(seed)
    train, val, test, negatives = data.train, data.val, data.test, data.negatives
    unknown_tests = dict(data.unknown_tests)
    if hold_out_test and not len(test):
        test, train = stratified_sample(train, min(round(_SHARE * len(train)), _MAX_TESTED), random)
        note(f"no test split was given, so {len(test):,} images are held out as one")
    if hold_out_test and not unknown_tests and len(negatives) >= 1 / _SHARE:
        unknown_tests[SEEN_KIND], negatives = stratified_sample(negatives, round(_SHARE * len(negatives)), random)
    if not len(val):
        val, train = stratified_sample(train, _n_held_out(len(train)), random)
    elif shortfall := _shortfall(val, train):
        val, train = _top_up(val, train, shortfall, random)
    tuning, calibration = stratified_sample(val, len(val) // 2, random)
    parts = train, tuning, calibration, test, negatives, data.unlabeled.labelled("")
    return without_leaks(Splits(data.classes, *parts, unknown_tests, data.seen_kinds, data.scale))


def _n_held_out(n_known: int) -> int:
    return min(max(round(_SHARE * n_known), 2), _MAX_HELD_OUT)


def _shortfall(val: Images, train: Images) -> str | None:
    """Why a threshold from these validation images would not hold for the known images, if it would not."""
    if len(val) < min(_n_held_out(len(val) + len(train)), _ENOUGH_HELD_OUT):
        return f"only {len(val):,} images"
    in_val, in_train = Counter(val.labels.tolist()), Counter(train.labels.tolist())
    for name, count in in_train.items():
        # A class may have its share of the training images, or an equal share. Under half the lesser is too few.
        share = min(count / len(train), 1 / len(in_train))
        if in_val[name] < int(share * len(val) / 2):
            return f"{in_val[name]:,} of its {len(val):,} images in the class {name!r}"
    return None


def _top_up(val: Images, train: Images, shortfall: str, random: np.random.Generator) -> tuple[Images, Images]:
    """Hold out as many of each class as if there were no validation split, taking the given images first."""
    known = Images.join([val, train])
    quotas = Counter(stratified_sample(known, _n_held_out(len(known)), random)[0].labels.tolist())
    order = np.concatenate([_shuffled(val, random), len(val) + _shuffled(train, random)])
    held_out = np.zeros(len(known), bool)
    for name, quota in quotas.items():
        held_out[order[known.labels[order] == name][:quota]] = True
    n_added, n_returned = held_out[len(val) :].sum(), (~held_out[: len(val)]).sum()
    returned = f", and {n_returned:,} that would outweigh the other classes are trained on" if n_returned else ""
    warn(f"the validation split has {shortfall}, so it is topped up with {n_added:,} training images{returned}")
    return known[held_out], known[~held_out]


def without_leaks(splits: Splits) -> Splits:
    """Nothing held out is also a negative or unlabelled, and no unknown test image is also a known one."""
    held_out = Images.join([splits.tuning, splits.calibration, splits.test, *splits.unknown_tests.values()]).digests
    negatives, unlabeled = splits.negatives.without(held_out), splits.unlabeled.without(held_out)
    known = Images.join([splits.train, splits.tuning, splits.calibration]).digests
    unknown_tests = {name: rest for name, x in splits.unknown_tests.items() if len(rest := x.without(known))}
    seen_kinds = tuple(name for name in unknown_tests if len(negatives) and name in (*splits.seen_kinds, UNKNOWN))
    return replace(splits, negatives=negatives, unlabeled=unlabeled, unknown_tests=unknown_tests, seen_kinds=seen_kinds)


def stratified_sample(images: Images, count: int, random: np.random.Generator) -> tuple[Images, Images]:
    """`count` images, and the rest. Each class gives its share, and every image has the same chance."""
    shuffled = _shuffled(images, random)
    by_class = shuffled[images.labels[shuffled].argsort(kind="stable")]
    taken = np.zeros(len(images), bool)
    taken[by_class[((np.arange(count) + random.random()) * len(images) / max(count, 1)).astype(int)]] = True
    return images[taken], images[~taken]


def _shuffled(images: Images, random: np.random.Generator) -> np.ndarray:
    """Indices in an order that follows the images' content, whatever their files are called."""
    return images.digests.argsort()[random.permutation(len(images))]
