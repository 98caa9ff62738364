"""From images to what the two heads train on. Nothing here depends on the guide, or sees calibration images."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pyroset.data.images import Images
from pyroset.data.splits import Splits, class_indices
from pyroset.devices import mixed_precision, seeded
from pyroset.encoders.base import Encoder
from pyroset.encoders.pretrained import Pretrained
from pyroset.evidence import SET_INPUTS, SIGNS, Ellipsoids, Evidence, embed
from pyroset.feedback import note, progress
from pyroset.guides import Dropout
from pyroset.head import Head
from pyroset.network import Scaler
from pyroset.posterior import Posterior
from pyroset.synthesis import Synthesiser

Change = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

_CHUNK = 256
_SCALER_IMAGES, _ELLIPSOID_ROWS = 8192, 40_000
_MOST_KNOWN_ROWS, _MOST_COPIES = 220_000, 8
_RARE_SHARE = 0.25  # of an average class's rows: what a rare class, or the labelled negatives, is repeated up to
_UNKNOWN_SHARE = 0.1  # the set head's base rate
_EMBEDDER_WIDTHS, _AXES = (256, 256, 128), 128
_EMBEDDER = Dropout(input_rate=0.25, hidden_rate=0.0, epochs=4, min_steps=500)


@dataclass(frozen=True, eq=False)
class Task:
    """One head's training set, and its hidden layers."""

    inputs: Tensor
    labels: Tensor
    widths: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Prepared:
    encoder: Encoder
    scaler: Scaler
    evidence: Evidence | None
    class_task: Task
    set_task: Task
    losses: dict[str, list[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Parts:
    """The pieces of the robust recipe that an ablation can take out."""

    copies: bool = True
    synthetic: bool = True


class _Rows:
    """Standardised training features, written once into one block. bfloat16 halves it and costs no accuracy."""

    def __init__(self, encoder: Encoder, scaler: Scaler, capacity: int) -> None:
        self.encoder, self.scaler, self.filled = encoder, scaler, 0
        compact = capacity * encoder.width > 1 << 20 and encoder.device.type != "mps"
        self.inputs = torch.empty(
            capacity, encoder.width, dtype=torch.bfloat16 if compact else None, device=encoder.device
        )
        self.labels = torch.empty(capacity, dtype=torch.int64, device=encoder.device)

    def add(self, images: Images, labels: np.ndarray, change: Change | None = None) -> None:
        encoder = self.encoder
        coarse = self.inputs.dtype == torch.bfloat16 and not isinstance(encoder, Pretrained)
        size = _CHUNK if encoder.device.type == "cpu" or isinstance(encoder, Pretrained) else 16 * _CHUNK
        for start in progress(range(0, len(images), size), "encoding"):
            values = encoder.on_device(images[start : start + size].read(encoder.frame))
            outputs = encoder.on_device(labels[start : start + size])
            if change is not None:
                values, outputs = change(values, outputs)
            with mixed_precision(encoder.device, coarse):
                features = encoder.encode_for_training(values)
            rows = slice(self.filled, self.filled + len(values))
            self.inputs[rows], self.labels[rows], self.filled = self.scaler(features), outputs, rows.stop


def prepare(recipe: str, encoder: Encoder, splits: Splits, seed: int, parts: Parts | None = None) -> Prepared:
    random = np.random.default_rng(seed)
    with seeded(seed, encoder.device):
        sample = splits.train[np.sort(random.permutation(len(splits.train))[:_SCALER_IMAGES])]
        # A code's dead units must not be blown up to the size of live ones; other features have no dead units.
        trained_here = encoder.name in ("autoencoder", "supervised")
        scaler = Scaler.fit(encoder.features(sample), 1.0 if trained_here else 1e-6)
        if recipe == "paper":
            return _paper(encoder, scaler, splits)
        return _robust(encoder, scaler, splits, random, parts or Parts())


def _paper(encoder: Encoder, scaler: Scaler, splits: Splits) -> Prepared:
    known, classes = len(splits.train), len(splits.classes)
    rows = _Rows(encoder, scaler, known + len(splits.negatives))
    rows.add(splits.train, class_indices(splits.train.labels, splits.classes))
    rows.add(splits.negatives, np.full(len(splits.negatives), classes))
    class_task = Task(rows.inputs[:known], rows.labels[:known], (encoder.width, 128, classes))
    set_task = Task(rows.inputs, (rows.labels == classes).long(), (encoder.width, 256, 64, 2))
    return Prepared(encoder, scaler, None, class_task, set_task)


def _robust(encoder: Encoder, scaler: Scaler, splits: Splits, random: np.random.Generator, parts: Parts) -> Prepared:
    train, classes, slow = splits.train, len(splits.classes), isinstance(encoder, Pretrained)
    labels = class_indices(train.labels, splits.classes)
    sample = random.permutation(len(train))[: 160 if slow else 512]
    values = encoder.on_device(train[sample].read(encoder.frame))
    synthesiser = Synthesiser.fit(
        values, encoder.on_device(labels[sample]), classes, lambda x: scaler(encoder.encode_for_training(x))
    )
    if synthesiser.harmless:
        note(f"these keep an image valid, so they add examples, not negatives: {', '.join(synthesiser.harmless)}")

    def copy(values: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return synthesiser.copies(values), labels

    passes = 1 if slow else int(np.clip(_MOST_KNOWN_ROWS // len(train) - 1, 1, _MOST_COPIES))
    passes = passes if parts.copies and encoder.frame else 0
    least = int(_RARE_SHARE * (1 + passes) * len(train) / classes)
    members = [random.permutation(np.flatnonzero(labels == k)) for k in range(classes)]
    copied = np.concatenate([np.resize(rows, max(passes * len(rows), least - len(rows))) for rows in members])
    repeated = np.resize(np.arange(count := len(splits.negatives)), max(0, least - count) if count else 0)
    known = len(train) + len(copied)
    sources = np.resize(random.permutation(len(train)), known // (3 if slow else 2) if parts.synthetic else 0)

    rows = _Rows(encoder, scaler, known + count + len(repeated) + len(sources))
    rows.add(train, labels)
    rows.add(train[copied], labels[copied], copy)
    rows.add(splits.negatives, np.full(count, synthesiser.outputs - 1))
    rows.add(splits.negatives[repeated], np.full(len(repeated), synthesiser.outputs - 1), copy)
    rows.add(train[sources], labels[sources], synthesiser.negatives)

    head = Head((encoder.width, *_EMBEDDER_WIDTHS, synthesiser.outputs), _EMBEDDER.prior_scale)
    _, info = _EMBEDDER._fit(head, rows.inputs, rows.labels, 2)
    class_task = Task(rows.inputs[:known], rows.labels[:known], (encoder.width, 256, classes))
    evidence = _fit_evidence(info.point, class_task, list(SIGNS if count else SIGNS[:-1]))
    set_task = _set_task(encoder, scaler, evidence, splits, synthesiser, random)
    return Prepared(encoder, scaler, evidence, class_task, set_task, {"embedder": info.losses})


@torch.no_grad()
def _fit_evidence(embedder: Posterior, known: Task, names: list[str]) -> Evidence:
    classes, device = known.widths[-1], known.labels.device
    shuffled = torch.randperm(len(known.labels), device=device)
    per_class = max(200, _ELLIPSOID_ROWS // classes)
    rows = torch.cat([shuffled[known.labels[shuffled] == k][:per_class] for k in range(classes)])
    sample = known.inputs[shuffled[:_SCALER_IMAGES]].float()
    basis = torch.svd_lowrank(sample.cpu(), min(_AXES, *sample.shape))[2].contiguous().to(device)
    chunks = (known.inputs[part].float() for part in rows.split(2048))
    embedded, projected = zip(*((embed(embedder, x)[0], x @ basis) for x in chunks), strict=True)
    shapes = [Ellipsoids.fit(torch.cat(points), known.labels[rows], classes) for points in (embedded, projected)]
    centre, spread = torch.zeros(len(names), device=device), torch.ones(len(names), device=device)
    return Evidence(names, embedder, shapes[0], shapes[1], basis=basis, centre=centre, spread=spread)


@torch.no_grad()
def _set_task(
    encoder: Encoder,
    scaler: Scaler,
    evidence: Evidence,
    splits: Splits,
    synthesiser: Synthesiser,
    random: np.random.Generator,
) -> Task:
    """Scale the evidence on the tuning images, which the embedder never saw, and set them against negatives."""
    tuning = splits.tuning[random.permutation(len(splits.tuning))]
    labels = class_indices(tuning.labels, splits.classes)

    def signs(count: int, change: Change | None) -> Tensor:
        rows, picked = _Rows(encoder, scaler, count), np.arange(count) % len(tuning)
        rows.add(tuning[picked], labels[picked], change)
        return evidence.surprise(rows.inputs.float())

    known = signs(min(len(tuning), _SCALER_IMAGES), None)
    if len(known) < 100:  # too few for a quantile: add jittered copies
        known = torch.cat([known, signs(100 - len(known), lambda x, y: (synthesiser.copies(x), y))])
    made = signs(max(100, len(known) // 2), synthesiser.negatives)
    median, upper = known.quantile(torch.tensor([0.5, 0.9], device=known.device), 0)
    evidence.centre, evidence.spread = median, ((upper - median) / 1.2816).clamp(min=0.02)
    known, made = (evidence.combine((x - evidence.centre) / evidence.spread) for x in (known, made))
    # A synthetic image that scores like most known ones is no negative. Leaving those out also means that
    # the slope comes out positive. The highest known score stands in if nothing else is left.
    made = torch.cat([made[made[:, 0] > known[:, 0].quantile(0.75)], known.amax(0, keepdim=True) + 1])
    made = made[torch.linspace(0, len(made) - 1, round(len(known) * _UNKNOWN_SHARE / (1 - _UNKNOWN_SHARE))).long()]
    outputs = torch.arange(len(known) + len(made), device=known.device) >= len(known)
    return Task(torch.cat([known, made]), outputs.long(), (SET_INPUTS, 2))
