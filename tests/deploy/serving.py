"""Serving an app on loopback, from a thread of the test's own process."""

import threading
import time
from contextlib import contextmanager

import uvicorn

from pyroset.deploy.server import listening


@contextmanager
def in_thread(app):
    """The port."""
    server = uvicorn.Server(uvicorn.Config(listening.lingering(app), lifespan="off", ws="none", log_config=None))
    listener = listening.listen("127.0.0.1", 0)
    (thread := threading.Thread(target=server.run, args=([listener],))).start()
    try:
        yield listener.getsockname()[1]
    finally:
        server.should_exit = True
        thread.join()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
