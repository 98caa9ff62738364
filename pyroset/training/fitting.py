"""Fit the two heads, calibrate, and check the result."""

import platform
import time
from dataclasses import dataclass, replace
from importlib.metadata import version

import numpy as np
import torch
from torch import Tensor

from pyroset import __version__
from pyroset.base.devices import resolve_device, seeded
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.images import NO_IMAGES, ImageInput, LabelInput, as_images, as_labels
from pyroset.data.splits import Dataset, Splits, class_indices, split
from pyroset.encoders.base import Encoder
from pyroset.encoders.catalogue import make_encoder
from pyroset.guides import Guide
from pyroset.guides.base import FitInfo
from pyroset.guides.head import Head
from pyroset.model.classifier import OpenSetClassifier
from pyroset.model.network import Network
from pyroset.model.storage import Contents
from pyroset.predictive.conformal import DEFAULT_RATE, check_rate, default_rate, threshold
from pyroset.predictive.posterior import Posterior
from pyroset.predictive.prediction import marginalise
from pyroset.training.recipes.robust import Prepared, Task, prepare
from pyroset.training.settings import Settings

RHAT_WARNING = 1.1
_WORSE_THAN_POINT = 0.02  # in accuracy
_SURE_UNKNOWN = 9.2  # log odds: 99.99%
_MOST_CHECKED = 2500


@dataclass(frozen=True, eq=False)
class Fit:
    model: OpenSetClassifier
    prepared: Prepared
    infos: dict[str, FitInfo]
    """Under "class_head" and "set_head"."""
    seconds: dict[str, float]

    def point_network(self) -> Network:
        """The same fit, run once with its mean or MAP weights."""
        heads = self.infos["class_head"].point, self.infos["set_head"].point
        return Network(self.prepared.encoder, self.prepared.scaler, *heads, self.prepared.evidence)


def fit(
    images: ImageInput,
    labels: LabelInput,
    *,
    unknown: "ImageInput | None" = None,
    unlabeled: "ImageInput | None" = None,
    guide: str | Guide = "dropout",
    set_guide: str | Guide | None = None,
    recipe: str = "robust",
    encoder: str = "auto",
    draws: int = 100,
    reject_rate: float | None = None,
    seed: int = 0,
    device: str = "auto",
) -> OpenSetClassifier:
    """Fit a classifier of `labels` that answers "unknown" for anything else.

    Args:
        images: An array or tensor ([N,H,W], [N,H,W,C] or [N,C,H,W]; uint8, or float in 0..1), or a sequence
            of PIL images or paths. With `encoder="none"`, features [N,D]. A fifth is held out, 5,000 at most.
        labels: Integers or strings. Images labelled "unknown" are negatives.
        unknown: Negatives: images that belong to no class. Only the paper's recipe needs them.
        unlabeled: Images of any kind, for the autoencoder alone.
        guide: A name, or a settings object from `pyroset.guides`. It fits both heads.
        set_guide: Another guide for the set head.
        recipe: "robust" or "paper".
        encoder: "auto", "autoencoder", "supervised", "timm:NAME", "hf:NAME" or "none".
        draws: How many posterior draws to freeze.
        reject_rate: The most that may be rejected of known images, on average. None is the recipe's own rule.
        seed: The same seed and data give the same model on the same machine.
        device: "auto", "cpu", "cuda" or "mps".
    """
    settings = Settings.of(guide, set_guide, encoder, recipe=recipe, draws=draws, reject_rate=reject_rate, seed=seed)
    target, known, names = resolve_device(device), as_images(images), as_labels(labels)
    if len(names) != len(known):
        raise PyrosetError(f"there are {len(known):,} images but {len(names):,} labels")
    data = Dataset(
        "images",
        known.labelled(names),
        negatives=NO_IMAGES if unknown is None else as_images(unknown, "unknown"),
        unlabeled=NO_IMAGES if unlabeled is None else as_images(unlabeled, "unlabeled"),
    )
    splits = split(data, seed, hold_out_test=False)
    return fit_heads(prepare_features(splits, settings, target), splits, settings).model


def choose_rate(splits: Splits, settings: Settings) -> float | None:
    """Also refuses, before any training, settings that the data cannot honour."""
    if settings.recipe == "paper" and not len(splits.negatives):
        raise PyrosetError(
            "the paper's recipe needs negatives: give images of no class as unknown, or use the robust recipe"
        )
    if settings.reject_rate is not None:
        check_rate(settings.reject_rate, len(splits.calibration))
        return float(settings.reject_rate)
    return None if settings.recipe == "paper" else default_rate(len(splits.calibration))


def prepare_features(
    splits: Splits, settings: Settings, device: torch.device, encoder: Encoder | None = None
) -> Prepared:
    """All the work that guides share. Without an `encoder`, one is trained or fetched."""
    rate, losses = choose_rate(splits, settings), list[float]()
    if settings.reject_rate is None and rate is not None and rate > DEFAULT_RATE:
        warn(
            f"the reject rate is {rate:.1%}, the smallest that {len(splits.calibration)} calibration images can "
            f"honour; {DEFAULT_RATE:.0%} needs {round(1 / DEFAULT_RATE) - 1} of them"
        )
    if encoder is None:
        encoder, losses = make_encoder(settings.encoder, splits, settings.seed, device)
    prepared = prepare(settings.recipe, encoder, splits, settings.seed)
    return replace(prepared, losses=({"encoder": losses} if losses else {}) | prepared.losses)


def fit_head(guide: Guide, task: Task, draws: int, seed: int) -> tuple[Posterior, FitInfo]:
    guide = replace(guide, learning_rate=task.pace * guide.learning_rate)
    with seeded(seed, task.inputs.device):
        return guide._fit(Head(task.widths, guide.prior_scale), task.inputs, task.labels, draws)


def fit_heads(prepared: Prepared, splits: Splits, settings: Settings) -> Fit:
    encoder, started = prepared.encoder, time.perf_counter()
    guide = settings.guide if settings.recipe == "paper" else settings.guide._for_derived_inputs()
    set_guide = settings.set_guide._for_derived_inputs()
    # Seeds of their own keep the two heads' draws independent.
    class_head, class_info = fit_head(guide, prepared.class_task, settings.draws, 2 * int(settings.seed))
    between = time.perf_counter()
    set_head, set_info = fit_head(set_guide, prepared.set_task, settings.draws, 2 * int(settings.seed) + 1)
    seconds = {"class_head": between - started, "set_head": time.perf_counter() - between}

    tuning = splits.tuning[:: 1 + len(splits.tuning) // (_MOST_CHECKED + 1)]
    truth = encoder.on_device(class_indices(tuning.labels, splits.classes))
    _check("class head", settings.guide, class_head, class_info, prepared.class_inputs(encoder.features(tuning)), truth)
    rows = slice(None, None, 1 + len(prepared.set_task.labels) // _MOST_CHECKED)
    _check(
        "set head",
        settings.set_guide,
        set_head,
        set_info,
        prepared.set_task.inputs[rows].float(),
        prepared.set_task.labels[rows],
    )

    network = Network(encoder, prepared.scaler, class_head, set_head, prepared.evidence)
    scores = network.unknown_scores(encoder.features(splits.calibration))
    held_out, rate = np.sort(scores), choose_rate(splits, settings)
    if not np.isfinite(held_out).all():
        raise PyrosetError("the fitted model's output is not finite; lower guide.learning_rate")
    if rate and settings.recipe == "robust" and threshold(held_out, rate) > _SURE_UNKNOWN:
        stray = splits.calibration[np.array([scores.argmax()])].names()[0]
        warn(
            f"calibration images such as {stray} look plainly unknown, so the threshold lets plain unknowns pass; "
            "remove any that are of no class, or raise the reject rate"
        )
    provenance = {"settings": settings.to_json(), "versions": versions(), "data": splits.summary()}
    model = OpenSetClassifier(Contents(network, splits.classes, held_out, rate, provenance))
    return Fit(model, prepared, {"class_head": class_info, "set_head": set_info}, seconds)


def _check(name: str, guide: Guide, posterior: Posterior, info: FitInfo, inputs: Tensor, truth: Tensor) -> None:
    def accuracy(candidate: Posterior) -> float:
        means = torch.cat([marginalise(candidate, chunk)[:, :-2] for chunk in inputs.split(128)])
        return (means.argmax(1) == truth).float().mean().item()

    drawn, point = accuracy(posterior), accuracy(info.point)
    if point - drawn > max(_WORSE_THAN_POINT, 2.5 / len(truth)):
        warn(
            f"the {name}'s {guide.name} draws score {drawn:.1%} where its single best network scores {point:.1%}; "
            "the approximate posterior is too wide, so narrow it in the guide's settings or use another guide"
        )
    if (rhat := info.facts.get("rhat", 1)) > RHAT_WARNING:
        warn(
            f"the {name}'s {guide.name} chains have not mixed (R-hat {rhat:.2f}); "
            "raise guide.samples, or use another guide"
        )
    if count := info.facts.get("divergences"):
        warn(f"the {name}'s {guide.name} chains diverged {count:.0f} times; raise guide.warmup")


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "pyro-ppl", "numpy", "pillow")}
    return {"pyroset": __version__, "python": platform.python_version()} | libraries
