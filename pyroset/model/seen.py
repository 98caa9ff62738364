"""The images that a model has seen. They look more familiar than new ones, so they neither test nor calibrate it."""

from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.base.batches import in_batches
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.names import counted
from pyroset.data.pixels import Frame
from pyroset.data.samples import Samples
from pyroset.data.splits import fair_test
from pyroset.encoders.base import Encoder

_ENOUGH = 19  # for a reject rate of 5%
_SKETCH_SIDE, _SKETCH_WIDTH, _BATCH_SIZE = 16, 32, 256
_USUAL = 0.75  # a quantile
_COPY_RANK, _COPY_NEARNESS, _COPY_BY_CHANCE = 10, 0.25, 1e-5  # distinct digits and photos lay at 0.29 and beyond


class Seen(NamedTuple):
    """Digests in rising order, and sketches. All are empty if the model file does not say."""

    trained: np.ndarray = np.zeros(0, np.int64)
    """Of the images that trained or tuned it, their scenes if they are boxes, and their near-copies among the tests."""
    calibrated: np.ndarray = np.zeros(0, np.int64)
    """Of the held-out images that set its threshold."""
    labelled: np.ndarray = np.zeros(0, np.int64)
    """Of the others whose label its fit had, such as the test images. A pool need not offer them."""

    sketches: np.ndarray = np.zeros((0, _SKETCH_WIDTH), np.float32)
    """Of the images that trained or tuned it, as `sketch` gives them. They find a copy that was saved again."""

    @classmethod
    def of(cls, samples: Samples, encoder: Encoder | None) -> Self:
        """With no `encoder`, the images are not read, and there are no sketches."""
        near_copies = samples.part("test").without(fair_test(samples).digests)
        trained = np.union1d(samples.part("train", "tuning", "negatives").digests, near_copies.digests)
        trained = np.union1d(trained, np.setdiff1d(samples.part("train", "tuning").scene_digests, [0]))
        calibrated = np.unique((samples.part("field") or samples.part("calibration")).digests)
        seen = cls(trained, calibrated, np.setdiff1d(samples.digests[~samples.is_in("unlabeled")], trained))
        return seen._replace(sketches=sketch(samples.part("train", "tuning"), encoder.overview)) if encoder else seen

    @property
    def fitted_on(self) -> np.ndarray:
        return np.concatenate([self.trained, self.calibrated])


def sketch(images: Samples, frame: Frame | None) -> np.ndarray:
    """[N, 32] Random sums of the pixels at 16×16, which resizing and compression hardly move, or of the features."""
    sketches, sums = [Seen().sketches], None
    for batch in images.read_ahead(frame, _BATCH_SIZE, "sketching"):
        values = torch.from_numpy(batch.whole().astype(np.float32))
        if frame is not None:
            size = min(frame.height, _SKETCH_SIDE), min(frame.width, _SKETCH_SIDE)
            values = F.adaptive_avg_pool2d(values.permute(0, 3, 1, 2), size).flatten(1)
        if sums is None:  # RandomState never changes its stream
            sums = np.random.RandomState(0).normal(size=(values.shape[1], _SKETCH_WIDTH)).astype(np.float32)
        sketches.append(values.numpy() @ sums)
    return np.concatenate(sketches)


def is_near_copy(points: Tensor, bank: Tensor) -> Tensor:
    """[N] Whether each is far nearer to one image of the bank than to its tenth nearest, as a file saved again is."""
    if len(bank) <= _COPY_RANK or not len(points):
        return torch.zeros(len(points), dtype=torch.bool)
    bank = bank.cpu().double()

    def nearest_and_tenth(some: Tensor, n_own: int = 0) -> Tensor:
        return torch.cdist(some.cpu().double(), bank).topk(n_own + _COPY_RANK, largest=False).values[:, [n_own, -1]]

    def ratios(distances: Tensor) -> Tensor:
        """Around a small class, the tenth nearest is of another class, so the usual distance to it is the limit."""
        return distances[:, 0] / distances[:, 1].clamp(max=own[:, 1].quantile(_USUAL).item()).clamp(min=1e-12)

    own = nearest_and_tenth(bank[:: 1 + len(bank) // _BATCH_SIZE], 1)
    # Near points are common by chance among few features, and where the bank's own images have them.
    by_chance = (_COPY_BY_CHANCE / _COPY_RANK) ** (1 / bank.shape[1]), ratios(own).quantile(0.05).item() / 2
    return ratios(in_batches(nearest_and_tenth, points, _BATCH_SIZE)) < min(_COPY_NEARNESS, *by_chance)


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


def warn_if_it_cannot_tell(seen: Seen) -> None:
    if not len(seen.trained):
        warn(
            "this model file does not list the images that it was fitted on, so give only new ones, or its run's folder"
        )
