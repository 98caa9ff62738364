"""pyroset inspect."""

import json
import warnings
from collections import defaultdict
from typing import Any

import click

from pyroset.base.errors import PyrosetError, PyrosetWarning
from pyroset.cli import options as shared
from pyroset.cli.tables import table

_SIZES_SHOWN, _SKIPPED_SHOWN = 5, 5


@click.command(short_help="Show how fit would read a data set.")
@click.argument("data")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every skipped file.")
@shared.extra_images
@shared.reading
def inspect(data: str, as_json: bool, **where: Any) -> None:
    """Show the classes, splits, image sizes and skipped files of DATA, without encoding or training anything.

    It exits with 1 if `pyroset fit` would refuse DATA.
    """
    from pyroset.data import inspection
    from pyroset.data.location import Location

    with warnings.catch_warnings(action="ignore", category=PyrosetWarning):  # they are part of the result
        found = inspection.inspect(Location.of(data, **where))
    if as_json:
        click.echo(json.dumps(found, indent=1))
    elif blocks := [text for describe in (_classes, _sizes, _skipped, _warnings, _plan) if (text := describe(found))]:
        click.echo("\n\n".join(blocks))
    if found["error"]:
        raise PyrosetError(found["error"])


def _classes(found: dict[str, Any]) -> str:
    blocks = []
    for title, counts in (("Class", found["classes"]), ("Of no class", found["unknown"])):
        if counts:
            rows = [[name, *(f"{count:,}" for count in by_split.values())] for name, by_split in counts.items()]
            blocks.append(table([title, *next(iter(counts.values()))], rows))
    return "\n\n".join(blocks)


def _sizes(found: dict[str, Any]) -> str:
    if found["features"] is not None:
        return f"These are {found['features']:,} features a row, and not images: fit them with --encoder none."
    sizes, kinds = found["sizes"], {1: "grey", 3: "colour"}
    rows = [[f"{x['width']}×{x['height']} {kinds[x['channels']]}", f"{x['images']:,}"] for x in sizes[:_SIZES_SHOWN]]
    if rest := sizes[_SIZES_SHOWN:]:
        sides = [x[side] for x in rest for side in ("width", "height")]
        rows.append([f"{len(rest):,} more, sides {min(sides)} to {max(sides)}", f"{sum(x['images'] for x in rest):,}"])
    return table(["Size", "images"], rows) if rows else ""


def _skipped(found: dict[str, Any]) -> str:
    by_reason, lines = defaultdict(list), []
    for entry in found["skipped"]:
        by_reason[entry["reason"]].append(entry["path"])
    for reason, paths in by_reason.items():
        lines += [f"Skipped {len(paths):,}: {reason}", *(f"  {path}" for path in paths[:_SKIPPED_SHOWN])]
        if len(paths) > _SKIPPED_SHOWN:
            lines.append("  … and the rest, which --json lists")
    return "\n".join(lines)


def _warnings(found: dict[str, Any]) -> str:
    return "\n".join(f"Warning: {text}" for text in found["warnings"] if not text.startswith("skipped "))


def _plan(found: dict[str, Any]) -> str:
    parts = ", ".join(f"{count:,} {name}" for name, count in found["parts"].items())
    return f"fit would use: {parts}" if parts else ""
