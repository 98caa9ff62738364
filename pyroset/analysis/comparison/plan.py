"""What a comparison is to fit, and which classes it leaves out where the data has no unknown test images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from pyroset.analysis.comparison.baselines import BASELINE_NAMES
from pyroset.analysis.comparison.summary import MARGIN
from pyroset.analysis.fidelity import require_known_reference
from pyroset.base.errors import PyrosetError, require_share
from pyroset.data.location import Location
from pyroset.data.names import listed
from pyroset.data.samples import UNKNOWN_TEST, Samples
from pyroset.guides import NUTS, Guide
from pyroset.guides.base import GUIDES, as_guide
from pyroset.training.settings import Settings, option_keys, with_options

DEFAULT_GUIDES = ("dropout", "meanfield", "laplace", "sgld", "swag", "ensemble", "map")
Guides = Sequence[str | Guide] | Mapping[str, str | Guide]
LEFT_OUT, MIN_CLASSES = "left-out classes", 3


@dataclass(frozen=True)
class Plan:
    data: Location | Samples
    entries: dict[str, Settings]
    """By row name. They differ in their guides alone."""
    seeds: tuple[int, ...]
    folder: Path | None = None
    """With one, each result is saved as soon as it exists, so that an interrupted comparison resumes."""
    device: str = "auto"
    reference: dict[str, NUTS] | None = None
    """For each head, the sampler that the guides are held against on the first seed."""
    margin: float = MARGIN
    module: nn.Module | None = None
    """The caller's own encoder."""

    def __post_init__(self) -> None:
        require_share("margin", self.margin, "0.01 for one point")

    @property
    def location(self) -> Location | None:
        return self.data if isinstance(self.data, Location) else None

    def load(self) -> Samples:
        return self.data.load() if isinstance(self.data, Location) else self.data

    @classmethod
    def of(
        cls,
        data: Location | Samples,
        guides: Guides,
        options: Sequence[str],
        settings: dict[str, Any],
        seeds: int,
        reference: str | None = None,
        **others: Any,
    ) -> "Plan":
        """`settings` are arguments of `Settings.of` that all guides share. `seeds` count from its seed."""
        require_known_reference(reference)
        named = _by_name(guides)
        of_reference = [x for x in options if reference and x.startswith("nuts.")]
        entries = entries_for(
            named, options if "nuts" in named else [x for x in options if x not in of_reference], **settings
        )
        first, samplers = next(iter(entries.values())), None
        if reference:
            samplers = {
                head: with_options(replace(guide.as_guide_of(NUTS), tune_prior=False), "nuts", of_reference)
                for head, guide in first.guides.items()
            }
        return cls(data, entries, tuple(range(first.seed, first.seed + seeds)), reference=samplers, **others)


def _by_name(guides: Guides) -> dict[str, Guide]:
    """Different guides of one name are numbered."""
    if isinstance(guides, str | Guide) or not guides:
        raise PyrosetError(f'guides must be a list such as ["dropout", "laplace"], or a dictionary; got {guides!r}')
    if isinstance(guides, Mapping):
        if taken := [x for x in map(str, guides) if x.partition(",")[0] in BASELINE_NAMES or " alone, " in x]:
            raise PyrosetError(f"{taken[0]!r} is how a baseline's row is named; give the guide another name")
        return {str(name): as_guide(guide) for name, guide in guides.items()}
    named = dict[str, Guide]()
    for guide in map(as_guide, guides):
        if guide not in named.values():
            count = sum(x.name == guide.name for x in named.values())
            named[f"{guide.name} {count + 1}" if count else guide.name] = guide
    return named


def entries_for(guides: dict[str, Guide], options: Sequence[str], **shared: Any) -> dict[str, Settings]:
    """`guide.KEY` goes to every guide that has the setting, and `sgld.KEY`, say, to the row of that name alone."""
    entries, used, names = {}, set(), {*GUIDES, *guides}
    for name, guide in guides.items():
        own, heads = [], {"guide": guide, "set_guide": as_guide(shared.get("set_guide") or guide)}
        for option in sorted(options, key=lambda x: x.partition(".")[0] in names):  # a guide's own wins
            owner, _, rest = option.partition(".")
            key = rest.partition("=")[0].strip()
            if owner in names and owner != name:
                continue
            if owner in heads and key not in option_keys(heads[owner]):
                continue
            own.append(f"guide.{rest}" if owner == name else option)
            used.add(option)
        entries[name] = Settings.of(guide, options=own, **shared)
    if unused := [option for option in options if option not in used]:
        raise PyrosetError(
            f"option {unused[0]!r} is not a setting of any guide in the comparison: {listed(list(guides))}"
        )
    return entries


def classes_to_leave_out(classes: list[str], seed: int) -> list[str]:
    """A quarter of them. Successive seeds take the classes in turn, so that few seeds cover many."""
    count, order = max(1, len(classes) // 4), np.random.default_rng(0).permutation(len(classes))
    return [classes[index] for index in sorted(np.roll(order, -seed * count)[:count])]


def without_classes(data: Samples, names: list[str]) -> Samples:
    """They are tested on their test images where they have some, so that they come from where the known ones do."""
    left_out = data[is_left_out := data.is_in("train", "val", "test") & np.isin(data.labels, names)]
    return data[~is_left_out].with_parts(**{UNKNOWN_TEST + LEFT_OUT: left_out.part("test") or left_out})
