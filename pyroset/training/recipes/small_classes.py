"""Learning the allowances of small classes, from their own unseen images and from large classes that play small."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pyroset.model.allowances import Allowances
from pyroset.model.scores.standardisation import Standardisation
from pyroset.training.recipes.cross_fitting import CrossFitting

_SMALL = 0.5  # of the class that the median image is in
_THINNED_CLASSES, _PRIOR_IMAGES = 3, 2
_CAUTION = 0.7  # standard errors
_REACH = 0.55  # of how far the runner-up usually trails
_MOST = 8.0  # standard deviations, so that a far stranger is always rejected


def fit_allowances(
    fitting: CrossFitting,
    names: list[str],
    standardise: Standardisation,
    unseen: Tensor,
    support: Tensor,
    truth: Tensor,
) -> tuple[Allowances | None, Tensor]:
    """From the standardised scores [n, S] of `unseen` images, with their `support` [n, K] and class indices.

    Those scores come back less their allowances, each worked out as if without that image. A class's allowance is its
    mean score, pooled towards what its size leads one to expect, and raised a little, since it rests on so few.
    """
    targets = fitting.targets[fitting.targets < fitting.n_classes]
    sizes = torch.from_numpy(np.bincount(targets))
    usual = sizes[targets].median()
    if not (is_small := sizes < _SMALL * usual).any():
        return None, unseen
    scores, of_one = unseen.cpu(), torch.zeros(len(names))
    if (~is_small).sum() > 1:  # or the thinned class would leave no spread to measure by
        of_one = standardise(_with_one_image(fitting, names, ~is_small)).nan_to_num().mean(0).cpu()
    expected = (1 - sizes.log() / usual.log())[:, None] * of_one
    counts = truth.bincount(minlength=len(sizes))[:, None] + _PRIOR_IMAGES
    means = (_PRIOR_IMAGES * expected).index_add(0, truth, scores) / counts
    runner_up = support.topk(2).values[:, 1].nan_to_num(neginf=torch.nan).nanmedian().nan_to_num(-1)
    reach = (-_REACH * runner_up * (1 - 1 / sizes)).clamp(min=1e-6)
    amounts, most = (means + _CAUTION * counts**-0.5).clamp(min=0), _MOST * is_small[:, None]
    allowances = Allowances(amounts.minimum(most), reach)
    own_part = allowances.shares(support).gather(1, truth[:, None]) * (scores - means[truth]) / (counts[truth] - 1)
    adjusted = scores - allowances(support) + own_part * (amounts < most)[truth]
    return allowances.to(unseen.device), adjusted.to(unseen.device)


def _with_one_image(fitting: CrossFitting, names: list[str], is_large: Tensor) -> Tensor:
    """[n, S] The raw scores of some large classes' images, each in a fit that has only one image of it."""
    found = []
    for target in is_large.nonzero()[torch.randperm(int(is_large.sum()))[:_THINNED_CLASSES], 0].tolist():
        folds = (fitting.targets != target).astype(int)
        examples = fitting.subsample()
        folds[examples.sources[(examples.targets == target).cpu()][0]] = 1
        if rehearsal := replace(fitting, folds=folds).rehearse(0, np.zeros(0), names, examples):
            found.append(rehearsal.known)
    return torch.cat(found)
