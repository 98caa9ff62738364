"""Which columns of a table of images hold the labels."""

import re

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.names import class_name, listed
from pyroset.data.tables import MISSING, Column, Table, column_key

_PLAIN_KEYS = (
    *("label", "labels", "labelname", "classname", "class", "classes", "classlabel", "categoryname", "category"),
    *("species", "breed", "diagnosis", "labelid", "classid", "classindex", "categoryid"),
)
_WEAK_KEYS = ("target", "tag", "tags", "y")  # each could as well be one of the one-hot columns, or a coordinate
LABEL_KEYS = (*_PLAIN_KEYS, *_WEAK_KEYS)
_NEVER_LABELS = ("group", "fold", "unnamed0", "")
TRUTH = {"1": True, "1.0": True, "1,0": True, "true": True} | dict.fromkeys(("0", "0.0", "0,0", "false", ""), False)


def plain_label_column(table: Table, title: str | None) -> Column | None:
    """The one called `title`, or with none, the one whose name says plainly that it holds the labels."""
    if title is not None:
        if not (columns := table.find([column_key(title)])):
            raise PyrosetError(f"{table.path} has no column {title!r}; it has {_titles(table.columns)}")
        return columns[0]
    if not (named := table.find(_PLAIN_KEYS)):
        return None
    if not (columns := [column for column in named if any(column.cells)]):
        raise PyrosetError(f"{table.path}: its column {named[0].title!r} is empty; fill in the labels")
    first, *others = columns
    if column_key(first.title) != "label":
        for other in others:  # class_name and class_id say the same thing twice
            if not len(set(zip(first.cells, other.cells, strict=True))) == len({*first.cells}) == len({*other.cells}):
                raise _unclear(table, [first, other])
    return first


def read_labels(
    table: Table, plain: Column | None, others: list[Column], id_keys: tuple[str, ...], *, is_named: bool
) -> list[str]:
    """Each row's class, or "". Without a `plain` column they come from the `others`, which hold no path or split.

    If the user has named the column, a cell that looks like a list is a class too.
    """
    others = [x for x in others if any(x.cells) and column_key(x.title) not in _NEVER_LABELS]
    flags = [column for column in others if all(cell.casefold() in TRUTH for cell in column.cells)]
    rest = [x for x in others if x not in flags and not (column_key(x.title) in id_keys and _is_unique(x))]
    weak = [x for key in _WEAK_KEYS for x in flags + rest if column_key(x.title) == key]
    if any(column_key(x.title) == "x" for x in others):
        weak = [x for x in weak if column_key(x.title) != "y"]
    is_one_hot = len(flags) > 1 and all(len(_hot(flags, row)) == 1 for row in range(len(table.lines)))

    if plain:
        column = plain
    elif len(flags) > 1 and (is_one_hot or not weak):
        if rivals := [x for x in rest if x in weak or not is_one_hot]:
            raise _unclear(table, [*rivals, *flags])
        return _one_hot_labels(table, flags)
    elif len(candidates := weak or flags + rest) > 1:
        raise _unclear(table, candidates)
    elif not candidates:
        return [""] * len(table.lines)
    else:
        column = candidates[0]
    labels = [class_name(label) if label not in MISSING else "" for label in column.cells]
    if lists := _label_lists(column, set(labels)):
        cause = f"{table.path} seems to give some images several labels ({listed(lists, 3)})"
        if not is_named:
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


def _is_unique(column: Column) -> bool:
    return len(set(column.cells)) == len(column.cells)


def _hot(flags: list[Column], row: int) -> list[str]:
    return [column.title for column in flags if TRUTH[column.cells[row].casefold()]]


def _one_hot_labels(table: Table, flags: list[Column]) -> list[str]:
    note(f"the classes are the one-hot columns {_titles(flags)}")
    labels = []
    for row, line in enumerate(table.lines):
        if len(hot := _hot(flags, row)) > 1:
            raise PyrosetError(
                f"{table.path}, line {line}: both {hot[0]} and {hot[1]} are set, and an image can have only "
                "one label; keep one, or name the column of labels with --label-column"
            )
        labels.append(class_name(hot[0]) if hot else "")
    return labels


def _label_lists(column: Column, labels: set[str]) -> list[str]:
    def is_list(label: str) -> bool:
        names = re.split(r"\s*[,;|\s]\s*", label)
        looks_like_one = label.startswith(("[", "(", "{")) or "|" in label or column_key(column.title) == "tags"
        return len(names) > 1 and (looks_like_one or set(names) <= labels)

    return [repr(label) for label in sorted(labels) if is_list(label)]


def _titles(columns: list[Column]) -> str:
    return listed([column.title for column in columns], 12)


def _unclear(table: Table, columns: list[Column]) -> PyrosetError:
    return PyrosetError(f"{table.path}: the labels could be in any of {_titles(columns)}; name one with --label-column")
