"""A CSV that lists images: each row's file, split, label and group."""

from pathlib import Path

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note
from pyroset.data.folder_names import splits_in_paths
from pyroset.data.layout import Place
from pyroset.data.names import SPLIT_OF_WORD, split_within
from pyroset.data.table_labels import LABEL_KEYS, TRUTH, plain_label_column, read_labels
from pyroset.data.table_paths import FileFinder, spellings
from pyroset.data.tables import MISSING, Column, Table, column_key, no_header, read_table

_IMAGE_WORDS = ("file", "image", "img", "photo", "picture")
PATH_KEYS = (
    *("path", "source", "file", "filename", "image"),
    *(word + end for end in ("path", "name", "file", "filename", "", "s", "id") for word in _IMAGE_WORDS),
    *("paths", "filepaths", "filenames", "fname", "name", "id", "idcode"),
)
_SPLIT_KEYS = ("split", "subset", "set", "usage", "partition", "phase", "dataset")


def read_image_table(path: Path, label_column: str | None = None, *, labelled: bool = True) -> list[tuple[Place, str]]:
    """Each row's place and file. Unless `labelled`, the labels are not read."""
    table = read_table(path, PATH_KEYS, (*LABEL_KEYS, column_key(label_column or "label")))
    if not table.lines:
        return []
    split_column, splits = _read_splits(table)
    plain_labels = plain_label_column(table, label_column) if labelled else None
    names, files = _find_files(table, splits, plain_labels)
    labels = [""] * len(files)
    if labelled:
        others = [x for x in table.columns if x is not names and x is not split_column]
        labels = read_labels(table, plain_labels, others, (*PATH_KEYS, "index"), is_named=label_column is not None)
        if split_column is None and any(splits := splits_in_paths(names.cells, labels)):
            note(f"the splits are the folders that the paths in {path} name")
    groups = next((x.cells for x in table.find(["group"]) if x is not plain_labels), [""] * len(files))
    places = map(Place, splits, labels, ("" if name in MISSING else name for name in groups))
    return list(zip(places, files, strict=True))


def _read_splits(table: Table) -> tuple[Column | None, list[str | None]]:
    """From a column with a name such as split or is_valid, or else any that holds only the names of splits."""
    for column in table.find(_SPLIT_KEYS):
        splits = [split_within(cell) for cell in column.cells]
        if column_key(column.title) == "split" or {"train"} < set(filter(None, splits)):
            for line, cell, split in zip(table.lines, column.cells, splits, strict=True):
                if cell and not split:
                    raise PyrosetError(f"{table.path}, line {line}: split must be train, val or test; got {cell!r}")
            return column, splits
    for column in table.columns:
        key, cells = column_key(column.title), [cell.casefold() for cell in column.cells]
        if key.startswith("is") and (marked := SPLIT_OF_WORD.get(key[2:])) and set(cells) <= set(TRUTH):
            return column, [marked if TRUTH[x] else "test" if marked == "train" else "train" for x in cells]
        if key not in LABEL_KEYS and any(cells) and all(cell in SPLIT_OF_WORD for cell in cells if cell):
            return column, [SPLIT_OF_WORD.get(cell) for cell in cells]
    return None, [None] * len(table.lines)


def _find_files(table: Table, splits: list[str | None], labels: Column | None) -> tuple[Column, list[str]]:
    """The first column that names a file that exists, and each row's file. A missing one is reported when read."""
    named, finder = table.find(tuple(dict.fromkeys(PATH_KEYS))), FileFinder(table.path)
    candidates = named or [column for column in table.columns if column is not labels]
    for column in candidates:
        if any(found := finder.find(column.cells, splits, labels.cells if labels else [""] * len(splits))):
            break
    else:
        column, found = candidates[0], [None] * len(splits)
    if not named and not labels and (not any(found) or any(finder.find([column.title], [None], [""]))):
        raise no_header(table.path, "path")
    if "" in column.cells:
        raise PyrosetError(f"{table.path}, line {table.lines[column.cells.index('')]}: the path is empty")
    if not any(found) and labels is not None:
        raise PyrosetError(
            f"{table.path}: none of the files in its column {column.title!r}, such as {column.cells[0]}, "
            "is beside it or in a folder beside it"
        )
    return column, [x or spellings(name, table.path.parent)[0] for x, name in zip(found, column.cells, strict=True)]
