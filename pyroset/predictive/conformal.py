"""Conformal p-values: the threshold that bounds how many known images are rejected.

`calibration_scores` are the unknown scores of the calibration images, [n], float64, in rising order.
"""

import math
from fractions import Fraction
from numbers import Real

import torch
from torch import Tensor

from pyroset.base.errors import PyrosetError

RATES = (0.01, 0.05, 0.1)
"""Those that results are shown at, for a user to choose from."""
_IMAGES_BEHIND_THRESHOLD = 10  # the oddest few of a real folder are strays and wrong labels


def p_values(calibration_scores: Tensor, scores: Tensor) -> Tensor:
    """(1 + #{calibration scores ≥ score}) / (n + 1), for each of `scores` [N]."""
    n, search = len(calibration_scores), _bisect if torch.compiler.is_exporting() else torch.searchsorted
    at_least = n - search(calibration_scores, scores.contiguous())
    return (1 + at_least).double() / (n + 1)


def _bisect(rising: Tensor, values: Tensor) -> Tensor:
    """`torch.searchsorted`, which ONNX lacks."""
    n_below = torch.zeros_like(values, dtype=torch.int64)
    for power in reversed(range(len(rising).bit_length())):
        candidate = (n_below + 2**power).clamp(max=len(rising))
        n_below = torch.where(rising.gather(0, candidate - 1) < values, candidate, n_below)
    return n_below


def threshold(calibration_scores: Tensor, rate: float) -> float:
    """The score above which an image is rejected."""
    return calibration_scores[-threshold_rank(len(calibration_scores), rate)].item()


def threshold_rank(n_calibration: int, rate: float) -> int:
    """Among the calibration scores, counted from the highest."""
    return sum(rank / (n_calibration + 1) <= rate for rank in range(1, n_calibration + 1))


def least_rate(n_calibration: int) -> float:
    """The smallest at which this many calibration images can reject anything."""
    return 1 / (n_calibration + 1)


def steady_rate(n_calibration: int) -> float:
    """The least that rests on ten calibration images, between 1% and 5%."""
    return min(max(_IMAGES_BEHIND_THRESHOLD / (n_calibration + 1), RATES[0]), RATES[1])


def default_rate(n_calibration: int) -> float:
    """Under 19 images cannot honour even 5%."""
    return max(steady_rate(n_calibration), least_rate(n_calibration))


def images_needed(rate: float) -> int:
    return math.ceil(round(1 / Fraction(float(rate)), 9)) - 1  # 1 / rate can overflow a float


def check_rate(rate: float, n_calibration: int | None = None) -> None:
    if not isinstance(rate, Real) or not 0 < rate < 1:
        raise PyrosetError(f"the reject rate must lie between 0 and 1, such as 0.01 for 1%; got {rate!r}")
    if n_calibration is not None and least_rate(n_calibration) > rate:
        needed = f"{images_needed(rate):,}" if rate > 1e-9 else "over a billion"
        raise PyrosetError(
            f"a reject rate of {rate:g} needs {needed} calibration images and there are {n_calibration:,}; "
            f"use a rate of {math.ceil(1e4 * least_rate(n_calibration)) / 1e4:g} or more, or fit on more images"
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
