"""What a user knows that the photos do not show: descriptions of classes and of unknowns, and each class's parent."""

import difflib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.inputs import as_plain
from pyroset.data.names import UNKNOWN, check_spellings, class_name, listed, normal_form
from pyroset.data.tables import MAYBE_MISSING, MISSING, no_header, read_table
from pyroset.labelling.spreadsheets import as_meant, is_error_value

MAX_DESCRIPTIONS = 20_000
_CLASS_KEYS = ("class", "label", "classname")


@dataclass(frozen=True)
class Words:
    descriptions: dict[str, list[str]] = field(default_factory=dict)
    """By class. Those of "unknown" are of things that belong to none."""
    parents: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (count := sum(map(len, self.descriptions.values()))) > MAX_DESCRIPTIONS:
            raise PyrosetError(f"there are {count:,} descriptions; the limit is {MAX_DESCRIPTIONS:,}")

    @classmethod
    def of(cls, descriptions: Any, unknown_descriptions: Any, parents: Any) -> Self:
        """From the arguments of `pyroset.fit`."""
        described = _items(descriptions, "descriptions", "text")
        described += [] if unknown_descriptions is None else [(UNKNOWN, unknown_descriptions)]
        texts = [(name, text) for name, given in described for text in _texts(name, given)]
        pairs = _items(parents, "parents", "parent")
        if wrong := [x for x in pairs if not isinstance(x[1], str | int | float)]:
            raise PyrosetError(f"the parent of {wrong[0][0]!r} must be a name; got {wrong[0][1]!r}")
        return cls._of_pairs(texts, [(name, str(parent)) for name, parent in pairs])

    @classmethod
    def read(cls, path: Path) -> Self:
        """A row gives its class descriptions, a parent, or both."""
        table = read_table(path, _CLASS_KEYS, ("description", "descriptions", "text", "parent", "parents"))
        kinds = ("description", "text"), ("parent",)
        columns = [[x for x in table.columns if x.key.startswith(starts)] for starts in kinds]
        if not table.find(_CLASS_KEYS) or not any(columns):
            raise no_header(path, "class", "description")
        names = table.find(_CLASS_KEYS)[0].cells
        texts, parents = ([x for y in some for x in zip(table.lines, names, y.cells, strict=True)] for some in columns)
        for line, name, cell in [*texts, *parents]:
            if not name:
                raise PyrosetError(f"{path}, line {line}: the class is missing")
            if is_error_value(cell) or (cell in MAYBE_MISSING and (line, name, cell) in parents):
                raise PyrosetError(f"{path}, line {line}: {cell!r} could be a name or no value; clear it, or reword it")
        pairs = ([(name, x) for _, name, x in some if x not in MISSING | MAYBE_MISSING] for some in (texts, parents))
        if (words := cls._of_pairs(*pairs)) == cls():
            raise PyrosetError(f"{path} holds no description and no parent")
        return words

    @classmethod
    def _of_pairs(cls, texts: Iterable[tuple[str, str]], parents: Iterable[tuple[str, str]]) -> Self:
        words = cls()
        for name, text in dict.fromkeys((class_name(x), " ".join(y.split())) for x, y in texts):
            words.descriptions.setdefault(name, []).append(text)
        for name, parent in ((class_name(x), normal_form(y)) for x, y in parents if class_name(y)):
            if UNKNOWN in (name, parent):
                raise PyrosetError(f'"unknown" neither has a parent nor is one; got {name!r} under {parent!r}')
            if words.parents.setdefault(name, parent) != parent:
                raise PyrosetError(f"{name!r} has two parents, {words.parents[name]!r} and {parent!r}; give it one")
        check_spellings(set(words.parents.values()))
        return replace(words)  # which checks the limit

    def checked(self, classes: list[str]) -> Self:
        """With each class spelt as in `classes`. One that is not among them is refused."""
        known = set(classes)

        def spelt(name: str, what: str) -> str:
            with suppress(PyrosetError):
                if (meant := as_meant(name, known)) in known or meant == UNKNOWN:
                    return meant
            forms = {form.casefold(): x for x in (*classes, UNKNOWN) for form in (x.rpartition("/")[2], x)}
            (nearest,) = difflib.get_close_matches(name.casefold(), forms, 1, cutoff=0)
            raise PyrosetError(f"{name!r} has a {what}, but is no class; the nearest is {forms[nearest]!r}")

        texts = [(spelt(name, "description"), x) for name, texts in self.descriptions.items() for x in texts]
        return self._of_pairs(texts, [(spelt(name, "parent"), x) for name, x in self.parents.items()])

    def among(self, classes: list[str]) -> Self:
        """Without the words of other classes."""
        kept = {*classes, UNKNOWN}
        descriptions = {name: x for name, x in self.descriptions.items() if name in kept}
        return type(self)(descriptions, {name: x for name, x in self.parents.items() if name in kept})

    def with_outer_folders(self, classes: list[str]) -> Self:
        """As the parents of classes such as Birds/Robin, where they have no other."""
        return replace(self, parents={x: x.rpartition("/")[0] for x in classes if "/" in x} | self.parents)

    def tell_of_undescribed(self, classes: list[str]) -> None:
        if self.descriptions and (lacking := [x for x in classes if x not in self.descriptions]):
            if numbers := [x for x in lacking if not any(map(str.isalpha, x))]:
                warn(f"these classes have no description, and their names say nothing: {listed(numbers)}")
            else:
                note(f"these classes are described by their names: {listed(lacking)}")

    def texts(self, classes: list[str]) -> list[list[str]]:
        """Of each class, whose name serves if it has none, and last of the unknowns."""
        return [*(self.descriptions.get(name, [name]) for name in classes), self.descriptions.get(UNKNOWN, [])]


def _items(given: Any, argument: str, value: str) -> list[tuple[str, Any]]:
    if given is not None and not hasattr(given, "items"):
        raise PyrosetError(f"{argument} must be a dictionary, {{class: {value}}}; got a {type(given).__name__}")
    items = [] if given is None else given.items()
    return [(str(as_plain(name)), as_plain(x)) for name, x in items if pd.isna(x) is not True]


def _texts(name: str, given: Any) -> list[str]:
    if isinstance(given, dict | pd.DataFrame):
        raise PyrosetError(f"the descriptions of {name!r} must be a text or a list; got a {type(given).__name__}")
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    if wrong := [x for x in texts if not isinstance(x, str) or not x.strip()]:
        raise PyrosetError(f"a description of {name!r} must be a text, and not empty; got {wrong[0]!r}")
    return texts
