"""Good and flawed products, with masks: from the clones in PYROSET_PHOTOS, and a texture that is drawn here."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from experiments.measuring import caught_at_5
from experiments.photos import coffee_leaves
from pyroset.analysis.localisation import pixel_metrics
from pyroset.data.inputs import as_samples
from pyroset.data.samples import Samples
from pyroset.predictive.metrics import auroc

DEFECTS = ("Blowhole", "Break", "Crack", "Fray", "Uneven")
CREDITS = (
    "Data: magnetic tiles (Huang, Qiu and Yuan), DeepPCB (Tang et al.), coffee leaves (Esgario, Krohling and Ventura)."
)
_TILES, _LESIONS, _BOARDS = "Magnetic-tile-defect-datasets", "lara2018/segmentation/dataset", "DeepPCB/PCBData"


class Product(NamedTuple):
    fitted: Samples
    good: Samples
    """To test on, as are the rest."""
    flawed: Samples
    flaws: list[np.ndarray]
    """A mask for each flawed image."""
    is_reserved: np.ndarray | None = None
    """Of each flawed image, where the method was chosen on the others."""

    @classmethod
    def of(cls, fitted: Any, good: Any, flawed: Any, *rest: Any) -> "Product":
        return cls(
            as_samples(fitted).labelled("good"), as_samples(good).identified(), as_samples(flawed).identified(), *rest
        )

    @property
    def tested(self) -> Samples:
        return Samples.join([self.good, self.flawed])

    def masks(self) -> Iterator[np.ndarray]:
        return chain((np.zeros(x[:2], bool) for x in self.good.shapes), self.flaws)

    def measure(self, scores: np.ndarray, heat_maps: np.ndarray) -> dict[str, float]:
        """From those of the `tested` images."""
        good, flawed = np.split(scores, [len(self.good)])
        found = {"caught_at_5": caught_at_5(good, flawed), "auroc": auroc(good, flawed)}
        if self.is_reserved is not None:
            found["reserved_auroc"] = auroc(good, flawed[self.is_reserved])
        return found | pixel_metrics(heat_maps, self.masks())


def _red(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path).convert("RGB"))[..., 0] > 127


def _shots(kind: str) -> tuple[list[Path], np.ndarray]:
    """The photos, and the tile that each shows. A tile's photos have successive numbers and rising exposures."""
    folder = Path(os.environ["PYROSET_PHOTOS"], _TILES, f"MT_{kind}", "Imgs")
    paths = sorted(folder.glob("*.jpg"), key=lambda path: int(path.stem.rpartition("_")[2]))
    return paths, np.cumsum(np.diff([int(path.stem[3]) for path in paths], prepend=0) <= 0)


def magnetic(seed: int, *, by_tile: bool) -> Product:
    """Four fifths of the good photos, or `by_tile` of the good tiles, are to fit."""
    (good, tile), random = _shots("Free"), np.random.default_rng(seed)
    order, units = random.permutation(len(good)), tile if by_tile else np.arange(len(good))
    is_fitted = random.permutation(units.max() + 1)[units] < 4 * (units.max() + 1) // 5
    defects = [_shots(kind) for kind in DEFECTS]
    flawed = [path for paths, _ in defects for path in paths]
    return Product.of(
        [good[index] for index in order if is_fitted[index]],
        [good[index] for index in order if not is_fitted[index]],
        flawed,
        [_red(path.with_suffix(".png")) for path in flawed],
        np.concatenate([tile % 3 != 0 for _, tile in defects]),
    )


def coffee(seed: int) -> Product:
    """Healthy leaves, against diseased ones that have masks. A mask is red where there is a lesion."""
    root, leaves = Path(os.environ["PYROSET_PHOTOS"], _LESIONS), coffee_leaves()
    healthy = {path.stem for path in leaves["healthy"]}
    flawed = [x for x in sorted((root / "images" / "train").glob("*.jpg")) if x.stem not in healthy][::10]
    good = [leaves["healthy"][index] for index in np.random.default_rng(seed).permutation(len(healthy))]
    tests, masks = as_samples(flawed).identified(), (root / "annotations/train" / f"{x.stem}_mask.png" for x in flawed)
    sized = [
        np.asarray(Image.fromarray(_red(x)).resize((w, h)))
        for x, (h, w, _) in zip(masks, tests.shapes.tolist(), strict=True)
    ]
    return Product.of(good[:50], good[50:90], flawed, sized)


def boards(seed: int, tested: str = "test", n_fitted: int = 200, n_tested: int = 100) -> Product:
    """Templates are the good boards, and no two images are of one pair. A flaw's box is its mask."""
    root, random = Path(os.environ["PYROSET_PHOTOS"], _BOARDS), np.random.default_rng(seed)
    pairs = {x: random.permutation(np.loadtxt(root / f"{x}.txt", str)) for x in ("trainval", "test")}
    (good, flawed), masks = np.split(pairs[tested][-2 * n_tested :], 2), np.zeros((n_tested, 640, 640), bool)
    for mask, (_, boxes) in zip(masks, flawed, strict=True):
        for left, top, right, bottom, _ in np.loadtxt(root / boxes, int, ndmin=2):
            mask[top:bottom, left:right] = True
    parts = (pairs["trainval"][:n_fitted], "temp"), (good, "temp"), (flawed, "test")
    return Product.of(
        *([root / x.replace(".jpg", f"_{kind}.jpg") for x in rows[:, 0]] for rows, kind in parts), list(masks)
    )


def marks(seed: int, n_fitted: int = 40, n_tested: int = 25) -> Product:
    """Noise at three scales. A mark is 14×5 pixels, and 30 to 90 grey levels darker, where the texture's own spread is 18."""
    random, masks = np.random.default_rng(seed), np.zeros((n_tested, 1024, 1024), bool)

    def texture(mask: np.ndarray | int) -> np.ndarray:
        layers = (gaussian_filter(random.normal(size=(1024, 1024)), blur) for blur in (6, 1.5, 0))
        grey = 128 + sum(spread * x / x.std() for spread, x in zip((16, 8, 3), layers, strict=True))
        return np.clip(grey - random.uniform(30, 90) * mask, 0, 255).astype(np.uint8)

    for mask, (top, left) in zip(masks, random.integers(0, 1010, (n_tested, 2)), strict=True):
        mask[top : top + 5, left : left + 14] = True
    return Product.of(
        *(np.stack([texture(x) for x in some]) for some in ([0] * n_fitted, [0] * n_tested, masks)), list(masks)
    )


BY_TILE, BOARDS, MARKS = "Magnetic tiles, split by tile", "DeepPCB", "Marks in a texture"
CASES: dict[str, Callable[[int], Product]] = {
    BY_TILE: partial(magnetic, by_tile=True),
    "Magnetic tiles": partial(magnetic, by_tile=False),
    BOARDS: boards,
    MARKS: marks,
    "Coffee leaves": coffee,
}
