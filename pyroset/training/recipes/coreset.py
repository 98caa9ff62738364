"""Choosing the patches that cover all the others best: greedy k-centre, as in PatchCore."""

import numpy as np
import torch
from torch import Tensor

from pyroset.base.messages import progress
from pyroset.model.patch_bank import nearest_squared
from pyroset.model.scores.features import principal_axes, squared_distances

_AXES, _AXES_FROM, _BATCH_SIZE = 96, 8192, 4096
_PER_ROUND, _SHORTLIST = 512, 1536


def coreset(points: Tensor, count: int) -> Tensor:
    """Indices of `count` of `points` [N, P] at most, each the farthest from those before it.

    A round picks several among the farthest few, so that all N are measured against them in one product.
    """
    if len(points) <= count:
        return torch.arange(len(points))
    sample = points[torch.randperm(len(points))[:_AXES_FROM]].float()
    axes = principal_axes(sample - (centre := sample.mean(0)), _AXES)
    points = torch.cat([(x.float() - centre) @ axes for x in points.split(_BATCH_SIZE)])
    gaps, chosen = points.square().sum(1), list[Tensor]()  # squared, to the nearest chosen point or else the centre
    for start in progress(range(0, count, _PER_ROUND), "choosing patches"):
        own_gaps, shortlist = gaps.topk(min(_SHORTLIST, len(points) - start))
        picks = _greedy(points[shortlist], own_gaps, min(_PER_ROUND, count - start))
        chosen.append(new := shortlist[picks])
        to_new = torch.cat([nearest_squared(x, points[new]) for x in points.split(_BATCH_SIZE)])
        gaps = (torch.minimum(gaps, to_new) if start else to_new).index_fill_(0, new, -1)
    return torch.cat(chosen).cpu()


def _greedy(points: Tensor, gaps: Tensor, count: int) -> list[int]:
    between, left, picks = squared_distances(points, points).cpu().numpy(), gaps.cpu().numpy().copy(), []
    for _ in range(count):
        picks.append(pick := int(left.argmax()))
        np.minimum(left, between[pick], out=left)
        left[pick] = -1
    return picks
