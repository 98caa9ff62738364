"""Names of classes and of splits, as people write them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn

UNKNOWN = "unknown"
"""The label of an image of no known class."""
DROP = "(drop)"
"""In a table of labels, the label of an image that a refit leaves out."""

_SPLIT_WORDS = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing", "t10k", "eval", "evaluation", "holdout"),
}
SPLIT_OF_WORD = {word: split for split, words in _SPLIT_WORDS.items() for word in words}


def class_name(text: str) -> str:
    """macOS stores accents decomposed, and "Unknown" means "unknown"."""
    name = unicodedata.normalize("NFC", text).strip()
    return UNKNOWN if name.casefold() == UNKNOWN else name


def natural_order(name: str) -> tuple[list[tuple[int, str] | str], str]:
    """Sorts 2 before 10."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(part.lstrip("0")), part.lstrip("0")) if i % 2 else part for i, part in enumerate(parts)], name


def split_within(name: str) -> str | None:
    """The split that a file's name or an array's key mentions, as `x_train` and `trainLabels` do."""
    words = re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", name)
    return next(filter(None, map(SPLIT_OF_WORD.get, map(str.casefold, words))), None)


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def check_spellings(names: Collection[str], settled: Collection[str] = ()) -> None:
    """Refuse names that could be one class or two. Single characters, as `A` and `a`, and `settled` ones are two."""
    alike = defaultdict(list)
    for name in sorted({*names, *settled}):
        plain = re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", unicodedata.normalize("NFKC", name).casefold())
        plain = re.sub(r"(?<!\d) | (?!\d)", "", plain)  # 1_11 is not 11_1
        alike[re.sub(r"^0*([0-9]+)(\.0+)?$", r"\1", plain)].append(name)
    doubtful = [group for group in alike.values() if len(group) > 1 and not set(group) <= set(settled)]
    groups = {" and ".join(map(repr, group)): max(map(len, group)) for group in doubtful}
    if words := [text for text, length in groups.items() if length > 1]:
        raise PyrosetError(
            f"these classes differ only in how they are written: {listed(words)}; "
            "write them alike if they are one class, and add a word to one if they are two"
        )
    if groups:
        warn(f"these characters are different classes: {listed(list(groups))}")
