"""Learning from the unlabelled pool: a mixture of known images and of the very unknowns that the model will meet."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.base.batches import in_batches
from pyroset.base.messages import note, progress, warn
from pyroset.data.samples import Samples
from pyroset.model.neck import ALL_VIEWS, Neck
from pyroset.model.scores.like_the_pool import LikeThePool
from pyroset.model.scores.standardisation import Standardisation
from pyroset.predictive.calibration import Calibration
from pyroset.predictive.discovery import Share
from pyroset.predictive.metrics import auroc
from pyroset.predictive.posterior import Posterior
from pyroset.training.recipes.cross_fitting import class_support

MAX_POOL, _MIN_POOL = 4096, 20
_BATCH_SIZE, _MAX_KNOWN = 512, 1024
_LEAST_TYPICAL = 0.1  # of the pool: a half of its known images should be more typical than the median labelled one
_OTHER_SOURCE = 0.8  # the AUROC with which those can be told from the labelled ones
_DRIFT = (-0.2, 0.05)  # less than a survey allows for, which would explain faint look-alikes away
_DRIFT_BETWEEN_GROUPS = (0.25, 0.55)  # or the odder visits of the pool would be learnt as new classes
_GROUPED = 1.5  # images a group
_LEAST_SCALE = 0.1  # of a probability, so that a pool with nothing to teach adds no noise


class Taught(NamedTuple):
    """Standardised scores, of which the last is the pool's."""

    unseen: Tensor
    pool: Tensor


@torch.no_grad()
def learn_from_pool(
    neck: Neck, pool: Tensor, folds: list[tuple[Neck, Tensor]], unseen: Tensor, set_head: Posterior, train: Samples
) -> Taught | str:
    """Give `neck` the score that the `pool`'s features teach, or say why it teaches none.

    Each of `folds` is a fit and the features of known images that it never saw. `unseen` [n, S] are their scores, and
    `set_head` has learnt those without the pool. If `train` comes in groups, so will the pool.
    """
    if len(pool) < _MIN_POOL:
        return f"it has fewer than {_MIN_POOL} images that are new to the fit"
    scores = in_batches(lambda x: neck(x).set_head, pool, _BATCH_SIZE)
    of_known, of_pool = (set_head(x.cpu())[0, :, 1].double() for x in (unseen, scores))
    of_known, of_pool = (Calibration.of(of_known).p_values(x).numpy() for x in (of_known, of_pool))
    if (is_typical := torch.from_numpy(of_pool > 0.5)).float().mean() < _LEAST_TYPICAL:
        return "hardly any of its images look like the labelled ones, so they are of another camera, or all unknown"
    is_grouped = len(train) >= _GROUPED * len(np.unique(train.group_ids))
    share = Share.of(of_pool, len(of_known), _DRIFT_BETWEEN_GROUPS if is_grouped else _DRIFT)
    # Known images of the pool get 0 on average, as the labelled ones do, so that a change of scene is not learnt.
    excess = share.p_unknown(of_pool) - share.p_unknown(of_known).mean()
    targets = torch.from_numpy(np.column_stack([excess, np.ones(len(pool))]))

    def regress(fit: Neck) -> LikeThePool:
        return LikeThePool.regress(_joined(fit, pool), fit.joined_bank()[:_MAX_KNOWN], targets)

    def predict(fit: Neck, features: Tensor) -> Tensor:
        return in_batches((score if fit is neck else regress(fit)).predictions, _joined(fit, features), _BATCH_SIZE)

    score = regress(neck)
    held_out, own = torch.cat([predict(*x) for x in progress(folds, "learning from the pool")]), predict(neck, pool)
    classes = (class_support(neck, x).argmax(1) for x in (torch.cat([x for _, x in folds]), pool[is_typical]))
    if _auroc_within_classes(held_out[:, 1].cpu(), own[is_typical, 1].cpu(), *classes) > _OTHER_SOURCE:
        return "even its most typical images can be told from the labelled ones, so they are of another camera"

    standardise = Standardisation.of(held_out[:, :1])
    standardise = standardise._replace(scale=standardise.scale.clamp(min=_LEAST_SCALE))
    neck.add(ALL_VIEWS, score, "joined")
    neck.score_centre, neck.score_scale = map(
        torch.cat, zip((neck.score_centre, neck.score_scale), standardise, strict=True)
    )
    if neck.allowances is not None:
        neck.allowances.amounts = F.pad(neck.allowances.amounts, (0, 1))
    return Taught(*(torch.cat([x, standardise(y[:, :1])], 1) for x, y in ((unseen, held_out), (scores, own))))


def describe_lesson(taught: Taught | str, n_images: int, *, is_used_anyway: bool) -> str:
    """It warns, unless the pool `is_used_anyway`, by an autoencoder."""
    if not isinstance(taught, str):
        note(words := f"the set head learns from {n_images:,} images of the pool")
        return words
    (note if is_used_anyway else warn)(words := f"the set head learns nothing from the pool: {taught}")
    return words


def _auroc_within_classes(known: Tensor, pool: Tensor, known_classes: Tensor, pool_classes: Tensor) -> float:
    """A pool seldom has the classes in the same proportions, and that is no sign of another source."""
    classes = np.intersect1d(known_classes, pool_classes).tolist()
    each = [auroc(known[known_classes == x].numpy(), pool[pool_classes == x].numpy()) for x in classes]
    return float(np.average(each, weights=pool_classes.bincount().numpy()[classes])) if classes else 0.5


def _joined(neck: Neck, features: Tensor) -> Tensor:
    return in_batches(lambda x: neck.joined(neck.in_spaces(x)).points, features, _BATCH_SIZE)
