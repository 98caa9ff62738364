"""What every guide is, what it returns, and the registry that finds one by name."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pyro
from torch import Tensor
from torch.distributions import Distribution

from pyroset.base.errors import PyrosetError, require_count, require_positive
from pyroset.guides.head import DEFAULT_PRIOR_SCALE, Head
from pyroset.guides.priors import as_prior, as_text, normal_scale
from pyroset.predictive.posterior import Posterior

_Kind = TypeVar("_Kind", bound="Guide")

GUIDES: dict[str, type["Guide"]] = {}
"""Every subclass of `Guide` that has a `name` of its own, however far down it is."""


def count(default: int | None, at_least: int = 1) -> Any:
    """A setting that must be a whole number, or None if that is its default."""
    return field(default=default, metadata={"check": partial(require_count, minimum=at_least)})


def positive(default: float | None) -> Any:
    """A setting that must be a positive number, or None if that is its default."""
    return field(default=default, metadata={"check": require_positive})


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
    steps_setting: ClassVar[str | None] = None
    """One to raise first, where too little training leaves it wide."""
    draws_setting: ClassVar[str | None] = None
    """A setting that limits the draws, besides the number asked for."""
    length_settings: ClassVar[tuple[str, ...]] = ("samples",)
    """A sampler's settings to raise for longer chains."""
    unseen_bias: ClassVar[str] = ""
    """What may still be wrong with a sampler whose chains have mixed."""
    needs_normal_prior: ClassVar[bool] = False

    prior_scale: float = positive(DEFAULT_PRIOR_SCALE)
    prior: Distribution | str | None = None
    """Of each weight, in units of its layer's scale. None is a standard normal."""
    epochs: int = count(8)
    min_steps: int = count(400)
    batch_size: int = count(512)
    learning_rate: float = positive(2e-3)

    def __init_subclass__(cls, **arguments: object) -> None:
        super().__init_subclass__(**arguments)
        if not hasattr(cls, "name"):
            cls.name = cls.__name__
        if not isinstance(vars(cls).get("name"), str):
            return
        taken_by = GUIDES.get(cls.name, cls)  # a notebook may define the same class twice
        if (taken_by.__module__, taken_by.__name__) != (cls.__module__, cls.__name__):
            raise PyrosetError(f"the guide name {cls.name!r} belongs to {taken_by.__name__}; choose another")
        GUIDES[cls.name] = cls

    def __post_init__(self) -> None:
        for kind in filter(is_dataclass, type(self).__mro__):  # a subclass that changes a default keeps the check
            for setting in fields(kind):
                value, check = getattr(self, setting.name), setting.metadata.get("check")
                if check and (value is not None or setting.default is not None):
                    check(setting.name, value)
        if not self.has_normal_prior and self.needs_normal_prior:
            prior = self.to_json()["prior"]
            raise PyrosetError(
                f"the {self.name} guide needs a normal prior about zero, not {prior}; use only other guides"
            )

    @property
    def has_normal_prior(self) -> bool:
        return normal_scale(self._distribution()) is not None

    def _distribution(self) -> Distribution | None:
        return None if self.prior is None else as_prior(self.prior)

    def under_prior(self, head: Head) -> Head:
        """`head` with this guide's prior."""
        if (scale := normal_scale(prior := self._distribution())) is not None:
            return replace(head, prior_scale=scale * self.prior_scale, prior=None)
        return replace(head, prior_scale=self.prior_scale, prior=prior)

    def but(self, **changes: object) -> Self:
        """With those of the `changes` that are settings of this guide."""
        names = {setting.name for setting in fields(self)}
        return replace(self, **{name: value for name, value in changes.items() if name in names})  # type: ignore[arg-type]

    def as_guide_of(self, kind: type[_Kind]) -> _Kind:
        """A guide of another `kind`, with this one's prior and training."""
        return kind(**{setting.name: getattr(self, setting.name) for setting in fields(Guide)})

    def to_json(self) -> dict[str, Any]:
        """A setting that is not plain data is described in text."""
        values = {setting.name: getattr(self, setting.name) for setting in fields(self) if setting.name != "prior"}
        if prior := self._distribution():
            values["prior"] = as_text(prior)
        return {"name": self.name} | {name: _as_plain_data(value) for name, value in values.items()}

    @abstractmethod
    def fit(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        """Fit `head` to `inputs` [N, D] and `labels` [N], and freeze at most `draws` draws.

        It runs on the inputs' device, and takes its random numbers from torch's own generator, which is seeded.
        """


def _as_plain_data(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return (
        value
        if isinstance(value, bool | int | float | str | None)
        else getattr(value, "__name__", type(value).__name__)
    )


def guide_type(name: str) -> type[Guide]:
    """Of a saved model, whose guide may be one that this process never defined."""
    return GUIDES.get(name, Guide)  # type: ignore[type-abstract]


def as_guide(guide: str | Guide) -> Guide:
    if isinstance(guide, Guide):
        return guide
    if callable(guide):
        is_ours = isinstance(guide, type) and issubclass(guide, Guide)
        name = getattr(guide, "__name__", "factory")
        raise PyrosetError(
            f"guide must be a name or an object, such as {f'{name}()' if is_ours else f'PyroGuide({name})'}"
        )
    if not isinstance(guide, str) or guide not in GUIDES:
        raise PyrosetError(f"guide must be one of {', '.join(sorted(GUIDES))}; got {guide!r}")
    return GUIDES[guide]()


@contextmanager
def isolated_pyro() -> Iterator[None]:
    """Hides our sites from any handler around the caller, such as a trace or a plate."""
    validates = Distribution._validate_args  # noqa: SLF001 (it has no getter, and Pyro's validation_enabled overwrites it)
    try:
        with pyro.poutine.block():
            yield
    finally:
        Distribution.set_default_validate_args(validates)
