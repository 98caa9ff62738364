"""pyroset survey."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pyroset.cli import options as shared
from pyroset.cli.tables import wrapped

if TYPE_CHECKING:
    from pyroset.labelling.survey import Survey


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
