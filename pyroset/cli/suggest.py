"""pyroset suggest."""

import shlex
from pathlib import Path

import click

from pyroset.base.errors import PyrosetError
from pyroset.cli import options as shared


@click.command(short_help="Pick the unlabelled images most worth labelling.")
@click.argument("run", type=shared.PATH)
@click.argument("pool")
@click.option("--count", default=50, type=click.IntRange(1, 1000), metavar="N", help="How many to pick.")
@click.option(
    "--out",
    type=shared.PATH,
    metavar="FILE",
    help="The CSV to write.  [default: suggestions.csv, or a new name]",
)
@shared.device
def suggest(run: Path, pool: str, count: int, out: Path | None, device: str) -> None:
    """Pick the images in POOL whose labels would teach RUN most.

    Writes a CSV with an empty label column, and beside it a numbered contact sheet.
    """
    from pyroset.base.files import unused_path
    from pyroset.report.contact_sheet import write_contact_sheet
    from pyroset.runs import suggesting
    from pyroset.runs.labelling import write_suggestions

    out = out or unused_path(Path("suggestions.csv"))
    if out.suffix.lower() != ".csv":
        raise click.UsageError("--out must end in .csv")
    if out.exists():
        raise PyrosetError(f"{out} exists and may hold labels; name another file with --out")
    picked = suggesting.suggest(run, pool, count, device)
    images, prediction = picked.images, picked.prediction
    if not images.holds_features:
        sheet = unused_path(out.with_suffix(".png"))
        write_contact_sheet(sheet, images.pictures(), prediction.label.tolist(), prediction.confidence.tolist())
        click.echo(f"Contact sheet: {sheet}")
    write_suggestions(out, images, prediction)
    folder = shlex.quote(str(picked.run.folder)) if picked.run else "RUN"
    click.echo(f"Fill in the label column of {out} ({len(images)} rows): a class, a new class, or unknown.")
    click.echo(f"Next: pyroset fit --from {folder} --labels {shlex.quote(str(out))}")
