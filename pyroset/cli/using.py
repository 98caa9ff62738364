"""The commands that put a model to work on new images."""

import json
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pyroset.cli import options as shared
from pyroset.cli.tables import calibration_lines, report_line, wrapped

if TYPE_CHECKING:
    from pyroset.labelling.survey import Survey


@click.command(short_help='Give each image a class or "unknown".')
@click.argument("run", type=shared.PATH)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "--out",
    type=shared.PATH,
    metavar="FILE",
    help="A .csv, .tsv, .json or .jsonl file, or for objects, .coco.json.  [default: standard output]",
)
@click.option("--force", is_flag=True, help="Replace the file in --out, even if it was edited.")
@shared.boxes
@shared.detector
@shared.rate
@click.option(
    "--coverage",
    type=shared.RATE,
    metavar="C",
    help="Add label_set: the classes that cannot be ruled out. It holds the true one for this share of the known "
    "images that are accepted.",
)
@click.option(
    "--precision",
    default="float32",
    type=click.Choice(["float32", "bfloat16"]),
    help="bfloat16 runs a pretrained encoder about twice as fast, on hardware that has it.",
)
@shared.path_column
@shared.cluster
@shared.device
def predict(
    run: Path,
    inputs: tuple[str, ...],
    out: Path | None,
    force: bool,
    boxes: str | None,
    detector: str | None,
    path_column: str | None,
    workers: int | None,
    scheduler: str | None,
    device: str,
    **options: Any,
) -> None:
    """Give each image a class or "unknown", in input order.

    RUN is a run's folder or its model file. An INPUT is an image, a folder, an archive, a glob,
    or a .npz, .npy, IDX or CSV file.
    """
    shared.require_one_cluster(workers, scheduler)
    scenes, images = shared.read_objects(run, inputs, boxes, detector, path_column)
    from pyroset.base.cluster import connect
    from pyroset.data.boxes.crops import SIDES
    from pyroset.deploy import coco_file
    from pyroset.deploy.batch import COLUMNS, predict_rows
    from pyroset.deploy.table_file import table_beside, write_rows, writer_for
    from pyroset.model.storage import read_manifest

    has_boxes = bool(boxes or detector or images.has_boxes)
    write = writer_for(out or Path(), COLUMNS + SIDES * has_boxes)
    if out and out.name.lower().endswith(coco_file.SUFFIX):
        if not has_boxes:
            raise click.UsageError("a .coco.json file holds boxes; give --boxes or --detector")
        write = partial(
            coco_file.write_coco, scenes=scenes, classes=read_manifest(run).get("classes", []), folder=out.parent
        )
    table = table_beside(out, force, run, [*inputs, *filter(None, [boxes])], scenes) if out else None
    with connect(workers, scheduler) as client:
        rows = predict_rows(run, images, device, client, detector, **options)
        if table is None:
            write(sys.stdout, rows)
        else:
            click.echo(f"wrote {write_rows(table, rows, write):,} rows to {out}", err=True)


@click.command(short_help="Estimate how much of a pool is unknown, and find those images.")
@click.argument("run", type=shared.PATH)
@click.argument("pool")
@click.option(
    "--fdr", default=0.1, type=shared.RATE, metavar="Q", help="The share of flagged images that may be known."
)
@click.option("--out", type=shared.PATH, metavar="FILE", help="A row for each image: .csv, .tsv, .json or .jsonl.")
@click.option("--force", is_flag=True, help="Replace the file in --out, even if it was edited.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with shares in 0..1.")
@shared.path_column
@shared.cluster
@shared.device
def survey(
    run: Path,
    pool: str,
    fdr: float,
    out: Path | None,
    force: bool,
    as_json: bool,
    path_column: str | None,
    workers: int | None,
    scheduler: str | None,
    device: str,
) -> None:
    """Say what share of POOL is unknown to RUN, which images are, and which groups they form.

    RUN is a run's folder or its model file. POOL is any INPUT that `pyroset predict` takes.
    """
    shared.require_one_cluster(workers, scheduler)
    from pyroset import api
    from pyroset.base.cluster import connect
    from pyroset.data.sources import read_inputs
    from pyroset.deploy.table_file import table_beside, write_rows
    from pyroset.model.storage import has_boxes

    images = read_inputs([pool], path_column, boxes=has_boxes(run))
    table = table_beside(out, force, run, [pool], images) if out else None
    with connect(workers, scheduler) as client:
        found = api.survey_saved(run, images, fdr, device, client)
    if table:
        rows = found.to_frame().astype(object)
        write_rows(table, rows.where(rows.notna(), None).to_dict("records"))
        click.echo(f"wrote {len(images):,} rows to {out}", err=True)
    if as_json:
        click.echo(json.dumps(found.to_json(), indent=1))
        return
    click.echo(wrapped(_in_words(found)))
    if len(found.flagged) and not table:
        click.echo("List them with --out FILE.")
    if found.groups and not images.holds_features:
        click.echo(f"Next: pyroset review {shlex.join([str(run), pool])}")


def _in_words(found: "Survey") -> list[str]:
    from pyroset.data.names import counted, listed

    (low, high), guarantee = found.share_interval, "exact" if found.is_exact else "approximate"
    of_all = f"{found.share:.1%} of {counted(found.n_images, 'image')}"
    lines = [f"Unknown: {of_all} (90% interval: {low:.1%} to {high:.1%})."]
    if found.limit:
        lines.append("Flagged: cannot tell, with so few calibration images. `pyroset calibrate` takes more.")
    else:
        lines.append(
            f"Flagged: {len(found.flagged):,}, at a false discovery rate of {found.fdr:g}, which is {guarantee}."
        )
        if not len(found.flagged) and found.fewest > 1:
            lines.append(f"With so few calibration images it flags none, or at least {found.fewest:,}.")
    if found.groups:
        lines.append(f"Groups that may be new classes, by size: {listed([f'{len(x):,}' for x in found.groups], 10)}.")
    return [*lines, "Known images from another camera count as unknown until you calibrate on some."]


@click.command(short_help="Show why images got their decisions, and where they are odd.")
@click.argument("run", type=shared.PATH)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "--out", type=shared.PATH, metavar="DIR", help="The folder to write.  [default: explanation, or a new name]"
)
@click.option("--force", is_flag=True, help="Replace the explanation in --out.")
@shared.boxes
@shared.detector
@shared.rate
@shared.device
def explain(
    run: Path,
    inputs: tuple[str, ...],
    out: Path | None,
    force: bool,
    boxes: str | None,
    detector: str | None,
    rate: float | None,
    device: str,
) -> None:
    """Write a page with each image's decision, heat map, novelty scores and nearest training images.

    RUN is a run's folder, or a model file, which has no training images. INPUT is as for `pyroset predict`,
    up to 1,000 images or objects.
    """
    if out and out.suffix.lower() == ".html":
        raise click.UsageError("--out is a folder, in which the page is explanation.html")
    from pyroset.base import layouts, ownership
    from pyroset.base.files import unused_path
    from pyroset.data.samples import Samples
    from pyroset.model.detecting import Detector
    from pyroset.model.storage import load
    from pyroset.report import explanation

    ownership.require_free(out := out or unused_path(Path("explanation")), force, layouts.EXPLANATION)
    _, images = shared.read_objects(run, inputs, boxes, detector)
    explanation.require_few_enough(len(images))
    model = load(run, device=device).at(rate)
    if detector is not None:
        images = Samples.join(Detector.of(detector, model.encoder.device).objects(model.samples(images)))
        explanation.require_few_enough(len(images))
    found = explanation.explain(model, images, skip_unreadable=True)
    click.echo(f"{found!r}\n\nPage: {found.report(out, force=force)}")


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
def calibrate(run: Path, data: str, out: Path, force: bool, device: str, **where: Any) -> None:
    """Give RUN a new, exact threshold from DATA, with no refit.

    DATA holds known images as the model will meet them, with or without class folders: 19 at least for a reject
    rate of 5%, and 99 for 1%. Images that the model was fitted on are left out. With --detector, its boxes set
    the threshold: those that match an annotated box of DATA, or if DATA has none, all of them.
    """
    from pyroset import api
    from pyroset.data.location import Location

    how = {"rate": where.pop("rate"), "detector": where.pop("detector"), "labels": not where.pop("no_labels")}
    job = api.Job(out, force, device, shared.command_line())
    model = api.calibrate_saved(run, Location.of(data, **where), job, **how)
    written = f"Model:  {out}" if out.is_file() else report_line(out)
    click.echo(f"{calibration_lines(model.calibration, model.reject_rate)}\n\n{written}")
