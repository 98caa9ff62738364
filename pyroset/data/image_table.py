"""Tables that list images: each row's file, split, label and group."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.folder_names import UNUSED, splits_in_paths, splits_of, words
from pyroset.data.layout import Place
from pyroset.data.names import counted, listed
from pyroset.data.reading import NO_SPLITS, Reading
from pyroset.data.skipped import skip
from pyroset.data.table_labels import LABEL_KEYS, missing_marks, one_hot_labels, plain_label_column, read_labels
from pyroset.data.table_paths import PATH_KEYS, FileFinder, is_path, path_columns, spellings
from pyroset.data.table_splits import read_splits
from pyroset.data.tables import MISSING, Column, Table, column_key, read_table, titles

Row = tuple[Place, str]
Find = Callable[[list[str], list[str]], Sequence[str | None]]
"""`FileFinder.find`."""
ROBOFLOW = "_classes.csv"
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|count):?", re.IGNORECASE)


def open_image_table(path: str, reading: Reading, content: bytes | None = None) -> Table:
    paths, labels = (map(column_key, x.split("/") if x else []) for x in (reading.path_column, reading.label_column))
    return read_table(Path(path), (*PATH_KEYS, *paths), (*LABEL_KEYS, *labels), content)


def files_of_table(path: str, reading: Reading) -> list[str]:
    """Whatever its labels are."""
    reading = Reading(path_column="filename") if os.path.basename(path) == ROBOFLOW else reading
    if not (table := _rows_with_paths(open_image_table(path, reading), reading)).lines:
        return []
    splits = [""] * len(table.lines)
    with suppress(PyrosetError):  # they only help to find the files
        _, splits = read_splits(table, reading, None)
    return _find_files(table, path_columns(table, reading.path_column), splits, FileFinder(table.path).find)[0]


def read_image_tables(
    tables: list[Table], reading: Reading, finder: Callable[[Table], Find] | None = None
) -> list[Row]:
    """Rows with no split of their own take that of their table's name, or of its folder's."""
    for table in [x for x in tables if "submission" in words(x.path.stem) and len(tables) > 1]:
        _left_out(table, "is a competition's example of answers")
        tables = [x for x in tables if x is not table]
    paths, named = [str(x.path) for x in tables], splits_of(x.path.stem for x in tables)
    if not any(splits := splits_in_paths(paths, [""] * len(paths))):
        splits = [named.get(x.path.stem, "") for x in tables]
    training = [table for table, split in zip(tables, splits, strict=True) if split == "train"]
    if len(tables) < 2 or not set(splits) - {"", "train"} or reading.split_by is not None:
        splits = [""] * len(paths)
    else:
        reading.note_splits(f"the names of {listed(paths)}")
    rows = []
    for table, split in zip(tables, splits, strict=True):
        if split == UNUSED or (not split and "train" in splits):
            _left_out(table, f"is named as none of the splits; give --split-by {NO_SPLITS} to read all alike")
        elif training and table not in training and _lacks_labels(table, training[0], reading):
            _left_out(table, f"lacks the labels of {training[0].path}")
        else:
            own = read_image_table(table, reading, finder and finder(table))
            rows += [(x._replace(split=split if split in ("val", "test") else x.split or split), y) for x, y in own]
    return rows


def _left_out(table: Table, cause: str) -> None:
    skip([str(table.path)], "a table beside those of the splits")
    warn(f"left out {table.path}, which {cause}")


def _lacks_labels(table: Table, training: Table, reading: Reading) -> bool:
    """As a competition's test.csv does."""
    keys, all_keys = ({column.key for column in x.columns if any(column.cells)} for x in (table, training))
    wanted = LABEL_KEYS if reading.label_column is None else map(column_key, reading.label_column.split("/"))
    return table.path.name != ROBOFLOW and keys < all_keys and keys.isdisjoint(wanted)


def read_image_table(table: Table, reading: Reading, find: Find | None = None) -> list[Row]:
    if table.path.name == ROBOFLOW and reading.label_column is None:  # every other column is a class, by any name
        names, *flags = (column for column in table.columns if column.title)
        files, _ = _find_files(table, [names], [""] * len(table.lines), find or FileFinder(table.path).find)
        labels = one_hot_labels(table, flags, Reading(missing="0")) if files else []
        return [(Place(label=label), file) for label, file in zip(labels, files, strict=True)]
    if not (table := _rows_with_paths(table, reading)).lines:
        return []
    paths, plain = path_columns(table, reading.path_column), plain_label_column(table, reading.label_column)
    split_columns, splits = read_splits(table, reading, plain)
    files, is_any_found = _find_files(table, paths, splits, find or FileFinder(table.path).find)
    if not is_any_found:
        title, example = "/".join(x.title for x in paths), "/".join(x.cells[0] for x in paths)
        raise PyrosetError(
            f"{table.path}: none of the files in its column {title!r}, such as {example}, is beside it or in a "
            "folder beside it; put them there, or name the column of files with --path-column"
        )
    others = [x for x in table.columns if x not in (*paths, *split_columns) and not _is_id(x)]
    labels = read_labels(table, plain, others, reading)
    if any(splits):
        reading.note_splits(f"the column {titles(split_columns)} of {table.path}")
    elif any(splits := splits_in_paths(files, labels)):
        reading.note_splits(f"the folders of the files in {table.path}")
    groups = next((x.cells for x in table.find(["group"]) if x is not plain), [""] * len(files))
    missing = missing_marks(reading)
    places = map(Place, splits, labels, ("" if x in missing else x for x in groups))
    return list(zip(places, files, strict=True))


def _is_id(column: Column) -> bool:
    is_unique = len(set(column.cells)) == len(column.cells)
    return all(map(is_path, column.cells)) or (column.key in (*PATH_KEYS, "index") and is_unique and not column.is_flag)


def _rows_with_paths(table: Table, reading: Reading) -> Table:
    """Without the others, such as a row of totals or a footnote."""
    if not table.lines:
        return table
    names = path_columns(table, reading.path_column)[-1].cells
    kept = [row for row, name in enumerate(names) if name not in MISSING and not _TOTAL.fullmatch(name)]
    if len(kept) > 2 and not is_path(names[kept[-1]]) and all(is_path(names[row]) for row in kept[:-1]):
        kept.pop()
    if lines := sorted({*table.lines} - {table.lines[row] for row in kept}):
        skip((f"{table.path}, line {line}" for line in lines), "a row with no path")
        warn(f"passed over {counted(len(lines), 'row')} with no path in {table.path}, such as line {lines[0]}")
    return table.select(kept) if lines else table


def _find_files(table: Table, columns: list[Column], splits: list[str], find: Find) -> tuple[list[str], bool]:
    """Each row's file, and whether any is there. A missing one is reported when it is read."""
    names = [os.path.join(*parts) for parts in zip(*(column.cells for column in columns), strict=True)]
    found = find(names, splits) if names else []
    return [x or spellings(name, table.path.parent)[0] for x, name in zip(found, names, strict=True)], any(found)
