"""Tables that lie among the images of a folder or an archive, and say more than its subfolders do."""

import os
import unicodedata
from contextlib import suppress

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note
from pyroset.data.folder_names import go_together
from pyroset.data.image_table import Row, open_image_table, read_image_table, read_image_tables
from pyroset.data.layout import Place
from pyroset.data.listing import File, Listing, name_of_file
from pyroset.data.names import listed
from pyroset.data.reading import Reading
from pyroset.data.table_labels import LABEL_KEYS
from pyroset.data.table_paths import path_columns, spellings
from pyroset.data.tables import Column, Table

_EXPORTS = ("_classes.csv", "metadata.csv", "metadata.jsonl")  # Roboflow's, and Hugging Face's ImageFolder's
_OUR_KEYS = ("fingerprint", "punknown")
_MIN_PER_VALUE = 5


def read_export(listing: Listing, reading: Reading) -> list[tuple[Place, File]] | None:
    """The listing's images as its tables label them. None if its folders do, as `--class-depth` says outright."""
    paths = [] if reading.class_depth else [path for folder in listing.root.walk() for path in folder.tables]
    files = {_plain(name_of_file(file)): file for _, file in listing.files} if paths else {}
    tables, rival = dict[str, Table](), None
    for path in paths:
        if (is_export := os.path.basename(path) in _EXPORTS) or os.path.dirname(path) == listing.root.path:
            try:
                table = open_image_table(path, reading, listing.read(path))
            except PyrosetError:
                if is_export:
                    raise
                continue
            columns = _columns_across_folders(table, reading, files)
            labels = [x for x in columns if x.key in LABEL_KEYS or x.title == reading.label_column]
            if is_export and (labels or (columns and path.endswith("_classes.csv"))):
                tables[path] = table
            elif (doubtful := [x for x in columns if is_export and _could_be_classes(x)] + labels) and not rival:
                rival = f"the column {doubtful[0].title!r} of {path} could label the images in another way"
    if not tables:
        if rival and len({folder for folder, _ in listing.files}) > 1:
            reading.doubt_folders(rival, "give that file")
        return None

    def read(path: str) -> list[Row]:
        table = tables.get(path) or open_image_table(path, reading, listing.read(path))
        return read_image_table(table, reading, lambda names, _: [_found(x, table, files) for x in names])

    exports = [x for x in paths if os.path.basename(x) in set(map(os.path.basename, tables))]
    note(f"the classes come from {listed(exports)}; --class-depth 1 takes the folders instead")
    rows = [(place, files.get(_plain(name), name)) for place, name in read_image_tables(exports, reading, read)]
    for path in exports:
        del listing.other_files[path]
    named = {name_of_file(file) for _, file in rows}
    return rows + [(Place(), file) for _, file in listing.files if name_of_file(file) not in named]


def _columns_across_folders(table: Table, reading: Reading, files: dict[str, File]) -> list[Column]:
    """Those that tell its images apart. None, if its labels only repeat their folders, or pyroset wrote it."""
    with suppress(PyrosetError):
        found = [_found(name, table, files) for name in path_columns(table, reading.path_column)[-1].cells]
        folders = [os.path.basename(os.path.dirname(file)) for file in found if file]
        columns = table.select([row for row, file in enumerate(found) if file]).columns
        repeats = any(x.key in LABEL_KEYS and go_together(x.cells, folders) for x in columns)
        if folders and not table.find(_OUR_KEYS) and not repeats:
            return [x for x in columns if not go_together(x.cells, folders)]
    return []


def _could_be_classes(column: Column) -> bool:
    values = set(column.cells)
    return 1 < len(values) <= len(column.cells) / _MIN_PER_VALUE and not any(x[:1].isdigit() for x in values)


def _found(name: str, table: Table, files: dict[str, File]) -> str | None:
    return path if (path := _plain(spellings(name, table.path.parent)[0])) in files else None


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", os.path.abspath(path))
