"""Writing a result into reports/, with what is needed to repeat it."""

import hashlib
import os
import platform
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import torch

from pyroset.base.devices import resolve_device
from pyroset.base.files import cache_folder, read_json, write_json, write_text
from pyroset.base.provenance import fingerprint, read_source, versions

REPORTS = Path(__file__).parent.parent / "reports"
# Read as the script starts, so that an edit during a long run cannot claim its results.
_CODE = hashlib.sha256(repr((fingerprint(), read_source(Path(__file__).parent))).encode()).hexdigest()
_VERSIONS = versions()
_steps: set[str] = set()


def hardware(device: str = "cpu") -> str:
    info = Path("/proc/cpuinfo")
    names = (
        [line.partition(":")[2].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    processor = f"{names[0] if names else platform.processor()}, {os.cpu_count()} cores"
    return f"{torch.cuda.get_device_name()}; {processor}" if device == "cuda" else processor


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    titles = list(header)
    lines = [titles, ["---", *["---:"] * (len(titles) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def percent(values: Iterable[float], digits: int = 2) -> str:
    """The mean, and the standard deviation if there are several values."""
    array = 100 * np.array(list(values))
    return f"{array.mean():.{digits}f}" + (f" ± {array.std(ddof=1):.{digits}f}" if len(array) > 1 else "")


def _experiment() -> str:
    return Path(sys.argv[0].removesuffix("__main__.py")).stem


def resumable(name: str, work: Callable[[], Any]) -> Any:
    """A step's result. With --resume, the one that an interrupted run left, if its code, data and hardware match.

    An experiment's settings are all in its code.
    """
    if name in _steps:
        raise ValueError(f"two steps are named {name!r}, so one would resume from the other's result")
    _steps.add(name)
    path = cache_folder() / "experiments" / _experiment() / f"{quote(name, safe='')}.json"
    made_by = {"code": _CODE, "data": os.environ.get("PYROSET_DATA"), "hardware": hardware(resolve_device("auto").type)}
    saved = read_json(path) if "--resume" in sys.argv and path.is_file() else None
    if not isinstance(saved, dict) or saved.get("made_by") != made_by:
        print(name, flush=True)
        write_json(path, {"made_by": made_by, "result": work()})
    return read_json(path)["result"]


def publish(name: str, title: str, sections: list[str], results: Any, device: str = "cpu") -> None:
    """Write reports/NAME.json, and with any `sections`, reports/NAME.md."""
    command = shlex.join(
        ["python", "-m", f"experiments.{_experiment()}", *(x for x in sys.argv[1:] if x != "--resume")]
    )
    made = {"command": command, "hardware": hardware(device), "versions": _VERSIONS}
    libraries = ", ".join(f"{library} {version}" for library, version in _VERSIONS.items())
    footer = (
        f"Made by `{command}` on {made['hardware']}, with {libraries}. Every number is in [{name}.json]({name}.json)."
    )
    write_json(REPORTS / f"{name}.json", made | {"results": results})
    if sections:
        write_text(REPORTS / f"{name}.md", "\n\n".join([f"# {title}", *sections, footer]) + "\n")
    print(f"wrote {name} in reports/")
