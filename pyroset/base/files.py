"""Writes that either finish or leave nothing behind, and the folder for cached work."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import platformdirs

from pyroset.base.errors import PyrosetError, first_line


def cache_folder() -> Path:
    return Path(os.environ.get("PYROSET_CACHE") or platformdirs.user_cache_dir("pyroset"))


def unused_path(path: Path) -> Path:
    """`path`, or the first of path-2, path-3, ... that does not exist."""
    stem, suffix = (path.stem, path.suffix) if path.suffix in (".csv", ".png") else (path.name, "")
    names = (path if n == 1 else path.with_name(f"{stem}-{n}{suffix}") for n in count(1))
    return next(name for name in names if not name.exists())


def _hidden_beside(path: Path, purpose: str) -> Path:
    return path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.{purpose}")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path whose content replaces `path` only if the block finishes."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise PyrosetError(f"cannot write {path}: it is not a regular file")
    scratch = _hidden_beside(path, "partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("r+b") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise PyrosetError(f"cannot write {path}: {error.strerror or first_line(error)}") from error


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """An error of the system inside the block names `path`, and not some scratch file."""
    try:
        yield
    except (OSError, PyrosetError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if not isinstance(cause, OSError):
            raise
        raise PyrosetError(f"cannot write {path}: {cause.strerror or first_line(cause)}") from error


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """A hidden folder, which is removed after the block unless `move_into_place` has taken it."""
    scratch = _hidden_beside(beside.resolve(), "partial")
    try:
        scratch.mkdir(parents=True)
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def move_into_place(scratch: Path, path: Path, *, replace: bool) -> None:
    """However this is stopped, `path` is afterwards the earlier folder or the new one."""
    path = path.resolve()
    earlier = _hidden_beside(path, "earlier")
    try:
        if replace and path.exists():
            path.rename(earlier)
        scratch.rename(path)
    finally:
        if not scratch.exists():
            shutil.rmtree(earlier, ignore_errors=True)
        elif earlier.exists() and not path.exists():
            earlier.rename(path)


@contextmanager
def atomic_folder(path: Path, *, replace: bool) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` only if the block finishes."""
    with writing_to(path), scratch_folder(path) as scratch:
        yield scratch
        move_into_place(scratch, path, replace=replace)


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
