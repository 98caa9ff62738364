"""Running the embedder: one small network that tells the known classes from each other and from negatives."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from pyroset.predictive.posterior import Posterior


class Embedded(NamedTuple):
    trunk: Tensor
    """[N, width] The input of the last hidden layer."""
    embedding: Tensor
    """[N, width] The last hidden layer before its ReLU, L2-normalised."""
    logits: Tensor
    """[N, targets] The known classes come first, and the labelled negatives last."""


def embed(embedder: Posterior, scaled: Tensor) -> Embedded:
    *layers, last_hidden, output = embedder.layers
    trunk = scaled[None]
    for layer in layers:
        trunk = layer(trunk).relu_()
    hidden = last_hidden(trunk)
    return Embedded(trunk[0], F.normalize(hidden[0]), output(hidden.relu())[0])
