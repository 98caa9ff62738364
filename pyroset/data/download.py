"""Fetch a file from the first mirror whose copy has the right checksum."""

import hashlib
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path

from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import atomic_file
from pyroset.base.messages import note, progress

_TIMEOUT_S, _BLOCK, _MAX_BLOCKS = 20, 1 << 18, 400  # 100 MB: ten times the largest file


def download(urls: Sequence[str], md5: str, target: Path) -> None:
    causes = []
    for url in urls:
        note(f"downloading {url}")
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as response:
                blocks = zip(range(_MAX_BLOCKS), iter(lambda: response.read(_BLOCK), b""), strict=False)
                content = b"".join(block for _, block in progress(blocks, target.name))
        except (OSError, HTTPException) as error:
            causes.append(first_line(error))
            continue
        if hashlib.md5(content, usedforsecurity=False).hexdigest() == md5:
            with atomic_file(target) as scratch:
                scratch.write_bytes(content)
            return
        causes.append("wrong checksum")
    raise PyrosetError(f"cannot download {target.name} ({'; '.join(dict.fromkeys(causes))})")
