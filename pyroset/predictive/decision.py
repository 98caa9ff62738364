"""Eq. 3, 4 and 5 of the paper, the reject rule, and the verdicts of its section 3.2, all in torch.

The class head is p(y | s=C, x), over K classes. The set head is p(s | x), over known and unknown, in that order.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyroset.predictive.conformal import p_values
from pyroset.predictive.marginal import Marginal

VERDICTS = ("unknown", "unfamiliar", "doubtful", "ambiguous", "confident")
DOUBTFUL_FROM = 0.2  # p_unknown, on an accepted image
AMBIGUOUS_BELOW = 0.8  # the largest entry of known_probs


class Decision(NamedTuple):
    """The numbers of a `Prediction`, which describes them. `verdict_index` points into `VERDICTS`."""

    class_index: Tensor
    probs: Tensor
    known_probs: Tensor
    unknown_score: Tensor
    p_value: Tensor
    entropy: Tensor
    mutual_information: Tensor
    mc_error: Tensor
    verdict_index: Tensor


def decide(
    class_head: Marginal, set_head: Marginal, calibration_scores: Tensor, reject_rate: float | Tensor | None
) -> Decision:
    """Join the two heads. With no `reject_rate`, the label is the argmax of Eq. 4, as in the paper."""
    known_probs = class_head.probs  # [N, K]
    p_known, p_unknown = set_head.probs.unbind(1)  # [N] each

    # Eq. 3 and 4. The heads are independent given x, so the mean of the product is the product of the means.
    # As printed, Eq. 4 adds p_unknown to every entry and sums to more than 1; it belongs to the last entry alone.
    probs = torch.cat([p_known[:, None] * known_probs, p_unknown[:, None]], 1)

    # Eq. 5, by the chain rule: H(y) = H(s) + p(s=C)·H(y | s=C). Mutual information splits the same way.
    class_entropy = -(known_probs * class_head.log_probs).sum(1)
    entropy = set_head.entropy + p_known * class_entropy
    mutual_information = set_head.mutual_information + p_known * class_head.mutual_information_given(class_entropy)

    score = unknown_score(set_head)
    p_value = p_values(calibration_scores, score)
    top_prob, top_class = known_probs.max(1)
    rejected = is_rejected(p_value, p_unknown, top_prob, reject_rate)
    accepted_error = _product_error(p_known, set_head.mc_error, top_prob, class_head.mc_error)
    return Decision(
        class_index=torch.where(rejected, -1, top_class),
        probs=probs,
        known_probs=known_probs,
        unknown_score=score,
        p_value=p_value,
        entropy=entropy,
        mutual_information=mutual_information,
        mc_error=torch.where(rejected, set_head.mc_error, accepted_error),
        verdict_index=verdict_index(rejected, p_unknown, top_prob),
    )


def is_rejected(p_value: Tensor, p_unknown: Tensor, top_prob: Tensor, reject_rate: float | Tensor | None) -> Tensor:
    return p_unknown > (1 - p_unknown) * top_prob if reject_rate is None else p_value <= reject_rate


def unknown_score(set_head: Marginal) -> Tensor:
    """[N] The log odds of unknown, which keep their order where probabilities would saturate into ties."""
    log_known, log_unknown = set_head.log_probs.unbind(1)
    return log_unknown - log_known


def _product_error(a: Tensor, a_error: Tensor, b: Tensor, b_error: Tensor) -> Tensor:
    """The standard error of a·b, for independent estimates a and b."""
    return ((b * a_error).square() + (a * b_error).square() + (a_error * b_error).square()).sqrt()


def verdict_index(rejected: Tensor, p_unknown: Tensor, top_prob: Tensor) -> Tensor:
    unknown, unfamiliar, doubtful, ambiguous, confident = range(len(VERDICTS))
    if_rejected = torch.where(p_unknown > 0.5, unknown, unfamiliar)
    if_clearly_known = torch.where(top_prob < AMBIGUOUS_BELOW, ambiguous, confident)
    return torch.where(rejected, if_rejected, torch.where(p_unknown >= DOUBTFUL_FROM, doubtful, if_clearly_known))
