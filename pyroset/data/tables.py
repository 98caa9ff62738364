"""CSV as spreadsheets save it, and text that stays text when they open it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import atomic_file

MISSING = {"", "nan", "NaN", "NA", "N/A", "#N/A", "<NA>", "NULL", "null"}  # "none" is often a class
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ROWS_BEFORE_HEADER = 50


def is_table(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv"))


def as_text(value: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    return "'" + value if value.lstrip("'").startswith(_FORMULA_STARTS) else value


def _from_text(value: str) -> str:
    return value[1:] if value.startswith("'") and value.lstrip("'").startswith(_FORMULA_STARTS) else value


def column_key(title: str) -> str:
    """`File Name`, `file_name` and `filename` are one column."""
    return re.sub(r"[\W_]", "", title.casefold())


@dataclass(frozen=True)
class Column:
    title: str
    cells: list[str]


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[Column]
    lines: list[int]
    """The line of each row. Empty rows are left out."""

    def find(self, keys: Sequence[str]) -> list[Column]:
        """The columns that have one of `keys`, in the order of `keys`."""
        found = []
        for key in keys:
            matches = [column for column in self.columns if column_key(column.title) == key]
            if any(column.cells != matches[0].cells for column in matches):
                raise PyrosetError(f"{self.path}: two columns are called {matches[0].title}")
            found += matches[:1]
        return found

    def cells(self, key: str) -> list[str]:
        """All empty if there is no such column."""
        return next((column.cells for column in self.find([key])), [""] * len(self.lines))


def write_table(path: Path, columns: Mapping[str, Iterable[object]]) -> None:
    with (
        atomic_file(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        rows = [columns, *zip(*columns.values(), strict=True)]
        csv.writer(file).writerows([as_text(str(cell)) for cell in row] for row in rows)


def read_table(path: Path, path_keys: Sequence[str], label_keys: Sequence[str]) -> Table:
    """Titles may lie above the header, which is the first row that best names a column of paths and one of labels."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        likeness = {
            (delimiter, position): _header_likeness(cells, path_keys, label_keys)
            for delimiter in ",;\t"
            for position, (_, cells) in enumerate(islice(_rows(text, delimiter), _ROWS_BEFORE_HEADER))
        }
        if not any(map(any, likeness.values())):
            raise no_header(path, path_keys[0])
        delimiter, position = max(likeness, key=likeness.__getitem__)
        (_, header), *rows = islice(_rows(text, delimiter), position, None)
        if not rows and not any(likeness[delimiter, position][:-1]):
            raise no_header(path, path_keys[0])
    except UnicodeDecodeError:
        raise PyrosetError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from None
    except (OSError, csv.Error) as error:
        raise PyrosetError(f"cannot read {path}: {first_line(error)}") from None
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise PyrosetError(
                f"{path}, line {line}: more cells than the header has; put quotes around a name with a separator"
            )
    columns = [Column(title, [x[i] if i < len(x) else "" for _, x in rows]) for i, title in enumerate(header)]
    return Table(path, columns, [line for line, _ in rows])


def no_header(path: Path, path_key: str) -> PyrosetError:
    return PyrosetError(f"{path} needs a header row with the columns {path_key} and label")


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
    for row in reader:
        if any(cells := [_from_text(cell.strip()) for cell in row]):
            yield reader.line_num, cells


def _header_likeness(cells: list[str], path_keys: Sequence[str], label_keys: Sequence[str]) -> tuple[bool, ...]:
    """A title has one cell. A label alone counts least, since a row of data may well say "type" or "class"."""
    keys = [column_key(cell) for cell in cells if cell]
    has_path, has_label = (any(key in wanted for key in keys) for wanted in (path_keys, label_keys))
    return has_path and has_label, has_path and len(keys) > 1, has_path, has_label and len(keys) > 1, len(keys) > 1
