"""What fitting and predicting on photos cost, in plain float32 passes of the chosen encoder over the same images."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import numpy as np
import torch
from PIL import Image

import pyroset
from experiments import photos
from experiments.encoders import ENCODERS
from experiments.output import publish, table
from pyroset.encoders.catalogue import DINOV2

T = TypeVar("T")
N_PHOTOS, N_LARGE, N_PER_ENCODER, N_MANY = 1000, 200, 100, 5000
N_PREDICTED = 300
SMALL, LARGE = (500, 375), (4000, 3000)
UNIT_BATCH_SIZES, N_ROUNDS = (4, 8, 32), 3


def timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


@contextmanager
def empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, PYROSET_CACHE=folder):
        yield


def write_photos(folder: Path, count: int, size: tuple[int, int], start: int = 0) -> tuple[list[Path], list[str]]:
    """Coffee leaves as JPEGs of this size, flipped to make more. A camera's grain makes them as slow to decode."""
    by_class = photos.coffee_leaves().items()
    leaves = sorted((rank, path, name) for name, paths in by_class for rank, path in enumerate(paths))
    random, files, labels = np.random.default_rng(0), [], []
    grain = random.normal(0, 4, (size[1], size[0], 1)).astype(np.int16)
    for number in range(start, start + count):
        turn, position = divmod(number, len(leaves))
        _, path, label = leaves[position]
        pixels = np.asarray(Image.open(path).resize(size, Image.Resampling.BICUBIC))
        pixels = pixels[:: -1 if turn & 1 else 1, :: -1 if turn & 2 else 1]
        (folder / label).mkdir(parents=True, exist_ok=True)
        files.append(folder / label / f"{number}.jpg")
        Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(files[-1], quality=92)
        labels.append(label)
    return files, labels


@torch.inference_mode()
def plain_pass(files: list[Path], name: str) -> float:
    """Seconds in the network alone, at its best batch size: decoding and resizing are not counted."""
    import transformers

    network = transformers.AutoModel.from_pretrained(name.removeprefix("hf:")).eval()
    network = getattr(network, "vision_model", network)
    pixels = np.stack([np.asarray(Image.open(file).resize((224, 224))) for file in files])
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2)

    def seconds(batch_size: int, count: int) -> float:
        return sum(timed(partial(network, batch.contiguous() / 255))[1] for batch in images[:count].split(batch_size))

    seconds(4, 8)
    return seconds(min(UNIT_BATCH_SIZES, key=lambda size: seconds(size, 64)), len(files))


def fit(files: list[Path], labels: list[str], encoder: str = "auto") -> tuple[pyroset.OpenSetClassifier, float]:
    with empty_cache():
        return timed(partial(pyroset.fit, files, labels, encoder=encoder, device="cpu"))


def against_the_plain_pass(folder: Path, margin: float) -> dict[str, Any]:
    """The trial runs, and its `margin` makes sure which network wins, so that both outcomes are timed."""
    files, labels = write_photos(folder, N_PHOTOS, SMALL)
    new, _ = write_photos(folder, N_PREDICTED, SMALL, start=N_PHOTOS)
    with mock.patch.multiple("pyroset.training.choosing", _MARGIN=margin, _GOOD_ENOUGH=2):
        model, fit_seconds = fit(files, labels)
    before = plain_pass(new, model.encoder.name)
    predict_seconds = timed(partial(model.predict, new))[1]
    unit = (before + plain_pass(new, model.encoder.name)) / 2 / N_PREDICTED
    return {"unit": unit, "fit": fit_seconds / N_PHOTOS / unit, "predict": predict_seconds / N_PREDICTED / unit}


def large_against_small(folder: Path) -> dict[str, Any]:
    """`predict` takes turns, and its median counts, since the machine's speed drifts."""
    results, jobs = {}, {}
    for name, size in (("small", SMALL), ("large", LARGE)):
        files, labels = write_photos(folder / name, N_LARGE, size)
        model, fit_seconds = fit(files, labels, DINOV2)
        results[name] = {"fit": fit_seconds, "megabytes": float(np.mean([file.stat().st_size for file in files]) / 1e6)}
        jobs[name] = partial(model.predict, files)
    rounds = [{name: timed(job)[1] for name, job in jobs.items()} for _ in range(N_ROUNDS)]
    return {name: x | {"predict": float(np.median([times[name] for times in rounds]))} for name, x in results.items()}


def each_encoder(folder: Path) -> dict[str, dict[str, float]]:
    """Milliseconds an image to predict, and the model file's megabytes."""
    (files, labels), results = write_photos(folder, N_PER_ENCODER, SMALL), {}
    for title, settings in ENCODERS.items():
        options = {"encoder.size": settings.size}
        with empty_cache():  # or `predict` would find the features of `fit`
            model = pyroset.fit(files, labels, encoder=settings.name, options=options, device="cpu")
        model.save(path := folder / "model.safetensors")
        seconds = min(timed(partial(model.predict, files))[1] for _ in range(2))
        results[title] = {"milliseconds": 1000 * seconds / len(files), "megabytes": path.stat().st_size / 1e6}
    return results


def peak_gigabytes(*arguments: object) -> float:
    """Of a whole command. A child's peak starts at its parent's size, so a small process stands between."""
    command = [sys.executable, "-m", "pyroset", *map(str, arguments), "--device", "cpu"]
    script = f"import resource as r, subprocess as s; s.run({command}, stdout=s.DEVNULL, check=True); print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    with empty_cache():
        return (
            int(subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True).stdout) * 1024 / 1e9
        )


def main() -> None:
    warnings.simplefilter("ignore", pyroset.PyrosetWarning)
    with tempfile.TemporaryDirectory() as folder:
        write_photos(many := Path(folder, "many"), N_MANY, SMALL)
        memory = peak_gigabytes("fit", many, "--out", Path(folder, "run"))
        plain = {name: against_the_plain_pass(Path(folder, name), x) for name, x in (("DINOv2", 1), ("SigLIP", -1))}
        sizes = large_against_small(Path(folder, "sizes"))
        encoders = each_encoder(Path(folder, "encoders"))
    small, large = sizes["small"], sizes["large"]
    sections = [
        f"Default settings, on the CPU, with {torch.get_num_threads()} threads. The photos are coffee leaves, saved as JPEGs with "
        "added grain. Each fit has an empty cache, and the weights are on disk. A figure is measured once unless it says otherwise.",
        f"## {N_PHOTOS} photos of {SMALL[0]}×{SMALL[1]} pixels",
        "The unit is one float32 pass of transformers' network at 224×224, at its best batch size, without decoding the images. "
        f"It is timed on {N_PREDICTED} other photos, before and after `predict` makes 100 draws of both heads on those. pyroset's times "
        "include decoding, and `fit` the trial of `auto`, which is made to end each way in turn. "
        "Where the processor has bfloat16, `fit` encodes its training images in it, and may take less than one unit.",
        table(
            ["Chosen", "Unit, ms an image", "fit, in units", "predict, in units"],
            [[name, f"{1000 * x['unit']:.0f}", f"{x['fit']:.2f}", f"{x['predict']:.2f}"] for name, x in plain.items()],
        ),
        f"## {N_LARGE} photos of 12 megapixels",
        f"With DINOv2. `predict` is the median of {N_ROUNDS} rounds, in which the two sizes take turns.",
        table(
            [
                "Seconds",
                *(f"{w}×{h}, {x['megabytes']:.2f} MB" for (w, h), x in ((SMALL, small), (LARGE, large))),
                "Ratio",
            ],
            [[x, f"{small[x]:.1f}", f"{large[x]:.1f}", f"{large[x] / small[x]:.2f}"] for x in ("fit", "predict")],
        ),
        f"## Each encoder, on {N_PER_ENCODER} of the small photos",
        table(
            ["", "Milliseconds to predict an image", "Model file, MB"],
            [[name, f"{x['milliseconds']:.1f}", f"{x['megabytes']:.0f}"] for name, x in encoders.items()],
        ),
        "## Memory",
        f"`pyroset fit` on {N_MANY:,} of the small photos peaks at {memory:.2f} GB resident, with its libraries, diagnostics and report.",
        "Data: coffee leaves (Esgario, Krohling and Ventura).",
    ]
    publish(
        "speed-photos",
        "Speed on photos",
        sections,
        {"plain": plain, "sizes": sizes, "encoders": encoders, "peak_gigabytes": memory},
    )


if __name__ == "__main__":
    main()
