"""The splits for a refit on data that may have gained, lost or relabelled images."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.data.dataset import SEEN_KIND, Dataset
from pyroset.data.names import UNKNOWN, counted, listed
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.splits import Splits, stratified_sample, without_leaks


class Remembered(NamedTuple):
    """What a run keeps of one labelled image."""

    part: str
    """A key of `Splits.parts`."""
    label: str
    name: str


Memory = dict[int, Remembered]
"""By digest."""


@dataclass(frozen=True)
class Changes:
    added: Counter[str]
    """By label."""
    missing: list[str]
    relabelled: list[str]

    def describe(self) -> list[str]:
        lines = []
        if self.added:
            counts = listed([f"{count:,} {label}" for label, count in self.added.most_common()], 10)
            lines.append(f"{counted(self.added.total(), 'image')} added ({counts})")
        if self.relabelled:
            lines.append(f"{counted(len(self.relabelled), 'image')} relabelled: {listed(self.relabelled)}")
        if self.missing:
            lines.append(f"{counted(len(self.missing), 'image')} gone: {listed(self.missing)}")
        return lines


def find_changes(memory: Memory, data: Dataset, labelled: Samples) -> Changes:
    """`data` is clean. Images `labelled` in a table are the run's own, whatever the data now says of them."""
    own = set(labelled.digests.tolist())
    images = Samples.join([data.test, data.val, data.train, data.negatives, *data.unknown_tests.values()]).distinct()
    now = {x: pair for x, *pair in zip(images.digests.tolist(), images.labels.tolist(), images.names(), strict=True)}
    now = {digest: pair for digest, pair in now.items() if digest not in own}
    return Changes(
        added=Counter(label or UNKNOWN for digest, (label, _) in now.items() if digest not in memory),
        missing=[x.name for digest, x in memory.items() if digest not in now and digest not in own],
        relabelled=[
            f"{name} from {memory[digest].label or UNKNOWN} to {label or UNKNOWN}"
            for digest, (label, name) in now.items()
            if digest in memory and memory[digest].label != label
        ],
    )


def divide_as_before(data: Dataset, memory: Memory, seed: int) -> Splits:
    """Splits of clean `data` in which each image keeps its part, unless the data itself puts it among the tests.

    New images are held out in the shares that the earlier ones were, so the reject rate covers a new class.
    One that is in a group with an earlier image joins that image.
    """
    random, sizes = np.random.default_rng(seed), Counter(x.part for x in memory.values())
    n_held_out = sizes["tuning"] + sizes["calibration"]

    known, tested = Samples.join([data.train, data.val]), ("test", f"unknown: {SEEN_KIND}")
    part_of = {digest: x.part for digest, x in memory.items()}
    in_groups = list(zip(known.digests.tolist(), known.group_ids.tolist(), strict=True))
    part_of_group = {group: part_of[digest] for digest, group in in_groups if digest in part_of}
    part_of = {digest: part_of_group[group] for digest, group in in_groups if group in part_of_group} | part_of

    def once_in(images: Samples, *parts: str) -> Samples:
        return images[np.array([part_of.get(x) in parts for x in images.digests.tolist()], bool)]

    train, tuning, calibration = (
        once_in(known, "train", "negatives"),
        once_in(known, "tuning"),
        once_in(known, "calibration"),
    )
    test = data.test if len(data.test) else once_in(data.train, *tested)
    placed = Samples.join([train, tuning, calibration, test]).digests
    new, new_val = data.train.without(placed), data.val.without(placed)

    if not len(data.test):
        test_share = sizes["test"] / (sizes["test"] + sizes["train"] + n_held_out)
        new_test, new = stratified_sample(new, round(test_share * len(new)), random)
        test = Samples.join([test, new_test])
    lacks_val = new[~np.isin(new.labels, data.val.labels)]
    taken, _ = stratified_sample(lacks_val, round(n_held_out / (sizes["train"] + n_held_out) * len(lacks_val)), random)
    new_val = Samples.join([new_val, taken])
    if not n_held_out:  # cross-fitting calibrates
        new, new_val = Samples.join([new, new_val]), NO_SAMPLES
    new_tuning, new_calibration = stratified_sample(new_val, len(new_val) // 2 if sizes["tuning"] else 0, random)

    unknown_tests = data.unknown_tests | {SEEN_KIND: once_in(data.negatives, *tested)}
    splits = Splits(
        classes=data.classes,
        train=Samples.join([train, new.without(taken.digests)]),
        tuning=Samples.join([tuning, new_tuning]),
        calibration=Samples.join([calibration, new_calibration]),
        test=test,
        negatives=data.negatives,
        unlabeled=NO_SAMPLES,  # only the encoder learns from them, and it is kept
        unknown_tests=unknown_tests,
        seen_kinds=data.seen_kinds,
        scale=data.scale,
    )
    _require_every_part(splits, sizes)
    return without_leaks(splits)


def _require_every_part(splits: Splits, sizes_before: Counter[str]) -> None:
    lacking = [
        f"{name} image"
        for name in ("tuning", "calibration", "test")
        if sizes_before[name] and not len(getattr(splits, name))
    ]
    lacking += [
        f"training image of the class {x!r}" for x in sorted({*splits.classes} - {*splits.train.labels.tolist()})
    ]
    if lacking:
        raise PyrosetError(f"so much of the data has changed that no {lacking[0]} is left; fit afresh, without --from")
