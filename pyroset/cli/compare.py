"""pyroset compare."""

from pathlib import Path
from typing import Any

import click

from pyroset.cli import options as shared
from pyroset.cli.report import report_line
from pyroset.cli.tables import comparison_tables


@click.command(short_help="Compare guides and baselines on the same features.")
@click.argument("data", default="demo")
@click.option(
    "--guide",
    "guides",
    multiple=True,
    metavar="G",
    help=f"Repeatable: {shared.GUIDES}.  [default: all but nuts]",
)
@click.option(
    "--seeds",
    default=3,
    type=click.IntRange(1, 1000),
    metavar="N",
    help="How many seeds, counting from --seed.",
)
@click.option(
    "--reference",
    type=click.Choice(["nuts"]),
    help="Also fit the guides to one posterior, and measure how near they come to NUTS. This takes minutes.",
)
@click.option("--margin", default=0.01, type=shared.RATE, metavar="M", help="Within which two methods tie.")
@shared.fitting
@click.option(
    "--out",
    type=shared.PATH,
    metavar="DIR",
    help="The comparison's folder.  [default: runs/compare-DATA-RECIPE]",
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
