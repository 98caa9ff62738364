"""pyroset fit."""

import shlex
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from pyroset.base.errors import PyrosetError
from pyroset.cli import options as shared
from pyroset.cli.report import forgiving, write_report_or_warn
from pyroset.cli.tables import before_and_after, metrics_table

if TYPE_CHECKING:
    from pyroset.training.settings import Settings


@click.command(short_help="Fit a model, test it, and write a run with a report.")
@click.argument("data", required=False)
@click.option("--guide", default="dropout", metavar="G", help=f"For both heads: {shared.GUIDES}.")
@shared.fitting
@click.option(
    "--from",
    "parent",
    type=shared.PATH,
    metavar="RUN",
    help="Refit this run's heads on its encoder, with --labels.",
)
@click.option("--labels", type=shared.PATH, metavar="FILE", help="The filled-in table from `pyroset suggest`.")
@click.option("--out", type=shared.PATH, metavar="RUN", help="The run's folder.  [default: a new one under runs/]")
@click.option("--force", is_flag=True, help="Replace the run in --out.")
def fit(
    data: str | None,
    unknown: str | None,
    unlabeled: str | None,
    data_dir: str | None,
    device: str,
    parent: Path | None,
    labels: Path | None,
    out: Path | None,
    force: bool,
    **choices: Any,
) -> None:
    """Fit a model on DATA, test it, and write a run with a report.

    DATA is a folder of class folders, a .npz, .npy, IDX or CSV file, `demo` (the default; needs no
    download) or `mnist` (the paper's benchmark).
    """
    if (parent is None) != (labels is None):
        raise click.UsageError("--from and --labels go together")
    sets_encoder = _given("encoder") or any(option.startswith("encoder.") for option in choices["options"])
    if parent and (data or unknown or unlabeled or sets_encoder):
        raise click.UsageError("--from keeps the run's data and encoder, so give neither")

    from pyroset.base.devices import resolve_device
    from pyroset.base.messages import collect_warnings, note
    from pyroset.data.datasets import Location
    from pyroset.data.splits import split
    from pyroset.model.classifier import load
    from pyroset.runs.labelling import add_labels, read_labels
    from pyroset.runs.run import Origin, Run, require_free, write_run
    from pyroset.training.fitting import fit_heads, prepare_features
    from pyroset.training.settings import Settings

    earlier = Run.open(parent) if parent else None
    with shared.as_misuse():
        settings = _inherit(earlier.settings, choices) if earlier else Settings.of(**choices)
    target, encoder = resolve_device(device), None
    if parent and out and out.resolve() == parent.resolve():
        raise PyrosetError("--from writes a new run; name another folder with --out")
    require_free(out or shared.unused_path(Path("runs", "new")), force)
    with collect_warnings() as warnings:
        if earlier and labels:
            new, origin = read_labels(labels, earlier.record["classes"]), earlier.origin(data_dir)
            splits, labelled = add_labels(earlier.splits(data_dir), origin.labelled, new)
            note(f"{len(new):,} new labels, {len(labelled):,} over all rounds; none is used for calibration")
            origin = replace(origin, command=shared.command_line(), labelled=labelled)
            encoder = load(earlier.folder, device=device)._network.encoder
        else:
            location = Location.of(data or "demo", unknown, unlabeled, data_dir)
            dataset = location.load()
            splits = split(dataset, settings.seed, hold_out_test=True)
            origin = Origin(shared.command_line(), dataset.name, dataset.about, location)
        sizes = ", ".join(f"{len(x):,} {name}" for name, x in list(splits.parts().items())[:6] if len(x))
        classes = f"{len(splits.classes)} classes" if splits.classes[1:] else "one class, so novelty detection"
        note(f"{classes}; images: {sizes}")
        fitted = fit_heads(prepare_features(splits, settings, target, encoder), splits, settings)
    out = out or shared.unused_path(Path("runs", f"{origin.name}-{settings.guide.name}"))
    write_run(out, fitted, splits, origin, warnings, force=force)
    del fitted  # the training features, before the report's libraries are loaded
    with forgiving("diagnostics"):
        from pyroset.analysis.diagnostics import diagnose

        diagnose(Run.open(out), device=device)
    report = write_report_or_warn(out)

    metrics, run = Run.open(out).metrics, shlex.quote(str(out))
    if origin.about:
        click.echo(f"\n{textwrap.fill(origin.about, 80)}")
    click.echo(f"\n{before_and_after(earlier.metrics, metrics) if earlier else metrics_table(metrics)}\n")
    click.echo(f"{report}\nNext:   pyroset predict {run} IMAGES...")
    if origin.location.data == "demo":
        click.echo("The paper's benchmark: pyroset fit mnist --guide dropout --recipe paper")


def _given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def _inherit(earlier: "Settings", choices: dict[str, Any]) -> "Settings":
    """The earlier run's settings, but for those on this command line."""
    from pyroset.training.settings import Settings

    kept = {name: getattr(earlier, name) for name in ("guide", "recipe", "draws", "reject_rate", "seed")}
    if not _given("guide") and earlier.set_guide != earlier.guide._for_set_head():
        kept["set_guide"] = earlier.set_guide
    given = {name: value for name, value in choices.items() if _given(name)}
    return replace(Settings.of(**kept | given), encoder=earlier.encoder)
