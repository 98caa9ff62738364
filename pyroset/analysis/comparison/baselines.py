"""The usual scores for "unknown", on the same features as the heads."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.svm import OneClassSVM
from torch import Tensor

from pyroset.encoders.base import Encoder
from pyroset.model.neck import Neck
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


def max_softmax(inputs: BaselineInputs) -> Baseline:
    def score(features: Tensor) -> Tensor:
        logits = inputs.logits(features).sort(descending=True).values
        return (logits[:, 1:].logsumexp(1) - logits[:, 0]).clamp(min=-1e9)  # as log odds, which do not tie

    return Baseline(score, has_probabilities=True)


def max_logit(inputs: BaselineInputs) -> Baseline:
    return Baseline(lambda features: -inputs.logits(features).amax(1), has_probabilities=True)


def mahalanobis(inputs: BaselineInputs) -> Baseline:
    """On the standardised features."""
    return _mahalanobis(inputs, inputs.neck.scaler)


def normalised_mahalanobis(inputs: BaselineInputs) -> Baseline:
    """On the features' directions."""
    return _mahalanobis(inputs, F.normalize)


def _mahalanobis(inputs: BaselineInputs, transform: Callable[[Tensor], Tensor]) -> Baseline:
    """To the nearest class mean, under one covariance shrunk by 1% of its mean variance (Lee et al., 2018)."""
    points, (present, labels) = transform(inputs.bank), inputs.labels.unique(return_inverse=True)
    means = torch.stack([points[labels == k].mean(0) for k in range(len(present))])
    points -= means[labels]
    covariance = (points.T @ points / len(points)).cpu().double()
    covariance.diagonal().add_(0.01 * covariance.diagonal().mean() + 1e-12)
    whitening = torch.linalg.cholesky(covariance).inverse().T.float().to(points.device)
    centres = means @ whitening
    return Baseline(lambda x: torch.cdist(transform(x) @ whitening, centres).amin(1), whitening.nbytes + centres.nbytes)


def nearest_neighbour(inputs: BaselineInputs) -> Baseline:
    """Cosine distance on the unscaled features."""
    bank = F.normalize(inputs.bank)
    return Baseline(lambda features: 1 - (F.normalize(features) @ bank.T).amax(1), bank.nbytes)


def reconstruction(inputs: BaselineInputs) -> Baseline | None:
    def squared_error(pixels: Tensor) -> Tensor:
        return (inputs.encoder.reconstruct(pixels).float() - pixels).square().mean((1, 2, 3))

    return Baseline(squared_error, reads_pixels=True) if inputs.encoder.can_reconstruct else None


def one_class_svm(inputs: BaselineInputs) -> Baseline:
    """An RBF kernel on the leading principal components."""
    scaler = inputs.neck.scaler
    points = scaler(inputs.bank[:_SVM_IMAGES]).cpu()
    axes = principal_axes(points, _SVM_AXES)
    machine = OneClassSVM(nu=0.1).fit((points @ axes).numpy())

    def score(features: Tensor) -> Tensor:
        return torch.from_numpy(-np.log(machine.score_samples((scaler(features).cpu() @ axes).numpy()) + 1e-300))

    return Baseline(score, axes.nbytes + machine.support_vectors_.nbytes)


BASELINES: dict[str, Callable[[BaselineInputs], Baseline | None]] = {
    "max softmax": max_softmax,
    "max logit": max_logit,
    "Mahalanobis": mahalanobis,
    "normalised Mahalanobis": normalised_mahalanobis,
    "nearest neighbour": nearest_neighbour,
    "reconstruction": reconstruction,
    "one-class SVM": one_class_svm,
}
