"""Benchmarks and development material on photos, from the clones in PYROSET_PHOTOS. reports/README.md lists them."""

import csv
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from experiments import material
from pyroset.data.dataset import dataset
from pyroset.data.inputs import as_samples
from pyroset.data.samples import Samples

CIFAR_SPLITS = ("064917", "764901", "157394", "861907", "241796")  # the known classes
CIFAR_FITTED, CIFAR_TESTED = 100, 50
COFFEE_CLASSES = ("healthy", "miner", "rust", "phoma", "cercospora")
COFFEE_PER_CLASS, APPLE_PER_CLASS = 130, 150
PRODUCTS_FITTED, PRODUCTS_TESTED, PRODUCTS_UNKNOWN = slice(16), slice(8), 18
CREDITS = (
    "Data: CIFAR-10 and CIFAR-100 (Krizhevsky), EuroSAT (Helber et al.; Copernicus Sentinel data), coffee leaves "
    "(Esgario, Krohling and Ventura), white blood cells (Zheng et al.), groceries (Klasson, Zhang and Kjellström)."
)
EUROSAT_CREDIT = "Data: EuroSAT (Helber et al.; Copernicus Sentinel data)."
_COFFEE = "lara2018/classification/dataset"

Files = dict[str, list[Path]]
"""By class, in a random order that is the same every time."""


def _root() -> Path:
    return Path(os.environ["PYROSET_PHOTOS"])


def _shuffled(files: Files) -> Files:
    return {
        name: [x[i] for i in np.random.default_rng(0).permutation(len(x))]
        for name, paths in sorted(files.items())
        for x in [sorted(paths)]
    }


@cache
def class_folders(path: str) -> Files:
    return _shuffled({folder.name: list(folder.iterdir()) for folder in (_root() / path).iterdir() if folder.is_dir()})


@cache
def coffee_leaves() -> Files:
    """Those with at most one disease."""
    files: Files = {name: [] for name in COFFEE_CLASSES}
    with (_root() / _COFFEE / "dataset.csv").open(newline="") as table:
        for row in csv.DictReader(table):
            if sum(int(row[name]) for name in COFFEE_CLASSES[1:]) <= 1:
                name = COFFEE_CLASSES[int(row["predominant_stress"])]
                files[name].append(_root() / _COFFEE / "leaf" / f"{row['id']}.jpg")
    return _shuffled(files)


def groceries(kind: str, split: str = "*") -> list[Path]:
    """The photos of a kind such as "Fruit/Apple", from one split or from all."""
    return _shuffled({kind: list(_root().glob(f"GroceryStoreDataset/dataset/{split}/{kind}/**/*_???.jpg"))})[kind]


@cache
def varieties(split: str) -> Files:
    """The 54 groceries that have a folder inside their kind's, as "Kind/Variety". Each split is of other visits."""
    folders = (x for x in _root().glob(f"GroceryStoreDataset/dataset/{split}/*/*/*") if x.is_dir())
    return _shuffled({f"{x.parent.name}/{x.name}": list(x.glob("*.jpg")) for x in folders})


def other_groceries(count: int) -> list[Path]:
    """Test photos of each kind that has no varieties."""
    kinds = sorted(x for x in _root().glob("GroceryStoreDataset/dataset/test/*/*") if any(x.glob("*.jpg")))
    return [path for x in kinds for path in groceries(f"{x.parent.name}/{x.name}", "test")[:count]]


def products(seed: int, fitted: slice = PRODUCTS_FITTED, tested: slice = PRODUCTS_TESTED) -> Samples:
    names = list(varieties("train"))
    unknown = [names[index] for index in np.random.default_rng(seed).permutation(len(names))[:PRODUCTS_UNKNOWN]]
    known = [name for name in names if name not in unknown]

    def take(split: str, classes: list[str], which: slice) -> Samples:
        return Samples.join([as_samples(varieties(split)[name][which]).labelled(name) for name in classes])

    others = take("test", unknown, tested)
    return dataset(take("train", known, fitted), {"others": others}, test=take("test", known, tested))


def development_products() -> list[Samples]:
    """Other unknowns, and other test photos."""
    return [products(seed, slice(-16, None), slice(8, 14)) for seed in range(10, 13)]


@cache
def _blood_cells() -> Files:
    """From both sources. The fifth class has four images, and is left out."""
    files: Files = {name: [] for name in "1234"}
    for source in (1, 2):
        with (_root() / f"segmentation_WBC/Class Labels of Dataset {source}.csv").open(newline="") as table:
            for number, name in (row for row in csv.reader(table) if row[1] in files):
                files[name].append(_root() / f"segmentation_WBC/Dataset {source}/{int(number):03}.bmp")
    return _shuffled(files)


def _open_set(name: str, files: Files, known: Sequence[str], start: int, count: int) -> Samples:
    """`count` images of each class at most, from `start`. Two thirds of a known class are to fit, and a third of
    every class to test."""

    def take(classes: Sequence[str], *, to_fit: bool) -> Samples:
        parts = []
        for label in classes:
            paths = files[label][start : start + count]
            n_fitted = round(2 * len(paths) / 3)
            parts.append(as_samples(paths[:n_fitted] if to_fit else paths[n_fitted:]).labelled(label))
        return Samples.join(parts)

    others = take([label for label in files if label not in known], to_fit=False)
    return dataset(take(known, to_fit=True), test=take(known, to_fit=False), unknown_tests={"others": others})


def cifar(known: str, draw: int = 0) -> Samples:
    files = class_folders("CIFAR-10-dataset/train")
    names = [list(files)[int(digit)] for digit in known]
    count = CIFAR_FITTED + CIFAR_TESTED
    return _open_set(f"CIFAR-10 {known}", files, names, draw * count, count)


def cifar_on_other_images() -> list[Samples]:
    """The benchmark's splits share their images. Here each has its own, which development never used."""
    return [cifar(known, draw) for draw, known in enumerate(CIFAR_SPLITS, start=10)]


def coffee(unknown: str) -> Samples:
    return _one_unknown("coffee", coffee_leaves(), unknown, 0, COFFEE_PER_CLASS)


def _one_unknown(name: str, files: Files, unknown: str, start: int, count: int) -> Samples:
    return _open_set(f"{name} without {unknown}", files, [x for x in files if x != unknown], start, count)


def benchmarks() -> dict[str, list[Samples]]:
    return {
        "Products": [products(seed) for seed in range(3)],
        "CIFAR-10 6/4": [cifar(known) for known in CIFAR_SPLITS],
        "EuroSAT 7/3": [material.eurosat(unknown) for unknown in material.EUROSAT_UNKNOWNS],
        "Coffee 4/1": [coffee(unknown) for unknown in COFFEE_CLASSES],
    }


def apple_benchmark() -> list[Samples]:
    """Reserved: nothing may be chosen by its results."""
    files = class_folders("plantvillage-applergb/PlantVillage/ImageDataset/img1")
    return [_one_unknown("apple", files, unknown, 0, APPLE_PER_CLASS) for unknown in files]


def spare_coffee() -> list[Samples]:
    """On the leaves that the benchmark leaves over."""
    leaves = {name: paths for name, paths in coffee_leaves().items() if len(paths) > COFFEE_PER_CLASS}
    return [_one_unknown("coffee", leaves, name, COFFEE_PER_CLASS, 120) for name in leaves]


def development() -> dict[str, list[Samples]]:
    """No benchmark tests on any of these images."""
    objects = dict(list(class_folders("CIFAR-100-dataset/train").items())[::7])
    known_objects = [np.random.default_rng(seed).permutation(list(objects))[:9].tolist() for seed in range(3)]
    return {
        "Other products": development_products(),
        "CIFAR-100 9/6": [_open_set("CIFAR-100", objects, known, 0, 90) for known in known_objects],
        "EuroSAT 7/3": [material.development_eurosat(unknown) for unknown in material.DEVELOPMENT_UNKNOWNS],
        "Spare coffee 3/1": spare_coffee(),
        "Blood cells 3/1": [_one_unknown("blood cells", _blood_cells(), x, 0, 120) for x in _blood_cells()],
    }
