"""pyroset diagnose."""

import textwrap
from pathlib import Path
from typing import Any

import click

from pyroset.cli import options as shared
from pyroset.cli.report import report_line
from pyroset.cli.tables import WIDTH, shortened, table


@click.command(short_help="Check the draws and chains of a run.")
@click.argument("run", type=shared.PATH)
@click.option(
    "--reference",
    type=click.Choice(["nuts"]),
    help="Also compare last-layer guides with NUTS. This needs the training data, and takes minutes.",
)
@shared.data_dir
@shared.device
def diagnose(run: Path, reference: str | None, data_dir: str | None, device: str) -> None:
    """Check whether RUN has enough draws and its chains have mixed, and say what to do if not.

    The figures go to RUN/diagnostics, as JSON and as NetCDF for ArviZ, and into the run's report.
    """
    from pyroset import api

    result = api.diagnose_run(run, reference=reference, device=device, data_dir=data_dir)
    for block in result["tables"]:
        click.echo(f"{textwrap.fill(block['title'], WIDTH)}\n{_fitted(block['header'], block['rows'])}\n")
    click.echo(f"Saved:  {run / 'diagnostics'}\n{report_line(run)}\n\nFindings")
    for finding in sorted(result["findings"], key=lambda finding: finding["level"] == "warning"):
        click.echo(_paragraph(finding))


def _fitted(header: list[str], rows: list[list[str]]) -> str:
    """A test set may have any name, so the first column gives way."""
    room = WIDTH - sum(2 + max(map(len, column)) for column in list(zip(header, *rows, strict=True))[1:])
    return table(header, [[shortened(name, room), *rest] for name, *rest in rows])


def _paragraph(finding: dict[str, Any]) -> str:
    mark = finding["level"].replace("warning", "WARNING").ljust(9)
    text = f"{finding['text']} {finding['advice']}"
    return textwrap.fill(text, WIDTH, initial_indent=mark, subsequent_indent=" " * len(mark), break_on_hyphens=False)
