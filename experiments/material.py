"""The benchmarks, which are only reported on, and the development material that the method is chosen on."""

import os
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from pyroset.data.dataset import dataset
from pyroset.data.inputs import as_samples
from pyroset.data.location import Location
from pyroset.data.samples import NO_SAMPLES, UNKNOWN_TEST, Samples

DIGIT_SPLITS = ("245983", "326940", "583246", "378405", "634982")
DEVELOPMENT_DIGITS = ("012479", "135689", "024568")
EUROSAT_UNKNOWNS = (
    ("Industrial", "PermanentCrop", "HerbaceousVegetation"),
    ("River", "Industrial", "Residential"),
    ("HerbaceousVegetation", "AnnualCrop", "Residential"),
)
DEVELOPMENT_UNKNOWNS = (
    ("Forest", "Highway", "PermanentCrop"),
    ("AnnualCrop", "Pasture", "River"),
    ("Highway", "Residential", "SeaLake"),
)
EUROSAT_FITTED, EUROSAT_LAST, DEVELOPMENT_FITTED = 200, 300, 150  # file numbers within a class
FAR_CLASSES, FAR_FACTOR = 3, 3
RESNET = "timm:resnet18.a1_in1k"
CREDITS = (
    "Data: MNIST (LeCun, Cortes and Burges), notMNIST (Bulatov), Fashion-MNIST (Xiao, Rasul and Vollgraf), "
    "KMNIST (Clanuwat et al.), Omniglot (Lake et al.)."
)


@cache
def paper() -> Samples:
    return Location("mnist").load().identified()


def no_negatives() -> Samples:
    """notMNIST is tested on the glyphs that are the paper's training negatives: development used the others."""
    data = paper()
    return data.with_parts(
        negatives=NO_SAMPLES, unlabeled=NO_SAMPLES, **{UNKNOWN_TEST + "notMNIST": data.part("negatives", "unlabeled")}
    )


def _divide(images: Samples, known: list[str]) -> tuple[Samples, Samples]:
    inside = np.isin(images.labels, known)
    return images[inside], images[~inside]


def digits(known: str) -> Samples:
    data = paper()
    test, others = _divide(data.part("test"), list(known))
    train, val = (_divide(images, list(known))[0] for images in (data.train, data.part("val")))
    return dataset(train, val=val, test=test, unknown_tests={"other digits": others})


def doodles(count: int) -> Samples:
    """One to three random curves, from hairline to bold."""
    random, t, pictures = np.random.default_rng(0), np.linspace(0, 1, 30)[:, None], []
    bernstein = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    for _ in range(count):
        page, width = Image.new("L", (112, 112)), int(random.integers(3, 12))
        for _ in range(random.integers(1, 4)):
            ImageDraw.Draw(page).line(
                (bernstein @ random.uniform(8, 104, (4, 2))).ravel().tolist(), 255, width, "curve"
            )
        pictures.append(page.reduce(4))
    return as_samples(pictures)


def development_digits(known: str, images: int) -> Samples:
    """Fitted on part of the training half, and scored on the validation images and doodles."""
    data = paper()
    test, others = _divide(data.part("val"), list(known))
    unknown_tests = {"other digits": others, "doodles": doodles(1500)}
    return dataset(_divide(data.train, list(known))[0][:images], test=test, unknown_tests=unknown_tests)


def development_negatives(known: str, images: int, negatives: int) -> Samples:
    """As `development_digits`, with a few of the other digits labelled as unknown."""
    others = _divide(paper().train, list(known))[1]
    return development_digits(known, images).with_parts(negatives=others[:negatives])


def far_features(width: int) -> Samples:
    """Gaussian classes of ready-made features. The unknowns are their members, moved far out."""
    random, labels = np.random.default_rng(width), np.arange(2400) % FAR_CLASSES
    centres = random.normal(size=(FAR_CLASSES, width))
    points = random.normal(size=(2400, width)) + 6 * (centres / np.linalg.norm(centres, axis=1, keepdims=True))[labels]
    known = as_samples(points[:2000]).labelled(labels[:2000].astype(str))
    far = as_samples(FAR_FACTOR * points[2000:])
    return dataset(known[:1500], test=known[1500:], unknown_tests={"far out": far})


@cache
def eurosat_files() -> tuple[Samples, np.ndarray]:
    """Every image, and the number in its file's name."""
    images = Location(str(Path(os.environ["PYROSET_DATA"], "eurosat"))).load().train.identified()
    return images, np.array([int(Path(name).stem.rpartition("_")[2]) for name in images.names()])


def eurosat(unknown: tuple[str, ...], fitted: int = EUROSAT_FITTED, last: int = EUROSAT_LAST) -> Samples:
    images, numbers = eurosat_files()
    others, test = _divide(images[(numbers > fitted) & (numbers <= last)], list(unknown))
    train = _divide(images[numbers <= fitted], list(unknown))[1]
    return dataset(train, test=test, unknown_tests={"other classes": others})


def development_eurosat(unknown: tuple[str, ...]) -> Samples:
    return eurosat(unknown, fitted=DEVELOPMENT_FITTED, last=EUROSAT_FITTED)
