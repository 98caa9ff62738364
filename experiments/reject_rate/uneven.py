"""Whether the reject rate holds on the next visit, and for a class of six."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
from sklearn.datasets import load_digits

from experiments import material, photos
from experiments.output import percent, resumable, table
from experiments.reject_rate.wrong_labels import GROCERIES
from pyroset.base.devices import resolve_device
from pyroset.data.dataset import clean, dataset
from pyroset.data.inputs import as_samples
from pyroset.data.samples import Samples
from pyroset.data.splits import fair_test
from pyroset.encoders.catalogue import DINOV2
from pyroset.training.fitting import fit_model
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings

RATE, SMALL, LARGE, GROCERIES_TESTED = 0.05, 6, 100, 60
WITHOUT_VISITS = partial(mock.patch, "pyroset.training.near_copies._group_visits", lambda images, _: images)
WITHOUT_ALLOWANCES = partial(mock.patch, "pyroset.training.recipes.small_classes._SMALL", 0)
Case = Callable[[], Samples]


def groceries() -> Samples:
    def take(split: str, kinds: tuple[str, ...], count: int) -> Samples:
        return Samples.join(as_samples(photos.groceries(kind, split)[:count]).labelled(kind) for kind in kinds)

    others = take("test", ("Fruit/Kiwi", "Fruit/Peach", "Packages/Soy-Milk"), GROCERIES_TESTED)
    return dataset(take("train", GROCERIES, LARGE), {"others": others}, test=take("test", GROCERIES, GROCERIES_TESTED))


def digits(seed: int) -> Samples:
    """Six of scikit-learn's, as features."""
    (features, labels), random = load_digits(return_X_y=True), np.random.default_rng(100 + seed)
    images, is_known = as_samples(features).labelled(labels.astype(str)), np.isin(labels, random.permutation(10)[:6])
    known = images[random.permutation(np.flatnonzero(is_known))]
    return dataset(known[:800], {"others": images[~is_known]}, test=known[800:])


def with_a_small_class(case: Case, number: int) -> Samples:
    """Its other training images are the only known test images."""
    data = clean(case())
    train, small = data.train[data.train.random_order], data.classes[number % len(data.classes)]
    kept = [train[train.labels == name][: SMALL if name == small else LARGE] for name in data.classes]
    return data.with_parts(train=Samples.join(kept), test=train[train.labels == small][SMALL:])


def measure(case: Case, encoder: str, seed: int) -> list[float]:
    """The shares of the knowns and of the unknowns that are rejected."""
    settings = Settings.of(encoder=encoder, seed=seed, reject_rate=RATE)
    start = set_up(case(), settings, resolve_device("auto"), hold_out_test=True)
    model, samples = fit_model(start, settings).model, start.samples
    sets = fair_test(samples), samples[samples.is_unknown_test]
    return [float((model.predict_features(start.features.exact(x)).class_index < 0).mean()) for x in sets]


def rows(key: str, sets: dict[str, tuple[str, list[Case]]], without: Callable[[], Any]) -> list[list[str]]:
    def both(case: Case, encoder: str, seed: int) -> list[float]:
        with without():
            before = measure(case, encoder, seed)
        return [*measure(case, encoder, seed), *before]

    found = []
    for number, (name, (encoder, cases)) in enumerate(sets.items()):
        shares = [resumable(f"{key}-{number}-{seed}", partial(both, x, encoder, seed)) for seed, x in enumerate(cases)]
        found.append([name, str(len(cases)), *(percent(column, 1) for column in zip(*shares, strict=True))])
    return found


def part() -> tuple[list[str], Any]:
    aerial: list[Case] = [partial(material.eurosat, x) for x in material.EUROSAT_UNKNOWNS]
    objects: list[Case] = [partial(replace, photos.cifar(x)) for x in photos.CIFAR_SPLITS]
    visits: dict[str, tuple[str, list[Case]]] = {
        "Groceries": ("auto", [groceries] * 3),
        "Products": ("auto", [partial(photos.products, seed) for seed in range(3)]),
        "EuroSAT, which is independent": (DINOV2, aerial),
    }
    cases: dict[str, tuple[str, list[Case]]] = {
        "Digits as features": ("none", [partial(digits, seed) for seed in range(20)]),
        "EuroSAT": (DINOV2, aerial * 2),
        "CIFAR-10": (DINOV2, objects),
    }
    small: dict[str, tuple[str, list[Case]]] = {
        name: (encoder, [partial(with_a_small_class, x, number) for number, x in enumerate(some)])
        for name, (encoder, some) in cases.items()
    }
    results = {"visits": rows("visits", visits, WITHOUT_VISITS), "small": rows("class", small, WITHOUT_ALLOWANCES)}
    header = ["", "Fits", "Knowns rejected", "Unknowns rejected", "Without: knowns", "Without: unknowns"]
    sections = [
        "## The next visit",
        f"This and the next are at a reject rate of {RATE:.0%}. Groceries are up to {LARGE} photos of each of {len(GROCERIES)} kinds from `train`, tested on {GROCERIES_TESTED} of each from "
        "`test`. The others are [the benchmarks](photos.md). *Without* is with no search for visits.",
        table(header, results["visits"]),
        "## A small class",
        f"One class has {SMALL} images, and the others {LARGE}. The knowns are other images of the small class, which is another one in each fit. *Without* is with no allowance.",
        table(header, results["small"]),
    ]
    return sections, results
