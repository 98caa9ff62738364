"""Results as tables that fit a terminal."""

import shlex
import textwrap
from pathlib import Path
from typing import Any

WIDTH = 80
_CLASSES_SHOWN = 6
_MARKS = {"best": "*", "tie": "=", "inconclusive": "?"}
_ABBREVIATIONS = {
    " alone, ": "/",
    " on nuts subsample": "(sub)",
    "normalised Mahalanobis": "norm. Mahal.",
    "nearest neighbour": "neighbour",
    ", raw features": "/raw",
    ", last layer": "/last",
}
_LONGEST_NAME = 20


def table(header: list[str], rows: list[list[str]]) -> str:
    """The first column to the left, and the others to the right."""
    widths = [max(len(row[i]) for row in (header, *rows)) for i in range(len(header))]
    gap = "  " if sum(widths) + 2 * len(widths[1:]) <= WIDTH else " "
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in (header, *rows))
    return "\n".join(gap.join(cells).rstrip() for cells in lines)


def wrapped(notes: list[str]) -> str:
    return "\n".join(textwrap.fill(note, WIDTH, subsequent_indent="  ") for note in notes)


def percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.2f}"


def shortened(name: str, width: int = 24) -> str:
    return name if len(name) <= width else "…" + name[1 - width :]


def report_line(folder: Path) -> str:
    """Points to the report, or to the command that tries again."""
    if (page := folder / "report.html").is_file():
        return f"Report: {page}"
    return f"No report; try: pyroset report {shlex.quote(str(folder))}"


def metrics_table(metrics: dict[str, Any]) -> str:
    from pyroset.predictive.metrics import headline, headline_key

    def row(title: str, x: dict[str, Any], *keys: str) -> list[str]:
        return [title, f"{x['images']:,}", *(percent(x.get(k)) for k in keys), f"{x['nll']:.3f}", f"{x['brier']:.3f}"]

    rate, known, unknown = metrics["reject_rate"], metrics["known"], metrics["unknown"]
    rule = "the paper's: the most probable label" if rate is None else f"set for a reject rate of {100 * rate:.3g}%"
    rule = "not set, so it rejects nothing" if metrics.get("lacks_threshold") else rule
    blocks, notes = [], [f"Shares in percent; the model's own threshold is {rule}."]
    if unknown:
        titles = {name: shortened(name, 18) + "*" * x["seen_in_training"] for name, x in unknown.items()}
        first = headline(metrics)
        rows = [[titles[name], *map(percent, x.values())] for name, x in first.items()]
        blocks.append(table(["Unknown", *next(iter(first.values()))], rows))
        rows = [row(titles[name], x, "fpr95_knowns_rejected", "oscr") for name, x in unknown.items()]
        blocks.append(table(["Unknown", "images", "FPR-K", "OSCR", "NLL", "Brier"], rows))
        notes.append(headline_key(known["images"]) if known else "Caught at 5% and AUROC need known test images.")
        notes.append("FPR-K: the knowns that it costs to catch 95% of unknowns.")
    else:
        notes.append("To test on unknown images: pyroset evaluate RUN --unknown PATH")
    if known:
        own = [] if unknown else ["rejected"]
        header = ["Known", "images", *own, "accuracy", "closed-set", "ECE", "NLL", "Brier"]
        blocks.append(table(header, [row("test", known, *own, "accuracy", "closed_set_accuracy", "ece")]))
    if "pixel_auroc" in metrics:
        blocks.append(f"Pixel AUROC: {percent(metrics['pixel_auroc'])}; AUPRO: {percent(metrics['aupro'])}")
    blocks += filter(None, [rates_table(metrics)])
    if count := metrics["left_out"]:
        notes.append(f"Not counted: {count:,} that the model was fitted on, or near-copies of those.")
    if any(x["seen_in_training"] for x in unknown.values()):
        notes.append("* Of the same kind as the training negatives.")
    return "\n\n".join([*blocks, wrapped(notes)])


def rates_table(metrics: dict[str, Any]) -> str:
    """What --reject-rate would trade."""
    if not (rates := metrics["by_rate"]):
        return ""
    rows = [["knowns rejected", *(percent(x["knowns_rejected"]) for x in rates)]] if metrics["known"] else []
    rows += [
        [f"{shortened(name, 36)} rejected", *(percent(x["unknowns_rejected"][name]) for x in rates)]
        for name in metrics["unknown"]
    ]
    return table(["With --reject-rate", *(f"{x['reject_rate']:.0%}" for x in rates)], rows)


def forecast_table(forecast: dict[str, Any] | None, rate: float | None) -> str:
    from pyroset.predictive.metrics import forecast_measures

    if forecast is None:
        return wrapped(
            ["No forecast: it needs the robust recipe, three classes of several images, and no supervised encoder."]
        )
    keys = ["mean", "lowest", "highest"]
    rows = [[title, *(f"{100 * x[key]:.1f}" for key in keys)] for title, x in forecast_measures(forecast).items()]
    note = "From leaving your classes out in turns. Caught at N% gives up N% of the other classes' images."
    note += " A class nearer to a known one than any of these is caught less."
    if rate not in [x["reject_rate"] for x in forecast["caught"]]:
        note += " The images are too few to forecast at this model's own rate."
    return f"{table(['Forecast for a new, similar class', *keys], rows)}\n\n{wrapped([note])}"


def calibration_lines(calibration: dict[str, Any], rate: float | None, set_aside: int = 0) -> str:
    """How the threshold was set, and the classes that lose most by it."""
    if rate is None:
        return ""
    how = {"exact": "held-out images, so it is exact", "cross-fitted": "out-of-fold scores, so it is approximate"}
    notes = [f"The threshold for {100 * rate:.3g}% rests on {calibration['images']:,} {how[calibration['method']]}."]
    if "detector" in calibration:
        notes.append(f"The rate is of the known objects that {calibration['detector']} finds.")
    if "own_rate" in calibration:
        notes.append(f"Of the classes, {len(calibration['own_rate']) or 'none'} have enough images for their own.")
    if set_aside:
        notes.append(f"The rate is of correctly labelled images: the audit set {set_aside:,} aside.")
    by_class = sorted(calibration["classes"].items(), key=lambda pair: -pair[1]["rejected"] / pair[1]["images"])
    if worst := [
        f"{shortened(name)!r} ({x['rejected']:,} of {x['images']:,})" for name, x in by_class if x["rejected"]
    ]:
        notes.append(
            f"Rejected among them: {', '.join(worst[:_CLASSES_SHOWN])}{', …' * (len(worst) > _CLASSES_SHOWN)}."
        )
    return wrapped(notes)


def before_and_after(measured: dict[str, Any]) -> str:
    rows = [[shortened(name, 60), percent(before), percent(after)] for name, before, after in measured["rows"]]
    return f"{table(['Percent', 'before', 'after'], rows)}\n\n{wrapped(measured['notes'])}"


def run_tables(record: dict[str, Any], metrics: dict[str, Any]) -> str:
    """All that a new run has to say."""
    measured, rate = record.get("before_and_after"), metrics["reject_rate"]
    blocks = [before_and_after(measured), rates_table(metrics)] if measured else [metrics_table(metrics)]
    titles = {"encoder_choice": "Encoder", "pool": "Pool", "descriptions": "Descriptions", "parents": "Parents"}
    blocks.append(wrapped([f"{title}: {record[key]}." for key, title in titles.items() if record.get(key)]))
    blocks.append(calibration_lines(record["calibration"], rate, 0 if "field" in record else record["set_aside"]))
    if len(record["classes"]) > 1 and not metrics.get("lacks_threshold"):
        blocks.append(forecast_table(record["forecast"], rate))
    return "\n\n".join(filter(None, blocks))


def comparison_tables(record: dict[str, Any]) -> str:
    from pyroset.analysis.comparison.choice import choose
    from pyroset.analysis.comparison.record import fidelity_cautions

    fidelity = (_fidelity(head.replace("_", " "), numbers) for head, numbers in record["fidelity"].items())
    failures = [f"FAILED: {x['name']}, seed {x['seed']}: {x['error']}" for x in record["failures"]]
    cautions = [f"Warning: {x}" for x in fidelity_cautions(record)]
    blocks = [_quality(record), _classifiers(record), _notes(record), *fidelity, wrapped(failures + cautions)]
    blocks.append(wrapped([str(choose(record) or "")]))
    return "\n\n".join(filter(None, blocks))


def _name(name: str) -> str:
    for long, short in _ABBREVIATIONS.items():
        name = name.replace(long, short)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 9]}…{name[-8:]}"


def _cell(x: dict[str, Any] | None, scale: float = 100, digits: int = 1) -> str:
    if x is None:
        return "- "
    deviation = "" if x["std"] is None else f"±{scale * x['std']:.{digits}f}"
    return f"{scale * x['mean']:.{digits}f}{deviation}{_MARKS.get(x.get('standing', ''), ' ')}"


def _quality(record: dict[str, Any]) -> str:
    columns = {
        ("caught ", "at 5% "): ("overall", "caught_at_5"),
        ("knowns ", "rejected "): ("values", "rejected"),
        ("", "AUROC "): ("overall", "auroc"),
        ("unknowns ", "rejected "): ("overall", "rejected"),
        ("", "accuracy "): ("values", "closed_set_accuracy"),
    }
    above, below = (["", *line] for line in zip(*columns, strict=True))
    rows = [[_name(x["name"]), *(_cell(x[group].get(key)) for group, key in columns.values())] for x in record["rows"]]
    return table(above, [below, *rows])


def _notes(record: dict[str, Any]) -> str:
    from pyroset.predictive.metrics import headline_key

    seeds = len(record["seeds"])
    notes = [
        f"Mean ± standard deviation over {seeds} seeds. By a paired 95% interval over seeds and test images: * best; "
        f"= a tie, within {100 * record['margin']:g} point(s); ? inconclusive; no mark, worse."
        if seeds > 1
        else "* best on one seed, which may be chance; an interval takes two or more.",
        f"The unknowns are {', '.join(record['headline_sets'])}. {headline_key(record['data']['test']['images'])}"
        if record["headline_sets"]
        else "There are no unknown images to test on, and too few classes to leave one out: add --unknown PATH.",
        f"Each threshold is set for {100 * record['reject_rate']:.3g}%. The shares rejected rise together, so neither "
        "is ranked.",
        "Accuracy, NLL and ECE are over the known classes. guide/entropy, guide/MI: the class head alone.",
    ]
    if any("nuts subsample" in row["name"] for row in record["rows"]):
        notes.append("nuts saw a subsample, so hold it against laplace(sub), which saw the same one.")
    return wrapped(notes)


def _classifiers(record: dict[str, Any]) -> str:
    """A class head alone has its guide's NLL and ECE."""
    styles = {"fit_seconds": ",.1f", "images_per_second": ",.0f", "megabytes": ",.1f"}
    rows = [
        [
            _name(row["name"]),
            _cell(row["values"]["closed_set_nll"], 1, 2),
            _cell(row["values"]["closed_set_ece"]),
            *(format(row["values"][key]["mean"], style) for key, style in styles.items()),
        ]
        for row in record["rows"]
        if row["kind"] != "alone" and "closed_set_nll" in row["values"]
    ]
    return table(["", "NLL ", "ECE ", "fit, s", "images/s", "MB"], rows) if rows else ""


def _fidelity(head: str, numbers: dict[str, Any]) -> str:
    distances = [*numbers["guides"].items(), ("between chains", numbers["noise"] | {"seconds": numbers["seconds"]})]
    rows = [
        [
            _name(name),
            f"{1 - x['labels_differ']:.1%}",
            f"{x['mean']:.4f}",
            f"{x['spread_ratio']:.2f}",
            f"{x['seconds']:.1f}",
        ]
        for name, x in distances
    ]
    chains = numbers["chains"]
    rhat = "a chain that never moved" if chains["rhat"] is None else f"R-hat {chains['rhat']:.3f}"
    notes = [
        f"One posterior, of {numbers['points']:,} examples. NUTS had {rhat}, and {chains['divergences']} divergences. "
        "The last row is half its chains against the others."
    ]
    header = [f"Against NUTS: {head}", "agreement", "total variation", "spread ratio", "fit, s"]
    return f"{table(header, rows)}\n\n{wrapped(notes)}"
