"""What may be replaced: only what pyroset can tell that it wrote, and that nobody has changed.

It tells by a hidden list of SHA-256 digests in the folder that it wrote to. The names in the list are relative, so
it holds for a copy of the folder too. Lines are only ever appended, so several processes may share one.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from pyroset.base.errors import PyrosetError
from pyroset.base.files import atomic_file, hidden_beside, keeping, scratch_folder, unused_path, writing_to
from pyroset.base.layouts import Layout
from pyroset.base.messages import warn

DIGESTS_FILE, EARLIER_FOLDER = ".pyroset-digests", "earlier"


class _Entry(NamedTuple):
    name: str
    digest: str


def _digest(path: Path) -> str:
    """Empty for what is not a file."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _recorded(folder: Path) -> set[_Entry]:
    """A list that is missing or damaged only vouches for less."""
    with suppress(OSError):
        lines = (x.partition(" ") for x in (folder / DIGESTS_FILE).read_text("ascii", "replace").splitlines())
        return {_Entry(unquote(name, errors="surrogateescape"), digest) for digest, _, name in lines}
    return set()


def _record(folder: Path, entries: set[_Entry]) -> None:
    lines = [f"{x.digest} {quote(x.name, errors='surrogateescape')}\n" for x in sorted(entries - _recorded(folder))]
    with (folder / DIGESTS_FILE).open("ab") as file:
        file.write("".join(lines).encode())


def _require_writable_parent(path: Path) -> None:
    parent = next((x for x in path.resolve().parents if x.exists()), path)
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise PyrosetError(f"cannot write {path}: {parent} is not a folder that can be written to")


class NamedFile:
    """A file that the user named. Make this before any work, since it refuses what may not be replaced.

    Only a file that has a `kind` is recorded, and is replaced unasked by a later one of that kind.
    """

    def __init__(self, path: Path, *, force: bool = False, kind: str = "", inputs: Iterable[str | Path] = ()) -> None:
        self.path, self._real, self._kind = path, path.resolve(), kind
        _require_writable_parent(path)
        if path.exists() and not path.is_file():
            raise PyrosetError(f"cannot write {path}: it is not a regular file")
        if path.exists() and any(os.path.exists(x) and path.samefile(x) for x in inputs):
            raise PyrosetError(f"{path} is an input; name another file with --out")
        self._at_start = _digest(path)
        if not force and not self._is_expendable(self._at_start):
            known = f", and is not {kind} as pyroset wrote it" if kind else ""
            raise PyrosetError(f"{path} exists{known}; name another file, or replace it with --force")

    def _entry(self, digest: str) -> _Entry:
        return _Entry(f"{self._kind}/{self._real.name}", digest)

    def _is_expendable(self, digest: str) -> bool:
        return not digest or not self.path.stat().st_size or self._entry(digest) in _recorded(self._real.parent)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """As `atomic_file`. Not even `force` replaces what somebody saved there during the work."""

        def check_again() -> None:
            if (digest := _digest(self.path)) != self._at_start and not self._is_expendable(digest):
                raise PyrosetError(f"{self.path} was changed meanwhile")

        with atomic_file(self.path, check_again) as scratch:
            yield scratch
            written = self._entry(_digest(scratch))
        if self._kind:
            with suppress(OSError):  # the list may be another user's, and then the next time needs --force
                _record(self._real.parent, {written})


def require_free(folder: Path, force: bool, layout: Layout) -> None:
    """Refuse a folder that is neither new, nor empty, nor with `force`, an unchanged one of this layout."""
    _require_writable_parent(folder)
    if not folder.exists() or (folder.is_dir() and all(x.name.startswith(".") for x in folder.iterdir())):
        return
    if not layout.is_in(folder):
        raise PyrosetError(f"{folder} exists and was not written by this command; name a new folder")
    if not force:
        raise PyrosetError(f"{folder} holds an earlier {layout.name}; name a new folder, or replace it with --force")
    require_unchanged(folder, layout)


def require_unchanged(folder: Path, layout: Layout) -> None:
    _vouched_for(folder, _recorded_in(folder, layout) | layout.names_in(folder))


def is_recorded(folder: Path, name: str) -> bool:
    return any(x.name == name for x in _recorded(folder))


def _recorded_in(folder: Path, layout: Layout) -> set[str]:
    return {x.name for x in _recorded(folder) if layout.covers(x.name) and os.path.lexists(folder / x.name)}


def _vouched_for(folder: Path, names: set[str]) -> set[str]:
    """Those that are as recorded. It refuses one that has changed, a link, and another's file in a linked folder."""
    recorded = _recorded(folder)
    found = names & {x.name for x in recorded}
    for name in sorted(names):
        if (path := folder / name).is_symlink() or (name not in found and "/" in name and path.parent.is_symlink()):
            raise PyrosetError(f"{path} leads to {path.resolve()}, which is not pyroset's to replace; remove the link")
        if name in found and _Entry(name, _digest(path)) not in recorded:
            raise PyrosetError(f"{path} has changed since pyroset wrote it; rename or delete it first")
    return found


@contextmanager
def updating(folder: Path, layout: Layout, *, whole: bool = True) -> Iterator[Path]:
    """Yield a scratch folder, whose files become this part of `folder` only if the block finishes."""
    with scratch_folder(place := folder / f"unsaved-{layout.name}") as scratch:
        with writing_to(folder):
            yield scratch
        with keeping(scratch, folder, place):
            _move_in(scratch, folder, layout, whole=whole)


def publish(scratch: Path, folder: Path, layout: Layout, *, force: bool) -> None:
    """Make a finished `scratch_folder` the result in `folder`."""
    with keeping(scratch, folder):
        _record(scratch, _entries(scratch))
        require_free(folder, force, layout)
        if folder.exists():
            _move_in(scratch, folder, layout, whole=True)
        else:
            scratch.rename(folder.resolve())


def _entries(scratch: Path) -> set[_Entry]:
    files = (x for x in scratch.rglob("*") if x.is_file() and x.name != DIGESTS_FILE)
    return {_Entry(x.relative_to(scratch).as_posix(), _digest(x)) for x in files}


def _move_in(scratch: Path, folder: Path, layout: Layout, *, whole: bool) -> None:
    """File by file, so that nothing else in `folder` is touched. With `whole`, the layout's other files go.

    A file that must make way and was never recorded may be an older release's or the user's, so it is set aside.
    """
    entries = _entries(scratch)
    new = sorted((x.name for x in entries), key=lambda name: name == layout.marker)
    old = {name for name in new if os.path.lexists(folder / name)}
    if whole:
        old |= _recorded_in(folder, layout)
        old |= set() if is_recorded(folder, layout.marker) else layout.names_in(folder)
    doubtful = sorted(x for x in old - _vouched_for(folder, old) if _Entry(x, _digest(folder / x)) not in entries)
    for name in doubtful:
        (copy := unused_path(folder / EARLIER_FOLDER / name)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(folder / name, copy)
    # The marker goes first and comes last, so half a result never passes for one, and a second writer finds it gone.
    leaving = [folder / name for name in sorted(old, key=lambda name: name != layout.marker)]
    with _swapping(leaving, {scratch / name: folder / name for name in new}):
        _record(folder, entries)
    for parent in {path.parent for path in leaving} - {folder}:
        with suppress(OSError):
            parent.rmdir()
    if doubtful:
        warn(
            f"pyroset has no record of writing {doubtful[0]}{f' and {len(doubtful) - 1} more' * (len(doubtful) > 1)}, "
            f"so what was replaced is kept in {folder / EARLIER_FOLDER}; delete that if you do not need it"
        )


@contextmanager
def _swapping(leaving: list[Path], arriving: dict[Path, Path]) -> Iterator[None]:
    """However the moves or the block are stopped, every file is put back."""
    hidden = {path: hidden_beside(path, "earlier") for path in leaving}
    try:
        for path, aside in hidden.items():
            path.rename(aside)
        for source, path in arriving.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, path)  # a linked folder may lie on another disk
        yield
    except BaseException:
        for source, path in reversed(arriving.items()):
            if not source.exists():
                shutil.move(path, source)
        for path, aside in reversed(hidden.items()):
            if os.path.lexists(aside):
                aside.replace(path)
        raise
    for aside in hidden.values():
        with suppress(OSError):
            aside.unlink()
