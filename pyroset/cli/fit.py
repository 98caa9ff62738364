"""pyroset fit."""

import shlex
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from pyroset.cli import options as shared
from pyroset.cli.report import forgiving, write_report_or_warn
from pyroset.cli.tables import before_and_after, metrics_table

if TYPE_CHECKING:
    from pyroset.runs.run import Run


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

    from pyroset.data.datasets import Location
    from pyroset.runs.creating import Job, fit_run, refit_run
    from pyroset.runs.run import Run
    from pyroset.training.settings import Settings

    earlier = Run.open(parent) if parent else None
    given = {name: value for name, value in choices.items() if _given(name)}
    with shared.as_misuse():
        settings = earlier.settings.for_refit(**given) if earlier else Settings.of(**choices)
    job = Job(settings, shared.command_line(), device, out, force)
    if earlier and labels:
        run = refit_run(job, earlier, labels, data_dir)
    else:
        run = fit_run(job, Location.of(data or "demo", unknown, unlabeled, data_dir))
    with forgiving("diagnostics"):
        from pyroset.analysis.diagnostics import diagnose

        diagnose(run, device=device)
    _print_results(run, earlier, write_report_or_warn(run.folder))


def _given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def _print_results(run: "Run", earlier: "Run | None", report: str) -> None:
    if run.record["about"]:
        click.echo(f"\n{textwrap.fill(run.record['about'], 80)}")
    click.echo(f"\n{before_and_after(earlier.metrics, run.metrics) if earlier else metrics_table(run.metrics)}\n")
    click.echo(f"{report}\nNext:   pyroset predict {shlex.quote(str(run.folder))} IMAGES...")
    if run.record["location"]["data"] == "demo":
        click.echo("The paper's benchmark: pyroset fit mnist --guide dropout --recipe paper")
