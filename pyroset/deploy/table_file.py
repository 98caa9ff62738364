"""The rows of a batch prediction as CSV or JSON Lines."""

import csv
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from pyroset.base.errors import PyrosetError
from pyroset.base.files import atomic_file
from pyroset.data.tables import as_text
from pyroset.deploy.batch import COLUMNS, Row


def require_replaceable(path: Path, inputs: Iterable[str]) -> None:
    if path.is_file():
        is_input = any(os.path.exists(source) and path.samefile(source) for source in inputs)
        if is_input or path.suffix.lower() not in (".csv", ".jsonl", ".txt", ""):
            raise PyrosetError(f"{path} is an input, or not a table of predictions; name another file with --out")


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    with (
        atomic_file(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        if path.suffix.lower() == ".jsonl":
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        else:
            write_csv(file, rows)


def write_csv(file: TextIO, rows: Iterable[Row]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(COLUMNS)
    for row in rows:
        writer.writerow(f"{x:.6g}" if isinstance(x, float) else as_text(x or "") for x in row.values())
