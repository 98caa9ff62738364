"""A heat map drawn over its picture."""

from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_hex
from PIL import Image, ImageDraw
from scipy.ndimage import binary_dilation, binary_erosion

from pyroset.data.samples import Samples
from pyroset.model.model import Model

_FAINT, _STRONG, _OUTLINE, _OPACITY = np.array([90, 60, 255]), np.array([255, 0, 70]), (0, 255, 255), 0.6
_GREYS = 50, 230  # the picture under the heat has no colours of its own, and neither black nor white, to hide it
_VISIBLE = 0.15  # of the way from the faintest heat to the strongest
_DIMMED = 0.7  # the brightness of a scene outside the box
_CLOSE_UP = 11  # places along a side


class Palette(NamedTuple):
    """Heat shows from `faintest`, and is at its strongest from `strongest`."""

    faintest: float
    strongest: float
    outlined: float | None

    def colours(self, heat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[..., 3] in 0..255, and the opacity [..., 1]."""
        level = np.clip((heat - self.faintest) / (self.strongest - self.faintest), 0, 1)[..., None]
        return _FAINT + level * (_STRONG - _FAINT), _OPACITY * np.minimum(1, 3 * level)

    def shows(self, heat: np.ndarray) -> bool:
        """Whether a map would be more than its picture again."""
        return heat.max() > self.faintest + _VISIBLE * (self.strongest - self.faintest)

    @property
    def gradient(self) -> str:
        """The stops of a CSS gradient."""
        colours, opacity = self.colours(np.linspace(self.faintest, self.strongest, 6))
        return ", ".join(to_hex(x, keep_alpha=True) for x in np.hstack([colours / 255, opacity]))


SCALED, RECONSTRUCTION = Palette(0.5, 2.0, 1.0), Palette(0.05, 0.5, None)


def palette_for(model: Model) -> Palette:
    return RECONSTRUCTION if model.heat_scale is None else SCALED


def at_side(picture: Image.Image, side: int) -> np.ndarray:
    """[H, W, 3], with the longer side as given. A tiny picture keeps its square pixels."""
    scale = side / max(picture.size)
    size = max(1, round(scale * picture.width)), max(1, round(scale * picture.height))
    resample = Image.Resampling.NEAREST if scale > 3 else Image.Resampling.BICUBIC
    return np.asarray(picture.resize(size, resample, reducing_gap=3).convert("RGB"))


def in_scene(image: Samples, side: int) -> np.ndarray | None:
    """[H, W, 3] The scene of one row that is a box, dimmed around the box and with its outline."""
    if (crop := image.crops[0]) is None:
        return None
    pixels = at_side(crop.scene.picture(image.scale), side)
    left, top, right, bottom = (round(x * side / max(crop.scene.header.size)) for x in crop.box)
    drawn = Image.fromarray((_DIMMED * pixels).astype(np.uint8))
    drawn.paste(Image.fromarray(pixels).crop((left, top, right, bottom)), (left, top))
    for colour, margin in (("black", 3), (_OUTLINE, 2)):
        corners = max(left - margin, 0), max(top - margin, 0), right + margin - 1, bottom + margin - 1
        ImageDraw.Draw(drawn).rectangle(corners, outline=colour, width=margin)
    return np.asarray(drawn)


def close_up(picture: Image.Image, heat: np.ndarray, side: int) -> np.ndarray:
    """[H, W, 3] A few places around the hottest of `heat` [h, w]."""
    grid, peak = np.array(heat.shape[::-1]), np.array(divmod(heat.argmax(), heat.shape[1])[::-1])
    start = (peak - _CLOSE_UP // 2).clip(0, (grid - _CLOSE_UP).clip(0))
    left, top, right, bottom = (np.array([start, (start + _CLOSE_UP).clip(max=grid)]) * picture.size / grid).ravel()
    return at_side(picture.crop((left, top, right, bottom)), side)


def overlay(pixels: np.ndarray, heat: np.ndarray, palette: Palette) -> np.ndarray:
    """[H, W, 3], with `heat` [h, w] stretched over it."""
    spread = np.array(Image.fromarray(heat.astype(np.float32)).resize(pixels.shape[1::-1], Image.Resampling.BILINEAR))
    # Stretching lowers a peak, which would leave a place that just passes the level with no outline.
    centres = [
        ((np.arange(few) + 0.5) * many / few).astype(int) for few, many in zip(heat.shape, spread.shape, strict=True)
    ]
    np.maximum.at(spread, np.ix_(*centres), heat)
    colours, opacity = palette.colours(spread)
    grey = np.interp(np.asarray(Image.fromarray(pixels).convert("L")), (0, 255), _GREYS)[..., None]
    drawn = (1 - opacity) * grey + opacity * colours
    if palette.outlined is not None:
        inside = spread > palette.outlined
        drawn[binary_dilation(inside) & ~binary_erosion(inside)] = _OUTLINE
    return drawn.round().astype(np.uint8)
