"""Saved results of any shape, made without fitting."""

import numpy as np
import torch

from pyroset import Prediction
from pyroset.analysis.comparison.summary import summarise as summarise_rows
from pyroset.base.files import read_json, write_json
from pyroset.predictive.calibration import Calibration
from pyroset.predictive.decision import decide
from pyroset.predictive.marginal import Marginal
from pyroset.predictive.metrics import evaluate
from pyroset.runs.results import Results

SCORE_NAMES = ["first score", "second score"]


def _marginal(logits):
    return Marginal(torch.from_numpy(logits).log_softmax(1), torch.zeros(len(logits)), torch.zeros(len(logits)))


def results(classes, truth, shift, shape=(8, 8, 1), decoded=False):
    """Scores lie about `shift`; those above 0 are rejected. The second score is the largest in every fourth row."""
    random, count = np.random.default_rng(len(truth)), len(truth)
    logits = random.normal(size=(count, len(classes))) + 4 * (truth[:, None] == np.arange(len(classes)))
    scores = np.column_stack([np.zeros(count), shift + 2 * random.normal(size=count)])
    decisions = (decide(_marginal(x * logits), _marginal(scores), Calibration(torch.zeros(1).double())) for x in (1, 3))
    novelty = np.column_stack([np.full(count, 0.5), np.arange(count) % 4 == 0])
    drawn, point = (Prediction.of(decision | {"novelty_scores": novelty}, classes) for decision in decisions)
    pixels = random.integers(0, 256, (count, *shape), np.uint8) if shape else np.zeros((0, 1, 1, 1), np.uint8)
    names = np.array([f"<i>{row}.png" for row in range(count)])
    return Results(
        drawn, truth, point, np.zeros(0, str), logits, np.arange(count), names, pixels, pixels[: count * decoded]
    )


def save_run(folder, like, classes, shifts, *, shape=(8, 8, 1), decoded=False, chains=None, n_known=240, **record):
    """The run `like` with other test results: an unknown set for each of `shifts`."""
    known = results(classes, np.arange(n_known) % len(classes), -5, shape, decoded)
    unknown = {name: results(classes, np.full(60, -1), shift, shape, decoded) for name, shift in shifts.items()}
    changes = {
        "classes": classes,
        "unknown_sets": list(unknown),
        "seen_kinds": [],
        "score_names": SCORE_NAMES,
        "score_weights": None,
        "threshold": None,
        "heat_scale": None,
    }
    record = read_json(like / "run.json") | changes | record
    write_json(folder / "run.json", record)
    drawn, point = (
        evaluate(
            getattr(known, which), known.truth, {k: getattr(x, which) for k, x in unknown.items()}, record["seen_kinds"]
        )
        for which in ("prediction", "point")
    )
    write_json(folder / "metrics.json", {"reject_rate": None} | drawn | {"point": point})
    parts = enumerate([known, *unknown.values()])
    np.savez(folder / "results.npz", **{f"{i}/{key}": x for i, part in parts for key, x in part.to_arrays().items()})
    np.savez(folder / "chains.npz", **(chains or {}))
    return known, unknown


def _row(name, caught, seconds, sets):
    kind = "alone" if "alone" in name else "baseline" if name == "Mahalanobis" else "guide"
    values = {"accuracy": 0.9, "closed_set_accuracy": 0.91, "rejected": 0.01}
    values |= {"fit_seconds": seconds, "images_per_second": 9000 / seconds, "megabytes": 2.0}
    measures = {"caught_at_5": caught, "fpr95_unknowns_accepted": 1 - caught, "auroc": 1 - caught / 4}
    measures |= dict.fromkeys(("rejected", "oscr", "fpr95_knowns_rejected"), 0.5)
    row = {"name": name, "kind": kind, "values": values, "unknown": dict.fromkeys(sets, measures)}
    if kind != "baseline":
        values |= {"nll": 1 - caught, "brier": 0.1, "ece": 0.02}
        values |= {f"closed_set_{key}": values[key] for key in ("nll", "brier", "ece")}
        row["reliability"] = [[20, 300], [0.6, 0.98], [0.5, caught]]
        row["entropy"] = {key: [30, 9, round(seconds), 0] for key in ("known", *(f"unknown: {x}" for x in sets))}
    return row


def save_comparison(folder, shares, sets=("photos",), **record):
    """`shares` has each row's caught at 5% by seed. AUROC ranks them the other way. Later rows are quicker to fit."""
    by_seed = {}
    for place, (name, values) in enumerate(shares.items()):
        for seed, caught in enumerate(values):
            by_seed.setdefault(seed, []).append(_row(name, caught, 30 / (1 + place), sets))
    record = {
        "format": 2,
        "margin": 0.02,
        "bootstrapped": True,
        "left_out": {},
        "fidelity": {},
        "command": "pyroset compare bars",
        "name": "bars",
        "about": "",
        "classes": ["across", "down"],
        "seeds": list(by_seed) or [0],
        "reject_rate": 0.01,
        "unknown_sets": list(sets),
        "seen_kinds": [],
        "headline_sets": list(sets),
        "settings": {"dropout": {"recipe": "robust"}},
        "versions": {"pyroset": "0.1.0"},
        "data": {
            part: {"images": 3000, "sha256": "ab" * 32} for part in ("train", "test", *map("unknown: {}".format, sets))
        },
        "failures": [],
        "warnings": [],
        "shared_seconds": {"0": 4.0},
        "rows": summarise_rows(
            by_seed, list(sets), dict.fromkeys(["test", *map("unknown: {}".format, sets)], 3000), 0.02
        ),
    } | record
    write_json(folder / "comparison.json", record)
    return record
