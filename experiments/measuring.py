"""One default fit, measured beside each baseline on the same features and the same training images."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from torch import Tensor

from experiments.output import percent, resumable, table
from pyroset.analysis.comparison.baselines import baselines
from pyroset.base.devices import resolve_device
from pyroset.base.torch_state import seeded
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices, fair_test
from pyroset.guides import MAP
from pyroset.predictive.metrics import auroc, separation
from pyroset.training.fitting import fit_head, fit_model
from pyroset.training.recipes.base import TrainingData
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings

Results = dict[str, list[dict[str, Any]]]
"""By benchmark, `measure` of each case."""
OURS, RATES = "pyroset", (0.01, 0.05)


def benchmark(name: str, cases: list[Callable[[], Samples]], encoder: str = "auto") -> list[dict[str, Any]]:
    """Case i has seed i."""
    return [resumable(f"{name}-{seed}", partial(measure, case, encoder, seed)) for seed, case in enumerate(cases)]


def measure(data: Callable[[], Samples], encoder: str, seed: int) -> dict[str, Any]:
    settings = Settings.of(encoder=encoder, seed=seed)
    start = set_up(data(), settings, resolve_device("auto"), hold_out_test=True)
    fit, splits = fit_model(start, settings), start.samples.with_parts(test=fair_test(start.samples))
    sets = [splits.part("test"), *splits.unknown_tests.values()]
    features, truth = [start.features.exact(x) for x in sets], class_indices(splits.part("test").labels, splits.classes)
    known, *unknown = predictions = [fit.model.predict_features(x) for x in features]
    with seeded(seed, fit.model.encoder.device):
        scores = {OURS: [x.unknown_score for x in predictions]}
        for name, build in baselines(fit.data, fit_head(MAP(), fit.data.class_task, 2, seed)[0], seed).items():
            scores[name] = list(map(partial(build().scores, fit.data), sets, features))
    is_right, is_confident = known.known_probs.argmax(1) == truth, known.verdict == "confident"
    accuracy = {OURS: float(is_right.mean())}
    if fit.model.encoder.is_ready_made:
        accuracy |= _logistic_regressions(fit.data, features[0], truth)
    return {
        "encoder": fit.model.encoder.name,
        "accuracy": accuracy,
        "rejected": [float((known.p_value <= rate).mean()) for rate in RATES],
        "confident": {"share": float(is_confident.mean()), "right": float(is_right[is_confident].mean())},
        "calibration": fit.model.calibration["method"],
        "forecast": fit.model.provenance["forecast"],
        "unknown": {
            name: {
                "caught_at_5": {method: caught_at_5(x[0], x[number]) for method, x in scores.items()},
                "auroc": {method: auroc(x[0], x[number]) for method, x in scores.items()},
                "rejected": [float((prediction.p_value <= rate).mean()) for rate in RATES],
            }
            for number, (name, prediction) in enumerate(zip(splits.unknown_tests, unknown, strict=True), 1)
        },
    }


def _logistic_regressions(data: TrainingData, test: Tensor, truth: np.ndarray) -> dict[str, float]:
    """On standardised features, with the penalty that five-fold cross-validation picks."""
    train, test = (data.neck.scaler(x).cpu() for x in (data.features.for_training(data.samples.train), test))
    labels = class_indices(data.samples.train.labels, data.samples.classes)
    widths = {"logistic regression": None, "logistic regression, last layer": next(iter(data.encoder.views.values()))}
    machine = LogisticRegressionCV(Cs=np.logspace(-3, 2, 6), scoring="accuracy", max_iter=500)
    return {
        name: float(machine.fit(train[:, :width], labels).score(test[:, :width], truth))
        for name, width in widths.items()
    }


def caught_at_5(known: np.ndarray, unknown: np.ndarray) -> float:
    return separation(known, np.ones(len(known), bool), unknown)["caught_at_5"]


def headlines(results: Results) -> str:
    rows = [
        [
            name if len(cases[0]["unknown"]) == 1 else f"{name}: {unknown}",
            percent((x["unknown"][unknown]["caught_at_5"][OURS] for x in cases), 1),
            percent((x["rejected"][1] for x in cases), 1),
            percent(x["unknown"][unknown]["auroc"][OURS] for x in cases),
            percent((x["accuracy"][OURS] for x in cases), 1),
            ", ".join(f"{n} × {x.rpartition('/')[2]}" for x, n in Counter(x["encoder"] for x in cases).items()),
        ]
        for name, cases in results.items()
        for unknown in cases[0]["unknown"]
    ]
    return table(
        ["", "Caught at 5%", "Knowns rejected at a rate of 5%", "AUROC", "Closed-set accuracy", "Encoder"], rows
    )


def against_baselines(results: Results) -> str:
    return "\n\n".join(_beside_baselines(results, *x) for x in (("caught_at_5", "Caught at 5%"), ("auroc", "AUROC")))


def _beside_baselines(results: Results, key: str, title: str) -> str:
    """A column for each benchmark and unknown set."""
    columns = {
        name if len(cases[0]["unknown"]) == 1 else f"{name}: {unknown}": {
            method: 100 * np.mean([x["unknown"][unknown][key][method] for x in cases]) for method in found[key]
        }
        for name, cases in results.items()
        for unknown, found in cases[0]["unknown"].items()
    }
    methods = list(dict.fromkeys(method for column in columns.values() for method in column))
    rows = [[method, *(f"{x[method]:.2f}" if method in x else "" for x in columns.values())] for method in methods]
    leads = (x[OURS] - max(value for method, value in x.items() if method != OURS) for x in columns.values())
    return table([title, *columns], [*rows, ["Lead over the best", *(f"{lead:+.2f}" for lead in leads)]])


def rejections(results: Results) -> str:
    rows = []
    for name, cases in results.items():
        rows.append([f"{name}: known images", *(percent(x["rejected"][i] for x in cases) for i in range(len(RATES)))])
        rows += [
            [
                f"{name}: {unknown}",
                *(percent(x["unknown"][unknown]["rejected"][i] for x in cases) for i in range(len(RATES))),
            ]
            for unknown in cases[0]["unknown"]
        ]
    return table(["Rejected", *(f"At a rate of {rate:.0%}" for rate in RATES)], rows)


def accuracies(results: Results) -> str:
    methods = list(next(iter(results.values()))[0]["accuracy"])
    rows = [
        [name, *(percent(x["accuracy"][method] for x in cases) for method in methods)]
        for name, cases in results.items()
    ]
    return table(["Closed-set accuracy", *methods], rows)


def verdicts(results: Results) -> str:
    rows = [
        [name, *(percent((x["confident"][key] for x in cases), 1) for key in ("share", "right"))]
        for name, cases in results.items()
    ]
    return table(["", "Known images that are `confident`", "Of those, the right class"], rows)


def forecasts(results: Results) -> str:
    """Of benchmarks whose one unknown set is of similar classes."""
    rows = []
    for name, cases in results.items():
        measured = [next(iter(x["unknown"].values())) for x in cases]
        forecast, truth = (
            np.array([x["forecast"]["auroc"]["mean"] for x in cases]),
            [x["auroc"][OURS] for x in measured],
        )
        caught = [y["mean"] for x in cases for y in x["forecast"]["caught"] if y["reject_rate"] == RATES[1]]
        shares = (
            forecast,
            truth,
            [np.abs(forecast - truth).mean()],
            caught,
            [x["caught_at_5"][OURS] for x in measured],
        )
        rows.append([name, *(percent(x, 1) for x in shares)])
    header = [
        "AUROC, forecast",
        "Measured",
        "Mean absolute error of a split",
        f"Caught at {RATES[1]:.0%}, forecast",
        "Measured",
    ]
    return table(["", *header], rows)
