"""pyroset evaluate."""

import json
from pathlib import Path
from typing import Any

import click

from pyroset.cli import options as shared
from pyroset.cli.tables import metrics_table


@click.command(short_help="Measure a model on test images.")
@click.argument("run", type=shared.PATH)
@click.argument("data", required=False)
@click.option("--unknown", multiple=True, metavar="PATH", help="Repeatable: a set of images that belong to no class.")
@click.option(
    "--masks",
    type=shared.PATH,
    metavar="DIR",
    help="Masks of the unknown images' flaws, for the pixel AUROC.  [default: the data's ground_truth]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with shares in 0..1.")
@shared.reading
@shared.device
def evaluate(
    run: Path, data: str | None, unknown: tuple[str, ...], masks: Path | None, as_json: bool, device: str, **where: Any
) -> None:
    """Measure RUN on DATA: its test split if it has one, else all of it. The default is the run's own."""
    from pyroset import api
    from pyroset.data.location import Location

    metrics = api.evaluate_saved(run, Location.of(data, **where) if data else None, unknown, masks, device)
    click.echo(json.dumps(metrics, indent=1) if as_json else metrics_table(metrics))
