"""Finding flaws from good images alone, beside PatchCore."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import pyroset
from experiments.flaws import BOARDS, BY_TILE, CASES, CREDITS, Product
from experiments.objects import LARGE
from experiments.output import REPORTS, percent, publish, resumable, table
from experiments.photo_speed import peak_gigabytes, timed
from pyroset.base.devices import resolve_device
from pyroset.base.files import read_json
from pyroset.data.dataset import dataset
from pyroset.encoders.catalogue import DINOV2, fetch_joined
from pyroset.encoders.framing import TypicalShape
from pyroset.model.neck import PATCH_SCORE
from pyroset.predictive.metrics import auroc
from pyroset.training.fitting import fit_model
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings

N_SEEDS, RATE, N_TIMED = 3, 0.05, 8
CORESET_SHARE, N_CHECKED = 0.01, 20  # of patchcore.py
COLUMNS = {
    "caught_at_5": "Caught at 5%",
    "auroc": "Image AUROC",
    "reserved_auroc": "On reserved flaws",
    "pixel_auroc": "Pixel AUROC",
    "aupro": "AUPRO",
}
_AT_THRESHOLD = {
    "rejected": "Good rejected",
    "caught": "Flawed rejected",
    "outlined": "Good outlined",
    "found": "Flawed outlined",
}


def measure(product: Product, seed: int, size: int | None = None) -> dict[str, Any]:
    settings = Settings.of(seed=seed, reject_rate=RATE, options=[f"encoder.size={size}"] if size else [])
    fit = fit_model(set_up(dataset(product.fitted), settings, resolve_device("auto"), hold_out_test=False), settings)
    model, tested, n_good = fit.model, product.tested.with_scale(fit.model.input_scale).identified(), len(product.good)
    assert fit.data.patches
    assert model.heat_scale
    fit.data.features.prepare(tested[:0], tested)
    found, maps = (
        model.predict_features(fit.data.exact(tested)),
        model.heat_scale(fit.data.patches.distances(tested)).cpu().numpy(),
    )
    patch_score = found.novelty_scores[:, model.neck.score_names.index(PATCH_SCORE)]
    shares = (float(y.mean()) for x in (found.class_index < 0, maps.max((1, 2)) > 1) for y in np.split(x, [n_good]))
    return (
        product.measure(found.unknown_score, maps)
        | dict(zip(_AT_THRESHOLD, shares, strict=True))
        | {
            "alone": auroc(*np.split(patch_score, [n_good])),
            "frame": str(model.encoder.frame),
            "tiles": model.encoder.n_tiles,
        }
        | {"choice": model.provenance["encoder_choice"]}
    )


def costs() -> dict[str, float]:
    """Each time is the least of three, taken in turns."""
    product = CASES[BOARDS](0)
    model, files = pyroset.fit(product.fitted, reject_rate=RATE), product.good.names()[:N_TIMED]
    plain = fetch_joined(DINOV2, TypicalShape.of(product.good), None).to(model.encoder.device)
    tiles = plain.on_device(product.good[:N_TIMED].read(plain.frame)).repeat(1 + model.encoder.n_tiles, 1, 1, 1)
    jobs = partial(plain.encode, tiles), partial(model.predict, files)
    encoding, predicting = np.min([[timed(job)[1] for job in jobs] for _ in range(3)], 0) / N_TIMED
    with tempfile.TemporaryDirectory() as folder:
        model.save(saved := Path(folder, "model.safetensors"))
        product.good.picture(0).convert("RGB").resize(LARGE).save(large := Path(folder, "large.png"))
        found = {"megabytes": saved.stat().st_size / 1e6, "gigabytes": peak_gigabytes("predict", saved, large)}
    return found | {"encoder_seconds": encoding, "predict_seconds": predicting}


def row(title: str, seeds: list[dict[str, Any]], keys: Any) -> list[str]:
    return [title, *(percent((x[key] for x in seeds), 1) if key in seeds[0] else "" for key in keys)]


def main() -> None:
    warnings.simplefilter("ignore", pyroset.PyrosetWarning)

    def run(name: str, seed: int, size: int | None = None) -> dict[str, Any]:
        return resumable(f"{name}-{seed}-{size}", lambda: measure(CASES[name](seed), seed, size))

    results = {name: [run(name, seed) for seed in range(N_SEEDS if name == BY_TILE else 1)] for name in CASES}
    whole = {name: run(name, 0, 224) for name in CASES}
    cost, patchcore = resumable("costs", costs), read_json(REPORTS / "patchcore.json")["results"]
    beside = [
        row(f"{name}: {method}", [x], COLUMNS)
        for name in CASES
        for method, x in (
            ("the defaults", results[name][0]),
            ("no tiles", whole[name]),
            ("PatchCore", patchcore.get(name)),
        )
        if x
    ]
    sections = [
        f"The defaults for one class, at a reject rate of {RATE:.0%}. No flawed image is fitted on. Figures are percent. The first row has the mean "
        f"and standard deviation over {N_SEEDS} splits, and the others are of one.",
        "- **Magnetic tiles:** four fifths of the 952 good photos to fit; the rest and the 392 flawed ones to test. A tile was shot at "
        "several exposures, so most good test photos have a sibling among those fitted on. The threshold is set for new tiles, so it "
        "rejects fewer than the rate here.\n"
        "- **Split by tile:** no tile is on both sides. The data names no tiles, so a tile is taken to be a stretch of "
        "successive numbers with rising exposures. `fit` is not told of them.\n"
        "- **DeepPCB:** 200 templates of its training list to fit. From its test list, 100 templates and 100 flawed boards of other pairs; "
        "two thirds are of groups that the training list lacks. The boxes serve as masks.\n"
        "- **Marks:** drawn noise of 1,024×1,024, with a spread of 18 grey levels; 40 images to fit. 25 of 50 test images have one mark "
        "of 14×5 pixels, 30 to 90 levels darker.\n"
        "- **Coffee leaves:** 50 healthy ones to fit and 40 to test, against leaves whose lesions have masks.",
        "The method was chosen on coffee leaves, other draws of the texture, DeepPCB's training list, good magnetic tiles, and every third flawed one. "
        "The *reserved* flaws are the others.",
        table(["", *COLUMNS.values()], [row(name, seeds, COLUMNS) for name, seeds in results.items()]),
        table(
            ["", *_AT_THRESHOLD.values(), "AUROC of the patch score alone", "Frame chosen (tiles)"],
            [
                [
                    *row(name, seeds, [*_AT_THRESHOLD, "alone"]),
                    ", ".join(dict.fromkeys(f"{x['frame']} ({x['tiles']})" for x in seeds)),
                ]
                for name, seeds in results.items()
            ],
        ),
        "## Without tiles, and beside PatchCore",
        "On the first split. *No tiles* is `encoder.size=224`. PatchCore is anomalib's at its defaults, Wide ResNet-50 at 256×256, "
        f"but with a coreset of {CORESET_SHARE:.0%}: its default of 10% takes ten times as long to choose. Its numbers are in "
        "[patchcore.json](patchcore.json).",
        table(["", *COLUMNS.values()], beside),
        f"On {N_CHECKED} of its maps of each set, our AUPRO is within "
        f"{100 * max(abs(x['our_aupro'] - x['their_aupro']) for x in patchcore.values()):.2f} points of anomalib's.",
        "## Cost",
        f"DeepPCB's model file is {cost['megabytes']:.0f} MB. `predict` takes {1000 * cost['predict_seconds']:,.0f} ms a file, which is "
        f"{cost['predict_seconds'] / cost['encoder_seconds']:.2f} times the plain encoder's passes over its tiles and the whole picture. "
        f"PatchCore takes {1000 * patchcore[BOARDS]['predict_seconds']:,.0f} ms, and {patchcore[BOARDS]['megabytes']:.0f} MB. "
        f"`pyroset predict` on one image of 50 megapixels peaks at {cost['gigabytes']:.2f} GB.",
        CREDITS,
    ]
    publish("inspection", "Inspection", sections, {"defaults": results, "whole": whole, "cost": cost})


if __name__ == "__main__":
    main()
