"""The neck: all that is deterministic between the encoder and the two heads."""

from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.encoders.scaler import Scaler
from pyroset.model.allowances import Allowances
from pyroset.model.described import Described
from pyroset.model.scores.base import KINDS, Score, view_and_kind
from pyroset.model.scores.class_family import ClassFamily
from pyroset.model.scores.features import MIN_ANGLE_WIDTH, Features, Space
from pyroset.model.scores.like_the_pool import LikeThePool
from pyroset.model.scores.neighbours import PlainNeighbour
from pyroset.model.scores.plain import OddestPlace
from pyroset.model.seen import is_near_copy
from pyroset.predictive.posterior import Posterior

ALL_VIEWS, POSITION, PATCH_SCORE = "all views", "position", f"patches: {OddestPlace.name}"
POOL_SCORE = f"{ALL_VIEWS}: {LikeThePool.name}"
_TENSORS = ("score_centre", "score_scale", "feature_weights", "space_weights")


class HeadInputs(NamedTuple):
    class_head: Tensor
    """[N, width], and then any prior logits from descriptions."""
    set_head: Tensor
    """[N, width]"""
    novelty_scores: Tensor
    """[N, S] The scores behind `set_head`, in the order of `Neck.score_names`."""


class Embedded(NamedTuple):
    trunk: Tensor
    """[N, width] The input of the last hidden layer."""
    embedding: Tensor
    """[N, width] The last hidden layer before its ReLU, L2-normalised."""
    logits: Tensor
    """[N, targets] The known classes come first, and the labelled negatives last."""


def embed(embedder: Posterior, scaled: Tensor) -> Embedded:
    """The embedder is one small network that tells the known classes from each other and from negatives."""
    *layers, last_hidden, output = embedder.layers
    trunk = scaled[None]
    for layer in layers:
        trunk = layer(trunk).relu_()
    hidden = last_hidden(trunk)
    return Embedded(trunk[0], F.normalize(hidden[0]), output(hidden.relu())[0])


class Neck(nn.Module):
    """It has no uncertain weights, so the two heads stay independent given the features.

    The set head reads its novelty scores, standardised on known images. With none, as in the paper, both heads read
    the standardised features.
    """

    kind = "scores"
    score_centre: Tensor  # [S]
    score_scale: Tensor  # [S]
    feature_weights: Tensor | None
    """[D] In a model of format 2, the class head reads the standardised features times these."""
    space_weights: Tensor | None
    """[V] How much each space counts where they are `joined`."""

    def __init__(
        self,
        scaler: Scaler,
        views: dict[str, int] | None = None,
        embedder: Posterior | None = None,
        has_position: bool = False,
    ) -> None:
        """`views` are the encoder's. `spaces` gets a `Space` for each of `points_by_view`."""
        super().__init__()
        self.scaler, self.views, self.embedder, self.has_position = scaler, views or {}, embedder, has_position
        self.spaces: Any = nn.ModuleList()
        self.scores: Any = nn.ModuleList()
        self.score_names, self.score_inputs = list[str](), list[int | str]()
        self.allowances: Allowances | None = None
        self.described: Described | None = None
        for name in _TENSORS:
            self.register_buffer(name, None)

    def add(self, view: str, score: Score | None, reads: int | str) -> None:
        """It `reads` one of `spaces` or all "joined", the features "scaled" or "raw", "logits", or "patches"."""
        if score is not None:
            self.scores.append(score)
            self.score_names.append(f"{view}: {score.name}".removeprefix(": "))
            self.score_inputs.append(reads)

    @property
    def reads_patch_score(self) -> bool:
        """If so, it takes that as one more column after the features."""
        return "patches" in self.score_inputs

    @property
    def has_learnt_pool(self) -> bool:
        return POOL_SCORE in self.score_names

    def forward(self, features: Tensor) -> HeadInputs:
        """From the encoder's features [N, D]."""
        scaled, embedded, views = self._stages(features)
        if not self.score_names:
            return HeadInputs(scaled, scaled, scaled[:, :0])
        scores = (self._raw_scores(features, scaled, embedded, views) - self.score_centre) / self.score_scale
        if self.allowances is not None:
            scores = scores - self.allowances(self._support(views))
        inputs = self._class_inputs(scaled, embedded, views)
        if self.described is not None:
            inputs = torch.cat([inputs, self.described(views[self.described.space].points)], 1)
        return HeadInputs(inputs, scores, scores)

    @property
    def text_vectors(self) -> dict[str, Tensor]:
        return {} if self.described is None else self.described.by_text()

    def class_inputs(self, features: Tensor) -> Tensor:
        """What the class head's weights read, without the work that only the set head needs."""
        return self._class_inputs(*self._stages(features))

    def raw_scores(self, features: Tensor) -> Tensor:
        """[N, S] before they are standardised."""
        return self._raw_scores(features, *self._stages(features))

    def class_support(self, features: Tensor) -> Tensor:
        """[N, K] How far each class trails the likeliest: 0 or less."""
        return self._support(self.in_spaces(features))

    def in_spaces(self, features: Tensor) -> list[Features]:
        return self._stages(features)[2]

    def is_near_copy(self, features: Tensor) -> Tensor:
        """[N] Of a training image, if it keeps some. An embedding would draw all of a class together."""
        if "raw" in self.score_inputs:
            plain = self.scores[self.score_inputs.index("raw")]
            return is_near_copy(F.normalize(self.without_patch_score(features)) @ plain.axes, plain.bank.T)
        if not self.spaces:
            return torch.zeros(len(features), dtype=torch.bool)
        first = self._in_spaces(features, self.scaled(features), None)[0]
        return is_near_copy(first.whitened[:, :-1], first.space.bank[:, :-1])

    def without_patch_score(self, features: Tensor) -> Tensor:
        return features[:, : len(self.scaler.mean)] if self.reads_patch_score else features

    def scaled(self, features: Tensor) -> Tensor:
        return self.scaler(self.without_patch_score(features))

    def embed(self, scaled: Tensor) -> Embedded | None:
        return None if self.embedder is None else embed(self.embedder, scaled)

    def points_by_view(self, features: Tensor, scaled: Tensor, embedded: Embedded | None) -> list[tuple[str, Tensor]]:
        """The direction of the embedding, or else of each view, and the position of ready-made features."""
        if embedded is not None:
            return [("embedding", embedded.embedding)]
        views = zip(self.views, self.without_patch_score(features).split(list(self.views.values()), 1), strict=True)
        found = [(name, F.normalize(x)) for name, x in views if x.shape[1] >= MIN_ANGLE_WIDTH]
        return [*found, (POSITION, scaled)] if self.has_position or not found else found

    def joined(self, views: list[Features]) -> Features:
        """Their coordinates along the axes of each space, side by side."""
        assert self.space_weights is not None
        return Features(torch.cat([x.whitened[:, :-1] * w for x, w in zip(views, self.space_weights, strict=True)], 1))

    def joined_bank(self) -> Tensor:
        """[M, D] The banks' images, as `joined` gives them."""
        return self.joined([space.features_of_bank(space.bank) for space in self.spaces]).points

    def _stages(self, features: Tensor) -> tuple[Tensor, Embedded | None, list[Features]]:
        """What both heads start from: the standardised features, any embedding, and each view in its space."""
        embedded = self.embed(scaled := self.scaled(features))
        return scaled, embedded, self._in_spaces(features, scaled, embedded) if self.spaces else []

    def _in_spaces(self, features: Tensor, scaled: Tensor, embedded: Embedded | None) -> list[Features]:
        views = self.points_by_view(features, scaled, embedded)
        return [Features(points, space) for (_, points), space in zip(views, self.spaces, strict=True)]

    def _raw_scores(self, features: Tensor, scaled: Tensor, embedded: Embedded | None, views: list[Features]) -> Tensor:
        plain = {"scaled": scaled, "raw": self.without_patch_score(features), "patches": features[:, -1:]}
        if embedded is not None:
            plain["logits"] = embedded.logits[:, : len(self.spaces[0].means)]
        inputs: dict[int | str, Features] = dict(enumerate(views))
        if "joined" in self.score_inputs:
            inputs["joined"] = self.joined(views)
        inputs |= {name: Features(points) for name, points in plain.items()}
        return torch.stack(
            [score(inputs[reads]) for score, reads in zip(self.scores, self.score_inputs, strict=True)], 1
        )

    def _support(self, views: list[Features]) -> Tensor:
        """By the class family's log densities, or with none, by the squared Mahalanobis distances."""
        if (family := next((x for x in self.scores if isinstance(x, ClassFamily)), None)) is None:
            return torch.stack([(to := x.to_class_means()).amin(1, keepdim=True) - to for x in views]).mean(0)
        log_densities = family.log_densities(self.joined(views))[:, :-1]
        return log_densities - log_densities.amax(1, keepdim=True)

    def _class_inputs(self, scaled: Tensor, embedded: Embedded | None, views: list[Features]) -> Tensor:
        """Several views are whitened, weighed, and turned back to their own axes, of which any can be dropped."""
        if embedded is not None:
            return embedded.trunk
        if self.space_weights is None or len(self.views) == 1:
            return scaled if self.feature_weights is None else scaled * self.feature_weights
        parts = [x.whitened[:, :-1] @ x.space.axes.T * w for x, w in zip(views, self.space_weights, strict=True)]
        narrow = [x for x in scaled.split(list(self.views.values()), 1) if x.shape[1] < MIN_ANGLE_WIDTH]  # in no space
        return torch.cat([(joined := torch.cat(parts, 1)) * (2 * joined.shape[1]) ** 0.5, *narrow], 1)  # variances of 1

    @property
    def floats_per_image(self) -> int:
        n_plain = [x.bank.shape[1] for x in self.scores if isinstance(x, PlainNeighbour)]
        in_parts = [
            *n_plain,
            *(4 * len(x.points) for x in self.scores if isinstance(x, LikeThePool)),
            sum(x.floats_per_image for x in self.spaces),
            getattr(self.embedder, "floats_per_image", 0),
        ]
        return len(self.scaler.mean) * (1 + bool(self.score_names)) + max(in_parts)

    def spec(self) -> dict[str, Any]:
        """All that `from_spec` needs besides the tensors."""
        scores = zip(self.score_names, self.scores, self.score_inputs, strict=False)
        return {
            "kind": self.kind,
            "views": self.views,
            "embedder": None if self.embedder is None else self.embedder.spec(),
            "has_position": self.has_position,
            "described": None if self.described is None else self.described.spec(),
            "are_directions": [space.are_directions for space in self.spaces],
            "scores": [{"name": name, "kind": type(score).__name__, "reads": reads} for name, score, reads in scores],
        }

    @classmethod
    def from_spec(cls, spec: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        embedder = spec["embedder"] and Posterior.from_spec(spec["embedder"], tensors_under("embedder", tensors))
        neck = cls(Scaler(**tensors_under("scaler", tensors)), spec["views"], embedder, spec["has_position"])
        neck.spaces.extend(
            Space(x, **tensors_under(f"spaces.{n}", tensors)) for n, x in enumerate(spec["are_directions"])
        )
        for n, x in enumerate(spec["scores"]):
            neck.add(view_and_kind(x["name"])[0], KINDS[x["kind"]](**tensors_under(f"scores.{n}", tensors)), x["reads"])
        for name in _TENSORS:
            setattr(neck, name, tensors.get(name))
        if allowances := tensors_under("allowances", tensors):
            neck.allowances = Allowances(**allowances)
        if words := spec.get("described"):
            neck.described = Described(words["texts"], words["space"], **tensors_under("described", tensors))
        return neck


def tensors_under(name: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The state dict of the submodule `name`, from that of its parent."""
    return {key.removeprefix(f"{name}."): tensor for key, tensor in tensors.items() if key.startswith(f"{name}.")}
