"""The paper's benchmark: MNIST as known, notMNIST as negatives, Fashion-MNIST as never-seen unknowns."""

import hashlib
import io
import tarfile
import urllib.request
import zlib
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path

import numpy as np
from PIL import Image

from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import atomic_file
from pyroset.base.messages import note, progress
from pyroset.data.dataset import dataset
from pyroset.data.reading import Reading
from pyroset.data.rows import Array
from pyroset.data.samples import Samples
from pyroset.data.stacks import read_array_file

_ABOUT = (
    "The paper's benchmark: MNIST digits (LeCun, Cortes and Burges) as known, notMNIST letters (Bulatov) as "
    "negatives, and Fashion-MNIST (Xiao, Rasul and Vollgraf) as unknowns that training never sees."
)
LIKE_NEGATIVES = "notMNIST"
TRAIN, LABELLED, UNLABELLED = 55_000, 4_000, 10_000
_NOTMNIST = "notmnist/notMNIST_small.tar.gz"
_EXTRAS = {"KMNIST": ("kmnist/test.npz", "Clanuwat et al."), "Omniglot": ("omniglot/test.npz", "Lake et al.")}
_TIMEOUT_S, _BLOCK, _MAX_BLOCKS = 20, 1 << 18, 400  # 100 MB: ten times the largest file


def mirrors() -> dict[str, tuple[list[str], str]]:
    """Each file's addresses and MD5."""
    from torchvision.datasets import MNIST, FashionMNIST

    files = {
        f"{folder}/{name}": ([mirror + name for mirror in source.mirrors], md5)
        for folder, source in (("mnist", MNIST), ("fashion-mnist", FashionMNIST))
        for name, md5 in source.resources
    }
    hosts = ("https://commondatastorage.googleapis.com/books1000", "http://yaroslavvb.com/upload/notMNIST")
    return files | {
        _NOTMNIST: ([f"{host}/notMNIST_small.tar.gz" for host in hosts], "c9890a473a9769fda4bdf314aaf500dd")
    }


def fetch_missing(folder: Path) -> None:
    halves = ("mnist/train", "mnist/t10k", "fashion-mnist/t10k")
    needed = [f"{half}-{kind}-ubyte.gz" for half in halves for kind in ("images-idx3", "labels-idx1")]
    missing = [name for name in (*needed, _NOTMNIST) if not (folder / name).is_file()]
    for index, name in enumerate(missing):
        try:
            download(*mirrors()[name], folder / name)
        except PyrosetError as error:
            raise PyrosetError(
                f"{error}; put {', '.join(missing[index:])} under {folder}, or set PYROSET_DATA to a folder with them"
            ) from None


def about(folder: Path) -> str:
    return _ABOUT + "".join(
        f" So is {name} ({by})." for name, (file, by) in _EXTRAS.items() if (folder / file).is_file()
    )


def load_mnist(folder: Path) -> Samples:
    fetch_missing(folder)
    digits = _read(folder / "mnist/train-images-idx3-ubyte.gz", 60_000)
    letters = read_notmnist(folder / _NOTMNIST)
    unknown_tests = {"Fashion-MNIST": _read(folder / "fashion-mnist/t10k-images-idx3-ubyte.gz", 10_000)}
    unknown_tests |= {name: _read(folder / file) for name, (file, _) in _EXTRAS.items() if (folder / file).is_file()}
    return dataset(
        train=digits[:TRAIN],
        val=digits[TRAIN:],
        test=_read(folder / "mnist/t10k-images-idx3-ubyte.gz", 10_000),
        negatives=letters[:LABELLED],
        unlabeled=letters[LABELLED : LABELLED + UNLABELLED],
        unknown_tests=unknown_tests | {LIKE_NEGATIVES: letters[LABELLED + UNLABELLED :]},
    )


def _read(path: Path, count: int | None = None) -> Samples:
    images = read_array_file(path, Reading())
    if count not in (None, len(images)):
        raise PyrosetError(f"{path} holds {len(images):,} images, not {count:,}; delete it to download it again")
    return images


def read_notmnist(path: Path) -> Samples:
    """The distinct glyphs, in one fixed random order whatever the archive's own."""
    glyphs, empty = [], 0
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.name.endswith(".png") and (file := archive.extractfile(member)):
                    empty += not member.size
                    glyphs += [Image.open(io.BytesIO(file.read()), formats=["PNG"]).tobytes()] if member.size else []
        distinct = np.frombuffer(b"".join(sorted(set(glyphs))), np.uint8).reshape(len(set(glyphs)), 28, 28)
    except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error) as error:
        raise PyrosetError(f"cannot read {path}: {first_line(error)}; delete it to download it again") from None
    if len(distinct) <= LABELLED + UNLABELLED:
        raise PyrosetError(f"{path} holds only {len(distinct):,} distinct glyphs; delete it to download it again")
    note(f"notMNIST: skipped {empty} empty files and {len(glyphs) - len(distinct)} duplicates")
    return Samples.of(Array(distinct[np.random.RandomState(0).permutation(len(distinct))], "notMNIST"))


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
