"""Whether the reject rate holds on few images and on near-copies, and what very many classes cost."""

import tempfile
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits

import pyroset
from experiments import material, photos
from experiments.output import percent, publish, resumable, table
from pyroset.base.devices import resolve_device
from pyroset.data.dataset import dataset
from pyroset.data.inputs import as_samples
from pyroset.data.samples import Samples
from pyroset.model.storage import load
from pyroset.predictive.marginal import marginalise
from pyroset.predictive.posterior import Masked, Posterior
from pyroset.training.fitting import fit_model
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings

N_IMAGES, N_COPIES, NOISE, RATES = 300, 4, 8, (0.01, 0.05)
N_SEEDS, N_FEWER_SEEDS, N_KNOWN = 20, 5, 7
N_CLASSES, N_ROWS, WIDTH, N_TIMED = (10, 1000), 10, 64, 5000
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


def many_classes(n_classes: int, folder: Path) -> dict[str, float]:
    random = np.random.default_rng(0)
    centres = random.normal(size=(n_classes, WIDTH))
    labels, truth = np.arange(N_ROWS * n_classes) % n_classes, np.arange(N_TIMED) % n_classes
    train, test = ((centres[x] + random.normal(size=(len(x), WIDTH))).astype(np.float32) for x in (labels, truth))
    (model := pyroset.fit(train, labels, encoder="none", device="cpu")).save(path := folder / "model.safetensors")
    seconds = []
    for _ in range(7):
        started, prediction = time.perf_counter(), model.predict(test)
        seconds.append(time.perf_counter() - started)
    network = load(path, device="cpu")
    *trunk, last = network.class_head.layers
    every_class = Posterior([*trunk, Masked(**last.state_dict())], "independent")
    ours, exact = (
        marginalise(x, network.neck.class_inputs(torch.from_numpy(test[:500])))
        for x in (network.class_head, every_class)
    )
    return {
        "megabytes": path.stat().st_size / 1e6,
        "microseconds": 1e6 * float(np.median(seconds)) / N_TIMED,
        "accuracy": float((prediction.known_probs.argmax(1) == truth).mean()),
        "total_variation": (ours.probs - exact.probs).abs().sum(1).mean().item() / 2,
        "information_kept": (ours.mutual_information.mean() / exact.mutual_information.mean()).item(),
    }


def main() -> None:
    warnings.simplefilter("ignore", pyroset.PyrosetWarning)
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
    with tempfile.TemporaryDirectory() as folder:
        sizes = {count: many_classes(count, Path(folder)) for count in N_CLASSES}
    styles = {
        "megabytes": ".1f",
        "microseconds": ".0f",
        "accuracy": ".1%",
        "total_variation": ".3f",
        "information_kept": ".0%",
    }
    sections = [
        f"## The reject rate on {N_IMAGES} images",
        f"Each seed draws {N_IMAGES} images of {N_KNOWN} classes to fit on. Figures are percent of fresh images: the mean "
        "and standard deviation over seeds. EuroSAT is the development material, on DINOv2-small. The digits are scikit-learn's, "
        f"on the autoencoder. Its near-copies are {N_COPIES} of each image, with noise of {NOISE} grey levels, which the fresh ones have too.",
        table(
            ["", "Seeds", *(f"{x} at {rate:.0%}" for x in ("Knowns rejected", "Unknowns caught") for rate in RATES)],
            rows,
        ),
        "## Many classes",
        f"Gaussian classes of {N_ROWS} rows and {WIDTH} features, with the defaults. Times are medians, for {N_TIMED:,} rows. "
        "The last two columns compare the class head with one that [draws every class](../docs/method.md#the-class-head).",
        table(
            [
                "Classes",
                "Model file, MB",
                "Microseconds a row",
                "Accuracy",
                "Total variation",
                "Share of mutual information",
            ],
            [[f"{count:,}", *(format(x[key], style) for key, style in styles.items())] for count, x in sizes.items()],
        ),
        f"{photos.EUROSAT_CREDIT} Digits: Alpaydin and Kaynak.",
    ]
    publish("small-data", "Small data and many classes", sections, {"rejected": results, "classes": sizes})


if __name__ == "__main__":
    main()
