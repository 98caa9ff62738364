"""pyroset calibrate."""

from pathlib import Path
from typing import Any

import click

from pyroset.cli import options as shared
from pyroset.cli.report import report_line
from pyroset.cli.tables import calibration_of


@click.command(short_help="Set a new threshold from known images taken in the field.")
@click.argument("run", type=shared.PATH)
@click.argument("data")
@click.option("--out", type=shared.PATH, required=True, metavar="RUN2", help="A new run, or a file if RUN is one.")
@shared.rate
@shared.detector
@click.option("--no-labels", is_flag=True, help="Take every image as known, where the folders are dates, say.")
@click.option("--force", is_flag=True, help="Replace what is in --out.")
@shared.reading
@shared.device
def calibrate(
    run: Path,
    data: str,
    out: Path,
    rate: float | None,
    detector: str | None,
    no_labels: bool,
    force: bool,
    device: str,
    **where: Any,
) -> None:
    """Give RUN a new, exact threshold from DATA, with no refit.

    DATA holds known images as the model will meet them, with or without class folders: 19 at least for a reject
    rate of 5%, and 99 for 1%. Images that the model was fitted on are left out. With --detector, its boxes set
    the threshold: those that match an annotated box of DATA, or if DATA has none, all of them.
    """
    from pyroset import api
    from pyroset.data.location import Location

    how: dict[str, Any] = {"labels": not no_labels, "force": force, "device": device, "command": shared.command_line()}
    model = api.calibrate_saved(run, Location.of(data, **where), out, rate, detector=detector, **how)
    written = f"Model:  {out}" if out.is_file() else report_line(out)
    click.echo(f"{calibration_of(model)}\n\n{written}")
