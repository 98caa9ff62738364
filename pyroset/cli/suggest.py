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
    import numpy as np

    from pyroset.base.messages import note, warn
    from pyroset.data.sources import read_inputs
    from pyroset.model.classifier import load
    from pyroset.model.storage import MODEL_FILE
    from pyroset.report.contact_sheet import write_contact_sheet
    from pyroset.runs.labelling import fresh, write_suggestions
    from pyroset.runs.run import RECORD_FILE, Run

    out = out or shared.unused_path(Path("suggestions.csv"))
    if out.suffix.lower() != ".csv":
        raise click.UsageError("--out must end in .csv")
    if out.exists():
        raise PyrosetError(f"{out} exists and may hold labels; name another file with --out")
    model, used = load(run, device=device), np.zeros(0, np.int64)
    folder = run.parent if run.is_file() and run.name == MODEL_FILE else run
    if is_run := (folder / RECORD_FILE).is_file():
        used = Run.open(folder).used_digests()
    else:
        warn("a model file alone does not record which images it has seen, so some may be offered again")
    everything = read_inputs([pool])
    if not len(images := fresh(everything, used)):
        raise PyrosetError(f"{pool} holds no image that the run has not used already")
    if len(images) < len(everything):
        note(f"left out {len(everything) - len(images):,} images that are copies, unreadable or used by the run")
    picked = images[model.suggest(images, count=count)]  # type: ignore[arg-type]
    prediction = model._predict(picked, model.reject_rate)
    if model._network.encoder.frame is not None:
        sheet = shared.unused_path(out.with_suffix(".png"))
        pictures = (store.picture(row) for store, rows in picked.stretches() for row in rows)
        write_contact_sheet(sheet, pictures, prediction.label.tolist(), prediction.confidence.tolist())
        click.echo(f"Contact sheet: {sheet}")
    write_suggestions(out, picked, prediction)
    click.echo(f"Fill in the label column of {out} ({len(picked)} rows): a class, a new class, or unknown.")
    click.echo(
        f"Next: pyroset fit --from {shlex.quote(str(folder)) if is_run else 'RUN'} --labels {shlex.quote(str(out))}"
    )
