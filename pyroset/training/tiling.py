"""How finely a model looks for flaws: as coarsely as it can, and still see small ones that are drawn on its images."""

import math

import numpy as np
import torch.nn.functional as F

from pyroset.base.messages import note
from pyroset.data.groups import in_turns
from pyroset.data.inputs import as_samples
from pyroset.data.samples import Samples
from pyroset.data.synthesis import with_flaws
from pyroset.encoders.base import Encoder
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.framing import TypicalShape
from pyroset.encoders.tiled import Tiled
from pyroset.predictive.metrics import auroc
from pyroset.training.recipes.patch_scores import FittedBank

_MAX_SIZE, _STEP, _LEAST_GAIN, _SHRINK = 1280, 1.6, 1.25, 0.1  # the steps and the gain are ratios of a side
_N_BANK, _N_GOOD, _N_FLAWED = 12, 6, 4
_CELLS, _FLAW_AREAS = 3, (15, 60)  # a flaw in each of 3×3 cells, of so many pixels at the finest scale
_MARGIN = 0.03  # of AUROC, within which a coarser scale is about as good
_TELLING = 0.7  # below this AUROC, the good images' own odd places decide it, and it says little of the scale


def choose_tiles(whole: FeatureStore, train: Samples, seed: int) -> tuple[FeatureStore, str]:
    """The chosen scale's store, which holds the rehearsal's features, and the reason in words."""
    if not isinstance(encoder := whole.encoder, Tiled) or encoder.frame is None:
        return whole, ""
    shape, own = TypicalShape.of(train), math.sqrt(encoder.frame.height * encoder.frame.width)
    finest = min(math.sqrt(shape.height * shape.width), _MAX_SIZE)
    n_sizes = 1 + math.floor(math.log(finest / (_LEAST_GAIN * own), _STEP))
    tiled = [encoder.at_size(shape, finest / _STEP**n, _SHRINK) for n in reversed(range(n_sizes))]
    if not (stores := [FeatureStore(x, whole.text_vectors) for x in tiled if x.n_tiles > 1]):
        return whole, ""
    stores.insert(0, whole)
    note(f"drawing small flaws on a few images, to choose among {len(stores)} scales")
    images = train[train.random_order]
    images = images[in_turns(images.group_ids)][: _N_BANK + _N_GOOD]
    good, known = images[: (n_good := max(1, len(images) // 3))], images[n_good:]
    flawed = _with_small_flaws(good[:_N_FLAWED], stores[-1].encoder)
    aurocs = [_rehearse(FittedBank.fit(x, known, seed, for_scores=False), good, flawed) for x in stores]
    enough = max(_TELLING, max(aurocs) - _MARGIN)
    chosen = next((x for x, own in zip(stores, aurocs, strict=True) if own >= enough), stores[-1])
    figures = ", ".join(f"{own:.0%} of trials at {x.encoder.frame}" for x, own in zip(stores, aurocs, strict=True))
    seen = f"a small drawn one is hotter than all of a good image, in {figures}"
    return chosen, f"flaws are looked for at {chosen.encoder.in_words()}: {seen}"


def _with_small_flaws(images: Samples, encoder: Encoder) -> Samples:
    pixels = encoder.on_device(images.read(encoder.frame))
    for row in pixels.tensor_split(2 * _CELLS + 1, 1)[1::2]:  # with gaps, so that none warms the next cell
        for cell in row.tensor_split(2 * _CELLS + 1, 2)[1::2]:
            low, high = (min(1, area / cell[0, ..., 0].numel()) for area in _FLAW_AREAS)
            cell.copy_(with_flaws(cell, (low, high), pasted_share=0))
    return as_samples(pixels.cpu().numpy()).identified()


def _rehearse(bank: FittedBank, good: Samples, flawed: Samples) -> float:
    """The AUROC of each flaw's cell against a whole good image, by the hottest place."""
    of_good, of_flawed = (bank.distances(x, exact=False).cpu() for x in (good, flawed))
    return auroc(of_good.amax((1, 2)).numpy(), np.ravel(F.adaptive_max_pool2d(of_flawed, _CELLS)))
