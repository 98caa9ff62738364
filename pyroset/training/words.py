"""What a user knows that the photos do not show: descriptions of classes and of unknowns, and each class's parent."""

import difflib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pyroset.base.errors import PyrosetError
from pyroset.data.inputs import as_plain
from pyroset.data.names import UNKNOWN, class_name
from pyroset.data.tables import MISSING, no_header, read_table
from pyroset.labelling.spreadsheets import as_meant

MAX_DESCRIPTIONS = 20_000
_CLASS_KEYS, _DESCRIPTION_KEYS = ("class", "label", "classname"), ("description", "descriptions", "text")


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
        if wrong := [
            x for x in _items(parents, "parents", "parent") if not isinstance(as_plain(x[1]), str | int | None)
        ]:
            raise PyrosetError(f"the parent of {wrong[0][0]!r} must be a name; got {wrong[0][1]!r}")
        return cls._of_pairs(texts, [(x, str(y)) for x, y in _items(parents, "parents", "parent") if y is not None])

    @classmethod
    def read(cls, path: Path) -> Self:
        """A row gives its class a description, a parent, or both."""
        table = read_table(path, _CLASS_KEYS, (*_DESCRIPTION_KEYS, "parent"))
        names, texts = (next((x.cells for x in table.find(keys)), []) for keys in (_CLASS_KEYS, _DESCRIPTION_KEYS))
        if table.lines and (not names or not (texts or table.find(["parent"]))):
            raise no_header(path, "class", "description")
        if "" in names:
            raise PyrosetError(f"{path}, line {table.lines[names.index('')]}: the class is missing")
        columns = texts, table.cells("parent")
        words = cls._of_pairs(
            *([x for x in zip(names, cells, strict=False) if x[1] not in MISSING] for cells in columns)
        )
        if words == cls():
            raise PyrosetError(f"{path} holds no description and no parent")
        return words

    @classmethod
    def _of_pairs(cls, texts: Iterable[tuple[str, str]], parents: Iterable[tuple[str, str]]) -> Self:
        words = cls()
        for name, text in dict.fromkeys((class_name(x), " ".join(y.split())) for x, y in texts):
            words.descriptions.setdefault(name, []).append(text)
        for name, parent in ((class_name(x), class_name(y)) for x, y in parents if class_name(y)):
            if UNKNOWN in (name, parent):
                raise PyrosetError(f'"unknown" neither has a parent nor is one; got {name!r} under {parent!r}')
            if words.parents.setdefault(name, parent) != parent:
                raise PyrosetError(f"{name!r} has two parents, {words.parents[name]!r} and {parent!r}; give it one")
        return replace(words)

    def checked(self, classes: list[str]) -> Self:
        """With each class spelt as in `classes`. One that is not among them is refused."""
        known = set(classes)

        def spelt(name: str, what: str) -> str:
            with suppress(PyrosetError):
                if (meant := as_meant(name, known)) in known or meant == UNKNOWN:
                    return meant
            forms = {form.casefold(): x for x in classes for form in (x.rpartition("/")[2], x)}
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

    def texts(self, classes: list[str]) -> list[list[str]]:
        """Of each class, whose name serves if it has none, and last of the unknowns."""
        return [*(self.descriptions.get(name, [name]) for name in classes), self.descriptions.get(UNKNOWN, [])]


def _items(given: Any, argument: str, value: str) -> list[tuple[str, Any]]:
    if given is not None and not hasattr(given, "items"):
        raise PyrosetError(f"{argument} must be a dictionary, {{class: {value}}}; got a {type(given).__name__}")
    return [] if given is None else [(str(as_plain(name)), x) for name, x in given.items()]


def _texts(name: str, given: Any) -> list[str]:
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes | dict) else [given]
    if wrong := [x for x in texts if not isinstance(x, str) or not x.strip()]:
        raise PyrosetError(f"a description of {name!r} must be a text, and not empty; got {wrong[0]!r}")
    return texts
