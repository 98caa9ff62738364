"""What the robust recipe's set head reads: a few signs that an image is unknown, any one of which suffices."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.predictive.posterior import Posterior

SIGNS = {  # and what the report says of an image that each one rejects
    "embedding distance": "It fits no class, judged by what the model learnt to tell the classes apart.",
    "embedding neighbour": "No training image is near it, judged in the same way.",
    "feature distance": "It lies far outside every class, judged by the encoder's output.",
    "feature neighbour": "No training image looks like it, judged by the encoder's output.",
    "weak class logit": "It shows little of what marks any one class.",
    "like the negatives": "It leans towards the images labelled unknown more than known images do.",
}
# In spreads. The feature distance is weak until far out, and a user's own labels speak first.
HEAD_START = {"feature distance": -1.0, "like the negatives": 1.0}
SET_INPUTS = 32
# Among few features nearly every point has a twin, and the odd one without would outscore any far unknown.
_LEAST_SPREAD = {"embedding neighbour": 0.3, "feature neighbour": 0.2}


def principal_axes(points: Tensor, count: int) -> Tensor:
    """[width, count at most], about the origin."""
    return torch.svd_lowrank(points.cpu(), min(count, *points.shape))[2].contiguous().to(points.device)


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
        axes = principal_axes(directions, width)
        return cls(axes, (directions @ axes).T.contiguous())

    def forward(self, features: Tensor) -> Tensor:
        cosine = (features @ self.axes @ self.bank).amax(1) / features.norm(dim=1).clamp(min=1e-12)
        return (1.01 - cosine).log()  # the 0.01 keeps rounding out of the logarithm


class Space(nn.Module):
    """Where the known images lie in one representation: each class's shape, and a bank of examples."""

    def __init__(self, shapes: Ellipsoids, neighbours: Neighbours) -> None:
        super().__init__()
        self.shapes, self.neighbours = shapes, neighbours

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], name: str) -> Self:
        return cls(
            Ellipsoids(tensors[f"{name}.shapes.whiten"], tensors[f"{name}.shapes.centre"]),
            Neighbours(tensors[f"{name}.neighbours.axes"], tensors[f"{name}.neighbours.bank"]),
        )


class Evidence(nn.Module):
    """Deterministic, so that the two heads stay independent given the features.

    `embedder` is a network that tells the known classes from each other and from negatives. Its first
    outputs are the known classes, and its last is the labelled negatives. `basis` holds the standardised
    features' principal axes. `names` is the part of `SIGNS` in use.
    """

    basis: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(self, names: list[str], embedder: Posterior, embedding: Space, features: Space, basis: Tensor) -> None:
        super().__init__()
        self.names, self.embedder, self.embedding, self.features = names, embedder, embedding, features
        self.register_buffer("basis", basis)
        self.register_buffer("centre", basis.new_zeros(len(names)))
        self.register_buffer("spread", basis.new_ones(len(names)))

    def forward(self, features: Tensor, scaled: Tensor) -> tuple[Tensor, Tensor]:
        """What the class head reads, and the signs [N, E]."""
        trunk, embedding, logits = embed(self.embedder, scaled)
        best = logits[:, : len(self.embedding.shapes.centre)].amax(1)
        values = (
            (self.embedding.shapes(embedding) + 1e-3).log(),  # long-tailed among known images
            self.embedding.neighbours(embedding),
            self.features.shapes(scaled @ self.basis),  # no logarithm: it alone must grow away from the data
            self.features.neighbours(features),
            -best,
            logits[:, -1] - best,
        )
        signs = dict(zip(SIGNS, values, strict=True))
        return trunk, self.scale(torch.stack([signs[name] for name in self.names], 1))

    def fit_scale(self, known: Tensor) -> None:
        """Give held-out known images' raw signs their head start as median, and a standard normal's upper tail."""
        median, tail = known.quantile(0.5, 0), known.topk(len(known) // 10, 0).values.mean(0)
        least = known.new_tensor([_LEAST_SPREAD.get(name, 0.05) for name in self.names])
        self.spread = ((tail - median) / 1.755).maximum(least)  # 1.755 is the mean of a standard normal's top tenth
        self.centre = median - self.spread * known.new_tensor([HEAD_START.get(name, 0.0) for name in self.names])

    def scale(self, signs: Tensor) -> Tensor:
        return (signs - self.centre) / self.spread

    @staticmethod
    def combine(signs: Tensor) -> Tensor:
        """A soft maximum, tamed far out. It and a constant are repeated, so that dropout has inputs to drop.

        The set head has no hidden layer, so each of its draws is monotone in every sign.
        """
        score = 3 * torch.asinh((signs.logsumexp(1, keepdim=True) - 3) / 3)
        return F.pad(score.expand(-1, SET_INPUTS // 2), (0, SET_INPUTS // 2), value=1.0)

    @property
    def floats_per_row(self) -> int:
        shapes, bank = self.embedding.shapes.centre, self.embedding.neighbours.bank
        return self.embedder.floats_per_row + bank.shape[1] + 2 * shapes.numel()

    def spec(self) -> dict[str, Any]:
        return {"names": self.names, "embedder": self.embedder.spec()}

    @classmethod
    def from_spec(cls, spec: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        layers = {name.removeprefix("embedder."): tensor for name, tensor in tensors.items()}
        embedding, features = (Space.from_tensors(tensors, name) for name in ("embedding", "features"))
        embedder = Posterior.from_spec(spec["embedder"], layers)
        evidence = cls(spec["names"], embedder, embedding, features, tensors["basis"])
        evidence.centre, evidence.spread = tensors["centre"], tensors["spread"]
        return evidence


def embed(embedder: Posterior, scaled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The trunk's output, the direction of the last hidden layer before its ReLU, and the logits."""
    *layers, last_hidden, output = embedder.layers
    trunk = scaled[None]
    for layer in layers:
        trunk = layer(trunk).relu_()
    hidden = last_hidden(trunk)
    return trunk[0], F.normalize(hidden[0]), output(hidden.relu())[0]
