"""Conformal p-values: the threshold that bounds how many known images are rejected."""

import math
from numbers import Real

import numpy as np

from pyroset.base.errors import PyrosetError

DEFAULT_RATE = 0.01


def p_values(held_out: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(1 + #{held-out scores ≥ score}) / (n + 1), for `held_out` sorted in rising order."""
    at_least = len(held_out) - np.searchsorted(held_out, scores, side="left")
    return (1 + at_least) / (len(held_out) + 1)


def threshold(held_out: np.ndarray, rate: float) -> float:
    """The score above which an image is rejected."""
    return float(held_out[-int((np.arange(1, len(held_out) + 1) / (len(held_out) + 1) <= rate).sum())])


def default_rate(held_out: int) -> float:
    """1%, or the smallest rate at which this many held-out images can reject anything."""
    return max(DEFAULT_RATE, 1 / (held_out + 1))


def check_rate(rate: float, held_out: int | None = None) -> None:
    if not isinstance(rate, Real) or not 0 < rate < 1:
        raise PyrosetError(f"the reject rate must lie between 0 and 1, such as 0.01 for 1%; got {rate!r}")
    if held_out is not None and 1 / (held_out + 1) > rate:
        raise PyrosetError(
            f"a reject rate of {rate:g} needs {math.ceil(round(1 / rate, 9)) - 1:,} calibration images and there "
            f"are {held_out:,}; use a rate of {math.ceil(1e4 / (held_out + 1)) / 1e4:g} or more, or fit on more images"
        )


def excess_rejections(rejected: int, total: int, rate: float) -> str | None:
    """A warning if far more was rejected than the rate, and chance, can explain."""
    expected = rate * total
    if rejected < 5 or rejected <= 3 * expected + 4 * math.sqrt(expected):
        return None
    return (
        f"{rejected:,} of {total:,} images ({rejected / total:.0%}) were rejected, where known images would give "
        f"about {rate:.1%}: they hold new classes, or are inverted or framed differently from the training images"
    )
