"""The steps of a fit: get an encoder, let the recipe prepare, fit the two heads, calibrate, and check."""

import time
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.base.provenance import versions
from pyroset.base.torch_state import seeded
from pyroset.data.splits import Splits, class_indices
from pyroset.encoders.base import Encoder
from pyroset.encoders.catalogue import make_encoder
from pyroset.guides import Guide
from pyroset.guides.base import FitInfo
from pyroset.guides.pyro_state import isolated_pyro
from pyroset.model.fitted import FittedModel
from pyroset.model.network import Network
from pyroset.predictive.conformal import DEFAULT_RATE, check_rate
from pyroset.predictive.posterior import Posterior
from pyroset.training.checks import warn_if_too_wide, warn_of_bad_chains
from pyroset.training.recipes import HeadTask, TrainingData
from pyroset.training.settings import Settings

_MAX_CHECKED = 2500


@dataclass(frozen=True, eq=False)
class Fit:
    """A model, and what fitting it showed. `infos` and `seconds` are under "class_head" and "set_head"."""

    model: FittedModel
    data: TrainingData
    infos: dict[str, FitInfo]
    seconds: dict[str, float]

    def point_model(self, splits: Splits) -> FittedModel:
        """The same fit with its mean or MAP weights in place of the draws, calibrated anew."""
        heads = self.infos["class_head"].point, self.infos["set_head"].point
        network = Network(self.data.encoder, self.data.neck, *heads)
        scores = network.unknown_scores(self.data.features.exact(splits.calibration))
        return replace(self.model, network=network, calibration_scores=scores.sort().values)


def fit_model(
    splits: Splits,
    settings: Settings,
    device: torch.device,
    encoder: Encoder | None = None,
    module: nn.Module | None = None,
) -> Fit:
    return fit_heads(prepare_training_data(splits, settings, device, encoder, module), splits, settings)


def choose_rate(splits: Splits, settings: Settings) -> float | None:
    """Also refuses, before any training, settings that the data cannot honour."""
    settings.recipe.check_splits(splits)
    if settings.reject_rate is None:
        return settings.recipe.default_reject_rate(len(splits.calibration))
    check_rate(settings.reject_rate, len(splits.calibration))
    return float(settings.reject_rate)


def prepare_training_data(
    splits: Splits,
    settings: Settings,
    device: torch.device,
    encoder: Encoder | None = None,
    module: nn.Module | None = None,
) -> TrainingData:
    """All the work that guides share. Without an `encoder`, one is trained, fetched, or made of `module`."""
    rate = choose_rate(splits, settings)
    if settings.reject_rate is None and rate is not None and rate > DEFAULT_RATE:
        warn(
            f"the reject rate is {rate:.1%}, the smallest that {len(splits.calibration)} calibration images can "
            f"honour; {DEFAULT_RATE:.0%} needs {round(1 / DEFAULT_RATE) - 1} of them"
        )
    encoder_losses: list[float] = []
    if encoder is None:
        encoder, encoder_losses = make_encoder(settings.encoder, splits, settings.seed, device, module)
    data = settings.recipe.prepare(encoder, splits, settings.seed)
    return replace(data, losses={"encoder": encoder_losses} | data.losses) if encoder_losses else data


def head_seed(seed: int, head: str) -> int:
    """Seeds of their own keep the two heads' draws independent."""
    return 2 * int(seed) + ("class_head", "set_head").index(head)


def fit_head(guide: Guide, task: HeadTask, draws: int, seed: int) -> tuple[Posterior, FitInfo]:
    """The draws come back on the task's device, wherever they were fitted."""
    device, task = task.inputs.device, task.on_best_device()
    guide = replace(guide, learning_rate=task.lr_multiplier * guide.learning_rate)
    with seeded(seed, task.inputs.device), isolated_pyro():
        posterior, info = guide.fit(task.head(guide.prior_scale), task.inputs, task.labels, draws)
    return posterior.to(device), replace(info, point=info.point.to(device))


def fit_heads(data: TrainingData, splits: Splits, settings: Settings) -> Fit:
    jobs = {"class_head": (settings.guide, data.class_task), "set_head": (settings.set_guide, data.set_task)}
    heads, infos, seconds = {}, {}, {}
    with seeded(settings.seed, data.encoder.device):
        for name, (guide, task) in jobs.items():
            started = time.perf_counter()
            heads[name], infos[name] = fit_head(guide, task, settings.draws, head_seed(settings.seed, name))
            seconds[name] = time.perf_counter() - started
        model = _calibrate(Network(data.encoder, data.neck, **heads), data, splits, settings)
        for name, (guide, _) in jobs.items():
            warn_if_too_wide(name, guide, heads[name], infos[name].point, *_examples_to_check(name, data, splits))
            warn_of_bad_chains(name, guide, infos[name])
    return Fit(model, data, infos, seconds)


def _calibrate(network: Network, data: TrainingData, splits: Splits, settings: Settings) -> FittedModel:
    scores = network.unknown_scores(data.features.exact(splits.calibration))
    if not scores.isfinite().all():
        raise PyrosetError("the fitted model's output is not finite; lower guide.learning_rate")
    provenance = {"settings": settings.to_json(), "versions": versions(), "data": splits.summary()}
    rate = choose_rate(splits, settings)
    model = FittedModel(network, splits.classes, scores.sort().values, rate, splits.scale, provenance)
    settings.recipe.check_model(model, splits, scores)
    return model


def _examples_to_check(head: str, data: TrainingData, splits: Splits) -> tuple[torch.Tensor, np.ndarray]:
    """Inputs and labels: tuning images for the class head, and for the set head, which needs negatives, its own."""
    if head == "class_head":
        tuning = splits.tuning[:: 1 + len(splits.tuning) // _MAX_CHECKED]
        return data.neck.class_inputs(data.features.for_training(tuning)), class_indices(tuning.labels, splits.classes)
    labels = data.set_task.labels
    by_label = ((labels == label).nonzero()[:, 0] for label in (0, 1))
    indices = torch.cat([x[:: 1 + len(x) // _MAX_CHECKED] for x in by_label])
    return data.set_task.inputs[indices], labels[indices].cpu().numpy()
