"""One-class inspection of magnetic tiles and coffee leaves, beside PatchCore."""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pyroset
from experiments import tiles
from experiments.output import REPORTS, percent, publish, resumable, table
from experiments.photo_speed import timed
from pyroset.base.files import read_json
from pyroset.data.inputs import as_samples
from pyroset.model.neck import PATCH_SCORE
from pyroset.predictive.metrics import auroc

SEEDS, REJECT_RATE, N_TIMED = range(3), 0.05, 64
CASES: dict[str, Callable[[int], tiles.Product]] = {
    "Tiles": tiles.tiles,
    "Tiles, 300 to fit": partial(tiles.tiles, n_fitted=300),
    "Tiles, split by tile": partial(tiles.tiles, by_tile=True),
    "Coffee leaves": tiles.coffee,
}
_COLUMNS = {
    "auroc": "Image AUROC",
    "reserved_auroc": "On reserved flaws",
    "pixel_auroc": "Pixel AUROC",
    "rejected": "Good rejected",
    "caught": "Caught",
    "outlined": "Good outlined",
}


def fit(product: tiles.Product, seed: int, *, patch_scores: bool = True) -> pyroset.OpenSetClassifier:
    labels, options = ["good"] * len(product.fitted), {"recipe.patch_scores": patch_scores}
    return pyroset.fit(product.fitted, labels, reject_rate=REJECT_RATE, seed=seed, options=options)


def measure(product: tiles.Product, seed: int) -> dict[str, float]:
    found, n_good = fit(product, seed).explain(product.good + product.defective), len(product.good)
    is_rejected, patch_score = found.prediction.class_index < 0, found.score_values[PATCH_SCORE].to_numpy()
    plain = fit(product, seed, patch_scores=False)
    features = plain.neck_inputs(plain.samples(product.good + product.defective))  # through the cache
    without = plain.predict_features(features).unknown_score
    return product.aurocs(found.prediction.unknown_score, found.heat_maps) | {
        "rejected": float(is_rejected[:n_good].mean()),
        "caught": float(is_rejected[n_good:].mean()),
        "outlined": float((found.heat_maps[:n_good].max((1, 2)) > 1).mean()),
        "patch score alone": auroc(patch_score[:n_good], patch_score[n_good:]),
        "no patch score": auroc(without[:n_good], without[n_good:]),
    }


def costs() -> dict[str, float]:
    """Each time is the least of three, taken in turns."""
    model = fit(product := tiles.tiles(0), 0)
    encoder, files = model.encoder, product.good[:N_TIMED]
    pixels = torch.from_numpy(as_samples(files).read(encoder.frame))
    rounds = [[timed(x)[1] for x in (partial(encoder.encode, pixels), partial(model.predict, files))] for _ in range(3)]
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.safetensors"))
        megabytes = path.stat().st_size / 1e6
    encoding, predicting = np.min(rounds, 0) / N_TIMED
    return {"megabytes": megabytes, "encoder_seconds": encoding, "predict_seconds": predicting}


def row(title: str, seeds: list[dict[str, Any]], keys: list[str]) -> list[str]:
    return [title, *(percent((x[key] for x in seeds), 1) if key in seeds[0] else "" for key in keys)]


def main() -> None:
    warnings.simplefilter("ignore", pyroset.PyrosetWarning)
    results = {
        name: [resumable(f"inspection-{number}-{seed}", partial(measure, load(seed), seed)) for seed in SEEDS]
        for number, (name, load) in enumerate(CASES.items())
    }
    cost, patchcore = costs(), read_json(REPORTS / "patchcore.json")["results"]
    rows = [row(name, seeds, list(_COLUMNS)) for name, seeds in results.items()]
    first_seeds = [
        row(f"{name}: {method}", [x], list(_COLUMNS)[:3])
        for name, theirs in patchcore.items()
        for method, x in (("pyroset", results[name][0]), ("PatchCore", theirs))
    ]
    parts = ["auroc", "patch score alone", "no patch score"]
    sections = [
        f"The defaults for one class, at a reject rate of {REJECT_RATE:.0%}. Figures are percent: the mean and standard "
        f"deviation over {len(SEEDS)} seeds, each with its own split. No flawed image is fitted on.",
        "- **Tiles:** four fifths of the 952 good photos to fit; the rest and the 392 flawed ones to test. A tile was shot at "
        "several exposures, so most good test photos have a sibling among those fitted on. The threshold is set for new tiles, so it "
        "rejects fewer than the rate here.\n"
        "- **Split by tile:** no tile is on both sides. The data names no tiles, so a tile is taken to be a stretch of "
        "successive numbers with rising exposures. `fit` is not told of them.\n"
        "- **Coffee leaves:** 100 healthy ones to fit, against leaves whose lesions have masks.",
        "The method was chosen on the coffee leaves, on good tiles, and on every third flawed tile. The *reserved* flaws are the others.",
        table(["", *_COLUMNS.values()], rows),
        "## Beside PatchCore",
        "On the first seed's split. [Its page](patchcore.md) has its settings and costs.",
        table(["", *list(_COLUMNS.values())[:3]], first_seeds),
        "## What the patch score adds",
        table(
            ["Image AUROC", "The set head", "The patch score alone", "The set head without it"],
            [row(name, seeds, parts) for name, seeds in results.items()],
        ),
        "## Cost",
        f"The tiles' model file is {cost['megabytes']:.0f} MB. `predict` takes {1000 * cost['predict_seconds']:.0f} ms a file, "
        f"which is {cost['predict_seconds'] / cost['encoder_seconds']:.2f} times its encoder's own pass over decoded pixels.",
        tiles.CREDITS,
    ]
    publish("inspection", "Inspection", sections, results | {"cost": cost})


if __name__ == "__main__":
    main()
