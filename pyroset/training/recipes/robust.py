"""The default recipe, which needs no negatives. Its steps are those of docs/method.md."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pyroset.base.batches import in_batches
from pyroset.base.messages import note, warn
from pyroset.data.images import Images
from pyroset.data.splits import Splits, class_indices
from pyroset.data.synthesis import Synthesiser
from pyroset.encoders.base import Encoder
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.scaler import Scaler
from pyroset.guides import Dropout
from pyroset.guides.head import Head
from pyroset.guides.pyro_state import isolated_pyro
from pyroset.model.distances import ClassMahalanobis, NearestNeighbour, principal_axes
from pyroset.model.fitted import FittedModel
from pyroset.model.novelty import LIKE_THE_NEGATIVES, SCORE_MEANINGS, SET_HEAD_WIDTH, FeatureSpace, NoveltyScores, embed
from pyroset.predictive.conformal import default_rate
from pyroset.predictive.posterior import Posterior
from pyroset.training.recipes.base import HeadTask, Recipe, TrainingData
from pyroset.training.recipes.view_weights import MAX_IMAGES, choose_feature_weights
from pyroset.training.train_set import TrainSet, Transform

# The most examples that go into each part.
_MAX_KNOWN, _MAX_CLASS_HEAD, _MAX_MAHALANOBIS, _MAX_BANK, _MAX_STATISTICS = 170_000, 55_000, 40_000, 4096, 8192
_MAX_COPIES = 8
_RARE_SHARE = 0.25  # of an average class: what a rare class, or the labelled negatives, is repeated up to
_BASE_RATE = 0.1  # the share of negatives in the set head's training set
_EMBEDDER_WIDTHS, _N_AXES = (256, 256, 128), 128
_EMBEDDER_GUIDE = Dropout(prior_scale=8.0, input_rate=0.25, hidden_rate=0.0, epochs=6, min_steps=500)
_PLAINLY_UNKNOWN = 9.2  # log odds: 99.99%


@dataclass(frozen=True, eq=False)
class _Examples:
    """The embedder's training set: `n_originals` training images, their copies up to `n_known`, then negatives."""

    train_set: TrainSet
    n_originals: int
    n_known: int


@dataclass(frozen=True)
class Robust(Recipe):
    """An ablation can switch off either kind of made image."""

    name = "robust"
    augmented_copies: bool = True
    synthetic_negatives: bool = True

    def default_reject_rate(self, n_calibration: int) -> float:
        return default_rate(n_calibration)

    def check_model(self, model: FittedModel, splits: Splits, calibration_scores: Tensor) -> None:
        if model.threshold is not None and model.threshold > _PLAINLY_UNKNOWN:
            stray = splits.calibration.names()[int(calibration_scores.argmax())]
            warn(
                f"calibration images such as {stray} look plainly unknown, so the threshold lets plain unknowns pass; "
                "remove any that are of no class, or raise the reject rate"
            )

    def _prepare(self, features: FeatureStore, scaler: Scaler, splits: Splits) -> TrainingData:
        synthesiser = _fit_synthesiser(features.encoder, scaler, splits)
        examples = self._make_examples(features, scaler, splits, synthesiser)
        embedder, losses = _fit_embedder(examples.train_set, synthesiser.n_targets)
        neck = _fit_novelty_scores(embedder, examples, splits)
        if features.encoder.is_expensive:  # its features need no embedder to tell the classes apart
            neck.feature_weights = _choose_feature_weights(examples, features.encoder)
            class_task = _with_tuning_images(_class_task(neck, examples, len(splits.classes)), features, neck, splits)
        else:
            class_task = _class_task(neck, examples, len(splits.classes))
        set_task = _set_task(features, neck, splits, synthesiser)
        return TrainingData(features, neck, class_task, set_task, {"embedder": losses})

    def _make_examples(
        self, features: FeatureStore, scaler: Scaler, splits: Splits, synthesiser: Synthesiser
    ) -> _Examples:
        """Encode the training images, their augmented copies, the labelled negatives, and synthetic negatives."""
        train, labels = splits.train, class_indices(splits.train.labels, splits.classes)
        encoder = features.encoder
        n_copies = self._copies_per_image(encoder, len(train))
        min_per_class = int(_RARE_SHARE * (1 + n_copies) * len(train) / len(splits.classes))
        copied = _indices_to_copy(train, labels, n_copies, min_per_class)
        n_known = len(train) + len(copied)
        negatives, repeated = splits.negatives, _repeats(splits.negatives, min_per_class)
        n_synthetic = n_known // (3 if encoder.is_expensive else 2) if self.synthetic_negatives else 0
        sources = np.resize(_shuffled(train), n_synthetic)

        train_set = TrainSet(features, scaler, n_known + len(negatives) + len(repeated) + n_synthetic)
        train_set.add(train, labels)
        train_set.add(train[copied], labels[copied], synthesiser.augment)
        train_set.add(negatives, np.full(len(negatives), synthesiser.negative_target))
        train_set.add(repeated, np.full(len(repeated), synthesiser.negative_target), synthesiser.augment)
        train_set.add(train[sources], labels[sources], synthesiser.negatives)
        return _Examples(train_set, len(train), n_known)

    def _copies_per_image(self, encoder: Encoder, n_images: int) -> int:
        if not self.augmented_copies or encoder.frame is None or encoder.is_expensive:
            return 0
        most = 1 if encoder.learnt_from_augmentation else _MAX_COPIES
        return int(np.clip(_MAX_KNOWN // n_images - 1, 1, most))


def _shuffled(images: Images) -> np.ndarray:
    """Indices in an order that is as good as random, and stays much the same when images are added."""
    return images.digests.argsort()


def _indices_to_copy(train: Images, labels: np.ndarray, n_copies: int, min_per_class: int) -> np.ndarray:
    """Each image `n_copies` times, or more if its class would have under `min_per_class` examples."""
    shuffled = _shuffled(train)
    by_class = (shuffled[labels[shuffled] == k] for k in range(labels.max() + 1))
    return np.concatenate([np.resize(x, max(n_copies * len(x), min_per_class - len(x))) for x in by_class])


def _repeats(images: Images, total: int) -> Images:
    """What must be added to `images`, if there are any, to make `total`."""
    return images[np.arange(max(0, total - len(images))) % len(images)] if len(images) else images


def _fit_synthesiser(encoder: Encoder, scaler: Scaler, splits: Splits) -> Synthesiser:
    if encoder.is_expensive:  # its negatives are made from features, which have no symmetries
        return Synthesiser(len(splits.classes))
    sample = splits.train[_shuffled(splits.train)[:512]]
    values = encoder.on_device(sample.read(encoder.frame))
    labels = encoder.on_device(class_indices(sample.labels, splits.classes))
    synthesiser = Synthesiser.fit(values, labels, len(splits.classes), lambda x: scaler(encoder.encode(x)))
    if names := ", ".join(synthesiser.label_preserving):
        note(f"these keep an image valid, so they add examples, not negatives: {names}")
    return synthesiser


def _fit_embedder(train_set: TrainSet, n_targets: int) -> tuple[Posterior, list[float]]:
    """Dropout only regularises here: the mean weights are kept, and the draws are not."""
    head = Head((train_set.inputs.shape[1], *_EMBEDDER_WIDTHS, n_targets), _EMBEDDER_GUIDE.prior_scale)
    with isolated_pyro():
        _, info = _EMBEDDER_GUIDE.fit(head, train_set.inputs, train_set.labels, draws=2)
    return info.point, info.losses


@torch.no_grad()
def _fit_novelty_scores(embedder: Posterior, examples: _Examples, splits: Splits) -> NoveltyScores:
    inputs, labels, scaler = examples.train_set.inputs, examples.train_set.labels, examples.train_set.scaler
    n_classes = len(splits.classes)
    known = _sample_by_class(labels[: examples.n_known], n_classes, max(200, _MAX_MAHALANOBIS // n_classes))
    # The bank holds originals alone: copies are a little blurred, and would vouch for faint images.
    bank = inputs[_sample_by_class(labels[: examples.n_originals], n_classes, _MAX_BANK // n_classes)].float()
    axes = principal_axes(inputs[torch.randperm(examples.n_known)[:_MAX_STATISTICS]].float(), _N_AXES)

    def fit_space(project: Callable[[Tensor], Tensor], bank_points: Tensor) -> FeatureSpace:
        points = torch.cat([project(inputs[batch].float()) for batch in known.split(2048)])
        mahalanobis = ClassMahalanobis.fit(points, labels[known], n_classes)
        return FeatureSpace(mahalanobis, NearestNeighbour.fit(bank_points, _N_AXES))

    embedding_space = fit_space(lambda scaled: embed(embedder, scaled).embedding, embed(embedder, bank).embedding)
    feature_space = fit_space(lambda scaled: scaled @ axes, scaler.inverse(bank))
    names = [name for name in SCORE_MEANINGS if name != LIKE_THE_NEGATIVES or len(splits.negatives)]
    return NoveltyScores(scaler, names, embedder, embedding_space, feature_space, axes)


def _sample_by_class(labels: Tensor, n_classes: int, per_class: int) -> Tensor:
    shuffled = torch.randperm(len(labels), device=labels.device)
    return torch.cat([shuffled[labels[shuffled] == k][:per_class] for k in range(n_classes)])


def _choose_feature_weights(examples: _Examples, encoder: Encoder) -> Tensor:
    sample, train_set = torch.randperm(examples.n_originals)[:MAX_IMAGES], examples.train_set
    n_first = next(iter(encoder.views.values()))
    return choose_feature_weights(train_set.inputs[sample].float(), train_set.labels[sample], n_first)


def _class_task(neck: NoveltyScores, examples: _Examples, n_classes: int) -> HeadTask:
    """At most two examples an image, so that copies do not narrow the class head's posterior much."""
    train_set, n_originals = examples.train_set, examples.n_originals
    copies = n_originals + torch.randperm(examples.n_known - n_originals)[:n_originals]
    indices = torch.cat([torch.arange(n_originals), copies])
    indices = indices[torch.randperm(len(indices))[: max(n_originals, _MAX_CLASS_HEAD)]]
    inputs = torch.cat([neck.class_inputs_of_scaled(train_set.inputs[x].float()) for x in indices.split(1024)])
    input_dropout = 0.0 if neck.feature_weights is None else 0.5
    return HeadTask(inputs, train_set.labels[indices], (inputs.shape[1], 128, n_classes), input_dropout)


def _with_tuning_images(task: HeadTask, features: FeatureStore, neck: NoveltyScores, splits: Splits) -> HeadTask:
    """A class head that reads the features has no part in the novelty scores, so these need not be kept from it."""
    inputs = neck.class_inputs(features.for_training(splits.tuning))
    labels = features.encoder.on_device(class_indices(splits.tuning.labels, splits.classes))
    return replace(task, inputs=torch.cat([task.inputs, inputs]), labels=torch.cat([task.labels, labels]))


@torch.no_grad()
def _set_task(features: FeatureStore, neck: NoveltyScores, splits: Splits, synthesiser: Synthesiser) -> HeadTask:
    """Standardise the scores on the tuning images, which the embedder never saw, and set those against negatives."""
    tuning = splits.tuning[_shuffled(splits.tuning)]
    labels = class_indices(tuning.labels, splits.classes)

    def of_scaled(scaled: Tensor) -> Tensor:
        return neck.raw_scores(neck.scaler.inverse(scaled), scaled, embed(neck.embedder, scaled))

    def raw_scores(count: int, transform: Transform | None, *, on_pixels: bool = False) -> Tensor:
        examples, indices = TrainSet(features, neck.scaler, count), np.arange(count) % len(tuning)
        examples.add(tuning[indices], labels[indices], transform, on_pixels=on_pixels)
        return in_batches(of_scaled, examples.inputs.float(), count)

    known = raw_scores(min(len(tuning), _MAX_STATISTICS), None)
    if len(known) < 100:  # too few for a quantile
        known = torch.cat([known, raw_scores(100 - len(known), synthesiser.augment, on_pixels=True)])
    synthetic = raw_scores(max(100, len(known) // 2), synthesiser.negatives)
    neck.fit_standardisation(known)
    known, synthetic = (neck.set_head_inputs(neck.standardise(scores)) for scores in (known, synthetic))
    inputs = torch.cat([known, _pick_negatives(known, synthetic)])
    is_negative = torch.arange(len(inputs), device=inputs.device) >= len(known)
    return HeadTask(inputs, is_negative.long(), (SET_HEAD_WIDTH, 2), lr_multiplier=20)


def _pick_negatives(known: Tensor, synthetic: Tensor) -> Tensor:
    """Enough of the set head's inputs `synthetic` to make up the base rate beside `known`.

    A synthetic image that scores like most known ones is no negative. Leaving those out also means that the
    slope comes out positive. One point above every known score stands in if nothing else is left.
    """
    known_score, synthetic_score = known[:, 0], synthetic[:, 0]
    negatives = torch.cat([synthetic[synthetic_score > known_score.quantile(0.9)], known.amax(0, keepdim=True) + 1])
    count = round(len(known) * _BASE_RATE / (1 - _BASE_RATE))
    return negatives[torch.linspace(0, len(negatives) - 1, count).long()]
