"""The two encoders that are trained here, for small images: the paper's autoencoder, and a supervised one."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.base.devices import mixed_precision
from pyroset.base.optimiser import Schedule, minimise
from pyroset.data.pictures import Frame
from pyroset.data.synthesis import Synthesiser
from pyroset.encoders.base import Encoder, as_float, as_pixels


def _pool(hidden: Tensor) -> Tensor:
    """2×2 max pooling, then the ReLU: the same as the other order, on a quarter of the numbers."""
    if hidden.requires_grad:
        return F.max_pool2d(hidden, 2).relu_()
    rows = torch.maximum(hidden[:, :, ::2], hidden[:, :, 1::2])  # max_pool2d would also write indices
    return torch.maximum(rows[..., ::2], rows[..., 1::2]).relu_()


def _flat(code: Tensor) -> Tensor:
    return code.permute(0, 2, 3, 1).flatten(1)


def upsample_and_convolve(hidden: Tensor, conv: nn.Conv2d) -> Tensor:
    """conv(2× nearest upsampling), as one 4×4 transposed convolution with 4/9 of the products."""
    kernel = F.pad(conv.weight.flip(2, 3), (1, 1, 1, 1))
    kernel = kernel[:, :, 1:] + kernel[:, :, :-1]
    kernel = (kernel[..., 1:] + kernel[..., :-1]).transpose(0, 1)
    return F.conv_transpose2d(hidden, kernel.contiguous(memory_format=torch.channels_last), conv.bias, 2, 1)


class Autoencoder(Encoder):
    """The paper's layers. The features are the code: 64 channels at a quarter of the height and width."""

    def __init__(self, frame: Frame) -> None:
        super().__init__("autoencoder", frame, 4 * frame.height * frame.width, 160 * frame.height * frame.width)
        sizes = ((frame.channels, 32), (32, 64), (64, 64), (64, 32), (32, frame.channels))
        self.conv1, self.conv2, self.conv3, self.conv4, self.conv5 = (nn.Conv2d(*s, 3, padding=1) for s in sizes)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _code(self, images: Tensor) -> Tensor:
        return _pool(self.conv2(_pool(self.conv1(images))))

    def _logits(self, images: Tensor) -> Tensor:
        hidden = upsample_and_convolve(self.conv3(self._code(images)).tanh(), self.conv4).relu_()
        return upsample_and_convolve(hidden, self.conv5).float()

    def forward(self, pixels: Tensor) -> Tensor:
        return _flat(self._code(as_float(pixels)))

    @torch.no_grad()
    def reconstruct(self, pixels: Tensor) -> Tensor:
        return torch.cat([as_pixels(self._logits(as_float(chunk)).sigmoid()) for chunk in pixels.split(self.rows)])

    def learn(self, pixels: Tensor, schedule: Schedule) -> list[float]:
        def loss(rows: Tensor) -> Tensor:
            images = as_float(pixels[rows])
            return F.binary_cross_entropy_with_logits(self._logits(images), images)

        with torch.no_grad():  # start at the mean image, or the first steps go on that alone and kill units
            self.conv5.bias.copy_(as_float(pixels[:1024]).mean((0, 2, 3)).logit(1e-2))  # type: ignore[union-attr]
        return _minimise(self, self, loss, len(pixels), schedule)


class Supervised(Encoder):
    """Four convolutions, trained to name the class of jittered images, and how each negative was made."""

    def __init__(self, frame: Frame) -> None:
        width = 128 * math.ceil(frame.height / 8) * math.ceil(frame.width / 8)
        super().__init__("supervised", frame, width, 160 * frame.height * frame.width)
        sizes = ((frame.channels, 32, 1), (32, 64, 1), (64, 64, 1), (64, 128, 2))
        self.convs = nn.ModuleList(nn.Conv2d(a, b, 3, stride, 1) for a, b, stride in sizes)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _code(self, pixels: Tensor, norms: nn.ModuleList | None = None) -> Tensor:
        hidden = as_float(pixels)
        for index, conv in enumerate(self.convs):
            hidden = conv(hidden)
            if norms is not None and index:
                hidden = norms[index - 1](hidden)
            hidden = _pool(hidden) if index < 2 else hidden.relu_()
        return _flat(hidden)

    def forward(self, pixels: Tensor) -> Tensor:
        return self._code(pixels)

    def learn(self, pixels: Tensor, labels: Tensor, synthesiser: Synthesiser, schedule: Schedule) -> list[float]:
        """Labelled negatives have the label `synthesiser.outputs - 1`."""
        norms = nn.ModuleList(nn.BatchNorm2d(width) for width in (64, 64, 128))
        top = nn.Sequential(nn.Linear(self.width, 256), nn.ReLU(), nn.Linear(256, synthesiser.outputs))
        known = torch.nonzero(labels < synthesiser.classes)[:, 0]

        def loss(rows: Tensor) -> Tensor:
            sources = known[torch.randint(len(known), (len(rows),), device=rows.device)]
            with mixed_precision(self.device, False):
                made, made_labels = synthesiser.negatives(pixels[sources], labels[sources])
                batch = torch.cat([synthesiser.copies(pixels[rows], labels[rows])[0], made])
            return F.cross_entropy(top(self._code(batch, norms)).float(), torch.cat([labels[rows], made_labels]))

        losses = _minimise(self, nn.ModuleList([self, norms, top]).to(self.device), loss, len(pixels), schedule)
        for conv, norm in zip(self.convs[1:], norms, strict=True):  # fold the batch statistics in: no mode is left
            fused = nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval())  # type: ignore[type-var, arg-type]
            conv.load_state_dict(fused.state_dict())
        return losses


def _minimise(
    encoder: Encoder, network: nn.Module, loss: Callable[[Tensor], Tensor], count: int, schedule: Schedule
) -> list[float]:
    return minimise(network, mixed_precision(encoder.device)(loss), count, schedule, encoder.name, "encoder")
