"""Frames that follow a data set's typical shape. Pictures are stretched to fit, so nothing is cut off."""

import math
from typing import NamedTuple, Self

import numpy as np

from pyroset.data.pixels import Frame
from pyroset.data.samples import Samples

_MAX_ASPECT = 16  # so that the frame of a long strip is still a patch high


class TypicalShape(NamedTuple):
    height: float
    width: float
    """The medians."""
    aspect: float
    """Width over height: the geometric mean of the middle half, so that portraits and landscapes meet in a square."""
    channels: int
    """3 if any image is in colour."""
    is_mostly_colour: bool

    @classmethod
    def of(cls, images: Samples) -> Self:
        heights, widths, channels = images.shapes.T
        log_aspects, quarter = np.sort(np.log(widths / heights)), len(images) // 4
        aspect = math.exp(log_aspects[quarter : len(images) - quarter].mean())
        is_mostly_colour = bool((channels == 3).mean() >= 0.5)
        return cls(float(np.median(heights)), float(np.median(widths)), aspect, int(channels.max()), is_mostly_colour)

    def shrunk_frame(self, longest_side: int, step: int) -> Frame:
        """The images' own size, if no side is longer than `longest_side`, in multiples of `step`."""
        shrink = min(1, longest_side / max(self.height, self.width))
        height, width = (max(8, step * round(side * shrink / step)) for side in (self.height, self.width))
        return Frame(height, width, self.channels)

    def frame_like_square(self, side: int, step: int, channels: int = 3, resample: str = "bicubic") -> Frame:
        """About as many pixels as a square of `side` has, so the same cost, in multiples of `step`."""
        n_steps, aspect = max(1, round(side / step)), min(max(self.aspect, 1 / _MAX_ASPECT), _MAX_ASPECT)
        short = max(1, round(n_steps / math.sqrt(max(aspect, 1 / aspect))))
        height, width = step * short, step * (n_steps**2 // short)
        return Frame(*((height, width) if aspect >= 1 else (width, height)), channels, None, resample)
