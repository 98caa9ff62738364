"""What the ONNX file and the server cost beside `predict`, on DINOv2-small."""

import http.client
import json
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch
from PIL import Image
from sklearn.datasets import load_digits

import pyroset
from experiments.material import eurosat_files
from experiments.output import REPORTS, publish, table
from experiments.photo_speed import SMALL, plain_pass, timed, write_photos
from pyroset.data.inputs import as_samples
from pyroset.data.thumbnails import as_file
from pyroset.deploy import exporting
from pyroset.encoders.catalogue import DINOV2

N_FITTED, N_CALIBRATING, N_NEW, N_TIMED, N_ROUNDS = 200, 100, 400, 128, 3
N_CLIENTS, N_REQUESTS, BATCH_SIZE = 16, 10_000, 4
N_PHOTOS, PRECISIONS = N_FITTED + N_CALIBRATING + N_NEW, ("float32", "int8")
PYROSET = (sys.executable, "-m", "pyroset")


@contextmanager
def served(model: Path) -> Iterator[int]:
    """The port."""
    with subprocess.Popen([*PYROSET, "serve", model, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            yield int(server.stderr.readline().rpartition(":")[2])
        finally:
            server.terminate()


def ask(port: int, path: str, body: bytes | None = None) -> tuple[int, bytes]:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET" if body is None else "POST", path, body)
        return (answer := connection.getresponse()).status, answer.read()


def from_clients(port: int, requests: list[tuple[str, bytes]]) -> list[tuple[int, bytes]]:
    with ThreadPoolExecutor(N_CLIENTS) as clients:
        return list(clients.map(lambda request: ask(port, *request), requests))


def in_turns(jobs: dict[str, Callable[[], float]]) -> dict[str, float]:
    """The median of the seconds that each job returns."""
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(N_ROUNDS)]
    return {name: float(np.median([times[name] for times in rounds])) for name in jobs}


def seconds(work: Callable[..., object], *arguments: Any, **options: Any) -> Callable[[], float]:
    return lambda: timed(partial(work, *arguments, **options))[1]


def onnx_labels(session: exporting.Session, pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([session(batch)["label"] for batch in np.split(pixels, len(pixels) // BATCH_SIZE)])


def aerial_photos() -> list[Path]:
    images, numbers = eurosat_files()
    return [Path(name) for _, name in sorted(zip(numbers, images.names(), strict=True))][:N_PHOTOS]


def write_models(folder: Path, files: list[Path]) -> dict[str, Any]:
    """The model file and both ONNX files. It returns what they weigh, and how often they agree."""
    fitted, new = files[:N_FITTED], files[-N_NEW:]
    model = pyroset.fit(fitted, [x.parent.name for x in fitted], encoder=DINOV2, device="cpu")
    model.save(folder / "model.safetensors")
    paths = {name: folder / f"{name}.onnx" for name in PRECISIONS}
    model.export(paths["float32"])
    with mock.patch.object(exporting, "MIN_UNCHANGED", 0):  # so that a file that would be refused is measured too
        checked = exporting.export(model, paths["int8"], as_samples(files[N_FITTED:-N_NEW]), int8=True)
    pixels, expected = as_samples(new).read(model.encoder.frame), model.predict(new).label
    return {
        "megabytes": {name: path.stat().st_size / 1e6 for name, path in paths.items()},
        "unchanged": {
            name: float((onnx_labels(exporting.Session(onnx.load(path)), pixels) == expected).mean())
            for name, path in paths.items()
        },
        "unchanged_at_export": checked.unchanged,
    }


def time_models(folder: Path, files: list[Path]) -> dict[str, float]:
    """The seconds that the files of `write_models` take."""
    model = pyroset.load(saved := folder / "model.safetensors", device="cpu")
    sessions = {name: exporting.Session(onnx.load(folder / f"{name}.onnx")) for name in PRECISIONS}
    pixels = as_samples(files).read(model.encoder.frame)
    script = (REPORTS.parent / "docs" / "label.py").read_text(encoding="utf-8")
    command = partial(seconds, subprocess.run, check=True, capture_output=True)
    with served(saved) as port:
        return in_turns(
            {
                "plain": partial(plain_pass, files, DINOV2),
                **{name: seconds(onnx_labels, session, pixels) for name, session in sessions.items()},
                "predict": seconds(model.predict, files),
                "server": seconds(from_clients, port, [("/predict", x.read_bytes()) for x in files]),
                "script": command([sys.executable, "-c", script, folder / "float32.onnx", files[0]]),
                "command": command([*PYROSET, "predict", saved, files[0]]),
            }
        )


def under_mixed_requests(folder: Path) -> dict[str, Any]:
    """Each answer is checked against what its own request should get."""
    digits, random = load_digits(), np.random.default_rng(0)
    images = (digits.images * 15).astype(np.uint8)
    model = pyroset.fit(images[:800], digits.target[:800], device="cpu")
    model.save(saved := folder / "digits.safetensors")
    files, expected = [as_file(x[..., None]) for x in images], model.predict(images)
    Image.new("1", (9000, 9000)).save(huge := folder / "huge.png")
    bad = [
        ("/predict", files[0][:50], 200),
        ("/predict", random.bytes(100_000), 200),
        ("/predict", b"", 400),
        ("/predict", huge.read_bytes(), 413),
        ("/predict?reject_rate=2", files[0], 422),
    ]

    def is_right(index: int, status: int, content: bytes) -> bool:
        row = json.loads(content).get("predictions", [json.loads(content)])[0]
        if index < 0:
            return status == bad[index % len(bad)][2] and bool(row["error"])
        return (
            row["label"] == expected.label[index] and abs(row["unknown_score"] - expected.unknown_score[index]) < 1e-3
        )

    n_wrong, megabytes = 0, []
    with served(saved) as port:
        for indices in random.integers(-len(files) // 3, len(files), (10, N_REQUESTS // 10)).tolist():
            answers = from_clients(port, [bad[x % len(bad)][:2] if x < 0 else ("/predict", files[x]) for x in indices])
            n_wrong += sum(not is_right(index, *answer) for index, answer in zip(indices, answers, strict=True))
            resident = re.findall(rb"\nprocess_resident_memory_bytes (\S+)", ask(port, "/metrics")[1])[0]
            megabytes.append(float(resident) / 1e6)
    return {"wrong": n_wrong, "megabytes": megabytes}


def main() -> None:
    warnings.simplefilter("ignore", pyroset.PyrosetWarning)
    with tempfile.TemporaryDirectory() as scratch:
        mixed = under_mixed_requests(folder := Path(scratch))
        leaves, _ = write_photos(folder, N_PHOTOS, SMALL)
        files = {"Coffee leaves": write_models(folder, leaves)}
        s = time_models(folder, leaves[-N_NEW:][:N_TIMED])
        files["EuroSAT"] = write_models(folder, aerial_photos())
    memory, sizes = mixed["megabytes"], files["Coffee leaves"]["megabytes"]
    titles = {
        "plain": "transformers' DINOv2-small alone",
        "float32": "ONNX Runtime, float32",
        "int8": "ONNX Runtime, int8",
        "predict": "`model.predict`, from files",
        "server": f"The server, {N_CLIENTS} clients with an image a request",
    }
    sections = [
        f"A model on DINOv2-small, fitted on {N_FITTED} coffee leaves of {SMALL[0]}×{SMALL[1]} pixels, with {torch.get_num_threads()} "
        f"threads. Each time is the median of {N_ROUNDS} rounds on {N_TIMED} other leaves, taken in turns. The first three rows "
        f"start from decoded pixels: transformers at its best batch size, and ONNX Runtime at {BATCH_SIZE}. The clients share the server's cores.",
        table(
            ["", "Milliseconds an image", "Over the first row"],
            [
                [title, f"{1000 * s[name] / N_TIMED:.1f}", f"{s[name] / s['plain']:.2f}"]
                for name, title in titles.items()
            ],
        ),
        f"The server's throughput is {s['predict'] / s['server']:.2f} of `predict`'s.",
        f"From its start to its first label, [the ONNX script](../docs/deployment.md#an-onnx-file) takes {s['script']:.2f} s "
        f"and `pyroset predict` {s['command']:.2f} s, a ratio of {s['script'] / s['command']:.2f}.",
        "## The files",
        f"The leaves' file is {sizes['float32']:.0f} MB in float32 and {sizes['int8']:.0f} MB in int8. Each model is fitted on "
        f"{N_FITTED} images. `export` sets int8's threshold on {N_CALIBRATING} more, and refuses the file if fewer than "
        f"{exporting.MIN_UNCHANGED:.0%} of those keep their label. The table gives the share of labels that equal `predict`'s.",
        table(
            ["", *(f"{name}, {N_NEW} new images" for name in PRECISIONS), "int8, at export", "The int8 file is"],
            [
                [
                    name,
                    *(f"{share:.1%}" for share in (*x["unchanged"].values(), x["unchanged_at_export"])),
                    "kept" if x["unchanged_at_export"] >= exporting.MIN_UNCHANGED else "refused",
                ]
                for name, x in files.items()
            ],
        ),
        f"## {N_REQUESTS:,} mixed requests",
        f"{N_CLIENTS} clients ask a model of small digits. A quarter of the requests are bad: cut short, no image, empty, too "
        f"large, or with a wrong option. {mixed['wrong']} were answered wrongly, and none went unanswered. The server's resident memory "
        f"is {memory[0]:.0f} MB after the first tenth, {memory[4]:.0f} MB half way, and {memory[-1]:.0f} MB at the end.",
        "Data: coffee leaves (Esgario, Krohling and Ventura), EuroSAT (Helber et al.; Copernicus Sentinel data), "
        "and scikit-learn's digits.",
    ]
    publish("deployment", "Deployment", sections, {"seconds": s, "files": files, "mixed": mixed})


if __name__ == "__main__":
    main()
