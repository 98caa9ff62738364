"""How far last-layer approximations lie from NUTS, all on one MAP trunk, one prior and one subsample."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pyroset.analysis.diagnostics import chains
from pyroset.analysis.diagnostics.section import Section
from pyroset.base.batches import in_batches
from pyroset.base.devices import batch_size_for
from pyroset.base.messages import note
from pyroset.base.torch_state import seeded
from pyroset.encoders.base import Encoder
from pyroset.encoders.features import FeatureStore
from pyroset.guides import MAP, NUTS, Guide, Laplace, MeanField
from pyroset.guides.base import GUIDES
from pyroset.guides.chains import TracedQuantities, why_not_mixed
from pyroset.guides.last_layer import LastLayer
from pyroset.guides.meanfield import MeanFieldQ
from pyroset.guides.pyro_state import isolated_pyro
from pyroset.guides.variational import fit_point, train
from pyroset.predictive.marginal import marginalise
from pyroset.predictive.posterior import Posterior
from pyroset.runs.finding import find_splits
from pyroset.runs.run import Run
from pyroset.training.checks import GUIDE_OF, HEAD_TITLES
from pyroset.training.fitting import head_seed
from pyroset.training.recipes import HeadTask

NOISE_FACTOR, SMALL_DISTANCE = 2.0, 0.01
_DRAWS = 2000  # of each normal approximation: their own noise should be small beside NUTS's
_MEANFIELD = MeanField(temperature=1.0, initial_scale=0.3, min_steps=800, learning_rate=0.02)
_LAST_LAYER_GUIDES = (MAP, Laplace, NUTS)


def measure(run: Run, encoder: Encoder, features: Tensor, data_dir: str | None, folder: Path) -> dict[str, Any]:
    """For each head with anything to infer, on the test images' `features`. The chains are saved in `folder`."""
    settings, numbers = run.settings, {}
    data = settings.recipe.prepare(FeatureStore(encoder), find_splits(run, data_dir), settings.seed)
    inputs = in_batches(data.neck, features, batch_size_for(features.device, data.neck.floats_per_image))
    jobs = {"class_head": (data.class_task, inputs.class_head), "set_head": (data.set_task, inputs.set_head)}
    for name, (task, probes) in jobs.items():
        if task.head.widths[-1] > 1:
            note(f"sampling the {HEAD_TITLES[name]}'s last layer with NUTS")
            sampler, task = _sampler_like(getattr(settings, GUIDE_OF[name])), task.on_best_device()
            with seeded(head_seed(settings.seed, name), task.inputs.device), isolated_pyro():  # for the same trunk
                numbers[name] = compare(sampler, task, probes.to(task.inputs.device), folder / f"{name}_reference.nc")
    return numbers


def _sampler_like(guide: Guide) -> NUTS:
    """NUTS with the guide's prior and training, and with its subsample if it has one."""
    if isinstance(guide, NUTS):
        return guide
    shared = {field.name: getattr(guide, field.name) for field in fields(Guide)}
    if isinstance(guide, Laplace):
        shared |= {"tune_prior": guide.tune_prior, "max_points": guide.max_points or NUTS.max_points}
    return NUTS(**shared)


def compare(sampler: NUTS, task: HeadTask, probes: Tensor, path: Path) -> dict[str, Any]:
    head = replace(task.head, prior_scale=sampler.prior_scale)
    weights, _ = fit_point(sampler, head, task.inputs, task.labels)
    layer = LastLayer.of(head, weights, task.inputs, task.labels, sampler.max_points)
    layer, curvature = layer.laplace(sampler.tune_prior)
    thetas, diverging = sampler.sample(layer, curvature)
    point, every_draw = head.point(weights), layer.on_trunk(weights, thetas.flatten(0, 1), "chains", sampler.chains)
    traces = (
        TracedQuantities(point, task.inputs, task.labels)(every_draw).unflatten(0, (sampler.chains, -1)).cpu().numpy()
    )
    chains.save(path, traces, diverging)

    hidden = point.hidden(probes)[0]

    def predict(draws: Tensor) -> Tensor:
        return _mean_probs(layer.on_trunk(weights[-1:], draws.flatten(0, -3), "independent"), hidden)

    nuts, half = predict(thetas), sampler.chains // 2
    candidates = {
        "map": predict(layer.theta[None]),
        "laplace": predict(layer.normal_draws(curvature, _DRAWS)),
        "meanfield": _mean_probs(_meanfield(layer, hidden.device), hidden),
    }
    return {
        "probes": len(probes),
        "points": len(layer.labels),
        "available_points": len(task.labels),
        "prior_precision": layer.prior_precision,
        "chains": chains.measure(traces, diverging),
        "noise": distance(predict(thetas[:half]), predict(thetas[half:])),
        "guides": {name: distance(probs, nuts) for name, probs in candidates.items()},
    }


def _meanfield(layer: LastLayer, device: torch.device) -> Posterior:
    """Untempered, so that it aims at the very posterior that NUTS samples."""
    theta = layer.theta.float().to(device)
    q = MeanFieldQ([(theta[:-1], theta[-1])], [_MEANFIELD.initial_scale * layer.head.prior_std(0)])
    train(_MEANFIELD, layer.head, q, layer.hidden.float().to(device), layer.labels.to(device))
    return q.freeze(layer.head, _DRAWS)


def _mean_probs(posterior: Posterior, inputs: Tensor) -> Tensor:
    batch_size = batch_size_for(inputs.device, posterior.floats_per_image)
    return in_batches(lambda batch: marginalise(posterior, batch).probs, inputs, batch_size)


def distance(probs: Tensor, other: Tensor) -> dict[str, float]:
    """Between two predictives [N, K]: total variation, how often the argmax differs, and the entropy's excess."""
    variation = (probs - other).abs().sum(1) / 2
    return {
        "mean": variation.mean().item(),
        "max": variation.max().item(),
        "labels_differ": (probs.argmax(1) != other.argmax(1)).float().mean().item(),
        "entropy_excess": (torch.special.entr(probs) - torch.special.entr(other)).sum(1).mean().item(),
    }


def _is_last_layer(guide: str) -> bool:
    return issubclass(GUIDES[guide], _LAST_LAYER_GUIDES)


def describe(numbers: dict[str, dict[str, Any]], heads: dict[str, dict[str, Any]]) -> Section:
    section = Section()
    for name, x in numbers.items():
        title, own, noise = HEAD_TITLES[name], heads[name]["guide"], x["noise"]["mean"]
        rows = [
            [guide, f"{d['mean']:.4f}", f"{d['max']:.4f}", f"{d['labels_differ']:.1%}", f"{d['entropy_excess']:+.3f}"]
            for guide, d in [*x["guides"].items(), ("NUTS, between chains", x["noise"])]
        ]
        header = ["Last layer", "mean", "worst", "labels differ", "entropy excess"]
        section.table(f"The {title}: total variation from NUTS on {x['probes']:,} test images", header, rows)
        if x["points"] < x["available_points"]:
            section.note(
                f"The {title}'s reference uses a subsample, {x['points']:,} of {x['available_points']:,} training "
                "examples, for NUTS and for all that is compared with it."
            )
        if why_not_mixed(x["chains"]["rhat"]) or x["chains"]["divergences"]:
            section.warning(
                f"The {title}'s NUTS reference is itself in doubt: its chains diverged or have not mixed.",
                f"Read its distances as rough, or fit with --guide nuts and raise {GUIDE_OF[name]}.warmup and samples.",
            )
        limit = max(NOISE_FACTOR * noise, SMALL_DISTANCE)
        distances = ", ".join(f"{guide} {d['mean']:.4f}" for guide, d in x["guides"].items())
        text = f"The {title}'s last layer lies this far from NUTS: {distances}; NUTS's own noise is {noise:.4f}."
        if _is_last_layer(own) and own in x["guides"] and x["guides"][own]["mean"] > limit:
            section.warning(
                f"{text} This run's guide, {own}, is clearly off.",
                f"If the probabilities matter, fit with --{GUIDE_OF[name].replace('_', '-')} nuts.",
            )
        elif _is_last_layer(own):
            section.ok(text)
        else:
            section.note(text)
    if others := sorted({guide for name in numbers if not _is_last_layer(guide := heads[name]["guide"])}):
        section.note(
            f"NUTS on the last layer is no reference for this run's {' and '.join(others)}, which spans the whole "
            "network. The distances are those of last-layer guides fitted for this comparison.",
            "Judge whole-network guides on held-out scores, with `pyroset compare`.",
        )
    return section
