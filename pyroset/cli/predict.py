"""pyroset predict."""

import csv
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

import click

from pyroset.base.errors import PyrosetError
from pyroset.cli import options as shared


@click.command(short_help='Give each image a class or "unknown".')
@click.argument("run", type=shared.PATH)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "--out",
    type=shared.PATH,
    metavar="FILE",
    help="CSV, or JSON Lines if it ends in .jsonl.  [default: standard output]",
)
@click.option(
    "--reject-rate",
    type=shared.RATE,
    metavar="R",
    help="The share of known images that may be rejected.  [default: the model's]",
)
@shared.cluster
@shared.device
def predict(
    run: Path,
    inputs: tuple[str, ...],
    out: Path | None,
    reject_rate: float | None,
    workers: int | None,
    scheduler: str | None,
    device: str,
) -> None:
    """Give each image a class or "unknown", in input order.

    RUN is a run's folder or its model file. An INPUT is an image, a folder, a glob, or a .npz, .npy, IDX or CSV file.
    """
    shared.require_one_cluster(workers, scheduler)
    from pyroset.base.cluster import connect
    from pyroset.base.files import atomic_file
    from pyroset.data.sources import read_inputs
    from pyroset.deploy.batch import predict_rows

    if out and out.is_file():
        is_input = any(os.path.exists(source) and out.samefile(source) for source in inputs)
        if is_input or out.suffix.lower() not in (".csv", ".jsonl", ".txt", ""):
            raise PyrosetError(f"{out} is an input, or not a table of predictions; name another file with --out")
    images = read_inputs(inputs)
    with connect(workers, scheduler) as client:
        rows = predict_rows(run, images, reject_rate, device, client)
        if out is None:
            _write_csv(rows, sys.stdout)
            return
        with (
            atomic_file(out) as scratch,
            scratch.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
        ):
            if out.suffix.lower() == ".jsonl":
                file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            else:
                _write_csv(rows, file)
    click.echo(f"wrote {len(images):,} rows to {out}", err=True)


def _write_csv(rows: Iterable[dict[str, Any]], file: TextIO) -> None:
    from pyroset.data.tables import as_text
    from pyroset.deploy.batch import COLUMNS

    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(COLUMNS)
    for row in rows:
        writer.writerow(f"{x:.6g}" if isinstance(x, float) else as_text(x or "") for x in row.values())
