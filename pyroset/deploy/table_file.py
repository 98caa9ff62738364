"""The rows of a batch prediction as a file: CSV, TSV, JSON or JSON Lines, as its name says."""

import csv
import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, count, islice
from pathlib import Path
from typing import TextIO

from pyroset.base import layouts
from pyroset.base.errors import PyrosetError
from pyroset.base.ownership import NamedFile
from pyroset.data.decoding import has_image_suffix
from pyroset.data.globs import expand
from pyroset.data.samples import Samples
from pyroset.data.tables import as_text
from pyroset.deploy.batch import COLUMNS, Row

Writer = Callable[[TextIO, Iterable[Row]], None]
_OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".parquet", ".feather", ".npy", ".npz", ".h5", ".pkl", ".safetensors"}
_OTHER_FORMATS |= {".html", ".xml", ".yaml", ".yml", ".pdf", ".db", ".sqlite", ".gz", ".bz2", ".xz", ".zip"}


def write_csv(file: TextIO, rows: Iterable[Row], delimiter: str = ",", columns: Sequence[str] = COLUMNS) -> None:
    """`columns` are the header if there is no row."""
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    first = list(islice(rows := iter(rows), 1))
    writer.writerow(first[0] if first else columns)
    writer.writerows(map(_as_cell, row.values()) for row in chain(first, rows))


def _as_cell(value: str | float | list[str] | None) -> str:
    """A list is written as JSON, since a class name may hold any separator."""
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, int):
        return json.dumps(value)
    return f"{value:.6g}" if isinstance(value, float) else as_text(value or "")


def _write_json_lines(file: TextIO, rows: Iterable[Row]) -> None:
    file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def _write_json(file: TextIO, rows: Iterable[Row]) -> None:
    """An array, a row to a line, so that it need not be held whole."""
    file.write("[")
    for index, row in enumerate(rows):
        file.write((",\n" if index else "") + json.dumps(row, ensure_ascii=False))
    file.write("]\n")


def writer_for(path: Path, columns: Sequence[str] = COLUMNS) -> Writer:
    as_json = {".json": _write_json, ".jsonl": _write_json_lines, ".ndjson": _write_json_lines}
    delimiter = "\t" if (suffix := path.suffix.lower()) == ".tsv" else ","
    return as_json.get(suffix) or partial(write_csv, delimiter=delimiter, columns=columns)


def table_beside(path: Path, force: bool, run: Path, inputs: Sequence[str], images: Samples) -> NamedFile:
    """It never replaces a file of the `run`, or one that the `images` were read from."""
    if path.suffix.lower() in _OTHER_FORMATS or has_image_suffix(path.name):
        raise PyrosetError(f"cannot write a {path.suffix} file; end --out in .csv, .tsv, .json or .jsonl")
    given = [str(run), *(str(run / x) for x in layouts.RUN.names_in(run)), *inputs]
    kept = chain(given, (x for pattern in inputs for x in expand(pattern)), images.names() if force else ())
    return NamedFile(path, force=force, kind="a table of predictions", inputs=kept)


def write_rows(table: NamedFile, rows: Iterable[Row], write: Writer | None = None) -> int:
    """How many. A byte of a name that is not UTF-8 is written as an escape, \\udce9, which our tables read back."""
    counter = count()
    with table.writing() as scratch, scratch.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        (write or writer_for(table.path))(file, (row for row, _ in zip(rows, counter, strict=False)))
    return next(counter)
