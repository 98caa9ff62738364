"""What every guide is, and what it returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
from torch import Tensor

from pyroset.base.errors import PyrosetError, require_count, require_positive
from pyroset.guides.head import Head
from pyroset.predictive.posterior import Posterior


@dataclass(frozen=True, eq=False)
class FitInfo:
    """What fitting showed, apart from the draws."""

    losses: list[float]
    """The training loss per image, over equal stretches of the steps."""
    point: Posterior
    """The single network behind the draws: dropout's mean weights, else the MAP that the guide started from."""
    facts: dict[str, float] = field(default_factory=dict)
    traces: np.ndarray | None = None
    """Samplers only: [chain, draw, quantity], as `_chains.Probe` lays them out."""
    diverging: np.ndarray | None = None
    """NUTS only: [chain, draw]."""


@dataclass(frozen=True, kw_only=True)
class Guide(ABC):
    """Settings and one method. Small data sets get more than `epochs` passes, to reach `min_steps`."""

    name: ClassVar[str]
    prior_scale: float = 16.0
    epochs: int = 8
    min_steps: int = 400
    batch_size: int = 512
    learning_rate: float = 2e-3

    def __post_init__(self) -> None:
        for name in ("prior_scale", "learning_rate"):
            require_positive(name, getattr(self, name))
        for name in ("epochs", "min_steps", "batch_size"):
            require_count(name, getattr(self, name))

    @abstractmethod
    def _fit(self, head: Head, features: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        """Fit `head` and freeze at most `draws` draws, using torch's random state."""

    def _for_set_head(self) -> Self:
        """These settings, less those meant for the class head alone."""
        return self

    def _for_derived_inputs(self) -> Self:
        """These settings, with the defaults of any head but the paper's class head."""
        return self


def guide_types() -> dict[str, type[Guide]]:
    return {guide.name: guide for guide in Guide.__subclasses__()}


def as_guide(guide: str | Guide) -> Guide:
    if isinstance(guide, Guide):
        return guide
    if not isinstance(guide, str) or guide not in guide_types():
        raise PyrosetError(f"guide must be one of {', '.join(sorted(guide_types()))}; got {guide!r}")
    return guide_types()[guide]()
