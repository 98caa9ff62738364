"""What an unlabelled pool teaches the set head, and how far a survey of one can be trusted."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFilter
from sklearn.datasets import load_digits

from experiments import material, photos
from experiments.measuring import caught_at_5
from experiments.output import percent, publish, resumable, table
from pyroset import PyrosetWarning
from pyroset.base.devices import resolve_device
from pyroset.data.dataset import dataset
from pyroset.data.inputs import as_samples
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.model.model import Model
from pyroset.predictive.discovery import Share, benjamini_hochberg
from pyroset.training.fitting import fit_model
from pyroset.training.setting_up import SetUp, set_up
from pyroset.training.settings import Settings

RATE, FDR, N_SEEDS, N_FEW, N_TRIALS = 0.05, 0.1, 20, 300, 20
SHARES, SURVEYED, N_DIGIT_SPLITS = (0, 0.05, 0.2, 0.35, 0.5), 500, 3
TINT, BLUR = (1.0, 0.85, 0.7), 0.01  # the radius is a share of the shorter side
NO_POOL, QUARTER = "No pool", "A quarter unknown"


class Case(NamedTuple):
    data: Samples
    known: Samples
    unknown: Samples
    """These two are for a pool, and are neither fitted nor tested on."""

    @property
    def mixed(self) -> Samples:
        return Samples.join([self.known, _drawn(self.unknown, len(self.known) // 3)])


def _drawn(images: Samples, count: int, seed: int = 0) -> Samples:
    return images[np.random.default_rng(seed).permutation(len(images))[:count]]


def from_the_tests(data: Samples, others: list[Samples]) -> Case:
    """Half of the known test images go to the pool. Its unknowns are what `others` are fitted on."""
    test, spare = data.part("test"), Samples.join(x.train for x in others).identified().distinct()
    return Case(data.with_parts(test=test[::2]), test[1::2], spare[~np.isin(spare.labels, data.classes)])


def of_products(data: Samples) -> Case:
    """Five more photos of each variety, from the visits that are tested on."""
    spare = Samples.join(as_samples(x[14:19]).labelled(name) for name, x in photos.varieties("test").items())
    is_known = np.isin(spare.labels, data.classes)
    return Case(data, spare[is_known], spare[~is_known])


def cases(sets: dict[str, list[Samples]]) -> dict[str, list[Case]]:
    everything = [material.eurosat((), fitted=material.DEVELOPMENT_FITTED)]
    return {
        name: [
            of_products(x) if "products" in name.lower() else from_the_tests(x, everything if "Euro" in name else xs)
            for x in xs
        ]
        for name, xs in sets.items()
    }


def _changed(images: Samples, change: Callable[[Image.Image], Image.Image]) -> Samples:
    return as_samples([change(x.convert("RGB")) for x in images.pictures()])


def blurred(picture: Image.Image) -> Image.Image:
    picture.thumbnail((512, 512))
    return picture.filter(ImageFilter.GaussianBlur(BLUR * min(picture.size)))


def tinted(picture: Image.Image) -> Image.Image:
    picture.thumbnail((512, 512))
    return Image.fromarray((np.asarray(picture) * TINT).astype(np.uint8))


POOLS: dict[str, Callable[[Case], Samples]] = {
    NO_POOL: lambda case: NO_SAMPLES,
    QUARTER: lambda case: case.mixed,
    "Knowns only": lambda case: case.known,
    "Knowns, blurred": lambda case: _changed(case.known, blurred),
    "Knowns, tinted": lambda case: _changed(case.known, tinted),
}


def with_pools(case: Case, pools: list[str], seed: int) -> dict[str, dict[str, Any]]:
    settings = Settings.of(seed=seed)
    found: dict[str, dict[str, Any]] = {}
    start = set_up(case.data, settings, resolve_device("auto"), hold_out_test=True)
    tests = [start.features.exact(x) for x in (start.samples.part("test"), *start.samples.unknown_tests.values())]
    for name in pools:
        pool = POOLS[name](case).with_scale(start.samples.scale).identified().labelled("")
        model = fit_model(SetUp(start.samples.with_parts(unlabeled=pool), start.features), settings).model
        known, unknown = map(model.predict_features, tests)
        found[name] = {
            "images": len(pool),
            "learnt": model.neck.has_learnt_pool,
            "caught_at_5": caught_at_5(known.unknown_score, unknown.unknown_score),
            "rejected": float((known.p_value <= RATE).mean()),
        }
        if name == NO_POOL:
            found[name]["surveys"] = surveys(model, known.p_value, unknown.p_value, seed)
    return found


def surveys(model: Model, known: np.ndarray, unknown: np.ndarray, seed: int) -> list[dict[str, float]]:
    """At each share, means over pools that are drawn from these p-values: as large as they allow, up to a limit."""
    random = np.random.default_rng(seed)

    def trial(share: float) -> dict[str, float]:
        size = int(min(SURVEYED, len(known) / (1 - share), 2 * len(unknown)))
        n_unknown = math.ceil(share * size)
        p_values = np.concatenate(
            [random.choice(x, n, replace=False) for x, n in ((unknown, n_unknown), (known, size - n_unknown))]
        )
        low, high = Share.of(p_values, len(model.conformal.scores)).interval
        is_right = benjamini_hochberg(p_values, FDR) < n_unknown
        return {
            "holds": low <= n_unknown / size <= high,
            "width": high - low,
            "false": (~is_right).sum() / max(1, len(is_right)),
            "power": is_right.sum() / max(1, n_unknown),
        }

    by_share = ([trial(share) for _ in range(N_TRIALS)] for share in SHARES)
    return [{key: float(np.mean([x[key] for x in trials])) for key in trials[0]} for trials in by_share]


def few_digits(known: str) -> Samples:
    data = material.digits(known)
    return data.with_parts(train=_drawn(data.train, 1000), val=NO_SAMPLES)


def small_digits(known: str) -> Samples:
    """scikit-learn's. All known images but 400 are to fit."""
    pixels, numbers = load_digits(return_X_y=True)
    images = _drawn(
        as_samples((15 * pixels).astype(np.uint8).reshape(-1, 8, 8)).labelled(numbers.astype(str)), len(pixels)
    )
    is_known = np.isin(images.labels, list(known))
    return dataset(images[is_known][400:], {"others": images[~is_known]}, test=images[is_known][:400])


DIGITS = {"MNIST 6/4": material.digits, "The same, fitted on 1,000": few_digits, "8 × 8 digits 6/4": small_digits}


def on_digits(name: str, seed: int) -> list[dict[str, float]]:
    data, settings = DIGITS[name](material.DIGIT_SPLITS[seed]), Settings.of(seed=seed)
    model = fit_model(set_up(data, settings, resolve_device("auto"), hold_out_test=True), settings).model
    known, unknown = (model.predict(x).p_value for x in (data.part("test"), *data.unknown_tests.values()))
    return surveys(model, known, unknown, seed)


def on_few(splits: list[Case], seed: int) -> dict[str, dict[str, Any]]:
    case = splits[seed % len(splits)]
    fewer = case.data.with_parts(train=_drawn(case.data.train, N_FEW, seed))
    return with_pools(case._replace(data=fewer), [QUARTER], seed)


def main() -> None:
    warnings.simplefilter("ignore", PyrosetWarning)
    sets = cases({name: x for name, x in photos.benchmarks().items() if not name.startswith("CIFAR")})
    taught = {
        name: [resumable(f"pool-{name}-{i}", partial(with_pools, x, list(POOLS), i)) for i, x in enumerate(xs)]
        for name, xs in sets.items()
    }
    few = [resumable(f"pool-few-{i}", partial(on_few, sets["EuroSAT 7/3"], i))[QUARTER] for i in range(N_SEEDS)]
    surveyed = {
        name: [resumable(f"survey-{name}-{i}", partial(on_digits, name, i)) for i in range(N_DIGIT_SPLITS)]
        for name in DIGITS
    } | {name: [x[NO_POOL]["surveys"] for x in xs] for name, xs in taught.items()}

    def by_pool(title: str, cell: Callable[[list[dict[str, Any]]], str]) -> str:
        return table([title, *taught], [[y, *(cell([x[y] for x in xs]) for xs in taught.values())] for y in POOLS])

    def by_share(title: str, *keys: str) -> str:
        def cell(fits: list[list[dict[str, float]]], i: int) -> str:
            return " / ".join(percent([float(np.mean([x[i][key] for x in fits]))], 0) for key in keys)

        rows = [[name, *(cell(fits, i) for i in range(len(SHARES)))] for name, fits in surveyed.items()]
        return table([title, *(f"{x:.0%} unknown" for x in SHARES)], rows)

    sizes = ", ".join(f"{xs[0][QUARTER]['images']} for {name}" for name, xs in taught.items())
    sections = [
        "The defaults, on the [photo benchmarks](photos.md). Figures are percent, of images outside the pool: the mean and "
        "standard deviation over the class splits. The methods were chosen on development photos.",
        "## Learning from it",
        "For Products, the pool has other photos from the visits that are tested on. For the others, half of the known test "
        f"images go to it. With a quarter unknown, it has about {sizes}. The blur's radius is {BLUR:.0%} of the shorter side, and "
        f"the tint multiplies red, green and blue by {', '.join(f'{x:g}' for x in TINT)}.",
        by_pool("Caught at 5%", lambda xs: percent((x["caught_at_5"] for x in xs), 1)),
        by_pool("Knowns rejected at a rate of 5%", lambda xs: percent((x["rejected"] for x in xs), 1)),
        by_pool("Splits where the pool is learnt from", lambda xs: f"{sum(x['learnt'] for x in xs)} of {len(xs)}"),
        f"Over {N_SEEDS} seeds, each with {N_FEW} images of EuroSAT to fit and a pool that is a quarter unknown, "
        f"{percent((x['rejected'] for x in few), 1)} of knowns are rejected at a rate of 5%.",
        "## Surveying it",
        f"No pool taught these models. For each class split and share, {N_TRIALS} pools are drawn from the test images, of {SURVEYED} "
        "or as many as there are. The 8 × 8 digits are scikit-learn's, of which about 680 are to fit. Held-out images calibrate the "
        "first row, and cross-fitting the others.",
        by_share(f"False discoveries / power, at {FDR:g}", "false", "power"),
        by_share("The share's interval: holds / width", "holds", "width"),
        "Data: EuroSAT (Helber et al.; Copernicus Sentinel data), coffee leaves (Esgario, Krohling and Ventura), groceries "
        "(Klasson, Zhang and Kjellström), MNIST (LeCun, Cortes and Burges), 8 × 8 digits (Alpaydin and Kaynak).",
    ]
    publish("pool", "The unlabelled pool", sections, {"taught": taught, "few": few, "surveyed": surveyed})


if __name__ == "__main__":
    main()
