"""CSV as spreadsheets save it, and text that stays text when they open it."""

import csv
import io
from pathlib import Path

from pyroset.base.errors import PyrosetError, first_line

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(value: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    return "'" + value if value.lstrip("'").startswith(_FORMULA_STARTS) else value


def _from_text(value: str) -> str:
    return value[1:] if value.startswith("'") and value.lstrip("'").startswith(_FORMULA_STARTS) else value


def read_table(path: Path, keys: tuple[str, ...]) -> list[tuple[int, dict[str, str]]]:
    """Each row that is not empty, with its line number, under lower-case column names.

    The header is the first row that has one of `keys`, and that column is returned as `keys[0]`.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
            for cells in reader:
                header = [cell.strip().casefold() for cell in cells]
                if key := next((key for key in keys if key in header), None):
                    header[header.index(key)] = keys[0]
                    rows = [(reader.line_num, [_from_text(cell.strip()) for cell in row]) for row in reader]
                    return [(line, _named(header, row, f"{path}, line {line}")) for line, row in rows if any(row)]
    except UnicodeDecodeError:
        raise PyrosetError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from None
    except (OSError, csv.Error) as error:
        raise PyrosetError(f"cannot read {path}: {first_line(error)}") from None
    raise PyrosetError(f"{path} needs a header row with the columns {keys[0]} and label")


def _named(header: list[str], row: list[str], where: str) -> dict[str, str]:
    if any(row[len(header) :]):
        raise PyrosetError(f"{where}: more cells than the header has; put quotes around a name with a separator")
    if header.count("label") > 1:
        raise PyrosetError(f"{where}: two columns are called label")
    return dict(zip(header, row + [""] * len(header), strict=False))
