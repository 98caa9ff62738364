"""Encoders by name: choosing one for a data set, training or fetching it, and building a saved one again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pyroset.base.errors import PyrosetError, require_count, require_positive
from pyroset.base.messages import note, progress, warn
from pyroset.base.optimiser import Schedule
from pyroset.base.torch_state import seeded
from pyroset.data.images import Images
from pyroset.data.pixels import Frame
from pyroset.data.splits import Splits, class_indices, content_hash
from pyroset.encoders.autoencoder import Autoencoder
from pyroset.encoders.base import Encoder, Identity
from pyroset.encoders.cache import cached_training
from pyroset.encoders.pretrained import Dinov2, Pretrained, Timm
from pyroset.encoders.supervised import Supervised
from pyroset.encoders.trainable import Trainable

TRAINABLE: dict[str, Callable[[Frame], Trainable]] = {"autoencoder": Autoencoder, "supervised": Supervised}
PRETRAINED: dict[str, type[Pretrained]] = {"timm": Timm, "hf": Dinov2}  # by what comes before the colon
PHOTO_ENCODER = "timm:resnet18.a1_in1k"
_SMALL_COLOUR, _SMALL_GREY = 48, 64  # the longest side of an image that is not taken for a photograph
_MIN_STEPS, _MAX_EPOCHS = 600, 60  # a small data set gets more epochs than the default, to reach the steps


@dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    """All but `name` apply to the encoders trained here. `size` limits the longer side, in pixels."""

    name: str = "auto"
    size: int = 32
    epochs: int | None = None
    batch_size: int = 128
    learning_rate: float = 3e-3

    def __post_init__(self) -> None:
        source, _, model = str(self.name).partition(":")
        if self.name not in ("auto", "none", *TRAINABLE) and not (source in PRETRAINED and model):
            raise PyrosetError(
                f"encoder must be auto, autoencoder, supervised, timm:NAME, hf:NAME or none; got {self.name!r}"
            )
        require_count("size", self.size, 8, 128)
        require_count("epochs", 1 if self.epochs is None else self.epochs)
        require_count("batch_size", self.batch_size, 2)
        require_positive("learning_rate", self.learning_rate)


def make_encoder(
    settings: EncoderSettings, splits: Splits, seed: int, device: torch.device
) -> tuple[Encoder, list[float]]:
    """The frozen encoder, and its training losses if it has any."""
    if settings.name == "none" or splits.train.holds_features:
        # Reading raises if the setting and the data disagree.
        example = splits.train[:1].read(None if settings.name == "none" else Frame(8, 8, 1))
        return Identity(example.shape[1]).to(device), []
    name = _choose(splits.train) if settings.name == "auto" else settings.name
    with seeded(seed, device):
        if name not in TRAINABLE:
            _warn_of_unused_images(splits, name)
            return PRETRAINED[name.partition(":")[0]].download(name).to(device).requires_grad_(False), []
        encoder = TRAINABLE[name](_small_frame(splits.train, settings.size)).to(device)
        losses = _train(encoder, settings, splits, seed)
    return encoder.requires_grad_(False), losses


def rebuild(spec: dict[str, Any]) -> Encoder:
    """The layers of a saved encoder, ready for its tensors."""
    if (name := spec["name"]) == "none":
        return Identity(spec["width"])
    frame = Frame(**spec["frame"])
    if name in TRAINABLE:
        return TRAINABLE[name](frame)
    return PRETRAINED[name.partition(":")[0]].rebuild(name, frame, spec["config"])


def _typical_shape(images: Images) -> tuple[float, float, int]:
    """The median height and width, and 3 channels if any image is in colour."""
    heights, widths, channels = images.shapes.T
    return float(np.median(heights)), float(np.median(widths)), int(channels.max())


def _choose(images: Images) -> str:
    height, width, channels = _typical_shape(images)
    kind, longest_small_side = ("colour", _SMALL_COLOUR) if channels == 3 else ("grey", _SMALL_GREY)
    name = "autoencoder" if max(height, width) <= longest_small_side else PHOTO_ENCODER
    note(f"encoder: {name}, for {kind} images of about {width:.0f}×{height:.0f} pixels")
    return name


def _small_frame(images: Images, longest_side: int) -> Frame:
    """The typical shape, shrunk to `longest_side` at most, in multiples of 4 for the two poolings."""
    height, width, channels = _typical_shape(images)
    shrink = min(1, longest_side / max(height, width))
    height, width = (max(8, 4 * round(side * shrink / 4)) for side in (height, width))
    return Frame(height, width, channels)


def _warn_of_unused_images(splits: Splits, name: str) -> None:
    if len(splits.unlabeled):
        warn(f"the unlabelled images are not used: only the autoencoder learns from them, and the encoder is {name}")


def _train(encoder: Trainable, settings: EncoderSettings, splits: Splits, seed: int) -> list[float]:
    images = Images.join([splits.train, splits.negatives])
    if encoder.uses_unlabeled:
        images = Images.join([images, splits.unlabeled])
    else:
        _warn_of_unused_images(splits, encoder.name)
    schedule = _schedule(settings, len(images), encoder.default_epochs)

    def train() -> list[float]:
        batches = progress(list(images.batches(256)), "reading")
        pixels = encoder.on_device(np.concatenate([batch.read(encoder.frame) for batch in batches]))
        return encoder.learn(pixels, encoder.on_device(class_indices(splits.train.labels, splits.classes)), schedule)

    return cached_training((encoder.spec(), schedule, content_hash(images), seed), encoder, train)


def _schedule(settings: EncoderSettings, n_images: int, default_epochs: int) -> Schedule:
    steps_per_epoch = max(1, n_images // settings.batch_size)
    if settings.epochs is None:
        steps = max(default_epochs * steps_per_epoch, min(_MIN_STEPS, _MAX_EPOCHS * steps_per_epoch))
    else:
        steps = settings.epochs * steps_per_epoch
    return Schedule(steps, settings.batch_size, settings.learning_rate)
