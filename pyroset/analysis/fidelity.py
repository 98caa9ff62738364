"""How near guides come to NUTS on one and the same posterior: a head's last layer, given its MAP trunk.

A head with no trunk, as the robust recipe's set head is, is taken whole. Every guide gets the same examples and
prior, at temperature 1.
"""

import math
import time
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyroset.base.batches import in_batches
from pyroset.base.devices import batch_size_for
from pyroset.base.errors import PyrosetError, cause_of
from pyroset.guides import MAP, NUTS, FitInfo, Guide
from pyroset.guides.chains import describe_chains
from pyroset.guides.head import NetworkHead
from pyroset.guides.last_layer import subsample
from pyroset.predictive.posterior import Posterior
from pyroset.training.fitting import fit_head
from pyroset.training.recipes import HeadTask

_DRAWS = 1000  # so that a guide's own noise is small beside NUTS's
_LR_MULTIPLIER = 20  # one layer alone must grow far larger than it does in a network


def require_known_reference(reference: str | None) -> None:
    if reference not in (None, "nuts"):
        raise PyrosetError(f"the reference must be nuts; got {reference!r}")


class Predictive(NamedTuple):
    """The probabilities [N, K] over the draws."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, posterior: Posterior, inputs: Tensor, draws: slice = slice(None)) -> "Predictive":
        def moments(batch: Tensor) -> Predictive:
            return cls(*reversed(torch.var_mean(posterior(batch)[draws].softmax(2), 0, correction=0)))

        return in_batches(moments, inputs, batch_size_for(inputs.device, 2 * posterior.floats_per_image))


def distance(guide: Predictive, reference: Predictive) -> dict[str, float]:
    """`mean` and `max` are of the total variation. `spread_ratio` is that of the draws' standard deviations."""
    variation = (guide.mean - reference.mean).abs().sum(1) / 2
    return {
        "mean": variation.mean().item(),
        "max": variation.max().item(),
        "labels_differ": (guide.mean.argmax(1) != reference.mean.argmax(1)).float().mean().item(),
        "entropy_excess": (torch.special.entr(guide.mean) - torch.special.entr(reference.mean)).sum(1).mean().item(),
        "spread_ratio": (guide.variance.sum() / reference.variance.sum().clamp(min=1e-30)).sqrt().item(),
    }


def against_nuts(
    sampler: NUTS,
    guides: dict[str, Guide],
    task: HeadTask,
    probes: Tensor,
    seed: int,
    prior_precision: float | None = None,
) -> tuple[dict[str, Any], FitInfo]:
    """The distances on the head's inputs `probes`, as docs/formats.md describes them, and NUTS's chains.

    The prior and the trunk's training are the `sampler`'s, but for a last layer's tuned `prior_precision`.
    """
    trunk, _ = fit_head(sampler.as_guide_of(MAP), task, 2, seed)
    indices = subsample(task.labels, sampler.max_points)
    hidden, probes = (trunk.hidden(x.float())[0] for x in (task.inputs[indices], probes))
    layer = HeadTask(hidden, task.labels[indices], task.head.last_layer(), _LR_MULTIPLIER)
    precision = sampler.under_prior(layer.head).prior_std(0) ** -2
    if prior_precision is None or not isinstance(layer.head, NetworkHead):  # no other head's prior is tuned
        prior_precision = precision
    same = {"prior_scale": sampler.prior_scale * math.sqrt(precision / prior_precision), "prior": sampler.prior}
    same |= {"tune_prior": False, "temperature": 1.0, "max_points": len(indices)}

    def fit(guide: Guide, draws: int) -> tuple[Posterior, FitInfo, float]:
        started = time.perf_counter()
        return *fit_head(guide.but(**same), layer, draws, seed), time.perf_counter() - started

    nuts, info, seconds = fit(sampler, sampler.chains * sampler.samples)
    half, reference = sampler.chains // 2 * sampler.samples, Predictive.of(nuts, probes)
    numbers: dict[str, Any] = {
        "probes": len(probes),
        "points": len(indices),
        "available_points": len(task.labels),
        "prior_precision": prior_precision,
        "seconds": seconds,
        "chains": describe_chains(info.traces, info.diverging),  # type: ignore[arg-type]
        "noise": distance(*(Predictive.of(nuts, probes, part) for part in (slice(half), slice(half, None)))),
        "guides": {},
        "failures": {},
    }
    for name, guide in guides.items():
        try:
            posterior, _, seconds = fit(guide, _DRAWS)
            numbers["guides"][name] = distance(Predictive.of(posterior, probes), reference) | {"seconds": seconds}
        except Exception as error:  # whatever one guide does, the minutes of NUTS must not be lost
            numbers["failures"][name] = cause_of(error)
    return numbers, info
