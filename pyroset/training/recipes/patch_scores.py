"""Fitting the patch bank, and scoring images as if it had never seen them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.base.messages import progress
from pyroset.base.torch_state import seeded
from pyroset.data.groups import evenly_by_class
from pyroset.data.samples import Samples
from pyroset.data.synthesis import with_flaws
from pyroset.encoders.features import FeatureStore
from pyroset.model.patch_bank import HeatScale, PatchBank, nearest_squared, smoothed
from pyroset.model.scores.features import principal_axes, squared_distances

# The most images that the patches are chosen from, and the most patches. A heat map needs fewer than a score.
_FOR_SCORES, _FOR_MAPS = (1024, 16_384), (256, 4096)
_MAX_CANDIDATE_VALUES, _MAX_BANK_VALUES = 1024 * 256 * 384, 16_384 * 384  # what those come to with DINOv2-small
_SCALE_IMAGES, _BATCH_SIZE = 256, 8
_FLAW_AREAS = 0.002, 0.05  # from this share of a tile, to this of the picture
_AXES, _AXES_FROM, _CHUNK = 96, 8192, 4096
_PER_ROUND, _SHORTLIST = 512, 1536


@dataclass(frozen=True, eq=False)
class FittedBank:
    bank: PatchBank
    store: FeatureStore
    sources: Samples
    """The images that its patches were chosen from."""
    origins: np.ndarray
    """[M] Which of them each patch is from."""

    @classmethod
    def fit(cls, store: FeatureStore, known: Samples, seed: int, *, for_scores: bool) -> Self:
        n_images, n_patches = _FOR_SCORES if for_scores else _FOR_MAPS
        sources, first = evenly_by_class(known)[:n_images], next(store.patches(known[:1]))[0].flatten(0, 1)
        at_once, count = max(2, _MAX_CANDIDATE_VALUES // first.numel()), _MAX_BANK_VALUES // first.shape[1]
        sources, patches, origins = sources if for_scores else sources[:at_once], first[:0], np.zeros(0, int)
        with seeded(seed, store.encoder.device):  # apart, so that a bank changes no other part of the fit
            for number, some in enumerate(sources.batches(at_once)):  # each with the patches chosen so far
                patches = torch.cat([patches, *(x.flatten(0, 2) for x in store.patches(some))])
                origins = np.r_[origins, np.repeat(number * at_once + np.arange(len(some)), len(first))]
                chosen = coreset(patches, min(n_patches, count))
                chosen = chosen[torch.randperm(len(chosen))]
                patches, origins = patches[chosen], origins[chosen.numpy()]
        floor = 0.01 * patches.float().var(0, correction=0).sum().sqrt() + 1e-12
        return cls(PatchBank(patches, floor), store, sources, origins)

    def heat_scale(self) -> HeatScale:
        """Each image is measured against the patches of the other groups."""
        images = self.sources[:_SCALE_IMAGES]
        groups = self.sources.group_ids if len(set(self.sources.group_ids)) > 1 else self.sources.digests
        patches = (x for batch in self.store.patches(images) for x in batch.split(1))
        pairs = progress(zip(patches, groups, strict=False), "scaling heat maps", len(images))
        return HeatScale.of(smoothed(torch.cat([self._distances(x, groups == group) for x, group in pairs])))

    def with_scores(self, features: Tensor, images: Samples, hidden: Samples | None = None) -> Tensor:
        """The `images`' `features`, and last their patch scores against a bank that lacks the `hidden` images."""
        is_hidden = self._is_among(hidden)
        scores = [self._score(x, is_hidden) for x in self.store.patches(images)]
        return torch.column_stack([features, torch.cat(scores)]) if scores else F.pad(features, (0, 1))

    def exact(self, images: Samples) -> Tensor:
        """[N, D + 1] as `predict` computes them."""
        scores = [self._score(x) for x in self.store.patches(images, exact=True)]
        return torch.column_stack([self.store.exact(images), torch.cat(scores)])

    def distances(self, images: Samples, *, exact: bool = True) -> Tensor:
        """[N, h, w] smoothed, as `explain` computes them."""
        return smoothed(torch.cat([self._distances(x) for x in self.store.patches(images, exact=exact)]))

    def flawed(self, images: Samples, hidden: Samples | None = None) -> Tensor:
        """[N, D + 1] As `with_scores`, for each image with a local flaw."""
        encoder, found = self.store.encoder, []
        areas = _FLAW_AREAS[0] / encoder.n_tiles, _FLAW_AREAS[1]
        for batch in images.batches(encoder.images_within(_BATCH_SIZE)):
            pixels = with_flaws(encoder.on_device(batch.read(encoder.frame)), areas)
            features, patches = encoder.encode_with_patches(pixels, bfloat16=encoder.can_use_bfloat16)
            found.append(torch.column_stack([features, self._score(patches, self._is_among(hidden))]))
        return torch.cat(found)

    def _score(self, patches: Tensor, is_hidden: np.ndarray | None = None) -> Tensor:
        return self.bank.score(self._distances(patches, is_hidden), self.store.encoder.n_tiles)

    def _is_among(self, images: Samples | None) -> np.ndarray | None:
        return None if images is None else np.isin(self.sources.digests, images.digests)

    def _distances(self, patches: Tensor, is_hidden: np.ndarray | None = None) -> Tensor:
        """`is_hidden` is of the sources. If they gave every patch, none is hidden: the others are then all alike."""
        hidden = None
        if is_hidden is not None and not is_hidden[self.origins].all():
            hidden = self.store.encoder.on_device(is_hidden[self.origins])
        return torch.cat([self.bank(x, hidden) for x in patches.split(self.store.encoder.batch_size)])


def coreset(points: Tensor, count: int) -> Tensor:
    """Indices of `count` of `points` [N, P] at most, each the farthest from those before it, as in PatchCore.

    A round picks several among the farthest few, so that all N are measured against them in one product.
    """
    if len(points) <= count:
        return torch.arange(len(points))
    sample = points[torch.randperm(len(points))[:_AXES_FROM]].float()
    axes = principal_axes(sample - (centre := sample.mean(0)), _AXES)
    points = torch.cat([(x.float() - centre) @ axes for x in points.split(_CHUNK)])
    gaps, chosen = points.square().sum(1), list[Tensor]()  # squared, to the nearest chosen point or else the centre
    for start in progress(range(0, count, _PER_ROUND), "choosing patches"):
        own_gaps, shortlist = gaps.topk(min(_SHORTLIST, len(points) - start))
        picks = _greedy(points[shortlist], own_gaps, min(_PER_ROUND, count - start))
        chosen.append(new := shortlist[picks])
        to_new = torch.cat([nearest_squared(x, points[new]) for x in points.split(_CHUNK)])
        gaps = (torch.minimum(gaps, to_new) if start else to_new).index_fill_(0, new, -1)
    return torch.cat(chosen).cpu()


def _greedy(points: Tensor, gaps: Tensor, count: int) -> list[int]:
    between, left, picks = squared_distances(points, points).cpu().numpy(), gaps.cpu().numpy().copy(), []
    for _ in range(count):
        picks.append(pick := int(left.argmax()))
        np.minimum(left, between[pick], out=left)
        left[pick] = -1
    return picks
