"""What each part of the robust recipe is worth, on development material alone."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from experiments import material
from experiments.output import percent, publish, resumable, table
from pyroset.base.devices import resolve_device
from pyroset.data.dataset import Dataset
from pyroset.data.splits import class_indices, split
from pyroset.encoders.catalogue import EncoderSettings, make_encoder
from pyroset.guides import MAP
from pyroset.model.novelty import SCORE_MEANINGS, SCORE_OFFSETS
from pyroset.predictive import metrics
from pyroset.predictive.conformal import DEFAULT_RATE
from pyroset.predictive.marginal import marginalise
from pyroset.training.fitting import fit_head
from pyroset.training.recipes import Robust

DIGIT_IMAGES, FEW_IMAGES, NEGATIVES, WIDTHS, SEED = 5000, 1000, 40, (2, 8, 32), 0
WHOLE = {"the whole recipe": Robust()}
REFITS = WHOLE | {
    "no augmented copies": Robust(augmented_copies=False),
    "no synthetic negatives": Robust(synthetic_negatives=False),
}
Scores = dict[str, np.ndarray]


def pooled(scores: Scores, without: str = "") -> np.ndarray:
    """The set head is monotone in this, so this ranks as it does."""
    return np.logaddexp.reduce([values for name, values in scores.items() if name != without])


def other_poolings(scores: Scores) -> Scores:
    return {
        **{f"without {name}": pooled(scores, name) for name in scores},
        **{f"{name} alone": values for name, values in scores.items()},
        "no offsets": pooled({name: values - SCORE_OFFSETS.get(name, 0) for name, values in scores.items()}),
        "a plain sum of the scores": np.sum(list(scores.values()), 0),
    }


@torch.no_grad()
def ablate(dataset: Callable[[], Dataset], encoder_name: str, refits: dict[str, Robust]) -> dict[str, dict[str, float]]:
    splits = split(dataset(), SEED, hold_out_test=True)
    encoder, _ = make_encoder(EncoderSettings(name=encoder_name), splits, SEED, resolve_device("auto"))
    tests = [encoder.features(images) for images in (splits.test, *splits.unknown_tests.values())]
    truth, rows = class_indices(splits.test.labels, splits.classes), dict[str, dict[str, float]]()
    for name, recipe in refits.items():
        data = recipe.prepare(encoder, splits, SEED)
        columns = (data.neck(features).novelty_scores.T.cpu().numpy() for features in tests)
        scores = [dict(zip(data.neck.score_names, x, strict=True)) for x in columns]
        known, *unknown = ({name: pooled(x)} | (other_poolings(x) if name in WHOLE else {}) for x in scores)
        for title, values in known.items():
            rows[title] = {}
            for key, x in zip(splits.unknown_tests, unknown, strict=True):
                rows[title][f"{key}, AUROC"] = metrics.auroc(values, x[title])
                rows[title][f"{key}, caught"] = float((x[title] > np.quantile(values, 1 - DEFAULT_RATE)).mean())
        head, _ = fit_head(MAP(min_steps=200, epochs=2), data.class_task, 2, SEED)
        best = marginalise(head, data.neck.class_inputs(tests[0])).log_probs.argmax(1).cpu().numpy()
        rows[name]["accuracy"] = float((best == truth).mean())
    return rows


def cases() -> dict[str, list[Callable[[], dict[str, dict[str, float]]]]]:
    digits = [partial(material.development_digits, x, DIGIT_IMAGES) for x in material.DEVELOPMENT_DIGITS]
    few = [partial(material.development_negatives, x, FEW_IMAGES, NEGATIVES) for x in material.DEVELOPMENT_DIGITS]
    eurosat = [partial(material.development_eurosat, x) for x in material.DEVELOPMENT_UNKNOWNS]
    return {
        "Digits": [partial(ablate, data, "autoencoder", REFITS) for data in digits],
        "EuroSAT": [partial(ablate, data, material.RESNET, REFITS) for data in eurosat],
        "Negatives": [partial(ablate, data, "autoencoder", WHOLE) for data in few],
        "Features": [partial(ablate, partial(material.far_features, width), "none", WHOLE) for width in WIDTHS],
    }


def main() -> None:
    results = {
        name: [resumable(f"ablation-{name}-{i}", work) for i, work in enumerate(works)]
        for name, works in cases().items()
    }
    columns = [
        ("Digits", "other digits, AUROC"),
        ("Digits", "doodles, caught"),
        ("EuroSAT", "other classes, AUROC"),
        ("Negatives", "other digits, AUROC"),
        ("Features", "far out, caught"),
        ("Digits", "accuracy"),
        ("EuroSAT", "accuracy"),
    ]

    def cell(title: str, name: str, key: str) -> str:
        values = [x[title][key] for x in results[name] if key in x.get(title, {})]
        return percent([np.mean(values)]) if values else ""

    titles = [*REFITS, *other_poolings(dict.fromkeys(SCORE_MEANINGS, np.zeros(1)))]
    rows = [[title, *(cell(title, *column) for column in columns)] for title in titles]
    fitted, last = material.DEVELOPMENT_FITTED, material.EUROSAT_FITTED
    sections = [
        f'Percent: means over {len(results["Digits"])} cases that no benchmark uses, with seed {SEED}. "Caught" is at the threshold that rejects '
        f"{DEFAULT_RATE:.0%} of the known images, and accuracy is a MAP class head's, closed-set. The first {len(REFITS)} rows are separate fits, "
        "so a difference of a few tenths among them may be chance. The others all rescore the first fit.",
        f"- **Digits:** {', '.join(material.DEVELOPMENT_DIGITS)} known, {DIGIT_IMAGES:,} images to fit, scored on MNIST's "
        "validation images and on random pen strokes (doodles).\n"
        f"- **EuroSAT:** {len(material.DEVELOPMENT_UNKNOWNS[0])} classes unknown; files 1–{fitted} to fit, {fitted + 1}–{last} to score.\n"
        f"- **Negatives:** the same digits, {FEW_IMAGES:,} images to fit, and {NEGATIVES} of the other digits labelled unknown.\n"
        f"- **Features:** {material.FAR_CLASSES} Gaussian classes in {', '.join(map(str, WIDTHS))} dimensions with no encoder. The unknowns "
        f"are their members, {material.FAR_FACTOR} times as far from the origin.",
        table(["", *(f"{name}: {key}" for name, key in columns)], rows),
        "Data: MNIST (LeCun, Cortes and Burges), EuroSAT (Helber et al.; Copernicus Sentinel data).",
    ]
    publish("ablation", "Ablation of the default recipe", sections, results)


if __name__ == "__main__":
    main()
