"""What the small convolutional encoders share. They are trained on the user's images, and then frozen."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.base.devices import mixed_precision
from pyroset.base.optimiser import Schedule, minimise
from pyroset.data.pixels import Frame
from pyroset.encoders.base import Encoded, Encoder


class Trainable(Encoder, ABC):
    features_share_unit = True
    is_ready_made = False
    default_epochs: ClassVar[int]
    stride: ClassVar[int]
    uses_unlabeled: ClassVar[bool] = False

    def __init__(self, name: str, frame: Frame, width: int) -> None:
        # The first convolution gives 32 channels at full size, and pooling and the next keep as much again alive.
        super().__init__(name, frame, {"features": width}, floats_per_image=160 * frame.height * frame.width)

    def with_patches(self, pixels: Tensor) -> Encoded:
        """The features are a map already."""
        features = self(pixels)
        height, width = (math.ceil(side / self.stride) for side in pixels.shape[1:3])
        return Encoded(features, features.unflatten(1, (height, width, -1)))

    @abstractmethod
    def learn(self, pixels: Tensor, labels: Tensor, schedule: Schedule) -> list[float]:
        """Train, and return the losses.

        The first of `pixels` are known images, whose class indices are `labels`. Negatives follow them, and then
        unlabelled images if the encoder `uses_unlabeled`.
        """

    def _minimise(
        self, network: nn.Module, loss: Callable[[Tensor], Tensor], count: int, schedule: Schedule
    ) -> list[float]:
        return minimise(network, mixed_precision(self.device)(loss), count, schedule, self.name, "encoder")


def pool_and_relu(hidden: Tensor) -> Tensor:
    """2×2 max pooling, then the ReLU: the same as the other order, on a quarter of the numbers."""
    if hidden.requires_grad:
        return F.max_pool2d(hidden, 2).relu_()
    half_height = torch.maximum(hidden[:, :, ::2], hidden[:, :, 1::2])  # max_pool2d would also write indices
    return torch.maximum(half_height[..., ::2], half_height[..., 1::2]).relu_()


def flatten_channels_last(feature_map: Tensor) -> Tensor:
    """[N, C, h, w] to [N, h·w·C], which needs no copy in the channels-last layout."""
    return feature_map.permute(0, 2, 3, 1).flatten(1)
