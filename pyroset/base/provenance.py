"""Which code made a result: for readers, its versions and commit, and for caches, a hash."""

import hashlib
import platform
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pyroset import __version__

PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("torch", "pyro-ppl", "numpy", "pillow")


@cache
def commit(checkout: Path = PACKAGE.parent) -> str | None:
    """Ends in "-modified" if the code differs from the commit. None for a copy that is not in a git checkout."""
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
    """Outside a checkout, a hash of the source stands in for the commit."""
    code = {"commit": name} if (name := commit()) else {"source": fingerprint(PACKAGE)[:12]}
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"pyroset": __version__} | code | {"python": platform.python_version()} | libraries


@cache
def fingerprint(*folders: Path) -> str:
    """A hash of the Python source in `folders`, and of the versions of the libraries that compute for it."""
    content = hashlib.sha256(repr([version(name) for name in _LIBRARIES]).encode())
    for folder in folders:
        for path in sorted(folder.rglob("*.py")):
            content.update(path.relative_to(folder).as_posix().encode() + b"\0" + path.read_bytes())
    return content.hexdigest()
