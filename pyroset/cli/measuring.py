"""The commands that measure and compare."""

import json
import textwrap
from pathlib import Path
from typing import Any

import click

from pyroset.cli import options as shared
from pyroset.cli.tables import WIDTH, comparison_tables, metrics_table, report_line, shortened, table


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


@click.command(short_help="Compare guides and baselines on the same features.")
@click.argument("data", default="demo")
@click.option(
    "--guide", "guides", multiple=True, metavar="G", help=f"Repeatable: {shared.GUIDES}.  [default: all but nuts]"
)
@click.option(
    "--seeds", default=3, type=click.IntRange(1, 1000), metavar="N", help="How many seeds, counting from --seed."
)
@click.option(
    "--reference",
    type=click.Choice(["nuts"]),
    help="Also fit the guides to one posterior, and measure how near they come to NUTS. This takes minutes.",
)
@click.option("--margin", default=0.01, type=shared.RATE, metavar="M", help="Within which two methods tie.")
@shared.fitting
@click.option(
    "--out", type=shared.PATH, metavar="DIR", help="The comparison's folder.  [default: runs/compare-DATA-RECIPE]"
)
@click.option("--force", is_flag=True, help="Start afresh, and do not resume.")
@shared.cluster
def compare(
    data: str,
    guides: tuple[str, ...],
    seeds: int,
    reference: str | None,
    margin: float,
    options: tuple[str, ...],
    device: str,
    out: Path | None,
    force: bool,
    workers: int | None,
    scheduler: str | None,
    **choices: Any,
) -> None:
    """Compare guides and baselines on the same features and splits of DATA.

    The same command resumes an interrupted comparison. --option guide.KEY=VALUE goes to every guide that
    has the setting, and --option sgld.KEY=VALUE to that guide alone.
    """
    shared.require_one_cluster(workers, scheduler)
    from pyroset import api
    from pyroset.analysis.comparison.plan import DEFAULT_GUIDES, Plan
    from pyroset.analysis.comparison.runner import require_a_guide
    from pyroset.data.location import Location

    location = Location.of(data, **shared.take_location_options(choices))
    out = out or Path("runs", f"compare-{Path(location.data).stem}-{choices['recipe']}")
    shared.read_words(choices)
    with shared.as_misuse():
        others = {"folder": out.resolve(), "device": device, "margin": margin}
        plan = Plan.of(location, guides or DEFAULT_GUIDES, options, choices, seeds, reference, **others)
    record = api.compare_into(plan, shared.command_line(), force=force, workers=workers, scheduler=scheduler)
    click.echo(f"{comparison_tables(record)}\n\nEvery column: {out / 'comparison.csv'}\n{report_line(out)}")
    require_a_guide(record)


@click.command(short_help="Check the draws and chains of a run.")
@click.argument("run", type=shared.PATH)
@click.option(
    "--reference",
    type=click.Choice(["nuts"]),
    help="Also compare last-layer guides with NUTS. This needs the training data, and takes minutes.",
)
@shared.data_dir
@shared.device
def diagnose(run: Path, reference: str | None, data_dir: str | None, device: str) -> None:
    """Check whether RUN has enough draws and its chains have mixed, and say what to do if not.

    The figures go to RUN/diagnostics, as JSON and as NetCDF for ArviZ, and into the run's report.
    """
    from pyroset import api

    result = api.diagnose_run(run, reference=reference, device=device, data_dir=data_dir)
    for block in result["tables"]:
        click.echo(f"{textwrap.fill(block['title'], WIDTH)}\n{_fitted(block['header'], block['rows'])}\n")
    click.echo(f"Saved:  {run / 'diagnostics'}\n{report_line(run)}\n\nFindings")
    for finding in sorted(result["findings"], key=lambda finding: finding["level"] == "warning"):
        click.echo(_paragraph(finding))


def _fitted(header: list[str], rows: list[list[str]]) -> str:
    """A test set may have any name, so the first column gives way."""
    room = WIDTH - sum(2 + max(map(len, column)) for column in list(zip(header, *rows, strict=True))[1:])
    return table(header, [[shortened(name, room), *rest] for name, *rest in rows])


def _paragraph(finding: dict[str, Any]) -> str:
    mark = finding["level"].replace("warning", "WARNING").ljust(9)
    text = f"{finding['text']} {finding['advice']}"
    return textwrap.fill(text, WIDTH, initial_indent=mark, subsequent_indent=" " * len(mark), break_on_hyphens=False)


@click.command(short_help="Write a run's or a comparison's report again.")
@click.argument("run", type=shared.PATH)
def report(run: Path) -> None:
    """Write report.html and figures/ from the saved results of RUN, a run or a comparison."""
    from pyroset.report import write_report

    click.echo(write_report(run))
