"""The robust recipe's set head: a learnt soft maximum of the standardised novelty scores z.

    log odds of unknown = gain · log Σ_j weight_j·exp(slope_j·z_j) + bias + logit(base rate)

The weights sum to 1, and the slopes and the gain are positive. So every draw rises with every score, any one alarm
suffices, and the prior alone is a sound answer where examples are few.

An unlabelled pool is a mixture: (1 − share)·known + share·unknown. So against known images, the odds that an image
is from the pool are proportional to 1 − share + share·ratio, and the pool needs no labels. The likelihood ratio of its
unknowns is that above, times exp(slope·z + offset) for the pool's own score z.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.special import logit
from torch import Tensor

from pyroset.guides.head import DEFAULT_PRIOR_SCALE, Affine, Head, Weights, plain_affine
from pyroset.predictive.posterior import Kind, PoolMaximum, Posterior, SoftMaximum, soft_maximum

# At the default prior scale: each one's median, and the standard deviation of its logarithm or, for the bias, itself.
_SLOPE, _GAIN, _BIAS = (0.35, 0.3), (6.0, 0.7), (-2.0, 3.0)
_VIEW_STD, _SCORE_STD = 1.5, 0.5  # of the two parts of a log weight: the one that its view shares, and its own
_FAVOURED_ODDS = 3.0  # of a favoured score's weight, against all others together
_POOL_SLOPE, _POOL_OFFSET, _SHARE = (4.0, 0.5), (-3.0, 3.0), (-3.5, 2.5)  # the last is of log odds
_OTHER_KINDS = 0.1  # of the base rate: the least that is left for unknowns of a kind that the pool lacks
_DROPPED = -1e4  # a log weight
MISSING = -1e4
"""The pool's score of an example that was rehearsed without the pool."""


@dataclass(frozen=True, kw_only=True)
class ScoreHead(Head):
    """`widths` is (S, 2). Its one "layer" holds standard normal coordinates, which `parameters` maps to the above."""

    views: tuple[int, ...]
    """For each score but a pool's, a number from 0. Scores of one view tend to be useful or useless together."""
    base_rate: float
    """The share of unknowns that prediction assumes."""
    example_rate: float
    """Their share of the training set, which the likelihood assumes instead."""
    favours_last: bool = False
    """Whether the last of those scores starts ahead. A patch score of tiles does: the others see the picture shrunk,
    which hides a small flaw, and the few drawn flaws teach that too weakly."""
    pool_odds: float | None = None
    """Where the last score is the pool's: the pool's examples for each known one that has that score."""
    keep: Callable[[int], Tensor] | None = None
    """Set by a guide that drops whole scores: n masks [n, S − 1]. The first score grows without bound, and stays."""

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return [(2 * len(self.views) + max(self.views) + 2 + 3 * (self.pool_odds is not None), 1)]

    def prior_std(self, layer: int) -> float:
        return self.prior_scale / DEFAULT_PRIOR_SCALE

    def initial_weights(self, device: torch.device) -> Weights:
        return [(0.3 * self.prior_std(0) * torch.randn(self.shapes[0], device=device), torch.zeros(1, device=device))]

    def parameters(self, weights: Weights, n_masks: int = 1) -> dict[str, Tensor]:
        """The `slope` [S], the `log_weight` [S] or with dropout [n_masks, S], the `gain` and the `bias`.

        With a pool, also its `pool_slope`, `offset` and `share`.
        """
        ((coordinates, bias),), n_scores, n_views = weights, len(self.views), max(self.views) + 1
        slope, own, shared, rest = coordinates[:, 0].tensor_split([n_scores, 2 * n_scores, 2 * n_scores + n_views])
        log_weight = _SCORE_STD * own + _VIEW_STD * shared[list(self.views)]
        if self.favours_last:
            head_start = own.new_full((1,), math.log(_FAVOURED_ODDS * (n_scores - 1)))
            log_weight = log_weight + F.pad(head_start, (n_scores - 1, 0))
        if self.keep is not None:
            kept = F.pad(self.keep(n_masks), (1, 0), value=1.0)
            log_weight = log_weight + torch.where(kept > 0, kept.clamp(min=1e-30).log(), _DROPPED)
        found = {
            "slope": _SLOPE[0] * (_SLOPE[1] * slope).exp(),
            "log_weight": log_weight.log_softmax(-1),
            "gain": _GAIN[0] * (_GAIN[1] * rest[0]).exp(),
            "bias": _BIAS[0] + _BIAS[1] * bias[0],
        }
        if self.pool_odds is not None:
            found["pool_slope"] = _POOL_SLOPE[0] * (_POOL_SLOPE[1] * rest[1]).exp()
            found["offset"] = _POOL_OFFSET[0] + _POOL_OFFSET[1] * rest[2]
            found["share"] = (_SHARE[0] + _SHARE[1] * rest[3]).sigmoid()
        return found

    def logits(self, weights: Weights, inputs: Tensor, affine: Affine = plain_affine) -> Tensor:
        x = self.parameters(weights, len(inputs))
        log_ratio = x["gain"] * soft_maximum(inputs[:, : len(self.views)], x["slope"], x["log_weight"]) + x["bias"]
        log_odds = log_ratio + float(logit(self.example_rate))
        if self.pool_odds is not None:
            log_ratio = log_ratio + x["pool_slope"] * inputs[:, -1] + x["offset"]
            of_pool = torch.logaddexp((-x["share"]).log1p(), x["share"].log() + log_ratio) + math.log(self.pool_odds)
            log_odds = torch.where(inputs[:, -1] > MISSING, of_pool, log_odds)
        return F.pad(log_odds[:, None], (1, 0))

    def freeze(self, draws: Sequence[Weights], kind: Kind, chains: int = 1) -> Posterior:
        each = list(map(self.parameters, draws))
        x = {name: torch.stack([drawn[name] for drawn in each]) for name in each[0]}
        x["log_weight"], x["bias"] = x["log_weight"].flatten(1), x["bias"] + float(logit(self.base_rate))
        if self.pool_odds is None:
            return Posterior([SoftMaximum(**x)], kind, chains)
        x["slope"] = torch.column_stack([x["slope"], x["pool_slope"]])
        x["log_weight"] = F.pad(x["log_weight"], (0, 1), value=_DROPPED)
        other_kinds = (1 - x["share"] / self.base_rate).clamp(min=_OTHER_KINDS).log()
        x["bias"] = x["bias"] + other_kinds
        pool_bias = x["offset"] + x["share"].logit() - float(logit(self.base_rate)) - other_kinds
        return Posterior([PoolMaximum(**x, pool_bias=pool_bias)], kind, chains)
