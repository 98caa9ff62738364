"""The commands that improve the labels."""

import logging
import os
import shlex
import sys
import threading
import webbrowser
from contextlib import closing
from functools import partial
from pathlib import Path

import click
from click.core import ParameterSource

from pyroset.base.errors import PyrosetError
from pyroset.cli import options as shared
from pyroset.cli.tables import shortened, table

_SHOWN = 10


@click.command(short_help="Label images, name new classes and correct labels in a browser.")
@click.argument("run", type=shared.PATH)
@click.argument("pool", required=False)
@shared.port
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
@shared.data_dir
@shared.device
def review(run: Path, pool: str | None, port: int, no_browser: bool, data_dir: str | None, device: str) -> None:
    """Open a local page with RUN's suspect labels, and with suggestions and groups of unknowns from POOL.

    Each label is saved at once in RUN/labels.csv, for `pyroset fit --from` or for the page's own refit.
    """
    shared.require_serve_extra()
    from pyroset.base.messages import logger, warn
    from pyroset.data.samples import NO_SAMPLES
    from pyroset.data.sources import read_inputs
    from pyroset.deploy.server import listening
    from pyroset.labelling.review.app import make_app
    from pyroset.labelling.review.desk import Desk
    from pyroset.model.storage import has_boxes

    if run.is_dir() and not os.access(run, os.W_OK):
        raise PyrosetError(f"cannot save labels in {run}; copy the run to a folder that can be written to")
    logger.setLevel(logging.WARNING)  # the page shows the progress
    with (
        listening.listen("127.0.0.1", port) as listener,
        closing(
            Desk(run, read_inputs([pool], boxes=has_boxes(run)) if pool else NO_SAMPLES, device, data_dir, pool)
        ) as desk,
    ):
        if later := desk.later_run:
            warn(f"{later} was made from this run; the page offers to go on with it")
        url = listening.url_of(listener)
        click.echo(f"Labels are saved in {desk.current.labels.path}. Ctrl-C stops.\nReviewing {run} at {url}", err=True)
        if not no_browser and sys.stderr.isatty():
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        listening.run(make_app(desk), listener)


@click.command(short_help="Pick the unlabelled images most worth labelling, or group the unknowns.")
@click.argument("run", type=shared.PATH)
@click.argument("pool")
@click.option("--count", default=50, type=click.IntRange(1, 1000), metavar="N", help="How many to pick.")
@click.option("--groups", is_flag=True, help="List groups that may be new classes, so that one name labels each.")
@click.option(
    "--out",
    type=shared.PATH,
    metavar="FILE",
    help="The CSV to write.  [default: suggestions.csv or groups.csv, or a new name]",
)
@shared.device
def suggest(run: Path, pool: str, count: int, groups: bool, out: Path | None, device: str) -> None:
    """Pick the images in POOL whose labels would teach RUN most.

    Writes a CSV with an empty label column, and beside it a numbered contact sheet. `pyroset review` does the same
    in a browser.
    """
    if groups and click.get_current_context().get_parameter_source("count") is not ParameterSource.DEFAULT:
        raise click.UsageError("--groups lists every image of each group, so give no --count")
    table = shared.new_label_table(out, "groups.csv" if groups else "suggestions.csv")
    from pyroset.base.files import unused_path
    from pyroset.base.ownership import NamedFile
    from pyroset.data.names import listed
    from pyroset.data.sources import read_inputs
    from pyroset.labelling.table import write_groups, write_suggestions
    from pyroset.model.storage import load
    from pyroset.report.contact_sheet import write_contact_sheet, write_group_sheet
    from pyroset.runs.run import is_run

    model = load(run, device=device)
    if not len(images := model.samples(read_inputs([pool], boxes=model.has_boxes)).identified()):
        raise PyrosetError(f"{pool} holds no readable image")
    if groups:
        if not (found := [images[members] for members in model.group_unknowns(images)]):
            raise PyrosetError("no group of the pool's images looks like a new class")
        write_table, draw = partial(write_groups, groups=found), partial(write_group_sheet, groups=found)
        sizes = listed([f"{len(group):,}" for group in found], 10)
        advice = f"The groups' sizes: {sizes}\nIn {table.path}, fill in group_label on any one row of a group"
    else:
        prediction = model.inspect(images := images[model.suggest(images, count=count)]).prediction
        write_table = partial(write_suggestions, images=images, prediction=prediction)
        captions = prediction.label.tolist(), prediction.confidence.tolist()
        draw = partial(lambda path: write_contact_sheet(path, images.pictures(), *captions))
        advice = f"Fill in the label column of {table.path} ({len(images)} rows)"
    if not images.holds_features:
        with (sheet := NamedFile(unused_path(table.path.with_suffix(".png")))).writing() as scratch:
            draw(scratch)
        click.echo(f"Contact sheet: {sheet.path}")
    with table.writing() as scratch:
        write_table(scratch)
    folder = run.parent if run.name == "model.safetensors" else run
    click.echo(f"{advice}: a class, a new class, or unknown.")
    earlier = shlex.quote(str(folder)) if is_run(folder) else "RUN"
    click.echo(f"Next: pyroset fit --from {earlier} --labels {shlex.quote(str(table.path))}")


@click.command(short_help="Rank the training images by how likely their label is wrong.")
@click.argument("run", type=shared.PATH)
@click.option("--out", type=shared.PATH, metavar="FILE", help="The CSV to write.  [default: audit.csv, or a new name]")
@shared.data_dir
@shared.device
def audit(run: Path, out: Path | None, data_dir: str | None, device: str) -> None:
    """List RUN's labelled images, likeliest wrong label first, each with a suggested one. Test images are left out.

    Edit the label column, and give the file to `pyroset fit --from`. `pyroset review` does the same in a browser.
    """
    file = shared.new_label_table(out, "audit.csv")
    from pyroset import api
    from pyroset.data.names import DROP

    out, found = file.path, api.audit_run(run, file, device, data_dir)
    worst = zip(found.names[: min(found.n_suspects, _SHOWN)], found.labels, found.suggested, found.scores, strict=False)
    if rows := [[shortened(x, 36), shortened(a, 16), shortened(b, 16), f"{score:.2f}"] for x, a, b, score in worst]:
        click.echo(table(["source", "label", "suggested", "score"], rows) + "\n")
    click.echo(f"Suspect labels: {found.n_suspects:,} of {len(found.names):,}. {out} lists every image, worst first.")
    click.echo(f"In its label column, put the right class, unknown for a negative, or {DROP} to leave an image out.")
    click.echo(f"Next: pyroset fit --from {shlex.quote(str(run))} --labels {shlex.quote(str(out))}")
