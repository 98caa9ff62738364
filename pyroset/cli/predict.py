"""pyroset predict."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from pyroset.cli import options as shared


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
