"""`pyroset fit --from` in a process of its own, which can be stopped, and whose failure leaves the page working."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyroset.base.errors import first_line
from pyroset.base.files import unused_path
from pyroset.base.messages import BARS_VARIABLE

_BAR, _CURSOR_MOVE = re.compile(r"(.+?): +(\d+)%\|"), re.compile(r"\x1b\[A")
_LINES_SHOWN = 30


def folder_after(run: Path) -> Path:
    """runs/first, then runs/first-refit, runs/first-refit-2 and so on."""
    return unused_path(run.with_name(re.sub(r"-refit(-\d+)?$", "", run.name) + "-refit"))


class Refit:
    def __init__(self, run: Path, labels: Path, options: list[str], on_end: Callable[[Path | None], None]) -> None:
        """`on_end` is given the new run's folder, or None if there is none. The refit is running until it returns."""
        self._out, self._on_end, self._started = folder_after(run.resolve()), on_end, time.monotonic()
        self._state, self._step, self._lines = "running", "starting", list[str]()
        self._percent: int | None = None
        self._was_stopped = False
        arguments = ["fit", "--from", str(run), "--labels", str(labels), "--out", str(self._out), *options]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "pyroset", *arguments],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {BARS_VARIABLE: "1"},
        )
        self._thread = threading.Thread(target=self._follow)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._state == "running"

    def status(self) -> dict[str, Any]:
        """`state` is "running", "done", "stopped" or "failed". After a failure, `step` is its cause."""
        progress = {"step": self._step, "percent": self._percent, "lines": self._lines[-_LINES_SHOWN:]}
        return {"state": self._state, "seconds": round(time.monotonic() - self._started)} | progress

    def stop(self) -> None:
        self._was_stopped = True
        self._process.terminate()
        self._thread.join()

    def _follow(self) -> None:
        with self._process as process:
            assert process.stderr
            for line in filter(None, (_CURSOR_MOVE.sub("", x).strip() for x in process.stderr)):
                if bar := _BAR.match(line):
                    self._step, self._percent = bar[1], int(bar[2])
                else:
                    self._step, self._percent = line.removeprefix("Error: "), None
                    self._lines.append(line)
        if process.returncode < 0:
            self._step = f"the refit was ended by signal {-process.returncode}; 9 may mean that memory ran out"
        try:
            self._on_end(self._out if process.returncode == 0 else None)
        except Exception as error:  # or the page would wait for ever
            self._step, self._state = first_line(error), "failed"
        else:
            self._state = "done" if process.returncode == 0 else "stopped" if self._was_stopped else "failed"
