"""Groups of rejected images that are alike, each of which may be a new class."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.base.batches import in_batches
from pyroset.data.groups import by_value
from pyroset.model.model import Model
from pyroset.model.scores.features import squared_distances

MAX_IN_GRAPH = 1000
"""Of the rejected images, and again of the accepted ones."""
_VOTERS, _MAJORITY, _BATCH_SIZE = 9, 0.7, 1024


def likeness_points(model: Model, features: Tensor) -> Tensor:
    """[N, D] on the CPU. Of images, the direction of the encoder's last layer, which best tells objects apart."""
    if model.encoder.frame is None:
        return model.neck.scaler(features).cpu()
    return F.normalize(next(iter(model.encoder.split_views(features).values()))).cpu()


def group_by_likeness(points: Tensor, accepted: Tensor) -> list[np.ndarray]:
    """Each group's indices, nearest to its centre first, from the largest group. A point between groups is in none.

    Louvain's method finds communities in the neighbour graph of a sample. Each point then joins the one that a clear
    majority of its neighbours are in. The `accepted` points join the graph alone: most of a new class may pass the
    threshold, and without them its rejected images fall apart.
    """
    if len(points) < 3:
        return []
    sample = points[np.random.default_rng(0).permutation(len(points))[:MAX_IN_GRAPH]]
    n_neighbours = max(2, min(round(2 * len(sample) ** 0.5), (len(sample) + len(accepted)) // 5))
    sample = torch.cat([sample, accepted])
    communities = _communities(_nearest(sample, sample, 1 + n_neighbours))
    votes = communities[_nearest(points, sample, min(_VOTERS, n_neighbours))]
    winners = votes.mode(1).values
    clear = np.flatnonzero((votes == winners[:, None]).float().mean(1) >= _MAJORITY)
    groups = sorted((clear[x] for x in by_value(winners.numpy()[clear]) if len(x) > 1), key=len, reverse=True)
    return [x[(points[x] - points[x].mean(0)).norm(dim=1).argsort(stable=True).numpy()] for x in groups]


def _nearest(points: Tensor, others: Tensor, count: int) -> Tensor:
    """[N, count] Indices into `others`."""
    return in_batches(lambda x: squared_distances(x, others).topk(count, largest=False).indices, points, _BATCH_SIZE)


def _communities(neighbours: Tensor) -> Tensor:
    import networkx  # only now, since predicting has no use for it

    graph = networkx.Graph(dict(enumerate(neighbours.tolist())))
    graph.remove_edges_from(list(networkx.selfloop_edges(graph)))
    found = torch.zeros(len(neighbours), dtype=torch.int64)
    for number, members in enumerate(networkx.community.louvain_communities(graph, seed=0)):
        found[list(members)] = number
    return found
