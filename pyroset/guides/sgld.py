"""Stochastic gradient Langevin dynamics (Welling and Teh, 2011) on the model's log joint, from the MAP.

    θ ← θ + ε σ² ∇ log p(θ, data) + sqrt(2 ε σ² · temperature) ξ

σ is each layer's prior scale, and ε is `step_size` over the largest curvature at the start, so that one
setting serves any amount of data. A finite step and minibatch noise both bias the draws.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import pyro
import torch
from torch import Tensor

from pyroset.base.devices import mixed_precision
from pyroset.base.errors import PyrosetError, require_count, require_positive
from pyroset.base.messages import progress
from pyroset.base.optimiser import minibatches, require_finite
from pyroset.guides.base import FitInfo, Guide
from pyroset.guides.chains import TracedQuantities, kept_positions
from pyroset.guides.head import Head, Weights
from pyroset.guides.variational import fit_point, minibatch
from pyroset.predictive.posterior import Posterior

_CURVATURE_IMAGES, _POWER_STEPS, _MARGIN_IMAGES = 4096, 15, 8


@dataclass(frozen=True, kw_only=True)
class SGLD(Guide):
    """Each chain takes `warmup` steps, then `samples` · `thin` more. At most `kept` draws are saved."""

    name = "sgld"
    width_settings = ("step_size", "temperature")
    draws_setting = "kept"
    length_settings = ("samples", "thin")
    unseen_bias = "R-hat cannot see the bias of a finite step: halve the step size and compare."

    chains: int = 4
    warmup: int = 100
    samples: int = 40
    thin: int = 4
    kept: int = 20
    step_size: float = 0.1
    temperature: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, minimum in (("chains", 2), ("warmup", 0), ("samples", 4), ("thin", 1), ("kept", 2)):
            require_count(name, getattr(self, name), minimum)
        require_positive("temperature", self.temperature)
        require_positive("step_size", self.step_size)
        if self.step_size >= 2:
            raise PyrosetError(f"step_size must be below 2, where the chain is unstable; got {self.step_size}")

    def fit(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        start, losses = fit_point(self, head, inputs, labels)
        quantities = TracedQuantities(point := head.point(start), inputs, labels)
        positions = set(kept_positions(self.samples, self.chains, min(draws, self.kept)))
        kept, trace = [], []
        with pyro.validation_enabled(False):
            epsilon = self._epsilon(head, start, inputs, labels)
            for _ in progress(range(self.chains), "sgld chains"):
                for position, weights in enumerate(self._chain(head, start, inputs, labels, epsilon)):
                    trace.append(quantities(head.point(weights)))
                    if position in positions:
                        kept.append(weights)
                require_finite(trace[-1], self.name, "guide", "step_size")
        traces = torch.cat(trace).unflatten(0, (self.chains, -1)).cpu().numpy()
        return head.freeze(kept, "chains", self.chains), FitInfo(losses, point, traces=traces)

    def _epsilon(self, head: Head, start: Weights, inputs: Tensor, labels: Tensor) -> float:
        likelihood_scale = max(1, len(labels) / self.batch_size)
        at_start = _largest_curvature(head, start, inputs, labels)
        return self.step_size / max(at_start, likelihood_scale * _one_image_curvature(head, start, inputs, labels))

    def _chain(self, head: Head, start: Weights, inputs: Tensor, labels: Tensor, epsilon: float) -> Iterator[Weights]:
        """The weights at every `thin`-th step after the warm-up."""
        theta, stds = _leaves(head, start)
        steps = self.warmup + self.samples * self.thin
        for step, indices in enumerate(minibatches(len(labels), self.batch_size, steps, labels.device), 1):
            batch, batch_labels = minibatch(inputs, labels, indices)
            with mixed_precision(batch.device, batch.dtype == torch.bfloat16):
                log_joint = head.log_joint(_pairs(theta), batch, batch_labels, len(labels))
            gradients = torch.autograd.grad(log_joint, theta)
            with torch.no_grad():
                for value, gradient, std in zip(theta, gradients, stds, strict=True):
                    value.add_(gradient, alpha=epsilon * std**2)
                    value.add_(torch.randn_like(value), alpha=std * (2 * epsilon * self.temperature) ** 0.5)
            if step > self.warmup and (step - self.warmup) % self.thin == 0:
                yield _pairs([value.detach().clone() for value in theta])


def _leaves(head: Head, weights: Weights) -> tuple[list[Tensor], list[float]]:
    """Copies to differentiate by, and each one's prior scale."""
    theta = [value.clone().requires_grad_() for pair in weights for value in pair]
    return theta, [head.prior_std(index // 2) for index in range(len(theta))]


def _pairs(values: list[Tensor]) -> Weights:
    return list(zip(values[::2], values[1::2], strict=True))


def _largest_curvature(head: Head, weights: Weights, inputs: Tensor, labels: Tensor) -> float:
    """Of the log joint, in units of the prior's, by power iteration."""
    theta, stds = _leaves(head, weights)
    indices = torch.randperm(len(labels), device=labels.device)[:_CURVATURE_IMAGES]
    log_joint = head.log_joint(_pairs(theta), inputs[indices].float(), labels[indices], len(labels))
    gradients = torch.autograd.grad(log_joint, theta, create_graph=True)
    vector = [torch.randn_like(value) for value in theta]
    for _ in range(_POWER_STEPS):
        norm = torch.stack([part.square().sum() for part in vector]).sum().sqrt()
        scaled = [part * (std / norm) for part, std in zip(vector, stds, strict=True)]
        product = torch.autograd.grad(gradients, theta, scaled, retain_graph=True)
        vector = [part * std for part, std in zip(product, stds, strict=True)]
    return norm.item()


def _one_image_curvature(head: Head, weights: Weights, inputs: Tensor, labels: Tensor) -> float:
    """What one image on the decision boundary would add: a quarter of its margin's squared gradient.

    A MAP that separates its data has almost no curvature, until the first step puts an image there.
    """
    theta, stds = _leaves(head, weights)
    squares = []
    for index in torch.randperm(len(labels))[:_MARGIN_IMAGES].tolist():
        image, label = inputs[index : index + 1].float(), labels[index : index + 1]
        right, wrong = (head.log_joint(_pairs(theta), image, y) for y in (label, (label + 1) % head.widths[-1]))
        gradients = torch.autograd.grad(right - wrong, theta)
        squares.append(torch.stack([(x * std).square().sum() for x, std in zip(gradients, stds, strict=True)]).sum())
    return torch.stack(squares).mean().item() / 4
