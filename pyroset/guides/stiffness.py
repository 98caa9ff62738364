"""The largest curvature that a chain over a whole network will meet, which limits its step."""

import pyro
import torch
from torch import Tensor

from pyroset.guides.head import Head, Weights, in_pairs

_CURVATURE_IMAGES, _POWER_STEPS, _MARGIN_IMAGES = 4096, 15, 8


def largest_curvature(head: Head, weights: Weights, inputs: Tensor, labels: Tensor) -> float:
    """Of the log joint, in units of the prior's."""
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
