"""The robust recipe's neck: the novelty scores that the set head reads, and the class head's inputs."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.encoders.scaler import Scaler
from pyroset.model import spaces
from pyroset.model.embedder import Embedded, embed
from pyroset.model.neck import HeadInputs, Neck, tensors_under
from pyroset.model.spaces import Neighbours, Space
from pyroset.predictive.posterior import Posterior

EMBEDDING, POSITION = "embedding", "position"
DISTANCE_FROM_MEAN, CLASS_LOGIT, PATCH_SCORE = "distance from the mean", "class logit", "patches: oddest place"
SCORE_MEANINGS = {  # by what follows the view in a score's name; the report says this of an image that scores high
    DISTANCE_FROM_MEAN: "Its features are far from those of the average training image.",
    spaces.MAHALANOBIS: "It differs from the training images in ways that those of one class do not differ.",
    spaces.CLASS_MEAN: "It points away from the mean of every class.",
    spaces.NEIGHBOURS: "No training image is near it.",
    spaces.GAUSSIAN_PROCESS: "It is not much like the training images of any one class.",
    CLASS_LOGIT: "It shows little of what marks any one class.",
    "oddest place": "Some part of it is unlike every part of the training images.",
    spaces.LIKE_THE_NEGATIVES: "It leans towards the images labelled unknown more than known images do.",
}
MIN_ANGLE_WIDTH = 16  # among fewer features, a direction says too little


def view_and_kind(score_name: str) -> tuple[str, str]:
    view, _, kind = score_name.rpartition(": ")
    return view, kind


class NoveltyScores(Neck):
    """Gives each image S scores that rise with "unknown", each named "VIEW: KIND", and standardised on known images.

    `spaces` has a `Space` for each of `representations`. With an embedder, the features themselves are judged by
    their `neighbours` alone. The first score grows without bound away from the data.
    """

    kind = "novelty scores"

    score_centre: Tensor  # [S]
    score_scale: Tensor  # [S]
    feature_weights: Tensor | None
    """[D] Without an embedder, the class head reads the standardised features times these."""

    def __init__(
        self, scaler: Scaler, n_classes: int, views: dict[str, int], embedder: Posterior | None, has_position: bool
    ) -> None:
        super().__init__(scaler, score_names=[])
        self.n_classes, self.views, self.embedder, self.has_position = n_classes, views, embedder, has_position
        self.spaces = nn.ModuleList()
        self.neighbours: Neighbours | None = None
        for name in ("score_centre", "score_scale", "feature_weights"):
            self.register_buffer(name, None)

    def forward(self, features: Tensor) -> HeadInputs:
        scaled = self.scaler(self.without_patch_score(features))
        embedded = self.embed(scaled)
        raw = torch.stack(list(self._raw_scores(features, scaled, embedded).values()), 1)
        scores = (raw - self.score_centre) / self.score_scale
        return HeadInputs(self._class_inputs(scaled, embedded), scores, scores)

    def class_inputs(self, features: Tensor) -> Tensor:
        return self._class_inputs(scaled := self.scaler(self.without_patch_score(features)), self.embed(scaled))

    def class_support(self, features: Tensor) -> Tensor:
        """The mean over the views."""
        scaled = self.scaler(features := self.without_patch_score(features))
        pairs: Any = zip(self.representations(features, scaled, self.embed(scaled)), self.spaces, strict=True)
        return torch.stack([space.class_support(points) for (_, points), space in pairs]).mean(0)

    def is_near_copy(self, features: Tensor) -> Tensor:
        """By the first view. An embedding would draw all of a class together."""
        features = self.without_patch_score(features)
        if self.neighbours is not None:
            return self.neighbours.is_near_copy(features)
        space: Any = self.spaces[0]
        return space.is_near_copy(self.representations(features, self.scaler(features), None)[0][1])

    def raw_scores(self, features: Tensor) -> dict[str, Tensor]:
        """[N] each, before they are standardised."""
        return self._raw_scores(features, scaled := self.scaler(self.without_patch_score(features)), self.embed(scaled))

    def embed(self, scaled: Tensor) -> Embedded | None:
        return None if self.embedder is None else embed(self.embedder, scaled)

    def representations(self, features: Tensor, scaled: Tensor, embedded: Embedded | None) -> list[tuple[str, Tensor]]:
        """By name: the direction of the embedding, or else of each view, and the position of ready-made features."""
        if embedded is not None:
            return [(EMBEDDING, embedded.embedding)]
        views = zip(self.views, features.split(list(self.views.values()), 1), strict=True)
        found = [(name, F.normalize(x)) for name, x in views if x.shape[1] >= MIN_ANGLE_WIDTH]
        return [*found, (POSITION, scaled)] if self.has_position or not found else found

    def _raw_scores(self, inputs: Tensor, scaled: Tensor, embedded: Embedded | None) -> dict[str, Tensor]:
        features, scores = self.without_patch_score(inputs), {DISTANCE_FROM_MEAN: scaled.norm(dim=1)}
        for (view, points), space in zip(self.representations(features, scaled, embedded), self.spaces, strict=True):
            scores |= {f"{view}: {kind}": x for kind, x in space(points, by_angle=points is not scaled).items()}
        if embedded is not None:
            scores[f"{EMBEDDING}: {CLASS_LOGIT}"] = -embedded.logits[:, : self.n_classes].amax(1)
        if self.neighbours is not None:
            scores[f"features: {spaces.NEIGHBOURS}"] = self.neighbours(features)
        if self.reads_patch_score:
            scores[PATCH_SCORE] = inputs[:, -1]
        return scores

    def _class_inputs(self, scaled: Tensor, embedded: Embedded | None) -> Tensor:
        return scaled * self.feature_weights if embedded is None else embedded.trunk  # type: ignore[operator]

    def class_modules(self) -> list[nn.Module]:
        return [self.scaler] if self.embedder is None else [self.scaler, self.embedder]

    @property
    def floats_per_image(self) -> int:
        parts: list[Any] = [*self.spaces, *self.class_modules()[1:]]
        n_neighbours = 0 if self.neighbours is None else self.neighbours.bank.shape[1]
        return 2 * len(self.scaler.mean) + max(n_neighbours, *(part.floats_per_image for part in parts))

    def spec(self) -> dict[str, Any]:
        return super().spec() | {
            "score_names": self.score_names,
            "n_classes": self.n_classes,
            "views": self.views,
            "embedder": None if self.embedder is None else self.embedder.spec(),
            "has_position": self.has_position,
            "n_spaces": len(self.spaces),
        }

    @classmethod
    def from_spec(cls, spec: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        embedder = spec["embedder"] and Posterior.from_spec(spec["embedder"], tensors_under("embedder", tensors))
        scaler = Scaler(**tensors_under("scaler", tensors))
        neck = cls(scaler, spec["n_classes"], spec["views"], embedder, spec["has_position"])
        neck.spaces.extend(Space(**tensors_under(f"spaces.{index}", tensors)) for index in range(spec["n_spaces"]))
        if neighbours := tensors_under("neighbours", tensors):
            neck.neighbours = Neighbours(**neighbours)
        neck.score_names, neck.feature_weights = spec["score_names"], tensors.get("feature_weights")
        neck.reads_patch_score = PATCH_SCORE in neck.score_names
        neck.score_centre, neck.score_scale = tensors["score_centre"], tensors["score_scale"]
        return neck
