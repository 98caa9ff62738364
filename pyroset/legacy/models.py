"""Model files of formats 1 and 2."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.legacy import format_1
from pyroset.legacy.format_1_neck import PooledScores
from pyroset.legacy.runs import seen_by_run
from pyroset.model.neck import PATCH_SCORE, Neck, tensors_under
from pyroset.model.scores.base import Score, view_and_kind
from pyroset.model.scores.features import MIN_ANGLE_WIDTH, Features
from pyroset.model.scores.gaussian_process import GaussianProcess, LikeNegatives
from pyroset.model.scores.mahalanobis import Mahalanobis
from pyroset.model.scores.neighbours import Neighbours, PlainNeighbour
from pyroset.model.scores.plain import DistanceFromMean, MaxLogit, OddestPlace

Tensors = dict[str, Tensor]
_READS = {"distance from the mean": "scaled", "embedding: class logit": "logits", PATCH_SCORE: "patches"}


class ClassMean(Score):
    """The log cosine distance to the nearest class mean."""

    name = "class mean"
    meaning = "It points away from the mean of every class."

    def forward(self, features: Features) -> Tensor:
        cosines = features.whitened @ F.normalize(features.space.means).T
        return (1.01 - cosines.amax(1) / features.whitened.norm(dim=1).clamp(min=1e-12)).log()


_SCORES: list[type[Score]] = [Mahalanobis, ClassMean, Neighbours, GaussianProcess, LikeNegatives]
_SCORES += [DistanceFromMean, MaxLogit, OddestPlace]
_KINDS = {kind.name: kind.__name__ for kind in _SCORES}


def upgrade_model(manifest: dict[str, Any], tensors: Tensors, path: Path) -> tuple[dict[str, Any], Tensors]:
    """The content of the file at `path`, in the present format. Any run that it lies in says what it has seen."""
    if manifest["format"] > 2:
        return manifest, tensors
    if manifest["format"] == 1:
        manifest, tensors = format_1.to_format_2(manifest, tensors)
    exact = {"method": "exact", "images": len(tensors["calibration_scores"]), "classes": {}}
    provenance = {"calibration": exact, "forecast": None, "facts": {}, "chains": {}} | manifest["provenance"]
    if (seen := seen_by_run(path, provenance)) is not None:
        tensors |= {f"seen.{name}": torch.from_numpy(digests) for name, digests in seen._asdict().items()}
    return manifest | {
        "ambiguous_below": 0.8,
        "parents": None,
        "neck": _neck(manifest["neck"], tensors),
        "provenance": provenance,
    }, tensors


def _neck(spec: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    """Format 2 had fixed scores, whose tensors lay in the spaces. They move, within `tensors`."""
    if spec["kind"] == PooledScores.kind:
        return spec
    spec = {"views": {}, "embedder": None, "has_position": False, "score_names": []} | spec
    views = [view for view, kind in map(view_and_kind, spec["score_names"]) if kind == Mahalanobis.name]
    scores = []
    for number, name in enumerate(spec["score_names"]):
        view, kind = view_and_kind(name)
        score = {"name": name, "kind": _KINDS[kind], "reads": _READS.get(name) or (view in views and views.index(view))}
        if spec["embedder"] and name == "features: neighbours":
            score |= {"kind": PlainNeighbour.__name__, "reads": "raw"}
            tensors |= {
                f"neck.scores.{number}.{key}": x for key, x in tensors_under("neck.neighbours", tensors).items()
            }
        elif kind in (GaussianProcess.name, LikeNegatives.name):
            columns = slice(-1) if kind == GaussianProcess.name else slice(-1, None)
            tensors[f"neck.scores.{number}.coefficients"] = tensors[f"neck.spaces.{score['reads']}.coefficients"][
                :, columns
            ]
        scores.append(score)
    has_position = not spec["embedder"] and (
        spec["has_position"] or max(spec["views"].values(), default=0) < MIN_ANGLE_WIDTH
    )
    are_directions = [not (has_position and number == len(views)) for number in range(1, len(views) + 1)]
    return spec | {"kind": Neck.kind, "scores": scores, "are_directions": are_directions}
