"""The images that a model has seen. They look more familiar than new ones, so they neither test nor calibrate it."""

from typing import NamedTuple, Self

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.names import counted
from pyroset.data.samples import Samples
from pyroset.data.splits import Splits

_ENOUGH = 19  # for a reject rate of 5%


class Seen(NamedTuple):
    """Digests, in rising order. A model file of format 1 or 2 has none."""

    trained: np.ndarray = np.zeros(0, np.int64)
    """Of the images that trained or tuned it, and of their near-copies among the test images."""
    calibrated: np.ndarray = np.zeros(0, np.int64)
    """Of the held-out images that set its threshold."""

    @classmethod
    def of(cls, splits: Splits) -> Self:
        near_copies = splits.test.without(splits.tested.digests)
        trained = Samples.join([splits.train, splits.tuning, splits.negatives, near_copies])
        return cls(np.unique(trained.digests), np.unique(splits.calibration.digests))

    @property
    def digests(self) -> np.ndarray:
        return np.concatenate(self)


def require_enough_new(n_new: int, n_given: int) -> None:
    """What little remains of a set that the model has mostly seen is no sample to go by."""
    if n_new < min(_ENOUGH, n_given / 2):
        raise PyrosetError(
            f"the model was fitted on {n_given - n_new:,} of these {n_given:,} known images, or on near-copies of "
            "them; give images that are new to it"
        )


def warn_of_seen(count: int) -> None:
    if count:
        warn(f"left out {counted(count, 'image')} that the model was fitted on, near-copies included")
