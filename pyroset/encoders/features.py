"""The features of a fit's images, so that an expensive encoder sees each image once."""

import numpy as np
import torch
from torch import Tensor

from pyroset.base.messages import note
from pyroset.data.images import NO_IMAGES, Images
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

    def at_hand(self, images: Images) -> Tensor:
        """[N, width] `exact` for images that have been encoded so, and `for_training` for the others."""
        is_exact = np.array([digest in self._rows[False] for digest in images.digests.tolist()], bool)
        both = torch.cat([self.exact(images[is_exact]), self.for_training(images[~is_exact])])
        return both[torch.from_numpy((~is_exact).argsort(kind="stable").argsort())]

    def prepare(self, for_training: Images, exact: Images = NO_IMAGES) -> None:
        """Encode these now, so that the time left is shown for all of them, and not for each part."""
        if self.encoder.is_expensive:
            jobs = (
                (for_training, self.encoder.can_use_bfloat16, "to train on"),
                (exact, False, "to calibrate or test on"),
            )
            for images, bfloat16, purpose in jobs:
                if len(new := self._missing(images, bfloat16)):
                    note(f"encoding {len(new):,} images {purpose}")
                    self._fill(new, bfloat16)

    def _features(self, images: Images, bfloat16: bool) -> Tensor:
        if not self.encoder.is_expensive or not len(images):
            return self.encoder.features(images)
        self._fill(images, bfloat16)
        return torch.stack([self._rows[bfloat16][digest] for digest in images.digests.tolist()])

    def _missing(self, images: Images, bfloat16: bool) -> Images:
        return images[
            np.array([digest not in self._rows[bfloat16] for digest in images.digests.tolist()], bool)
        ].distinct()

    def _fill(self, images: Images, bfloat16: bool) -> None:
        new = self._missing(images, bfloat16)
        self._rows[bfloat16].update(
            zip(new.digests.tolist(), self.encoder.features(new, bfloat16=bfloat16), strict=True)
        )
