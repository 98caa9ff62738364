"""CSV as spreadsheets save it, and text that stays text when they open it."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import atomic_file
from pyroset.data.decoding import has_image_suffix
from pyroset.data.names import listed

MISSING = {"", "NaN", "#N/A", "<NA>"}
MAYBE_MISSING = {"NA", "N/A", "n/a", "nan", "NULL", "null"}
"""What some programs write for no value, and some people call a class."""
_YES = ("1", "1.0", "1,0", "true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero")
_NO = ("0", "0.0", "0,0", "false", "f", "no", "n", "", "falsch", "faux", "falso")
TRUTH = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
_NOT_TEXT = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LINES_BEFORE_HEADER = 50


def is_table(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv", "metadata.jsonl", *_NOT_TEXT))


def as_text(value: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    return "'" + value if value.lstrip("'").startswith(_FORMULA_STARTS) else value


def _from_text(value: str) -> str:
    return value[1:] if value.startswith("'") and value.lstrip("'").startswith(_FORMULA_STARTS) else value


def column_key(title: str) -> str:
    """`File Name`, `file_name` and `filename` are one column."""
    return re.sub(r"[\W_]", "", title.casefold())


@dataclass(frozen=True, eq=False)
class Column:
    title: str
    cells: list[str]

    @property
    def key(self) -> str:
        return column_key(self.title)

    @property
    def is_flag(self) -> bool:
        return any(self.cells) and all(cell.casefold() in TRUTH for cell in self.cells)


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[Column]
    lines: list[int]
    """The line of each row. Empty rows are left out."""
    text: str = field(default="", repr=False)

    def select(self, rows: Sequence[int]) -> Self:
        columns = [Column(x.title, [x.cells[row] for row in rows]) for x in self.columns]
        return replace(self, columns=columns, lines=[self.lines[row] for row in rows])

    def named(self, title: str) -> list[Column]:
        """The column that an option names, or the several of "A/B"."""
        if not (columns := self.find([column_key(title)])) and "/" not in title:
            raise PyrosetError(f"{self.path} has no column {title!r}; it has {titles(self.columns)}")
        return columns or [x for part in title.split("/") for x in self.named(part)]

    def find(self, keys: Sequence[str]) -> list[Column]:
        """The columns that have one of `keys`, in the order of `keys`."""
        found = []
        for key in keys:
            matches = [column for column in self.columns if column.key == key]
            if any(column.cells != matches[0].cells for column in matches):
                raise PyrosetError(f"{self.path}: two columns are called {matches[0].title}")
            found += matches[:1]
        return found

    def cells(self, key: str) -> list[str]:
        """All empty if there is no such column."""
        return next((column.cells for column in self.find([key])), [""] * len(self.lines))


def titles(columns: Iterable[Column]) -> str:
    return listed([column.title for column in columns], 12)


def write_table(path: Path, columns: Mapping[str, Iterable[object]]) -> None:
    with (
        atomic_file(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        rows = [columns, *zip(*columns.values(), strict=True)]
        csv.writer(file).writerows([as_text(str(cell)) for cell in row] for row in rows)


def read_table(path: Path, path_keys: Sequence[str], label_keys: Sequence[str], content: bytes | None = None) -> Table:
    """Titles may lie above the header, which is the first row that best names a column of paths and one of labels.

    `content` is that of a table in an archive.
    """
    if path.name.lower().endswith(_NOT_TEXT):
        raise PyrosetError(f'{path} is a table, but not a CSV; save it as "CSV UTF-8", and give that')
    try:
        text = io.TextIOWrapper(io.BytesIO(path.read_bytes() if content is None else content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise PyrosetError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from None
    except OSError as error:
        raise PyrosetError(f"cannot read {path}: {first_line(error)}") from None
    lines = io.StringIO(text).readlines()
    if path.suffix.lower() == ".jsonl":
        return _from_json_lines(path, lines)
    likeness = {
        (delimiter, number): _header_likeness(line.split(delimiter), path_keys, label_keys)
        for delimiter in ",;\t"
        for number, line in enumerate(lines[:_LINES_BEFORE_HEADER])
    }
    if not any(map(any, likeness.values())):
        raise no_header(path, path_keys[0], label_keys[0])
    delimiter, start = max(likeness, key=likeness.__getitem__)
    (_, header), *rows = _rows(path, [*["\n"] * start, *lines[start:]], delimiter)
    if not rows and not any(likeness[delimiter, start][:-1]):
        raise no_header(path, path_keys[0], label_keys[0])
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise PyrosetError(
                f"{path}, line {line}: more cells than the header has; put quotes around a name with a separator"
            )
    columns = [Column(title, [x[i] if i < len(x) else "" for _, x in rows]) for i, title in enumerate(header)]
    return Table(path, columns, [line for line, _ in rows], text)


def no_header(path: Path, path_key: str, label_key: str) -> PyrosetError:
    return PyrosetError(f"{path} needs a header row with the columns {path_key} and {label_key}")


def _rows(path: Path, lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each with the line that it starts on. A cell may span lines, but must not swallow the rows on them."""
    read = partial(csv.reader, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    reader, start, width = read(lines), 0, 0
    try:
        for row in reader:
            if reader.line_num > start + 1:
                next(read(spanned := lines[start : reader.line_num], strict=True))
                widths = [len(re.split(f"{delimiter}(?! )", x)) for x in spanned if x.strip()]  # prose has spaces
                later = (x for cell in row for line in cell.split("\n")[1:] for x in line.split(delimiter))
                if 0 < width <= min(widths) or any(has_image_suffix(x) and " " not in x.strip() for x in later):
                    raise csv.Error
            if any(cells := [_from_text(cell.strip()) for cell in row]):
                width = width or len(cells)
                yield start + 1, cells
            start = reader.line_num
    except csv.Error as error:
        cause = "a quote opens and is not closed" if reader.line_num > start + 1 else first_line(error)
        raise PyrosetError(f"{path}, line {start + 1}: {cause}") from None


def _from_json_lines(path: Path, lines: list[str]) -> Table:
    rows = dict[int, dict[str, object]]()
    for number, line in enumerate(lines, 1):
        try:
            rows |= {number: {**json.loads(line)}} if line.strip() else {}
        except (ValueError, TypeError):
            raise PyrosetError(f"{path}, line {number}: this is not a JSON object") from None
    keys = dict.fromkeys(key for row in rows.values() for key in row)
    columns = [Column(key, ["" if x.get(key) is None else str(x[key]) for x in rows.values()]) for key in keys]
    return Table(path, columns, list(rows))


def _header_likeness(cells: list[str], path_keys: Sequence[str], label_keys: Sequence[str]) -> tuple[bool, ...]:
    """A title has one cell. A label alone counts least, since a row of data may well say "type" or "class"."""
    cells = [cell.strip(' "\n') for cell in cells]
    keys = [] if any(map(has_image_suffix, cells)) else [column_key(cell) for cell in cells if cell]
    has_path, has_label = (any(key in wanted for key in keys) for wanted in (path_keys, label_keys))
    return has_path and has_label, has_path and len(keys) > 1, has_path, has_label and len(keys) > 1, len(keys) > 1
