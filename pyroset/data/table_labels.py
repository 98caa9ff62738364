"""Which columns of a table of images hold the labels."""

import re
from collections import Counter
from statistics import median

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.folder_names import go_together
from pyroset.data.names import class_name, listed, normal_form
from pyroset.data.reading import Reading
from pyroset.data.tables import MAYBE_MISSING, MISSING, TRUTH, Column, Table, titles

_PLAIN_KEYS = (
    *("label", "labels", "labelname", "classname", "class", "classes", "classlabel", "categoryname", "category"),
    *("choice", "species", "breed", "diagnosis", "labelid", "classid", "classindex", "categoryid"),
)
_WEAK_KEYS = ("target", "targets", "tag", "tags", "y")  # each could as well be a one-hot column, or a coordinate
LABEL_KEYS = (*_PLAIN_KEYS, *_WEAK_KEYS)
NEVER_LABELS = ("group", "fold", "unnamed0", "")
_CODE = re.compile(r"[A-Z]{1,4}")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def plain_label_column(table: Table, title: str | None) -> Column | None:
    """The one called `title`, or with none, the one whose name says plainly that it holds the labels."""
    if title is not None:
        return columns[0] if len(columns := table.named(title)) == 1 else None
    if not (named := table.find(_PLAIN_KEYS)):
        return None
    if not (columns := [column for column in named if any(column.cells)]):
        raise PyrosetError(f"{table.path}: its column {named[0].title!r} is empty; fill in the labels")
    first, *others = columns
    if first.key != "label" and (rivals := [x for x in others if not go_together(first.cells, x.cells)]):
        raise unclear(table, [first, *rivals])
    return first


def read_labels(table: Table, plain: Column | None, others: list[Column], reading: Reading) -> list[str]:
    """Each row's class, or "". Without a `plain` column they come from the `others`, which hold no path or split.

    If the user has named the column, a cell that looks like a list is a class too.
    """
    if reading.label_column is not None and not plain:
        return one_hot_labels(table, table.named(reading.label_column), reading)
    others = [x for x in others if any(x.cells) and x.key not in NEVER_LABELS]
    flags = [column for column in others if column.is_flag]
    weak = [x for x in others if x.key in _WEAK_KEYS and not (x.key == "y" and table.find(["x"]))]
    is_one_hot = len(flags) > 1 and all(len(_hot(flags, row)) == 1 for row in range(len(table.lines)))

    if plain:
        column = plain
    elif len(flags) > 1 and (is_one_hot or not weak):
        if rivals := [x for x in others if x not in flags and (x in weak or not is_one_hot or _holds_names(x))]:
            raise PyrosetError(f"{unclear(table, [*rivals, *flags])}, or one-hot ones as A/B/C")
        return one_hot_labels(table, flags, reading)
    elif len(candidates := weak or others) > 1:
        raise unclear(table, candidates)
    elif not candidates:
        return [""] * len(table.lines)
    else:
        column = candidates[0]
    labels = _class_names(table, column, reading)
    if lists := _label_lists(column, set(labels)):
        cause = f"{table.path} seems to give some images several labels ({listed(lists, 3)})"
        if reading.label_column is None:
            raise PyrosetError(f"{cause}; keep one, or give --label-column {column.title!r} to make each list a class")
        warn(f"{cause}; each list is one class, as --label-column says")
    if column is not plain and not weak:
        raise PyrosetError(
            f"{table.path} has no label column; give --label-column {column.title!r} if that holds the classes, "
            "or remove that column if the images are of one class"
        )
    if len(others) > 1:
        note(f"the classes are in the column {column.title!r}; --label-column names another")
    return labels


def missing_marks(reading: Reading) -> set[str]:
    return {""} if reading.missing == "" else {*MISSING, reading.missing or ""}


def _class_names(table: Table, column: Column, reading: Reading) -> list[str]:
    """`NA` is a class only where it looks like one: among codes such as `EU`, about as common, and written alike."""
    names = {cell: class_name(cell) for cell in set(column.cells)}
    missing = missing_marks(reading)
    counts = Counter(name for cell in column.cells if (name := names[cell]) not in missing)
    others = {name: count for name, count in counts.items() if name not in MAYBE_MISSING}
    are_numbers = all(map(_NUMBER.fullmatch, others))
    for mark in sorted(counts.keys() - others.keys()) if reading.missing != "" else ():
        is_bare = f'"{mark}"' not in table.text and all(f'"{x}"' in table.text for x in list(others)[:9])  # as R's
        is_code = _CODE.fullmatch(mark) and any(map(_CODE.fullmatch, others))
        if not is_code or is_bare or 2 * counts[mark] < median(others.values()):
            raise PyrosetError(
                f"{table.path}, line {table.lines[list(map(names.get, column.cells)).index(mark)]}: {mark!r} could be "
                f"a class or no label; give --missing {mark} to leave such rows out, or --missing '' to make it a class"
            )
        warn(f"{mark!r} in {table.path} is taken as a class; if it means no label, give --missing {mark}")
    are_integers = are_numbers and not any("." in normal_form(name) for name in others)  # pandas makes them floats
    names = {cell: "" if x in missing else normal_form(x) if are_integers else x for cell, x in names.items()}
    return [names[cell] for cell in column.cells]


def _holds_names(column: Column) -> bool:
    """Words that recur, as classes do."""
    return 1 < len(values := set(column.cells)) < len(column.cells) and not all(
        map(_NUMBER.fullmatch, values - MISSING)
    )


def _hot(flags: list[Column], row: int) -> list[str]:
    return [column.title for column in flags if TRUTH[column.cells[row].casefold()]]


def one_hot_labels(table: Table, flags: list[Column], reading: Reading) -> list[str]:
    if others := [x for x in flags if not x.is_flag]:
        raise PyrosetError(f"{table.path}: {titles(others)} must hold only 0 and 1, to be one-hot")
    labels = []
    for row, line in enumerate(table.lines):
        if len(hot := _hot(flags, row)) > 1:
            raise PyrosetError(
                f"{table.path}, line {line}: both {hot[0]} and {hot[1]} are set, and an image can have only "
                "one label; keep one, or name the column of labels with --label-column"
            )
        if not hot and reading.missing != "0":
            raise PyrosetError(
                f"{table.path}, line {line}: none of {titles(flags)} is set, so they may not be one-hot classes; "
                "name the column of labels with --label-column, or give --missing 0 to leave such rows out"
            )
        labels.append(class_name(hot[0]) if hot else "")
    note(f"the classes of {table.path} are its one-hot columns {titles(flags)}")
    return labels


def _label_lists(column: Column, labels: set[str]) -> list[str]:
    def is_list(label: str) -> bool:
        names = re.split(r"\s*[,;|\s]\s*", label)
        looks_like_one = label.startswith(("[", "(", "{")) or "|" in label or column.key == "tags"
        return len(names) > 1 and (looks_like_one or set(names) <= labels)

    return [repr(label) for label in sorted(labels) if is_list(label)]


def unclear(table: Table, columns: list[Column]) -> PyrosetError:
    return PyrosetError(f"{table.path}: the labels could be in any of {titles(columns)}; name one with --label-column")
