"""A training set of standardised features, filled from images that may be changed on the way."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pyroset.base.devices import mixed_precision, seeded
from pyroset.base.messages import progress
from pyroset.data.images import Images
from pyroset.encoders.base import Encoder
from pyroset.encoders.pretrained import Pretrained
from pyroset.model.network import Scaler

Change = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Random: images and their labels to new images and theirs."""


class Rows:
    """One block, written once. A large one is bfloat16, which halves it and costs training no accuracy."""

    def __init__(self, encoder: Encoder, scaler: Scaler, capacity: int) -> None:
        self.encoder, self.scaler, self.filled = encoder, scaler, 0
        compact = capacity * encoder.width > 1 << 20 and encoder.device.type != "mps"
        dtype = torch.bfloat16 if compact else torch.float32
        self.inputs = torch.empty(capacity, encoder.width, dtype=dtype, device=encoder.device)
        self.labels = torch.empty(capacity, dtype=torch.int64, device=encoder.device)
        self._changed: Counter[int] = Counter()

    def add(self, images: Images, labels: np.ndarray, change: Change | None = None) -> None:
        encoder, cached = self.encoder, isinstance(self.encoder, Pretrained)
        size = 256 if encoder.device.type == "cpu" or cached else 4096
        for start in progress(range(0, len(images), size), "encoding"):
            chunk = images[start : start + size]
            values, outputs = (encoder.on_device(x) for x in (chunk.read(encoder.frame), labels[start : start + size]))
            if change is not None:
                values, outputs = self._each(change, chunk, values, outputs) if cached else change(values, outputs)
            with mixed_precision(encoder.device, self.inputs.dtype == torch.bfloat16 and not cached):
                features = encoder.encode_for_training(values)
            rows = slice(self.filled, self.filled + len(values))
            self.inputs[rows], self.labels[rows], self.filled = self.scaler(features), outputs, rows.stop

    def _each(self, change: Change, images: Images, values: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Seed each image's change by its content, so that a refit on nearly the same images hits the cache."""
        changed = []
        for row, digest in enumerate(images.digests.tolist()):
            self._changed[digest] += 1
            # The next image of another class goes along, for a change that mixes two.
            pair = [row, (row + int(np.roll(images.labels != images.labels[row], -row).argmax())) % len(images)]
            with seeded((digest + self._changed[digest]) % 2**63, values.device):
                changed.append([part[0] for part in change(values[pair], labels[pair])])
        new_values, new_labels = zip(*changed, strict=True)
        return torch.stack(new_values), torch.stack(new_labels)
