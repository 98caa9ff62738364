"""Names of classes, as people write them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn

UNKNOWN = "unknown"
"""The label of an image of no known class."""
DROP = "(drop)"
"""In a table of labels, the label of an image that a refit leaves out."""

# The joiners U+200C and U+200D are part of words in some scripts, and so go only at a name's ends.
_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]|^[\u200c\u200d]+|[\u200c\u200d]+$")
_TYPOGRAPHY = {"'": "\u2018\u2019\u02bc\xb4`", '"': "\u201c\u201d\u201e", "-": "\u2010\u2011\u2012\u2013\u2014\u2212"}
_AS_TYPED = {ord(mark): plain for plain, marks in _TYPOGRAPHY.items() for mark in marks}
CLASSES_NAMED = 100
"""The most that a message lists."""


def class_name(text: str) -> str:
    """Without what cannot be seen: macOS's decomposed accents, and odd spaces. "Unknown" means "unknown"."""
    name = " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())
    return UNKNOWN if name.casefold() == UNKNOWN else name


def normal_form(name: str) -> str:
    """Names that share it are one class. Editors curl quotes and lengthen dashes, and pandas turns 1 into 1.0."""
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", re.sub("[\u200c\u200d]", "", class_name(name)).translate(_AS_TYPED))


def unified(labels: np.ndarray, classes: Collection[str] = ()) -> np.ndarray:
    """With one spelling for each class: its own if it is among `classes`, or else the plainest that is used."""
    used, positions = np.unique(labels, return_inverse=True)
    names = sorted(used.tolist(), key=lambda name: name == normal_form(name))
    spelling = {normal_form(name): name for name in [*names, *sorted(classes)]}
    return np.array([x if x in classes else spelling[normal_form(x)] for x in used.tolist()], str)[positions]


def natural_order(name: str) -> tuple[list[tuple[int, str] | str], str]:
    """Sorts 2 before 10."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(part.lstrip("0")), part.lstrip("0")) if i % 2 else part for i, part in enumerate(parts)], name


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def check_spellings(names: Collection[str], settled: Collection[str] = ()) -> None:
    """Refuse names that could be one class or two. Single characters, as `A` and `a`, and `settled` ones are two."""
    alike = defaultdict(list)
    for name in sorted({*names, *settled}):
        plain = re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", unicodedata.normalize("NFKC", normal_form(name)).casefold())
        plain = re.sub(r"(?<!\d) | (?!\d)", "", plain)  # 1_11 is not 11_1
        alike[re.sub(r"^0*([0-9]+)$", r"\1", plain)].append(name)
    doubtful = [group for group in alike.values() if len(group) > 1 and not set(group) <= set(settled)]
    groups = {" and ".join(map(repr, group)): max(map(len, group)) for group in doubtful}
    if words := [text for text, length in groups.items() if length > 1]:
        raise PyrosetError(
            f"these classes differ only in how they are written: {listed(words)}; "
            "write them alike if they are one class, and add a word to one if they are two"
        )
    if groups:
        warn(f"these characters are different classes: {listed(list(groups))}")
