"""Visits: photos of one occasion share light and background without being near-copies, and so flatter each other.

Take away the mean of an image's neighbourhood. Among independent images, the neighbour that is most like it is then
hardly more so than another is unlike it. Photos from one visit break that symmetry.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from pyroset.data.groups import blocks, by_value
from pyroset.data.samples import Samples

_ASYMMETRIES = {48: 2.0, 16: 1.55}
"""Those that show visits, by the neighbourhood's size. Independent photos reach 1.5 and 1.3."""
_MIN_NEIGHBOURHOOD, _MIN_JUDGED, _MAX_JUDGED, _MIN_VISITS = 8, 24, 512, 4
_STANDING_OUT = 0.5  # the share of a visit's photos that an image's cosines show


def pairs_of_one_visit(images: Samples, describe: Callable[[Samples], Tensor]) -> np.ndarray:
    """[P, 2] Indices that link each visit's groups; none if they look independent. `describe` gives points [N, D]."""
    own = np.sort(np.concatenate([_of_commonest(x, images.labels[x]) for x in by_value(images.group_ids)]))

    def each_block() -> Iterator[tuple[np.ndarray, Tensor]]:
        """An image of each of some groups of one class, and the means of those groups."""
        for members in (own[x] for x in by_value(images.labels[own])):
            points, groups = describe(images[members]).cpu(), by_value(images.group_ids[members])
            means, leaders = torch.stack([points[x].mean(0) for x in groups]), members[[x[0] for x in groups]]
            yield from ((leaders[block], means[block]) for block in blocks(means))

    pairs, size = [np.zeros((0, 2), int)], _visit_size(means for _, means in each_block())
    for leaders, means in each_block() if size else ():
        if len(leaders) > _MIN_VISITS:
            tree = linkage(torch.cdist(means, means).numpy()[np.triu_indices(len(means), 1)], "ward")
            visits = fcluster(tree, max(_MIN_VISITS, math.ceil(len(leaders) / size)), "maxclust")
            pairs += [leaders[np.column_stack([x[:-1], x[1:]])] for x in by_value(visits)]
    return np.concatenate(pairs)


def _of_commonest(members: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A group of several classes, as a scene is, counts for one. Or the visits of each would chain all into one."""
    return members[max(by_value(labels), key=len)]


def _visit_size(sets: Iterable[Tensor]) -> float:
    """How many of these points a visit usually has, or 0."""
    found = [[_cosines(x, count) for count in _ASYMMETRIES] for x in sets if len(x) >= _MIN_NEIGHBOURHOOD]
    for asymmetry, rows in zip(_ASYMMETRIES.values(), zip(*found, strict=True), strict=False):
        highest, lowest, n_beyond = torch.cat(rows).unbind(1)
        if len(highest) >= _MIN_JUDGED and highest.median() > -asymmetry * lowest.median():
            return n_beyond.mean().item() / _STANDING_OUT
    return 0


def _cosines(points: Tensor, count: int) -> Tensor:
    """[n, 3] Of some points with their `count` nearest: the highest, the lowest, and how many outdo the lowest."""
    products = (centred := points - points.mean(0)) @ centred.T
    judged = torch.arange(0, len(points), 1 + len(points) // _MAX_JUDGED)
    distances = (products.diag() - 2 * products[judged]).scatter(1, judged[:, None], -torch.inf)
    nearest = distances.topk(min(count, len(points)), largest=False).indices  # the point itself comes first
    local = products[nearest[:, :, None], nearest[:, None]]
    local = local - local.mean(1, True) - local.mean(2, True) + local.mean((1, 2), True)
    lengths = local.diagonal(0, 1, 2).clamp(min=1e-12).sqrt()
    cosines = (local[:, 0] / lengths / lengths[:, :1])[:, 1:]
    lowest = (cosines := cosines - cosines.mean(1, True)).amin(1)
    return torch.stack([cosines.amax(1), lowest, (cosines > -lowest[:, None]).sum(1)], 1)
