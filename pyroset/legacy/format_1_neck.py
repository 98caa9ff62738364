"""The neck of the robust recipe in format 1. Its constants are not in the file, so those models rely on them."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.encoders.scaler import Scaler
from pyroset.model.neck import HeadInputs, Neck, embed, tensors_under
from pyroset.model.scores.base import MEANINGS
from pyroset.predictive.posterior import Posterior

MEANINGS |= {
    "embedding distance": "It fits no class, judged by what the model learnt to tell the classes apart.",
    "embedding neighbour": "No training image is near it, judged in the same way.",
    "feature distance": "It lies far outside every class, judged by the encoder's output.",
    "feature neighbour": "No training image looks like it, judged by the encoder's output.",
    "weak class logit": "It shows little of what marks any one class.",
}
_REPEATS = 16  # of the pooled score and of a constant, which are the set head's inputs


class _Space(nn.Module):
    whitening: Tensor  # [K, width, width]
    whitened_means: Tensor  # [K, width]
    axes: Tensor  # [width, axes]
    bank: Tensor  # [axes, images]

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        for name in _Space.__annotations__:
            self.register_buffer(name, tensors[name])

    def mahalanobis(self, points: Tensor) -> Tensor:
        """To the nearest class, each with its own covariance, over the root of the width."""
        for_each_class = points.expand(len(self.whitening), -1, -1)
        offsets = torch.baddbmm(-self.whitened_means[:, None], for_each_class, self.whitening)  # [K, N, width]
        return offsets.norm(dim=2).amin(0) / points.shape[1] ** 0.5

    def neighbour(self, points: Tensor) -> Tensor:
        """The log cosine distance to the nearest of the bank."""
        cosine = (points @ self.axes @ self.bank).amax(1) / points.norm(dim=1).clamp(min=1e-12)
        return (1.01 - cosine).log()


class PooledScores(Neck):
    """A fixed log-sum-exp of the scores, which the set head only rescales."""

    kind = "pooled scores"

    principal_axes: Tensor  # [D, axes], of the standardised features
    embedder: Posterior

    def __init__(self, spec: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        super().__init__(Scaler(**tensors_under("scaler", tensors)))
        self.score_names = spec["score_names"]
        self.embedder = Posterior.from_spec(spec["embedder"], tensors_under("embedder", tensors))
        self.embedding_space = _Space(tensors_under("embedding_space", tensors))
        self.feature_space = _Space(tensors_under("feature_space", tensors))
        for name in ("principal_axes", "score_centre", "score_scale"):
            self.register_buffer(name, tensors[name])

    def forward(self, features: Tensor) -> HeadInputs:
        scaled = self.scaler(features)
        trunk, embedding, logits = embed(self.embedder, scaled)
        top_class_logit = logits[:, : len(self.embedding_space.whitened_means)].amax(1)
        raw = {
            "embedding distance": (self.embedding_space.mahalanobis(embedding) + 1e-3).log(),
            "embedding neighbour": self.embedding_space.neighbour(embedding),
            "feature distance": self.feature_space.mahalanobis(scaled @ self.principal_axes),
            "feature neighbour": self.feature_space.neighbour(features),
            "weak class logit": -top_class_logit,
            "like the negatives": logits[:, -1] - top_class_logit,
        }
        scores = (torch.stack([raw[name] for name in self.score_names], 1) - self.score_centre) / self.score_scale
        pooled = 3 * torch.asinh((scores.logsumexp(1) - 3) / 3)
        return HeadInputs(trunk, F.pad(pooled[:, None].expand(-1, _REPEATS), (0, _REPEATS), value=1.0), scores)

    @property
    def floats_per_image(self) -> int:
        space = self.embedding_space
        return self.embedder.floats_per_image + space.bank.shape[1] + 2 * space.whitened_means.numel()

    def spec(self) -> dict[str, Any]:
        return {"kind": self.kind, "score_names": self.score_names, "embedder": self.embedder.spec()}

    @classmethod
    def from_spec(cls, spec: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        return cls(spec, tensors)
