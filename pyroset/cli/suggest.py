"""pyroset suggest."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from pyroset.cli import options as shared

if TYPE_CHECKING:
    from pyroset.base.ownership import NamedFile
    from pyroset.runs.suggesting import UnusedImages


@click.command(short_help="Pick the unlabelled images most worth labelling, or group the unknowns.")
@click.argument("run", type=shared.PATH)
@click.argument("pool")
@click.option("--count", default=50, type=click.IntRange(1, 1000), metavar="N", help="How many to pick.")
@click.option("--groups", is_flag=True, help="List the rejected images by likeness, so that one name labels a group.")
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
    from pyroset.runs.suggesting import UnusedImages

    out, unused = table.path, UnusedImages.read(run, pool, device)
    sheet = None if unused.images.holds_features else NamedFile(unused_path(out.with_suffix(".png")))
    advice = _write_groups(unused, table, sheet) if groups else _write_suggestions(unused, count, table, sheet)
    if sheet:
        click.echo(f"Contact sheet: {sheet.path}")
    folder = shlex.quote(str(unused.run.folder)) if unused.run else "RUN"
    click.echo(f"{advice}: a class, a new class, or unknown.")
    click.echo(f"Next: pyroset fit --from {folder} --labels {shlex.quote(str(out))}")


def _write_suggestions(unused: "UnusedImages", count: int, table: "NamedFile", sheet: "NamedFile | None") -> str:
    from pyroset.labelling.table import write_suggestions
    from pyroset.report.contact_sheet import write_contact_sheet

    images = unused.suggestions(count)
    prediction = unused.model.predict(images, unused.model.reject_rate)
    if sheet:
        with sheet.writing() as scratch:
            write_contact_sheet(scratch, images.pictures(), prediction.label.tolist(), prediction.confidence.tolist())
    with table.writing() as scratch:
        write_suggestions(scratch, images, prediction)
    return f"Fill in the label column of {table.path} ({len(images)} rows)"


def _write_groups(unused: "UnusedImages", table: "NamedFile", sheet: "NamedFile | None") -> str:
    from pyroset.data.names import listed
    from pyroset.labelling.table import write_groups
    from pyroset.report.contact_sheet import write_group_sheet

    groups = unused.groups()
    if sheet:
        with sheet.writing() as scratch:
            write_group_sheet(scratch, groups)
    with table.writing() as scratch:
        write_groups(scratch, groups)
    sizes = listed([f"{len(group):,}" for group in groups], 10)
    return f"The groups' sizes: {sizes}\nIn {table.path}, fill in group_label on any one row of a group"
