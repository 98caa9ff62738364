"""The commands that deploy a model."""

import logging
import os
from pathlib import Path

import click

from pyroset.base.errors import PyrosetError
from pyroset.cli import options as shared
from pyroset.deploy.server.limits import Limits

TOKEN_VARIABLE = "PYROSET_TOKEN"


@click.command(short_help="Write one ONNX file that holds the whole decision.")
@click.argument("run", type=shared.PATH)
@click.option("--out", type=shared.PATH, required=True, metavar="FILE.onnx", help="The file to write.")
@click.option("--int8", is_flag=True, help="A smaller, faster pretrained encoder. It needs the run's images.")
@click.option("--force", is_flag=True, help="Replace the file in --out.")
@shared.data_dir
def export(run: Path, out: Path, int8: bool, force: bool, data_dir: str | None) -> None:
    """Write the encoder, every draw of both heads and the threshold as one file, which ONNX Runtime alone can run.

    RUN is a run's folder or its model file. The file is kept only if it answers as `pyroset predict` does.
    """
    if out.suffix.lower() != ".onnx":
        raise click.BadParameter("it must end in .onnx", param_hint="--out")
    from pyroset.base.ownership import NamedFile

    file = NamedFile(out, force=force, inputs=[run])
    from pyroset import api

    checked = api.export_saved(run, file, int8=int8, data_dir=data_dir)
    lines = [f"On {checked.n_inputs} inputs, probabilities are within {checked.largest_difference:.1e} of predict's."]
    if int8:
        lines.append(f"Then in int8, {checked.unchanged:.1%} of {checked.n_int8_images:,} images keep their label.")
    click.echo("\n".join([*lines, f"\nONNX: {out} ({out.stat().st_size / 1e6:.1f} MB)"]))


@click.command(short_help="Answer predictions over HTTP.")
@click.argument("run", type=shared.PATH)
@click.option("--host", default="127.0.0.1", help="The address to listen on; 0.0.0.0 is every one.")
@shared.port
@click.option("--max-body-mb", default=Limits.body_mb, type=click.IntRange(1), help="The size of one request.")
@click.option("--max-files", default=Limits.files, type=click.IntRange(1), help="The images in one request.")
@click.option(
    "--max-queue", type=click.IntRange(1), help=f"The images waiting for an answer: {Limits.queue}, or fewer in tiles."
)
@shared.device
def serve(
    run: Path, host: str, port: int, max_body_mb: int, max_files: int, max_queue: int | None, device: str
) -> None:
    """Answer POST /predict and /explain, and GET /model, /health, /metrics and /docs.

    RUN is a run's folder or its model file. If PYROSET_TOKEN is set, requests must give it as a bearer token.
    SIGTERM or Ctrl-C finishes the requests in flight, and then stops.
    """
    shared.require_serve_extra()
    if not (token := os.environ.get(TOKEN_VARIABLE, "").strip()).isascii():
        raise PyrosetError(f"{TOKEN_VARIABLE} must be ASCII, since it travels in a header")
    from pyroset.base.messages import logger, warn
    from pyroset.deploy.server import listening
    from pyroset.deploy.server.app import make_app
    from pyroset.deploy.server.service import Service
    from pyroset.model.storage import load
    from pyroset.runs.run import training_images_of

    model = load(run, device=device)
    max_queue = max_queue or model.encoder.images_within(Limits.queue, least=Limits.files)
    limits = Limits(max_body_mb, min(max_files, max_queue), max_queue)
    app = make_app(Service(model, training_images_of(model), limits), token)
    listener = listening.listen(host, port)
    if not token and not listening.is_loopback(listener):
        warn(f"anyone who can reach {host} can use this model; set {TOKEN_VARIABLE} to require a bearer token")
    click.echo(f"Serving {run} at {listening.url_of(listener)}", err=True)
    logger.setLevel(logging.WARNING)  # no progress bars
    listening.run(app, listener)
