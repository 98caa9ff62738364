"""Prediction and training speed beside plain PyTorch and the peers, in one run. It needs no download.

Time does not depend on what the pixels show, so the images are the demo's digits at MNIST's size.
"""

import copy
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

import pyroset
from experiments.output import publish, table
from pyroset.base.devices import has_fast_bfloat16
from pyroset.base.optimiser import Schedule
from pyroset.base.torch_state import isolated
from pyroset.data.pixels import Frame
from pyroset.encoders.trainable import Autoencoder
from pyroset.guides import MAP, Dropout, Guide, Laplace

DRAWS, SIDE, FITTED, EPOCH_IMAGES = 100, 28, 640, 3840
FILLS_THE_BANKS = 11_000  # images: the default recipe's cost grows with them up to here
Work = Callable[[], object]


class Sizes(NamedTuple):
    """Large enough to keep the device busy."""

    images: int
    mcd_images: int
    memory_images: int
    square: int
    plain_batches: tuple[int, ...]


SIZES = {
    "cpu": Sizes(10_000, 500, 2000, 2048, (32, 64, 128, 256, 1024, 4096)),
    "cuda": Sizes(100_000, 16_384, 50_000, 8192, (512, 1024, 2048, 4096, 8192, 16_384)),
}


def digits(count: int) -> tuple[np.ndarray, np.ndarray]:
    data = load_digits()
    large = F.interpolate(torch.tensor(data.images[:, None] / 16), SIDE, mode="bilinear")[:, 0].numpy()
    indices = np.arange(count) % len(large)
    noise = np.random.default_rng(0).integers(0, 8, (count, SIDE, SIDE), dtype=np.uint8)
    return (247 * large).astype(np.uint8)[indices] + noise, data.target[indices]


def plain_network() -> nn.Sequential:
    """The paper's encoder and class head, as anyone would write them."""
    encoder = [
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ]
    head = [nn.Flatten(), nn.Dropout(0.5), nn.Linear(3136, 128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, 10)]
    return nn.Sequential(*encoder, *head).eval()


def race(device: torch.device, rounds: int, **entrants: Work) -> dict[str, float]:
    """The median seconds of each, taking turns so that a noisy moment hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(rounds):
        for name, work in entrants.items():
            started = time.perf_counter()
            work()
            if device.type == "cuda":
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - started)
    return {name: float(np.median(values)) for name, values in times.items()}


def working_megabytes(device: torch.device, work: Work) -> float:
    """The peak of torch's allocations during `work`."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        work()
    events = [x for x in profile.profiler.kineto_results.events() if x.name() == "[memory]"]  # type: ignore[union-attr]
    return float(np.cumsum([x.nbytes() for x in sorted(events, key=lambda x: x.start_ns())]).max() / 1e6)


def training(device: torch.device, pixels: Tensor) -> dict[str, float]:
    decoder = [nn.Conv2d(64, 64, 3, padding=1), nn.Tanh(), nn.Upsample(scale_factor=2), nn.Conv2d(64, 32, 3, padding=1)]
    decoder += [nn.ReLU(), nn.Upsample(scale_factor=2), nn.Conv2d(32, 1, 3, padding=1)]
    plain = nn.Sequential(*plain_network()[:6], *decoder).to(device)
    ours, optimiser = Autoencoder(Frame(SIDE, SIDE, 1)).to(device), torch.optim.Adam(plain.parameters())

    def plain_epoch() -> None:
        for indices in torch.randperm(len(pixels), device=device).split(128):
            batch = pixels[indices, None] / 255
            optimiser.zero_grad()
            F.binary_cross_entropy_with_logits(plain(batch), batch).backward()
            optimiser.step()

    schedule = Schedule(len(pixels) // 128, 128, 1e-3)
    return race(
        device, 3, plain_epoch=plain_epoch, our_epoch=lambda: ours.learn(pixels[..., None], torch.empty(0), schedule)
    )


def measure(device: torch.device) -> dict[str, Any]:
    from laplace import Laplace as PeerLaplace
    from pytorch_ood.detector import MCD

    sizes = SIZES[device.type]
    many, labels = digits(10 * sizes.images)
    images = many[: sizes.images]
    quick: dict[str, Any] = {"epochs": 1, "min_steps": 30}

    def fit(guide: Guide, recipe: str, draws: int = DRAWS) -> pyroset.OpenSetClassifier:
        count = FITTED if recipe == "paper" else FILLS_THE_BANKS
        return pyroset.fit(
            many[:count],
            labels[:count],
            unknown=255 - many[:64],
            guide=guide,
            recipe=recipe,
            draws=draws,
            device=device.type,
            options={} if recipe == "paper" else {"recipe.near_copies": False, "recipe.augmented_copies": False},
        )

    dropout, laplace = fit(Dropout(**quick), "paper"), fit(Laplace(**quick), "paper")
    robust, tenfold = fit(Dropout(**quick), "robust"), fit(Dropout(**quick), "paper", 10 * DRAWS)
    single, robust_single = fit(MAP(**quick), "paper"), fit(MAP(**quick), "robust")
    network = plain_network().to(device)

    @torch.no_grad()
    def batched(function: Callable[[Tensor], Tensor], source: np.ndarray, size: int) -> Tensor:
        return torch.cat([function(x.to(device)[:, None] / 255) for x in torch.from_numpy(source).split(size)]).cpu()

    def plain(source: np.ndarray, size: int) -> Tensor:
        return batched(lambda x: network(x).softmax(1), source, size)

    # The plain pass and the peers get whichever batch size suits the plain pass best.
    sample = images[: max(sizes.plain_batches)]
    by_size = race(device, 3, **{str(n): partial(plain, sample, n) for n in sizes.plain_batches})
    size = int(min(by_size, key=by_size.__getitem__))
    peer = PeerLaplace(
        copy.deepcopy(network), "classification", subset_of_weights="last_layer", hessian_structure="kron"
    )
    pairs = torch.utils.data.TensorDataset(
        torch.from_numpy(many[:FITTED, None]) / 255, torch.from_numpy(labels[:FITTED])
    )
    peer.fit(torch.utils.data.DataLoader(pairs, 128))
    mcd = MCD(copy.deepcopy(network), samples=DRAWS, mode="mean")
    square = torch.randn(sizes.square, sizes.square, device=device)

    seconds = race(
        device,
        3,
        plain=lambda: plain(images, size),
        single=lambda: single.predict(images),
        robust_single=lambda: robust_single.predict(images),
        dropout=lambda: dropout.predict(images),
        robust=lambda: robust.predict(images),
        laplace=lambda: laplace.predict(images),
        peer_laplace=lambda: batched(
            lambda x: peer(x, pred_type="glm", link_approx="mc", n_samples=DRAWS), images, size
        ),
        product=lambda: square @ square,
    )
    seconds |= race(device, 1, mcd=lambda: batched(mcd, images[: sizes.mcd_images], size))
    seconds["mcd"] *= sizes.images / sizes.mcd_images
    seconds |= race(device, 300, plain_one=lambda: plain(images[:1], 1), one=lambda: dropout.predict(images[:1]))
    seconds |= race(
        device,
        3,
        base=lambda: dropout.predict(images),
        more_images=lambda: dropout.predict(many),
        more_draws=lambda: tenfold.predict(images),
    )
    seconds |= training(device, torch.from_numpy(images[:EPOCH_IMAGES]).to(device))
    few = images[: sizes.memory_images]
    memory = {
        "base": lambda: dropout.predict(few),
        "more_images": lambda: dropout.predict(many[: 10 * len(few)]),
        "more_draws": lambda: tenfold.predict(few),
    }
    return {
        "seconds": seconds,
        "plain_batch_size": size,
        "threads": torch.get_num_threads(),
        "bfloat16_training": has_fast_bfloat16(device),
        "working_megabytes": {name: working_megabytes(device, work) for name, work in memory.items()},
        "model_megabytes": {"paper": file_megabytes(dropout), "robust": file_megabytes(robust)},
        "products_per_image": products_per_image(dropout, images[:1000]),
    }


def file_megabytes(model: pyroset.OpenSetClassifier) -> float:
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.safetensors"))
        return path.stat().st_size / 1e6


def products_per_image(model: pyroset.OpenSetClassifier, images: np.ndarray) -> float:
    """The multiply-adds of every convolution and matrix product in a prediction, as torch counts them."""
    with FlopCounterMode(display=False) as counter:
        model.predict(images)
    return counter.get_total_flops() / 2 / len(images)


@click.command(help=__doc__)
@click.option("--device", default="cpu", type=click.Choice(["cpu", "cuda"]))
def main(device: str) -> None:
    warnings.simplefilter("ignore")  # the models are barely trained, and say so
    with isolated(torch.device(device)):  # float32 for all, where torch would give the plain pass TF32
        results, sizes = measure(torch.device(device)), SIZES[device]
    s, memory = results["seconds"], results["working_megabytes"]

    def row(title: str, ours: str, theirs: str, faster: bool = False) -> list[str]:
        ratio = f"{s[theirs] / s[ours]:.2f}× faster" if faster else f"{s[ours] / s[theirs]:.2f}× the time"
        times = [f"{1e3 * s[name]:,.2f}" if s[name] < 0.01 else f"{1e3 * s[name]:,.0f}" for name in (ours, theirs)]
        return [title, *times, ratio]

    s["hundred_passes"] = DRAWS * s["plain"]
    rows = [
        row("`dropout` / our own single pass, `map`: paper recipe", "dropout", "single"),
        row("The same, default recipe", "robust", "robust_single"),
        row("`dropout`, paper recipe / one plain pass", "dropout", "plain"),
        row(f"The same / {DRAWS} plain passes", "dropout", "hundred_passes", faster=True),
        row("The same / pytorch-ood `MCD`", "dropout", "mcd", faster=True),
        row("`laplace`, paper recipe / laplace-torch, last-layer Kronecker", "laplace", "peer_laplace", faster=True),
        row("`dropout`, default recipe / one plain pass", "robust", "plain"),
        row("One image / one plain pass on one image", "one", "plain_one"),
        row(f"Autoencoder epoch on {EPOCH_IMAGES:,} images / a plain loop", "our_epoch", "plain_epoch", faster=True),
        row(f"Ten times the images / {sizes.images:,}", "more_images", "base"),
        row(f"Ten times the draws / {DRAWS}", "more_draws", "base"),
    ]
    rate = sizes.square**3 / s["product"]
    floor = sizes.images * results["products_per_image"] / rate
    sections = [
        f"The whole of `predict`, both heads, on {sizes.images:,} images of {SIDE}×{SIDE} pixels with T={DRAWS} and {results['threads']} "
        "threads. The images are scikit-learn's digits, enlarged, and the default recipe is fitted on enough to fill its banks. "
        "Every prediction starts and ends in the host's memory, and is in float32. Times are medians of rounds taken in turn, but for `MCD`, "
        f"which runs once. `MCD` is timed on {sizes.mcd_images:,} images and scaled up, and {DRAWS} passes are {DRAWS} "
        "times one. The plain pass and the peers run the encoder and the class head only, in batches of "
        f"{results['plain_batch_size']}, the fastest of {len(sizes.plain_batches)} sizes for the plain pass."
        + (
            " Our autoencoder trains with bfloat16 products here, and the plain loop in float32."
            if results["bfloat16_training"]
            else ""
        ),
        table(["Ours / theirs", "Ours, ms", "Theirs, ms", "Ratio"], rows),
        f"**Throughput.** {sizes.images / s['dropout']:,.0f} images a second with the paper recipe, and {sizes.images / s['robust']:,.0f} "
        "with the default.",
        f"**Floor.** An image needs {results['products_per_image'] / 1e6:.1f} million multiply-adds. A {sizes.square}² float32 product ran at "
        f"{rate / 1e9:,.0f} billion a second, which puts the floor at {1e3 * floor:,.0f} ms. The paper recipe takes "
        f"{s['dropout'] / floor:.1f} times that.",
        f"**Working memory.** torch's allocations peak at {memory['base']:.0f} MB on {sizes.memory_images:,} images, {memory['more_images']:.0f} MB "
        f"on ten times the images, and {memory['more_draws']:.0f} MB with ten times the draws.",
        "**Model file** for ten classes at this size: {robust:.1f} MB by default, and {paper:.1f} MB with the paper "
        "recipe.".format(**results["model_megabytes"]),
    ]
    publish(f"speed-{device}", f"Speed on {device.upper()}", sections, results, device)


if __name__ == "__main__":
    main()
