"""Writes that damage nothing if they fail, and lose nothing that is finished; and the folder for cached work."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path
from typing import Any

import platformdirs

from pyroset.base.errors import PyrosetError, first_line


def cache_folder() -> Path:
    return Path(os.environ.get("PYROSET_CACHE") or platformdirs.user_cache_dir("pyroset"))


def unused_path(path: Path, mark: str = "", *, is_file: bool = False) -> Path:
    """`path`, or the first of path-2, path-3, ... that does not exist. A `mark` joins each name."""
    stem, suffix = (path.stem, path.suffix) if is_file or path.is_file() else (path.name, "")
    names = (path.with_name(f"{stem}{mark}{f'-{n}' * (n > 1)}{suffix}") for n in count(1))
    return next(name for name in names if not os.path.lexists(name))


def hidden_beside(path: Path, purpose: str) -> Path:
    return path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.{purpose}")


class _CannotWrite(PyrosetError):
    """Its cause is an error of the system."""


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """An error of the system inside the block names `path`, and not some scratch file."""
    try:
        yield
    except (OSError, _CannotWrite) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        assert isinstance(cause, OSError)
        raise _CannotWrite(f"cannot write {path}: {cause.strerror or first_line(cause)}") from cause


class _Kept(PyrosetError):
    """It says where finished work lies, which must therefore stay."""


@contextmanager
def keeping(finished: Path, path: Path, place: Path | None = None) -> Iterator[None]:
    """If the block cannot move `finished` to `path`, that goes to `place` or beside `path`, and the error says so."""
    try:
        with writing_to(path):
            yield
    except PyrosetError as error:
        kept = unused_path(place) if place else unused_path(path.resolve(), "-new", is_file=finished.is_file())
        with suppress(OSError):
            finished = Path(shutil.move(finished, kept))
        raise _Kept(f"{error}; the finished work is kept in {finished}") from None


@contextmanager
def _scratch(beside: Path, remove: Callable[[Path], None]) -> Iterator[Path]:
    scratch, is_kept = hidden_beside(beside, "partial"), False
    try:
        yield scratch
    except _Kept:
        is_kept = True
        raise
    finally:
        if not is_kept:
            with suppress(OSError):
                remove(scratch)


@contextmanager
def atomic_file(path: Path, last_check: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Yield a scratch path whose content replaces `path` only if the block finishes, and `last_check` passes."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise PyrosetError(f"cannot write {path}: it is not a regular file")
    is_scratch = any(fnmatchcase(name, ".*.partial") for name in path.parts)  # and so needs none of its own
    with nullcontext(path) if is_scratch else _scratch(path, Path.unlink) as scratch:
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            with scratch.open("r+b") as written:
                os.fsync(written.fileno())
        if not is_scratch:
            with keeping(scratch, path):
                last_check()
                scratch.replace(path)


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """A hidden folder, which is removed after the block unless it has been moved or kept."""
    with _scratch(beside.resolve(), shutil.rmtree) as scratch:
        with writing_to(beside):
            scratch.mkdir(parents=True)
        yield scratch


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise PyrosetError(f"cannot read {path}: {first_line(error)}") from error


def read_versioned(path: Path, kind: str, newest_format: int) -> dict[str, Any]:
    record = read_json(path)
    if not isinstance(record, dict) or not isinstance(found := record.get("format"), int):
        raise PyrosetError(f"{path} is not the record of a pyroset {kind}")
    if found > newest_format:
        raise PyrosetError(f"{path.parent} has the newer format {found}, not {newest_format}; upgrade pyroset")
    return record
