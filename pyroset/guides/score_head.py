"""The robust recipe's set head: a learnt soft maximum of the standardised novelty scores z.

    log odds of unknown = gain · log Σ_j weight_j·exp(slope_j·z_j) + bias + logit(base rate)

The weights sum to 1, and the slopes and the gain are positive. So every draw rises with every score, any one alarm
suffices, and the prior alone is a sound answer where examples are few.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.special import logit
from torch import Tensor

from pyroset.guides.head import DEFAULT_PRIOR_SCALE, Affine, Head, Weights, plain_affine
from pyroset.predictive.posterior import Kind, Posterior, SoftMaximum, soft_maximum

# At the default prior scale: each one's median, and the standard deviation of its logarithm or, for the bias, itself.
_SLOPE, _GAIN, _BIAS = (0.35, 0.3), (6.0, 0.7), (-2.0, 3.0)
_VIEW_STD, _SCORE_STD = 1.5, 0.5  # of the two parts of a log weight: the one that its view shares, and its own
_DROPPED = -1e4  # a log weight


@dataclass(frozen=True, kw_only=True)
class ScoreHead(Head):
    """`widths` is (S, 2). Its one "layer" holds standard normal coordinates, which `parameters` maps to the above."""

    views: tuple[int, ...]
    """For each score, a number from 0. Scores of one view tend to be useful or useless together."""
    base_rate: float
    """The share of unknowns that prediction assumes."""
    example_rate: float
    """Their share of the training set, which the likelihood assumes instead."""
    score_dropout: float = 0.0
    """Set by a guide that drops whole scores. The first, which grows without bound far from the data, always stays."""

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return [(2 * len(self.views) + max(self.views) + 2, 1)]

    def prior_std(self, layer: int) -> float:
        return self.prior_scale / DEFAULT_PRIOR_SCALE

    def initial_weights(self, device: torch.device) -> Weights:
        return [(0.3 * self.prior_std(0) * torch.randn(self.shapes[0], device=device), torch.zeros(1, device=device))]

    def parameters(self, weights: Weights, n_masks: int = 1) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The slopes [S], the log weights [S] or with dropout [n_masks, S], the gain and the bias."""
        ((coordinates, bias),), n_scores = weights, len(self.views)
        slope, own, shared, gain = coordinates[:, 0].split([n_scores, n_scores, max(self.views) + 1, 1])
        log_weight = _SCORE_STD * own + _VIEW_STD * shared[list(self.views)]
        if self.score_dropout:
            is_dropped = torch.rand(n_masks, n_scores - 1, device=own.device) < self.score_dropout
            log_weight = log_weight + _DROPPED * F.pad(is_dropped, (1, 0))
        return (
            _SLOPE[0] * (_SLOPE[1] * slope).exp(),
            log_weight.log_softmax(-1),
            _GAIN[0] * (_GAIN[1] * gain[0]).exp(),
            _BIAS[0] + _BIAS[1] * bias[0],
        )

    def logits(self, weights: Weights, inputs: Tensor, affine: Affine = plain_affine) -> Tensor:
        slope, log_weight, gain, bias = self.parameters(weights, len(inputs))
        log_odds = gain * soft_maximum(inputs, slope, log_weight) + bias + float(logit(self.example_rate))
        return F.pad(log_odds[:, None], (1, 0))

    def freeze(self, draws: Sequence[Weights], kind: Kind, chains: int = 1) -> Posterior:
        slope, log_weight, gain, bias = map(torch.stack, zip(*map(self.parameters, draws), strict=True))
        bias = bias + float(logit(self.base_rate))
        return Posterior(
            [SoftMaximum(slope=slope, log_weight=log_weight.flatten(1), gain=gain, bias=bias)], kind, chains
        )
