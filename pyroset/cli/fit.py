"""pyroset fit."""

import shlex
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from pyroset.base.errors import PyrosetError
from pyroset.cli import options as shared
from pyroset.cli.report import forgiving, report_line, try_to_write_report
from pyroset.cli.tables import before_and_after, calibration_lines, forecast_table, metrics_table, rates_table

if TYPE_CHECKING:
    from pyroset.runs.run import Run
    from pyroset.runs.writing import Draft


@click.command(short_help="Fit a model, test it, and write a run with a report.")
@click.argument("data", required=False)
@click.option("--guide", default="dropout", metavar="G", help=f"For both heads: {shared.GUIDES}.")
@shared.fitting
@click.option(
    "--from",
    "parent",
    type=shared.PATH,
    metavar="RUN",
    help="Refit this run's heads on its encoder, with DATA as it is now, --labels or both.",
)
@click.option("--labels", type=shared.PATH, metavar="FILE", help="The table from `suggest`, `audit` or `review`.")
@click.option("--out", type=shared.PATH, metavar="RUN", help="The run's folder.  [default: a new one under runs/]")
@click.option("--force", is_flag=True, help="Replace the run in --out.")
def fit(
    data: str | None,
    device: str,
    parent: Path | None,
    labels: Path | None,
    out: Path | None,
    force: bool,
    **choices: Any,
) -> None:
    """Fit a model on DATA, test it, and write a run with a report.

    DATA is a folder or archive of class folders, a .npz, .npy, IDX or CSV file, `demo` (the default; needs no
    download) or `mnist` (the paper's benchmark). `pyroset inspect DATA` shows how it is read.
    """
    where = shared.take_location_options(choices)
    _check_refit_options(data, parent, labels, where, choices["options"])

    from pyroset.data.location import Location
    from pyroset.runs.creating import Job, fit_run, refit_run
    from pyroset.runs.run import Run
    from pyroset.runs.writing import Draft
    from pyroset.training.settings import Settings

    earlier = Run.open(parent) if parent else None
    given = {name: value for name, value in choices.items() if _given(name)}
    with shared.as_misuse():
        settings = earlier.settings.for_refit(**given) if earlier else Settings.of(**choices)
    if parent and out and out.resolve() == parent.resolve():
        raise PyrosetError("--from writes a new run; name another folder with --out")
    with Draft(out, force=force) as draft, _saying_what_was_saved(draft):
        job = Job(settings, shared.command_line(), device, draft)
        if earlier:
            location = earlier.origin().location.moved_to(data, **where) if data else None
            run = refit_run(job, earlier, location, labels, where["data_dir"])
        else:
            run = fit_run(job, Location.of(data or "demo", **where))
        _finish_and_publish(run, draft, device)


def _given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def _check_refit_options(
    data: str | None, parent: Path | None, labels: Path | None, where: dict[str, Any], options: tuple[str, ...]
) -> None:
    if (labels and not parent) or (parent and not labels and not data):
        raise click.UsageError("--from goes together with DATA, --labels or both")
    if parent and (_given("encoder") or where["unlabeled"] or any(x.startswith("encoder.") for x in options)):
        raise click.UsageError("--from keeps the run's encoder, so give neither its settings nor --unlabeled")
    if parent and not data and any(where[name] for name in ("unknown", "class_depth", "label_column")):
        raise click.UsageError("with --from, give DATA again to change what is read, or how")


@contextmanager
def _saying_what_was_saved(draft: "Draft") -> Iterator[None]:
    had_run = draft.folder.exists()
    try:
        yield
    except KeyboardInterrupt:
        if draft.is_published:
            raise PyrosetError(f"interrupted, but the new run is saved whole in {draft.folder}") from None
        untouched = f", and {draft.folder} is as it was" if had_run else ""
        raise PyrosetError(f"interrupted: no run was saved{untouched}") from None


def _finish_and_publish(run: "Run", draft: "Draft", device: str) -> None:
    """The results are read before the run is published, so that they are this fit's own."""
    with forgiving("diagnostics"):
        from pyroset.analysis.diagnostics import diagnose

        diagnose(run, device=device)
    has_report = try_to_write_report(run.folder)
    measured, audit = run.record.get("before_and_after"), run.audit()
    results = [before_and_after(measured), rates_table(run.metrics)] if measured else [metrics_table(run.metrics)]
    rate, is_one_class = run.metrics["reject_rate"], len(run.record["classes"]) == 1
    forecast = "" if is_one_class else forecast_table(run.record["forecast"], rate)
    set_aside = 0 if "field" in run.record else run.record["set_aside"]
    results += [calibration_lines(run.record["calibration"], rate, set_aside), forecast]
    shown = "\n\n".join(filter(None, results))
    folder = draft.publish()
    if run.record["about"]:
        click.echo(f"\n{textwrap.fill(run.record['about'], 80)}")
    click.echo(f"\n{shown}\n\n{report_line(folder, has_report)}")
    click.echo(f"Next:   pyroset predict {shlex.quote(str(folder))} IMAGES...")
    if is_one_class and run.record["heat_scale"]:
        click.echo(f"        pyroset explain {shlex.quote(str(folder))} IMAGES...")
    if audit and audit.n_suspects:
        click.echo(f"        pyroset audit {shlex.quote(str(folder))}  # suspect labels: {audit.n_suspects:,}")
    if run.record["location"]["data"] == "demo":
        click.echo("The paper's benchmark: pyroset fit mnist --guide dropout --recipe paper")
