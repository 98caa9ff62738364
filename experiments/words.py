"""What descriptions add, what wrong ones cost, and which images get a parent."""

import re
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from experiments import photos
from experiments.measuring import caught_at_5
from experiments.output import percent, publish, resumable, table
from pyroset import PyrosetWarning
from pyroset.base.devices import resolve_device
from pyroset.data.inputs import as_samples
from pyroset.data.names import UNKNOWN
from pyroset.data.samples import Samples
from pyroset.encoders.catalogue import SIGLIP
from pyroset.model.model import Model
from pyroset.predictive.metrics import auroc
from pyroset.predictive.prediction import Prediction
from pyroset.training.fitting import fit_model
from pyroset.training.setting_up import SetUp, set_up
from pyroset.training.settings import Settings
from pyroset.training.words import Words

RATE, FEW, N_SPLITS, N_UNRELATED = 0.05, (1, 2), 3, 5
IRRELEVANT = ["a photo of a bicycle", "a photo of a violin", "a photo of a lighthouse"]
LEAVES = {"healthy": "a healthy coffee leaf", "miner": "a coffee leaf with leaf miner damage"}
Texts = dict[str, list[str]]


def of_product(name: str) -> str:
    kind, variety = name.replace("-", " ").split("/")
    return f"a photo of {variety}" + f" {kind}" * (kind.lower() not in variety.lower())


TEMPLATES: dict[str, Callable[[str], str]] = {
    "Products": of_product,
    "EuroSAT 7/3": lambda name: "a satellite photo of " + re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower(),
    "Coffee 4/1": lambda name: LEAVES.get(name, f"a coffee leaf with {name}"),
}


def variants(data: Samples, describe: Callable[[str], str]) -> dict[str, Texts]:
    classes, (others,) = data.classes, data.unknown_tests.values()
    named, unknowns = {x: [describe(x)] for x in classes}, [describe(x) for x in sorted(set(others.labels))]
    shuffled = dict(zip(classes, (named[x] for x in np.roll(classes, len(classes) // 2)), strict=True))
    return {
        "No words": {},
        "The classes named": named,
        "The unknowns too": named | {UNKNOWN: unknowns},
        **({"Half of the unknowns": named | {UNKNOWN: unknowns[::2]}} if len(unknowns) > 1 else {}),
        "Irrelevant unknowns": named | {UNKNOWN: IRRELEVANT},
        "The classes' names shuffled": shuffled,
        "Shuffled, and the unknowns named": shuffled | {UNKNOWN: unknowns},
    }


def _start(data: Samples, words: Words, seed: int) -> SetUp:
    return set_up(data, Settings.of(encoder=SIGLIP, seed=seed, words=words), resolve_device("auto"), hold_out_test=True)


def _fit(start: SetUp, words: Words, seed: int) -> tuple[Model, Prediction, Prediction]:
    model = fit_model(start, Settings.of(encoder=SIGLIP, seed=seed, words=words)).model
    tests = start.samples.part("test"), *start.samples.unknown_tests.values()
    known, unknown = (model.predict_features(start.features.exact(x)) for x in tests)
    return model, known, unknown


def _accuracy(start: SetUp, known: Prediction) -> float:
    return float(
        (np.array(start.samples.classes)[known.known_probs.argmax(1)] == start.samples.part("test").labels).mean()
    )


def with_words(data: Samples, describe: Callable[[str], str], seed: int) -> dict[str, list[float]]:
    start, found = _start(data, Words(), seed), {}
    for name, texts in variants(data, describe).items():
        _, known, unknown = _fit(start, Words(texts), seed)
        scores, rejected = (known.unknown_score, unknown.unknown_score), float((known.p_value <= RATE).mean())
        found[name] = [caught_at_5(*scores), rejected, auroc(*scores), _accuracy(start, known)]
    return found


def on_few(data: Samples, count: int, seed: int) -> list[float]:
    """With the names shuffled, and right."""
    train, texts = data.train, variants(data, of_product)
    fewer = data.with_parts(train=Samples.join(train[train.labels == x][:count] for x in train.classes))
    start = _start(fewer, Words(texts["The classes named"]), seed)
    tried = "The classes' names shuffled", "The classes named"
    return [_accuracy(start, _fit(start, Words(texts[x]), seed)[1]) for x in tried]


def with_parents(data: Samples, seed: int) -> dict[str, list[float]]:
    """For each kind of image, the shares that get the right parent, a wrong one, and none."""
    start, words = _start(data, Words(), seed), Words().with_outer_folders(data.classes)
    model, _, unknown = _fit(start, words, seed)
    (others,) = start.samples.unknown_tests.values()
    truth = np.array([x.partition("/")[0] for x in others.labels])
    is_variety, is_rejected = np.isin(truth, list(words.parents.values())), unknown.class_index < 0
    kinds = photos.class_folders("CIFAR-10-dataset/train")
    unrelated = {
        "Groceries of other kinds": photos.other_groceries(N_UNRELATED),
        "CIFAR-10": [x for paths in kinds.values() for x in paths[: 4 * N_UNRELATED]],
    }
    found = {"New varieties": (unknown.parent[is_variety], truth[is_variety])}
    found["New varieties that are rejected"] = unknown.parent[is_variety & is_rejected], truth[is_variety & is_rejected]
    for name, paths in unrelated.items():
        found[name] = model.predict_features(model.neck_inputs(as_samples(paths))).parent, np.array("-")
    return {name: [(x == y).mean(), ((x != y) & (x != "")).mean(), (x == "").mean()] for name, (x, y) in found.items()}


def main() -> None:
    warnings.simplefilter("ignore", PyrosetWarning)
    sets = {name: x[:N_SPLITS] for name, x in photos.benchmarks().items() if name in TEMPLATES}

    def over_splits(step: str, name: str, work: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [resumable(f"{step}-{i}", partial(work, x, *arguments, i)) for i, x in enumerate(sets[name])]

    def as_table(header: list[str], splits: list[dict[str, list[float]]]) -> str:
        return table(
            header, [[row, *(percent(y, 1) for y in np.array([x[row] for x in splits]).T)] for row in splits[0]]
        )

    few = {count: over_splits(f"few-{count}", "Products", on_few, count) for count in FEW}
    parents = over_splits("parents", "Products", with_parents)
    described = {name: over_splits(name, name, with_words, TEMPLATES[name]) for name in sets}
    measures = ["Caught at 5%", "Knowns rejected at a rate of 5%", "AUROC", "Closed-set accuracy"]
    sections = [
        f"The defaults on SigLIP, on the first {N_SPLITS} class splits of the [photo benchmarks](photos.md). Figures are percent: the mean "
        "and standard deviation. The methods were chosen on other unknowns and photos of the products.",
        "## Descriptions",
        "Each class's name is put in a template: "
        f"“{of_product('Apple/Granny-Smith')}”, “{TEMPLATES['EuroSAT 7/3']('AnnualCrop')}”, “{TEMPLATES['Coffee 4/1']('rust')}”. "
        "The irrelevant unknowns are a bicycle, a violin and a lighthouse.",
        *(as_table([name, *measures], splits) for name, splits in described.items()),
        "## Few photos",
        "Closed-set accuracy on Products. One photo a class cannot be fitted without descriptions, so shuffled ones, which earn no trust, stand for none.",
        table(
            ["Photos a class", "Names shuffled", "Named"],
            [[n, *(percent(y, 1) for y in np.array(x).T)] for n, x in few.items()],
        ),
        "## Parents",
        "On Products, with no descriptions. A new variety is an unknown one of a kind that has a known one. An image that is accepted "
        "has the parent of its label.",
        as_table(["", "The right parent", "A wrong one", "None"], parents),
        "Data: groceries (Klasson, Zhang and Kjellström), EuroSAT (Helber et al.; Copernicus Sentinel data), coffee leaves (Esgario, "
        "Krohling and Ventura), CIFAR-10 (Krizhevsky).",
    ]
    publish("words", "Words and parents", sections, {"described": described, "few": few, "parents": parents})


if __name__ == "__main__":
    main()
