"""`pyroset.evaluate`, `compare`, `diagnose` and `audit`: the commands' own steps, from what a Python caller has."""

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from pyroset.analysis import diagnostics, evaluation
from pyroset.analysis.comparison import runner
from pyroset.analysis.comparison.plan import DEFAULT_GUIDES, Guides, Plan
from pyroset.analysis.comparison.summary import MARGIN
from pyroset.base.devices import resolve_device
from pyroset.base.errors import PyrosetError, require_count
from pyroset.data.dataset import Dataset
from pyroset.data.inputs import ImageInput, LabelInput
from pyroset.data.masks import Mask, masks_in
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.model.classifier import OpenSetClassifier, fitted_model, labelled_images, model_images
from pyroset.report.notebook import Comparison, Diagnosis, Evaluation
from pyroset.training.api import as_dataset, as_encoder, as_options, fit
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings

_DATA_ARGUMENTS = ("unknown", "unlabeled", "validation", "groups")


def evaluate(
    model: OpenSetClassifier,
    images: ImageInput,
    labels: LabelInput,
    *,
    unknown: "ImageInput | Mapping[str, ImageInput] | None" = None,
    masks: "str | os.PathLike[str] | Sequence[Mask | None] | None" = None,
) -> Evaluation:
    """Measure a model on test images.

    Args:
        model: From `pyroset.fit` or `pyroset.load`.
        images: In any form that `pyroset.fit` takes. Those that the model was fitted on are left out.
        labels: An image whose label is not one of the model's classes is unknown.
        unknown: More images that belong to no class, or a dictionary of such sets by name.
        masks: Of the unknown images' flaws, for the `pixel_auroc`: a folder, or an array or file for each of `images`.

    Returns:
        A dictionary, as in a run's metrics.json, that also has a `table` and `figures`.

    Example:
        >>> pyroset.evaluate(model, test_images, test_labels)["known"]["accuracy"]
    """
    fitted = fitted_model(model)
    known, sets = evaluation.labelled_sets(fitted, given := labelled_images(fitted, images, labels), "images")
    named = unknown if isinstance(unknown, Mapping) else {} if unknown is None else {"unknown": unknown}
    sets = evaluation.with_more_sets(fitted, sets, {str(name): model_images(fitted, x) for name, x in named.items()})
    if masks is None:
        return Evaluation(fitted, evaluation.predict_sets(fitted, known, sets))
    if isinstance(masks, str | os.PathLike):
        by_name = masks_in(Path(masks), Samples.join(sets.values()).names())
    elif named or len(masks) != len(given):
        raise PyrosetError(f"masks must be a folder, or one for each of the {len(given):,} images, with no `unknown`")
    else:
        by_name = {name: mask for name, mask in zip(given.names(), masks, strict=True) if mask is not None}
    return Evaluation(fitted, evaluation.predict_sets(fitted, known, sets, by_name))


def diagnose(
    model: OpenSetClassifier, images: ImageInput, labels: LabelInput, *, reference: str | None = None
) -> Diagnosis:
    """Check whether a model has enough draws, whether they are too wide, and whether its chains have mixed.

    Args:
        model: From `pyroset.fit` or `pyroset.load`.
        images: In any form that `pyroset.fit` takes. Test images are best, but a `reference` needs those of the fit.
        labels: An image whose label is not one of the model's classes is unknown.
        reference: "nuts" also samples each head's last layer, given these images, and holds guides against it.

    Returns:
        A dictionary, as in a run's diagnostics.json, that also has a `table` of its findings, and `figures`.

    Example:
        >>> pyroset.diagnose(model, test_images, test_labels)["findings"]
    """
    fitted = fitted_model(model)
    return Diagnosis(*diagnostics.diagnose_on(fitted, labelled_images(fitted, images, labels), reference))


def compare(
    images: ImageInput,
    labels: LabelInput,
    *,
    test: "tuple[ImageInput, LabelInput] | None" = None,
    guides: Guides | None = None,
    seeds: int = 3,
    reference: str | None = None,
    margin: float = MARGIN,
    **fit_arguments: Any,
) -> Comparison:
    """Fit guides and baselines on the same features and splits, and say which differences the data supports.

    Args:
        images: As for `pyroset.fit`.
        labels: As for `pyroset.fit`.
        test: `(images, labels)`, where a label that training lacks is unknown. With none, a fifth of the images are
            held out. With no unknown images, each seed leaves some classes out to serve as those.
        guides: Names or settings objects, or a dictionary of them by the name of their row. None is all but "nuts".
        seeds: How many, counting from `seed`.
        reference: "nuts" also fits the guides to one posterior, and measures how near they come to NUTS.
        margin: Within which two methods tie. 0.01 is one point of a share.
        **fit_arguments: Any other argument of `pyroset.fit` but `guide`.

    Returns:
        The comparison, with a `table`, `figures`, the `fidelity` to any reference, and `report(folder)`.

    Example:
        >>> pyroset.compare(images, labels, guides=["dropout", "laplace"]).table["auroc"]
    """
    if "guide" in fit_arguments:
        raise PyrosetError("compare has no argument 'guide'; it takes guides")
    require_count("seeds", seeds, 1, 1000)
    data, settings, module = _as_fit_takes("compare", images, labels, fit_arguments, test)
    del settings["guide"]
    options, others = settings.pop("options"), {"device": settings.pop("device"), "margin": margin, "module": module}
    plan = Plan.of(
        lambda: data, DEFAULT_GUIDES if guides is None else guides, options, settings, seeds, reference, **others
    )
    record = runner.compare(plan, "pyroset.compare(...)")
    runner.require_a_guide(record)
    return Comparison(record)


def audit(images: ImageInput, labels: LabelInput, **fit_arguments: Any) -> pd.DataFrame:
    """Rank images by how likely their label is wrong. Each is judged by a model that never saw it.

    Args:
        images: As for `pyroset.fit`. Negatives, exact duplicates and any `validation` images get no row.
        labels: As for `pyroset.fit`.
        **fit_arguments: Any other argument of `pyroset.fit`. No head is fitted, so the guide makes no difference.

    Returns:
        A DataFrame, worst first: each image's `source` and `label`, the `suggested` label, the `reason`, a `score`
        from 0 to 1, and its `position` in `images`.

    Example:
        >>> pyroset.audit(images, labels).head(20)
    """
    data, chosen, module = _as_fit_takes("audit", images, labels, fit_arguments)
    device, settings = resolve_device(chosen.pop("device")), Settings.of(**chosen)
    start = set_up(replace(data, val=NO_SAMPLES), settings, device, hold_out_test=False, module=module)
    found, names = start.audit, data.train.names()
    positions = {name: position for position, name in reversed(list(enumerate(names)))}
    return pd.DataFrame(found.columns() | {"position": [positions[name] for name in found.names]})


def _as_fit_takes(
    caller: str,
    images: ImageInput,
    labels: LabelInput,
    fit_arguments: dict[str, Any],
    test: "tuple[ImageInput, LabelInput] | None" = None,
) -> tuple[Dataset, dict[str, Any], nn.Module | None]:
    """The data; the device and the arguments of `Settings.of`; and any network of the caller's own."""
    defaults = {name: x.default for name, x in inspect.signature(fit).parameters.items() if x.kind is x.KEYWORD_ONLY}
    if stray := [name for name in fit_arguments if name not in defaults]:
        raise PyrosetError(f"{caller} has no argument {stray[0]!r}, nor has fit, which takes {', '.join(defaults)}")
    settings = defaults | fit_arguments
    data = as_dataset(images, labels, test=test, **{name: settings.pop(name) for name in _DATA_ARGUMENTS})
    settings["encoder"], module = as_encoder(settings["encoder"], images, data)
    return data, settings | {"options": as_options(settings["options"])}, module
