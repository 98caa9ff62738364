"""pyroset fit."""

import shlex
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from pyroset.cli import options as shared
from pyroset.cli.tables import report_line, run_tables

if TYPE_CHECKING:
    from pyroset.runs.run import Run


@click.command(short_help="Fit a model, test it, and write a run with a report.")
@click.argument("data", required=False)
@click.option("--guide", default="dropout", metavar="G", help=f"For both heads: {shared.GUIDES}.")
@shared.fitting
@click.option("--per-class/--no-per-class", help="Whether the reject rate holds for each class, and not only over all.")
@click.option(
    "--from",
    "parent",
    type=shared.PATH,
    metavar="RUN",
    help="Refit this run's heads on its encoder, with DATA as it is now, --labels, or a new pool or words.",
)
@click.option("--labels", type=shared.PATH, metavar="FILE", help="The table from `suggest`, `audit` or `review`.")
@click.option("--out", type=shared.PATH, metavar="RUN", help="The run's folder.  [default: a new one under runs/]")
@click.option("--force", is_flag=True, help="Replace the run in --out.")
def fit(data: str | None, parent: Path | None, labels: Path | None, **choices: Any) -> None:
    """Fit a model on DATA, test it, and write a run with a report.

    DATA is a folder or archive of class folders, a .npz, .npy, IDX or CSV file, `demo` (the default; needs no
    download) or `mnist` (the paper's benchmark). `pyroset inspect DATA` shows how it is read.
    """
    where, (out, force, device) = shared.take_location_options(choices), map(choices.pop, ("out", "force", "device"))
    _check_refit_options(data, parent, labels, where, choices["options"])

    from pyroset import api
    from pyroset.data.location import Location
    from pyroset.runs.run import Run
    from pyroset.training.settings import Settings

    earlier = Run.open(parent) if parent else None
    shared.read_words(choices)
    given = {name: value for name, value in choices.items() if _given(name)}
    with shared.as_misuse():
        settings = earlier.settings.for_refit(**given) if earlier else Settings.of(**choices)
    job = api.Job(out, force, device, shared.command_line())
    if earlier:
        location = earlier.location().moved_to(data, **where) if data else None
        changes = {"location": location, "labels": labels, "pool": where["unlabeled"], "data_dir": where["data_dir"]}
        _show(api.refit_run(earlier, job, settings=settings, **changes))
    else:
        _show(api.fit_run(Location.of(data or "demo", **where), settings, job))


def _given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def _check_refit_options(
    data: str | None, parent: Path | None, labels: Path | None, where: dict[str, Any], options: tuple[str, ...]
) -> None:
    if (labels and not parent) or (
        parent and not labels and not data and not where["unlabeled"] and not _given("words")
    ):
        raise click.UsageError("--from goes together with DATA, --labels, --unlabeled or --words")
    if parent and (_given("encoder") or any(x.startswith("encoder.") for x in options)):
        raise click.UsageError("--from keeps the run's encoder, so give none of its settings")
    if parent and not data and any(where[name] is not None for name in ("unknown", *shared.HOW_TO_READ)):
        raise click.UsageError("with --from, give DATA again to change what is read, or how")


def _show(run: "Run") -> None:
    folder, is_one_class = run.folder, len(run.record["classes"]) == 1
    if run.record["about"]:
        click.echo(f"\n{textwrap.fill(run.record['about'], 80)}")
    click.echo(f"\n{run_tables(run.record, run.metrics)}\n\n{report_line(folder)}")
    click.echo(f"Next:   pyroset predict {shlex.quote(str(folder))} IMAGES...")
    if is_one_class and run.record["heat_scale"]:
        click.echo(f"        pyroset explain {shlex.quote(str(folder))} IMAGES...")
    if run.record["suspects"]:
        click.echo(f"        pyroset audit {shlex.quote(str(folder))}  # suspect labels: {run.record['suspects']:,}")
    if run.record["location"]["data"] == "demo":
        click.echo("The paper's benchmark: pyroset fit mnist --guide dropout --recipe paper")
