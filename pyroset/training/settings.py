"""Everything that a fit depends on besides its data, and the KEY=VALUE options that change it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self, TypeVar

from pyroset.base.errors import PyrosetError, require_count
from pyroset.encoders.catalogue import EncoderSettings
from pyroset.guides import Dropout, Guide
from pyroset.guides.base import as_guide, guide_types
from pyroset.predictive.conformal import check_rate

RECIPES = ("robust", "paper")
MAX_DRAWS = 10_000
_Part = TypeVar("_Part", Guide, EncoderSettings)


@dataclass(frozen=True, kw_only=True)
class Settings:
    guide: Guide = field(default_factory=Dropout)
    set_guide: Guide = field(default_factory=lambda: Dropout()._for_set_head())
    recipe: str = "robust"
    encoder: EncoderSettings = field(default_factory=EncoderSettings)
    draws: int = 100
    reject_rate: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.recipe not in RECIPES:
            raise PyrosetError(f"recipe must be robust or paper; got {self.recipe!r}")
        require_count("draws", self.draws, 2, MAX_DRAWS)
        require_count("seed", self.seed, 0, 2**32 - 1)
        if self.reject_rate is not None:
            check_rate(self.reject_rate)

    @classmethod
    def of(
        cls,
        guide: str | Guide = "dropout",
        set_guide: str | Guide | None = None,
        encoder: str = "auto",
        options: Sequence[str] = (),
        **others: Any,
    ) -> Self:
        """From names. `guide.X` and `set_guide.X` set one head each, and `guide.X` both if they share a guide."""
        first = with_options(as_guide(guide), "guide", options)
        second = first if set_guide is None else as_guide(set_guide)
        second = second if isinstance(set_guide, Guide) else second._for_set_head()
        if stray := [x for x in options if x.partition(".")[0] not in ("guide", "set_guide", "encoder")]:
            raise PyrosetError(
                f"option {stray[0]!r} must look like guide.KEY=VALUE, set_guide.KEY=VALUE or encoder.KEY=VALUE"
            )
        return cls(
            guide=first,
            set_guide=with_options(second, "set_guide", options),
            encoder=with_options(EncoderSettings(name=encoder), "encoder", options),
            **others,
        )

    def to_json(self) -> dict[str, Any]:
        guides = {
            name: {"name": getattr(self, name).name} | asdict(getattr(self, name)) for name in ("guide", "set_guide")
        }
        return json.loads(json.dumps(asdict(self) | guides, default=lambda number: number.item()))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        guides = {
            name: guide_types()[saved[name]["name"]](**{k: v for k, v in saved[name].items() if k != "name"})
            for name in ("guide", "set_guide")
        }
        values: dict[str, Any] = saved | guides | {"encoder": EncoderSettings(**saved["encoder"])}
        return cls(**values)


def option_keys(part: Guide | EncoderSettings) -> list[str]:
    return [setting.name for setting in fields(part) if setting.name != "name"]


def with_options(part: _Part, prefix: str, options: Sequence[str]) -> _Part:
    changes: dict[str, Any] = {}
    for option in options:
        name, equals, text = option.partition("=")
        owner, _, key = name.strip().partition(".")
        if owner != prefix:
            continue
        if not equals or key not in option_keys(part):
            raise PyrosetError(
                f"option {option!r} must be {prefix}.KEY=VALUE, with KEY one of {', '.join(option_keys(part))}"
            )
        changes[key] = _value(text.strip().lower(), option, isinstance(getattr(part, key), bool))
    return replace(part, **changes)


def _value(text: str, option: str, boolean: bool) -> bool | int | float | None:
    try:
        if boolean:
            return {"true": True, "false": False}[text]
        return None if text == "none" else int(text) if text.isdigit() else float(text)
    except (KeyError, ValueError):
        raise PyrosetError(
            f"option {option!r} needs {'true or false' if boolean else 'a number'} as its value"
        ) from None
