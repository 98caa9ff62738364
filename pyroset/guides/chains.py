"""What the samplers share: the predictive quantities they trace, and thinning to the frozen draws.

Weights are no use for judging chains, since many settings of them give the same function.
"""

import numpy as np
import torch
from pyro.ops.stats import split_gelman_rubin
from torch import Tensor

from pyroset.predictive.posterior import Posterior

_SCREENED, _HARDEST = 512, 8


class Probe:
    """The mean log likelihood of some training images, then the log odds of the label of the hardest few."""

    def __init__(self, start: Posterior, features: Tensor, labels: Tensor) -> None:
        rows = torch.randperm(len(labels), device=labels.device)[:_SCREENED]
        self.features, self.labels = features[rows].float(), labels[rows]
        self.hardest = self._log_odds(start(self.features))[0].argsort()[:_HARDEST]

    def _log_odds(self, logits: Tensor) -> Tensor:
        if logits.shape[2] == 1:  # one class: every draw predicts the same
            return torch.zeros_like(logits[..., 0])
        index = self.labels.expand(len(logits), -1)[..., None]
        return logits.gather(2, index)[..., 0] - logits.scatter(2, index, -torch.inf).logsumexp(2)

    def __call__(self, posterior: Posterior) -> Tensor:
        """[T, quantities]."""
        log_odds = self._log_odds(posterior(self.features))
        likelihood = torch.nn.functional.logsigmoid(log_odds).mean(1, keepdim=True)
        return torch.cat([likelihood, log_odds[:, self.hardest]], 1)


def kept_positions(samples: int, chains: int, draws: int) -> list[int]:
    """Evenly spaced positions in a chain, ending at its last, for `draws` in all and at least one a chain."""
    count = min(samples, max(1, draws // chains))
    return [(i + 1) * samples // count - 1 for i in range(count)]


def worst_rhat(traces: np.ndarray) -> float:
    if not traces[..., 1:].any():  # one class
        return 1.0
    rhat = split_gelman_rubin(torch.from_numpy(traces).double(), chain_dim=0, sample_dim=1)
    return rhat.nan_to_num(nan=1e3, posinf=1e3).max().item()  # a chain that never moved has no variance
