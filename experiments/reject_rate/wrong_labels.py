"""What the default reject rate catches on few images, and what a stray or some wrong labels take from that."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_digits

import pyroset
from experiments import photos
from experiments.output import percent, resumable, table

N_DIGITS, N_PHOTOS = 150, 200
GROCERIES = ("Fruit/Apple", "Fruit/Banana", "Packages/Juice", "Packages/Milk", "Vegetables/Pepper", "Vegetables/Tomato")


class Material(NamedTuple):
    images: np.ndarray
    labels: np.ndarray
    known: np.ndarray
    """Fresh images of the same classes."""
    unknown: np.ndarray
    encoder: str


def _drawn(images: np.ndarray, labels: np.ndarray, is_known: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    random = np.random.default_rng(seed)
    fitted, fresh = np.split(random.permutation(np.flatnonzero(is_known)), [count])
    return [images[fitted], labels[fitted], images[fresh], images[random.permutation(np.flatnonzero(~is_known))]]


def digits(seed: int) -> Material:
    features, labels = load_digits(return_X_y=True)
    classes = np.random.default_rng(seed).choice(10, 3, replace=False)
    images, labels, known, unknown = _drawn(features, labels, np.isin(labels, classes), N_DIGITS, seed)
    return Material(images, labels, known, unknown, "none")


def digit_images(seed: int) -> Material:
    features, labels, known, unknown, _ = digits(seed)
    images, known, unknown = (x.reshape(-1, 8, 8) / 16 for x in (features, known, unknown))
    return Material(images, labels, known, unknown, "auto")


@cache
def _groceries() -> tuple[np.ndarray, np.ndarray]:
    """60 photos of each known kind, and 30 of each of two others."""
    kinds = dict.fromkeys(GROCERIES, 60) | {"Fruit/Kiwi": 30, "Vegetables/Potato": 30}
    files = [(str(path), kind) for kind, count in kinds.items() for path in photos.groceries(kind)[:count]]
    paths, labels = np.array(files).T
    return paths, labels


def groceries(seed: int) -> Material:
    paths, labels = _groceries()
    images, labels, known, unknown = _drawn(paths, labels, np.isin(labels, GROCERIES), N_PHOTOS, seed)
    return Material(images, labels, known, unknown, "auto")


def with_stray(data: Material) -> Material:
    return data._replace(images=np.concatenate([data.unknown[:1], data.images[1:]]), unknown=data.unknown[1:])


def with_wrong_labels(data: Material, count: int) -> Material:
    """The classes give one up in turn, each to the next."""
    classes, labels = np.unique(data.labels), data.labels.copy()
    for turn in range(count):
        image = np.flatnonzero(data.labels == classes[turn % len(classes)])[turn // len(classes)]
        labels[image] = classes[(turn + 1) % len(classes)]
    return data._replace(labels=labels)


def measure(draw: Callable[[int], Material], spoil: Callable[[Material], Material], seed: int) -> dict[str, float]:
    data = spoil(draw(seed))
    images, known, unknown = (x.tolist() if x.ndim == 1 else x for x in (data.images, data.known, data.unknown))
    model = pyroset.fit(images, data.labels, encoder=data.encoder, seed=seed)
    rejected, caught = (float((model.predict(x).label == "unknown").mean()) for x in (known, unknown))
    return {"rate": model.reject_rate or 0, "rejected": rejected, "caught": caught}


def part() -> tuple[list[str], Any]:
    cases: dict[str, tuple[Callable[[int], Material], Callable[[Material], Material], int]] = {
        "Digits": (digits, lambda data: data, 20),
        "Digits, one stray": (digits, with_stray, 20),
        "Digits, 2% wrong labels": (digits, partial(with_wrong_labels, count=3), 20),
        "Digits as images": (digit_images, lambda data: data, 20),
        "Groceries": (groceries, lambda data: data, 5),
        "Groceries, one stray": (groceries, with_stray, 5),
        "Groceries, a wrong label in each class": (groceries, partial(with_wrong_labels, count=6), 5),
    }
    results = {
        name: [resumable(f"threshold-{number}-{seed}", partial(measure, draw, spoil, seed)) for seed in range(n_seeds)]
        for number, (name, (draw, spoil, n_seeds)) in enumerate(cases.items())
    }
    rows = [
        [name, len(seeds), *(percent((x[key] for x in seeds), 1) for key in ("rate", "rejected", "caught"))]
        for name, seeds in results.items()
    ]
    sections = [
        "## A stray, and wrong labels",
        table(["", "Seeds", "Stated rate", "Knowns rejected", "Unknowns caught"], rows),
        f"Every fit has the defaults. The digits come as 64 features, or as images on the autoencoder. Each seed draws three classes, and {N_DIGITS} images of them; the "
        "other seven classes are unknown. The number of folds and the nearness of near-copies among features were chosen "
        "with these digits in view, so their figures are a little optimistic.",
        f"The groceries are {N_PHOTOS} photos of apples, bananas, juice, milk, peppers and tomatoes; kiwis "
        "and potatoes are unknown. The fresh photos come from the same visits, so some are near-copies of fitted ones, and "
        "fewer are rejected than the rate allows. A stray is an unknown image with a known label.",
    ]
    return sections, results
