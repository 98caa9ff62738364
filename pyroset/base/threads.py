"""Work in threads, and process-wide settings that several may need at once."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from contextvars import copy_context
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def n_threads() -> int:
    """As many as torch computes with, so OMP_NUM_THREADS limits both. Past 16, Python's own lock is the limit."""
    import torch  # not above, so that --help needs none

    return min(torch.get_num_threads(), 16)


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
    """In order. Each thread works up to two items ahead, while the caller works on the results."""
    pool, pending = ThreadPoolExecutor(n_threads(), "pyroset"), deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, function, item))  # the context collects warnings
            if len(pending) > 2 * n_threads():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class SharedContext:
    """The first thread to arrive enters the context, and the last to leave exits it.

    If each thread saved and restored a setting for itself, one would restore it while another still relied on it.
    """

    def __init__(self, make_context: Callable[[], AbstractContextManager[object]]) -> None:
        self._make_context = make_context
        self._lock, self._stack, self._users = threading.Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._stack.enter_context(self._make_context())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stack.close()
