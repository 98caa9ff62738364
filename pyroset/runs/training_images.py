"""Some of a run's training images, kept small, so that `explain` can show the nearest."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.base.batches import in_batches
from pyroset.base.torch_state import seeded
from pyroset.data.groups import evenly_by_class
from pyroset.data.thumbnails import as_file, shrunk
from pyroset.model.scores.features import principal_axes
from pyroset.training.recipes import TrainingData

_MAX_IMAGES, _AXES, _AXES_FROM, _BATCH_SIZE = 5000, 128, 1024, 256


@dataclass(frozen=True, eq=False)
class TrainingImages:
    """Nearness is the cosine between what the class head reads of two images, along its principal axes."""

    names: np.ndarray
    labels: np.ndarray
    thumbnails: np.ndarray
    """[n] The bytes of a PNG or JPEG file each; n is 0 for ready-made features."""
    centre: np.ndarray
    axes: np.ndarray
    directions: np.ndarray

    @classmethod
    def of(cls, data: TrainingData) -> Self:
        images, frame = evenly_by_class(data.samples.train)[:_MAX_IMAGES], data.encoder.overview
        with seeded(0, data.encoder.device), torch.no_grad():
            points = in_batches(data.neck.class_inputs, data.features.for_training(images), _BATCH_SIZE).float().cpu()
            axes = principal_axes(points[:_AXES_FROM] - (centre := points.mean(0)), _AXES)
        batches = images.read_ahead(frame, _BATCH_SIZE, "keeping thumbnails") if frame else []
        return cls(
            names=np.array(images.names(), str),
            labels=images.labels,
            thumbnails=np.array([as_file(x) for batch in batches for x in shrunk(batch.whole())], bytes),
            centre=centre.numpy(),
            axes=axes.numpy(),
            directions=F.normalize((points - centre) @ axes).half().numpy(),
        )

    def nearest(self, class_inputs: Tensor, count: int) -> Tensor:
        """[N, count at most] Indices, the nearest first."""
        centre, axes, directions = (torch.from_numpy(x).float() for x in (self.centre, self.axes, self.directions))
        return ((class_inputs.float().cpu() - centre) @ axes @ directions.T).topk(min(count, len(directions))).indices
