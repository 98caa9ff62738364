"""What each part of the robust recipe is worth, on development material alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click
import numpy as np
import torch

from experiments import material
from experiments.output import percent, publish, resumable, table
from pyroset import metrics
from pyroset.data.splits import Dataset, class_indices, split
from pyroset.devices import resolve_device
from pyroset.encoders.catalogue import make_encoder
from pyroset.evidence import HANDICAP, SIGNS
from pyroset.fitting import fit_head
from pyroset.guides import MAP
from pyroset.predictive import marginalise
from pyroset.recipes import Parts, prepare
from pyroset.settings import Settings

DIGIT_IMAGES = 5000
REFITS = {
    "the whole recipe": Parts(),
    "no jittered copies": Parts(copies=False),
    "no synthetic negatives": Parts(synthetic=False),
}


def pooled(signs: np.ndarray, columns: list[int], handicap: float = HANDICAP) -> np.ndarray:
    """The set head is monotone in this, so this ranks as it does."""
    return np.logaddexp.reduce((signs - handicap * np.array([0, 1, 1, 1]))[:, columns], axis=1)


SCORES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{f"without {SIGNS[i]}": partial(pooled, columns=[j for j in range(4) if j != i]) for i in range(4)},
    **{f"{SIGNS[i]} alone": partial(pooled, columns=[i]) for i in range(4)},
    "no handicap": partial(pooled, columns=[0, 1, 2, 3], handicap=0),
    "a plain sum of the signs": lambda signs: signs.sum(1),
}


@torch.no_grad()
def ablate(data: Callable[[], Dataset], encoder_name: str) -> dict[str, dict[str, float]]:
    splits = split(data(), 0, hold_out_test=True)
    encoder, _ = make_encoder(Settings.of(encoder=encoder_name).encoder, splits, 0, resolve_device("auto"))
    tests = [encoder.features(images) for images in (splits.test, *splits.unknown_tests.values())]
    truth, rows = class_indices(splits.test.labels, splits.classes), {}
    for name, parts in REFITS.items():
        prepared = prepare("robust", encoder, splits, 0, parts)
        assert prepared.evidence is not None
        known, *unknown = (prepared.evidence(x, prepared.scaler(x))[1].cpu().numpy() for x in tests)
        for title, score in (
            {name: partial(pooled, columns=[0, 1, 2, 3])} | (SCORES if parts == Parts() else {})
        ).items():
            rows[title] = {
                key: metrics.auroc(score(known), score(x)) for key, x in zip(splits.unknown_tests, unknown, strict=True)
            }
        head, _ = fit_head(MAP(min_steps=200, epochs=2), prepared.class_task, 2, 0)
        best = marginalise(head, prepared.class_inputs(tests[0]))[:, :-2].argmax(1).cpu().numpy()
        rows[name]["accuracy"] = float((best == truth).mean())
    return rows


@click.command(help=__doc__)
@click.option("--splits", default=3, type=click.IntRange(1, 3), help="Run only the first few class splits.")
@click.option("--resume", is_flag=True, expose_value=False)
def main(splits: int) -> None:
    digits = [partial(material.development_digits, known, DIGIT_IMAGES) for known in material.DEVELOPMENT_DIGITS]
    eurosat = [partial(material.development_eurosat, unknown) for unknown in material.DEVELOPMENT_UNKNOWNS]
    results: dict[str, list[Any]] = {
        name: [
            resumable(f"ablation-{name}-{i}", partial(ablate, data, encoder)) for i, data in enumerate(cases[:splits])
        ]
        for name, cases, encoder in (("digits", digits, "autoencoder"), ("EuroSAT", eurosat, material.RESNET))
    }
    columns = [
        ("digits", "other digits"),
        ("digits", "doodles"),
        ("EuroSAT", "other classes"),
        ("digits", "accuracy"),
        ("EuroSAT", "accuracy"),
    ]
    rows = [
        [
            title,
            *(
                percent([np.mean([x[title][key] for x in results[name]])]) if key in results[name][0][title] else ""
                for name, key in columns
            ),
        ]
        for title in results["digits"][0]
    ]
    sections = [
        f"AUROC, then a MAP class head's closed-set accuracy, in percent: means over {splits} class split(s) that no "
        f"benchmark uses, with seed 0. Digits: {', '.join(material.DEVELOPMENT_DIGITS[:splits])} known, {DIGIT_IMAGES:,} images "
        "to fit, scored on MNIST's validation images and on random pen strokes (doodles), which were added to the development material after a first benchmark run missed thin Omniglot strokes. EuroSAT: files 1–150 to fit, 151–200 to score.",
        table(["", *(f"{name}: {key}" for name, key in columns)], rows),
        "Data: MNIST (LeCun, Cortes and Burges), EuroSAT (Helber et al.; Copernicus Sentinel data).",
    ]
    publish("ablation", "Ablation of the default recipe", sections, results)


if __name__ == "__main__":
    main()
