"""pyroset report, and the report that other commands end with."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from pyroset.base.errors import first_line
from pyroset.cli import options as shared


@click.command(short_help="Write a run's or a comparison's report again.")
@click.argument("run", type=shared.PATH)
def report(run: Path) -> None:
    """Write report.html and figures/ from the saved results of RUN, a run or a comparison."""
    from pyroset.report import write_report

    click.echo(write_report(run))


@contextmanager
def forgiving(extra: str) -> Iterator[None]:
    """Whatever goes wrong with an extra must not cost the results."""
    from pyroset.base.messages import note, warn

    note(f"writing the {extra}")
    try:
        yield
    except Exception as error:
        warn(f"the results are saved, but not the {extra}: {first_line(error)}")


def try_to_write_report(folder: Path) -> bool:
    with forgiving("report"):
        from pyroset.report import write_report

        write_report(folder)
        return True
    return False


def report_line(folder: Path, has_report: bool) -> str:
    """Points to the report, or to the command that tries again."""
    if has_report:
        return f"Report: {folder / 'report.html'}"
    return f"No report; try: pyroset report {shlex.quote(str(folder))}"
