"""The features of a fit's images, so that an expensive encoder sees each image once."""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from pyroset.base.messages import note
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.spool import Spool
from pyroset.encoders.base import Encoder
from pyroset.encoders.cache import cached_rows

_MAX_PATCH_BYTES = 1 << 30  # on disk, for each tile


class FeatureStore:
    """For identified images. A cheap encoder's features are large, and are computed again instead of being kept."""

    def __init__(self, encoder: Encoder, text_vectors: dict[str, Tensor] | None = None) -> None:
        self.encoder, self.text_vectors = encoder, text_vectors or {}
        self._rows: dict[bool, dict[int, Tensor]] = {False: {}, True: {}}  # by bfloat16, and then by digest
        self._patches: dict[tuple[bool, int], Callable[[], bytes]] = {}
        self._spool: Spool | None = None

    def exact(self, images: Samples) -> Tensor:
        """[N, width] as `predict` computes them. Calibration needs these, for the reject rate to hold there."""
        return self._features(images, bfloat16=False)

    def for_training(self, images: Samples) -> Tensor:
        """[N, width], in bfloat16 arithmetic where the encoder and the hardware allow it."""
        return self._features(images, self.encoder.can_use_bfloat16)

    def at_hand(self, images: Samples) -> Tensor:
        """[N, width] `exact` for images that have been encoded so, and `for_training` for the others."""
        is_exact = np.array([digest in self._rows[False] for digest in images.digests.tolist()], bool)
        both = torch.cat([self.exact(images[is_exact]), self.for_training(images[~is_exact])])
        return both[torch.from_numpy((~is_exact).argsort(kind="stable").argsort())]

    def patches(self, images: Samples, *, exact: bool = False) -> Iterator[Tensor]:
        """[n, h, w, P] bfloat16, a batch at a time. An image's patches come from the pass that gave its features."""
        encoder, bfloat16 = self.encoder, self.encoder.can_use_bfloat16 and not exact
        for batch in images.batches(encoder.images_per_read):
            compute = partial(self._kept_or_new, bfloat16, batch)
            if encoder.cache_key is None:
                yield compute(slice(None))
            else:
                yield cached_rows((encoder.cache_key, bfloat16, "patches"), batch.digests, encoder.device, compute)

    def prepare(self, for_training: Samples, exact: Samples = NO_SAMPLES, use: str = "to calibrate or test on") -> None:
        """Encode these now, so that the time left is shown for all of them, and not for each part."""
        if self.encoder.is_expensive:
            jobs = (for_training, self.encoder.can_use_bfloat16, "to train on"), (exact, False, use)
            for images, bfloat16, purpose in jobs:
                if len(new := self._missing(images, bfloat16)):
                    note(f"encoding {len(new):,} images {purpose}")
                    self._fill(new, bfloat16)

    def _features(self, images: Samples, bfloat16: bool) -> Tensor:
        if not self.encoder.is_expensive or not len(images):
            return self.encoder.features(images)
        self._fill(images, bfloat16)
        return torch.stack([self._rows[bfloat16][digest] for digest in images.digests.tolist()])

    def _missing(self, images: Samples, bfloat16: bool) -> Samples:
        return images[
            np.array([digest not in self._rows[bfloat16] for digest in images.digests.tolist()], bool)
        ].distinct()

    def _fill(self, images: Samples, bfloat16: bool) -> None:
        new = self._missing(images, bfloat16)
        keep = partial(self._keep, bfloat16) if self.encoder.sees_whole_picture else None
        features = self.encoder.features(new, bfloat16=bfloat16, keep=keep)
        self._rows[bfloat16].update(zip(new.digests.tolist(), features, strict=True))

    def _keep(self, bfloat16: bool, images: Samples, patches: Tensor) -> None:
        """A lack of room only costs a second pass."""
        with suppress(OSError):
            self._spool = self._spool or Spool()
            for digest, row in zip(images.digests.tolist(), patches.bfloat16().cpu(), strict=True):
                if self._spool.has_room(_MAX_PATCH_BYTES * self.encoder.n_tiles):
                    self._patches[bfloat16, digest] = self._spool.add(io.BytesIO(save({"row": row})))

    def _kept_or_new(self, bfloat16: bool, images: Samples, which: np.ndarray | slice) -> Tensor:
        encoder, images = self.encoder, images[which]
        kept = [self._patches.get((bfloat16, digest)) for digest in images.digests.tolist()]
        if None in kept:
            pixels = encoder.on_device(images.read(encoder.frame))
            return encoder.encode_with_patches(pixels, bfloat16=bfloat16).patches.bfloat16()
        return torch.stack([load(read())["row"] for read in kept if read]).to(encoder.device)
