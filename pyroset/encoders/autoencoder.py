"""The paper's convolutional autoencoder, for small images."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.base.batches import in_batches
from pyroset.base.optimiser import Schedule
from pyroset.data.pixels import Frame
from pyroset.encoders.base import as_float, as_pixels
from pyroset.encoders.trainable import Trainable, flatten_channels_last, pool_and_relu


class Autoencoder(Trainable):
    """The features are the code: 64 channels at a quarter of the height and width."""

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


def upsample_and_convolve(hidden: Tensor, conv: nn.Conv2d) -> Tensor:
    """conv(2× nearest upsampling), as one 4×4 transposed convolution with 4/9 of the products."""
    kernel = F.pad(conv.weight.flip(2, 3), (1, 1, 1, 1))
    kernel = kernel[:, :, 1:] + kernel[:, :, :-1]
    kernel = (kernel[..., 1:] + kernel[..., :-1]).transpose(0, 1)
    return F.conv_transpose2d(hidden, kernel.contiguous(memory_format=torch.channels_last), conv.bias, 2, 1)
