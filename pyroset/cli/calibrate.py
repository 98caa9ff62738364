"""pyroset calibrate."""

from pathlib import Path
from typing import Any

import click

from pyroset.base.errors import PyrosetError
from pyroset.cli import options as shared
from pyroset.cli.report import forgiving, report_line, try_to_write_report
from pyroset.cli.tables import calibration_lines


@click.command(short_help="Set a new threshold from known images taken in the field.")
@click.argument("run", type=shared.PATH)
@click.argument("data")
@click.option("--out", type=shared.PATH, required=True, metavar="RUN2", help="A new run, or a file if RUN is one.")
@click.option(
    "--reject-rate",
    type=shared.RATE,
    metavar="R",
    help="The share of known images that may be rejected.  [default: the model's own]",
)
@click.option("--no-labels", is_flag=True, help="Take every image as known, where the folders are dates, say.")
@click.option("--force", is_flag=True, help="Replace what is in --out.")
@shared.reading
@shared.device
def calibrate(
    run: Path, data: str, out: Path, reject_rate: float | None, no_labels: bool, force: bool, device: str, **where: Any
) -> None:
    """Give RUN a new, exact threshold from DATA, with no refit.

    DATA holds known images as the model will meet them, with or without class folders: 19 at least for a reject
    rate of 5%, and 99 for 1%. Images that the model was fitted on are left out.
    """
    from pyroset.analysis.diagnostics import diagnose
    from pyroset.base.ownership import NamedFile
    from pyroset.data.location import Location
    from pyroset.model.storage import read_model, write_model
    from pyroset.runs.calibrating import calibrate_run, field_images
    from pyroset.runs.run import Run
    from pyroset.runs.writing import Draft

    location = Location.of(data, **where)
    if out.resolve() == run.resolve():
        raise PyrosetError("calibrate leaves RUN as it is; name another place with --out")
    if run.is_file():
        file = NamedFile(out, force=force)
        if out.exists():
            read_model(out, "cpu")  # nothing but a model is replaced
        model = read_model(run, device)
        model = model.calibrated_on(field_images(model, location, labels=not no_labels), reject_rate)
        with file.writing() as scratch:
            write_model(scratch, model)
        click.echo(f"{calibration_lines(model.calibration, model.reject_rate)}\n\nModel:  {out}")
        return
    with Draft(out, force=force) as draft:
        new = calibrate_run(
            Run.open(run), location, reject_rate, device, shared.command_line(), draft, labels=not no_labels
        )
        with forgiving("diagnostics"):
            diagnose(new, device=device)
        has_report, lines = (
            try_to_write_report(new.folder),
            calibration_lines(new.record["calibration"], new.metrics["reject_rate"]),
        )
        click.echo(f"{lines}\n\n{report_line(draft.publish(), has_report)}")
