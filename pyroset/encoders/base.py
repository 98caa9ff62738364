"""What every encoder is, and the one that passes ready-made features through."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from math import ceil
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.base.batches import Concatenation, in_batches
from pyroset.base.devices import batch_size_for, has_fast_bfloat16, mixed_precision, to_device
from pyroset.base.errors import PyrosetError
from pyroset.data.pixels import Frame
from pyroset.data.samples import Batch, Samples
from pyroset.encoders.cache import cached_rows

_IMAGES_PER_READ, _EXPENSIVE_IMAGES_PER_READ = 256, 32  # the latter is also the most that an interrupt loses
_MAX_PLACES = 2048
_CELLS, _MIN_CELL = 16, 4  # along a side, and in pixels


class Encoded(NamedTuple):
    features: Tensor
    """[N, width]"""
    patches: Tensor
    """[N, h, w, P] Features of each place, on a grid that covers the whole frame."""


class Encoder(nn.Module):
    """Pixels [N, H, W, C], uint8 and in `frame`, to features [N, width]. Images never affect each other.

    Other packages ask an encoder what it can do, through the attributes below, and never what kind it is.
    """

    can_reconstruct: ClassVar[bool] = False
    is_expensive: ClassVar[bool] = False
    """An image takes so long that a fit keeps the features of each one."""
    tolerates_bfloat16: ClassVar[bool] = False
    is_ready_made: ClassVar[bool] = True
    """It was not trained on this data. Its features need no embedder, and can judge which images are near-copies."""
    learns_labels: ClassVar[bool] = False
    """From augmented training images, so more copies add little, and no training image or class is new to it."""
    features_share_unit: ClassVar[bool] = False
    """All features come from one layer, so their variances can be compared."""

    anchor: Tensor
    revision: str | None = None
    """The commit on the Hugging Face Hub that its weights came from, if that is known."""
    n_tiles: int = 1
    """How many tiles of the frame its patches come from."""

    def __init__(
        self, name: str, frame: Frame | None, views: dict[str, int] | None = None, floats_per_image: int = 0
    ) -> None:
        """`views` names each stretch of the features, in order, with its width. With no `frame`, the input is features.

        `floats_per_image` is the memory that one image keeps alive.
        """
        super().__init__()
        self.name, self.frame, self.views, self.floats_per_image = name, frame, views or {}, floats_per_image
        self.overview = frame
        """The frame in which it sees the picture as a whole. Only tiles make `frame` larger."""
        self.register_buffer("anchor", torch.empty(0), persistent=False)  # tells the device, even with no weights

    @property
    def width(self) -> int:
        return sum(self.views.values())

    @property
    def device(self) -> torch.device:
        return self.anchor.device

    @property
    def batch_size(self) -> int:
        return batch_size_for(self.device, self.floats_per_image)

    @property
    def images_per_read(self) -> int:
        if self.is_expensive:
            return self.batch_size * ceil(_EXPENSIVE_IMAGES_PER_READ / (self.batch_size * self.n_tiles))
        return _IMAGES_PER_READ

    @property
    def can_use_bfloat16(self) -> bool:
        return self.tolerates_bfloat16 and has_fast_bfloat16(self.device)

    @property
    def sees_whole_picture(self) -> bool:
        """Not so for ready-made features, or the centre crops of format 1."""
        return self.frame is not None and self.frame.short_side is None

    @property
    def cache_key(self) -> object:
        """All that the features depend on besides the pixels. With None, they are not kept between fits."""
        return None

    def spec(self) -> dict[str, Any]:
        """All that `rebuild` needs besides the tensors."""
        return {"name": self.name, "frame": self.frame and asdict(self.frame), "width": self.width, "views": self.views}

    def images_within(self, n_tiles: int, least: int = 1) -> int:
        """How many images have about so many tiles. Time and memory go by the tiles."""
        return max(least, n_tiles // self.n_tiles)

    def in_words(self) -> str:
        tiles = f", in {self.n_tiles} tiles, which take {self.n_tiles + 1} times as long as one" * (self.n_tiles > 1)
        return f"{self.frame} pixels{tiles}"

    def on_device(self, values: np.ndarray) -> Tensor:
        return to_device(values, self.device)

    def split_views(self, features: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.views, features.split(list(self.views.values()), 1), strict=True))

    @torch.no_grad()
    def encode(self, values: Tensor, *, bfloat16: bool = False) -> Tensor:
        """`forward`, in batches that suit the device."""
        with mixed_precision(self.device) if bfloat16 else nullcontext():
            return in_batches(self, values, self.batch_size)

    @torch.no_grad()
    def encode_with_patches(self, pixels: Tensor, *, bfloat16: bool = False) -> Encoded:
        """`with_patches_in_context`, in batches that suit the device."""
        with mixed_precision(self.device) if bfloat16 else nullcontext():
            return in_batches(self.with_patches_in_context, pixels, self.batch_size)

    def recall(self, values: np.ndarray, *, bfloat16: bool = False, cached: bool = True) -> Tensor:
        """`encode`, but for the images whose features a fit has left in the cache. It adds none to it."""

        def encode(which: np.ndarray | slice) -> Tensor:
            return self.encode(self.on_device(values[which]), bfloat16=bfloat16)

        if not cached or self.cache_key is None:
            return encode(slice(None))
        return cached_rows((self.cache_key, bfloat16), values, self.device, encode, adds=False)

    def features(
        self, images: Samples, *, bfloat16: bool = False, keep: Callable[[Samples, Tensor], None] | None = None
    ) -> Tensor:
        """[N, width], through the cache. `keep` is given the images that had to be encoded, with their patches."""

        def encode(batch: Batch, which: np.ndarray | slice) -> Tensor:
            values = self.on_device(batch.whole()[which])
            if keep is None:
                return self.encode(values, bfloat16=bfloat16)
            features, patches = self.encode_with_patches(values, bfloat16=bfloat16)
            keep(batch.images[which], patches)
            return features

        features = Concatenation[Tensor](len(images))
        for batch in images.read_ahead(self.frame, self.images_per_read, "encoding"):
            if self.cache_key is None:
                rows = encode(batch, slice(None))
            else:
                rows = cached_rows((self.cache_key, bfloat16), batch.whole(), self.device, partial(encode, batch))
            features.append(rows, len(rows))
        return features.joined() if len(images) else self.anchor.new_empty(0, self.width)

    def with_patches(self, pixels: Tensor) -> Encoded:
        """`forward` and the patch features, in one pass."""
        return Encoded(self(pixels), cell_statistics(as_float(pixels)))

    def with_patches_in_context(self, pixels: Tensor) -> Encoded:
        features, patches = self.with_patches(pixels)
        return Encoded(features, in_context(patches))

    def reconstruct(self, pixels: Tensor) -> Tensor:
        """Pixels to pixels, by way of the features. Only if `can_reconstruct`."""
        raise NotImplementedError(f"the {self.name} encoder has no decoder")


class Identity(Encoder):
    def __init__(self, width: int) -> None:
        super().__init__("none", None, {"features": width}, width)

    def forward(self, features: Tensor) -> Tensor:
        if features.shape[1] != self.width:
            raise PyrosetError(f"the model takes {self.width} features a row; got {features.shape[1]}")
        return features


def as_float(pixels: Tensor) -> Tensor:
    """[N, C, H, W] in 0..1, laid out channels-last, which is the fast layout for convolutions."""
    return pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.channels_last).div_(255)


def as_pixels(images: Tensor) -> Tensor:
    return images.mul(255).round_().clamp_(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def cell_statistics(images: Tensor) -> Tensor:
    """For a network that gives no map: each cell's colour, contrast and edges, from `images` [N, C, H, W]."""
    cell = [min(side, max(_MIN_CELL, side // _CELLS)) for side in images.shape[2:]]
    padded = F.pad(images, (0, 1, 0, 1), mode="replicate")
    edges = (padded[..., 1:, :-1] - images).abs(), (padded[..., :-1, 1:] - images).abs()
    mean, square, down, across = (F.avg_pool2d(x, cell, ceil_mode=True) for x in (images, images.square(), *edges))
    return torch.cat([mean, (square - mean.square() + 1e-4).sqrt(), down, across], 1).permute(0, 2, 3, 1)


def in_context(patches: Tensor, share: float = 0.5) -> Tensor:
    """Each patch, mixed with this `share` of the mean of the 3×3 about it. A very fine grid is coarsened first."""
    maps = patches.permute(0, 3, 1, 2).float()
    if (factor := math.ceil(math.sqrt(maps.shape[2] * maps.shape[3] / _MAX_PLACES))) > 1:
        maps = F.avg_pool2d(maps, [min(factor, side) for side in maps.shape[2:]], ceil_mode=True)
    around = F.avg_pool2d(F.pad(maps, (1, 1, 1, 1), mode="replicate"), 3, 1)
    return torch.lerp(maps, around, share).permute(0, 2, 3, 1).contiguous()
