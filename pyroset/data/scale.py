"""One scale for a whole data set, found when fitting and saved in the model.

A scale for each image would hide that one image is darker than another.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.pixels import FULL_SCALE, Frame, Levels

MIN_GREY_LEVELS = 16
_BIT_DEPTHS = (8, 10, 12, 14, 16)
NARROW = 1 / 8  # of a bit depth's range: data within less would be left with under 32 grey levels
# Features within these limits lose nothing in float32, and are read as they are.
_TYPICAL_SPREAD, _RELATIVE_SPREAD, _MAX_OFFSET = (1e-3, 1e3), (1e-5, 1e5), 100


@dataclass(frozen=True)
class InputScale:
    """The default reads 16-bit pixels over their full range, and features as they are."""

    levels: Levels | None = None
    """None if the fit saw only 8-bit images, and floats that 0..1 suits."""
    columns: tuple[str, ...] | None = None
    """The features' names, if they came in a DataFrame."""
    centre: tuple[float, ...] | None = None
    unit: tuple[float, ...] | None = None
    """Features are read as (x − centre) / unit, in float64."""
    min_side: int | None = 256
    """A large picture is halved for as long as its sides stay this long, and as long as the frame's."""

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        values: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in saved.items()}
        return cls(**values)

    def min_side_for(self, frame: Frame | None) -> int | None:
        return max(self.min_side, min(frame.height, frame.width)) if self.min_side and frame else self.min_side

    def select_columns(self, features: np.ndarray, columns: tuple[str, ...] | None) -> np.ndarray:
        """`features` [N, D] in the order of the fit, where both have names."""
        if self.columns is None or columns is None or columns == self.columns:
            return features
        position = {name: index for index, name in enumerate(columns)}
        if missing := [name for name in self.columns if name not in position]:
            if len(missing) == len(self.columns) and (_is_numbering(columns) or _is_numbering(self.columns)):
                return features
            raise PyrosetError(f"the feature {missing[0]!r}, which the model was fitted on, is not among the columns")
        return features[:, [position[name] for name in self.columns]]

    def to_float32(self, features: np.ndarray) -> np.ndarray:
        if not np.isfinite(features).all():
            raise PyrosetError("some features are NaN or infinite")
        with np.errstate(over="ignore"):
            if self.centre is not None and self.unit is not None:
                if features.shape[1] != len(self.unit):
                    raise PyrosetError(f"the model takes {len(self.unit)} features a row; got {features.shape[1]}")
                features = (features - np.array(self.centre)) / np.array(self.unit)
            features = features.astype(np.float32, copy=False)
        if not np.isfinite(features).all():
            raise PyrosetError("some features are too large for float32")
        return features


def _is_numbering(columns: tuple[str, ...]) -> bool:
    """What pandas gives columns that have no names."""
    return columns == tuple(map(str, range(len(columns))))


def choose_levels(lowest: int, highest: int) -> Levels:
    """The least bit depth that holds these 16-bit values; or for a narrow band far from 0, that band and a margin."""
    white = next(2**bits - 1 for bits in _BIT_DEPTHS if highest < 2**bits)
    if white > 255 and 0 < highest - lowest < NARROW * white:
        margin = (highest - lowest) // 4
        return max(lowest - margin, 0), min(highest + margin, FULL_SCALE)
    return 0, white


def choose_float_levels(lowest: float, highest: float) -> Levels:
    """A bit depth that these signed, 32-bit or float values fill by half; or else their range and a margin."""
    for white in (2.0**bits - 1 for bits in _BIT_DEPTHS):
        if lowest >= 0 and highest <= white < 2 * (highest - lowest):
            return 0.0, white
    margin = (highest - lowest or abs(highest) or 1) / 4
    return lowest - margin if lowest < 0 else max(lowest - margin, 0.0), highest + margin


def choose_units(features: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]] | tuple[None, None]:
    """A centre and a unit for each column of the finite `features` [N, D], if float32 cannot hold some as they are."""
    values = features.astype(np.float64)
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95], axis=0)
    spread = np.where(high > low, high - low, np.ptp(values, axis=0))
    _require_precision(median, spread, features.dtype)
    varies = spread > (1e-13 if features.dtype.kind == "f" else 0) * np.abs(median)  # by more than rounding
    if not varies.any():
        return None, None
    typical = float(np.median(spread[varies]))
    spread = np.where(varies, spread, typical)
    common_unit = 1.0 if _TYPICAL_SPREAD[0] <= typical <= _TYPICAL_SPREAD[1] else typical
    is_like_others = (_RELATIVE_SPREAD[0] <= spread / typical) & (spread / typical <= _RELATIVE_SPREAD[1])
    unit = np.where(is_like_others, common_unit, common_unit * (spread / typical))
    centre = np.where(np.abs(median) > _MAX_OFFSET * spread, median, 0)
    if not centre.any() and (unit == 1).all():
        return None, None
    return tuple(centre.tolist()), tuple(unit.tolist())


def _require_precision(median: np.ndarray, spread: np.ndarray, dtype: np.dtype) -> None:
    """Refuse features whose own type has already rounded their differences away."""
    if dtype.kind != "f":
        return
    step = np.finfo(dtype).eps * np.abs(median)
    if (is_rounded := (step > 0.1) & (spread <= 8 * step)).any():
        cause = (
            f"{is_rounded.sum():,} of the {len(median):,} features lie near {np.median(np.abs(median[is_rounded])):.3g}"
            f", where {dtype} cannot tell them apart; subtract their mean before they become that type"
        )
        if spread[is_rounded].any() or is_rounded.mean() > 0.5:
            raise PyrosetError(cause)
        warn(cause)  # they may never have varied
