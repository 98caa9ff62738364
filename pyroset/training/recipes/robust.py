"""From images to what the two heads train on. Nothing here depends on the guide, or sees calibration images."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pyroset.base.devices import seeded
from pyroset.base.messages import note
from pyroset.data.splits import Splits, class_indices
from pyroset.data.synthesis import Synthesiser
from pyroset.encoders.base import Encoder
from pyroset.encoders.pretrained import Pretrained
from pyroset.guides import Dropout
from pyroset.guides.head import Head
from pyroset.model.network import Scaler
from pyroset.model.novelty import SET_INPUTS, SIGNS, Ellipsoids, Evidence, Neighbours, Space, embed, principal_axes
from pyroset.predictive.posterior import Posterior
from pyroset.training.train_set import Change, Rows

_SCALER_IMAGES, _ELLIPSOID_ROWS, _BANK, _MOST_CLASS_ROWS = 8192, 40_000, 4096, 55_000
_MOST_KNOWN_ROWS, _MOST_COPIES = 170_000, 8
_RARE_SHARE = 0.25  # of an average class's rows: what a rare class, or the labelled negatives, is repeated up to
_UNKNOWN_SHARE = 0.1  # the set head's base rate
_EMBEDDER_WIDTHS, _AXES = (256, 256, 128), 128
_EMBEDDER = Dropout(prior_scale=8.0, input_rate=0.25, hidden_rate=0.0, epochs=6, min_steps=500)


@dataclass(frozen=True, eq=False)
class Task:
    """One head's training set, and its hidden layers."""

    inputs: Tensor
    labels: Tensor
    widths: tuple[int, ...]
    pace: float = 1.0
    """Multiplies the learning rate. A few weights that must grow large get nowhere at a wide layer's rate."""


@dataclass(frozen=True, eq=False)
class Prepared:
    encoder: Encoder
    scaler: Scaler
    evidence: Evidence | None
    class_task: Task
    set_task: Task
    losses: dict[str, list[float]] = field(default_factory=dict)

    def class_inputs(self, features: Tensor) -> Tensor:
        scaled = self.scaler(features)
        return scaled if self.evidence is None else embed(self.evidence.embedder, scaled)[0]


@dataclass(frozen=True)
class Parts:
    """The pieces of the robust recipe that an ablation can take out."""

    copies: bool = True
    synthetic: bool = True


def prepare(recipe: str, encoder: Encoder, splits: Splits, seed: int, parts: Parts | None = None) -> Prepared:
    with seeded(seed, encoder.device):
        sample = splits.train[splits.train.digests.argsort()[:_SCALER_IMAGES]]
        scaler = Scaler.fit(encoder.features(sample), one_unit=encoder.name in ("autoencoder", "supervised"))
        if recipe == "paper":
            return _paper(encoder, scaler, splits)
        return _robust(encoder, scaler, splits, parts or Parts())


def _paper(encoder: Encoder, scaler: Scaler, splits: Splits) -> Prepared:
    known, classes = len(splits.train), len(splits.classes)
    rows = Rows(encoder, scaler, known + len(splits.negatives))
    rows.add(splits.train, class_indices(splits.train.labels, splits.classes))
    rows.add(splits.negatives, np.full(len(splits.negatives), classes))
    class_task = Task(rows.inputs[:known], rows.labels[:known], (encoder.width, 128, classes))
    set_task = Task(rows.inputs, (rows.labels == classes).long(), (encoder.width, 256, 64, 2))
    return Prepared(encoder, scaler, None, class_task, set_task)


def _robust(encoder: Encoder, scaler: Scaler, splits: Splits, parts: Parts) -> Prepared:
    train, classes, slow = splits.train, len(splits.classes), isinstance(encoder, Pretrained)
    labels = class_indices(train.labels, splits.classes)
    shuffled = train.digests.argsort()  # as good as random, and it stays much the same when images are added
    sample = shuffled[: 160 if slow else 512]
    values = encoder.on_device(train[sample].read(encoder.frame))
    synthesiser = Synthesiser.fit(
        values, encoder.on_device(labels[sample]), classes, lambda x: scaler(encoder.encode_for_training(x))
    )
    if synthesiser.harmless:
        note(f"these keep an image valid, so they add examples, not negatives: {', '.join(synthesiser.harmless)}")

    # A network that learnt from jittered images needs few copies of them, and they cost more to encode.
    most = 1 if slow or encoder.name == "supervised" else _MOST_COPIES
    passes = int(np.clip(_MOST_KNOWN_ROWS // len(train) - 1, 1, most))
    passes = passes if parts.copies and encoder.frame else 0
    least = int(_RARE_SHARE * (1 + passes) * len(train) / classes)
    members = [shuffled[labels[shuffled] == k] for k in range(classes)]
    copied = np.concatenate([np.resize(rows, max(passes * len(rows), least - len(rows))) for rows in members])
    repeated = np.resize(np.arange(count := len(splits.negatives)), max(0, least - count) if count else 0)
    known = len(train) + len(copied)
    sources = np.resize(shuffled, known // (3 if slow else 2) if parts.synthetic else 0)

    rows = Rows(encoder, scaler, known + count + len(repeated) + len(sources))
    rows.add(train, labels)
    rows.add(train[copied], labels[copied], synthesiser.copies)
    rows.add(splits.negatives, np.full(count, synthesiser.outputs - 1))
    rows.add(splits.negatives[repeated], np.full(len(repeated), synthesiser.outputs - 1), synthesiser.copies)
    rows.add(train[sources], labels[sources], synthesiser.negatives)

    head = Head((encoder.width, *_EMBEDDER_WIDTHS, synthesiser.outputs), _EMBEDDER.prior_scale)
    _, info = _EMBEDDER._fit(head, rows.inputs, rows.labels, 2)
    names = list(SIGNS)[: None if count else -1]
    evidence = _fit_evidence(info.point, rows, len(train), known, classes, names)
    # The class head sees two rows an image at most, so that copies do not narrow its posterior much.
    picked = torch.cat([torch.arange(len(train)), len(train) + torch.randperm(len(copied))[: len(train)]])
    picked = picked[torch.randperm(len(picked))[: max(len(train), _MOST_CLASS_ROWS)]]
    trunk = torch.cat([embed(info.point, rows.inputs[part].float())[0] for part in picked.split(1024)])
    class_task = Task(trunk, rows.labels[picked], (trunk.shape[1], 128, classes))
    set_task = _set_task(encoder, scaler, evidence, splits, synthesiser)
    return Prepared(encoder, scaler, evidence, class_task, set_task, {"embedder": info.losses})


@torch.no_grad()
def _fit_evidence(
    embedder: Posterior, rows: Rows, originals: int, known: int, classes: int, names: list[str]
) -> Evidence:
    """The first `known` rows are known images: the `originals`, then their copies."""

    def sample(among: int, per_class: int) -> Tensor:
        shuffled = torch.randperm(among, device=rows.labels.device)
        return torch.cat([shuffled[rows.labels[shuffled] == k][:per_class] for k in range(classes)])

    def space(for_shapes: Callable[[Tensor], Tensor], for_bank: Callable[[Tensor], Tensor]) -> Space:
        points = torch.cat([for_shapes(rows.inputs[part].float()) for part in picked.split(2048)])
        shapes = Ellipsoids.fit(points, rows.labels[picked], classes)
        return Space(shapes, Neighbours.fit(for_bank(rows.inputs[bank].float()), _AXES))

    def embedding(scaled: Tensor) -> Tensor:
        return embed(embedder, scaled)[1]

    picked = sample(known, max(200, _ELLIPSOID_ROWS // classes))
    bank = sample(originals, _BANK // classes)  # copies are a little blurred, and would vouch for faint images
    basis = principal_axes(rows.inputs[torch.randperm(known)[:_SCALER_IMAGES]].float(), _AXES)
    return Evidence(names, embedder, space(embedding, embedding), space(lambda x: x @ basis, rows.scaler.undo), basis)


@torch.no_grad()
def _set_task(encoder: Encoder, scaler: Scaler, evidence: Evidence, splits: Splits, synthesiser: Synthesiser) -> Task:
    """Scale the evidence on the tuning images, which the embedder never saw, and set them against negatives."""
    tuning = splits.tuning[splits.tuning.digests.argsort()]
    labels = class_indices(tuning.labels, splits.classes)

    def signs(count: int, change: Change | None) -> Tensor:
        rows, picked = Rows(encoder, scaler, count), np.arange(count) % len(tuning)
        rows.add(tuning[picked], labels[picked], change)
        return evidence(scaler.undo(rows.inputs), rows.inputs.float())[1]

    known = signs(min(len(tuning), _SCALER_IMAGES), None)
    if len(known) < 100:  # too few for a quantile: add jittered copies
        known = torch.cat([known, signs(100 - len(known), synthesiser.copies)])
    made = signs(max(100, len(known) // 2), synthesiser.negatives)
    evidence.fit_scale(known)
    known, made = (evidence.combine(evidence.scale(x)) for x in (known, made))
    # A synthetic image that scores like most known ones is no negative. Leaving those out also means that
    # the slope comes out positive. The highest known score stands in if nothing else is left.
    made = torch.cat([made[made[:, 0] > known[:, 0].quantile(0.9)], known.amax(0, keepdim=True) + 1])
    made = made[torch.linspace(0, len(made) - 1, round(len(known) * _UNKNOWN_SHARE / (1 - _UNKNOWN_SHARE))).long()]
    outputs = torch.arange(len(known) + len(made), device=known.device) >= len(known)
    return Task(torch.cat([known, made]), outputs.long(), (SET_INPUTS, 2), pace=20)
