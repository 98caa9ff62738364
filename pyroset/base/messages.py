"""How library code talks to a person: notes, warnings and progress bars. It never prints."""

import logging
import os
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

from pyroset.base.errors import PyrosetWarning
from pyroset.base.threads import SharedContext

T = TypeVar("T")

BARS_VARIABLE = "PYROSET_PROGRESS_BARS"
_FIRST_NOTE_SECONDS, _SECONDS_BETWEEN_NOTES = 10.0, 60.0

logger = logging.getLogger("pyroset")
_collectors: ContextVar[tuple[list[str], ...]] = ContextVar("collectors", default=())


def note(message: str) -> None:
    logger.info(message)


def warn(message: str) -> None:
    for collected in _collectors.get():
        collected.append(message)
    warnings.warn(message, PyrosetWarning, stacklevel=3)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Keep a copy of each warning, so that it can be saved with the result it is about."""
    collected: list[str] = []
    token = _collectors.set((*_collectors.get(), collected))
    try:
        yield collected
    finally:
        _collectors.reset(token)


def progress(items: Iterable[T], title: str, total: int | None = None) -> Iterable[T]:
    """If notes are switched on, the time left: as a bar on a terminal, and otherwise as a note now and then."""
    if not logger.isEnabledFor(logging.INFO):
        return items
    if sys.stderr is not None and (sys.stderr.isatty() or os.environ.get(BARS_VARIABLE)):
        return tqdm(items, title, total, leave=False, delay=1)
    total = len(items) if isinstance(items, Sized) else total
    return _noting_time_left(items, title, total) if total else items


def _noting_time_left(items: Iterable[T], title: str, total: int) -> Iterator[T]:
    started, next_note = time.monotonic(), _FIRST_NOTE_SECONDS
    for n_done, item in enumerate(items, 1):
        yield item
        if (elapsed := time.monotonic() - started) > next_note and n_done < total:
            left = tqdm.format_interval(elapsed * (total - n_done) / n_done)
            note(f"{title}: {n_done / total:.0%} done, about {left} left")
            next_note = elapsed + _SECONDS_BETWEEN_NOTES


@contextmanager
def _ignoring_libraries() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")  # of damaged EXIF, which does no harm, and sizes we refuse
        warnings.filterwarnings("ignore", "Encountered NaN")  # from Pyro; `require_finite` says it better
        yield


QUIET_LIBRARIES = SharedContext(_ignoring_libraries)
"""One block for all threads, since the filters are process-wide and two that overlapped would leak."""
