"""Fitting the novelty scores again and again without some images, to see how new images and new classes score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.base.batches import in_batches
from pyroset.data.samples import Samples
from pyroset.data.synthesis import Synthesiser
from pyroset.encoders.scaler import Scaler
from pyroset.model.described import Described
from pyroset.model.neck import ALL_VIEWS, POSITION, Neck
from pyroset.model.scores import JOINED_SCORES, VIEW_SCORES
from pyroset.model.scores.features import Features, Space
from pyroset.model.scores.named_unknowns import NamedUnknowns
from pyroset.model.scores.neighbours import PlainNeighbour
from pyroset.model.scores.plain import DistanceFromMean, OddestPlace
from pyroset.training.recipes.embedder import Components, fit_embedder
from pyroset.training.recipes.examples import ORIGINAL, SYNTHETIC, Examples
from pyroset.training.recipes.patch_scores import FittedBank

_MAX_BANK, _MAX_PLAIN_BANK, _MAX_NEGATIVES, _MAX_COVARIANCE = 2048, 8192, 256, 5000
_MIN_BANK_PER_CLASS, _MIN_COVARIANCE_PER_CLASS = 4, 20
_MAX_REHEARSED, _MIN_REHEARSED_PER_CLASS = 5000, 20
_SYNTHETIC_SHARE = 0.25  # of a fold's known images
_FLAWED_SHARE, _MAX_FLAWED = 0.5, 256  # of a fold's known images, and over all folds


class Rehearsal(NamedTuple):
    """The scores [N, S] of images that one fit of the novelty scores never saw."""

    known: Tensor
    left_out: Tensor
    """Of the classes that the fit lacked."""
    synthetic: Tensor
    labelled: Tensor
    """Of the labelled negatives."""
    known_indices: np.ndarray
    class_support: Tensor = torch.zeros(0, 0)
    """[N, K] Of the known images, and then of the left-out ones. It is −∞ for a class that the fit lacked."""
    fitted: tuple[Neck, Tensor] | None = None
    """Where a pool is yet to be learnt from: the fit, and the features of the known images."""

    def map(self, function: Callable[[Tensor], Tensor]) -> "Rehearsal":
        known, left_out, synthetic, labelled = map(function, self[:4])
        return self._replace(known=known, left_out=left_out, synthetic=synthetic, labelled=labelled)


@dataclass(frozen=True, eq=False)
class CrossFitting:
    examples: Examples
    synthesiser: Synthesiser
    images: Samples
    """The examples' sources, of which the next two are."""
    targets: np.ndarray
    folds: np.ndarray
    shares: Tensor
    """[V] How much each of the encoder's views counts."""
    components: Components | None
    """For the embedder, where one is needed."""
    patches: FittedBank | None
    """Where the set head reads a patch score."""
    makes_flaws: bool
    keeps_fits: bool = False
    described: Described | None = None
    scores_lone_images: bool = False
    """Whether an image stands in for known ones although the fit lacks its class. Such scores set no threshold."""

    @property
    def n_classes(self) -> int:
        return self.synthesiser.n_classes

    def fit_scores(
        self, examples: Examples, *, thorough: bool = False, named: Sequence[int] = ()
    ) -> tuple[Neck, list[float]]:
        """A neck that lacks its standardisation, and the losses of any embedder.

        The descriptions of the `named` classes join those of any unknowns.
        """
        encoder, scaler = examples.train_set.features.encoder, examples.scaler
        embedder, losses = None, list[float]()
        if self.components is not None:
            embedder, losses = fit_embedder(examples, self.components, self.synthesiser.n_targets, thorough=thorough)
        known = examples[(examples.targets < self.n_classes).cpu()]
        if embedder is None:  # on wide features, even a shared mean and variance would flatter the fold
            own = known[known.kinds == ORIGINAL].sample_by_target(_MAX_COVARIANCE).features
            scaler = Scaler.fit(own, share_unit=encoder.features_share_unit)
        neck = Neck(scaler, encoder.views, embedder, has_position=encoder.frame is None)
        neck.add("", DistanceFromMean(), "scaled")
        # The bank holds originals alone: copies are a little blurred, and would vouch for faint images.
        originals = known[known.kinds == ORIGINAL].sample_by_target(_MAX_PLAIN_BANK)
        bank = originals[: _MAX_BANK if _MIN_BANK_PER_CLASS * self.n_classes <= _MAX_BANK else 0]
        n_known = max(_MAX_COVARIANCE, _MIN_COVARIANCE_PER_CLASS * self.n_classes)
        of_joined, known = known[known.kinds == ORIGINAL].sample_by_target(n_known), known.sample_by_target(n_known)
        negatives = self._labelled_negatives(examples).sample_by_target(_MAX_NEGATIVES)
        shares, weights = dict(zip(encoder.views, self.shares.tolist(), strict=True)), []
        with torch.no_grad():
            views = (
                neck.points_by_view(features := x.features, scaled := scaler(features), neck.embed(scaled))
                for x in (known, bank, negatives)
            )
            for (view, points), (_, of_bank), (_, of_negatives) in zip(*views, strict=True):
                space = Space.fit(points, known.targets, of_bank, of_negatives, are_directions=view != POSITION)
                fitted_on = space.features_of_bank(of_bank)
                for kind in VIEW_SCORES:
                    neck.add(view, kind.fit(fitted_on, bank.targets), len(neck.spaces))
                neck.spaces.append(space)
                weights.append(shares.get(view, 1.0) ** 0.5)
            neck.space_weights = scaler.mean.new_tensor(weights)
            joined = neck.joined(in_spaces := neck.in_spaces(of_joined.features))
            for kind in JOINED_SCORES:
                neck.add(ALL_VIEWS, kind.fit(joined, of_joined.targets), "joined")
            if (words := self.described) is not None and len(words.of_unknowns):
                of_unknowns = torch.cat([words.of_unknowns, words.of_classes[list(named)]])
                points = in_spaces[words.space].points
                score = NamedUnknowns.against(of_unknowns, words.of_classes, points, of_joined.targets)
                neck.add("words", score, words.space)
            if embedder is not None:
                neck.add("features", PlainNeighbour.fit(Features(originals.features), originals.targets), "raw")
        if self.patches is not None:
            neck.add("patches", OddestPlace(), "patches")
        return neck, losses

    def rehearse(self, fold: int, left_out: np.ndarray, names: list[str], examples: Examples) -> Rehearsal | None:
        """Without one fold and the classes `left_out`, on some `examples`. None if that leaves nothing."""
        is_left_out = np.isin(self.targets, left_out)
        is_hidden = torch.from_numpy((self.folds == fold) | is_left_out)
        fitted_on = examples[~is_hidden[examples.sources] & ~is_hidden[examples.partners]]
        classes = np.intersect1d(fitted_on.targets.cpu().numpy(), np.arange(self.n_classes))
        is_known = torch.from_numpy(
            (self.folds == fold) & np.isin(self.targets, range(self.n_classes) if self.scores_lone_images else classes)
        )
        originals = examples[examples.kinds == ORIGINAL]
        if not len(known := originals[is_known[originals.sources]]):
            return None
        synthetic, share = examples[(examples.kinds == SYNTHETIC) & is_known[examples.sources]], _SYNTHETIC_SHARE
        if len(left_out) and self.components is not None:
            # An embedder knows by sight the kinds of negative that it has learnt, which real unknowns are not of.
            fitted_on = fitted_on[~self.synthesiser.is_mix(fitted_on.targets).cpu()]
            synthetic, share = synthetic[self.synthesiser.is_mix(synthetic.targets).cpu()], 1
        # Nobody names every unknown, and the set head must not count on it.
        neck, _ = self.fit_scores(fitted_on, named=left_out[left_out % 2 == 0].tolist())
        labelled = self._labelled_negatives(originals[is_hidden[originals.sources]])
        others = originals[torch.from_numpy(is_left_out)[originals.sources]]
        unscored = Rehearsal(
            known=known.features,
            left_out=others.features,
            synthetic=synthetic.sample_by_target(1 + int(share * len(known))).features,
            labelled=(labelled := labelled.sample_by_target(_MAX_NEGATIVES)).features,
            known_indices=known.sources.numpy(),
        )
        known_images, other_images, negatives = (self.images[x.sources.numpy()] for x in (known, others, labelled))
        unscored = self.with_patch_scores(
            unscored, known_images, other_images, negatives, self.images[is_hidden.numpy()]
        )
        rehearsal = unscored.map(lambda features: raw_scores(neck, features, names))
        support = torch.full((len(known) + len(others), self.n_classes), -torch.inf)
        support[:, torch.from_numpy(classes)] = class_support(neck, torch.cat([unscored.known, unscored.left_out]))
        fitted = (neck, unscored.known) if self.keeps_fits and not len(left_out) else None
        return rehearsal._replace(class_support=support, fitted=fitted)

    def subsample(self) -> Examples:
        """The examples of as many images as a rehearsal needs, which is few."""
        examples, count = self.examples, max(_MAX_REHEARSED, _MIN_REHEARSED_PER_CLASS * self.n_classes)
        originals = examples[examples.kinds == ORIGINAL]
        return examples[torch.isin(examples.sources, originals.sample_by_target(count).sources)]

    def with_patch_scores(
        self, features: Rehearsal, known: Samples, left_out: Samples, labelled: Samples, hidden: Samples
    ) -> Rehearsal:
        """By a bank that lacks the `hidden` images. Known images with a local flaw join the synthetic negatives."""
        if (patches := self.patches) is None:
            return features
        synthetic = F.pad(features.synthetic, (0, 1), value=torch.nan)  # mixes of whole images have no patch score
        if self.makes_flaws:
            most = _MAX_FLAWED / patches.store.encoder.n_tiles**0.5
            count = len(known) * min(_FLAWED_SHARE, most / (len(known) + len(self.images) - len(hidden)))
            synthetic = torch.cat([synthetic, patches.flawed(known[known.random_order[: 1 + int(count)]], hidden)])
        return features._replace(
            known=patches.with_scores(features.known, known, hidden),
            left_out=patches.with_scores(features.left_out, left_out, hidden),
            labelled=patches.with_scores(features.labelled, labelled, hidden),
            synthetic=synthetic,
        )

    def _labelled_negatives(self, examples: Examples) -> Examples:
        return examples[(examples.targets == self.synthesiser.negative_target).cpu() & (examples.kinds == ORIGINAL)]


@torch.no_grad()
def class_support(neck: Neck, features: Tensor) -> Tensor:
    return in_batches(neck.class_support, features, 512).cpu()


@torch.no_grad()
def raw_scores(neck: Neck, features: Tensor, names: list[str]) -> Tensor:
    """[N, S] A score that this fit cannot give, for want of negatives, is NaN."""

    def of_batch(batch: Tensor) -> Tensor:
        scores = dict(zip(neck.score_names, neck.raw_scores(batch).T, strict=True))
        return torch.stack([scores.get(name, batch.new_full((len(batch),), torch.nan)) for name in names], 1)

    return in_batches(of_batch, features, 512) if len(features) else features.new_empty(0, len(names))
