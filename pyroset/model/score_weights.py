"""What the set head learnt of each novelty score."""

from typing import Any

import torch

from pyroset.model.network import Network
from pyroset.predictive.posterior import SoftMaximum

INTERVAL = (0.05, 0.95)


def score_weights(network: Network) -> list[dict[str, Any]] | None:
    """For each score, its weight's `mean`, `low` and `high` over the draws, and its mean `slope`.

    None for a set head that has no such weights.
    """
    if not isinstance(layer := network.set_head.layers[0], SoftMaximum):
        return None
    weights = layer.log_weight.cpu().exp()
    low, high = weights.quantile(torch.tensor(INTERVAL), 0)
    columns = {"mean": weights.mean(0), "low": low, "high": high, "slope": layer.slope.cpu().mean(0)}
    return [{key: column[index].item() for key, column in columns.items()} for index in range(weights.shape[1])]
