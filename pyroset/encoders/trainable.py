"""The small convolutional encoders, which are trained on the user's images and then frozen."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.base.batches import in_batches
from pyroset.base.devices import mixed_precision
from pyroset.base.optimiser import Schedule, minimise
from pyroset.data.pixels import Frame
from pyroset.data.synthesis import Synthesiser
from pyroset.encoders.base import Encoded, Encoder, as_float, as_pixels

_SYMMETRY_IMAGES = 512  # on which to find the symmetries that preserve labels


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


class Autoencoder(Trainable):
    """The paper's. The features are the code: 64 channels at a quarter of the height and width."""

    can_reconstruct = True
    uses_unlabeled = True
    default_epochs = 2
    stride = 4

    def __init__(self, frame: Frame) -> None:
        super().__init__("autoencoder", frame, width=64 * (frame.height // 4) * (frame.width // 4))
        sizes = ((frame.channels, 32), (32, 64), (64, 64), (64, 32), (32, frame.channels))
        self.conv1, self.conv2, self.conv3, self.conv4, self.conv5 = (nn.Conv2d(*s, 3, padding=1) for s in sizes)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: Tensor) -> Tensor:
        return flatten_channels_last(self._code(as_float(pixels)))

    @torch.no_grad()
    def reconstruct(self, pixels: Tensor) -> Tensor:
        return in_batches(lambda batch: as_pixels(self._logits(as_float(batch)).sigmoid()), pixels, self.batch_size)

    def learn(self, pixels: Tensor, labels: Tensor, schedule: Schedule) -> list[float]:
        def loss(indices: Tensor) -> Tensor:
            images = as_float(pixels[indices])
            return F.binary_cross_entropy_with_logits(self._logits(images), images)

        with torch.no_grad():  # start at the mean image, or the first steps go on that alone and kill units
            self.conv5.bias.copy_(as_float(pixels[:1024]).mean((0, 2, 3)).logit(1e-2))  # type: ignore[union-attr]
        return self._minimise(self, loss, len(pixels), schedule)

    def _code(self, images: Tensor) -> Tensor:
        """[N, C, H, W] to [N, 64, H/4, W/4]."""
        return pool_and_relu(self.conv2(pool_and_relu(self.conv1(images))))

    def _logits(self, images: Tensor) -> Tensor:
        """Of the reconstruction, [N, C, H, W]."""
        hidden = upsample_and_convolve(self.conv3(self._code(images)).tanh(), self.conv4).relu_()
        return upsample_and_convolve(hidden, self.conv5).float()


class Supervised(Trainable):
    """Four convolutions, trained to name the class of augmented images, and how each negative was made."""

    learns_labels = True
    default_epochs = 8
    stride = 8

    def __init__(self, frame: Frame) -> None:
        super().__init__("supervised", frame, width=128 * math.ceil(frame.height / 8) * math.ceil(frame.width / 8))
        sizes = ((frame.channels, 32, 1), (32, 64, 1), (64, 64, 1), (64, 128, 2))
        self.convs = nn.ModuleList(nn.Conv2d(a, b, 3, stride, 1) for a, b, stride in sizes)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: Tensor, norms: nn.ModuleList | None = None) -> Tensor:
        """`norms` are the batch norms after all but the first convolution, which exist only while training."""
        hidden = as_float(pixels)
        for index, conv in enumerate(self.convs):
            hidden = conv(hidden)
            if norms is not None and index:
                hidden = norms[index - 1](hidden)
            hidden = pool_and_relu(hidden) if index < 2 else hidden.relu_()
        return flatten_channels_last(hidden)

    def learn(self, pixels: Tensor, labels: Tensor, schedule: Schedule) -> list[float]:
        n_known, n_classes = len(labels), int(labels.max()) + 1
        sample = torch.randperm(n_known)[:_SYMMETRY_IMAGES]
        synthesiser = Synthesiser.fit(pixels[sample], labels[sample], n_classes, lambda x: x.flatten(1).float())
        targets = F.pad(labels, (0, len(pixels) - n_known), value=synthesiser.negative_target)
        norms = nn.ModuleList(nn.BatchNorm2d(width) for width in (64, 64, 128))
        classifier = nn.Sequential(nn.Linear(self.width, 256), nn.ReLU(), nn.Linear(256, synthesiser.n_targets))

        def loss(indices: Tensor) -> Tensor:
            sources = torch.randint(n_known, (len(indices),), device=indices.device)
            with mixed_precision(self.device, wanted=False):
                negatives, negative_targets = synthesiser.negatives(pixels[sources], targets[sources])
                augmented, _ = synthesiser.augment(pixels[indices], targets[indices])
            logits = classifier(self(torch.cat([augmented, negatives]), norms)).float()
            return F.cross_entropy(logits, torch.cat([targets[indices], negative_targets]))

        losses = self._minimise(nn.ModuleList([self, norms, classifier]).to(self.device), loss, len(pixels), schedule)
        self._fold_in(norms)
        return losses

    def _fold_in(self, norms: nn.ModuleList) -> None:
        """Move the batch statistics into the convolutions, so that no training mode is left."""
        for conv, norm in zip(self.convs[1:], norms, strict=True):
            fused = nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval())  # type: ignore[type-var, arg-type]
            conv.load_state_dict(fused.state_dict())


def upsample_and_convolve(hidden: Tensor, conv: nn.Conv2d) -> Tensor:
    """conv(2× nearest upsampling), as one 4×4 transposed convolution with 4/9 of the products."""
    kernel = F.pad(conv.weight.flip(2, 3), (1, 1, 1, 1))
    kernel = kernel[:, :, 1:] + kernel[:, :, :-1]
    kernel = (kernel[..., 1:] + kernel[..., :-1]).transpose(0, 1)
    return F.conv_transpose2d(hidden, kernel.contiguous(memory_format=torch.channels_last), conv.bias, 2, 1)


def pool_and_relu(hidden: Tensor) -> Tensor:
    """2×2 max pooling, then the ReLU: the same as the other order, on a quarter of the numbers."""
    if hidden.requires_grad:
        return F.max_pool2d(hidden, 2).relu_()
    half_height = torch.maximum(hidden[:, :, ::2], hidden[:, :, 1::2])  # max_pool2d would also write indices
    return torch.maximum(half_height[..., ::2], half_height[..., 1::2]).relu_()


def flatten_channels_last(feature_map: Tensor) -> Tensor:
    """[N, C, h, w] to [N, h·w·C], which needs no copy in the channels-last layout."""
    return feature_map.permute(0, 2, 3, 1).flatten(1)
