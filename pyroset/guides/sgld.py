"""Stochastic gradient Langevin dynamics (Welling and Teh, 2011) on the model's log joint, with momentum.

    p ← a·p + ε ∇ log p(z, data) + sqrt((1 − a²)·temperature) ξ,    z ← z + ε·p,    a = exp(−friction·ε)

z are preconditioned coordinates, in which one `step_size` ε serves any data: those of the last layer's Laplace
approximation, or for a whole network, the weights in units of the prior and the largest curvature. A finite step and
minibatch noise both bias the draws.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyro
import torch
from torch import Tensor

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import progress
from pyroset.base.optimiser import minibatches, require_finite
from pyroset.guides.base import FitInfo, Guide, count, positive
from pyroset.guides.chains import TracedQuantities, kept_positions
from pyroset.guides.head import Head, Weights, in_pairs
from pyroset.guides.last_layer import LastLayer, as_weights
from pyroset.guides.variational import fit_point
from pyroset.predictive.posterior import Posterior

_FRICTION = 0.5
_MAX_MOMENTUM = 6.0  # standard deviations: only a start far from the posterior reaches it
_KEPT_NETWORKS = 20
_CURVATURE_IMAGES, _POWER_STEPS, _MARGIN_IMAGES = 4096, 15, 8


class _Target(NamedTuple):
    """What the chains sample, in their own coordinates."""

    head: Head
    inputs: Tensor
    labels: Tensor
    starts: Tensor
    """[chains, ...]"""
    weights_of: Callable[[Tensor], Weights]
    noise_like: Callable[[Tensor], Tensor] = torch.randn_like


@dataclass(frozen=True, kw_only=True)
class SGLD(Guide):
    """Each chain takes `warmup` steps, then `samples` · `thin` more, on batches of `sampling_batch_size`.

    At most `kept` draws are saved. With None, that is all that are asked for, or 20 whole networks.
    """

    name = "sgld"
    width_settings = ("step_size", "temperature")
    draws_setting = "kept"
    length_settings = ("samples", "thin")
    unseen_bias = "R-hat cannot see the bias of a finite step: halve the step size and compare."

    chains: int = count(4, at_least=2)
    warmup: int = count(300, at_least=0)
    samples: int = count(150, at_least=4)
    thin: int = count(10)
    kept: int | None = count(None, at_least=2)
    step_size: float = positive(0.2)
    temperature: float = positive(1.0)
    last_layer: bool = True
    sampling_batch_size: int = count(4096)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step_size >= 2:
            raise PyrosetError(f"step_size must be below 2, where the chain is unstable; got {self.step_size}")

    def fit(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        weights, losses = fit_point(self, head, inputs, labels)
        if self.last_layer:
            layer = LastLayer.of(head, weights, inputs, labels)
            last, traces = self._sample(self._last_layer(layer), as_weights(layer.theta.float()), draws)
            posterior = layer.on_trunk(last)
        else:
            target = self._whole_network(head, weights, inputs, labels)
            posterior, traces = self._sample(target, weights, min(draws, self.kept or _KEPT_NETWORKS))
        return posterior, FitInfo(losses, head.point(weights), traces=traces.cpu().numpy())

    def _last_layer(self, layer: LastLayer) -> _Target:
        """The chains start at draws of the normal about the mode, which is wider than the posterior."""
        device = layer.hidden.device
        normal = layer.laplace(tune_prior=False, recentre=False)[1].to(device, torch.float32)
        return _Target(
            layer.head,
            layer.hidden.float(),
            layer.labels,
            starts=normal.noise(self.chains),
            weights_of=lambda z: as_weights(normal.from_white(z)),
            noise_like=lambda z: normal.noise(len(z)),
        )

    def _whole_network(self, head: Head, first: Weights, inputs: Tensor, labels: Tensor) -> _Target:
        """Each chain starts at a MAP of its own."""
        maps = [first, *(fit_point(self, head, inputs, labels)[0] for _ in range(1, self.chains))]
        stiffness = math.sqrt(_largest_curvature(head, first, inputs, labels))
        units = [head.prior_std(layer) / stiffness for layer in range(len(first))]

        def flat(weights: Weights) -> Tensor:
            return torch.cat([x.flatten() / unit for pair, unit in zip(weights, units, strict=True) for x in pair])

        def weights_of(z: Tensor) -> Weights:
            parts = z.split([(n_inputs + 1) * n_outputs for n_inputs, n_outputs in head.shapes])
            return [
                as_weights(unit * x.view(-1, n))[0] for x, unit, (_, n) in zip(parts, units, head.shapes, strict=True)
            ]

        return _Target(head, inputs, labels, torch.stack([flat(x) for x in maps]), weights_of)

    def _sample(self, target: _Target, start: Weights, draws: int) -> tuple[Posterior, Tensor]:
        """The frozen draws, and the traces [chain, sample, quantity]."""
        head, kept, traces = target.head, [], []
        quantities = TracedQuantities(head.point(start), target.inputs, target.labels)
        positions = set(kept_positions(self.samples, self.chains, min(draws, self.kept or draws)))
        for position, z in enumerate(self._steps(target)):
            of_chains = [target.weights_of(x) for x in z]
            traces.append(quantities(head.freeze(of_chains, "chains", self.chains)))
            if position in positions:
                kept.append(of_chains)
        require_finite(traces[-1], self.name, "guide", "step_size")
        by_chain = [weights for chain in zip(*kept, strict=True) for weights in chain]
        return head.freeze(by_chain, "chains", self.chains), torch.stack(traces, 1)

    def _steps(self, target: _Target) -> Iterator[Tensor]:
        """z [chains, ...] at every `thin`-th step after the warm-up. The chains share each minibatch."""
        head, inputs, labels, z, weights_of, noise_like = target
        # Minibatch noise heats the chain by ε·(N/B)/friction, so both make way for it.
        noisiness = math.sqrt(max(1, len(labels) / self.sampling_batch_size))
        epsilon, decay = self.step_size / noisiness, math.exp(-_FRICTION * self.step_size)
        spread, steps = math.sqrt(self.temperature), self.warmup + self.samples * self.thin
        momentum = torch.zeros_like(z)
        log_joints = torch.vmap(lambda z, x, y: head.log_joint(weights_of(z), x, y, len(labels)), (0, None, None))
        batches = minibatches(len(labels), self.sampling_batch_size, steps, labels.device)
        for step, indices in enumerate(progress(batches, self.name, steps), 1):
            with pyro.validation_enabled(False):
                total = log_joints(leaf := z.detach().requires_grad_(), inputs[indices].float(), labels[indices]).sum()
            momentum = decay * momentum + epsilon * torch.autograd.grad(total, leaf)[0]
            momentum += spread * math.sqrt(1 - decay**2) * noise_like(z)
            z = z + epsilon * momentum.clamp_(-_MAX_MOMENTUM * spread, _MAX_MOMENTUM * spread)
            if step > self.warmup and (step - self.warmup) % self.thin == 0:
                yield z


def _largest_curvature(head: Head, weights: Weights, inputs: Tensor, labels: Tensor) -> float:
    """Of the log joint, in units of the prior's. It limits the step of a chain over a whole network."""
    theta = [value.clone().requires_grad_() for pair in weights for value in pair]
    stds = [head.prior_std(index // 2) for index in range(len(theta))]
    with pyro.validation_enabled(False):
        return max(of(head, theta, stds, inputs, labels) for of in (_at_weights, _one_image_curvature))


def _at_weights(head: Head, theta: list[Tensor], stds: list[float], inputs: Tensor, labels: Tensor) -> float:
    """By power iteration. `stds` are the prior scales of the parts of `theta`."""
    indices = torch.randperm(len(labels), device=labels.device)[:_CURVATURE_IMAGES]
    log_joint = head.log_joint(in_pairs(theta), inputs[indices].float(), labels[indices], len(labels))
    gradients = torch.autograd.grad(log_joint, theta, create_graph=True)
    vector = [torch.randn_like(value) for value in theta]
    for _ in range(_POWER_STEPS):
        norm = torch.stack([part.square().sum() for part in vector]).sum().sqrt()
        scaled = [part * (std / norm) for part, std in zip(vector, stds, strict=True)]
        product = torch.autograd.grad(gradients, theta, scaled, retain_graph=True)
        vector = [part * std for part, std in zip(product, stds, strict=True)]
    return norm.item()


def _one_image_curvature(head: Head, theta: list[Tensor], stds: list[float], inputs: Tensor, labels: Tensor) -> float:
    """What one image on the decision boundary would add: a quarter of its margin's squared gradient.

    A MAP that separates its data has almost no curvature, until the first step puts an image there.
    """
    squares = []
    for index in torch.randperm(len(labels))[:_MARGIN_IMAGES].tolist():
        image, label = inputs[index : index + 1].float(), labels[index : index + 1]
        right, wrong = (head.log_joint(in_pairs(theta), image, y) for y in (label, (label + 1) % head.widths[-1]))
        gradients = torch.autograd.grad(right - wrong, theta)
        squares.append(torch.stack([(x * std).square().sum() for x, std in zip(gradients, stds, strict=True)]).sum())
    return torch.stack(squares).mean().item() / 4
