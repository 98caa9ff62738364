"""Results as tables that fit a terminal."""

from typing import Any


def table(header: list[str], rows: list[list[str]]) -> str:
    """The first column to the left, and the others to the right."""
    widths = [max(len(row[i]) for row in (header, *rows)) for i in range(len(header))]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if i else cell.ljust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in (header, *rows)
    )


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
            _short(name, 18) + "*" * x["seen_in_training"],
            f"{x['images']:,}",
            *(percent(x.get(key)) for key in keys),
            f"{x['nll']:.3f}",
            f"{x['brier']:.3f}",
        ]
        for name, x in unknown.items()
    ]
    notes = [
        "Shares in percent; rejection "
        + ("by the argmax of Eq. 4." if rate is None else f"at a rate of {100 * rate:.3g}%.")
    ]
    if rows:
        blocks.append(table(["Unknown", "images", "rejected", "AUROC", "FPR-K", "FPR-U", "OSCR", "NLL", "Brier"], rows))
        notes += [
            "FPR-K: knowns rejected when 95% of unknowns are caught.",
            "FPR-U: unknowns accepted when 95% of knowns are kept.",
        ]
    else:
        notes.append("No unknown images were tested: add some with `pyroset evaluate RUN --unknown PATH`.")
    if any(x["seen_in_training"] for x in unknown.values()):
        notes.append("* Of the same kind as the training negatives.")
    return "\n\n".join([*blocks, "\n".join(notes)])


def before_and_after(before: dict[str, Any], after: dict[str, Any]) -> str:
    rows = [
        [f"known, {key.replace('_', ' ')}", *(percent(x["known"][key]) for x in (before, after))]
        for key in ("accuracy", "closed_set_accuracy", "rejected")
    ]
    for name in (name for name in after["unknown"] if name in before["unknown"]):
        for key, title in (("rejected", "rejected"), ("auroc", "AUROC")):
            rows.append([f"{_short(name)}, {title}", *(percent(x["unknown"][name][key]) for x in (before, after))])
    return table(["Percent", "before", "after"], rows)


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
        quality = [
            cell(values["closed_set_accuracy"]),
            cell(values.get("nll"), 1, 2),
            cell(values.get("ece")),
        ]
        unknowns = [cell(overall.get("auroc"), spread=True), cell(overall.get("rejected"))]
        cost = [f"{values[key]['mean']:.0f}" for key in ("fit_seconds", "images_per_second", "megabytes")]
        rows.append([row["name"].replace("alone, ", "/").replace(" /", "/"), *quality, *unknowns, *cost])
    notes = [
        f"Means over {len(record['seeds'])} seed(s). * best; = ties with the best (paired 95% interval).",
        "guide/entropy, guide/MI: the class head alone. acc: closed-set accuracy.",
    ]
    if record["headline_sets"]:
        notes.append(
            f"AUROC, and share caught at a reject rate of {100 * record['reject_rate']:.3g}%: {', '.join(record['headline_sets'])}."
        )
    notes += [f"FAILED: {x['name']}, seed {x['seed']}: {x['error']}" for x in record["failures"]]
    return (
        table(["", "acc ", "NLL ", "ECE ", "AUROC ", "caught ", "fit s", "img/s", "MB"], rows)
        + "\n\n"
        + "\n".join(notes)
    )
