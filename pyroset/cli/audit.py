"""pyroset audit."""

import shlex
from pathlib import Path

import click

from pyroset.cli import options as shared
from pyroset.cli.tables import shortened, table

_SHOWN = 10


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
