"""The steps of a fit: let the recipe prepare, fit the two heads, calibrate, check, and forecast."""

import time
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.base.provenance import versions
from pyroset.base.torch_state import seeded
from pyroset.data.names import counted, listed
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.splits import FITTED_PARTS, Splits, class_indices
from pyroset.guides import Guide
from pyroset.guides.base import FitInfo
from pyroset.guides.pyro_state import isolated_pyro
from pyroset.labelling.audit import Audit
from pyroset.model import calibration
from pyroset.model.fitted import FittedModel
from pyroset.model.network import Network
from pyroset.model.seen import Seen
from pyroset.predictive.conformal import check_rate, images_needed
from pyroset.predictive.label_sets import LabelCalibration
from pyroset.predictive.posterior import Posterior
from pyroset.training.checks import check_chains, warn_if_too_wide
from pyroset.training.forecast import forecast
from pyroset.training.recipes import HeadTask, TrainingData
from pyroset.training.setting_up import SetUp
from pyroset.training.settings import Settings

_MAX_CHECKED, _MISTAKES_NAMED = 2500, 30


@dataclass(frozen=True, eq=False)
class Fit:
    """A model, and what fitting it showed. `infos` and `seconds` are under "class_head" and "set_head"."""

    model: FittedModel
    data: TrainingData
    infos: dict[str, FitInfo]
    seconds: dict[str, float]
    audit: Audit | None = None
    """If the recipe asked for one."""
    field: Samples = NO_SAMPLES
    """Images from the field that the model was then calibrated on."""

    def point_model(self) -> FittedModel:
        """The same fit with its mean or MAP weights in place of the draws, calibrated anew but for the field."""
        heads = self.infos["class_head"].point, self.infos["set_head"].point
        network = self.model.network.with_heads(*heads)
        if len(self.field):
            return replace(self.model, network=network)
        scores = network.unknown_scores(self.data.calibration.inputs)
        return replace(self.model, network=network, calibration_scores=scores.sort().values)

    def calibrated_on(self, field: Samples, reject_rate: float | None) -> Self:
        field = self.model.known_among(field)
        return replace(self, model=self.model.calibrated_on(field, reject_rate), field=field)


def fit_model(start: SetUp, settings: Settings) -> Fit:
    fit = fit_heads(prepare_training_data(start, settings), start.splits, settings)
    return replace(fit, audit=start.audit) if settings.recipe.sets_mistakes_aside else fit


def prepare_training_data(start: SetUp, settings: Settings) -> TrainingData:
    """All the work that guides share."""
    settings.recipe.check_negatives(start.splits.negatives)
    if settings.reject_rate is not None:
        check_rate(settings.reject_rate, start.splits.n_calibrating)
    mistakes = _mistakes(start, settings.reject_rate) if settings.recipe.sets_mistakes_aside else NO_SAMPLES
    splits = replace(start.splits, calibration=start.splits.calibrating)
    trusted = {name: getattr(splits, name).without(mistakes.digests) for name in FITTED_PARTS}
    data = settings.recipe.prepare(start.features, replace(splits, **trusted), settings.seed)
    losses = {"encoder": start.encoder_losses} if start.encoder_losses else {}
    return replace(data, losses=losses | data.losses, set_aside=mistakes)


def _mistakes(start: SetUp, rate: float | None) -> Samples:
    """Strays and wrong labels, which would set the threshold. Enough images stay for a rate that was asked for."""
    splits = start.splits
    to_spare = max(0, splits.n_calibrating - (images_needed(rate) if rate else 1))
    known = splits.fitted_on
    if len(mistakes := known[np.isin(known.digests, start.audit.sure_mistakes(splits)[:to_spare])]):
        warn(
            f"set aside {counted(len(mistakes), 'image')} whose label looks wrong, so the reject rate is of correctly "
            f"labelled images: {listed(mistakes.names(), _MISTAKES_NAMED)}; recipe.set_aside=false keeps them"
        )
    return mistakes


def head_seed(seed: int, head: str) -> int:
    """Seeds of their own keep the two heads' draws independent."""
    return 2 * int(seed) + ("class_head", "set_head").index(head)


def fit_head(guide: Guide, task: HeadTask, draws: int, seed: int) -> tuple[Posterior, FitInfo]:
    """The draws come back on the task's device, wherever they were fitted."""
    device, task = task.inputs.device, task.on_best_device()
    guide = replace(guide, learning_rate=task.lr_multiplier * guide.learning_rate)
    with seeded(seed, task.inputs.device), isolated_pyro():
        result = guide.fit(guide.under_prior(task.head), task.inputs, task.labels, draws)
    if not isinstance(result, tuple) or [type(x) for x in result] != [Posterior, FitInfo]:
        raise PyrosetError(f"the {guide.name} guide's fit must return head.freeze(...) and a FitInfo")
    posterior, info = result
    return posterior.to(device), replace(info, point=info.point.to(device))


def fit_heads(data: TrainingData, splits: Splits, settings: Settings) -> Fit:
    heads, infos, seconds, chains = {}, {}, {}, {}
    with seeded(settings.seed, data.encoder.device):
        for name, guide in settings.guides.items():
            started = time.perf_counter()
            heads[name], infos[name] = fit_head(guide, data.tasks[name], settings.draws, head_seed(settings.seed, name))
            seconds[name] = time.perf_counter() - started
        network = Network(data.encoder, data.neck, **heads, patch_bank=data.patches.bank if data.patches else None)
        model = _calibrate(network, data, splits, settings)
        for name, guide in settings.guides.items():
            inputs, labels = _examples_to_check(name, data, splits)
            if labels.any():  # a set head may have no negative at all
                warn_if_too_wide(name, guide, heads[name], infos[name].point, inputs, labels)
            if described := check_chains(name, guide, infos[name]):
                chains[name] = described
    learnt = {"facts": {name: info.facts for name, info in infos.items()}, "chains": chains}
    return Fit(replace(model, provenance=model.provenance | learnt), data, infos, seconds)


def _calibrate(network: Network, data: TrainingData, splits: Splits, settings: Settings) -> FittedModel:
    inputs, images, class_inputs, class_support = data.calibration
    if not (scores := network.unknown_scores(inputs)).isfinite().all():
        raise PyrosetError("the fitted model's output is not finite; lower guide.learning_rate")
    rate = None
    if settings.reject_rate is not None or settings.recipe.has_reject_rate:
        rate = calibration.choose_rate(settings.reject_rate, len(images))
    if settings.recipe.warns_of_strays:
        calibration.warn_of_strays(scores, images, rate)
    truth = torch.from_numpy(class_indices(images.labels, splits.classes))
    if class_support is None:
        assert class_inputs is not None
        method, labels = calibration.EXACT, LabelCalibration.held_out(scores, network.known_probs(class_inputs), truth)
    else:
        support = class_support.gather(1, truth[:, None])[:, 0]
        method, labels = calibration.CROSS_FITTED, LabelCalibration.cross_fitted(scores, support)
    provenance = {
        "settings": settings.to_json(),
        "versions": versions(),
        "data": splits.summary(),
        "calibration": calibration.describe(scores, images, splits.classes, rate, method),
        "set_aside": len(data.set_aside),
        "forecast": forecast(data, settings.set_guide, rate),
    }
    scores, seen = scores.sort().values, Seen.of(splits)
    return FittedModel(network, splits.classes, scores, rate, splits.scale, provenance, data.heat_scale, labels, seen)


def _examples_to_check(head: str, data: TrainingData, splits: Splits) -> tuple[torch.Tensor, np.ndarray]:
    """Inputs and labels: the head's own, but for a class head, any tuning images."""
    if head == "class_head":
        images = splits.tuning if len(splits.tuning) else splits.train
        images = images[:: 1 + len(images) // _MAX_CHECKED]
        return data.neck.class_inputs(data.features.for_training(images)), class_indices(images.labels, splits.classes)
    labels = data.set_task.labels
    by_label = ((labels == label).nonzero()[:, 0] for label in (0, 1))
    indices = torch.cat([x[:: 1 + len(x) // _MAX_CHECKED] for x in by_label])
    return data.set_task.inputs[indices], labels[indices].cpu().numpy()
