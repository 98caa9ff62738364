"""What a posterior buys over one point, with few images and with more."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from experiments import photos
from experiments.output import publish, resumable, table
from experiments.pool import Case, cases
from pyroset import PyrosetWarning
from pyroset.base.devices import resolve_device
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices
from pyroset.encoders.catalogue import DINOV2
from pyroset.labelling.pool import ScoredPool
from pyroset.predictive.metrics import probability_scores, separation
from pyroset.training.fitting import fit_heads, fit_model, prepare_training_data
from pyroset.training.refitting import add_labels
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings

GUIDES, SIZES = ("map", "dropout", "meanfield", "laplace", "sgld", "swag", "ensemble"), (5, 20, 100)
ACCEPTED, N_PICKED, RANDOM_PICKS = 0.8, 20, (0, 20, 40, 80)


def measure(case: Case, per_class: int, seed: int) -> dict[str, Any]:
    train, settings = case.data.train, {x: Settings.of(guide=x, encoder=DINOV2, seed=seed) for x in GUIDES}
    fewer = Samples.join(train[train.labels == name][:per_class] for name in train.classes)
    start = set_up(case.data.with_parts(train=fewer), settings["map"], resolve_device("auto"), hold_out_test=True)
    samples, data = start.samples, prepare_training_data(start, settings["map"])
    tests = [start.features.exact(x) for x in (samples.part("test"), *samples.unknown_tests.values())]
    truth, pool = class_indices(samples.part("test").labels, samples.classes), case.mixed.identified()
    pool = pool.labelled(np.where(np.isin(pool.labels, samples.classes), pool.labels, "unknown"))

    def oscr_with(picks: np.ndarray) -> float:
        """Every refit is a point, so that only the picks differ."""
        more = add_labels(samples, pool[picks]) if len(picks) else samples
        model = fit_model(replace(start, samples=more), settings["map"]).model
        known, unknown = map(model.predict_features, tests)
        return separation(known.unknown_score, known.known_probs.argmax(1) == truth, unknown.unknown_score)["oscr"]

    order = np.random.default_rng(seed).permutation(len(pool))
    found: dict[str, Any] = {"random": [oscr_with(order[:count]) for count in RANDOM_PICKS]}
    for name, x in settings.items():
        model = fit_heads(data, samples, x).model
        known, unknown = map(model.predict_features, tests)
        is_wrong = np.concatenate([known.known_probs.argmax(1) != truth, np.ones(len(unknown.label), bool)])
        surest = np.argsort(-np.concatenate([y.probs[:, :-1].max(1) for y in (known, unknown)]), kind="stable")
        found[name] = probability_scores(known.known_probs, truth) | {
            "errors": float(is_wrong[surest[: round(ACCEPTED * len(truth))]].mean()),
            "information": float(known.mutual_information.mean()),
            "oscr": oscr_with(ScoredPool.of(model, pool).suggestions(N_PICKED)),
        }
    return found


def labels_saved(splits: list[dict[str, Any]], guide: str) -> str:
    """How many more random labels reach the same mean OSCR."""
    curve = np.maximum.accumulate(np.mean([x["random"] for x in splits], 0))
    reached = np.mean([x[guide]["oscr"] for x in splits])
    saved = np.interp(reached, curve, RANDOM_PICKS) - N_PICKED
    return f"{'≥ ' if reached > curve[-1] else ''}{saved:+.0f}"


def beside_map(splits: list[dict[str, Any]], guide: str, key: str, scale: float, digits: int) -> str:
    """MAP's mean, or another guide's difference from it, marked where that is over two standard errors."""
    own, of_map = (scale * np.array([x[name][key] for x in splits]) for name in (guide, "map"))
    if guide == "map":
        return f"{own.mean():.{digits}f}"
    is_clear = abs((difference := own - of_map).mean()) > 2 * difference.std(ddof=1) / len(splits) ** 0.5
    return f"{difference.mean():+.{digits}f}" + (" †" if is_clear else "")


def main() -> None:
    warnings.simplefilter("ignore", PyrosetWarning)
    sets = cases({name: x[:3] for name, x in photos.benchmarks().items() if name.startswith(("CIFAR", "EuroSAT"))})
    results = {
        size: [
            resumable(f"{size}-{name}-{seed}", partial(measure, case, size, seed))
            for name, splits in sets.items()
            for seed, case in enumerate(splits)
        ]
        for size in SIZES
    }
    measures = {"nll": (1, 3), "ece": (100, 1), "errors": (100, 1), "information": (1, 3), "oscr": (100, 1)}
    header = ["NLL", "ECE", "Errors among the accepted", "Mutual information", "OSCR after its picks", "Labels saved"]
    sections = [
        f"Three class splits each of {' and '.join(sets)} from the [photo benchmarks](photos.md), on DINOv2-small. All guides "
        "of a split share its novelty scores. The row of `map` gives means, and the others their difference from it. A dagger "
        "marks one of over two standard errors. [Choosing a guide](../docs/guides.md) draws the conclusions.",
        "- **NLL, ECE** (percent) and **mutual information** are of the known test images.\n"
        f"- **Errors among the accepted** (percent): the surest known and unknown test images are accepted, {ACCEPTED:.0%} as many as "
        "there are known ones. An unknown or a wrong class is an error.\n"
        f"- **Labels saved:** `suggest` picks {N_PICKED} images from a pool that is a quarter unknown, and `map` is refitted with "
        f"their public labels. This is how many more random picks, of up to {RANDOM_PICKS[-1]}, reach the same mean "
        "[OSCR](../docs/method.md#metrics). It is not a difference from `map`.",
        *(
            table(
                [f"{size} images a class", *header],
                [
                    [
                        f"`{x}`",
                        *(beside_map(splits, x, key, *y) for key, y in measures.items()),
                        labels_saved(splits, x),
                    ]
                    for x in GUIDES
                ],
            )
            for size, splits in results.items()
        ),
        "Data: CIFAR-10 (Krizhevsky), EuroSAT (Helber et al.; Copernicus Sentinel data).",
    ]
    publish("posterior", "What the posterior buys", sections, results)


if __name__ == "__main__":
    main()
