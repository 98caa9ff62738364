"""How well the audit finds wrong labels, beside cleanlab, and how well new classes are grouped.

It needs `pip install cleanlab`.
"""

import warnings
from functools import partial
from importlib.metadata import version

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

from experiments import photos
from experiments.output import percent, publish, resumable, table
from pyroset import PyrosetWarning
from pyroset.base.devices import resolve_device
from pyroset.data.dataset import dataset
from pyroset.data.inputs import as_samples
from pyroset.data.samples import Samples
from pyroset.labelling.audit import FINE, Audit
from pyroset.labelling.pool import ScoredPool
from pyroset.training.fitting import fit_model
from pyroset.training.refitting import add_labels
from pyroset.training.setting_up import SetUp, set_up
from pyroset.training.settings import Settings

SWAPPED, STRAYS, POOL_PER_CLASS, N_GROUP_SPLITS = 0.05, 0.01, 100, 5
PENALTIES, PURE = (0.001, 0.01, 0.1, 1.0), 0.9


def prepared(train: Samples, seed: int) -> SetUp:
    return set_up(dataset(train), Settings.of(seed=seed), resolve_device("auto"), hold_out_test=False)


def cleanlab_scores(start: SetUp) -> dict[str, np.ndarray]:
    """Of the training images; higher is worse."""
    images, encoder = start.samples.train, start.features.encoder
    features, labels = start.features.at_hand(images).cpu().double(), np.unique(images.labels, return_inverse=True)[1]
    out_of_fold = partial(cross_val_predict, y=labels, cv=5, method="predict_proba")

    def regression(x: np.ndarray) -> np.ndarray:
        candidates = (out_of_fold(LogisticRegression(C=c, max_iter=300), x) for c in PENALTIES)
        return min(candidates, key=partial(log_loss, labels))

    last_layer = next(iter(encoder.split_views(features).values())).numpy()
    probs = {
        "regression on all views": regression(scale(features.numpy())),
        "regression on the last layer": regression(scale(last_layer)),
        "neighbours on all views": out_of_fold(
            KNeighborsClassifier(10, weights="distance", metric="cosine"), scale(features.numpy())
        ),
    }
    return {f"cleanlab, {name}": -get_label_quality_scores(labels, x) for name, x in probs.items()}


def with_swaps(data: Samples, seed: int) -> dict[str, dict[str, float]]:
    random, train = np.random.default_rng(seed), data.train.identified()
    swapped, labels = random.permutation(len(train))[: round(SWAPPED * len(train))], train.labels.copy()
    labels[swapped] = [random.choice([x for x in data.classes if x != label]) for label in labels[swapped]]
    start, truth = prepared(train.labelled(labels), seed), dict(zip(train.digests, train.labels, strict=True))
    audit, found = Audit.of(start.samples, start.features), {}
    rankings = {name: start.samples.train.digests[np.argsort(-x)] for name, x in cleanlab_scores(start).items()}
    for name, ranked in ({"pyroset": audit.digests} | rankings).items():
        is_swapped = np.isin(ranked, train.digests[swapped])
        precision = float(average_precision_score(is_swapped, -np.arange(len(ranked))))
        found[name] = {"first": float(is_swapped[: len(swapped)].mean()), "average precision": precision}
    is_right = audit.suggested == [truth[digest] for digest in audit.digests]
    found["pyroset"]["suggested"] = float(is_right[np.isin(audit.digests, train.digests[swapped])].mean())
    return found


def with_strays(data: Samples, seed: int) -> dict[str, float]:
    """No label is swapped here."""
    random, (others,) = np.random.default_rng(seed), data.unknown_tests.values()
    strays = others[random.permutation(len(others))[: round(STRAYS * len(data.train))]].identified()
    start = prepared(Samples.join([data.train, strays.labelled(random.choice(data.classes, len(strays)))]), seed)
    audit = Audit.of(start.samples, start.features)
    is_stray, is_suspect = np.isin(audit.digests, strays.digests), audit.reasons != FINE
    return {
        "strays": float(is_suspect[is_stray].mean()),
        "named": float((audit.suggested == "unknown")[is_stray].mean()),
        "others": float(is_suspect[~is_stray].mean()),
    }


def grouped(seed: int) -> dict[str, object]:
    files, first = photos.class_folders("CIFAR-10-dataset/train"), photos.CIFAR_FITTED + photos.CIFAR_TESTED
    order = np.random.default_rng(seed).permutation(10)
    held_out = sorted(list(files)[index] for index in order[:3])
    start = prepared(photos.cifar("".join(map(str, order[3:]))).train, seed)
    pool = Samples.join(as_samples(x[first : first + POOL_PER_CLASS]).labelled(name) for name, x in files.items())
    scored = ScoredPool.of(fit_model(start, settings := Settings.of(seed=seed)).model, pool)
    groups, largest = scored.groups(), []
    for members in groups[:4]:
        names, counts = np.unique(pool.labels[members], return_counts=True)
        largest.append({"class": names[counts.argmax()], "size": len(members), "purity": counts.max() / len(members)})
    named = Samples.join(pool[x].labelled(found["class"]) for x, found in zip(groups[:3], largest, strict=False))
    model = fit_model(SetUp(add_labels(start.samples, named.identified()), start.features), settings).model
    tested = Samples.join(as_samples(files[x][photos.CIFAR_FITTED : first]).labelled(x) for x in held_out)
    accuracy = (model.predict(tested).label == tested.labels).mean()
    counts = np.array([[(pool.labels[x] == name).sum() for name in held_out] for x in groups])
    is_pure = counts >= PURE * np.array([len(x) for x in groups])[:, None]
    whole = ((counts * is_pure).max(0) / POOL_PER_CLASS).tolist()
    return {"held_out": held_out, "whole": whole, "groups": largest, "accuracy": accuracy}


def main() -> None:
    warnings.simplefilter("ignore", PyrosetWarning)
    sets = {name: cases for name, cases in photos.benchmarks().items() if name.startswith(("CIFAR", "EuroSAT"))}
    swaps, strays = (
        {
            name: [resumable(f"{f.__name__}-{name}-{i}", partial(f, x, i)) for i, x in enumerate(cases)]
            for name, cases in sets.items()
        }
        for f in (with_swaps, with_strays)
    )
    groups = [resumable(f"groups-{seed}", partial(grouped, seed)) for seed in range(N_GROUP_SPLITS)]
    measures = {"first": f"first {SWAPPED:.0%}", "average precision": "average precision"}
    suggested = [f"{percent((x['pyroset']['suggested'] for x in xs), 1)} on {name}" for name, xs in swaps.items()]
    sections = [
        "The defaults, on the training images of the [photo benchmarks](photos.md). Figures are percent: the mean and standard "
        "deviation over the class splits. The methods were chosen on CIFAR-100, on spare coffee leaves and on other class "
        "splits of EuroSAT, which share images with these.",
        "## Swapped labels",
        f"{SWAPPED:.0%} of the labels are swapped for a random other class. *First {SWAPPED:.0%}* is the share of swapped ones among that "
        f"many rows from the top. cleanlab {version('cleanlab')} ranks by its default score, from five-fold probabilities on the same "
        "features: a logistic regression whose penalty gives the least log loss, or ten neighbours.",
        table(
            ["", *(f"{name}: {title}" for name in swaps for title in measures.values())],
            [
                [method, *(percent((x[method][key] for x in xs), 1) for xs in swaps.values() for key in measures)]
                for method in next(iter(swaps.values()))[0]
            ],
        ),
        f"Of the swapped images, those whose suggested label is the true one: {' and '.join(suggested)}.",
        "## Strays",
        f"Images of the unknown classes, {STRAYS:.0%} as many as the others, get a random known label. No label is swapped.",
        table(
            ["", "Strays that are suspects", "Strays suggested as unknown", "Other images that are suspects"],
            [[name, *(percent((x[key] for x in xs), 1) for key in xs[0])] for name, xs in strays.items()],
        ),
        "## New classes",
        f"Three random classes are held out of CIFAR-10. The pool has {POOL_PER_CLASS} other images of each of the ten. "
        f"*In its group* is the share of a class's images in its largest group that is {PURE:.0%} pure, or 0 if it has none: "
        f"{percent([np.mean([x['whole'] for x in groups])], 1)} on average. The next cells give a group's commonest class, its size, and "
        "its purity. The three largest are then named so, whole, and the heads are refitted. The last column is the accuracy on "
        f"{photos.CIFAR_TESTED} fresh images of each held-out class.",
        table(
            ["Held out", "In its group", "Largest group", "Second", "Third", "Fourth", "Accuracy once named"],
            [
                [", ".join(x["held_out"]), whole, *[*cells, "", "", "", ""][:4], percent([x["accuracy"]], 1)]
                for x in groups
                for whole in [", ".join(percent([share], 0) for share in x["whole"])]
                for cells in [[f"{g['class']}, {g['size']}, {g['purity']:.0%}" for g in x["groups"]]]
            ],
        ),
        "Data: CIFAR-10 (Krizhevsky), EuroSAT (Helber et al.; Copernicus Sentinel data).",
    ]
    publish("labels", "Wrong labels and new classes", sections, {"swaps": swaps, "strays": strays, "groups": groups})


if __name__ == "__main__":
    main()
