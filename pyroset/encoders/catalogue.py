"""Encoders by name: choosing one for a data set, training or fetching it, and building a saved one again."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pyroset import __version__
from pyroset.base.devices import seeded
from pyroset.base.errors import PyrosetError, require_count, require_positive
from pyroset.base.messages import note, progress, warn
from pyroset.base.optimiser import Schedule
from pyroset.data.images import Images
from pyroset.data.pictures import Frame
from pyroset.data.splits import Splits, class_indices, content_hash
from pyroset.data.stores import Array
from pyroset.data.synthesis import Synthesiser
from pyroset.encoders.base import Encoder, Identity
from pyroset.encoders.cache import cached_training
from pyroset.encoders.convolutional import Autoencoder, Supervised
from pyroset.encoders.pretrained import Pretrained

PHOTO_ENCODER = "timm:resnet18.a1_in1k"
_SMALL_COLOUR, _SMALL_GREY = 48, 64  # the longest side of an image that is not taken for a photograph
_EPOCHS = {"autoencoder": 2, "supervised": 8}
_MIN_STEPS, _MOST_PASSES = 600, 60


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
        if self.name not in ("auto", "none", *_EPOCHS) and not (source in ("timm", "hf") and model):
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
    height, width = np.median(splits.train.identity[:, 1:3], 0)
    colour = bool((splits.train.identity[:, 3] == 3).any())
    store = splits.train.stores[splits.train.place[0, 0]]
    name, given_features = settings.name, isinstance(store, Array) and store.array.ndim == 2
    if name == "none" or given_features:
        splits.train[:1].read(None if name == "none" else Frame(8, 8, 1))  # raises if the two disagree
        return Identity(int(height)).to(device), []
    if name == "auto":
        small = max(height, width) <= (_SMALL_COLOUR if colour else _SMALL_GREY)
        name = "autoencoder" if small else PHOTO_ENCODER
        note(f"encoder: {name}, for {'colour' if colour else 'grey'} images of about {width:.0f}×{height:.0f} pixels")
    if name != "autoencoder" and len(splits.unlabeled):
        warn(f"the unlabelled images are not used: only the autoencoder learns from them, and the encoder is {name}")
    with seeded(seed, device):
        if name not in _EPOCHS:
            return Pretrained.download(name).to(device).requires_grad_(False), []
        shrink = min(1, settings.size / max(height, width))
        height, width = (max(8, 4 * round(side * shrink / 4)) for side in (height, width))
        encoder = (Autoencoder if name == "autoencoder" else Supervised)(Frame(height, width, 3 if colour else 1))
        losses = _train(encoder.to(device), settings, splits, seed)
    return encoder.requires_grad_(False), losses


def _train(encoder: Autoencoder | Supervised, settings: EncoderSettings, splits: Splits, seed: int) -> list[float]:
    images = Images.join(
        [splits.train, splits.negatives, *([splits.unlabeled] if encoder.name == "autoencoder" else [])]
    )
    per_pass = max(1, len(images) // settings.batch_size)
    steps = (settings.epochs or _EPOCHS[encoder.name]) * per_pass
    if settings.epochs is None:
        steps = max(steps, min(_MIN_STEPS, _MOST_PASSES * per_pass))
    schedule = Schedule(steps, settings.batch_size, settings.learning_rate)

    def train() -> list[float]:
        chunks = progress(list(images.chunks(256)), "reading")
        pixels = encoder.on_device(np.concatenate([chunk.read(encoder.frame) for chunk in chunks]))
        if isinstance(encoder, Autoencoder):
            return encoder.learn(pixels, schedule)
        labels = encoder.on_device(class_indices(splits.train.labels, splits.classes))
        rows = torch.randperm(len(labels))[:512]
        synthesiser = Synthesiser.fit(pixels[rows], labels[rows], len(splits.classes), lambda x: x.flatten(1).float())
        labels = torch.cat([labels, labels.new_full((len(splits.negatives),), synthesiser.outputs - 1)])
        return encoder.learn(pixels, labels, synthesiser, schedule)

    key = (
        __version__,
        torch.__version__,
        encoder.spec(),
        schedule,
        content_hash(images),
        seed,
        encoder.device.type,
    )
    return cached_training(key, encoder, train)


def rebuild(spec: dict[str, Any]) -> Encoder:
    """The layers of a saved encoder, ready for its tensors."""
    if spec["name"] == "none":
        return Identity(spec["width"])
    frame = Frame(**spec["frame"])
    if spec["name"] in _EPOCHS:
        return (Autoencoder if spec["name"] == "autoencoder" else Supervised)(frame)
    return Pretrained.rebuild(spec["name"], frame, spec["config"])
