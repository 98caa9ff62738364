"""What the robust recipe's set head reads: a few signs that an image is unknown, any one of which suffices."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.posterior import Posterior

SIGNS = ("embedding distance", "feature distance", "neighbour distance", "weak class logit", "like the negatives")
SET_INPUTS = 32
HANDICAP = 1.0  # in spreads, on the three middle signs: they are the weaker alone, and back the first up


class Ellipsoids(nn.Module):
    """The Mahalanobis distance to the nearest class, each with its own covariance, over the root of the width."""

    whiten: Tensor  # [classes, width, width]
    centre: Tensor  # [classes, width], whitened

    def __init__(self, whiten: Tensor, centre: Tensor) -> None:
        super().__init__()
        self.register_buffer("whiten", whiten)
        self.register_buffer("centre", centre)

    @classmethod
    def fit(cls, points: Tensor, labels: Tensor, classes: int) -> Self:
        device, width = points.device, points.shape[1]
        groups = (
            points.cpu().double()[labels.cpu().argsort(stable=True)].split(labels.bincount(minlength=classes).tolist())
        )
        scatters = [(group - group.mean(0)).T @ (group - group.mean(0)) for group in groups]
        pooled = torch.stack(scatters).sum(0) / len(points)
        ridge = (0.01 * pooled.trace() / width + 1e-8) * torch.eye(width)
        whiten, centre = [], []
        for group, scatter in zip(groups, scatters, strict=True):
            own = 0.9 * len(group) / (len(group) + width)  # a small class borrows the others' shape
            factor = torch.linalg.cholesky(own * scatter / len(group) + (1 - own) * pooled + ridge)
            whiten.append(factor.inverse().T)
            centre.append(group.mean(0) @ whiten[-1])
        return cls(torch.stack(whiten).float().to(device), torch.stack(centre).float().to(device))

    def forward(self, points: Tensor) -> Tensor:
        white = torch.baddbmm(-self.centre[:, None], points.expand(len(self.whiten), -1, -1), self.whiten)
        return white.norm(dim=2).amin(0) / points.shape[1] ** 0.5


class Neighbours(nn.Module):
    """The log cosine distance to the nearest of a bank of training images, along the bank's principal axes.

    It ignores contrast, so it sees faint, sparse images, which lie near every class's mean.
    """

    axes: Tensor  # [features, width]
    bank: Tensor  # [width, images]

    def __init__(self, axes: Tensor, bank: Tensor) -> None:
        super().__init__()
        self.register_buffer("axes", axes)
        self.register_buffer("bank", bank)

    @classmethod
    def fit(cls, features: Tensor, width: int) -> Self:
        directions = F.normalize(features)
        axes = torch.svd_lowrank(directions.cpu(), min(width, *features.shape))[2].contiguous().to(features.device)
        return cls(axes, (directions @ axes).T.contiguous())

    def forward(self, features: Tensor) -> Tensor:
        cosine = (features @ self.axes @ self.bank).amax(1) / features.norm(dim=1).clamp(min=1e-12)
        return (1.01 - cosine).log()  # the 0.01 keeps rounding out of the logarithm


class Evidence(nn.Module):
    """Deterministic, so that the two heads stay independent given the features.

    `embedder` is a network that tells the known classes from each other and from negatives. Its first
    outputs are the known classes, and its last is the labelled negatives. `basis` holds the features'
    principal axes. `names` is the part of `SIGNS` in use.
    """

    basis: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(
        self,
        names: list[str],
        embedder: Posterior,
        embedded: Ellipsoids,
        projected: Ellipsoids,
        neighbours: Neighbours,
        **buffers: Tensor,
    ) -> None:
        super().__init__()
        self.names, self.embedder, self.embedded, self.projected = names, embedder, embedded, projected
        self.neighbours = neighbours
        for name in ("basis", "centre", "spread"):
            self.register_buffer(name, buffers[name])

    def forward(self, features: Tensor, scaled: Tensor) -> tuple[Tensor, Tensor]:
        """What the class head reads, and the signs [N, E].

        Each sign is scaled so that held-out known images have median 0 and a standard normal's upper spread.
        """
        trunk, embedding, logits = embed(self.embedder, scaled)
        best = logits[:, : len(self.embedded.centre)].amax(1)
        # The first is long-tailed among known images, so it gets a logarithm. The second must grow without bound.
        distances = (
            (self.embedded(embedding) + 1e-3).log(),
            self.projected(scaled @ self.basis),
            self.neighbours(features),
        )
        signs = dict(zip(SIGNS, (*distances, -best, logits[:, -1] - best), strict=True))
        return trunk, (torch.stack([signs[name] for name in self.names], 1) - self.centre) / self.spread

    @staticmethod
    def combine(surprise: Tensor) -> Tensor:
        """A soft maximum, tamed far out. It and a constant are repeated, so that dropout has inputs to drop.

        The set head has no hidden layer, so each of its draws is monotone in every sign.
        """
        weighted = surprise.clone()
        weighted[:, 1:4] -= HANDICAP
        score = 3 * torch.asinh((weighted.logsumexp(1, keepdim=True) - 3) / 3)
        return F.pad(score.expand(-1, SET_INPUTS // 2), (0, SET_INPUTS // 2), value=1.0)

    @property
    def floats_per_row(self) -> int:
        return self.embedder.floats_per_row + self.neighbours.bank.shape[1] + 2 * self.embedded.centre.numel()

    def spec(self) -> dict[str, Any]:
        return {"names": self.names, "embedder": self.embedder.spec()}

    @classmethod
    def from_spec(cls, spec: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        layers = {name.removeprefix("embedder."): tensor for name, tensor in tensors.items()}
        embedded, projected = (
            Ellipsoids(tensors[f"{x}.whiten"], tensors[f"{x}.centre"]) for x in ("embedded", "projected")
        )
        embedder = Posterior.from_spec(spec["embedder"], layers)
        neighbours = Neighbours(tensors["neighbours.axes"], tensors["neighbours.bank"])
        return cls(spec["names"], embedder, embedded, projected, neighbours, **tensors)


def embed(embedder: Posterior, scaled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The trunk's output, the direction of the last hidden layer before its ReLU, and the logits."""
    *layers, last_hidden, output = embedder.layers
    trunk = scaled[None]
    for layer in layers:
        trunk = layer(trunk).relu_()
    hidden = last_hidden(trunk)
    return trunk[0], F.normalize(hidden[0]), output(hidden.relu())[0]
