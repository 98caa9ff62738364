"""pyroset evaluate and pyroset report."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from pyroset.cli import options as shared
from pyroset.cli.tables import metrics_table
from pyroset.errors import first_line


@click.command(short_help="Measure a model on test images.")
@click.argument("run", type=shared.PATH)
@click.argument("data", required=False)
@click.option("--unknown", multiple=True, metavar="PATH", help="Repeatable: a set of images that belong to no class.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with shares in 0..1.")
@shared.data_dir
@shared.device
def evaluate(
    run: Path, data: str | None, unknown: tuple[str, ...], as_json: bool, data_dir: str | None, device: str
) -> None:
    """Measure RUN on DATA: its test split if it has one, else all of it. The default is the run's own."""
    from pyroset import evaluation
    from pyroset.data.datasets import Location

    metrics = evaluation.evaluate(run, Location.of(data, None, None, data_dir) if data else None, list(unknown), device)
    click.echo(json.dumps(metrics, indent=1) if as_json else metrics_table(metrics))


@click.command(short_help="Write a run's or a comparison's report again.")
@click.argument("run", type=shared.PATH)
def report(run: Path) -> None:
    """Write report.html and figures/ from the saved results of RUN, a run or a comparison."""
    from pyroset.report import write_report

    click.echo(write_report(run))


@contextmanager
def forgiving(extra: str) -> Iterator[None]:
    """The results are saved by now, and whatever goes wrong with an extra must not hide them."""
    from pyroset.feedback import note, warn

    note(f"writing the {extra}")
    try:
        yield
    except Exception as error:
        warn(f"the results are saved, but not the {extra}: {first_line(error)}")


def write_report_or_warn(folder: Path) -> str:
    """The line that points to the report, or to the command that tries again."""
    with forgiving("report"):
        from pyroset.report import write_report

        return f"Report: {write_report(folder)}"
    return f"No report; try: pyroset report {shlex.quote(str(folder))}"
