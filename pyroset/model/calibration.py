"""What the calibration images say of a model: how its threshold was set, and which classes pay for it."""

from typing import Any

import numpy as np
from scipy.special import bdtrc
from torch import Tensor

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.names import listed
from pyroset.data.samples import Samples
from pyroset.predictive import conformal

EXACT, CROSS_FITTED = "exact", "cross-fitted"
_PLAINLY_UNKNOWN = 9.2  # log odds: 99.99%
_TOO_FAMILIAR = 0.7  # a mean p-value
_TIMES_THE_RATE, _SIGNIFICANCE = 2.5, 0.01  # of a class that suffers


def choose_rate(requested: float | None, n_calibration: int, kept: float | None = None) -> float:
    """`requested`, which must be possible. With none, that to be `kept` or else the default, as far as possible."""
    if requested is not None:
        conformal.check_rate(requested, n_calibration)
        return float(requested)
    wanted = kept or conformal.steady_rate(n_calibration)
    if (rate := max(wanted, conformal.least_rate(n_calibration))) > wanted:
        warn(
            f"the reject rate is {100 * rate:.3g}%, the smallest that {n_calibration} calibration images can "
            f"honour; {100 * wanted:.3g}% needs {conformal.images_needed(wanted):,} of them"
        )
    return rate


def describe(scores: Tensor, images: Samples, classes: list[str], rate: float | None, method: str) -> dict[str, Any]:
    """For the model's provenance, from the `images`' unknown scores. It warns of a class that suffers."""
    by_class = {}
    if rate is not None:
        is_rejected = scores.numpy() > conformal.threshold(scores.sort().values, rate)
        for name in classes:
            if count := int((is_of_class := images.labels == name).sum()):
                by_class[name] = {"images": count, "rejected": int(is_rejected[is_of_class].sum())}
        _warn_of_suffering(by_class, rate)
    return {"method": method, "images": len(images), "classes": by_class}


def _warn_of_suffering(by_class: dict[str, dict[str, int]], rate: float) -> None:
    """A binomial test, corrected for the number of classes."""
    suffering = [
        f"{name!r} ({x['rejected']} of {x['images']:,})"
        for name, x in by_class.items()
        if x["rejected"] >= max(2, _TIMES_THE_RATE * rate * x["images"])
        and bdtrc(x["rejected"] - 1, x["images"], rate) < _SIGNIFICANCE / len(by_class)
    ]
    if suffering:
        warn(
            f"the reject rate of {100 * rate:.3g}% holds over all classes, but far more is rejected of "
            f"{listed(suffering)}; look for wrong labels there, or add images"
        )


def check_familiarity(p_values: np.ndarray, *, knows_its_images: bool) -> None:
    """New images have p-values of about a half on average, or less."""
    if p_values.mean() <= max(_TOO_FAMILIAR, 0.5 + len(p_values) ** -0.5):
        return
    cause = "these images look far more familiar than those that set the present threshold"
    if not knows_its_images:
        raise PyrosetError(
            f"{cause}, and a model file of an earlier release cannot tell whether it was fitted on them; "
            "calibrate the run's folder, or fit again"
        )
    warn(f"{cause}, so the new one is stricter, and holds only for images like them")


def warn_of_strays(scores: Tensor, images: Samples, rate: float | None) -> None:
    if rate is not None and conformal.threshold(scores.sort().values, rate) > _PLAINLY_UNKNOWN:
        stray = images[np.array([int(scores.argmax())])].names()[0]
        warn(
            f"calibration images such as {stray} look plainly unknown, so the threshold lets plain unknowns pass; "
            "remove any that are of no class, or raise the reject rate"
        )
