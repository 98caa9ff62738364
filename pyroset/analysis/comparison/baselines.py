"""The usual scores for "unknown". They are `Score`s like ours, and read features that are scaled as ours are."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices
from pyroset.encoders.scaler import Scaler
from pyroset.model.scores.base import Score
from pyroset.model.scores.features import Features, Space
from pyroset.model.scores.mahalanobis import Mahalanobis
from pyroset.model.scores.neighbours import Neighbours
from pyroset.model.scores.one_class_svm import OneClassSVM
from pyroset.model.scores.plain import DistanceFromMean, MaxLogit, MaxSoftmax
from pyroset.predictive.posterior import Posterior
from pyroset.training.recipes.base import TrainingData

MAX_BASELINE_IMAGES, _BATCH_SIZE = 10_000, 256
_DISTANCES: dict[str, tuple[type[Score], bool]] = {  # and whether it reads directions, or else standardised features
    "Mahalanobis": (Mahalanobis, False),
    "normalised Mahalanobis": (Mahalanobis, True),
    "nearest neighbour": (Neighbours, True),
    "one-class SVM": (OneClassSVM, True),
}
BASELINE_NAMES = ("max softmax", "max logit", "reconstruction", *_DISTANCES)
Represent = Callable[[Tensor], Tensor]


class Baseline(NamedTuple):
    score: Score
    represent: Represent
    """From the encoder's features, or the pixels if it `reads_pixels`, to the points that the score reads."""
    space: Space | None = None
    reads_pixels: bool = False
    has_probabilities: bool = False
    """Whether the score comes from the class head, so that its probabilities belong to this baseline."""

    def __call__(self, values: Tensor) -> Tensor:
        return self.score(Features(self.represent(values), self.space))

    @property
    def modules(self) -> list[nn.Module]:
        return [self.score] if self.space is None else [self.score, self.space]

    @torch.no_grad()
    def scores(self, data: TrainingData, images: Samples, features: Tensor) -> np.ndarray:
        """[N] Of `images`, whose `features` the caller has."""
        pixels = (data.encoder.on_device(batch.read(data.encoder.overview)) for batch in images.batches(_BATCH_SIZE))
        batches = pixels if self.reads_pixels else data.neck.without_patch_score(features).split(_BATCH_SIZE)
        return torch.cat([self(batch) for batch in batches]).cpu().numpy()


def baselines(data: TrainingData, class_head: Posterior, seed: int) -> dict[str, Callable[[], Baseline]]:
    """What fits each, by its name. `class_head` was fitted by MAP."""
    encoder, neck, train = data.encoder, data.neck, data.samples.train
    images = train[np.random.default_rng(seed).permutation(len(train))[:MAX_BASELINE_IMAGES]]
    features, labels = data.features.for_training(images), class_indices(images.labels, data.samples.classes)

    def logits(features: Tensor) -> Tensor:
        return class_head(neck.class_inputs(features))[0]

    def residuals(pixels: Tensor) -> Tensor:
        return (encoder.reconstruct(pixels).float() - pixels).flatten(1)

    @torch.no_grad()
    def distance(kind: type[Score], are_directions: bool, views: Callable[[Tensor], list[Tensor]]) -> Baseline:
        scaler = Scaler.fit(torch.cat(views(features), 1), share_unit=encoder.features_share_unit)

        def represent(some: Tensor) -> Tensor:
            return (
                torch.cat([*map(F.normalize, views(some))], 1) if are_directions else scaler(torch.cat(views(some), 1))
            )

        points, classes = represent(features), encoder.on_device(labels)
        bank = points[:0] if kind is Mahalanobis else points
        space = Space.fit(points, classes, bank, points[:0], are_directions=are_directions)
        score = kind.fit(space.features_of_bank(bank), classes[: len(bank)])
        assert score is not None
        return Baseline(score, represent, space)

    found = {
        "max softmax": partial(Baseline, MaxSoftmax(), logits, has_probabilities=True),
        "max logit": partial(Baseline, MaxLogit(), logits, has_probabilities=True),
    }
    for suffix, views in _representations(data, class_head).items():
        found |= {name + suffix: partial(distance, *how, views) for name, how in _DISTANCES.items()}
    if encoder.can_reconstruct:
        found["reconstruction"] = partial(Baseline, DistanceFromMean(), residuals, reads_pixels=True)
    return dict(found)


def _representations(data: TrainingData, class_head: Posterior) -> dict[str, Callable[[Tensor], list[Tensor]]]:
    """Some views of the features, by what follows a baseline's name. No choice is best on every kind of unknown."""
    encoder, neck = data.encoder, data.neck

    def views(features: Tensor) -> list[Tensor]:
        return list(encoder.split_views(features).values())

    def embedding(features: Tensor) -> list[Tensor]:
        """The embedder's, or with none, the class head's hidden layer."""
        embedded = neck.embed(neck.scaler(features))
        return [embedded.embedding if embedded else class_head.hidden(neck.class_inputs(features))[0]]

    if not encoder.is_ready_made:
        return {"": embedding, ", raw features": views}
    return {"": views, ", last layer": lambda x: views(x)[:1]} if len(encoder.views) > 1 else {"": views}
