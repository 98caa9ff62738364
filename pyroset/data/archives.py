"""The files in a .zip or .tar archive. Nothing is unpacked under its own name, so no name can lead anywhere."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.messages import progress, warn
from pyroset.data.skipped import skip
from pyroset.data.spool import Spool

MAX_BYTES, MAX_FILES = 4 << 30, 1_000_000
SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_DAMAGE = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def read_archive(path: str) -> dict[tuple[str, ...], Callable[[], bytes]]:
    """A function that reads each file, by the parts of its path. A compressed tar cannot be read out of order."""
    spool, files = Spool(), {}
    members = _zip_members(path) if path.lower().endswith(".zip") else _tar_members(path)
    try:
        for name, member in progress(members, "reading"):
            parts = tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))
            with member:
                files[parts] = spool.add(member)
    except UnicodeDecodeError:
        raise PyrosetError(f"the names in {path} are not UTF-8; unpack it, and give the folder") from None
    except _DAMAGE as error:
        raise PyrosetError(f"cannot read {path}: {getattr(error, 'strerror', None) or first_line(error)}") from None
    return files


def _require_within_limits(path: str, n_files: int, n_bytes: int) -> None:
    if n_files > MAX_FILES or n_bytes > MAX_BYTES:
        limit = f"{MAX_BYTES >> 30} GiB" if n_bytes > MAX_BYTES else f"{MAX_FILES:,} files"
        raise PyrosetError(
            f"{path} holds more than the limit of {limit} for an archive; unpack it, and give the folder"
        )


def _zip_members(path: str) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:  # macOS writes UTF-8 without saying so
        members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
        _require_within_limits(path, len(members), sum(member.file_size for member in members))
        if any(member.flag_bits & 1 for member in members):
            raise PyrosetError(f"{path} needs a password; unpack it, and give the folder")
        yield from ((member.filename, archive.open(member)) for member in members)


def _tar_members(path: str) -> Iterator[tuple[str, IO[bytes]]]:
    n_bytes = n_links = 0
    with tarfile.open(path, encoding="utf-8") as archive:
        for n_files, member in enumerate(archive, 1):
            _require_within_limits(path, n_files, n_bytes := n_bytes + member.size)
            if member.isfile() and (file := archive.extractfile(member)):
                yield member.name, file
            elif not member.isdir():
                skip([f"{path}/{member.name}"], "a link in an archive")
                n_links += 1
        # tarfile takes a missing or damaged header for the end. It has read one block of zeros, and a real end has two.
        if archive.fileobj is None or archive.fileobj.read(1 << 20)[: tarfile.BLOCKSIZE] != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it is cut short or damaged")
    if n_links:
        warn(f"left out {n_links:,} links in {path}; to follow them, unpack it and give the folder")
