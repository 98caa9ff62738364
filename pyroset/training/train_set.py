"""A training set of standardised features, filled from images that may be transformed on the way."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pyroset.base.messages import progress
from pyroset.data.images import Images
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.scaler import Scaler

Transform = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Random: images and their labels to new images and theirs."""


class TrainSet:
    """`inputs` [capacity, D] and `labels` [capacity], written once.

    A large one is bfloat16, which halves it and costs training no accuracy.
    """

    def __init__(self, features: FeatureStore, scaler: Scaler, capacity: int) -> None:
        self.features, self.scaler, encoder = features, scaler, features.encoder
        is_large = capacity * encoder.width > 1 << 20 and encoder.device.type != "mps"
        dtype = torch.bfloat16 if is_large else torch.float32
        self.inputs = torch.empty(capacity, encoder.width, dtype=dtype, device=encoder.device)
        self.labels = torch.empty(capacity, dtype=torch.int64, device=encoder.device)
        self._filled = 0

    def add(
        self, images: Images, labels: np.ndarray, transform: Transform | None = None, *, on_pixels: bool = False
    ) -> None:
        """To spare an expensive encoder, `transform` acts on its features, unless it must be `on_pixels`."""
        encoder = self.features.encoder
        batch_size = 256 if encoder.device.type == "cpu" else 4096
        bfloat16 = encoder.can_use_bfloat16 if encoder.is_expensive else self.inputs.dtype == torch.bfloat16
        for start in progress(range(0, len(images), batch_size), "encoding"):
            batch, targets = images[start : start + batch_size], encoder.on_device(labels[start : start + batch_size])
            if encoder.is_expensive and not on_pixels:
                features = self.features.for_training(batch)
                features, targets = transform(features, targets) if transform else (features, targets)
            else:
                values = encoder.on_device(batch.read(encoder.frame))
                values, targets = transform(values, targets) if transform else (values, targets)
                features = encoder.encode(values, bfloat16=bfloat16)
            place = slice(self._filled, self._filled + len(batch))
            self.inputs[place], self.labels[place], self._filled = self.scaler(features), targets, place.stop
