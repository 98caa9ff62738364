"""A training set of features, filled from images that may be transformed on the way."""

import numpy as np
import torch
from torch import Tensor

from pyroset.base.messages import progress
from pyroset.data.samples import Samples
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.scaler import Scaler


class TrainSet:
    """`inputs` [capacity, D] and `labels` [capacity], written once, and standardised if there is a `scaler`.

    If it may be `compact`, a large one is bfloat16, which halves it and costs training no accuracy.
    """

    def __init__(
        self, features: FeatureStore, capacity: int, scaler: Scaler | None = None, *, compact: bool = True
    ) -> None:
        self.features, self.scaler, encoder = features, scaler, features.encoder
        is_large = capacity * encoder.width > 1 << 20 and encoder.device.type != "mps"
        dtype = torch.bfloat16 if compact and is_large else torch.float32
        self.inputs = torch.empty(capacity, encoder.width, dtype=dtype, device=encoder.device)
        self.labels = torch.empty(capacity, dtype=torch.int64, device=encoder.device)
        self._filled = 0

    def add(self, images: Samples, labels: np.ndarray) -> None:
        encoder = self.features.encoder
        batch_size = 256 if encoder.device.type == "cpu" else 4096
        for start in progress(range(0, len(images), batch_size), "encoding"):
            batch = slice(start, start + batch_size)
            self.append(self.read(images[batch]), encoder.on_device(labels[batch]))

    def read(self, images: Samples) -> Tensor:
        """What `append` takes: pixels, or to spare a ready-made encoder, its features."""
        encoder = self.features.encoder
        return (
            self.features.for_training(images)
            if encoder.is_ready_made
            else encoder.on_device(images.read(encoder.frame))
        )

    def append(self, values: Tensor, labels: Tensor) -> None:
        encoder = self.features.encoder
        features = (
            values if encoder.is_ready_made else encoder.encode(values, bfloat16=self.inputs.dtype == torch.bfloat16)
        )
        place = slice(self._filled, self._filled + len(values))
        self.inputs[place], self.labels[place], self._filled = (
            self.scaler(features) if self.scaler else features,
            labels,
            place.stop,
        )
