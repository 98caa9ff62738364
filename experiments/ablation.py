"""What each part of the robust recipe is worth, on development material alone."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from experiments import material
from experiments.output import percent, publish, resumable, table
from pyroset.base.devices import resolve_device
from pyroset.data.splits import Dataset, class_indices, split
from pyroset.encoders.catalogue import make_encoder
from pyroset.guides import MAP
from pyroset.model.novelty import HEAD_START, SIGNS
from pyroset.predictive import metrics
from pyroset.predictive.prediction import marginalise
from pyroset.training.fitting import fit_head
from pyroset.training.recipes.robust import Parts, prepare
from pyroset.training.settings import Settings

DIGIT_IMAGES, FEW_IMAGES, NEGATIVES, WIDTHS = 5000, 1000, 40, (2, 8, 32)
WHOLE = {"the whole recipe": Parts()}
REFITS = WHOLE | {"no jittered copies": Parts(copies=False), "no synthetic negatives": Parts(synthetic=False)}
Signs = dict[str, np.ndarray]


def pooled(signs: Signs, without: str = "") -> np.ndarray:
    """The set head is monotone in this, so this ranks as it does."""
    return np.logaddexp.reduce([values for name, values in signs.items() if name != without])


def scores(signs: Signs) -> dict[str, np.ndarray]:
    return {
        **{f"without {name}": pooled(signs, name) for name in signs},
        **{f"{name} alone": values for name, values in signs.items()},
        "no head starts": pooled({name: values - HEAD_START.get(name, 0) for name, values in signs.items()}),
        "a plain sum of the signs": np.sum(list(signs.values()), 0),
    }


@torch.no_grad()
def ablate(data: Callable[[], Dataset], encoder_name: str, refits: dict[str, Parts]) -> dict[str, dict[str, float]]:
    splits = split(data(), 0, hold_out_test=True)
    encoder, _ = make_encoder(Settings.of(encoder=encoder_name).encoder, splits, 0, resolve_device("auto"))
    tests = [encoder.features(images) for images in (splits.test, *splits.unknown_tests.values())]
    truth, rows = class_indices(splits.test.labels, splits.classes), dict[str, dict[str, float]]()
    for name, parts in refits.items():
        prepared = prepare("robust", encoder, splits, 0, parts)
        evidence = prepared.evidence
        assert evidence is not None
        columns = (evidence(x, prepared.scaler(x))[1].T.cpu().numpy() for x in tests)
        signs = [dict(zip(evidence.names, x, strict=True)) for x in columns]
        known, *unknown = ({name: pooled(x)} | (scores(x) if name in WHOLE else {}) for x in signs)
        for title, values in known.items():
            rows[title] = {}
            for key, x in zip(splits.unknown_tests, unknown, strict=True):
                rows[title][f"{key}, AUROC"] = metrics.auroc(values, x[title])
                rows[title][f"{key}, caught"] = float((x[title] > np.quantile(values, 0.99)).mean())
        head, _ = fit_head(MAP(min_steps=200, epochs=2), prepared.class_task, 2, 0)
        best = marginalise(head, prepared.class_inputs(tests[0]))[:, :-2].argmax(1).cpu().numpy()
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

    titles = [*REFITS, *scores(dict.fromkeys(SIGNS, np.zeros(1)))]
    rows = [[title, *(cell(title, *column) for column in columns)] for title in titles]
    sections = [
        'Percent: means over three cases that no benchmark uses, with seed 0. "Caught" is at the threshold that rejects '
        "1% of the known images, and accuracy is a MAP class head's, closed-set. The first three rows are separate fits, "
        "so a difference of a few tenths among them may be chance. The others all rescore the first fit.",
        f"- **Digits:** {', '.join(material.DEVELOPMENT_DIGITS)} known, {DIGIT_IMAGES:,} images to fit, scored on MNIST's "
        "validation images and on random pen strokes (doodles).\n"
        "- **EuroSAT:** three classes unknown; files 1–150 to fit, 151–200 to score.\n"
        f"- **Negatives:** the same digits, {FEW_IMAGES:,} images to fit, and {NEGATIVES} of the other digits labelled unknown.\n"
        f"- **Features:** three Gaussian classes in {', '.join(map(str, WIDTHS))} dimensions with no encoder. The unknowns "
        "are their members, three times as far from the origin.",
        table(["", *(f"{name}: {key}" for name, key in columns)], rows),
        "Data: MNIST (LeCun, Cortes and Burges), EuroSAT (Helber et al.; Copernicus Sentinel data).",
    ]
    publish("ablation", "Ablation of the default recipe", sections, results)


if __name__ == "__main__":
    main()
