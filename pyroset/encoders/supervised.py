"""A small convolutional network that learns from the labels."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.base.devices import mixed_precision
from pyroset.base.optimiser import Schedule
from pyroset.data.pixels import Frame
from pyroset.data.synthesis import Synthesiser
from pyroset.encoders.base import as_float
from pyroset.encoders.trainable import Trainable, flatten_channels_last, pool_and_relu

_SYMMETRY_IMAGES = 512  # on which to find the symmetries that preserve labels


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
