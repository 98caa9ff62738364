"""Any Pyro guide, trained by Pyro's own SVI on a head's model."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoLaplaceApproximation
from pyro.optim import ClippedAdam
from torch import Tensor

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import QUIET_LIBRARIES, progress
from pyroset.base.optimiser import LOSS_POINTS, minibatches, require_finite
from pyroset.guides.base import FitInfo, Guide, count, positive
from pyroset.guides.head import Head, Weights, in_pairs, sites
from pyroset.guides.last_layer import LastLayer
from pyroset.guides.variational import fit_point
from pyroset.predictive.posterior import Posterior

Model = Callable[..., Any]
_FINAL_RATE = 0.05  # of the first


@dataclass(frozen=True, kw_only=True)
class PyroGuide(Guide):
    """`factory(model)` returns the Pyro guide. Both are called as `(inputs, labels, n_total)`, on a minibatch.

    By default the model is the last layer on the MAP trunk, since a dense covariance or a flow cannot span a whole
    network. Its sites are "weight0" and "bias0", and with `last_layer=False`, "weight1" and so on too.

    Example:
        >>> pyroset.fit(images, labels, guide=PyroGuide(AutoLowRankMultivariateNormal))
    """

    width_settings = ("temperature",)
    steps_setting = "svi_steps"

    factory: Callable[[Model], Model] = field(kw_only=False)
    last_layer: bool = True
    svi_steps: int = count(1000)
    svi_learning_rate: float = positive(0.02)
    temperature: float = positive(1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.factory) or isinstance(self.factory, torch.nn.Module):
            raise PyrosetError(f"factory must make a guide from a model, as AutoNormal does; got {self.factory!r}")
        try:
            inspect.signature(self.factory).bind("model")
        except TypeError as error:
            raise PyrosetError(
                f"factory must take the model alone, as `lambda model: my_guide` does: {error}"
            ) from None

    @property
    def name(self) -> str:  # type: ignore[override]
        made_by = getattr(getattr(self.factory, "func", self.factory), "__name__", "")
        return f"pyro:{made_by}" if made_by.isidentifier() else "pyro"

    def fit(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        weights, _ = fit_point(self, head, inputs, labels)
        if self.last_layer:
            layer = LastLayer.of(head, weights, inputs, labels).to(inputs.device, torch.float32)
            last, losses = self._fit_all(layer.head, layer.hidden, layer.labels, draws)
            return layer.on_trunk(last), FitInfo(losses, head.point(weights))
        posterior, losses = self._fit_all(head, inputs, labels, draws)
        return posterior, FitInfo(losses, head.point(weights))

    def _fit_all(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, list[float]]:
        def model(inputs: Tensor, labels: Tensor, n_total: float) -> Tensor:
            return head(inputs, labels, n_total)

        n_total, losses = len(labels) / self.temperature, list[float]()
        with (
            pyro.get_param_store().scope(),
            pyro.settings.context(module_local_params=False),  # SVI finds the parameters through the store
            pyro.validation_enabled(False),
            inputs.device,  # a guide makes its tensors on the default device
            QUIET_LIBRARIES,
        ):
            if not callable(guide := self.factory(model)):
                raise PyrosetError(f"the factory must return a Pyro guide; it returned {guide!r}")
            optimiser = ClippedAdam({"lr": self.svi_learning_rate, "lrd": _FINAL_RATE ** (1 / self.svi_steps)})
            svi = SVI(model, guide, optimiser, Trace_ELBO())
            batches = minibatches(len(labels), self.batch_size, self.svi_steps, labels.device)
            for indices in progress(batches, self.name, self.svi_steps):
                arguments = inputs[indices].float(), labels[indices], n_total
                if not losses:
                    _draw(guide, head, arguments)  # which refuses a guide that lacks a site
                losses.append(svi.step(*arguments) / n_total)
                require_finite(torch.tensor(losses[-1]), self.name, "guide", "svi_learning_rate")
            if isinstance(guide, AutoLaplaceApproximation):  # it is a point until asked
                guide = guide.laplace_approximation(inputs.float(), labels, n_total)
            with torch.no_grad():
                drawn = [_draw(guide, head, arguments) for _ in range(draws)]
        stretches = np.array_split(losses, min(LOSS_POINTS, len(losses)))
        return head.freeze(drawn, "independent"), [float(x.mean()) for x in stretches]


def _draw(guide: Model, head: Head, arguments: tuple[Tensor, Tensor, float]) -> Weights:
    nodes: dict[str, Any] = pyro.poutine.trace(guide).get_trace(*arguments).nodes
    shapes = sites([(shape, shape[1:]) for shape in head.shapes])
    for name, shape in shapes.items():
        if name not in nodes or nodes[name]["value"].shape != shape:
            raise PyrosetError(f"the Pyro guide must sample the site {name!r}, of shape {list(shape)}")
    return in_pairs([nodes[name]["value"].detach().float() for name in shapes])
