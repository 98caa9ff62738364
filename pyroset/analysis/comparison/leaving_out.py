"""Unknown test images for data that has none: those of some of its own classes."""

import numpy as np

from pyroset.data.samples import UNKNOWN_TEST, Samples

LEFT_OUT, MIN_CLASSES = "left-out classes", 3


def classes_to_leave_out(classes: list[str], seed: int) -> list[str]:
    """A quarter of them. Successive seeds take the classes in turn, so that few seeds cover many."""
    count, order = max(1, len(classes) // 4), np.random.default_rng(0).permutation(len(classes))
    return [classes[index] for index in sorted(np.roll(order, -seed * count)[:count])]


def without_classes(data: Samples, names: list[str]) -> Samples:
    """They are tested on their test images where they have some, so that they come from where the known ones do."""
    left_out = data[is_left_out := data.is_in("train", "val", "test") & np.isin(data.labels, names)]
    return data[~is_left_out].with_parts(**{UNKNOWN_TEST + LEFT_OUT: left_out.part("test") or left_out})
