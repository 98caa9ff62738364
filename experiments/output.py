"""Writing a result into reports/, with what is needed to repeat it."""

import os
import platform
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyroset.base.files import cache_folder, read_json, write_json, write_text
from pyroset.training.fitting import versions

REPORTS = Path(__file__).parent.parent / "reports"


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


def resumable(name: str, work: Callable[[], Any]) -> Any:
    """A step's result. With --resume on the command line, the one that an interrupted run left, if any."""
    path = cache_folder() / "experiments" / f"{name}.json"
    if "--resume" not in sys.argv or not path.is_file():
        print(name, flush=True)
        write_json(path, work())
    return read_json(path)


def publish(name: str, title: str, sections: Iterable[str], results: Any, device: str = "cpu") -> None:
    """Write reports/NAME.md and reports/NAME.json."""
    module = Path(sys.argv[0]).stem
    command = shlex.join(["python", "-m", f"experiments.{module}", *(x for x in sys.argv[1:] if x != "--resume")])
    made = {"command": command, "hardware": hardware(device), "versions": versions()}
    libraries = ", ".join(f"{library} {version}" for library, version in versions().items())
    footer = (
        f"Made by `{command}` on {made['hardware']}, with {libraries}. Every number is in [{name}.json]({name}.json)."
    )
    write_json(REPORTS / f"{name}.json", made | {"results": results})
    write_text(REPORTS / f"{name}.md", "\n\n".join([f"# {title}", *sections, footer]) + "\n")
    print(f"wrote reports/{name}.md")
