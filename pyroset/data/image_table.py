"""A CSV that lists images: which of its columns hold the paths, the labels and the splits."""

import re
from pathlib import Path

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.layout import Place
from pyroset.data.names import SPLIT_OF_WORD, class_name, listed
from pyroset.data.table_paths import FileFinder, spellings
from pyroset.data.tables import Column, Table, column_key, read_table

_IMAGE_WORDS = ("file", "image", "img", "photo", "picture")
PATH_KEYS = (
    *("path", "source", "file", "filename", "image"),
    *(word + end for end in ("path", "name", "file", "filename", "", "s", "id") for word in _IMAGE_WORDS),
    *("paths", "filepaths", "filenames", "fname", "name", "id", "idcode"),
)
LABEL_KEYS = (
    *("label", "labels", "labelname", "classname", "class", "classes", "classlabel", "categoryname", "category"),
    *("target", "species", "breed", "diagnosis", "tag", "tags", "y", "labelid", "classid", "classindex", "categoryid"),
)
_NEVER_LABELS = ("split", "group", "fold", "index", "unnamed0", "")
_MISSING = {"", "nan", "NaN", "NA", "N/A", "#N/A", "<NA>", "NULL", "null"}  # "none" is often a class
_TRUTH = {"1": True, "1.0": True, "1,0": True, "true": True} | dict.fromkeys(("0", "0.0", "0,0", "false", ""), False)


def read_image_table(path: Path, label_column: str | None = None, *, labelled: bool = True) -> list[tuple[Place, str]]:
    """Each row's place and file. Unless `labelled`, a table whose labels are unclear is read without them."""
    table = read_table(path, PATH_KEYS, (*LABEL_KEYS, column_key(label_column or "label")))
    if not table.lines:
        return []
    split_column = _split_column(table)
    splits = [
        SPLIT_OF_WORD.get(x.casefold()) for x in (split_column.cells if split_column else [""] * len(table.lines))
    ]
    named_labels = _named_label_column(table, label_column) if labelled else None
    names, files = _find_files(table, splits, named_labels)
    labels = [""] * len(files)
    if named_labels:
        labels = named_labels.cells
    elif labelled:
        labels = _unnamed_labels(table, [x for x in table.columns if x is not names and x is not split_column])
    labels = [class_name(label) if label not in _MISSING else "" for label in labels]
    _warn_of_label_lists(path, set(labels))
    return [(Place(split, label), file) for split, label, file in zip(splits, labels, files, strict=True)]


def _split_column(table: Table) -> Column | None:
    """The one called split, or else any that holds only the names of splits, as `subset` might."""
    for column in table.find(["split"]):
        for line, cell in zip(table.lines, column.cells, strict=True):
            if cell and cell.casefold() not in SPLIT_OF_WORD:
                raise PyrosetError(f"{table.path}, line {line}: split must be train, val or test; got {cell!r}")
        return column
    others = (column for column in table.columns if column_key(column.title) not in LABEL_KEYS and any(column.cells))
    return next((x for x in others if all(cell.casefold() in SPLIT_OF_WORD for cell in x.cells if cell)), None)


def _named_label_column(table: Table, title: str | None) -> Column | None:
    if title is not None:
        if not (columns := table.find([column_key(title)])):
            raise PyrosetError(f"{table.path} has no column {title!r}; it has {_titles(table.columns)}")
        return columns[0]
    if not (columns := [column for column in table.find(LABEL_KEYS) if any(column.cells)]):
        return None
    first, *others = columns
    if column_key(first.title) != "label":
        for other in others:  # class_name and class_id say the same thing twice
            if not len(set(zip(first.cells, other.cells, strict=True))) == len({*first.cells}) == len({*other.cells}):
                raise _unclear_labels(table, [first, other])
    return first


def _find_files(table: Table, splits: list[str | None], labels: Column | None) -> tuple[Column, list[str]]:
    """The first column that names a file that exists, and each row's file. A missing one is reported when read."""
    named, finder = table.find(tuple(dict.fromkeys(PATH_KEYS))), FileFinder(table.path)
    candidates = named or [column for column in table.columns if column is not labels]
    for column in candidates:
        if any(found := finder.find(column.cells, splits, labels.cells if labels else [""] * len(splits))):
            break
    else:
        column, found = candidates[0], [None] * len(splits)
    if "" in column.cells:
        raise PyrosetError(f"{table.path}, line {table.lines[column.cells.index('')]}: the path is empty")
    if not any(found) and labels is not None:
        raise PyrosetError(
            f"{table.path}: none of the files in its column {column.title!r}, such as {column.cells[0]}, "
            "is beside it or in a folder beside it"
        )
    return column, [x or spellings(name, table.path.parent)[0] for x, name in zip(found, column.cells, strict=True)]


def _unnamed_labels(table: Table, columns: list[Column]) -> list[str]:
    """From the only column that is left, or from one-hot columns. With none left, the table has no labels."""
    columns = [x for x in columns if any(x.cells) and column_key(x.title) not in (*_NEVER_LABELS, *PATH_KEYS)]
    flags = [column for column in columns if all(cell.casefold() in _TRUTH for cell in column.cells)]
    if len(flags) > 1:
        note(f"the classes are the one-hot columns {_titles(flags)}")
        return [_hot_column(table, flags, row) for row in range(len(table.lines))]
    if len(columns) > 1:
        raise _unclear_labels(table, columns)
    if columns:
        warn(f"{table.path} has no label column, so the classes are taken from its column {columns[0].title!r}")
        return columns[0].cells
    return [""] * len(table.lines)


def _hot_column(table: Table, flags: list[Column], row: int) -> str:
    hot = [column.title for column in flags if _TRUTH[column.cells[row].casefold()]]
    if len(hot) > 1:
        raise PyrosetError(
            f"{table.path}, line {table.lines[row]}: both {hot[0]} and {hot[1]} are set, and an image can have only "
            "one label; keep one, or name the column of labels with --label-column"
        )
    return hot[0] if hot else ""


def _warn_of_label_lists(path: Path, labels: set[str]) -> None:
    parts = {label: re.split(r"\s*[,;|\s]\s*", label) for label in sorted(labels)}
    if lists := [repr(label) for label, names in parts.items() if len(names) > 1 and set(names) <= labels]:
        warn(f"{path} seems to give some images several labels; each list is taken as one class: {listed(lists)}")


def _titles(columns: list[Column]) -> str:
    return listed([column.title for column in columns], 12)


def _unclear_labels(table: Table, columns: list[Column]) -> PyrosetError:
    return PyrosetError(f"{table.path}: the labels could be in any of {_titles(columns)}; name one with --label-column")
