"""A training set of standardised features, filled from images that may be transformed on the way."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pyroset.base.devices import mixed_precision
from pyroset.base.messages import progress
from pyroset.base.torch_state import seeded
from pyroset.data.images import Images
from pyroset.encoders.base import Encoder
from pyroset.encoders.scaler import Scaler

Transform = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Random: images and their labels to new images and theirs."""


class TrainSet:
    """`inputs` [capacity, D] and `labels` [capacity], written once.

    A large one is bfloat16, which halves it and costs training no accuracy.
    """

    def __init__(self, encoder: Encoder, scaler: Scaler, capacity: int) -> None:
        self.encoder, self.scaler = encoder, scaler
        is_large = capacity * encoder.width > 1 << 20 and encoder.device.type != "mps"
        dtype = torch.bfloat16 if is_large else torch.float32
        self.inputs = torch.empty(capacity, encoder.width, dtype=dtype, device=encoder.device)
        self.labels = torch.empty(capacity, dtype=torch.int64, device=encoder.device)
        self._filled = 0
        self._times_transformed: Counter[int] = Counter()  # by digest

    def add(self, images: Images, labels: np.ndarray, transform: Transform | None = None) -> None:
        encoder, is_cached = self.encoder, self.encoder.is_expensive
        batch_size = 256 if encoder.device.type == "cpu" or is_cached else 4096
        for start in progress(range(0, len(images), batch_size), "encoding"):
            batch = images[start : start + batch_size]
            values = encoder.on_device(batch.read(encoder.frame))
            targets = encoder.on_device(labels[start : start + batch_size])
            if transform is not None and is_cached:
                values, targets = self._transform_repeatably(transform, batch, values, targets)
            elif transform is not None:
                values, targets = transform(values, targets)
            with mixed_precision(encoder.device, self.inputs.dtype == torch.bfloat16 and not is_cached):
                features = encoder.encode_cached(values)
            place = slice(self._filled, self._filled + len(values))
            self.inputs[place], self.labels[place], self._filled = self.scaler(features), targets, place.stop

    def _transform_repeatably(
        self, transform: Transform, images: Images, values: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Seed each image's transform by its content, so that a refit on nearly the same images hits the cache."""
        new_values, new_labels = [], []
        for index, digest in enumerate(images.digests.tolist()):
            self._times_transformed[digest] += 1
            # The next image of another class goes along, for a transform that mixes two.
            steps_to_partner = int(np.roll(images.labels != images.labels[index], -index).argmax())
            pair = [index, (index + steps_to_partner) % len(images)]
            with seeded((digest + self._times_transformed[digest]) % 2**63, values.device):
                pair_values, pair_labels = transform(values[pair], labels[pair])
            new_values.append(pair_values[0])
            new_labels.append(pair_labels[0])
        return torch.stack(new_values), torch.stack(new_labels)
