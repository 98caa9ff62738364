"""A pool of unlabelled images, as a model sees it: which to label, and which may be new classes.

Those to label are the ones that the model is unsure of, and that are unlike each other.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from pyroset.base.devices import CPU
from pyroset.base.errors import PyrosetError, require_count
from pyroset.base.messages import note, progress
from pyroset.base.torch_state import isolated
from pyroset.data.names import counted
from pyroset.data.samples import Samples
from pyroset.labelling.groups import group_by_likeness, likeness_points
from pyroset.model.model import Model
from pyroset.model.seen import warn_if_it_cannot_tell
from pyroset.predictive.prediction import Prediction

BATCH_SIZE = 1024
MAX_COUNT = 1000
_SHORTLIST = 4000


def suggest(model: Model, pool: Samples, count: int) -> np.ndarray:
    require_count("count", count, 1, MAX_COUNT)
    unused = _unused(model, pool)
    return unused[ScoredPool.of(model, unused).suggestions(count)].positions_in(pool)


def group_unknowns(model: Model, pool: Samples) -> list[np.ndarray]:
    scored = ScoredPool.of(model, unused := _unused(model, pool))
    groups, positions = scored.groups(), unused.positions_in(pool)
    n_grouped = sum(map(len, groups))
    note(f"{len(scored.rejected):,} of the {len(unused):,} images are rejected, and the groups hold {n_grouped:,}")
    return [positions[members] for members in groups]


def unused_by(model: Model, pool: Samples) -> Samples:
    """The distinct, readable images that the model has had no label for."""
    return (
        model.samples(pool).identified().distinct().without(np.concatenate([model.seen.fitted_on, model.seen.labelled]))
    )


def _unused(model: Model, pool: Samples) -> Samples:
    warn_if_it_cannot_tell(model.seen)
    if not len(unused := unused_by(model, pool)) and len(pool):
        raise PyrosetError("the pool holds no image that the run has not used already")
    if len(unused) < len(pool):
        note(f"left out as copies, unreadable or used by the run: {counted(len(pool) - len(unused), 'image')}")
    return unused


class ScoredPool:
    """It grows a batch at a time, and keeps the features of a shortlist, and every image's `likeness_points`.

    An index counts images in the order in which they were added.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._size = model, 0
        no_indices, no_points = np.zeros(0, np.int64), torch.zeros(0, dtype=torch.float32, device=CPU)
        self._shortlist, self._scores, self._points = no_indices, np.zeros(0), no_points
        self._likeness, self._p_values, self._is_rejected = list[Tensor](), [np.zeros(0)], [np.zeros(0, bool)]

    @classmethod
    def of(cls, model: Model, images: Samples) -> Self:
        pool = cls(model)
        for batch in progress(list(images.with_scale(model.input_scale).batches(BATCH_SIZE)), "scoring the pool"):
            pool.add(batch)
        return pool

    def add(self, images: Samples) -> Prediction:
        model, neck, indices = self._model, self._model.neck, self._size + np.arange(len(images))
        with isolated(model.encoder.device), torch.inference_mode():
            features = model.neck_inputs(images)  # through the cache, since the same pool comes back in every round
            prediction = model.predict_features(features)
            self._update_shortlist(indices, acquisition_scores(prediction), neck.scaled(features).cpu())
            self._likeness.append(likeness_points(model, features))
            self._p_values.append(model.conformal.p_values(torch.from_numpy(prediction.unknown_score)).numpy())
            self._is_rejected.append(prediction.class_index < 0)
        self._size += len(images)
        return prediction

    def _update_shortlist(self, indices: np.ndarray, scores: np.ndarray, points: Tensor) -> None:
        kept = shortlist(scores := np.concatenate([self._scores, scores]))
        self._shortlist, self._scores = np.concatenate([self._shortlist, indices])[kept], scores[kept]
        self._points = torch.cat([self._points, points])[kept]

    @property
    def rejected(self) -> np.ndarray:
        return np.flatnonzero(np.concatenate(self._is_rejected))

    def suggestions(self, count: int) -> np.ndarray:
        """The images whose labels would teach most, best first."""
        if not self._size:
            return self._shortlist
        with isolated(CPU):
            return self._shortlist[diverse_subset(self._points, self._scores, count)]

    def groups(self) -> list[np.ndarray]:
        if not self._size:
            return []
        with isolated(CPU):
            return group_by_likeness(
                torch.cat(self._likeness), *map(np.concatenate, (self._p_values, self._is_rejected))
            )


def acquisition_scores(prediction: Prediction) -> np.ndarray:
    """[N] Eq. 5's entropy, which holds either head's doubt.

    A sure "unknown" counts as much as a toss-up: it may be a new class, and no label has confirmed it.
    """
    p_unknown = prediction.probs[:, -1]
    return np.maximum(prediction.entropy, np.log(2) * p_unknown)


def shortlist(scores: np.ndarray) -> np.ndarray:
    """The indices of the highest acquisition scores, in rising order of index."""
    return np.sort(np.argsort(-scores, kind="stable")[:_SHORTLIST])


def diverse_subset(points: Tensor, scores: np.ndarray, count: int) -> np.ndarray:
    """Indices into `points` [N, D]. Greedily, the largest score times squared distance to the nearest pick so far."""
    typical_distance = points.var(0, correction=0).sum().sqrt().item() + 1e-6
    gain = torch.from_numpy(scores) + 1e-9
    squared_distance, picks = torch.ones_like(gain), []
    for _ in range(min(count, len(points))):
        picks.append(pick := int((gain * squared_distance).argmax()))
        squared_distance = squared_distance.minimum(((points - points[pick]).norm(dim=1) / typical_distance).square())
        squared_distance[pick] = -1
    return np.array(picks, np.int64)
