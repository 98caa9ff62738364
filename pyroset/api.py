"""The one door. Each public function has a twin for the command line, which takes paths and writes files.

A twin only reads and writes. Every step and guard lies in what the two share, and `tests/test_doors.py` holds them
to that. `load` gives the `Model`, whose own methods serve the other commands.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch import nn
from torch.distributions import Distribution

from pyroset.analysis import diagnostics, evaluation
from pyroset.analysis.comparison import runner
from pyroset.analysis.comparison.plan import DEFAULT_GUIDES, Guides, Plan
from pyroset.analysis.comparison.summary import MARGIN
from pyroset.base import layouts, ownership
from pyroset.base.cluster import connect
from pyroset.base.devices import resolve_device
from pyroset.base.errors import PyrosetError, first_line, require_count
from pyroset.base.messages import note, warn
from pyroset.base.ownership import NamedFile
from pyroset.base.torch_state import seeded
from pyroset.data.boxes.crops import with_boxes
from pyroset.data.dataset import dataset
from pyroset.data.inputs import (
    BoxInput,
    HeldOutInput,
    ImageInput,
    LabelInput,
    as_groups,
    as_held_out,
    as_labelled,
    as_plain,
    as_samples,
    is_data_frame,
)
from pyroset.data.items import require_order
from pyroset.data.location import Location
from pyroset.data.masks import Mask, masks_in
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.sources import read_unknowns
from pyroset.data.splits import fair_test
from pyroset.deploy.batch import map_batches
from pyroset.encoders import own
from pyroset.guides.base import Guide
from pyroset.guides.priors import as_text
from pyroset.labelling.audit import Audit
from pyroset.labelling.survey import Survey, score_batch, survey
from pyroset.labelling.table import write_audit
from pyroset.model.model import Model
from pyroset.model.storage import load
from pyroset.runs import creating
from pyroset.runs.creating import Job
from pyroset.runs.finding import find_audit, find_samples
from pyroset.runs.run import Run, is_run
from pyroset.runs.writing import Draft
from pyroset.training.fitting import fit_model
from pyroset.training.forecast import in_words
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings
from pyroset.training.words import Words

if TYPE_CHECKING:  # and otherwise only when needed, since they import matplotlib or ONNX
    from pyroset.deploy.exporting import Checked
    from pyroset.report.notebook import Comparison, Diagnosis, Evaluation

_MAX_EXPORT_TESTS = 1000  # of known images, and of unknown ones
_DATA_ARGUMENTS = ("unknown", "unlabeled", "validation", "groups", "boxes")
_WORD_ARGUMENTS = ("descriptions", "unknown_descriptions", "parents")


def fit(
    images: ImageInput,
    labels: "LabelInput | None" = None,
    *,
    boxes: "BoxInput | None" = None,
    unknown: "ImageInput | None" = None,
    unlabeled: "ImageInput | None" = None,
    descriptions: Mapping[Any, str | Sequence[str]] | None = None,
    unknown_descriptions: Sequence[str] | None = None,
    parents: Mapping[Any, str] | None = None,
    guide: str | Guide = "dropout",
    set_guide: str | Guide | None = None,
    recipe: str = "robust",
    encoder: str | nn.Module = "auto",
    draws: int = 100,
    reject_rate: float | None = None,
    per_class: bool = False,
    seed: int = 0,
    device: str = "auto",
    validation: "HeldOutInput | None" = None,
    groups: "LabelInput | None" = None,
    options: Mapping[str, object] | Sequence[str] | None = None,
) -> Model:
    """Fit a classifier of `labels` that answers "unknown" for anything else.

    Args:
        images: An array or tensor ([N,H,W], [N,H,W,C] or [N,C,H,W]; uint8, or float in 0..1), or a sequence
            of paths, PIL images, or image files as bytes or open files; or a torch `Dataset` or `DataLoader`.
            Features [N,D] come as a DataFrame, or as an array with `encoder="none"`.
        labels: Integers or strings, with none missing. Images labelled "unknown" are negatives. None takes them
            from the items of `images`, which are then pairs `(image, label)` or dictionaries.
        boxes: Floats [N,4]: left, top, right and bottom, in pixels of the upright image. Each of `images` is then cut
            to its box, so an image with three objects is listed three times. No split parts an image's boxes.
        unknown: Negatives: images that belong to no class. Only the paper's recipe needs them.
        unlabeled: A pool of images as the model will meet them, known or not. The set head learns its unknowns.
        descriptions: By class, a text or several, such as "a Granny Smith apple". They count most where photos are
            few. With these or the next, "auto" is SigLIP, and a class that has none is described by its name.
        unknown_descriptions: Texts for things that belong to no class, such as "oat milk".
        parents: By class, its wider kind, such as "Apple". A rejected image gets one as its `parent`, if one fits.
        guide: A name, or a settings object from `pyroset.guides`. It fits both heads.
        set_guide: Another guide for the set head.
        recipe: "robust" or "paper".
        encoder: "auto", "autoencoder", "supervised", "timm:NAME", "hf:NAME", several such names joined by "+", or
            "none"; or your own module, from images [N,C,H,W] in 0..1 to features [N,D]. A frozen copy of it is used.
        draws: How many posterior draws to freeze.
        reject_rate: The most that may be rejected of known images, on average. None is the recipe's own rule.
        per_class: Whether that rate holds for each class, and not only over all. It warns of a class with too few
            images for it, which is 19 at 5%.
        seed: The same seed and data give the same model on the same machine.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        validation: `(images, labels)`, or a labelled data set, that set the threshold and are not trained on: best
            from another occasion. Objects come as `(images, labels, boxes)`.
        groups: A name for each of `images`, such as its day or its patient. Images that share one are never
            split between training and calibration. None or "" is in no group.
        options: Finer settings, by the keys of `pyroset fit --option`, such as `{"encoder.size": 448}`.

    Returns:
        The fitted model.

    Example:
        >>> model = pyroset.fit(images, labels, guide="laplace", reject_rate=0.05)
        >>> model.predict(new_images).label
    """
    given = {name: value for name, value in locals().items() if name not in ("images", "labels")}
    data, chosen, module = _as_fit_takes("fit", images, labels, given)
    target, settings = resolve_device(chosen.pop("device")), Settings.of(**chosen)
    with seeded(settings.seed, target):
        model = fit_model(set_up(data, settings, target, hold_out_test=False, module=module), settings).model
    if model.forecast:
        note(in_words(model.forecast))
    return model


def fit_run(location: Location, settings: Settings, job: Job) -> Run:
    """`fit`, with some images held out to test on."""
    return _published(job, lambda draft: creating.write_fit(draft, location, settings, job))


def refit_run(earlier: Run, job: Job, **changes: Any) -> Run:
    """`changes` are the other arguments of `write_refit`."""
    if job.out and job.out.resolve() == earlier.folder.resolve():
        raise PyrosetError("--from writes a new run; name another folder with --out")
    return _published(job, lambda draft: creating.write_refit(draft, earlier, job, **changes))


def survey_saved(path: Path, pool: Samples, fdr: float, device: str, client: Any) -> Survey:
    """`Model.survey`, on any workers of a Dask `client`."""
    model, batches = map_batches(score_batch, path, pool, device, client)
    return survey(model, pool, fdr, batches)


def calibrate_saved(path: Path, location: Location, job: Job, **how: Any) -> Model:
    """`Model.calibrate`, from a run to a run, or from a model file to a model file. `how` is for `calibrate_on`."""
    assert job.out
    if (out := job.out).resolve() == path.resolve():
        raise PyrosetError("calibrate leaves RUN as it is; name another place with --out")
    calibrate = partial(creating.calibrate_on, load(path, device=job.device), location, **how)
    if not path.is_file():
        earlier = Run.open(path)
        _published(job, lambda draft: creating.write_calibration(draft, earlier, calibrate, location, job.command))
        return load(out, device="cpu")
    file = NamedFile(out, force=job.force)
    if out.exists():
        load(out, device="cpu")  # nothing but a model is replaced
    model, _ = calibrate()
    with file.writing() as scratch:
        model.save(scratch)
    return model


def evaluate(
    model: Model,
    images: ImageInput,
    labels: "LabelInput | None" = None,
    *,
    boxes: "BoxInput | None" = None,
    unknown: "ImageInput | Mapping[str, ImageInput] | None" = None,
    masks: "str | os.PathLike[str] | Sequence[Mask | None] | None" = None,
) -> "Evaluation":
    """Measure a model on test images.

    Args:
        model: From `pyroset.fit` or `pyroset.load`.
        images: In any form that `pyroset.fit` takes. Those that the model was fitted on are left out.
        labels: An image whose label is not one of the model's classes is unknown.
        boxes: As for `pyroset.fit`.
        unknown: More images that belong to no class, or a dictionary of such sets by name.
        masks: Of the unknown images' flaws, for `pixel_auroc` and `aupro`: a folder, or an array or file an image.

    Returns:
        A dictionary, as in a run's metrics.json, that also has a `table` and `figures`.

    Example:
        >>> pyroset.evaluate(model, test_images, test_labels)["known"]["accuracy"]
    """
    from pyroset.report.notebook import Evaluation

    if masks is not None and not isinstance(masks, str | os.PathLike):
        require_order(images, "images", "masks")
        masks = [None if pd.isna(mask) is True else mask for mask in masks]
    given = _require_model(model).labelled(images, labels, boxes=boxes)
    named = unknown if isinstance(unknown, Mapping) else {} if unknown is None else {"unknown": unknown}
    sets = {str(name): model.samples(x, any_order=True) for name, x in named.items()}
    samples, by_name = evaluation.as_test_sets(model, given, sets), None
    if isinstance(masks, str | os.PathLike):
        by_name = masks_in(Path(masks), samples[samples.is_unknown_test].names())
    elif masks is not None:
        if named or len(masks) != len(given):
            raise PyrosetError(
                f"masks must be a folder, or one for each of the {len(given):,} images, with no `unknown`"
            )
        by_name = {name: mask for name, mask in zip(given.names(), masks, strict=True) if mask is not None}
    return Evaluation(*evaluation.evaluate(model, samples, by_name), model.conformal.threshold)


def evaluate_saved(
    path: Path, location: Location | None, unknown: Sequence[str], masks: Path | None, device: str
) -> dict[str, Any]:
    """`evaluate`, where with no `location`, the run's own test images are used. Its report gains the `unknown`."""
    model = load(path, device=device)
    sets = {source: read_unknowns(source, boxes=model.has_boxes) for source in unknown}
    metrics, results = evaluation.evaluate_saved(model, path, location, sets, masks)
    if results and path.is_dir():
        from pyroset.report import write_report

        try:
            Run.open(path).add_evaluated(results)
            note(f"these unknowns are now in {write_report(path)}")
        except PyrosetError as error:
            warn(f"the run's report does not have these unknowns: {error}")
    return metrics


def diagnose(
    model: Model, images: ImageInput, labels: "LabelInput | None" = None, *, reference: str | None = None
) -> "Diagnosis":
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
    from pyroset.report.notebook import Diagnosis

    return Diagnosis(*diagnostics.diagnose_on(model, _require_model(model).labelled(images, labels), reference))


def diagnose_run(folder: Path, **arguments: Any) -> dict[str, Any]:
    """`diagnose`, on the run's test images, and into its report. `arguments` are those of `diagnostics.diagnose`."""
    ownership.require_unchanged(folder, layouts.REPORT)
    result = diagnostics.diagnose(Run.open(folder), **arguments)
    _try_to_report(folder)
    return result


def compare(
    images: ImageInput,
    labels: "LabelInput | None" = None,
    *,
    test: "HeldOutInput | None" = None,
    guides: Guides | None = None,
    seeds: int = 3,
    reference: str | None = None,
    margin: float = MARGIN,
    **fit_arguments: Any,
) -> "Comparison":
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
        >>> pyroset.compare(images, labels, guides=["dropout", "laplace"]).table["caught_at_5"]
    """
    from pyroset.report.notebook import Comparison

    if "guide" in fit_arguments:
        raise PyrosetError("compare has no argument 'guide'; it takes guides")
    if fit_arguments.get("per_class"):
        raise PyrosetError("compare gives every row one threshold, since baselines have no other; leave per_class out")
    seeds, margin = as_plain(seeds), as_plain(margin)
    require_count("seeds", seeds, 1, 1000)
    data, settings, module = _as_fit_takes("compare", images, labels, fit_arguments, test)
    del settings["guide"]
    options, others = settings.pop("options"), {"device": settings.pop("device"), "margin": margin, "module": module}
    plan = Plan.of(data, DEFAULT_GUIDES if guides is None else guides, options, settings, seeds, reference, **others)
    runner.require_a_guide(record := runner.compare(plan, "pyroset.compare(...)"))
    return Comparison(record)


def compare_into(
    plan: Plan, command: str, *, force: bool, workers: int | None, scheduler: str | None
) -> dict[str, Any]:
    """`compare`, in the plan's folder, where it resumes."""
    assert plan.folder
    with connect(workers, scheduler) as client:
        record = runner.compare(plan, command, force=force, client=client)
    _try_to_report(plan.folder)
    return record


def audit(images: ImageInput, labels: "LabelInput | None" = None, **fit_arguments: Any) -> pd.DataFrame:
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
    require_order(images, "images", "the positions")
    data, chosen, module = _as_fit_takes("audit", images, labels, fit_arguments)
    device, settings = resolve_device(chosen.pop("device")), Settings.of(**chosen)
    start = set_up(data[~data.is_in("val")], settings, device, hold_out_test=False, module=module)
    positions = start.samples.fitted_on.find(start.audit.digests).positions_in(data.train)
    return pd.DataFrame(start.audit.columns() | {"position": positions})


def audit_run(folder: Path, table: NamedFile, device: str, data_dir: str | None) -> Audit:
    """`audit`, which the run has saved unless that was deleted."""
    found = find_audit(Run.open(folder), device, data_dir)
    with table.writing() as scratch:
        write_audit(scratch, found)
    return found


def export_saved(path: Path, file: NamedFile, *, int8: bool, data_dir: str | None) -> "Checked":
    """`Model.export`, where a run's own images check the file and set its int8 threshold."""
    from pyroset.deploy.exporting import export, require_int8_possible

    model, images, others = load(path, device="cpu"), NO_SAMPLES, NO_SAMPLES
    if int8:
        require_int8_possible(model)
        samples = find_samples(Run.open(path), data_dir)
        test, unknown = (
            x[:: 1 + len(x) // _MAX_EXPORT_TESTS] for x in (fair_test(samples), samples[samples.is_unknown_test])
        )
        images = samples.part("calibration") or test
        others = Samples.join([test, unknown]).without(images.digests)
    elif is_run(path):  # its thumbnails of each verdict, so that its data need not be at hand
        known, sets = Run.open(path).results()
        images = Samples.join(as_samples(x.example_pixels) for x in (known, *sets.values()))
    with file.writing() as scratch:
        return export(model, scratch, images, int8=int8, others=others)


def _published(job: Job, write: Callable[[Draft], Run]) -> Run:
    """The run that `write` drafts, with its diagnostics and report. An interrupt says what was saved."""
    with Draft(job.out, force=job.force) as draft:
        untouched = f", and {draft.folder} is as it was" if draft.folder.exists() else ""
        try:
            run = write(draft)
            with _forgiving("diagnostics"):
                diagnostics.diagnose(run, device=job.device)
            _try_to_report(run.folder)
            _ = run.metrics  # read now, so that they are this fit's own, whatever another does to the folder
            run.folder = draft.publish()
        except KeyboardInterrupt:
            if draft.is_published:
                raise PyrosetError(f"interrupted, but the new run is saved whole in {draft.folder}") from None
            raise PyrosetError(f"interrupted: no run was saved{untouched}") from None
    return run


@contextmanager
def _forgiving(extra: str) -> Iterator[None]:
    """Whatever goes wrong with an extra must not cost the results."""
    note(f"writing the {extra}")
    try:
        yield
    except Exception as error:
        warn(f"the results are saved, but not the {extra}: {first_line(error)}")


def _try_to_report(folder: Path) -> None:
    with _forgiving("report"):
        from pyroset.report import write_report

        write_report(folder)


def _require_model(model: Model) -> Model:
    if not isinstance(model, Model):
        raise PyrosetError(f"model must come from pyroset.fit or pyroset.load; got a {type(model).__name__}")
    return model


def _as_fit_takes(
    caller: str,
    images: ImageInput,
    labels: "LabelInput | None",
    fit_arguments: dict[str, Any],
    test: "HeldOutInput | None" = None,
) -> tuple[Samples, dict[str, Any], nn.Module | None]:
    """The data; the device and the arguments of `Settings.of`; and any network of the caller's own."""
    defaults = fit.__kwdefaults__ or {}
    if stray := [name for name in fit_arguments if name not in defaults]:
        raise PyrosetError(f"{caller} has no argument {stray[0]!r}, nor has fit, which takes {', '.join(defaults)}")
    settings = defaults | {name: as_plain(value) for name, value in fit_arguments.items()}
    unknown, unlabeled, validation, groups, boxes = map(settings.pop, _DATA_ARGUMENTS)
    settings["words"] = Words.of(*map(settings.pop, _WORD_ARGUMENTS))
    if groups is not None or boxes is not None:
        require_order(images, "images", "boxes" if groups is None else "groups")
    known = with_boxes(as_labelled(images, labels), boxes)
    data = dataset(
        known if groups is None else known.in_groups(as_groups(groups, len(known))),
        val=as_held_out(validation, "validation"),
        test=as_held_out(test, "test"),
        negatives=as_samples([] if unknown is None else unknown, "unknown", any_order=True),
        unlabeled=as_samples([] if unlabeled is None else unlabeled, "unlabeled", any_order=True),
    )
    for name, split in (("validation", "val"), ("test", "test")):
        if known.has_boxes and data.is_in(split).any() and not data.part(split).has_boxes:
            raise PyrosetError(f"with boxes, {name} needs its own: give (images, labels, boxes)")
    if unlabeled is not None and not data.is_in("unlabeled").any():
        raise PyrosetError("unlabeled holds no images")
    module = settings["encoder"] if isinstance(settings["encoder"], nn.Module) else None
    if module is not None:
        settings["encoder"] = own.NAME
    elif settings["encoder"] == "auto" and is_data_frame(images) and len(known) and known.holds_features:
        settings["encoder"] = "none"
    return data, settings | {"options": _as_options(settings["options"])}, module


def _as_options(options: Mapping[str, object] | Sequence[str] | None) -> list[str]:
    """As KEY=VALUE."""
    if isinstance(options, Mapping):
        return [f"{key}={as_text(x) if isinstance(x, Distribution) else as_plain(x)}" for key, x in options.items()]
    if not isinstance(options, list | tuple | None):
        raise PyrosetError(f'options must be a dictionary such as {{"encoder.size": 448}}; got {options!r}')
    return [str(option) for option in options or ()]
