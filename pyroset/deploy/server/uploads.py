"""From a request to its files' names and contents, within the limits. A name is only ever text."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

import numpy as np
from fastapi import HTTPException, Request
from python_multipart.exceptions import FormParserError
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from pyroset.base.errors import PyrosetError
from pyroset.data.boxes.crops import as_boxes
from pyroset.deploy.server.limits import BODIES_HELD, SECONDS_TO_SEND, Limits

_MAX_FIELDS = 8


class Upload(NamedTuple):
    files: list[tuple[str, bytes]]
    fields: dict[str, str]
    """A form's parts that are text."""
    take: Callable[[int, int], None]
    """Claims room for so many more images and bytes."""


def boxes_of(upload: Upload, text: str | None, limit: int) -> list[np.ndarray] | None:
    """[n, 4] for each file. Every box takes a place in the queue, whose length is the `limit`."""
    if text is None:
        return None
    try:
        given = json.loads(text)
        is_one_list = len(upload.files) == 1 and (not given or (np.ndim(given[0]) == 1 and len(given[0]) > 0))
        boxes = [as_boxes(x) for x in ([given] if is_one_list else list(given))]
    except (ValueError, TypeError, LookupError, RecursionError):
        raise PyrosetError("boxes must be JSON: for each file, a list of [left, top, right, bottom]") from None
    if len(boxes) != len(upload.files):
        raise PyrosetError(f"boxes needs a list for each of the {len(upload.files)} files; it has {len(boxes):,}")
    if (count := sum(map(len, boxes))) > limit:
        raise HTTPException(413, f"a request may hold {limit:,} boxes at most")
    upload.take(max(count - len(boxes), 0), 0)
    return boxes


class _FormParser(MultiPartParser):
    """Starlette's passes over a last file that is cut short, in silence."""

    has_ended = False

    def on_end(self) -> None:
        self.has_ended = True


class Intake:
    """Counts what the requests in progress hold. Only the event loop's thread may use it."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self.n_images, self._n_bytes = limits, 0, 0

    @asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[Upload]:
        """The request keeps its place in the queue until the block ends."""
        held = {"images": 0, "bytes": 0}

        def take(n_images: int, n_bytes: int) -> None:
            self._require_small(held["bytes"] + n_bytes)
            limits = self._limits
            if self.n_images + n_images > limits.queue or self._n_bytes + n_bytes > BODIES_HELD * limits.body_bytes:
                raise HTTPException(503, "the queue is full; try again", {"Retry-After": "1"})
            self.n_images, self._n_bytes = self.n_images + n_images, self._n_bytes + n_bytes
            held.update(images=held["images"] + n_images, bytes=held["bytes"] + n_bytes)

        try:
            self._require_small(int(request.headers.get("content-length", 0)))
            take(1, 0)
            upload = await self._read(request, take)
            take(len(upload.files) - 1, 0)
            yield upload
        finally:
            self.n_images, self._n_bytes = self.n_images - held["images"], self._n_bytes - held["bytes"]

    def _require_small(self, n_bytes: int) -> None:
        if n_bytes > self._limits.body_bytes:
            raise HTTPException(413, f"the body is larger than the limit of {self._limits.body_mb} MB")

    async def _read(self, request: Request, take: Callable[[int, int], None]) -> Upload:
        async def chunks() -> AsyncGenerator[bytes, None]:
            async for chunk in request.stream():
                take(0, len(chunk))
                yield chunk

        try:
            async with asyncio.timeout(SECONDS_TO_SEND):
                if request.headers.get("content-type", "").lower().startswith("multipart/"):
                    return await self._read_form(request, chunks(), take)
                if not (body := b"".join([chunk async for chunk in chunks()])):
                    raise HTTPException(400, "the body is empty; send an image, or several as multipart files")
                return Upload([("body", body)], {}, take)
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"the body did not arrive within {SECONDS_TO_SEND} seconds") from None

    async def _read_form(
        self, request: Request, chunks: AsyncGenerator[bytes, None], take: Callable[[int, int], None]
    ) -> Upload:
        parser = _FormParser(request.headers, chunks, max_files=self._limits.files, max_fields=_MAX_FIELDS)
        parser.spool_max_size = self._limits.body_bytes  # so that nothing is written to disk
        try:
            parts = (form := await parser.parse()).multi_items()
        except (MultiPartException, FormParserError) as error:  # older releases of Starlette let the latter through
            if (cause := str(error)).startswith("Too many files"):
                raise HTTPException(413, f"a request may hold {self._limits.files} files at most") from None
            raise HTTPException(400, f"the multipart body is malformed: {cause}") from None
        files = [(x.filename or key, await x.read()) for key, x in parts if not isinstance(x, str)]
        await form.close()
        if not parser.has_ended:
            raise HTTPException(400, "the multipart body is cut short")
        if not files:
            raise HTTPException(400, "the form holds no file; each part needs a filename, as curl -F file=@a.jpg gives")
        return Upload(files, {key: x for key, x in parts if isinstance(x, str)}, take)
