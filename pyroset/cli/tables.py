"""Results as tables that fit a terminal."""

import textwrap
from typing import Any

WIDTH = 80
_CLASSES_SHOWN = 6


def table(header: list[str], rows: list[list[str]]) -> str:
    """The first column to the left, and the others to the right."""
    widths = [max(len(row[i]) for row in (header, *rows)) for i in range(len(header))]
    gap = "  " if sum(widths) + 2 * len(widths[1:]) <= WIDTH else " "
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in (header, *rows))
    return "\n".join(gap.join(cells).rstrip() for cells in lines)


def _wrapped(notes: list[str]) -> str:
    return "\n".join(textwrap.fill(note, WIDTH, subsequent_indent="  ") for note in notes)


def percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.2f}"


def _short(name: str, width: int = 24) -> str:
    return name if len(name) <= width else "…" + name[1 - width :]


def metrics_table(metrics: dict[str, Any]) -> str:
    rate, known, unknown = metrics["reject_rate"], metrics["known"], metrics["unknown"]
    blocks = []
    if known:
        row = [
            "test",
            f"{known['images']:,}",
            *(percent(known[key]) for key in ("rejected", "accuracy", "closed_set_accuracy", "ece")),
        ]
        header = ["Known", "images", "rejected", "accuracy", "closed-set", "ECE", "NLL", "Brier"]
        blocks.append(table(header, [[*row, f"{known['nll']:.3f}", f"{known['brier']:.3f}"]]))
    keys = ("rejected", "auroc", "fpr95_knowns_rejected", "fpr95_unknowns_accepted", "oscr")
    rows = [
        [
            _short(name, 18) + ("*" if x["seen_in_training"] else ""),
            f"{x['images']:,}",
            *(percent(x.get(key)) for key in keys),
            f"{x['nll']:.3f}",
            f"{x['brier']:.3f}",
        ]
        for name, x in unknown.items()
    ]
    rule = "by the argmax of Eq. 4" if rate is None else f"at a rate of {100 * rate:.3g}%"
    notes = [f"Shares in percent; rejection {rule}."]
    if rows:
        blocks.append(table(["Unknown", "images", "rejected", "AUROC", "FPR-K", "FPR-U", "OSCR", "NLL", "Brier"], rows))
        notes += [
            "FPR-K: knowns rejected when 95% of unknowns are caught.",
            "FPR-U: unknowns accepted when 95% of knowns are kept.",
        ]
    else:
        notes.append("To test on unknown images: pyroset evaluate RUN --unknown PATH")
    if any(x["seen_in_training"] for x in unknown.values()):
        notes.append("* Of the same kind as the training negatives.")
    return "\n\n".join([*blocks, _wrapped(notes)])


def forecast_table(forecast: dict[str, Any] | None, rate: float | None) -> str:
    if forecast is None:
        return _wrapped(
            ["No forecast: it needs the robust recipe, three classes, and an encoder that is not supervised."]
        )
    measures = [("AUROC", forecast["auroc"])]
    measures += [(f"caught at a rate of {100 * x['reject_rate']:.3g}%", x) for x in forecast["caught"]]
    rows = [[title, *(f"{100 * x[key]:.1f}" for key in ("mean", "lowest", "highest"))] for title, x in measures]
    note = "From leaving your classes out in turns. A class nearer to a known one than any of these is caught less."
    if rate not in [x["reject_rate"] for x in forecast["caught"]]:
        note += " The images are too few to forecast at this model's own rate."
    return f"{table(['Forecast for a new, similar class', 'mean', 'lowest', 'highest'], rows)}\n\n{_wrapped([note])}"


def calibration_lines(calibration: dict[str, Any], rate: float | None) -> str:
    """How the threshold was set, and the classes that lose most by it."""
    if rate is None:
        return ""
    how = {"exact": "held-out images, so it is exact", "cross-fitted": "out-of-fold scores, so it is approximate"}
    notes = [f"The threshold for {100 * rate:.3g}% rests on {calibration['images']:,} {how[calibration['method']]}."]
    by_class = sorted(calibration["classes"].items(), key=lambda pair: -pair[1]["rejected"] / pair[1]["images"])
    if worst := [f"{_short(name)!r} ({x['rejected']:,} of {x['images']:,})" for name, x in by_class if x["rejected"]]:
        notes.append(
            f"Rejected among them: {', '.join(worst[:_CLASSES_SHOWN])}{', …' * (len(worst) > _CLASSES_SHOWN)}."
        )
    return _wrapped(notes)


def before_and_after(before: dict[str, Any], after: dict[str, Any], is_same_test: bool) -> str:
    rows = [
        [f"known, {key.replace('_', ' ')}", *(percent(x["known"][key]) for x in (before, after))]
        for key in ("accuracy", "closed_set_accuracy", "rejected")
    ]
    for name in (name for name in after["unknown"] if name in before["unknown"]):
        for key, title in (("rejected", "rejected"), ("auroc", "AUROC")):
            rows.append([f"{_short(name)}, {title}", *(percent(x["unknown"][name][key]) for x in (before, after))])
    notes = [f"On {after['known']['images']:,} known test images. Refitting alone moves a few of them."]
    if not is_same_test:
        counts = " before and ".join(f"{x['known']['images']:,}" for x in (before, after))
        notes = [f"The test images or their labels have changed ({counts} after), so the columns differ by that too."]
    if not after["unknown"]:
        notes.append("Unknown images were not measured; on both runs, try pyroset evaluate RUN --unknown PATH")
    return f"{table(['Percent', 'before', 'after'], rows)}\n\n{_wrapped(notes)}"


def comparison_table(record: dict[str, Any]) -> str:
    marks = {"best": "*", "tie": "="}

    def cell(x: dict[str, Any] | None, scale: float = 100, digits: int = 1, spread: bool = False) -> str:
        if x is None:
            return "- "
        deviation = f"±{scale * x['std']:.{digits}f}" if spread and x["std"] is not None else ""
        return f"{scale * x['mean']:.{digits}f}{deviation}{marks.get(x['standing'], ' ')}"

    rows = []
    for row in record["rows"]:
        values, overall = row["values"], row["overall"]
        quality = [cell(values["closed_set_accuracy"]), cell(values.get("nll"), 1, 2), cell(values.get("ece"))]
        unknowns = [cell(overall.get("auroc"), spread=True), cell(overall.get("rejected"))]
        seconds, speed, size = (values[key]["mean"] for key in ("fit_seconds", "images_per_second", "megabytes"))
        name = (
            row["name"].replace(" alone, ", "/").replace(" on nuts subsample", "(sub)").replace("normalised", "norm.")
        )
        rows.append([name, *quality, *unknowns, f"{seconds:.1f}", f"{speed:.0f}", f"{size:.1f}"])
    seeds, rate = len(record["seeds"]), f"{100 * record['reject_rate']:.3g}%"
    notes = [
        f"Means over {seeds} seeds. * best; = ties with the best (paired 95% interval)."
        if seeds > 1
        else "* best on one seed; it takes two or more to tell a tie.",
        "guide/entropy, guide/MI: the class head alone. acc: closed-set accuracy.",
        f"AUROC, and share caught at a reject rate of {rate}: {', '.join(record['headline_sets'])}."
        if record["headline_sets"]
        else "The data has no unknown images to test on: add some with --unknown PATH.",
    ]
    if any("(sub)" in row[0] for row in rows):
        notes.append("nuts saw a subsample, so hold it against laplace(sub), which saw the same one.")
    notes += [f"FAILED: {x['name']}, seed {x['seed']}: {x['error']}" for x in record["failures"]]
    header = ["", "acc ", "NLL ", "ECE ", "AUROC ", "caught ", "fit s", "img/s", "MB"]
    return f"{table(header, rows)}\n\n{_wrapped(notes)}"
