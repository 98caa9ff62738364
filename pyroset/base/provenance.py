"""Which code made a result: for readers, its versions and commit, and for caches, a hash."""

import hashlib
import platform
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pyroset import __version__

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("torch", "pyro-ppl", "numpy", "pillow")


def read_source(folder: Path) -> dict[str, bytes]:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in sorted(folder.rglob("*.py"))}


# Read now: by the time a result is saved, the files may hold other code than this process runs.
_SOURCE = read_source(_PACKAGE)


@cache
def fingerprint(*paths: str) -> str:
    """A hash of the source of these packages or files, or with none, of all of it; and of the libraries' versions."""
    source = {name: text for name, text in _SOURCE.items() if name.startswith(paths or "")}
    return hashlib.sha256(repr((source, [version(name) for name in _LIBRARIES])).encode()).hexdigest()


def commit(checkout: Path) -> str | None:
    """Ends in "-modified" if the code differs from the commit. None for a folder that is not a git checkout."""
    if not (checkout / ".git").exists():
        return None

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(checkout), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        head, changes = git("rev-parse", "--short", "HEAD"), git("status", "--porcelain", "pyroset", "experiments")
    except (OSError, subprocess.CalledProcessError):
        return None
    return f"{head}-modified" if changes else head


def versions() -> dict[str, str]:
    """A hash of the source stands in for the commit outside a checkout, or if the checkout has moved on."""
    name = commit(_PACKAGE.parent) if read_source(_PACKAGE) == _SOURCE else None
    code = {"commit": name} if name else {"source": fingerprint()[:12]}
    libraries = {library: version(library) for library in _LIBRARIES}
    return {"pyroset": __version__} | code | {"python": platform.python_version()} | libraries
