"""The class head: does dropout narrow, does noise help, is Laplace calibrated, and what do many classes cost?"""

import tempfile
import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pyroset
from experiments import material
from experiments.output import percent, publish, resumable, table
from pyroset import PyrosetWarning
from pyroset.base.devices import resolve_device
from pyroset.data.dataset import dataset
from pyroset.data.groups import evenly_by_class
from pyroset.data.inputs import as_samples
from pyroset.data.pixels import Frame
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices, fair_test
from pyroset.encoders.catalogue import DINOV2
from pyroset.guides import MAP, Dropout, Guide, Laplace
from pyroset.guides.head import NetworkHead
from pyroset.predictive.marginal import marginalise
from pyroset.predictive.metrics import auroc, probability_scores
from pyroset.predictive.posterior import Masked, Posterior
from pyroset.training.fitting import fit_head, fit_heads, prepare_training_data
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings

SEEDS, N_FITTED, N_TESTED, SQUARE, SIDE = range(3), 4000, 4000, 14, 28
WIDTH, ROWS, CLASSES = 64, (10, 50), (10, 100)
LAPLACES = {"MAP": MAP(), "Laplace": Laplace(), "Textbook Laplace": Laplace(recentre=False, temperature=1.0)}
N_IMAGES, MANY_CLASSES, N_TIMED = (100, 1300), (10, 1000), 5000
RATES: dict[str, list[str]] = {"Learnt": [], "Fixed": ["guide.hidden_rate=0.25", "guide.input_rate=0.5"]}
Scores = dict[str, dict[str, float]]


def occluded(images: Samples, random: np.random.Generator) -> Samples:
    """Every second one gets a grey square, somewhere over the middle."""
    pixels = images.read(Frame(SIDE, SIDE, 1)).copy()
    for image in pixels[1::2]:
        top, left = random.integers(3, SIDE - SQUARE - 2, 2)
        image[top : top + SQUARE, left : left + SQUARE] = 128
    return as_samples(pixels).labelled(images.labels)


def class_heads(
    data: Samples, settings: Settings, guides: Mapping[str, tuple[Guide, bool]]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each guide's probabilities for the test images, with a heteroscedastic head or not, and the true classes."""
    start = set_up(data, settings, resolve_device("auto"), hold_out_test=True)
    prepared, probs = prepare_training_data(start, settings), {}
    task, inputs = prepared.class_task, prepared.neck.class_inputs(start.features.exact(fair_test(start.samples)))
    assert isinstance(task.head, NetworkHead)
    for name, (guide, is_noisy) in guides.items():
        variant = replace(task, head=replace(task.head, heteroscedastic=is_noisy))
        head, _ = fit_head(guide, variant, settings.draws, settings.seed)
        probs[name] = torch.cat([marginalise(head, x).probs for x in inputs.split(128)]).cpu().double().numpy()
    return probs, class_indices(fair_test(start.samples).labels, start.samples.classes)


def scores(probs: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    return {"accuracy": float((probs.argmax(1) == truth).mean())} | probability_scores(probs, truth)


def under_occlusion(seed: int) -> Scores:
    paper, random = material.paper(), np.random.default_rng(seed)
    train, test = paper.train[random.permutation(len(paper.train))[:N_FITTED]], paper.part("test")[:N_TESTED]
    data = dataset(occluded(train, random), test=occluded(test, random), negatives=paper.negatives[:100])
    guides = {f"{x.name}{', heteroscedastic' if y else ''}": (x, y) for x in (MAP(), Dropout()) for y in (False, True)}
    probs, truth = class_heads(data, Settings.of(recipe="paper", seed=seed), guides)
    found = {}
    for name, x in probs.items():
        is_right, doubt = x.argmax(1) == truth, -x.max(1)
        found[f"Clear: {name}"], found[f"Occluded: {name}"] = (
            scores(x[part], truth[part]) | {"errors": auroc(doubt[part][is_right[part]], doubt[part][~is_right[part]])}
            for part in (slice(0, None, 2), slice(1, None, 2))
        )
    return dict(sorted(found.items()))


def on_few_rows(n_classes: int, n_rows: int, seed: int) -> Scores:
    random = np.random.default_rng(seed)
    centres = random.normal(size=(n_classes, WIDTH))

    def rows(count: int) -> Samples:
        labels = np.arange(count) % n_classes
        return as_samples(centres[labels] + random.normal(size=(count, WIDTH))).labelled(labels.astype(str))

    data, guides = (
        dataset(rows(n_classes * n_rows), test=rows(1000)),
        {name: (x, False) for name, x in LAPLACES.items()},
    )
    probs, truth = class_heads(data, Settings.of(encoder="none", seed=seed), guides)
    return {name: scores(x, truth) for name, x in probs.items()}


def narrowing(seed: int) -> Scores:
    data, found = material.eurosat(material.EUROSAT_UNKNOWNS[seed]), {}
    for count in N_IMAGES:
        fewer, settings = (
            dataset(evenly_by_class(data.train)[:count], test=data.part("test")),
            Settings.of(encoder=DINOV2, seed=seed),
        )
        start = set_up(fewer, settings, resolve_device("auto"), hold_out_test=True)
        prepared, test = prepare_training_data(start, settings), fair_test(start.samples)
        for name, options in RATES.items():
            model = fit_heads(prepared, start.samples, Settings.of(encoder=DINOV2, seed=seed, options=options)).model
            known = model.predict_features(start.features.exact(test))
            found[f"{name} rates, {count:,} images"] = scores(
                known.known_probs, class_indices(test.labels, model.classes)
            ) | {"information": float(known.mutual_information.mean())}
    return dict(sorted(found.items(), key=lambda x: x[0][0]))


def row(title: str, seeds: list[Scores], name: str) -> list[str]:
    nll = [x[name]["nll"] for x in seeds]
    shares = (
        percent((x[name][key] for x in seeds), 1)
        for key in seeds[0][name]
        if key not in ("nll", "brier", "information")
    )
    return [title, f"{np.mean(nll):.3f} ± {np.std(nll, ddof=1):.3f}", *shares]


def many_classes(n_classes: int, folder: Path) -> dict[str, float]:
    random = np.random.default_rng(0)
    centres = random.normal(size=(n_classes, WIDTH))
    labels, truth = np.arange(ROWS[0] * n_classes) % n_classes, np.arange(N_TIMED) % n_classes
    train, test = ((centres[x] + random.normal(size=(len(x), WIDTH))).astype(np.float32) for x in (labels, truth))
    (model := pyroset.fit(train, labels, encoder="none", device="cpu")).save(path := folder / "model.safetensors")
    seconds = []
    for _ in range(7):
        started, prediction = time.perf_counter(), model.predict(test)
        seconds.append(time.perf_counter() - started)
    network = pyroset.load(path, device="cpu")
    *trunk, last = network.class_head.layers
    every_class = Posterior([*trunk, Masked(**last.state_dict())], "independent")
    ours, exact = (
        marginalise(x, network.neck.class_inputs(torch.from_numpy(test[:500])))
        for x in (network.class_head, every_class)
    )
    return {
        "megabytes": path.stat().st_size / 1e6,
        "microseconds": 1e6 * float(np.median(seconds)) / N_TIMED,
        "accuracy": float((prediction.known_probs.argmax(1) == truth).mean()),
        "total_variation": (ours.probs - exact.probs).abs().sum(1).mean().item() / 2,
        "information_kept": (ours.mutual_information.mean() / exact.mutual_information.mean()).item(),
    }


def main() -> None:
    warnings.simplefilter("ignore", PyrosetWarning)
    rates = [resumable(f"rates-{seed}", partial(narrowing, seed)) for seed in SEEDS]
    occlusion = [resumable(f"occlusion-{seed}", partial(under_occlusion, seed)) for seed in SEEDS]
    few: dict[str, Any] = {
        f"{k} classes of {n} rows": [
            resumable(f"rows-{k}-{n}-{seed}", partial(on_few_rows, k, n, seed)) for seed in SEEDS
        ]
        for k in CLASSES
        for n in ROWS
    }
    with tempfile.TemporaryDirectory() as folder:
        sizes = {count: many_classes(count, Path(folder)) for count in MANY_CLASSES}
    styles = ".1f", ".0f", ".1%", ".3f", ".0%"
    sections = [
        f"Figures are the mean and standard deviation over {len(SEEDS)} seeds, in percent but for NLL.",
        "## Dropout that narrows",
        "On the known test images of EuroSAT 7/3, with DINOv2-small. The fixed rates are 0.5 on the input and 0.25 on the hidden layer.",
        table(
            ["", "NLL", "Accuracy", "ECE", "Mutual information, nats"],
            [[*row(name, rates, name), f"{np.mean([x[name]['information'] for x in rates]):.4f}"] for name in rates[0]],
        ),
        "## Learnt noise on the logits",
        f"The paper's recipe on {N_FITTED:,} MNIST digits, tested on {N_TESTED:,}. Half of each have a grey square of {SQUARE} pixels over "
        "them. The last column is how well low confidence marks the wrong answers.",
        table(["", "NLL", "Accuracy", "ECE", "AUROC of errors"], [row(name, occlusion, name) for name in occlusion[0]]),
        "## Laplace on few rows",
        f"Normal clusters in {WIDTH} dimensions, as ready-made features. The textbook's has `recentre=False` and `temperature=1`.",
        table(
            ["", "NLL", "Accuracy", "ECE"],
            [row(f"{case}: {name}", seeds, name) for case, seeds in few.items() for name in LAPLACES],
        ),
        "## Many classes",
        f"The same clusters, of {ROWS[0]} rows, with the defaults. Times are medians, for {N_TIMED:,} rows. "
        "The last two columns compare the class head with one that [draws every class](../docs/method.md#the-class-head).",
        table(
            [
                "Classes",
                "Model file, MB",
                "Microseconds a row",
                "Accuracy",
                "Total variation",
                "Share of mutual information",
            ],
            [[f"{count:,}", *map(format, x.values(), styles)] for count, x in sizes.items()],
        ),
        "Data: MNIST (LeCun, Cortes and Burges), notMNIST (Bulatov), EuroSAT (Helber et al.; Copernicus Sentinel data).",
    ]
    publish(
        "class-head",
        "The class head",
        sections,
        {"rates": rates, "occlusion": occlusion, "few rows": few, "classes": sizes},
    )


if __name__ == "__main__":
    main()
