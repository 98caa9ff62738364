"""The examples that a recipe's parts are fitted on, encoded once, with the image that each came from."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pyroset.base.messages import note, progress
from pyroset.data.groups import by_value, in_turns
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices
from pyroset.data.synthesis import Synthesiser, choose_partners
from pyroset.encoders.base import Encoder
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.scaler import Scaler

ORIGINAL, COPY, SYNTHETIC = range(3)
_MAX_KNOWN, _MAX_COPIES = 170_000, 8
_RARE_SHARE = 0.25  # of an average class: what a rare class, or the labelled negatives, is repeated up to
_SYMMETRY_IMAGES, _BATCH_SIZE = 512, 256


class TrainSet:
    """`inputs` [capacity, D] and `labels` [capacity], written once, and standardised if there is a `scaler`.

    If it may be `compact`, a large one is bfloat16, which halves it and costs training no accuracy.
    """

    def __init__(
        self, features: FeatureStore, capacity: int, scaler: Scaler | None = None, *, compact: bool = True
    ) -> None:
        self.features, self.scaler, encoder = features, scaler, features.encoder
        is_large = capacity * encoder.width > 1 << 20 and encoder.device.type != "mps"
        dtype = torch.bfloat16 if compact and is_large else torch.float32
        self.inputs = torch.empty(capacity, encoder.width, dtype=dtype, device=encoder.device)
        self.labels = torch.empty(capacity, dtype=torch.int64, device=encoder.device)
        self._filled = 0

    def add(self, images: Samples, labels: np.ndarray) -> None:
        encoder = self.features.encoder
        batch_size = 256 if encoder.device.type == "cpu" else 4096
        for start in progress(range(0, len(images), batch_size), "encoding"):
            batch = slice(start, start + batch_size)
            self.append(self.read(images[batch]), encoder.on_device(labels[batch]))

    def read(self, images: Samples) -> Tensor:
        """What `append` takes: pixels, or to spare a ready-made encoder, its features."""
        encoder = self.features.encoder
        return (
            self.features.for_training(images)
            if encoder.is_ready_made
            else encoder.on_device(images.read(encoder.frame))
        )

    def append(self, values: Tensor, labels: Tensor) -> None:
        encoder = self.features.encoder
        features = (
            values if encoder.is_ready_made else encoder.encode(values, bfloat16=self.inputs.dtype == torch.bfloat16)
        )
        place = slice(self._filled, self._filled + len(values))
        self.inputs[place], self.labels[place], self._filled = (
            self.scaler(features) if self.scaler else features,
            labels,
            place.stop,
        )


@dataclass(frozen=True, eq=False)
class Examples:
    """N examples, made from some known images and then the labelled negatives, which the indices below count."""

    train_set: TrainSet
    scaler: Scaler
    rows: Tensor
    """[N] Each example's row of `train_set`."""
    kinds: Tensor
    """[N] ORIGINAL, COPY or SYNTHETIC."""
    sources: Tensor
    """[N] The image that it is, or was made from."""
    partners: Tensor
    """[N] The image that it was mixed with, or else its source again."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Tensor | slice) -> Self:
        return replace(self, **{name: getattr(self, name)[which] for name in ("rows", "kinds", "sources", "partners")})

    @property
    def scaled(self) -> Tensor:
        """[N, D] The standardised features."""
        return self.scaler(self.features)

    @property
    def features(self) -> Tensor:
        return self.train_set.inputs[self.rows].float()

    @property
    def targets(self) -> Tensor:
        """[N] A class index, or one of the `Synthesiser`'s further targets."""
        return self.train_set.labels[self.rows]

    def batches(self, size: int = 2048) -> list[Self]:
        return [self[start : start + size] for start in range(0, max(1, len(self)), size)]

    def sample_by_target(self, count: int) -> Self:
        """At most `count`, at random, with the targets as even as they can be."""
        shuffled = self[torch.randperm(len(self))]
        return shuffled[torch.from_numpy(in_turns(shuffled.targets.cpu().numpy())[:count])]


def fit_synthesiser(encoder: Encoder, scaler: Scaler, known: Samples, classes: list[str]) -> Synthesiser:
    if encoder.is_ready_made:  # its negatives are made from features, which have no symmetries
        return Synthesiser(len(classes), extrapolates=encoder.frame is None)
    sample = known[known.random_order[:_SYMMETRY_IMAGES]]
    values, labels = map(encoder.on_device, (sample.read(encoder.frame), class_indices(sample.labels, classes)))
    synthesiser = Synthesiser.fit(values, labels, len(classes), lambda x: scaler(encoder.encode(x)))
    if names := ", ".join(synthesiser.label_preserving):
        note(f"these keep an image valid, so they add examples, not negatives: {names}")
    return synthesiser


def make_examples(
    features: FeatureStore,
    scaler: Scaler,
    synthesiser: Synthesiser,
    images: Samples,
    targets: np.ndarray,
    *,
    augment: bool,
    synthesise: bool,
) -> Examples:
    """`images` are known ones and then labelled negatives. A ready-made encoder sees none of them again."""
    encoder, n_known = features.encoder, int((targets < synthesiser.n_classes).sum())
    order, n_copies = images.random_order, _copies_per_image(encoder, n_known) if augment else 0
    least = int(_RARE_SHARE * (1 + n_copies) * n_known / synthesiser.n_classes)
    copied = np.concatenate(
        [np.resize(order[x], max(n_copies * len(x), least - len(x))) for x in by_value(targets[order])]
    )
    n_synthetic = (n_known + len(copied)) // 2 if synthesise else 0
    mixed = np.resize(order[order < n_known], n_synthetic)

    train_set = TrainSet(features, len(images) + len(copied) + n_synthetic, compact=not encoder.is_ready_made)
    train_set.add(images, targets)
    partners = [np.arange(len(images)), copied]
    for kind, indices in ((COPY, copied), (SYNTHETIC, mixed)):
        for start in progress(range(0, len(indices), _BATCH_SIZE), "making examples"):
            batch = indices[start : start + _BATCH_SIZE]
            values, labels = train_set.read(images[batch]), encoder.on_device(targets[batch])
            if kind == COPY:
                train_set.append(*synthesiser.augment(values, labels))
            else:
                train_set.append(*synthesiser.negatives(values, labels, mixed_with := choose_partners(labels)))
                partners.append(batch[mixed_with.cpu().numpy()])
    sources = [np.arange(len(images)), copied, mixed]
    kinds = np.repeat([ORIGINAL, COPY, SYNTHETIC], list(map(len, sources)))
    columns = np.arange(len(kinds)), kinds, np.concatenate(sources), np.concatenate(partners)
    return Examples(train_set, scaler, *map(torch.from_numpy, columns))


def _copies_per_image(encoder: Encoder, n_images: int) -> int:
    if encoder.is_ready_made:
        return 0
    return int(np.clip(_MAX_KNOWN // n_images - 1, 1, 1 if encoder.learns_labels else _MAX_COPIES))
