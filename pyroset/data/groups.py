"""Groups: images that are not independent, such as a burst of photos, and so must stay on one side of every split."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from pyroset.data.samples import Samples

Describe = Callable[[Samples], Iterable[tuple[Tensor, float]]]
"""Images to descriptions [N, D], each with its nearness. Two images are near-copies if they are so in any."""

_NEIGHBOUR = 25
_MIN_LONG_BURSTS = 5  # fewer tight clusters are more likely the kinds that a class comes in
_BLOCK = 4096  # the most images that are all compared with each other
_BY_CHANCE, _NARROW = 0.01, 8


def with_near_copies_grouped(images: Samples, describe: Describe) -> tuple[Samples, int]:
    """The images with their groups joined wherever two of one class are near-copies, and how many such there are.

    Two images are near-copies if their distance is under the nearness times the distance from either to its 25th
    neighbour in the class, or to the class's median image if that is nearer. A longer burst hides that neighbour,
    so half the nearness times the distance to the median image counts too.
    """
    pairs = [np.zeros((0, 2), int)]
    for members in by_value(images.labels):
        for points, nearness in describe(images[members]):
            pairs += [members[block[_near_pairs(points[block], nearness)]] for block in blocks(points)]
    linked = _of_alike_scenes(images, np.concatenate(pairs)) if images.has_boxes else np.concatenate(pairs)
    return joined_groups(images, linked), len(np.unique(linked))


def _of_alike_scenes(images: Samples, pairs: np.ndarray) -> np.ndarray:
    """Those `pairs` where over half the boxes of one scene have a near-copy in the other.

    One product may stand on many shelves, and would chain them all into one group.
    """
    scenes = images.scene_digests
    scene_of = np.unique(np.where(scenes == 0, images.digests, scenes), return_inverse=True)[1]
    sizes, both_ways = np.bincount(scene_of), np.concatenate([pairs, pairs[:, ::-1]])
    box_and_other = np.unique(np.column_stack([both_ways[:, 0], scene_of[both_ways[:, 1]]]), axis=0)
    links, counts = np.unique(scene_of[box_and_other[:, 0]] * len(sizes) + box_and_other[:, 1], return_counts=True)
    alike = links[2 * counts > sizes[links // len(sizes)]]
    return both_ways[np.isin(scene_of[both_ways] @ [len(sizes), 1], alike)]


def joined_groups(images: Samples, pairs: np.ndarray) -> Samples:
    """With one group for the two images of each of `pairs` [P, 2]."""
    names, old = np.unique(images.group_ids, return_inverse=True)
    joined = _components(old[pairs], len(names))
    return replace(images, groups=names[np.unique(joined, return_index=True)[1]][joined[old]])


def with_scenes_whole(images: Samples) -> Samples:
    """Groups that the user gave may part the boxes of one scene, and are then joined."""
    scenes = [x for x in by_value(images.scene_digests) if images.crops[x[0]]]
    return joined_groups(images, np.concatenate([np.column_stack([x, np.roll(x, 1)]) for x in scenes]))


def by_value(values: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct value."""
    order = values.argsort(kind="stable")
    return np.split(order, np.unique(values[order], return_index=True)[1][1:]) if len(values) else []


def blocks(points: Tensor, indices: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Indices into `points`, halved along their principal axis until few enough, which seldom parts near-copies."""
    indices = np.arange(len(points)) if indices is None else indices
    if len(indices) <= _BLOCK:
        yield indices
        return
    order = torch.pca_lowrank(points[indices], 1)[0][:, 0].argsort().cpu().numpy()
    for half in np.array_split(indices[order], 2):
        yield from blocks(points, half)


def _near_pairs(points: Tensor, nearness: float) -> np.ndarray:
    """[pairs, 2]"""
    centred = points - points.mean(0) if points.shape[1] > _NARROW else points.cpu().double()  # which needs the digits
    distances, half = torch.cdist(centred, centred), len(points) // 2

    def are_near(ratio: float, rank: int, distance_at_rank: Tensor) -> Tensor:
        """Among few features, near points are common by chance, and near-copies must be nearer still."""
        reach = min(ratio, (_BY_CHANCE / rank) ** (1 / points.shape[1])) * distance_at_rank
        return (distances < torch.minimum(reach[:, None], reach)).triu_(1).nonzero().cpu()

    pairs = are_near(nearness, _NEIGHBOUR, distances.topk(min(_NEIGHBOUR, half) + 1, largest=False).values[:, -1])
    if half > _NEIGHBOUR:
        medians = distances[:, :: 1 + len(points) // 256].median(1).values
        wider = torch.cat([pairs, are_near(nearness / 2, half, medians)])
        if _components(wider.numpy(), len(points)).max() + 1 >= _MIN_LONG_BURSTS:
            pairs = wider
    return pairs.numpy()


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    """[count] A number from 0 for each set of things that `pairs` link."""
    return connected_components(coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count)), directed=False)[1]


def assign_folds(images: Samples, n_folds: int, random: np.random.Generator) -> np.ndarray:
    """[N] A fold for each image. A group stays whole, and each class is spread as evenly as its groups allow."""
    labels = np.unique(images.labels, return_inverse=True)[1]
    groups = by_value(images.group_ids)  # in an order that follows the images' content, whatever they are called
    shuffled = [groups[index] for index in random.permutation(len(groups))]
    folds, counts = np.zeros(len(images), int), np.zeros((labels.max(initial=0) + 1, n_folds), int)
    sizes = np.zeros(n_folds, int)
    for members in sorted(shuffled, key=len, reverse=True):
        folds[members] = fold = np.lexsort([sizes, counts[labels[members]].sum(0)])[0]
        np.add.at(counts[:, fold], labels[members], 1)
        sizes[fold] += len(members)
    return folds


def evenly_by_class(images: Samples) -> Samples:
    """In an order that is as good as random, and takes the classes in turn."""
    images = images[images.random_order]
    return images[in_turns(images.labels)]


def in_turns(values: np.ndarray) -> np.ndarray:
    """The positions of each distinct value's first occurrence, then of its second, and so on."""
    ranks = np.zeros(len(values), int)
    for members in by_value(values):
        ranks[members] = np.arange(len(members))
    return ranks.argsort(kind="stable")
