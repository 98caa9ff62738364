"""The features of a fit's images, so that an expensive encoder sees each image once."""

import numpy as np
import torch
from torch import Tensor

from pyroset.base.messages import note
from pyroset.data.images import Images
from pyroset.encoders.base import Encoder


class FeatureStore:
    """For identified images. A cheap encoder's features are large, and are computed again instead of being kept."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._rows: dict[bool, dict[int, Tensor]] = {False: {}, True: {}}  # by bfloat16, and then by digest

    def exact(self, images: Images) -> Tensor:
        """[N, width] as `predict` computes them. Calibration needs these, for the reject rate to hold there."""
        return self._features(images, bfloat16=False)

    def for_training(self, images: Images) -> Tensor:
        """[N, width], in bfloat16 arithmetic where the encoder and the hardware allow it."""
        return self._features(images, self.encoder.can_use_bfloat16)

    def prepare(self, for_training: Images, exact: Images) -> None:
        """Encode these now, so that the time left is shown for all of them, and not for each part."""
        if self.encoder.is_expensive:
            note(f"encoding {len(for_training):,} images to train on, and then {len(exact):,} to calibrate and test on")
            self._fill(for_training, self.encoder.can_use_bfloat16)
            self._fill(exact, bfloat16=False)

    def _features(self, images: Images, bfloat16: bool) -> Tensor:
        if not self.encoder.is_expensive or not len(images):
            return self.encoder.features(images)
        self._fill(images, bfloat16)
        return torch.stack([self._rows[bfloat16][digest] for digest in images.digests.tolist()])

    def _fill(self, images: Images, bfloat16: bool) -> None:
        rows = self._rows[bfloat16]
        new = images[np.array([digest not in rows for digest in images.digests.tolist()], bool)].distinct()
        rows.update(zip(new.digests.tolist(), self.encoder.features(new, bfloat16=bfloat16), strict=True))
