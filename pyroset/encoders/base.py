"""What every encoder is, and the one that passes ready-made features through."""

from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from pyroset.base.batches import in_batches
from pyroset.base.devices import batch_size_for, to_device
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import progress
from pyroset.data.images import Images
from pyroset.data.pixels import Frame


class Encoder(nn.Module):
    """Pixels [N, H, W, C], uint8 and in `frame`, to features [N, width]. Images never affect each other.

    Other packages ask an encoder what it can do, through the attributes below, and never what kind it is.
    """

    can_reconstruct: ClassVar[bool] = False
    is_expensive: ClassVar[bool] = False
    """An image takes so long that features are cached, and few extra images are made to train on."""
    learnt_from_augmentation: ClassVar[bool] = False
    """Its features barely move under augmentation, so augmented copies add little."""
    features_share_unit: ClassVar[bool] = False
    """All features come from one layer, so their variances can be compared."""

    anchor: Tensor

    def __init__(self, name: str, frame: Frame | None, width: int, floats_per_image: int) -> None:
        """`floats_per_image` is the memory that one image keeps alive. With no `frame`, the input is features."""
        super().__init__()
        self.name, self.frame, self.width, self.floats_per_image = name, frame, width, floats_per_image
        self.register_buffer("anchor", torch.empty(0), persistent=False)  # tells the device, even with no weights

    @property
    def device(self) -> torch.device:
        return self.anchor.device

    @property
    def batch_size(self) -> int:
        return batch_size_for(self.device, self.floats_per_image)

    def spec(self) -> dict[str, Any]:
        """All that `catalogue.rebuild` needs besides the tensors."""
        return {"name": self.name, "frame": self.frame and asdict(self.frame), "width": self.width}

    def on_device(self, values: np.ndarray) -> Tensor:
        return to_device(values, self.device)

    @torch.no_grad()
    def encode(self, values: Tensor) -> Tensor:
        """`forward`, in batches that suit the device."""
        return in_batches(self, values, self.batch_size)

    def encode_cached(self, values: Tensor) -> Tensor:
        """`encode`, through the cache if the encoder keeps one."""
        return self.encode(values)

    def features(self, images: Images) -> Tensor:
        """[N, width], all at once, so for small sets."""
        batches = progress(list(images.batches(256)), "encoding")
        parts = [self.encode_cached(self.on_device(batch.read(self.frame))) for batch in batches]
        return torch.cat(parts) if parts else self.anchor.new_empty(0, self.width)

    def reconstruct(self, pixels: Tensor) -> Tensor:
        """Pixels to pixels, by way of the features. Only if `can_reconstruct`."""
        raise NotImplementedError(f"the {self.name} encoder has no decoder")


class Identity(Encoder):
    def __init__(self, width: int) -> None:
        super().__init__("none", None, width, width)

    def forward(self, features: Tensor) -> Tensor:
        if features.shape[1] != self.width:
            raise PyrosetError(f"the model takes {self.width} features a row; got {features.shape[1]}")
        return features


def as_float(pixels: Tensor) -> Tensor:
    """[N, C, H, W] in 0..1, laid out channels-last, which is the fast layout for convolutions."""
    return pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.channels_last).div_(255)


def as_pixels(images: Tensor) -> Tensor:
    return images.mul(255).round_().clamp_(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()
