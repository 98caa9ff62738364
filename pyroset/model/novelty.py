"""The robust recipe's neck: a few novelty scores, of which any one suffices to make an image unknown."""

from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.encoders.scaler import Scaler
from pyroset.model.distances import ClassMahalanobis, NearestNeighbour
from pyroset.model.neck import HeadInputs, Neck, tensors_under
from pyroset.predictive.posterior import Posterior

LIKE_THE_NEGATIVES = "like the negatives"
SCORE_MEANINGS = {  # what the report says of an image that each score rejects
    "embedding distance": "It fits no class, judged by what the model learnt to tell the classes apart.",
    "embedding neighbour": "No training image is near it, judged in the same way.",
    "feature distance": "It lies far outside every class, judged by the encoder's output.",
    "feature neighbour": "No training image looks like it, judged by the encoder's output.",
    "weak class logit": "It shows little of what marks any one class.",
    LIKE_THE_NEGATIVES: "It leans towards the images labelled unknown more than known images do.",
}
# Added to the standardised scores. The feature distance is weak until far out, and a user's own labels speak first.
SCORE_OFFSETS = {"feature distance": -1.0, LIKE_THE_NEGATIVES: 1.0}
SET_HEAD_WIDTH = 32
# Among few features nearly every point has a twin, and the odd one without would outscore any far unknown.
_MIN_SCALE = {"embedding neighbour": 0.3, "feature neighbour": 0.2}


class FeatureSpace(nn.Module):
    """Where the known images lie in one representation: each class's shape, and a bank of examples."""

    def __init__(self, mahalanobis: ClassMahalanobis, neighbour: NearestNeighbour) -> None:
        super().__init__()
        self.mahalanobis, self.neighbour = mahalanobis, neighbour

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        mahalanobis = ClassMahalanobis(**tensors_under("mahalanobis", tensors))
        return cls(mahalanobis, NearestNeighbour(**tensors_under("neighbour", tensors)))


class Embedded(NamedTuple):
    trunk: Tensor
    """[N, width] The input of the last hidden layer."""
    embedding: Tensor
    """[N, width] The last hidden layer before its ReLU, L2-normalised."""
    logits: Tensor
    """[N, targets] The known classes come first, and the labelled negatives last."""


def embed(embedder: Posterior, scaled: Tensor) -> Embedded:
    """Run the embedder, one network that tells the known classes from each other and from negatives."""
    *layers, last_hidden, output = embedder.layers
    trunk = scaled[None]
    for layer in layers:
        trunk = layer(trunk).relu_()
    hidden = last_hidden(trunk)
    return Embedded(trunk[0], F.normalize(hidden[0]), output(hidden.relu())[0])


class NoveltyScores(Neck):
    """Gives each image S scores that rise with "unknown": those of `SCORE_MEANINGS` that `score_names` lists.

    The constants of `forward` and `set_head_inputs` are not in the model file, so saved models rely on them.
    """

    kind = "novelty scores"

    principal_axes: Tensor  # [D, axes], of the standardised features
    score_centre: Tensor  # [S]
    score_scale: Tensor  # [S]
    feature_weights: Tensor | None
    """[D] With these, the class head reads the weighted standardised features, and without, the embedder's trunk."""

    def __init__(
        self,
        scaler: Scaler,
        score_names: list[str],
        embedder: Posterior,
        embedding_space: FeatureSpace,
        feature_space: FeatureSpace,
        principal_axes: Tensor,
    ) -> None:
        super().__init__(scaler, score_names)
        self.embedder, self.embedding_space, self.feature_space = embedder, embedding_space, feature_space
        self.register_buffer("principal_axes", principal_axes)
        self.register_buffer("score_centre", principal_axes.new_zeros(len(score_names)))
        self.register_buffer("score_scale", principal_axes.new_ones(len(score_names)))
        self.register_buffer("feature_weights", None)

    def forward(self, features: Tensor) -> HeadInputs:
        scaled = self.scaler(features)
        embedded = embed(self.embedder, scaled)
        scores = self.standardise(self.raw_scores(features, scaled, embedded))
        class_inputs = embedded.trunk if self.feature_weights is None else scaled * self.feature_weights
        return HeadInputs(class_inputs, self.set_head_inputs(scores), scores)

    def class_inputs(self, features: Tensor) -> Tensor:
        return self.class_inputs_of_scaled(self.scaler(features))

    def class_inputs_of_scaled(self, scaled: Tensor) -> Tensor:
        return embed(self.embedder, scaled).trunk if self.feature_weights is None else scaled * self.feature_weights

    def raw_scores(self, features: Tensor, scaled: Tensor, embedded: Embedded) -> Tensor:
        """[N, S]"""
        n_classes = len(self.embedding_space.mahalanobis.whitened_means)
        top_class_logit = embedded.logits[:, :n_classes].amax(1)
        scores = {
            # The logarithm, because this one is long-tailed among known images.
            "embedding distance": (self.embedding_space.mahalanobis(embedded.embedding) + 1e-3).log(),
            "embedding neighbour": self.embedding_space.neighbour(embedded.embedding),
            # No logarithm: this one alone must grow without bound away from the data.
            "feature distance": self.feature_space.mahalanobis(scaled @ self.principal_axes),
            "feature neighbour": self.feature_space.neighbour(features),
            "weak class logit": -top_class_logit,
            LIKE_THE_NEGATIVES: embedded.logits[:, -1] - top_class_logit,
        }
        return torch.stack([scores[name] for name in self.score_names], 1)

    def fit_standardisation(self, known: Tensor) -> None:
        """Give held-out known images' raw scores [N, S] their offset as median, and a standard normal's upper tail."""
        median, tail = known.quantile(0.5, 0), known.topk(len(known) // 10, 0).values.mean(0)
        least = known.new_tensor([_MIN_SCALE.get(name, 0.05) for name in self.score_names])
        offsets = known.new_tensor([SCORE_OFFSETS.get(name, 0.0) for name in self.score_names])
        self.score_scale = ((tail - median) / 1.755).maximum(least)  # the mean of a standard normal's top tenth
        self.score_centre = median - self.score_scale * offsets

    def standardise(self, raw_scores: Tensor) -> Tensor:
        return (raw_scores - self.score_centre) / self.score_scale

    @staticmethod
    def pool(scores: Tensor) -> Tensor:
        """Log-sum-exp of the standardised scores [N, S], compressed by asinh, to [N]."""
        return 3 * torch.asinh((scores.logsumexp(1) - 3) / 3)

    @classmethod
    def set_head_inputs(cls, scores: Tensor) -> Tensor:
        """[N, SET_HEAD_WIDTH] The pooled score and a constant, each repeated so that dropout has inputs to drop.

        The set head has no hidden layer, so each of its draws is monotone in every score.
        """
        repeats = SET_HEAD_WIDTH // 2
        return F.pad(cls.pool(scores)[:, None].expand(-1, repeats), (0, repeats), value=1.0)

    def class_modules(self) -> list[nn.Module]:
        return [self.scaler, self.embedder] if self.feature_weights is None else [self.scaler]

    @property
    def floats_per_image(self) -> int:
        space = self.embedding_space
        n_bank, n_offsets = space.neighbour.bank.shape[1], space.mahalanobis.whitened_means.numel()
        return self.embedder.floats_per_image + n_bank + 2 * n_offsets

    def spec(self) -> dict[str, Any]:
        return super().spec() | {"score_names": self.score_names, "embedder": self.embedder.spec()}

    @classmethod
    def from_spec(cls, spec: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        neck = cls(
            Scaler(**tensors_under("scaler", tensors)),
            spec["score_names"],
            Posterior.from_spec(spec["embedder"], tensors_under("embedder", tensors)),
            FeatureSpace.from_tensors(tensors_under("embedding_space", tensors)),
            FeatureSpace.from_tensors(tensors_under("feature_space", tensors)),
            tensors["principal_axes"],
        )
        neck.score_centre, neck.score_scale = tensors["score_centre"], tensors["score_scale"]
        neck.feature_weights = tensors.get("feature_weights")
        return neck
