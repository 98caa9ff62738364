"""Eq. 3, 4 and 5 of the paper, in torch.

The class head is p(y | s=C, x), over K classes. The set head is p(s | x), over known and unknown, in that order.
"""

import torch
from torch import Tensor

from pyroset.base.batches import in_batches
from pyroset.base.devices import batch_size_for
from pyroset.predictive.calibration import Calibration
from pyroset.predictive.marginal import Marginal, marginalise
from pyroset.predictive.posterior import Posterior


def decide(
    class_head: Marginal, set_head: Marginal, calibration: Calibration, support: Tensor | None = None
) -> dict[str, Tensor]:
    """Join the two heads, into the numbers of a `Prediction`. `support` is for a calibration that `asks_neck`."""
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
    decision = calibration.decide(score, p_unknown, known_probs, support)
    accepted_error = _product_error(p_known, set_head.mc_error, known_probs.amax(1), class_head.mc_error)
    return decision | {
        "probs": probs,
        "known_probs": known_probs,
        "unknown_score": score,
        "entropy": entropy,
        "mutual_information": mutual_information,
        "mc_error": torch.where(decision["class_index"] < 0, set_head.mc_error, accepted_error),
    }


def marginal_of(head: Posterior, inputs: Tensor) -> Marginal:
    """On any number of its `inputs`, and in float64."""
    batch_size = batch_size_for(inputs.device, head.floats_per_image)
    return in_batches(lambda batch: marginalise(head, batch.float()), inputs, batch_size).in_float64()


def unknown_score(set_head: Marginal) -> Tensor:
    """[N] The log odds of unknown, which keep their order where probabilities would saturate into ties."""
    log_known, log_unknown = set_head.log_probs.unbind(1)
    return log_unknown - log_known


def _product_error(a: Tensor, a_error: Tensor, b: Tensor, b_error: Tensor) -> Tensor:
    """The standard error of a·b, for independent estimates a and b."""
    return ((b * a_error).square() + (a * b_error).square() + (a_error * b_error).square()).sqrt()
