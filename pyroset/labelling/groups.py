"""Groups of images that are alike and look unknown, each of which may be a new class."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.base.batches import in_batches
from pyroset.data.groups import by_value
from pyroset.model.model import Model
from pyroset.model.scores.features import MIN_ANGLE_WIDTH, squared_distances

_MAX_SEEDS, _MAX_OTHERS, _BATCH_SIZE = 1500, 2500, 1024  # in the graph
_SEED_UP_TO, _KNOWN_FROM = 0.05, 0.2  # p-values
_NEIGHBOURS, _MAJORITY = 10, 0.7
_STEPS, _PASSED_ON = 30, 0.9


def likeness_points(model: Model, features: Tensor) -> Tensor:
    """[N, D] float16 on the CPU: the direction of all views joined, or else of the standardised features."""
    neck = model.neck
    is_joined = neck.space_weights is not None and neck.embedder is None and model.encoder.frame is not None
    points = neck.joined(neck.in_spaces(features)).points if is_joined else neck.scaled(features)
    return (F.normalize(points) if points.shape[1] >= MIN_ANGLE_WIDTH else points.clamp(-1e4, 1e4)).half().cpu()


def group_by_likeness(points: Tensor, p_values: np.ndarray, is_rejected: np.ndarray) -> list[np.ndarray]:
    """Each group's indices, nearest to its centre first, from the largest group. Most images are in none.

    Louvain's method finds communities in the neighbour graph of a sample. The images of a community that look unknown
    seed a group, which then spreads along the graph against the images that look known. So it takes in the rest of its
    class, although that passes the threshold.
    """
    is_seed, order = is_rejected | (p_values <= _SEED_UP_TO), np.random.default_rng(0).permutation(len(points))
    if is_seed.sum() < 3:
        return []
    chosen = np.concatenate([order[is_seed[order]][:_MAX_SEEDS], order[~is_seed[order]][:_MAX_OTHERS]])
    sample, n_neighbours = points[chosen].float(), max(2, min(_NEIGHBOURS, len(chosen) // 5))
    neighbours = _nearest(sample, sample, 1 + n_neighbours)[:, 1:]
    communities = _communities(neighbours)
    is_inside = (communities[neighbours] == communities[:, None]).float().mean(1) >= _MAJORITY
    seeds = F.one_hot(communities) * (is_inside & torch.from_numpy(is_seed[chosen]))[:, None]
    is_known = torch.from_numpy((p_values > _KNOWN_FROM) & ~is_seed)[chosen]
    claims = sources = torch.column_stack([is_known, seeds]).float()
    for _ in range(_STEPS):
        claims = sources.lerp(claims[neighbours].mean(1), _PASSED_ON)

    def winners(some: Tensor) -> Tensor:
        top = some.max(1)
        return top.indices * (top.values > some.sum(1) / 2)

    found, others = np.zeros(len(points), int), np.setdiff1d(order, chosen)
    found[chosen] = winners(claims).numpy()
    for batch in np.split(others, range(_BATCH_SIZE, len(others), _BATCH_SIZE)) if len(others) else ():
        found[batch] = winners(claims[_nearest(points[batch].float(), sample, n_neighbours)].mean(1)).numpy()
    groups = sorted((x for x in by_value(found) if found[x[0]] and len(x) > 1), key=len, reverse=True)
    return [x[((own := points[x].float()) - own.mean(0)).norm(dim=1).argsort(stable=True).numpy()] for x in groups]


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
