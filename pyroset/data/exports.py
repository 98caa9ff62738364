"""Tables that lie among the images of a folder or an archive, and say more than its subfolders do."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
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
from pyroset.data.table_paths import local_path, path_columns, plain_path, spellings
from pyroset.data.table_splits import read_splits
from pyroset.data.tables import Column, Table, column_key

_EXPORTS = (ROBOFLOW, "metadata.csv", "metadata.jsonl")  # the latter are of Hugging Face's ImageFolder
_OUR_KEYS = ("fingerprint", "punknown")
_MIN_PER_VALUE = 5


@dataclass
class _Images:
    files: dict[str, File]
    """By `plain_path`."""

    def beside(self, table: Table, name: str) -> str | None:
        return path if (path := plain_path(spellings(name, table.path.parent)[0])) in self.files else None

    def anywhere(self, name: str) -> str | None:
        """The only one that ends as `name` does."""
        return next(filter(None, map(self._by_end.get, _ends(local_path(name)))), None)

    @cached_property
    def _by_end(self) -> dict[str, str]:
        ends = [(end, path) for path in self.files for end in _ends(path)]
        counts = Counter(end for end, _ in ends)
        return {end: path for end, path in ends if counts[end] == 1}


def read_export(listing: Listing, reading: Reading) -> list[tuple[Place, File]] | None:
    """The listing's images as its tables label them. None if its folders do, as `--class-depth` says outright."""
    paths = [] if reading.class_depth else [path for folder in listing.root.walk() for path in folder.tables]
    if not paths:
        return None
    images = _Images({plain_path(name_of_file(file)): file for _, file in listing.files})
    exports = [open_image_table(x, reading, listing.read(x)) for x in paths if os.path.basename(x) in _EXPORTS]
    label_keys = LABEL_KEYS if reading.label_column is None else [column_key(reading.label_column)]
    says_more = partial(_says_more, label_keys=label_keys, reading=reading, images=images)
    if not any(x.path.name == ROBOFLOW or (x.find(label_keys) and says_more(x)) for x in exports):
        tables = [*exports, *_other_tables(listing, reading)] if len({x for x, _ in listing.files}) > 1 else []
        for table in tables:
            if column := says_more(table):
                cause = f"the column {column.title!r} of {table.path} could label or split the images in another way"
                reading.doubt_folders(cause, "give that file")
        return None

    def finder(table: Table) -> Find:
        return lambda names, _: [images.beside(table, name) for name in names]

    note(f"the classes come from {listed([str(x.path) for x in exports])}; --class-depth 1 takes the folders instead")
    rows = [
        (place, images.files.get(plain_path(name), name)) for place, name in read_image_tables(exports, reading, finder)
    ]
    listing.other_files = {x: why for x, why in listing.other_files.items() if os.path.basename(x) not in _EXPORTS}
    named = {name_of_file(file) for _, file in rows}
    return rows + [(Place(), file) for _, file in listing.files if name_of_file(file) not in named]


def _other_tables(listing: Listing, reading: Reading) -> Iterator[Table]:
    for path in listing.root.tables:
        if os.path.basename(path) not in _EXPORTS:
            with suppress(PyrosetError):  # it may be about anything
                yield open_image_table(path, reading, listing.read(path))


def _says_more(table: Table, label_keys: Sequence[str], reading: Reading, images: _Images) -> Column | None:
    """A column of splits or labels that the images' folders do not repeat. pyroset's own tables have none."""
    is_export = table.path.name in _EXPORTS
    with suppress(PyrosetError):
        names = path_columns(table, reading.path_column)[-1].cells
        found = [images.beside(table, name) or images.anywhere(name) for name in names]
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
