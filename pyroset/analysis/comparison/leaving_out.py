"""Unknown test images for data that has none: those of some of its own classes."""

from dataclasses import replace

import numpy as np

from pyroset.data.dataset import Dataset
from pyroset.data.samples import Samples

LEFT_OUT, MIN_CLASSES = "left-out classes", 3


def classes_to_leave_out(classes: list[str], seed: int) -> list[str]:
    """A quarter of them. Successive seeds take the classes in turn, so that few seeds cover many."""
    count, order = max(1, len(classes) // 4), np.random.default_rng(0).permutation(len(classes))
    return [classes[index] for index in sorted(np.roll(order, -seed * count)[:count])]


def without_classes(data: Dataset, names: list[str]) -> Dataset:
    """They are tested on their test images where they have some, so that they come from where the known ones do."""

    def divided(images: Samples) -> tuple[Samples, Samples]:
        is_left_out = np.isin(images.labels, names)
        return images[~is_left_out], images[is_left_out]

    (train, *others), (val, more), (test, tested) = map(divided, (data.train, data.val, data.test))
    unknown = tested if len(tested) else Samples.join([*others, more])
    return replace(data, train=train, val=val, test=test, unknown_tests={LEFT_OUT: unknown})
