"""pyroset review."""

import logging
import os
import sys
import threading
import webbrowser
from contextlib import closing
from pathlib import Path

import click

from pyroset.base.errors import PyrosetError
from pyroset.cli import options as shared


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
