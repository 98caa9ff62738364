"""Whether the reject rate holds on few images and on near-copies."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from experiments import material
from experiments.output import percent, resumable, table
from pyroset.base.devices import resolve_device
from pyroset.data.dataset import dataset
from pyroset.data.inputs import as_samples
from pyroset.data.samples import Samples
from pyroset.training.fitting import fit_model
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings

N_IMAGES, N_COPIES, NOISE, RATES = 300, 4, 8, (0.01, 0.05)
N_SEEDS, N_FEWER_SEEDS, N_KNOWN = 20, 5, 7
Draw = Callable[[np.random.Generator], tuple[Samples, Samples]]
"""Images to fit on, and fresh ones."""


@cache
def _digits() -> tuple[np.ndarray, np.ndarray]:
    digits = load_digits()
    return np.rint(digits.images * (255 / 16)).astype(np.uint8), digits.target.astype(str)


def digits(random: np.random.Generator, n_copies: int = 1) -> tuple[Samples, Samples]:
    (pixels, labels), order = _digits(), random.permutation(len(_digits()[1]))
    fitted, fresh = np.tile(order[labels[order] < str(N_KNOWN)][:N_IMAGES], n_copies), order
    fresh = fresh[~np.isin(fresh, fitted)]

    def noisy(indices: np.ndarray) -> Samples:
        noise = random.normal(0, NOISE if n_copies > 1 else 0, pixels[indices].shape)
        return as_samples((pixels[indices] + noise).clip(0, 255).astype(np.uint8)).labelled(labels[indices])

    return noisy(fitted), noisy(fresh)


def eurosat(random: np.random.Generator) -> tuple[Samples, Samples]:
    """The fresh images are the same for every seed, and in float32."""
    data = material.development_eurosat(
        material.DEVELOPMENT_UNKNOWNS[random.integers(len(material.DEVELOPMENT_UNKNOWNS))]
    )
    return data.train[random.permutation(len(data.train))[:N_IMAGES]], Samples.join(
        [data.part("test"), *data.unknown_tests.values()]
    )


def rejected(draw: Draw, options: list[str], seed: int) -> dict[str, list[float | None]]:
    """At each rate; None where there are too few calibration images for it."""
    (fitted, fresh), settings = draw(np.random.default_rng(seed)), Settings.of(options=options, seed=seed)
    start = set_up(dataset(fitted), settings, resolve_device("auto"), hold_out_test=False)
    model = fit_model(start, settings).model
    p_values = model.predict_features(start.features.exact(fresh.identified())).p_value
    is_known, least = np.isin(fresh.labels, model.classes), 1 / (len(model.conformal.scores) + 1)
    return {
        name: [float((p_values[which] <= rate).mean()) if rate >= least else None for rate in RATES]
        for name, which in (("known", is_known), ("unknown", ~is_known))
    }


def part() -> tuple[list[str], Any]:
    copies, held_out = partial(digits, n_copies=N_COPIES), ["recipe.cross_fit=false"]
    cases: dict[str, tuple[Draw, list[str], int]] = {
        "EuroSAT, cross-fitted": (eurosat, [], N_SEEDS),
        "EuroSAT, a fifth held out": (eurosat, held_out, N_SEEDS),
        "Digits, cross-fitted": (digits, [], N_SEEDS),
        "Digits, a fifth held out": (digits, held_out, N_FEWER_SEEDS),
        "Near-copies of digits": (copies, [], N_FEWER_SEEDS),
        "The same, not looked for": (copies, ["recipe.near_copies=false"], N_FEWER_SEEDS),
    }
    results: dict[str, Any] = {
        name: [resumable(f"small-{number}-{seed}", partial(rejected, draw, options, seed)) for seed in range(n_seeds)]
        for number, (name, (draw, options, n_seeds)) in enumerate(cases.items())
    }

    def cells(seeds: list[dict[str, list[float | None]]], which: str) -> list[str]:
        by_rate = ([value for x in seeds if (value := x[which][i]) is not None] for i in range(len(RATES)))
        return [percent(values, 1) if values else "too few" for values in by_rate]

    rows = [[name, len(seeds), *cells(seeds, "known"), *cells(seeds, "unknown")] for name, seeds in results.items()]
    sections = [
        "## Few images, and near-copies",
        f"Each seed draws {N_IMAGES} images of {N_KNOWN} classes to fit on. EuroSAT is the development material. "
        f"The digits are on the autoencoder. Their near-copies are {N_COPIES} of each image, with noise of {NOISE} grey levels, which the fresh ones have too.",
        table(
            ["", "Seeds", *(f"{x} at {rate:.0%}" for x in ("Knowns rejected", "Unknowns caught") for rate in RATES)],
            rows,
        ),
    ]
    return sections, results
