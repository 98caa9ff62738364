"""Every guide on a thousand digits and on a few hundred photos, where the weights are really uncertain."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from experiments import material
from experiments.output import REPORTS, publish, table
from pyroset import PyrosetWarning
from pyroset.analysis.comparison import runner
from pyroset.analysis.comparison.choice import choose
from pyroset.analysis.comparison.plan import DEFAULT_GUIDES, Plan
from pyroset.analysis.comparison.record import Record
from pyroset.base.files import cache_folder
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.report import comparison_figures

N_SEEDS, N_DIGITS, PHOTOS_PER_CLASS, REJECT_RATE = 3, 1200, 50, 0.05
MARKS = {"best": " ★", "tie": " =", "inconclusive": " ?"}
OPTIONS = ("nuts.samples=100",)


def digits() -> Samples:
    data = material.digits(material.DIGIT_SPLITS[0])
    return data.with_parts(train=data.train[:N_DIGITS], val=NO_SAMPLES)


def photos() -> Samples:
    data, (images, numbers) = material.eurosat(material.EUROSAT_UNKNOWNS[0]), material.eurosat_files()
    first = images[numbers <= PHOTOS_PER_CLASS]
    return data.with_parts(train=data.train[np.isin(data.train.digests, first.digests)])


def comparison(name: str, load: Callable[[], Samples]) -> Record:
    folder = cache_folder() / "experiments" / f"guides-{name}"
    plan = Plan.of(load(), DEFAULT_GUIDES, OPTIONS, {"reject_rate": REJECT_RATE}, N_SEEDS, "nuts", folder=folder)
    return runner.compare(plan, "", force="--resume" not in sys.argv)


def cell(x: dict[str, Any] | None, scale: float = 100, digits: int = 1) -> str:
    if x is None:
        return ""
    return f"{scale * x['mean']:.{digits}f} ± {scale * x['std']:.{digits}f}{MARKS.get(x['standing'], '')}"


def results_table(record: Record) -> str:
    rows = [
        [
            row["name"],
            cell(row["values"]["closed_set_accuracy"]),
            cell(row["values"].get("closed_set_nll"), 1, 3),
            cell(row["values"].get("closed_set_ece")),
            *(cell(row["overall"][key]) for key in ("caught_at_5", "auroc")),
            *(f"{row['values'][key]['mean']:,.1f}" for key in ("fit_seconds", "megabytes")),
        ]
        for row in record["rows"]
    ]
    notes = [f"- {x['name']}, seed {x['seed']}: {x['message'].partition(';')[0]}." for x in record["warnings"]]
    header = ["", "Closed-set accuracy", "NLL", "ECE", "Caught at 5%", "AUROC", "Fit, s", "MB"]
    return "\n\n".join([table(header, rows), *(["Warnings:", "\n".join(notes)] if notes else [])])


def fidelity_table(record: Record) -> str:
    heads = {name.replace("_", " "): x for name, x in record["fidelity"].items()}
    rows = [
        [
            f"{head}: {name}",
            f"{100 * (1 - x['labels_differ']):.1f}",
            f"{x['mean']:.4f}",
            f"{x['spread_ratio']:.2f}",
            f"{x['seconds']:.1f}",
        ]
        for head, numbers in heads.items()
        for name, x in comparison_figures.with_ceiling(numbers).items()
    ]
    chains = (
        f"R-hat {x['chains']['rhat']:.3f} and {x['chains']['divergences']} divergences on the {head}"
        for head, x in heads.items()
    )
    header = ["Against NUTS", "Agreement", "Total variation", "Spread ratio", "Fit, s"]
    return f"{table(header, rows)}\n\nNUTS had {', and '.join(chains)}."


def section(name: str, about: str, record: Record) -> list[str]:
    figure = comparison_figures.fidelities(record["fidelity"])["fidelity-class-head"]
    figure.savefig(REPORTS / (picture := f"guides-{name}.png"), dpi=110)
    images = {key: part["images"] for key, part in record["data"].items()}
    n_unknown = sum(count for key, count in images.items() if key.startswith("unknown"))
    counts = f"{images['train']:,} images train and {images['calibration']:,} calibrate; {images['test']:,} known and {n_unknown:,} unknown ones test."
    encoders = ", ".join(f"`{x}`" for x in dict.fromkeys(record["encoders"].values()))
    return [
        f"## {name.capitalize()}",
        f"{about} The encoder is {encoders}. {counts}",
        str(choose(record)),
        results_table(record),
        fidelity_table(record),
        f"![The class head's fidelity to NUTS against fit time]({picture})",
    ]


def without_curves(record: Record) -> Record:
    return record | {
        "rows": [
            {key: x for key, x in row.items() if key not in ("entropy", "reliability", "unknown")}
            for row in record["rows"]
        ]
    }


def main() -> None:
    warnings.simplefilter("ignore", PyrosetWarning)
    records = {load.__name__: comparison(load.__name__, load) for load in (digits, photos)}
    sections = [
        f"`pyroset compare --reference nuts --reject-rate {REJECT_RATE} --option {OPTIONS[0]}`, with the default recipe and guides. "
        f"Figures are the mean and standard deviation over {N_SEEDS} seeds, in percent but for NLL. ★ is a column's best, = ties with it within "
        "one point, ? is inconclusive, and no mark is worse. Rows marked *alone* drop the set head, and score by entropy or mutual "
        "information (MI). Fit times leave out the encoder and the novelty scores, which all guides share. "
        "[Comparing](../docs/comparing.md) explains the intervals, the baselines and the fidelity.",
        *section("digits", f"MNIST, whose known digits are {material.DIGIT_SPLITS[0]}.", records["digits"]),
        *section(
            "photos",
            f"EuroSAT, whose unknown classes are {', '.join(material.EUROSAT_UNKNOWNS[0])}.",
            records["photos"],
        ),
        "Data: MNIST (LeCun, Cortes and Burges), EuroSAT (Helber et al.; Copernicus Sentinel data).",
    ]
    publish("guides", "The guides compared", sections, {name: without_curves(x) for name, x in records.items()})


if __name__ == "__main__":
    main()
