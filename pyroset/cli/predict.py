"""pyroset predict."""

import sys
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
    help="A .csv, .tsv, .json or .jsonl file.  [default: standard output]",
)
@click.option("--force", is_flag=True, help="Replace the file in --out, even if it was edited.")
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
    from pyroset.base.cluster import connect
    from pyroset.data.sources import read_inputs
    from pyroset.deploy.batch import predict_rows
    from pyroset.deploy.table_file import table_beside, write_csv, write_rows

    images = read_inputs(inputs, path_column)
    table = table_beside(out, force, run, inputs, images) if out else None
    with connect(workers, scheduler) as client:
        rows = predict_rows(run, images, device, client, **options)
        if table is None:
            write_csv(sys.stdout, rows)
        else:
            write_rows(table, rows)
            click.echo(f"wrote {len(images):,} rows to {out}", err=True)
