"""A record of every file that reading leaves out, and why, for `inspect` to show."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_record: ContextVar[dict[str, str] | None] = ContextVar("skipped", default=None)


def skip(names: Iterable[str], reason: str) -> None:
    """Only records. The caller warns too, if the files may matter."""
    if (record := _record.get()) is not None:
        record.update(dict.fromkeys(names, reason))


@contextmanager
def collect_skipped() -> Iterator[dict[str, str]]:
    """Each reason, by the file's name."""
    token = _record.set(record := dict[str, str]())
    try:
        yield record
    finally:
        _record.reset(token)
