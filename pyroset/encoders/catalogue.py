"""The encoder of a fit: its settings, which one suits the images, and training or fetching it."""

import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pyroset.base.errors import PyrosetError, require_count, require_positive
from pyroset.base.messages import note, warn
from pyroset.base.optimiser import Schedule
from pyroset.base.torch_state import seeded
from pyroset.data.names import counted
from pyroset.data.pixels import MAX_FRAME_SIDE, Frame
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices, content_hash
from pyroset.encoders import own
from pyroset.encoders.base import Encoder, Identity
from pyroset.encoders.cache import cached_training
from pyroset.encoders.framing import TypicalShape
from pyroset.encoders.hf_models import fetch_hf
from pyroset.encoders.hub import Repository, getting
from pyroset.encoders.joined import Joined
from pyroset.encoders.pretrained import Pretrained
from pyroset.encoders.rebuilding import TRAINABLE, require_exact_twin
from pyroset.encoders.text import embed_texts
from pyroset.encoders.tiled import Tiled
from pyroset.encoders.timm_models import fetch_timm
from pyroset.encoders.trainable import Trainable

_TRAINED_SIZE, _MAX_TRAINED_SIZE, _MAX_SIZE, _MAX_TILE_SIZE = 32, 128, 1024, 512
_MIN_STEPS, _MAX_EPOCHS = 600, 60  # a small data set gets more epochs than the default, to reach the steps
DINOV2, SIGLIP = "hf:facebook/dinov2-small", "hf:google/siglip-base-patch16-224"
SOURCES = {"timm": fetch_timm, "hf": fetch_hf}  # by what comes before the colon
_SOURCE = f"(?:{'|'.join(SOURCES)}):"
_JOIN = re.compile(rf"\+(?={_SOURCE}|auto|supervised|none|$)")  # a folder may have a plus too
_SMALL_GREY = 64  # the longest side of a grey image that is not taken for a photo
_SMALL_COLOUR = 48  # and of a colour one that the autoencoder takes, if the options ask for it
_MIN_USEFUL_SIZE = 96


@dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    name: str = "auto"
    size: int | None = None
    """In pixels. It limits the longer side for an encoder that is trained here. Any other gets the area size²."""
    epochs: int | None = None
    batch_size: int = 128
    learning_rate: float = 3e-3

    def __post_init__(self) -> None:
        is_pretrained = all(re.match(f"{_SOURCE}.", x) for x in _JOIN.split(str(self.name)))
        if self.name not in ("auto", "none", own.NAME, *TRAINABLE) and not is_pretrained:
            raise PyrosetError(
                "encoder must be auto, autoencoder, supervised, timm:NAME, hf:NAME, several of those two joined by +, "
                f"none or a torch.nn.Module; got {self.name!r}"
            )
        if self.size is not None:
            require_count("size", self.size, 8, _MAX_TRAINED_SIZE if self.name in TRAINABLE else MAX_FRAME_SIDE)
        require_count("epochs", 1 if self.epochs is None else self.epochs)
        require_count("batch_size", self.batch_size, 2)
        require_positive("learning_rate", self.learning_rate)

    @property
    def learns_labels(self) -> bool:
        return self.name in TRAINABLE and TRAINABLE[self.name].learns_labels

    @property
    def sets_up_training(self) -> bool:
        return self != EncoderSettings(name=self.name, size=self.size)


def ready_made_encoder(
    settings: EncoderSettings,
    data: Samples,
    seed: int,
    device: torch.device,
    module: nn.Module | None = None,
    *,
    for_flaws: bool = False,
) -> Encoder | None:
    """For clean `data`. `module` is the caller's own network. None if the encoder is to be trained here."""
    if settings.name == "none" or data.train.holds_features:
        # Reading raises if the setting and the data disagree.
        example = data.train[:1].read(None if settings.name == "none" else Frame(8, 8, 1))
        return Identity(example.shape[1]).to(device)
    with seeded(seed, device):
        if (encoder := _ready_made(settings, shape := TypicalShape.of(data.train), module, for_flaws)) is None:
            return None
    _announce(encoder, shape)
    return encoder.to(device).requires_grad_(False)


def trained_encoder(
    settings: EncoderSettings, samples: Samples, seed: int, device: torch.device
) -> tuple[Encoder, list[float]]:
    """The frozen encoder, and its training losses."""
    shape = TypicalShape.of(samples.train)
    with seeded(seed, device):
        frame = shape.shrunk_frame(settings.size or _TRAINED_SIZE, step=4)  # for the two poolings
        encoder = TRAINABLE["autoencoder" if settings.name == "auto" else settings.name](frame).to(device)
        _announce(encoder, shape)
        losses = _train(encoder, settings, samples, seed)
    return encoder.requires_grad_(False), losses


def _ready_made(
    settings: EncoderSettings, shape: TypicalShape, module: nn.Module | None, for_flaws: bool
) -> Encoder | None:
    if settings.name in TRAINABLE:
        return None
    if settings.size and (settings.name == own.NAME or not for_flaws):  # which only tiles may pass
        require_count("size", settings.size, 8, _MAX_SIZE)
    if settings.name == own.NAME:
        if module is None:
            raise PyrosetError("your own network is given in Python, as pyroset.fit(..., encoder=network)")
        return own.Own.for_data(module, shape, settings.size)
    if settings.name == "auto":
        encoder = fetch_automatically(shape, settings.size, for_flaws, is_training_set_up=settings.sets_up_training)
    else:
        encoder = fetch_joined(settings.name, shape, settings.size, for_flaws)
    if encoder is not None:
        require_exact_twin(encoder)
        if settings.sets_up_training:
            note(f"encoder.epochs, batch_size and learning_rate do nothing, since {encoder.name} is not trained here")
    return encoder


def _announce(encoder: Encoder, shape: TypicalShape) -> None:
    images = f"{'colour' if shape.is_mostly_colour else 'grey'} images of about {shape.width:.0f}×{shape.height:.0f}"
    note(f"encoder: {encoder.name}, at {encoder.in_words()}, for {images}")
    if encoder.name == own.NAME:
        note("its views: " + ", ".join(f"{name} ({width:,} features)" for name, width in encoder.views.items()))


def _train(encoder: Trainable, settings: EncoderSettings, samples: Samples, seed: int) -> list[float]:
    images = samples.part("train", "negatives", *["unlabeled"] * encoder.uses_unlabeled)
    schedule = _schedule(settings, len(images), encoder.default_epochs)

    def train() -> list[float]:
        batches = images.read_ahead(encoder.frame, 256, "reading")
        pixels = encoder.on_device(np.concatenate([batch.whole() for batch in batches]))
        return encoder.learn(pixels, encoder.on_device(class_indices(samples.train.labels, samples.classes)), schedule)

    return cached_training((encoder.spec(), schedule, content_hash(images), seed), encoder, train)


def _schedule(settings: EncoderSettings, n_images: int, default_epochs: int) -> Schedule:
    steps_per_epoch = max(1, n_images // settings.batch_size)
    if settings.epochs is None:
        steps = max(default_epochs * steps_per_epoch, min(_MIN_STEPS, _MAX_EPOCHS * steps_per_epoch))
    else:
        steps = settings.epochs * steps_per_epoch
    return Schedule(steps, settings.batch_size, settings.learning_rate)


def fetch_joined(name: str, shape: TypicalShape, size: int | None, for_flaws: bool = False) -> Encoder:
    large = size if for_flaws and size and size > _MAX_TILE_SIZE else None
    first, *others = (fetch_pretrained(part, shape, None if large else size) for part in _JOIN.split(name))
    if not for_flaws:
        return Joined(name, [first, *others], has_colour=shape.is_mostly_colour)
    encoder = Tiled(name, [first.for_flaws(), *others], has_colour=shape.is_mostly_colour)
    return encoder.at_size(shape, large) if large else encoder


def fetch_pretrained(name: str, shape: TypicalShape, size: int | None) -> Pretrained:
    source, _, model = name.partition(":")
    with getting(f"the encoder {name}", "; --encoder autoencoder needs no download, but is far weaker on photos"):
        return SOURCES[source](name, model, shape, size)


def fetch_automatically(
    shape: TypicalShape, size: int | None, for_flaws: bool, *, is_training_set_up: bool
) -> Encoder | None:
    """None if the autoencoder is to take these images. What can be downloaded never changes the choice."""
    longest_side = max(shape.height, shape.width)
    is_small = longest_side <= (_SMALL_COLOUR if shape.is_mostly_colour else _SMALL_GREY)
    is_size_tiny = size is not None and size < _MIN_USEFUL_SIZE
    if is_small and (not shape.is_mostly_colour or is_training_set_up or is_size_tiny):  # those options ask for it
        return None
    if is_size_tiny:
        warn(f"encoder.size={size} leaves a pretrained encoder too few pixels to work well; its own size is 224")
    return fetch_joined(DINOV2, shape, size, for_flaws)


def embed_descriptions(
    encoder: Encoder, settings: EncoderSettings, texts: list[str], known: dict[str, Tensor]
) -> tuple[str, Tensor]:
    """The view that the `texts` lie in, and their unit vectors. Those that are `known` need no network."""
    names, views = _JOIN.split(encoder.name if settings.name == "auto" else settings.name), list(encoder.views)
    for name, part in zip(names, encoder.parts if isinstance(encoder, Joined) else [], strict=False):
        if name.startswith("hf:") and "siglip" in part.blueprint.architecture:
            if new := [x for x in dict.fromkeys(texts) if x not in known]:
                note(f"reading {counted(len(new), 'description')}")
                known |= dict(zip(new, _embed(name.removeprefix("hf:"), part.revision, new), strict=True))
            return views[0], torch.stack([known[x].to(encoder.device) for x in texts])
        views = views[len(part.views) :]
    raise PyrosetError(
        f"descriptions need an encoder with a text network, and {encoder.name!r} lacks one; "
        f"fit on images, with the encoder auto or {SIGLIP}"
    )


def _embed(model: str, revision: str | None, texts: list[str]) -> Tensor:
    with getting(f"the text network of {model}"):
        return embed_texts(Repository(model.partition("@")[0] if revision else model, revision), texts)
