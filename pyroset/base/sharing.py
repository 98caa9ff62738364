"""What is made to be shared names files, but not the folders of this machine that hold them."""

import re
from pathlib import PureWindowsPath
from typing import Any

_OPENERS = r"""\s'"“(\[=:"""  # after which a slash starts a path, and does not continue one
_ROOT = rf"(?<![^{_OPENERS}])(?:[A-Za-z]:[\\/]+|\\\\+|/(?![\s/]))"
_FOLDER = rf"(?:(?![:;] | --)[^\\/\n])+(?<![{_OPENERS}])[\\/]+"  # it may hold spaces, but not the end of a clause
_FOLDERS = re.compile(rf"""{_ROOT}(?:{_FOLDER})+(?=[^\s\\/'")])""")
_ARGUMENT = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


def without_paths(value: Any) -> Any:
    """A text, or JSON data, with each absolute path cut to its last name: .../cat.png."""
    if isinstance(value, dict):
        return {without_paths(key): without_paths(x) for key, x in value.items()}
    if isinstance(value, list):
        return list(map(without_paths, value))
    if not isinstance(value, str):
        return value
    if value.startswith("pyroset "):  # a command, in which a space that is not quoted ends a path
        return _ARGUMENT.sub(lambda argument: without_paths(argument[0]), value)
    return _FOLDERS.sub(".../", value)


def short_names(names: list[str]) -> list[str]:
    """As `without_paths`, but with as many folders as it takes to tell the files apart."""
    parts = {name: PureWindowsPath(name).parts[1:] for name in names if _FOLDERS.match(name)}  # takes either slash
    depth = 1
    while len({x[-depth:] for x in parts.values()}) < len(set(parts.values())):
        depth += 1
    return ["/".join(["...", *parts[name][-depth:]]) if name in parts else name for name in names]
