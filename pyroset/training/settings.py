"""Everything that a fit depends on besides its data, and the KEY=VALUE options that change it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self, TypeVar

import numpy as np

from pyroset.base.errors import PyrosetError, require_count
from pyroset.data.inputs import as_plain
from pyroset.encoders.catalogue import EncoderSettings
from pyroset.guides import Guide
from pyroset.guides.base import GUIDES, as_guide
from pyroset.predictive.calibration import check_rate, images_needed
from pyroset.training.recipes import Recipe, as_recipe
from pyroset.training.words import Words

MAX_DRAWS = 10_000
_Part = TypeVar("_Part", bound=Guide | EncoderSettings | Recipe)


@dataclass(frozen=True, kw_only=True)
class Settings:
    guide: Guide
    set_guide: Guide
    recipe: Recipe
    encoder: EncoderSettings
    draws: int = 100
    reject_rate: float | None = None
    per_class: bool = False
    seed: int = 0
    words: Words = field(default_factory=Words)

    def __post_init__(self) -> None:
        require_count("draws", self.draws, 2, MAX_DRAWS)
        require_count("seed", self.seed, 0, 2**32 - 1)
        if not isinstance(self.per_class, bool):
            raise PyrosetError(f"per_class must be True or False; got {self.per_class!r}")
        if self.reject_rate is not None:
            check_rate(self.reject_rate)
        if self.words.descriptions and not self.recipe.reads_descriptions:
            raise PyrosetError(f"the {self.recipe.name} recipe reads no descriptions; use the robust one")

    @classmethod
    def of(
        cls,
        guide: str | Guide = "dropout",
        set_guide: str | Guide | None = None,
        encoder: str = "auto",
        options: Sequence[str] = (),
        recipe: str | Recipe = "robust",
        **others: Any,
    ) -> Self:
        """From names. `guide.X` and `set_guide.X` set one head each, and `guide.X` both if they share a guide."""
        guide = with_options(as_guide(guide), "guide", options)
        if not isinstance(set_guide, Guide):
            set_guide = _for_set_head(guide if set_guide is None else as_guide(set_guide))
        if stray := [x for x in options if x.partition(".")[0] not in ("guide", "set_guide", "encoder", "recipe")]:
            raise PyrosetError(
                f"option {stray[0]!r} must look like PART.KEY=VALUE, where PART is guide, set_guide, encoder or recipe"
            )
        return cls(
            guide=guide,
            set_guide=with_options(set_guide, "set_guide", options),
            recipe=with_options(recipe if isinstance(recipe, Recipe) else as_recipe(recipe), "recipe", options),
            encoder=with_options(EncoderSettings(name=encoder), "encoder", options),
            **others,
        )

    def for_refit(self, **changes: Any) -> Self:
        """These settings but for `changes`, which are arguments of `of`. The encoder stays."""
        kept: dict[str, Any] = {name: getattr(self, name) for name in ("guide", "draws", "reject_rate", "seed")}
        kept |= {"recipe": self.recipe, "per_class": self.per_class, "words": self.words}
        if "guide" not in changes and self.set_guide != _for_set_head(self.guide):  # it was chosen apart
            kept["set_guide"] = self.set_guide
        return replace(self.of(**kept | changes), encoder=self.encoder)

    @property
    def images_needed(self) -> int:
        """To calibrate at the rate that was asked for; 0 if none was."""
        return images_needed(self.reject_rate) if self.reject_rate else 0

    def check_rate(self, n_calibration: int) -> None:
        if self.reject_rate is not None:
            check_rate(self.reject_rate, n_calibration)

    def at_default_rate(self) -> Self:
        return replace(self, reject_rate=None)

    @property
    def guides(self) -> dict[str, Guide]:
        return {"class_head": self.guide, "set_head": self.set_guide}

    def to_json(self) -> dict[str, Any]:
        saved = vars(self) | {"guide": self.guide.to_json(), "set_guide": self.set_guide.to_json()}
        saved |= {"recipe": self.recipe.name, "encoder": asdict(self.encoder)}
        saved["words"] = asdict(self.words)
        if not self.per_class:
            del saved["per_class"]
        if self.words == Words():
            del saved["words"]
        if changed := {key: x for key, x in asdict(self.recipe).items() if x != getattr(type(self.recipe), key)}:
            saved["recipe_options"] = changed
        return json.loads(json.dumps(saved))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        values: dict[str, Any] = saved | {
            "recipe": saved_recipe(saved),
            "encoder": EncoderSettings(**saved["encoder"]),
            "words": Words(**saved.get("words", {})),
        }
        values.pop("recipe_options", None)
        for key in ("guide", "set_guide"):
            arguments = dict(saved[key])
            values[key] = GUIDES[arguments.pop("name")](**arguments)
        return cls(**values)


def saved_recipe(saved: dict[str, Any]) -> Recipe:
    return replace(as_recipe(saved["recipe"]), **saved.get("recipe_options", {}))


def _for_set_head(guide: Guide) -> Guide:
    return guide.but(input_rate=0.0)  # which is meant for the class head alone


def option_keys(part: Guide | EncoderSettings | Recipe) -> list[str]:
    return [setting.name for setting in fields(part) if setting.name != "name"]


def with_options(part: _Part, prefix: str, options: Sequence[str]) -> _Part:
    """NumPy's scalars in `part` become Python's own, too."""
    changes = {key: as_plain(x) for key in option_keys(part) if isinstance(x := getattr(part, key), np.generic)}
    types = {setting.name: setting.type for setting in fields(part)}
    for option in options:
        name, equals, text = option.partition("=")
        owner, _, key = name.strip().partition(".")
        if owner != prefix:
            continue
        if not equals or key not in option_keys(part):
            raise PyrosetError(
                f"option {option!r} must be {prefix}.KEY=VALUE, with KEY one of {', '.join(option_keys(part))}"
            )
        text, is_text = text.strip(), types[key] is str or (key == "prior" and text.strip().lower() != "none")
        changes[key] = text if is_text else _value(text.lower(), option, types[key])
    return replace(part, **changes)


def _value(text: str, option: str, kind: Any) -> bool | int | float | None:
    boolean = kind in (bool, bool | None)
    try:
        if text == "none" and kind is not bool:
            return None
        if boolean:
            return {"true": True, "false": False}[text]
        return int(text) if text.isdigit() else float(text)
    except (KeyError, ValueError):
        raise PyrosetError(
            f"option {option!r} needs {'true or false' if boolean else 'a number'} as its value"
        ) from None
