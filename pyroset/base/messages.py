"""How library code talks to a person: notes, warnings and progress bars. It never prints."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

from pyroset.base.errors import PyrosetWarning
from pyroset.base.threads import SharedContext

T = TypeVar("T")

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
    """A bar on standard error once the work has taken a second, if notes are switched on."""
    if not logger.isEnabledFor(logging.INFO):
        return items
    return tqdm(items, title, total, leave=False, delay=1, disable=None)


@contextmanager
def _ignoring_libraries() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")  # of damaged EXIF, which does no harm, and sizes we refuse
        warnings.filterwarnings("ignore", "Encountered NaN")  # from Pyro; `require_finite` says it better
        yield


QUIET_LIBRARIES = SharedContext(_ignoring_libraries)
"""One block for all threads, since the filters are process-wide and two that overlapped would leak."""
