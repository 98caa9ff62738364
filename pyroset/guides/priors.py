"""The prior of one weight, in units of its layer's scale: a standard normal, or any distribution on the real line."""

import ast
import math
from contextlib import suppress

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from pyroset.base.errors import PyrosetError, first_line

_REAL_NUMBERS = (-1e4, 0.5, 1e4)


class NormalPrior(dist.Independent):
    """N(0, scale²) on every entry of a tensor; its log density takes one pass over the weights, not five."""

    def __init__(self, shape: tuple[int, ...], scale: float, like: Tensor) -> None:
        zero = like.new_zeros((), dtype=torch.promote_types(like.dtype, torch.float32))
        super().__init__(dist.Normal(zero, zero + scale).expand(shape), len(shape))
        self._scale = scale

    def log_prob(self, value: Tensor) -> Tensor:
        constant = value.numel() * math.log(self._scale * math.sqrt(2 * math.pi))
        return value.flatten().dot(value.flatten()) * (-0.5 / self._scale**2) - constant


class ScaledPrior(dist.TorchDistribution):
    """`scale` times a draw of `unit`, on every entry of a tensor. `unit` lives on the CPU."""

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012

    def __init__(self, unit: Distribution, shape: tuple[int, ...], scale: float, like: Tensor) -> None:
        super().__init__(event_shape=torch.Size(shape), validate_args=False)
        self._unit, self._scale, self._device = unit, scale, like.device

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, len(self.event_shape))

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        return self._scale * self._unit.sample((*sample_shape, *self.event_shape)).float().to(self._device)

    def log_prob(self, value: Tensor) -> Tensor:
        of_entries = self._unit.log_prob(value.cpu() / self._scale).to(value.dtype).to(value.device) - math.log(
            self._scale
        )
        return of_entries.flatten(-len(self.event_shape)).sum(-1)


def as_prior(prior: Distribution | str) -> Distribution:
    """Text names one of Pyro's distributions with its numbers, such as "StudentT(3)". It is parsed, and never run."""
    prior = _parse(prior) if isinstance(prior, str) else prior
    if not isinstance(prior, Distribution) or prior.batch_shape or prior.event_shape:
        raise PyrosetError(f"prior must be a distribution of one number, such as StudentT(3); got {prior!r}")
    if prior.support is not None and not prior.support.check(torch.tensor(_REAL_NUMBERS)).all():
        raise PyrosetError(f"prior must cover the whole real line, since weights are free; {as_text(prior)} does not")
    return prior


def _parse(text: str) -> Distribution:
    try:
        match ast.parse(text, mode="eval").body:
            case ast.Call(ast.Name(name), args, keywords) if _is_distribution(kind := getattr(dist, name, None)):
                numbers = [float(ast.literal_eval(x)) for x in args]
                return kind(*numbers, **{str(x.arg): float(ast.literal_eval(x.value)) for x in keywords})  # type: ignore[misc]
        cause = "its numbers are missing" if hasattr(dist, text.strip()) else "Pyro has no such distribution"
    except (SyntaxError, TypeError, ValueError) as error:
        cause = first_line(error)
    raise PyrosetError(f"prior must be a distribution with its numbers, such as StudentT(3); got {text!r}: {cause}")


def _is_distribution(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Distribution)


def as_text(prior: Distribution) -> str:
    """What `as_prior` reads back. One that is not a name and numbers, such as a mixture, keeps its name alone."""
    name = type(prior).__name__
    with suppress(AttributeError, NotImplementedError, TypeError, RuntimeError, PyrosetError):
        numbers = ", ".join(f"{key}={float(getattr(prior, key)):.7g}" for key in prior.arg_constraints)
        _parse(text := f"{name}({numbers})")
        return text
    return name


def normal_scale(prior: Distribution | None) -> float | None:
    """If it is a normal about zero."""
    if prior is None:
        return 1.0
    return float(prior.scale) if isinstance(prior, torch.distributions.Normal) and prior.loc == 0 else None
