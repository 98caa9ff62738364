"""pyroset suggest."""

import shlex
from functools import partial
from pathlib import Path

import click
from click.core import ParameterSource

from pyroset.base.errors import PyrosetError
from pyroset.cli import options as shared


@click.command(short_help="Pick the unlabelled images most worth labelling, or group the unknowns.")
@click.argument("run", type=shared.PATH)
@click.argument("pool")
@click.option("--count", default=50, type=click.IntRange(1, 1000), metavar="N", help="How many to pick.")
@click.option("--groups", is_flag=True, help="List groups that may be new classes, so that one name labels each.")
@click.option(
    "--out",
    type=shared.PATH,
    metavar="FILE",
    help="The CSV to write.  [default: suggestions.csv or groups.csv, or a new name]",
)
@shared.device
def suggest(run: Path, pool: str, count: int, groups: bool, out: Path | None, device: str) -> None:
    """Pick the images in POOL whose labels would teach RUN most.

    Writes a CSV with an empty label column, and beside it a numbered contact sheet. `pyroset review` does the same
    in a browser.
    """
    if groups and click.get_current_context().get_parameter_source("count") is not ParameterSource.DEFAULT:
        raise click.UsageError("--groups lists every image of each group, so give no --count")
    table = shared.new_label_table(out, "groups.csv" if groups else "suggestions.csv")
    from pyroset.base.files import unused_path
    from pyroset.base.ownership import NamedFile
    from pyroset.data.names import listed
    from pyroset.data.sources import read_inputs
    from pyroset.labelling.table import write_groups, write_suggestions
    from pyroset.model.storage import load
    from pyroset.report.contact_sheet import write_contact_sheet, write_group_sheet
    from pyroset.runs.run import is_run

    model = load(run, device=device)
    if not len(images := model.samples(read_inputs([pool], boxes=model.has_boxes)).identified()):
        raise PyrosetError(f"{pool} holds no readable image")
    if groups:
        if not (found := [images[members] for members in model.group_unknowns(images)]):
            raise PyrosetError("no group of the pool's images looks like a new class")
        write_table, draw = partial(write_groups, groups=found), partial(write_group_sheet, groups=found)
        sizes = listed([f"{len(group):,}" for group in found], 10)
        advice = f"The groups' sizes: {sizes}\nIn {table.path}, fill in group_label on any one row of a group"
    else:
        prediction = model.inspect(images := images[model.suggest(images, count=count)]).prediction
        write_table = partial(write_suggestions, images=images, prediction=prediction)
        captions = prediction.label.tolist(), prediction.confidence.tolist()
        draw = partial(lambda path: write_contact_sheet(path, images.pictures(), *captions))
        advice = f"Fill in the label column of {table.path} ({len(images)} rows)"
    if not images.holds_features:
        with (sheet := NamedFile(unused_path(table.path.with_suffix(".png")))).writing() as scratch:
            draw(scratch)
        click.echo(f"Contact sheet: {sheet.path}")
    with table.writing() as scratch:
        write_table(scratch)
    folder = run.parent if run.name == "model.safetensors" else run
    click.echo(f"{advice}: a class, a new class, or unknown.")
    earlier = shlex.quote(str(folder)) if is_run(folder) else "RUN"
    click.echo(f"Next: pyroset fit --from {earlier} --labels {shlex.quote(str(table.path))}")
