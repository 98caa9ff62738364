"""Work spread over a Dask cluster, with results in order. Workers must see the same files as the client."""

import logging
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar
from unittest.mock import patch

from pyroset.base.errors import PyrosetError, PyrosetWarning, first_line
from pyroset.base.messages import collect_warnings, warn

T = TypeVar("T")
R = TypeVar("R")
_CONNECT_S, _WAIT_FOR_WORKER_S = 10, 300


@contextmanager
def connect(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    """A client of `scheduler`, or of `workers` new local processes; None for neither."""
    if workers is None and scheduler is None:
        yield None
        return
    try:
        import dask
        from dask.system import CPU_COUNT
        from distributed import Client, LocalCluster
        from distributed.utils import silence_logging_cmgr
    except ImportError:
        raise PyrosetError('workers need Dask; install the extra with pip install ".[cluster]"') from None
    with ExitStack() as stack:
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))  # Dask logs a traceback for what we say in a line
        if workers is not None:
            stack.enter_context(patch.dict(os.environ))  # Dask sets its workers' variables in this process
            keys = (f"distributed.nanny.pre-spawn-environ.{name}_NUM_THREADS" for name in ("OMP", "MKL"))
            stack.enter_context(dask.config.set(dict.fromkeys(keys, max(1, CPU_COUNT // workers))))
            options = {"threads_per_worker": 1, "memory_limit": None, "silence_logs": logging.CRITICAL}
            # With no dashboard, Dask still opens an HTTP port; this keeps it on loopback and off a fixed number.
            web = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
            local = LocalCluster(n_workers=workers, host="127.0.0.1", processes=True, scheduler_kwargs=web, **options)
            scheduler = stack.enter_context(local).scheduler_address
        try:
            client = stack.enter_context(Client(scheduler, timeout=_CONNECT_S, set_as_default=False))
            client.wait_for_workers(1, _WAIT_FOR_WORKER_S)
        except (OSError, ValueError) as error:
            raise PyrosetError(f"cannot use the Dask scheduler at {scheduler}: {first_line(error)}") from None
        yield client


def worker_number() -> int | None:
    """Within a task: the number of its worker, if the worker has one, as those of a local cluster do."""
    from distributed import get_worker

    name = get_worker().name
    return name if isinstance(name, int) else None


def ordered_map(client: Any, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, a few tasks a worker ahead of the consumer. Dask runs again whatever a lost worker held."""
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(client.submit(_with_warnings, function, item, pure=False))
            while len(pending) > 3 * max(1, len(client.nthreads())):
                yield _warn_again(*pending.popleft().result())
        while pending:
            yield _warn_again(*pending.popleft().result())
    except KilledWorker as error:
        raise PyrosetError("one task killed every worker that tried it; they may be short of memory") from error
    except Exception as error:  # a client that has lost its scheduler raises all sorts
        if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
            raise
        raise PyrosetError("lost the Dask scheduler; run the command again once it is back") from error


def _with_warnings(function: Callable[[T], R], item: T) -> tuple[R, list[str]]:
    """Nobody reads a worker's log, so its warnings travel back with its result."""
    with warnings.catch_warnings(action="ignore", category=PyrosetWarning), collect_warnings() as messages:
        return function(item), messages


def _warn_again(result: R, messages: list[str]) -> R:
    for message in messages:
        warn(message)
    return result
