"""pyroset explain."""

from pathlib import Path

import click

from pyroset.cli import options as shared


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
