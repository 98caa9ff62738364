"""The baseline for inspection: anomalib's PatchCore, and its AUPRO beside ours. It needs `pip install anomalib`."""

import os
from functools import partial
from importlib.metadata import version

# PatchCore allocates a gigabyte for each patch that it chooses. With huge pages, torch does that four times as fast.
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"

import numpy as np
import torch
import torch.nn.functional as F
from anomalib.metrics.aupro import _AUPRO
from anomalib.models import Patchcore
from torchvision.transforms.functional import to_tensor

from experiments.flaws import BOARDS, BY_TILE, CASES, MARKS, Product
from experiments.output import percent, publish, resumable, table
from experiments.photo_speed import timed
from pyroset.analysis.localisation import pixel_metrics
from pyroset.data.samples import Samples

CORESET_SHARE, BATCH_SIZE, N_CHECKED = 0.01, 8, 20


@torch.no_grad()
def measure(product: Product) -> dict[str, float]:
    torch.manual_seed(0)
    model, transform = Patchcore().model, Patchcore.configure_pre_processor().transform

    def run(images: Samples) -> list:
        batches = (batch.pictures() for batch in images.batches(BATCH_SIZE))
        return [model(torch.stack([transform(to_tensor(x.convert("RGB"))) for x in batch])) for batch in batches]

    def fit() -> None:
        model.train().feature_extractor.eval()
        run(product.fitted)
        model.subsample_embedding(CORESET_SHARE)
        model.eval()

    fit_seconds, (outputs, seconds) = timed(fit)[1], timed(partial(run, product.tested))
    scores, maps = (torch.cat([getattr(x, name) for x in outputs]) for name in ("pred_score", "anomaly_map"))
    return product.measure(scores.numpy(), maps[:, 0].numpy()) | {
        "fit_seconds": fit_seconds,
        "predict_seconds": seconds / len(scores),
        "megabytes": sum(x.nbytes for x in model.state_dict().values()) / 1e6,
        **both_aupros(maps[-N_CHECKED:], product.flaws[-N_CHECKED:]),
    }


def both_aupros(maps: torch.Tensor, flaws: list[np.ndarray]) -> dict[str, float]:
    masks = torch.cat([F.adaptive_max_pool2d(torch.tensor(x)[None].float(), maps.shape[2:]) for x in flaws])
    (theirs := _AUPRO()).update(maps[:, 0], masks)
    return {
        "our_aupro": pixel_metrics(maps[:, 0].numpy(), masks.bool().numpy())["aupro"],
        "their_aupro": float(theirs.compute()),
    }


def main() -> None:
    results = {x: resumable(f"patchcore-{x}", partial(measure, CASES[x](0))) for x in (BOARDS, MARKS, BY_TILE)}
    rows = [
        [
            name,
            f"{x['fit_seconds']:,.0f}",
            f"{1000 * x['predict_seconds']:.0f}",
            f"{x['megabytes']:.0f}",
            *(percent([x[key]], 2) for key in ("their_aupro", "our_aupro")),
        ]
        for name, x in results.items()
    ]
    sections = [
        f"anomalib {version('anomalib')}'s PatchCore at its defaults, Wide ResNet-50 at 256×256, but with a coreset "
        f"of {CORESET_SHARE:.0%}: its default of 10% takes ten times as long to choose. torch's huge pages are on. "
        "[Inspection](inspection.md#without-tiles-and-beside-patchcore) has its results beside ours. The last two columns check our "
        f"AUPRO, on the same {N_CHECKED} maps and masks.",
        table(["", "Fit, s", "Predict, ms a file", "MB", "AUPRO by anomalib", "By pyroset"], rows),
        "Data: magnetic tiles (Huang, Qiu and Yuan), DeepPCB (Tang et al.).",
    ]
    publish("patchcore", "PatchCore", sections, results)


if __name__ == "__main__":
    main()
