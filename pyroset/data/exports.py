"""Tables that lie among the images of a folder or an archive, and say more than its subfolders do."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note
from pyroset.data.folder_names import go_together, splits_in_paths, words
from pyroset.data.image_table import ROBOFLOW, Find, open_image_table, read_image_tables
from pyroset.data.layout import Place
from pyroset.data.listing import File, Listing, name_of_file
from pyroset.data.names import class_name, listed
from pyroset.data.reading import Reading
from pyroset.data.table_labels import LABEL_KEYS
from pyroset.data.table_paths import local_path, path_columns, spellings
from pyroset.data.table_splits import read_splits
from pyroset.data.tables import Column, Table, column_key

_EXPORTS = (ROBOFLOW, "metadata.csv", "metadata.jsonl")  # the latter are of Hugging Face's ImageFolder
_OUR_KEYS = ("fingerprint", "punknown")
_MIN_PER_VALUE = 5


def read_export(listing: Listing, reading: Reading) -> list[tuple[Place, File]] | None:
    """The listing's images as its tables label them. None if its folders do, as `--class-depth` says outright."""
    paths = [] if reading.class_depth else [path for folder in listing.root.walk() for path in folder.tables]
    files = {_plain(name_of_file(file)): file for _, file in listing.files} if paths else {}
    exports = [open_image_table(x, reading, listing.read(x)) for x in paths if os.path.basename(x) in _EXPORTS]
    label_keys = LABEL_KEYS if reading.label_column is None else [column_key(reading.label_column)]
    if not any(
        x.path.name == ROBOFLOW or (x.find(label_keys) and _says_more(x, label_keys, reading, files)) for x in exports
    ):
        others = list[Table]()
        for path in [x for x in paths if x in listing.root.tables and os.path.basename(x) not in _EXPORTS]:
            with suppress(PyrosetError):  # it may be about anything
                others.append(open_image_table(path, reading, listing.read(path)))
        for table in [*exports, *others] if len({folder for folder, _ in listing.files}) > 1 else ():
            if column := _says_more(table, label_keys, reading, files):
                cause = f"the column {column.title!r} of {table.path} could label or split the images in another way"
                reading.doubt_folders(cause, "give that file")
        return None

    def finder(table: Table) -> Find:
        return lambda names, _: [path if (path := _beside(table, x)) in files else None for x in names]

    note(f"the classes come from {listed([str(x.path) for x in exports])}; --class-depth 1 takes the folders instead")
    rows = [(place, files.get(_plain(name), name)) for place, name in read_image_tables(exports, reading, finder)]
    listing.other_files = {x: why for x, why in listing.other_files.items() if os.path.basename(x) not in _EXPORTS}
    named = {name_of_file(file) for _, file in rows}
    return rows + [(Place(), file) for _, file in listing.files if name_of_file(file) not in named]


def _says_more(table: Table, label_keys: Sequence[str], reading: Reading, files: dict[str, File]) -> Column | None:
    """A column of splits or labels that the images' folders do not repeat. pyroset's own tables have none."""
    is_export, counts = table.path.name in _EXPORTS, Counter(end for path in files for end in _ends(path))
    by_end = {end: path for path in files for end in _ends(path) if counts[end] == 1}
    with suppress(PyrosetError):
        names = path_columns(table, reading.path_column)[-1].cells
        found = [next(filter(None, map(by_end.get, _ends(local_path(name)))), None) for name in names]
        found = [x if (x := _beside(table, name)) in files else end for name, end in zip(names, found, strict=True)]
        table, folders = table.select([row for row, x in enumerate(found) if x]), [Path(x).parent for x in found if x]
        if not folders or table.find(_OUR_KEYS) or "submission" in words(table.path.stem):
            return None
        labels, classes = table.find(label_keys), [class_name(x.name) for x in folders]
        split_columns, splits = read_splits(table, reading, next(iter(labels), None))
        if len(set(splits)) > 1 and not any(splits_in_paths([x for x in found if x], classes)):
            return split_columns[0]
        if is_export and labels and not labels[0].cells[0].isdigit():  # names for folders such as n01
            return labels[0] if list(map(class_name, labels[0].cells)) != classes else None
        doubtful = labels or [x for x in table.columns if is_export and x not in split_columns and _could_be_classes(x)]
        return doubtful[0] if doubtful and not any(go_together(x.cells, classes) for x in doubtful) else None
    return None


def _ends(path: str) -> tuple[str, str]:
    return f"{Path(path).parent.name}/{Path(path).stem}", Path(path).stem


def _could_be_classes(column: Column) -> bool:
    values = set(column.cells)
    return 1 < len(values) <= len(column.cells) / _MIN_PER_VALUE and not any(x[:1].isdigit() for x in values)


def _beside(table: Table, name: str) -> str:
    return _plain(spellings(name, table.path.parent)[0])


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", os.path.abspath(path))
