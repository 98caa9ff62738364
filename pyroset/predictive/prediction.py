"""The posterior predictive: Eq. 3, 4 and 5 of the paper, and the verdicts of its section 3.2."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pyroset.predictive.conformal import p_values
from pyroset.predictive.posterior import Posterior

UNKNOWN = "unknown"
VERDICTS = ("unknown", "unfamiliar", "doubtful", "ambiguous", "confident")
DOUBTFUL_FROM = 0.2  # p_unknown, on an accepted image
AMBIGUOUS_BELOW = 0.8  # the largest entry of known_probs


@dataclass(frozen=True, eq=False)
class Prediction:
    """One row per image; K known classes. Every score rises with "unknown"."""

    label: np.ndarray
    """[N] A class name, or "unknown"."""
    class_index: np.ndarray
    """[N] Index into `model.classes`; -1 for unknown."""
    probs: np.ndarray
    """[N, K+1] Eq. 4, unknown last."""
    known_probs: np.ndarray
    """[N, K] The mean of p(y | s=C, x)."""
    unknown_score: np.ndarray
    """[N] Log odds of unknown."""
    p_value: np.ndarray
    """[N] Conformal p-value against held-out known images."""
    entropy: np.ndarray
    """[N] Eq. 5, in nats."""
    mutual_information: np.ndarray
    """[N] The part of the entropy that comes from the weights."""
    mc_error: np.ndarray
    """[N] Monte Carlo standard error of `confidence`."""
    verdict: np.ndarray
    """[N] "unknown", "unfamiliar", "doubtful", "ambiguous" or "confident"."""

    @property
    def confidence(self) -> np.ndarray:
        """[N] The probability of `label`."""
        return self.probs[np.arange(len(self)), self.class_index]

    def __len__(self) -> int:
        return len(self.label)


@dataclass(frozen=True, eq=False)
class Marginal:
    """One head, averaged over its draws."""

    log_probs: np.ndarray  # [N, K]
    draw_entropy: np.ndarray  # [N] the mean over draws of each draw's own entropy
    error: np.ndarray  # [N] Monte Carlo standard error of the largest probability

    @classmethod
    def unpack(cls, packed: np.ndarray) -> Self:
        """From the rows that `marginalise` returns."""
        packed = packed.astype(np.float64)
        log_probs = packed[:, :-2] - np.logaddexp.reduce(packed[:, :-2], axis=1, keepdims=True)
        return cls(log_probs, packed[:, -2], packed[:, -1])

    @property
    def probs(self) -> np.ndarray:
        return np.exp(self.log_probs)

    @property
    def entropy(self) -> np.ndarray:
        return -(self.probs * self.log_probs).sum(1)

    @property
    def mutual_information(self) -> np.ndarray:
        return np.where(self.error > 0, np.maximum(self.entropy - self.draw_entropy, 0), 0)


def marginalise(posterior: Posterior, inputs: Tensor) -> Tensor:
    """Reduce over the draws on the device, to one tensor [N, K+2] that `Marginal.unpack` reads."""
    log_probs = posterior(inputs).permute(2, 0, 1).contiguous().log_softmax(0)  # [K, T, N]: N is the fast axis
    probs = log_probs.exp()
    mean = log_probs.logsumexp(1) - np.log(posterior.draws)
    draw_entropy = -(probs * log_probs).sum(0).mean(0)
    best = probs.gather(0, mean.max(0).indices.expand(1, posterior.draws, -1))[0]
    return torch.cat([mean, draw_entropy[None], standard_error(best, posterior)[None]]).T


def standard_error(values: Tensor, posterior: Posterior) -> Tensor:
    """Of the mean over the leading draw axis. Chains that disagree count as one draw each."""
    if posterior.draws == 1:
        return torch.zeros_like(values[0])
    error = _standard_error(values)
    if posterior.chains > 1:
        error = error.maximum(_standard_error(values.unflatten(0, (posterior.chains, -1)).mean(1)))
    return error


def _standard_error(values: Tensor) -> Tensor:
    count = len(values)
    return ((values - values.mean(0)).square().sum(0) / (count * (count - 1))).sqrt()


def unknown_score(membership: Marginal) -> np.ndarray:
    """Log odds keep their order where float32 probabilities would saturate into ties."""
    return membership.log_probs[:, 1] - membership.log_probs[:, 0]


def combine(
    known: Marginal, membership: Marginal, classes: list[str], held_out: np.ndarray, reject_rate: float | None
) -> Prediction:
    """Join the class head, p(y | s=C, x), and the set head, p(s | x), whose second output is "unknown"."""
    c, (in_set, u) = known.probs, membership.probs.T
    # Eq. 3 and 4. The heads are independent given x, so the mean of the product is the product of the means.
    # As printed, Eq. 4 adds u to every entry and sums to 1 + K·u; u belongs to the last entry alone.
    probs = np.column_stack([in_set[:, None] * c, u])
    # Eq. 5, by the chain rule: H(y) = H(s) + p(s=C)·H(y | s=C). Mutual information splits the same way.
    entropy = membership.entropy + in_set * known.entropy
    information = membership.mutual_information + in_set * known.mutual_information

    score = unknown_score(membership)
    p_value = p_values(held_out, score)
    best = c.max(1)
    rejected = u > in_set * best if reject_rate is None else p_value <= reject_rate
    class_index = np.where(rejected, -1, c.argmax(1))
    cases = [rejected & (u > 0.5), rejected, u >= DOUBTFUL_FROM, best < AMBIGUOUS_BELOW]
    # The variance of a product of two independent means.
    accepted_error = np.sqrt(
        (best * membership.error) ** 2 + (in_set * known.error) ** 2 + (membership.error * known.error) ** 2
    )
    return Prediction(
        label=np.array([*classes, UNKNOWN])[class_index],
        class_index=class_index,
        probs=probs,
        known_probs=c,
        unknown_score=score,
        p_value=p_value,
        entropy=entropy,
        mutual_information=information,
        mc_error=np.where(rejected, membership.error, accepted_error),
        verdict=np.array(VERDICTS)[np.select(cases, range(4), 4)],
    )
