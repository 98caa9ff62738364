"""The baseline for inspection: anomalib's PatchCore, and its AUPRO beside ours. It needs `pip install anomalib`."""

import os
from functools import partial

# PatchCore allocates a gigabyte for each patch that it chooses. With huge pages, torch does that four times as fast.
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"

import numpy as np
import torch
import torch.nn.functional as F
from anomalib.metrics.aupro import _AUPRO
from anomalib.models import Patchcore
from torchvision.transforms.functional import to_tensor

from experiments.flaws import BOARDS, BY_TILE, CASES, MARKS, Product
from experiments.inspection import CORESET_SHARE, N_CHECKED
from experiments.output import publish, resumable
from experiments.photo_speed import timed
from pyroset.analysis.localisation import pixel_metrics
from pyroset.data.samples import Samples

BATCH_SIZE = 8


@torch.no_grad()
def measure(product: Product) -> dict[str, float]:
    torch.manual_seed(0)
    model, transform = Patchcore().model, Patchcore.configure_pre_processor().transform

    def run(images: Samples) -> list:
        batches = (batch.pictures() for batch in images.batches(BATCH_SIZE))
        return [model(torch.stack([transform(to_tensor(x.convert("RGB"))) for x in batch])) for batch in batches]

    model.train().feature_extractor.eval()
    run(product.fitted)
    model.subsample_embedding(CORESET_SHARE)
    model.eval()
    outputs, seconds = timed(partial(run, product.tested))
    scores, maps = (torch.cat([getattr(x, name) for x in outputs]) for name in ("pred_score", "anomaly_map"))
    return product.measure(scores.numpy(), maps[:, 0].numpy()) | {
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
    results = {x: resumable(x, partial(measure, CASES[x](0))) for x in (BOARDS, MARKS, BY_TILE)}
    for name in (MARKS, BY_TILE):  # the costs that are reported are those of the boards
        del results[name]["predict_seconds"]
    publish("patchcore", "PatchCore", [], results)


if __name__ == "__main__":
    main()
