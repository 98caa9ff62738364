"""pyroset compare."""

from pathlib import Path
from typing import Any

import click

from pyroset.base.errors import PyrosetError
from pyroset.cli import options as shared
from pyroset.cli.report import report_line, try_to_write_report
from pyroset.cli.tables import comparison_table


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
    from pyroset.analysis.comparison import runner
    from pyroset.base.cluster import connect
    from pyroset.data.location import Location

    location = Location.of(data, **shared.take_location_options(choices))
    with shared.as_misuse():
        entries = runner.entries_for(list(guides or runner.DEFAULT_GUIDES), list(options), **choices)
    out = out or Path("runs", f"compare-{Path(location.data).stem}-{choices['recipe']}")
    plan = runner.Plan(location, entries, tuple(range(choices["seed"], choices["seed"] + seeds)), out.resolve(), device)
    with connect(workers, scheduler) as client:
        record = runner.compare(plan, shared.command_line(), force=force, client=client)
    report = report_line(out, try_to_write_report(out))
    click.echo(f"{comparison_table(record)}\n\nEvery column: {out / 'comparison.csv'}\n{report}")
    if not any(row["kind"] == "guide" for row in record["rows"]):
        raise PyrosetError("every guide failed")
