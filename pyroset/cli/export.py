"""pyroset export."""

from pathlib import Path

import click

from pyroset.cli import options as shared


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
