"""One head of a model as ArviZ takes it. docs/research.md lists the groups and variables."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyroset.analysis.weights import weight_draws
from pyroset.base import arviz_compat
from pyroset.base.batches import in_batches
from pyroset.base.devices import batch_size_for
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.base.torch_state import seeded
from pyroset.data.names import UNKNOWN, counted
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices
from pyroset.guides import MAP
from pyroset.guides.base import isolated_pyro
from pyroset.guides.head import Head, NetworkHead
from pyroset.model.model import Model
from pyroset.predictive.posterior import Layer, Posterior, SoftMaximum
from pyroset.training.checks import GUIDE_OF
from pyroset.training.recipes.head_tasks import score_head
from pyroset.training.settings import saved_recipe

MAX_VALUES = 200_000_000
_TIE_BREAK = 1e-10  # far below float32's rounding
_HEADS = {"class": ("class_head", "y"), "set": ("set_head", "s")}
"""Each head's attribute of the `Model`, and what the paper calls its outcome."""
_Draws = dict[str, tuple[Sequence[str], Tensor]]
"""Each variable's values [T, ...], after the names of the axes that follow the first."""


def to_arviz(model: Model, images: Samples, head: str, all_layers: bool) -> Any:
    if head not in _HEADS:
        raise PyrosetError(f"head must be 'class' or 'set'; got {head!r}")
    name, variable = _HEADS[head]
    posterior: Posterior = getattr(model, name)
    positions, truth = _outcomes(model, images, head)
    outcomes = model.classes if head == "class" else ["known", UNKNOWN]
    layers = {
        "" if index == posterior.n_hidden else str(index): layer
        for index, layer in enumerate(list(posterior.layers)[: posterior.n_hidden + 1])
        if index == posterior.n_hidden or (all_layers and layer.sizes["draws"] == posterior.draws)
    }
    n_weights = sum(layer.sizes["inputs"] * layer.sizes["outputs"] for layer in layers.values())
    if (count := posterior.draws * (len(truth) * len(outcomes) + 2 * n_weights)) > MAX_VALUES:
        raise PyrosetError(
            f"that would be {count:,} numbers, and the limit is {MAX_VALUES:,}; give fewer images, layers or draws"
        )

    with seeded(0, device := model.encoder.device), isolated_pyro(), torch.no_grad():
        features = model.neck_inputs(images[positions])
        size = min(model.batch_size, batch_size_for(device, 2 * posterior.draws * len(outcomes)))
        logits = in_batches(lambda x: posterior(getattr(model.neck(x), name)).transpose(0, 1).cpu(), features, size)
        log_probs = logits.transpose(0, 1).log_softmax(2)
        drawn: dict[str, _Draws] = {
            "posterior": {key: x for suffix, layer in layers.items() for key, x in _weights(layer, suffix).items()},
            "prior": _prior(model, name, layers, posterior.draws),
            "posterior_predictive": {
                variable: (["image"], torch.distributions.Categorical(logits=log_probs).sample()),
                "probability": (["image", "outcome"], log_probs.exp()),
            },
            "log_likelihood": {variable: (["image"], _without_ties(log_probs[:, range(len(truth)), truth]))},
        }

    def by_chain(group: str, values: Tensor) -> np.ndarray:
        return values.unflatten(0, (1 if group == "prior" else posterior.chains, -1)).cpu().numpy().copy()

    groups: dict[str, arviz_compat.Variables] = {
        group: {key: (axes, by_chain(group, x)) for key, (axes, x) in variables.items()}
        for group, variables in drawn.items()
        if variables
    }
    outputs = [*outcomes, *(f"{x} noise" for x in outcomes)][: layers[""].sizes["outputs"]]
    coords = {"image": positions.tolist(), "outcome": outcomes, "output": outputs, "score": model.neck.score_names}
    return arviz_compat.inference_data(groups | {"observed_data": {variable: (["image"], truth)}}, coords)


def _outcomes(model: Model, images: Samples, head: str) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the images that the head has an outcome for, and each one's index."""
    is_known = np.isin(images.labels, model.classes)
    positions = np.flatnonzero(is_known | (head == "set"))
    if not len(positions):
        raise PyrosetError("there is no image of a known class" if len(images) else "there are no images")
    if n_others := len(images) - len(positions):
        warn(f"left out {counted(n_others, 'image')} of no known class, which only the set head has an outcome for")
    return positions, (~is_known).astype(int) if head == "set" else class_indices(
        images.labels[positions], model.classes
    )


def _without_ties(log_likelihood: Tensor) -> Tensor:
    """ArviZ 1.x's LOO raises where an image's worst draws tie, as dropout's and saturated ones do."""
    return (values := log_likelihood.double()) - _TIE_BREAK * torch.rand_like(values)


def _weights(layer: Layer, suffix: str) -> _Draws:
    if isinstance(layer, SoftMaximum):
        by_score: _Draws = {"weight": (["score"], layer.log_weight.exp()), "slope": (["score"], layer.slope)}
        return by_score | {name: ([], x) for name, x in layer.named_buffers() if x.dim() == 1}
    weight, bias = weight_draws(layer)
    axes = [f"input{suffix}", f"output{suffix}"]
    return {f"weight{suffix}": (axes, weight), f"bias{suffix}": (axes[1:], bias)}


def _prior(model: Model, name: str, layers: dict[str, Layer], draws: int) -> _Draws:
    """Of the same variables, under the prior that the fit used, tuned or not. Empty if the model cannot say which."""
    settings, prior = model.provenance["settings"], _Draws()
    try:
        guide, facts = MAP().but(**settings[GUIDE_OF[name]]), model.provenance["facts"][name]
    except (KeyError, PyrosetError):
        warn("there is no prior group: the model file does not hold its prior, or that is more than a name and numbers")
        return prior
    for suffix, layer in layers.items():
        head: Head = guide.under_prior(NetworkHead((layer.sizes["inputs"], layer.sizes["outputs"])))
        if isinstance(layer, SoftMaximum):
            base_rate = saved_recipe(settings).base_rate  # type: ignore[attr-defined]
            head = score_head(model.neck.score_names, base_rate, base_rate, is_tiled=model.encoder.n_tiles > 1)
            head = guide.under_prior(head)
        elif not suffix and "prior_precision" in facts:
            head = replace(head, prior_scale=math.sqrt(head.widths[0] / facts["prior_precision"]))
        frozen = head.freeze([head.sample_prior(torch.zeros(())) for _ in range(draws)], "independent")
        prior |= _weights(frozen.layers[0], suffix)
    return prior
