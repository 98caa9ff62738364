"""The magnetic tiles and the coffee lesions, with their masks, from the clones in PYROSET_PHOTOS."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from experiments.photos import coffee_leaves
from pyroset.analysis import localisation
from pyroset.data.masks import read_mask
from pyroset.predictive.metrics import auroc

DEFECTS = ("Blowhole", "Break", "Crack", "Fray", "Uneven")
CREDITS = "Data: magnetic tiles (Huang, Qiu and Yuan), coffee leaves (Esgario, Krohling and Ventura)."
_TILES, _LESIONS = "Magnetic-tile-defect-datasets", "lara2018/segmentation/dataset"


class Product(NamedTuple):
    fitted: list[Path]
    good: list[Path]
    """To test on, as are the rest."""
    defective: list[Path]
    masks: list[Path]
    is_development: np.ndarray
    """Of each defective image: whether the method was chosen on it."""

    def aurocs(self, scores: np.ndarray, heat_maps: np.ndarray) -> dict[str, float]:
        """From those of the good images, and then of the defective ones."""
        good, defective = np.split(scores, [len(self.good)])
        reds = (np.asarray(Image.open(path).convert("RGB"))[..., 0] for path in self.masks)
        masks = [np.packbits(read_mask(x > 127, "", x.shape[:2], localisation.SIDE)) for x in reds]
        found = {"auroc": auroc(good, defective)}
        if not self.is_development.all():
            found["reserved_auroc"] = auroc(good, defective[~self.is_development])
        return found | {"pixel_auroc": localisation.pixel_auroc(heat_maps, [None] * len(good) + masks)}


def _shots(kind: str) -> tuple[list[Path], np.ndarray]:
    """The photos, and the tile that each shows. A tile's photos have successive numbers and rising exposures."""
    folder = Path(os.environ["PYROSET_PHOTOS"], _TILES, f"MT_{kind}", "Imgs")
    paths = sorted(folder.glob("*.jpg"), key=lambda path: int(path.stem.rpartition("_")[2]))
    return paths, np.cumsum(np.diff([int(path.stem[3]) for path in paths], prepend=0) <= 0)


def tiles(seed: int, *, by_tile: bool = False, n_fitted: int | None = None) -> Product:
    """Four fifths of the good photos, or `by_tile` of the good tiles, are to fit. They come in a random order."""
    (good, tile), random = _shots("Free"), np.random.default_rng(seed)
    order, units = random.permutation(len(good)), tile if by_tile else np.arange(len(good))
    is_fitted = random.permutation(units.max() + 1)[units] < 4 * (units.max() + 1) // 5
    defects = [_shots(kind) for kind in DEFECTS]
    defective = [path for paths, _ in defects for path in paths]
    return Product(
        fitted=[good[index] for index in order if is_fitted[index]][:n_fitted],
        good=[good[index] for index in order if not is_fitted[index]],
        defective=defective,
        masks=[path.with_suffix(".png") for path in defective],
        is_development=np.concatenate([tile % 3 == 0 for _, tile in defects]),
    )


def coffee(seed: int, n_fitted: int = 100) -> Product:
    """Healthy leaves, against the diseased ones that have masks. A mask is red where there is a lesion."""
    root, leaves = Path(os.environ["PYROSET_PHOTOS"], _LESIONS), coffee_leaves()
    healthy = {path.stem for path in leaves["healthy"]}
    defective = [x for x in sorted((root / "images" / "train").glob("*.jpg")) if x.stem not in healthy][::2]
    good = [leaves["healthy"][index] for index in np.random.default_rng(seed).permutation(len(healthy))]
    return Product(
        fitted=good[:n_fitted],
        good=good[n_fitted:],
        defective=defective,
        masks=[root / "annotations" / "train" / f"{path.stem}_mask.png" for path in defective],
        is_development=np.ones(len(defective), bool),
    )
