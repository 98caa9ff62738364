"""Training the embedder, which an encoder that was trained on few images needs to tell their classes apart."""

from itertools import pairwise
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.base.devices import mixed_precision
from pyroset.base.optimiser import Schedule, minimise
from pyroset.model.scores.features import principal_axes
from pyroset.predictive.posterior import Posterior
from pyroset.training.recipes.examples import Examples

_N_AXES, _AXES_EXAMPLES, _WIDTHS = 256, 3000, (256, 256, 128)
_EPOCHS, _THOROUGH_EPOCHS, _MIN_STEPS, _BATCH_SIZE, _LEARNING_RATE = 2, 8, 150, 256, 4e-3
_DROPOUT, _PRIOR_SCALE = 0.25, 8.0


class Components(NamedTuple):
    """The features' principal components, on which an embedder learns many times faster. They use no label."""

    axes: Tensor
    """[D, C]"""
    values: Tensor
    """[N, C] Of every row of the training set."""

    @classmethod
    def of(cls, examples: Examples) -> Self:
        axes = principal_axes(examples[torch.randperm(len(examples))[:_AXES_EXAMPLES]].scaled, _N_AXES)
        return cls(axes, torch.cat([batch.scaled @ axes for batch in examples.batches()]))


def fit_embedder(
    examples: Examples, components: Components, n_targets: int, *, thorough: bool
) -> tuple[Posterior, list[float]]:
    """One that stands alone may be trained more `thorough`ly than one that its folds' embedders must resemble."""
    axes, inputs, targets = components.axes, components.values[examples.rows], examples.targets
    layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise([axes.shape[1], *_WIDTHS, n_targets])).to(axes.device)

    def loss(indices: Tensor) -> Tensor:
        hidden = inputs[indices]
        hidden = hidden * (torch.rand_like(hidden) > _DROPOUT) / (1 - _DROPOUT)
        with mixed_precision(axes.device):
            for index, layer in enumerate(layers):
                hidden = layer(hidden.relu() if index else hidden)
        return F.cross_entropy(hidden.float(), targets[indices])

    steps = max(_MIN_STEPS, (_THOROUGH_EPOCHS if thorough else _EPOCHS) * len(inputs) // _BATCH_SIZE)
    decay = _N_AXES / _PRIOR_SCALE**2 / len(inputs)
    losses = minimise(
        layers, loss, len(inputs), Schedule(steps, _BATCH_SIZE, _LEARNING_RATE), "embedder", "recipe", decay
    )
    values = [x.detach() for x in layers.parameters()]
    (first, bias), *others = [(weight.T, bias) for weight, bias in zip(values[::2], values[1::2], strict=True)]
    return Posterior.point([(axes @ first, bias), *others]), losses
