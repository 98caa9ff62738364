"""The usual scores for "unknown". Each distance is taken in every representation that the model has."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.svm import OneClassSVM
from torch import Tensor

from pyroset.encoders.base import Encoder
from pyroset.encoders.scaler import Scaler
from pyroset.model.neck import Neck
from pyroset.model.novelty import NoveltyScores
from pyroset.model.spaces import principal_axes
from pyroset.predictive.posterior import Posterior

BANK = 10_000  # training images behind Mahalanobis and nearest neighbours
_SVM_IMAGES, _SVM_AXES = 3000, 128


@dataclass(frozen=True, eq=False)
class Baseline:
    score: Callable[[Tensor], Tensor]
    """The encoder's features [N, D], or the pixels if it `reads_pixels`, to novelty scores [N]."""
    nbytes: int = 0
    """Besides the encoder and the MAP class head that every baseline classifies with."""
    reads_pixels: bool = False
    has_probabilities: bool = False
    """Whether the score comes from the class head, so that its probabilities belong to this baseline."""


@dataclass(frozen=True, eq=False)
class BaselineInputs:
    encoder: Encoder
    neck: Neck
    class_head: Posterior
    """Fitted by MAP."""
    bank: Tensor
    """[n, D] The encoder's features of training images, in random order."""
    labels: Tensor
    """[n]"""

    def logits(self, features: Tensor) -> Tensor:
        """[N, K]"""
        return self.class_head(self.neck.class_inputs(features))[0]

    def embedding(self, features: Tensor) -> Tensor:
        """The embedder's, or with none, the class head's hidden layer."""
        if isinstance(self.neck, NoveltyScores) and (embedded := self.neck.embed(self.neck.scaler(features))):
            return embedded.embedding
        return self.class_head.hidden(self.neck.class_inputs(features))[0]


@dataclass(frozen=True, eq=False)
class Bank:
    """The training images in one representation."""

    points: Tensor
    labels: Tensor
    scaler: Scaler


def max_softmax(inputs: BaselineInputs) -> Baseline:
    def score(features: Tensor) -> Tensor:
        logits = inputs.logits(features).sort(descending=True).values
        return (logits[:, 1:].logsumexp(1) - logits[:, 0]).clamp(min=-1e9)  # as log odds, which do not tie

    return Baseline(score, has_probabilities=True)


def max_logit(inputs: BaselineInputs) -> Baseline:
    return Baseline(lambda features: -inputs.logits(features).amax(1), has_probabilities=True)


def reconstruction(inputs: BaselineInputs) -> Baseline:
    def squared_error(pixels: Tensor) -> Tensor:
        return (inputs.encoder.reconstruct(pixels).float() - pixels).square().mean((1, 2, 3))

    return Baseline(squared_error, reads_pixels=True)


def mahalanobis(bank: Bank) -> Baseline:
    """On the standardised points."""
    return _mahalanobis(bank, bank.scaler)


def normalised_mahalanobis(bank: Bank) -> Baseline:
    """On the points' directions."""
    return _mahalanobis(bank, F.normalize)


def _mahalanobis(bank: Bank, transform: Callable[[Tensor], Tensor]) -> Baseline:
    """To the nearest class mean, under one covariance shrunk by 1% of its mean variance (Lee et al., 2018)."""
    points, (present, labels) = transform(bank.points), bank.labels.unique(return_inverse=True)
    means = torch.stack([points[labels == k].mean(0) for k in range(len(present))])
    points -= means[labels]
    covariance = (points.T @ points / len(points)).cpu().double()
    covariance.diagonal().add_(0.01 * covariance.diagonal().mean() + 1e-12)
    whitening = torch.linalg.cholesky(covariance).inverse().T.float().to(points.device)
    centres = means @ whitening
    return Baseline(lambda x: torch.cdist(transform(x) @ whitening, centres).amin(1), whitening.nbytes + centres.nbytes)


def nearest_neighbour(bank: Bank) -> Baseline:
    """Cosine distance on the unscaled points."""
    directions = F.normalize(bank.points)
    return Baseline(lambda x: 1 - (F.normalize(x) @ directions.T).amax(1), directions.nbytes)


def one_class_svm(bank: Bank) -> Baseline:
    """An RBF kernel on the leading principal components."""
    points = bank.scaler(bank.points[:_SVM_IMAGES])
    axes = principal_axes(points, _SVM_AXES)
    machine = OneClassSVM(nu=0.1).fit((points @ axes).cpu().numpy())

    def score(x: Tensor) -> Tensor:
        return torch.from_numpy(-np.log(machine.score_samples((bank.scaler(x) @ axes).cpu().numpy()) + 1e-300))

    return Baseline(score, axes.nbytes + machine.support_vectors_.nbytes)


_DISTANCES = {
    "Mahalanobis": mahalanobis,
    "normalised Mahalanobis": normalised_mahalanobis,
    "nearest neighbour": nearest_neighbour,
    "one-class SVM": one_class_svm,
}
BASELINE_NAMES = ("max softmax", "max logit", "reconstruction", *_DISTANCES)


def baselines(inputs: BaselineInputs) -> dict[str, Callable[[], Baseline]]:
    """What fits each, by its name."""
    found = {"max softmax": partial(max_softmax, inputs), "max logit": partial(max_logit, inputs)}
    for suffix, represent in _representations(inputs).items():
        found |= {name + suffix: partial(_fit_distance, fit, represent, inputs) for name, fit in _DISTANCES.items()}
    if inputs.encoder.can_reconstruct:
        found["reconstruction"] = partial(reconstruction, inputs)
    return dict(found)


def _representations(inputs: BaselineInputs) -> dict[str, Callable[[Tensor], Tensor]]:
    """By what follows a baseline's name. No one of them is best on every kind of unknown."""
    encoder = inputs.encoder
    if not encoder.is_ready_made:
        return {"": inputs.embedding, ", raw features": lambda x: x}
    if (width := next(iter(encoder.views.values()))) < encoder.width:
        return {"": lambda x: x, ", last layer": lambda x: x[:, :width]}
    return {"": lambda x: x}


def _fit_distance(
    fit: Callable[[Bank], Baseline], represent: Callable[[Tensor], Tensor], inputs: BaselineInputs
) -> Baseline:
    points = represent(inputs.bank)
    baseline = fit(Bank(points, inputs.labels, Scaler.fit(points, share_unit=inputs.encoder.features_share_unit)))
    return replace(baseline, score=lambda features: baseline.score(represent(features)))
