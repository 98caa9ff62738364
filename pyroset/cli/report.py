"""pyroset report, and the line about it that other commands end with."""

import shlex
from pathlib import Path

import click

from pyroset.cli import options as shared


@click.command(short_help="Write a run's or a comparison's report again.")
@click.argument("run", type=shared.PATH)
def report(run: Path) -> None:
    """Write report.html and figures/ from the saved results of RUN, a run or a comparison."""
    from pyroset.report import write_report

    click.echo(write_report(run))


def report_line(folder: Path) -> str:
    """Points to the report, or to the command that tries again."""
    if (page := folder / "report.html").is_file():
        return f"Report: {page}"
    return f"No report; try: pyroset report {shlex.quote(str(folder))}"
