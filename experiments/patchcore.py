"""The baseline for inspection: anomalib's PatchCore on the magnetic tiles. It needs `pip install anomalib`."""

import os
from functools import partial
from importlib.metadata import version
from pathlib import Path

# PatchCore allocates a gigabyte for each patch that it chooses. With huge pages, torch does that four times as fast.
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"

import torch
from anomalib.models import Patchcore
from PIL import Image
from torchvision.transforms.functional import to_tensor

from experiments import tiles
from experiments.inspection import CASES, N_TIMED
from experiments.output import publish, resumable, table
from experiments.photo_speed import timed
from pyroset.data.inputs import as_samples
from pyroset.encoders.catalogue import DINOV2, fetch_pretrained
from pyroset.encoders.framing import TypicalShape

CORESET_SHARE, BATCH_SIZE = 0.01, 8


@torch.no_grad()
def measure(product: tiles.Product) -> dict[str, float]:
    torch.manual_seed(0)
    model, transform = Patchcore().model, Patchcore.configure_pre_processor().transform

    def run(files: list[Path]) -> list:
        batches = (files[start : start + BATCH_SIZE] for start in range(0, len(files), BATCH_SIZE))
        return [
            model(torch.stack([transform(to_tensor(Image.open(x).convert("RGB"))) for x in batch])) for batch in batches
        ]

    def fit() -> None:
        model.train().feature_extractor.eval()
        run(product.fitted)
        model.subsample_embedding(CORESET_SHARE)
        model.eval()

    fit_seconds, outputs = timed(fit)[1], run(product.good + product.defective)
    scores, maps = (torch.cat([getattr(x, name) for x in outputs]).numpy() for name in ("pred_score", "anomaly_map"))
    images = as_samples(files := product.good[:N_TIMED]).identified()
    encoder = fetch_pretrained(DINOV2, TypicalShape.of(images), None)
    pixels = torch.from_numpy(images.read(encoder.frame))
    rounds = [[timed(x)[1] for x in (partial(encoder.encode, pixels), partial(run, files))] for _ in range(2)]
    encoding, predicting = map(min, zip(*rounds, strict=True))
    return product.aurocs(scores, maps[:, 0]) | {
        "fit_seconds": fit_seconds,
        "predict_seconds": predicting / N_TIMED,
        "over_our_encoder": predicting / encoding,
        "megabytes": sum(x.nbytes for x in model.state_dict().values()) / 1e6,
    }


def main() -> None:
    results = {
        name: resumable(f"patchcore-{number}", partial(measure, load(0)))
        for number, (name, load) in enumerate(CASES.items())
        if name.startswith("Tiles") and "by tile" not in name
    }
    rows = [
        [
            name,
            f"{x['fit_seconds']:,.0f}",
            f"{1000 * x['predict_seconds']:.0f}",
            f"{x['over_our_encoder']:.2f}",
            f"{x['megabytes']:.0f}",
        ]
        for name, x in results.items()
    ]
    sections = [
        f"anomalib {version('anomalib')}'s PatchCore at its defaults, Wide ResNet-50 at 256×256, but with a coreset "
        f"of {CORESET_SHARE:.0%}: its default of 10% takes ten times as long to choose. torch's huge pages are on. [Inspection](inspection.md#beside-patchcore) has "
        "its AUROC beside ours.",
        table(["", "Fit, s", "Predict, ms a file", "Over one pass of our encoder", "MB"], rows),
        "Data: magnetic tiles (Huang, Qiu and Yuan).",
    ]
    publish("patchcore", "The cost of PatchCore", sections, results)


if __name__ == "__main__":
    main()
