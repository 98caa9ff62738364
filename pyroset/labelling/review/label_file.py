"""A run's labels.csv, which is the only record of what was labelled on the page."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from pyroset.base.files import writing_to
from pyroset.data.tables import column_key, write_table
from pyroset.labelling.table import SOURCE_KEYS, read_label_table
from pyroset.runs.run import LABELS_FILE

Row = dict[str, str]
"""Cells by their column's title."""
_OWN_TITLES = dict.fromkeys(SOURCE_KEYS, "source") | {"fingerprint": "fingerprint", "label": "label"}


class Snapshot(NamedTuple):
    version: str
    rows: dict[str, Row]
    """By fingerprint. One that was typed in without a fingerprint has a key that no image has."""


class LabelFile:
    """It is read again whenever it has changed, so a second server or a spreadsheet may write to it too.

    A skipped image has a row with an empty label.
    """

    def __init__(self, folder: Path) -> None:
        self.path, self._last = folder / LABELS_FILE, Snapshot("", {})

    def read(self) -> Snapshot:
        if (version := self._version()) != (last := self._last).version:
            last = self._last = Snapshot(version, self._read_rows() if version else {})
        return last

    def update(self, changes: Mapping[str, Row | None]) -> tuple[Snapshot, Snapshot]:
        """None removes a row. The file before and after, which is on disk by now."""
        with writing_to(self.path), FileLock(self.path.with_name(f".{LABELS_FILE}.lock")):
            before = self.read()
            rows = {key: row for key, row in before.rows.items() if key not in changes}
            rows |= {key: before.rows.get(key, {}) | row for key, row in changes.items() if row is not None}
            titles = dict.fromkeys([*_OWN_TITLES.values(), *(title for row in rows.values() for title in row)])
            write_table(self.path, {title: [row.get(title, "") for row in rows.values()] for title in titles})
            self._last = Snapshot(self._version(), rows)
            return before, self._last

    def _version(self) -> str:
        if not self.path.exists():
            return ""
        status = self.path.stat()
        return f"{status.st_ino}-{status.st_mtime_ns}-{status.st_size}"

    def _read_rows(self) -> dict[str, Row]:
        table = read_label_table(self.path)
        titles = [_OWN_TITLES.get(column_key(column.title), column.title) for column in table.columns]
        rows = (dict(zip(titles, cells, strict=True)) for cells in zip(*(x.cells for x in table.columns), strict=True))
        return {
            row.get("fingerprint", "").lower() or f"line-{n}": row for n, row in zip(table.lines, rows, strict=True)
        }
