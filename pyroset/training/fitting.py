"""The steps of a fit: let the recipe prepare, fit the two heads, calibrate, check, and forecast."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.base.provenance import versions
from pyroset.base.torch_state import seeded
from pyroset.data.groups import evenly_by_class
from pyroset.data.names import counted, listed
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.splits import class_indices, count_calibrating, fair_calibration, summary
from pyroset.guides import Guide
from pyroset.guides.base import FitInfo, isolated_pyro
from pyroset.model.calibrating import CROSS_FITTED, EXACT, by_class, calibrate, describe, warn_of_strays
from pyroset.model.model import Model
from pyroset.model.parents import MAX_BANK, Parents
from pyroset.model.seen import Seen, require_enough_new
from pyroset.predictive.calibration import Calibration, choose_rate, images_needed, steady_rate
from pyroset.predictive.decision import marginal_of, unknown_score
from pyroset.predictive.posterior import Posterior
from pyroset.training.checks import check_chains, warn_if_too_wide
from pyroset.training.forecast import forecast
from pyroset.training.recipes import HeadTask, TrainingData
from pyroset.training.setting_up import SetUp, described
from pyroset.training.settings import Settings

_MAX_CHECKED, _MISTAKES_NAMED = 2500, 30


@dataclass(frozen=True, eq=False)
class Fit:
    """A model, and what fitting it showed. `infos` and `seconds` are under "class_head" and "set_head"."""

    model: Model
    samples: Samples
    data: TrainingData
    infos: dict[str, FitInfo]
    seconds: dict[str, float]

    def point_model(self) -> Model:
        """The same fit with its mean or MAP weights for the draws, under a threshold of its own if it can."""
        model = replace(self.model, **{name: info.point for name, info in self.infos.items()})  # type: ignore[arg-type]
        conformal = model.conformal
        if self.samples.is_in("field").any() or conformal.class_scores is not None or conformal.lacks_threshold:
            return model
        scores = unknown_score(marginal_of(model.set_head, self.data.calibration[1]))
        return replace(model, conformal=conformal.anew(scores, model.reject_rate))


def fit_model(start: SetUp, settings: Settings) -> Fit:
    """Any images from the field set the threshold in the end, and the reject rate is then theirs to honour."""
    if not len(field := start.samples.part("field")):
        return fit_heads(prepare_training_data(start, settings), start.samples, settings)
    require_enough_new(n_new := len(field.without(Seen.of(start.samples, None).trained)), len(field))
    settings.check_rate(n_new)
    note(f"the threshold is set on the run's {counted(n_new, 'image')} from the field")
    at_home = settings.at_default_rate()
    fit = fit_heads(prepare_training_data(start, at_home), start.samples, at_home)
    model, field = calibrate(fit.model, field, settings.reject_rate)
    return replace(fit, model=model, samples=fit.samples.with_parts(field=field))


def prepare_training_data(start: SetUp, settings: Settings) -> TrainingData:
    """All the work that guides share."""
    samples, recipe = start.samples.with_parts(calibration=fair_calibration(start.samples)), settings.recipe
    recipe.check_negatives(samples.negatives)
    settings.check_rate(count_calibrating(samples))
    mistakes = _mistakes(start, settings.images_needed) if recipe.set_aside else NO_SAMPLES
    samples = samples.without(mistakes.digests)
    data = recipe.prepare(start.features, samples, settings.seed, described(start.features, settings, samples.classes))
    if parents := settings.words.checked(samples.classes).parents:
        data = replace(data, parents=_fit_parents(data, parents))
    losses = {"encoder": start.encoder_losses} if start.encoder_losses else {}
    return replace(data, losses=losses | data.losses, n_set_aside=len(mistakes), encoder_choice=start.encoder_choice)


def _mistakes(start: SetUp, n_needed: int) -> Samples:
    """Strays and wrong labels, which would set the threshold. Enough images stay for a rate that was asked for."""
    samples = start.samples
    to_spare = max(0, count_calibrating(samples) - max(n_needed, 1))
    known = samples.fitted_on
    if len(mistakes := known[known.is_among(start.audit.sure_mistakes(samples)[:to_spare])]):
        warn(
            f"set aside {counted(len(mistakes), 'image')} whose label looks wrong, so the reject rate is of correctly "
            f"labelled images: {listed(mistakes.names(), _MISTAKES_NAMED)}; recipe.set_aside=false keeps them"
        )
    return mistakes


def _fit_parents(data: TrainingData, parents: dict[str, str]) -> tuple[Parents, str]:
    images, classes, encoder = evenly_by_class(data.samples.train)[:MAX_BANK], data.samples.classes, data.encoder
    view = next(iter(encoder.split_views(data.features.for_training(images)).values()))
    labels, unit = class_indices(images.labels, classes), None if encoder.frame else data.neck.scaler.scale
    fitted, errors = Parents.fit({x: parents.get(x, "") for x in classes}, view, torch.from_numpy(labels), unit)
    (note if fitted.has_threshold else warn)(errors)
    return fitted, errors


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


def fit_heads(data: TrainingData, samples: Samples, settings: Settings) -> Fit:
    heads, infos, seconds = {}, {}, {}
    parents, parent_errors = data.parents or (None, None)
    with seeded(settings.seed, data.encoder.device):
        for name, guide in settings.guides.items():
            started = time.perf_counter()
            heads[name], infos[name] = fit_head(guide, data.tasks[name], settings.draws, head_seed(settings.seed, name))
            seconds[name] = time.perf_counter() - started
        conformal, calibration = _calibrate(heads["class_head"], heads["set_head"], data, settings)
        provenance: dict[str, Any] = {
            "settings": settings.to_json(),
            "versions": versions(),
            "data": summary(samples),
            "has_boxes": samples.train.has_boxes,
            "calibration": calibration,
            "set_aside": data.n_set_aside,
            "encoder_choice": data.encoder_choice,
            "pool": data.pool,
            "descriptions": data.neck.described and data.neck.described.in_words(),
            "parents": parent_errors,
            "forecast": forecast(data, settings.set_guide, conformal.reject_rate),
            "facts": {name: info.facts for name, info in infos.items()},
            "chains": {},
        }
        for name, guide in settings.guides.items():
            inputs, labels = _examples_to_check(name, data, samples)
            if labels.any():  # a set head may have no negative at all
                warn_if_too_wide(name, guide, heads[name], infos[name].point, inputs, labels)
            if chains := check_chains(name, guide, infos[name]):
                provenance["chains"][name] = chains
    parts = data.encoder, data.neck, heads["class_head"], heads["set_head"], conformal
    bank = data.patches.bank if data.patches else None
    seen = Seen.of(samples, data.encoder)
    model = Model(*parts, samples.classes, samples.scale, provenance, seen, bank, data.heat_scale, parents)
    return Fit(model, samples, data, infos, seconds)


def _calibrate(
    class_head: Posterior, set_head: Posterior, data: TrainingData, settings: Settings
) -> tuple[Calibration, dict[str, Any]]:
    """And its description."""
    (images, inputs, support), classes, is_held_out = data.calibration, data.samples.classes, not data.out_of_fold
    if not len(images):
        return _without_threshold(settings, has_field="field" in data.samples.splits)
    if not (scores := unknown_score(marginal_of(set_head, inputs))).isfinite().all():
        raise PyrosetError("the fitted model's output is not finite; lower guide.learning_rate")
    truth = torch.from_numpy(class_indices(images.labels, classes))
    has_rate = settings.reject_rate is not None or settings.recipe.is_conformal or settings.per_class
    wanted = steady_rate(int(truth.bincount(minlength=len(classes)).min())) if settings.per_class else None
    conformal = Calibration.of(scores, choose_rate(settings.reject_rate, len(images), wanted) if has_rate else None)
    conformal = replace(conformal, ambiguous_below=settings.recipe.ambiguous_below)
    if settings.recipe.is_conformal:
        warn_of_strays(conformal, scores, images)
    support = marginal_of(class_head, support).probs if is_held_out else support
    conformal = conformal.with_labels(scores, support, truth, is_of_class_head=is_held_out)
    conformal = by_class(conformal, truth, classes) if settings.per_class else conformal
    return conformal, describe(conformal, scores, images, classes, EXACT if is_held_out else CROSS_FITTED)


def _without_threshold(settings: Settings, *, has_field: bool) -> tuple[Calibration, dict[str, Any]]:
    needed = (
        f"a rate of 5% needs {images_needed(steady_rate(0))} images to hold out, in classes of two or more that are "
        "neither one group nor labelled in a table; or calibrate on as many other known images"
    )
    if settings.reject_rate or settings.per_class:
        raise PyrosetError(f"no image can be held out, so there can be no reject rate; {needed}")
    if not has_field:
        warn(f"no image can be held out, so the model has no reject rate and rejects nothing; {needed}")
    conformal = Calibration(torch.zeros(0, dtype=torch.float64), ambiguous_below=settings.recipe.ambiguous_below)
    return conformal, {"method": "none", "images": 0, "classes": {}}


def _examples_to_check(head: str, data: TrainingData, samples: Samples) -> tuple[torch.Tensor, np.ndarray]:
    """Inputs and labels: the head's own, but for a class head, any tuning images."""
    if head == "class_head":
        images = samples.part("tuning") or samples.train
        images = images[:: 1 + len(images) // _MAX_CHECKED]
        return data.neck.class_inputs(data.features.for_training(images)), class_indices(images.labels, samples.classes)
    labels = data.set_task.labels
    by_label = ((labels == label).nonzero()[:, 0] for label in (0, 1))
    indices = torch.cat([x[:: 1 + len(x) // _MAX_CHECKED] for x in by_label])
    return data.set_task.inputs[indices], labels[indices].cpu().numpy()
