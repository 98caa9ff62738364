"""The usual scores for "unknown", on the same features as the heads."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.svm import OneClassSVM
from torch import Tensor

from pyroset.encoders.convolutional import Autoencoder
from pyroset.model.novelty import principal_axes
from pyroset.predictive.posterior import Posterior
from pyroset.training.recipes.robust import Prepared

BANK = 10_000  # training images behind Mahalanobis and nearest neighbours
_SVM_ROWS, _SVM_AXES = 3000, 128


@dataclass(frozen=True, eq=False)
class Baseline:
    score: Callable[[Tensor, Tensor], Tensor]
    """(the rows that the encoder read, its features) to [N]."""
    size: int
    """Bytes, besides the encoder and the MAP class head that every baseline classifies with."""


@dataclass(frozen=True, eq=False)
class Material:
    prepared: Prepared
    head: Posterior
    bank: Tensor
    """The encoder's features of training images, in random order."""
    labels: Tensor


def max_softmax(material: Material) -> Baseline:
    def score(_: Tensor, features: Tensor) -> Tensor:
        logits = material.head(material.prepared.class_inputs(features))[0].sort(descending=True).values
        return (logits[:, 1:].logsumexp(1) - logits[:, 0]).clamp(min=-1e9)  # as log odds, which do not tie

    return Baseline(score, 0)


def max_logit(material: Material) -> Baseline:
    return Baseline(lambda _, features: -material.head(material.prepared.class_inputs(features))[0].amax(1), 0)


def mahalanobis(material: Material) -> Baseline:
    """To the nearest class mean, under one covariance shrunk by 1% of its mean variance (Lee et al., 2018)."""
    scaler = material.prepared.scaler
    points, (present, labels) = scaler(material.bank), material.labels.unique(return_inverse=True)
    means = torch.stack([points[labels == k].mean(0) for k in range(len(present))])
    points -= means[labels]
    covariance = (points.T @ points / len(points)).cpu().double()
    covariance.diagonal().add_(0.01 * covariance.diagonal().mean() + 1e-9)
    whiten = torch.linalg.cholesky(covariance).inverse().T.float().to(points.device)
    centres = means @ whiten
    return Baseline(lambda _, x: torch.cdist(scaler(x) @ whiten, centres).amin(1), whiten.nbytes + centres.nbytes)


def nearest_neighbour(material: Material) -> Baseline:
    """Cosine distance on the unscaled features."""
    bank = F.normalize(material.bank)
    return Baseline(lambda _, features: 1 - (F.normalize(features) @ bank.T).amax(1), bank.nbytes)


def reconstruction(material: Material) -> Baseline | None:
    if not isinstance(encoder := material.prepared.encoder, Autoencoder):
        return None
    return Baseline(lambda pixels, _: (encoder.reconstruct(pixels).float() - pixels).square().mean((1, 2, 3)), 0)


def one_class_svm(material: Material) -> Baseline:
    """An RBF kernel on the leading principal components."""
    scaler = material.prepared.scaler
    points = scaler(material.bank[:_SVM_ROWS]).cpu()
    axes = principal_axes(points, _SVM_AXES)
    machine = OneClassSVM(nu=0.1).fit((points @ axes).numpy())

    def score(_: Tensor, features: Tensor) -> Tensor:
        return torch.from_numpy(-np.log(machine.score_samples((scaler(features).cpu() @ axes).numpy()) + 1e-300))

    return Baseline(score, axes.nbytes + machine.support_vectors_.nbytes)


BASELINES: dict[str, Callable[[Material], Baseline | None]] = {
    "max softmax": max_softmax,
    "max logit": max_logit,
    "Mahalanobis": mahalanobis,
    "nearest neighbour": nearest_neighbour,
    "reconstruction": reconstruction,
    "one-class SVM": one_class_svm,
}
