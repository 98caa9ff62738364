"""Tables that list images: each row's file, split, label and group."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.folder_names import UNUSED, splits_in_paths, splits_of
from pyroset.data.layout import Place
from pyroset.data.names import counted, listed
from pyroset.data.reading import NO_SPLITS, Reading
from pyroset.data.skipped import skip
from pyroset.data.table_labels import LABEL_KEYS, plain_label_column, read_labels
from pyroset.data.table_paths import PATH_KEYS, FileFinder, is_path, path_columns, spellings
from pyroset.data.table_splits import read_splits
from pyroset.data.tables import MISSING, Column, Table, column_key, read_table, titles

Row = tuple[Place, str]
Find = Callable[[list[str], list[str]], Sequence[str | None]]
"""`FileFinder.find`."""
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|count):?", re.IGNORECASE)


def open_image_table(path: str, reading: Reading, content: bytes | None = None) -> Table:
    named = [column_key(x) for title in (reading.path_column, reading.label_column) if title for x in title.split("/")]
    return read_table(Path(path), (*PATH_KEYS, *named[:-1]), (*LABEL_KEYS, *named[-1:]), content)


def files_of_table(path: str, reading: Reading) -> list[str]:
    """Whatever its labels are."""
    if not (table := _rows_with_paths(open_image_table(path, reading), reading)).lines:
        return []
    splits = [""] * len(table.lines)
    with suppress(PyrosetError):  # they only help to find the files
        _, splits = read_splits(table, reading, None)
    return _find_files(table, path_columns(table, reading.path_column), splits, FileFinder(table.path).find)[0]


def read_image_tables(paths: list[str], reading: Reading, read: Callable[[str], list[Row]] | None = None) -> list[Row]:
    """Rows with no split of their own take that of their table's name, or of its folder's."""
    stems = [Path(path).stem for path in paths]
    splits = splits_in_paths(paths, [""] * len(paths))
    if not any(splits) and len(paths) > 1:
        splits = [splits_of(stems).get(stem, "") for stem in stems]
    if not set(splits) - {"", "train"} or reading.split_by is not None:
        splits = [""] * len(paths)
    else:
        reading.note_splits(f"the names of {listed(paths)}")
    rows = []
    for path, split in zip(paths, splits, strict=True):
        if split == UNUSED or (not split and "train" in splits):
            skip([path], "a table beside those of the splits")
            warn(
                f"left out {path}, which is named as none of the splits; give --split-by {NO_SPLITS} to read all alike"
            )
            continue
        own = read(path) if read else read_image_table(open_image_table(path, reading), reading)
        rows += [(x._replace(split=split if split in ("val", "test") else x.split or split), file) for x, file in own]
    return rows


def read_image_table(table: Table, reading: Reading, find: Find | None = None) -> list[Row]:
    if not (table := _rows_with_paths(table, reading)).lines:
        return []
    paths, plain = path_columns(table, reading.path_column), plain_label_column(table, reading.label_column)
    split_columns, splits = read_splits(table, reading, plain)
    files, is_any_found = _find_files(table, paths, splits, find or FileFinder(table.path).find)
    if not is_any_found:
        raise PyrosetError(
            f"{table.path}: none of the files in its column {paths[-1].title!r}, such as {paths[-1].cells[0]}, "
            "is beside it or in a folder beside it; put them there, or name another column with --path-column"
        )
    others = [x for x in table.columns if x not in (*paths, *split_columns) and not _is_id(x)]
    labels = read_labels(table, plain, others, reading)
    if any(splits):
        reading.note_splits(f"the column {titles(split_columns)} of {table.path}")
    elif any(splits := splits_in_paths(files, labels)):
        reading.note_splits(f"the folders of the files in {table.path}")
    groups = next((x.cells for x in table.find(["group"]) if x is not plain), [""] * len(files))
    places = map(Place, splits, labels, ("" if x in MISSING or x == reading.missing else x for x in groups))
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
    joined = [os.path.join(*parts) for parts in zip(*(column.cells for column in columns), strict=True)]
    for names in (joined, columns[-1].cells)[: len(columns)]:
        if any(found := find(names, splits)):
            break
    return [x or spellings(name, table.path.parent)[0] for x, name in zip(found, names, strict=True)], any(found)
