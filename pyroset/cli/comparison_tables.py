"""A comparison as tables that fit a terminal."""

from typing import Any

from pyroset.cli.tables import table, wrapped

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


def comparison_tables(record: dict[str, Any]) -> str:
    from pyroset.analysis.comparison.record import fidelity_cautions

    fidelity = (_fidelity(head.replace("_", " "), numbers) for head, numbers in record["fidelity"].items())
    failures = [f"FAILED: {x['name']}, seed {x['seed']}: {x['error']}" for x in record["failures"]]
    cautions = [f"Warning: {x}" for x in fidelity_cautions(record)]
    blocks = [_quality(record), _notes(record), _guides(record), *fidelity, wrapped(failures + cautions)]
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
    rows = [
        [
            _name(row["name"]),
            _cell(row["values"]["closed_set_accuracy"]),
            _cell(row["values"].get("closed_set_nll"), 1, 2),
            _cell(row["values"].get("closed_set_ece")),
            *(_cell(row["overall"].get(key)) for key in ("auroc", "caught")),
        ]
        for row in record["rows"]
    ]
    return table(["", "accuracy ", "NLL ", "ECE ", "AUROC ", "caught "], rows)


def _notes(record: dict[str, Any]) -> str:
    seeds, share = len(record["seeds"]), f"{100 * record['caught_at']:.3g}%"
    notes = [
        f"Mean ± standard deviation over {seeds} seeds. By a paired 95% interval over seeds and test images: * best; "
        f"= within {100 * record['margin']:g} point(s) of it; ? inconclusive; no mark, worse."
        if seeds > 1
        else "* best on one seed, which may be chance; an interval takes two or more.",
        "Accuracy, NLL and ECE are over the known classes. guide/entropy, guide/MI: the class head alone.",
        f"AUROC and caught are of {', '.join(record['headline_sets'])}. Caught is the share that scores above all but "
        f"{share} of the known test images."
        if record["headline_sets"]
        else "There are no unknown images to test on, and too few classes to leave one out: add --unknown PATH.",
    ]
    if any("nuts subsample" in row["name"] for row in record["rows"]):
        notes.append("nuts saw a subsample, so hold it against laplace(sub), which saw the same one.")
    return wrapped(notes)


def _guides(record: dict[str, Any]) -> str:
    styles = {"fit_seconds": ",.1f", "images_per_second": ",.0f", "megabytes": ",.1f"}
    rows = [
        [
            _name(row["name"]),
            *(_cell(row[group].get("rejected")) for group in ("values", "overall")),
            *(format(row["values"][key]["mean"], style) for key, style in styles.items()),
        ]
        for row in record["rows"]
        if row["kind"] == "guide"
    ]
    header = ["", "knowns ", "unknowns ", "fit, s", "images/s", "MB"]
    key = (
        f"Knowns, unknowns: the shares that a guide's own threshold, set for {100 * record['reject_rate']:.3g}%, "
        "rejects. They rise together, so neither is ranked."
    )
    return f"{table(header, rows)}\n\n{wrapped([key])}" if rows else ""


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
