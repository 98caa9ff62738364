"""What the samplers share: the quantities they trace, the one test of mixing, and thinning to the frozen draws."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.base.arviz_compat import convergence
from pyroset.predictive.posterior import Posterior

RHAT_LIMIT = 1.05
_TRACED_IMAGES, _HARDEST = 512, 8


class TracedQuantities:
    """The mean log likelihood of some training images, then the log odds of the label of the hardest few.

    Weights are no use for judging chains, since many settings of them give the same function.
    """

    def __init__(self, start: Posterior, inputs: Tensor, labels: Tensor) -> None:
        indices = torch.randperm(len(labels), device=labels.device)[:_TRACED_IMAGES]
        self.inputs, self.labels = inputs[indices].float(), labels[indices]
        self.hardest = self._log_odds(start(self.inputs))[0].argsort()[:_HARDEST]

    def __call__(self, posterior: Posterior) -> Tensor:
        """[T, quantities]"""
        log_odds = self._log_odds(posterior(self.inputs))
        return torch.cat([F.logsigmoid(log_odds).mean(1, keepdim=True), log_odds[:, self.hardest]], 1)

    def _log_odds(self, logits: Tensor) -> Tensor:
        """Logits [T, N, K] to the log odds of each image's label, [T, N]."""
        if logits.shape[2] == 1:  # one class: every draw predicts the same
            return torch.zeros_like(logits[..., 0])
        index = self.labels.expand(len(logits), -1)[..., None]
        return logits.gather(2, index)[..., 0] - logits.scatter(2, index, -torch.inf).logsumexp(2)


def describe_chains(traces: np.ndarray, diverging: np.ndarray | None) -> dict[str, Any]:
    """The worst over the traced quantities, with None where a chain never moved, and each one's own figures."""

    def finite(value: float) -> float | None:  # JSON has neither NaN nor infinity
        return float(value) if np.isfinite(value) else None

    statistics = convergence(traces)
    return {
        "chains": traces.shape[0],
        "samples": traces.shape[1],
        "rhat": finite(statistics["rhat"].max()),
        "ess_bulk": finite(statistics["ess_bulk"].min()),
        "ess_tail": finite(statistics["ess_tail"].min()),
        "divergences": None if diverging is None else int(diverging.sum()),
        "by_quantity": {name: [finite(x) for x in values] for name, values in statistics.items()},
    }


def why_not_mixed(worst_rhat: float | None) -> str | None:
    """None if the chains have mixed."""
    if worst_rhat is None or np.isnan(worst_rhat):
        return "one never moved"
    return f"R-hat {worst_rhat:.2f}, above {RHAT_LIMIT}" if worst_rhat > RHAT_LIMIT else None


def kept_positions(samples: int, chains: int, draws: int) -> list[int]:
    """Evenly spaced positions in a chain, ending at its last, for `draws` in all and at least one a chain."""
    count = min(samples, max(1, draws // chains))
    return [(i + 1) * samples // count - 1 for i in range(count)]
