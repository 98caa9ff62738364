"""What every guide is, what it returns, and the registry that finds one by name."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from torch import Tensor

from pyroset.base.errors import PyrosetError, require_count, require_positive
from pyroset.guides.head import DEFAULT_PRIOR_SCALE, Head
from pyroset.predictive.posterior import Posterior

GUIDES: dict[str, type["Guide"]] = {}
"""Every subclass of `Guide` that has a `name` of its own, however far down it is."""


@dataclass(frozen=True, eq=False)
class FitInfo:
    """What fitting showed, apart from the draws."""

    losses: list[float]
    """The training loss per image, over equal stretches of the steps."""
    point: Posterior
    """The single network behind the draws: dropout's mean weights, else the MAP that the guide started from."""
    facts: dict[str, float] = field(default_factory=dict)
    traces: np.ndarray | None = None
    """Samplers only: [chain, draw, quantity], as `chains.TracedQuantities` lays them out."""
    diverging: np.ndarray | None = None
    """NUTS only: [chain, draw]."""


@dataclass(frozen=True, kw_only=True)
class Guide(ABC):
    """Settings and one method. Small data sets get more than `epochs` passes, to reach `min_steps`."""

    name: ClassVar[str]
    width_settings: ClassVar[tuple[str, ...]] = ("prior_scale",)
    """The settings to lower if the approximate posterior is too wide."""
    draws_setting: ClassVar[str | None] = None
    """A setting that limits the draws, besides the number asked for."""
    length_settings: ClassVar[tuple[str, ...]] = ("samples",)
    """A sampler's settings to raise for longer chains."""
    unseen_bias: ClassVar[str] = ""
    """What may still be wrong with a sampler whose chains have mixed."""

    prior_scale: float = DEFAULT_PRIOR_SCALE
    epochs: int = 8
    min_steps: int = 400
    batch_size: int = 512
    learning_rate: float = 2e-3

    def __init_subclass__(cls, **arguments: object) -> None:
        super().__init_subclass__(**arguments)
        if "name" not in vars(cls):
            return
        taken_by = GUIDES.get(cls.name, cls)  # a notebook may define the same class twice
        if (taken_by.__module__, taken_by.__name__) != (cls.__module__, cls.__name__):
            raise PyrosetError(f"the guide name {cls.name!r} belongs to {taken_by.__name__}; choose another")
        GUIDES[cls.name] = cls

    def __post_init__(self) -> None:
        for name in ("prior_scale", "learning_rate"):
            require_positive(name, getattr(self, name))
        for name in ("epochs", "min_steps", "batch_size"):
            require_count(name, getattr(self, name))

    @abstractmethod
    def fit(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        """Fit `head` to `inputs` [N, D] and `labels` [N], and freeze at most `draws` draws.

        It runs on the inputs' device, and takes its random numbers from torch's own generator, which is seeded.
        """


def as_guide(guide: str | Guide) -> Guide:
    if isinstance(guide, Guide):
        return guide
    if not isinstance(guide, str) or guide not in GUIDES:
        raise PyrosetError(f"guide must be one of {', '.join(sorted(GUIDES))}; got {guide!r}")
    return GUIDES[guide]()
