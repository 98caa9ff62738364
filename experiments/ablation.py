"""What each part of the robust recipe is worth, on development material alone."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from experiments import material, photos
from experiments.measuring import caught_at_5
from experiments.output import percent, publish, resumable, table
from pyroset import PyrosetWarning
from pyroset.base.devices import resolve_device
from pyroset.data.samples import Samples
from pyroset.data.splits import fair_test
from pyroset.guides import MAP, Dropout, Laplace, MeanField
from pyroset.model.scores.base import view_and_kind
from pyroset.predictive import metrics
from pyroset.predictive.calibration import RATES
from pyroset.predictive.decision import unknown_score
from pyroset.predictive.marginal import marginalise
from pyroset.training.fitting import fit_head, prepare_training_data
from pyroset.training.forecast import set_head_mode
from pyroset.training.recipes import TrainingData
from pyroset.training.recipes.cross_fitting import Rehearsal
from pyroset.training.recipes.head_tasks import set_head_task
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings

DIGIT_IMAGES, NEGATIVES, WIDTHS = 1000, 40, (2, 8, 32)
WHOLE = "The whole recipe"
REFITS = {
    "No augmented copies": "recipe.augmented_copies=false",
    "No synthetic negatives": "recipe.synthetic_negatives=false",
}
Scores = dict[str, list[np.ndarray]]
"""By variant, the unknown scores of each test set."""


def _variants(data: TrainingData, tests: list[torch.Tensor], seed: int, *, only_whole: bool) -> Scores:
    """Other set heads on the same novelty scores."""
    names, rehearsals = data.neck.score_names, data.rehearsals
    every = list(range(len(names)))

    def at_mode(
        columns: list[int], some: list[Rehearsal] = rehearsals, prior_scale: float = MAP.prior_scale
    ) -> list[np.ndarray]:
        narrowed = [x.map(lambda scores: scores[:, columns]) for x in some]
        mode = set_head_mode(set_head_task(narrowed, [names[i] for i in columns], 0.1), MAP(prior_scale=prior_scale))
        return [mode(x[:, columns].cpu())[0, :, 1].numpy() for x in tests]

    scores = {WHOLE: at_mode(every)}
    if only_whole:
        return scores
    for guide in (Dropout(), MeanField(), Laplace()):
        posterior, _ = fit_head(guide, data.set_task, Settings.draws, seed)
        scores[f"With {guide.name} draws"] = [
            unknown_score(marginalise(posterior, x).in_float64()).numpy() for x in tests
        ]
    scores["The prior alone: nothing is learnt"] = at_mode(every, prior_scale=1e-3)
    scores["No left-out classes"] = at_mode(every, [x._replace(left_out=x.left_out[:0]) for x in rehearsals])
    scores["A plain mean of the scores"] = [x.mean(1).cpu().numpy() for x in tests]
    scores["A plain maximum"] = [x.amax(1).cpu().numpy() for x in tests]
    for kind in dict.fromkeys(view_and_kind(name)[1] for name in names):
        if len(others := [i for i in every if view_and_kind(names[i])[1] != kind]) < len(every):
            scores[f"Without: {kind}"] = at_mode(others)
            scores[f"Only: {kind}"] = at_mode([i for i in every if i not in others])
    if len(others := [i for i in every if view_and_kind(names[i])[0] != "colour"]) < len(every):
        scores["Without: the colour view's own scores"] = at_mode(others)
    return scores


def ablate(
    dataset: Callable[[], Samples], encoder: str, refits: dict[str, str], seed: int
) -> dict[str, dict[str, float]]:
    start = set_up(dataset(), Settings.of(encoder=encoder, seed=seed), resolve_device("auto"), hold_out_test=True)
    features = [start.features.exact(x) for x in (fair_test(start.samples), *start.samples.unknown_tests.values())]
    scores: Scores = {}
    for title, options in {WHOLE: [], **{title: [option] for title, option in refits.items()}}.items():
        data = prepare_training_data(start, Settings.of(encoder=encoder, seed=seed, options=options))
        found = _variants(data, [data.neck(x).set_head for x in features], seed, only_whole=bool(options))
        scores |= {title: found.pop(WHOLE)} | found
    return {
        title: {
            f"{name}, {measure}": value
            for name, x in zip(start.samples.unknown_tests, unknown, strict=True)
            for measure, value in (
                ("caught at 5%", caught_at_5(known, x)),
                ("AUROC", metrics.auroc(known, x)),
                ("caught", float((x > np.quantile(known, 1 - RATES[0])).mean())),
            )
        }
        for title, (known, *unknown) in scores.items()
    }


def main() -> None:
    warnings.simplefilter("ignore", PyrosetWarning)
    digits = [partial(material.development_digits, x, DIGIT_IMAGES) for x in material.DEVELOPMENT_DIGITS]
    negatives = [
        partial(material.development_negatives, x, DIGIT_IMAGES, NEGATIVES) for x in material.DEVELOPMENT_DIGITS
    ]
    photo_sets = photos.development()
    cases = {
        name: [partial(ablate, partial(replace, x), "auto", {}) for x in sets] for name, sets in photo_sets.items()
    } | {
        "Digits": [partial(ablate, data, "autoencoder", REFITS) for data in digits],
        "Negatives": [partial(ablate, data, "autoencoder", {}) for data in negatives],
        "Features": [partial(ablate, partial(material.far_features, width), "none", {}) for width in WIDTHS],
    }
    results = {
        name: [resumable(f"{number}-{seed}", partial(work, seed)) for seed, work in enumerate(works)]
        for number, (name, works) in enumerate(cases.items())
    }
    sets = {
        name: next(iter(results[name][0][WHOLE])).rpartition(", ")[0] for name in (*photo_sets, "Digits", "Negatives")
    }
    caught, aurocs = (
        {name: (name, f"{x}, {measure}") for name, x in sets.items()} for measure in ("caught at 5%", "AUROC")
    )
    caught |= {"Doodles": ("Digits", "doodles, caught"), "Far out": ("Features", "far out, caught")}

    def cell(title: str, name: str, key: str) -> str:
        return (
            percent([np.mean([x[title][key] for x in results[name]])], 1)
            if all(title in x for x in results[name])
            else ""
        )

    titles = dict.fromkeys(title for name in ("Digits", *results) for title in results[name][0])
    ordered = sorted(titles, key=lambda title: (title.startswith("Only:"), title.startswith("Without:")))
    sections = [
        "In percent. Doodles and far out are caught at "
        f"{RATES[0]:.0%}. Each is a mean over three or four cases that no benchmark tests on, where case *i* has seed *i*. "
        "The set head is at its mode unless a row names a guide, and is fitted again for each row. A kind of score is added or "
        "removed in every view at once. A difference of a few tenths may be chance, and on blood cells one of two points.",
        "- **Photos:** other unknowns and photos of the products, 15 classes of CIFAR-100, other splits of EuroSAT's training files, the coffee leaves that the benchmark "
        "leaves over, and white blood cells.\n"
        f"- **Digits:** {', '.join(material.DEVELOPMENT_DIGITS)} known, {DIGIT_IMAGES:,} images to fit, scored on MNIST's "
        "validation images and on random pen strokes (doodles).\n"
        f"- **Negatives:** the same, with {NEGATIVES} of the other digits labelled unknown.\n"
        f"- **Far out:** {material.FAR_CLASSES} Gaussian classes in {', '.join(map(str, WIDTHS))} dimensions with no encoder. The unknowns "
        f"are their members, {material.FAR_FACTOR} times as far from the origin.",
        *(
            table([measure, *columns], [[title, *(cell(title, *x) for x in columns.values())] for title in ordered])
            for measure, columns in (("Caught at 5%", caught), ("AUROC", aurocs))
        ),
        f"{photos.CREDITS} MNIST (LeCun, Cortes and Burges).",
    ]
    publish("ablation", "Ablation of the default recipe", sections, results)


if __name__ == "__main__":
    main()
