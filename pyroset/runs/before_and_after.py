"""What a refit changed, measured on images that neither model trained on."""

import re
import warnings
from typing import Any

import numpy as np

from pyroset.base.errors import PyrosetWarning
from pyroset.base.messages import note
from pyroset.data.groups import assign_folds
from pyroset.data.names import UNKNOWN, counted
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.splits import fair_test
from pyroset.encoders.features import FeatureStore
from pyroset.model.model import Model
from pyroset.predictive.metrics import headline_key, separation
from pyroset.predictive.prediction import Prediction
from pyroset.training.fitting import fit_model
from pyroset.training.forecast import side_by_side
from pyroset.training.setting_up import SetUp
from pyroset.training.settings import Settings

Row = tuple[str, float, float]
"""A measure, and its value before and after."""
_BATCH_SIZE = 1024
_SHOWN_FIRST = (r", caught at \S+$", "^known, rejected$", ", AUROC$", ", rejected$")


def before_and_after(before: Model, after: Model, start: SetUp, settings: Settings) -> dict[str, Any]:
    """`rows` and `notes`. The models share an encoder, and `after` was fitted from `start`."""
    samples, models, seen_before = start.samples, (before, after), before.seen.fitted_on
    if not len(test := fair_test(samples).without(seen_before)):
        return {"rows": [], "notes": ["No test image is new to both models, so they are not compared."]}
    known = [_predict(model, start.features, test) for model in models]
    rows = _known_rows(models, known, test.labels)
    notes = [f"On {len(test):,} known test images. Refitting alone moves a few of them."]
    if not np.isin(test.labels, before.classes).all():
        notes.append("Some are of a class that the earlier model lacks, and count as its mistakes.")

    unknown_tests = {name: rest for name, x in samples.unknown_tests.items() if len(rest := x.without(seen_before))}
    for name, images in unknown_tests.items():
        measures = [_separation(x, _predict(m, start.features, images)) for m, x in zip(models, known, strict=True)]
        rows += _unknown_rows(name, *measures)
    if unknown_tests:
        notes.append(f"And on {counted(sum(map(len, unknown_tests.values())), 'unknown test image')}.")

    untested = [name for name in after.classes if name not in before.classes and name not in test.labels]
    new = samples.train[np.isin(samples.train.labels, untested)]
    halves = _halves(Samples.join([new, NO_SAMPLES if unknown_tests else samples.negatives]).without(seen_before))
    if len(both := Samples.join(halves)):
        rows += _rows_by_halves(before, known[0], halves, test, start, settings)
        notes.append(
            f"The “new” rows are on only {len(both):,} images that were just labelled. After, each half is measured "
            "by a refit that lacked it. So few give rough figures, and a model's own picks are no fair sample."
        )
    if unknown_tests or UNKNOWN in both.labels:
        notes.append(headline_key(len(test)))
    elif all(forecasts := [model.forecast for model in models]):
        rows += side_by_side(*forecasts)
        notes.append(
            "For unknowns, each model's own left-out classes stand in: this is its forecast. Its share caught "
            "rests on the few oddest known images, and can move far by chance; its AUROC is steadier."
        )
    else:
        notes.append("No unknown images are new to both models; on both runs, try pyroset evaluate --unknown PATH")
    rows.sort(key=lambda row: [not re.search(x, row[0]) for x in _SHOWN_FIRST])
    return {"rows": rows, "notes": notes}


def _predict(model: Model, features: FeatureStore, images: Samples) -> Prediction:
    encode = model.neck_inputs if model.neck.reads_patch_score else features.exact
    return Prediction.join([model.predict_features(encode(batch)) for batch in images.batches(_BATCH_SIZE)])


def _known_rows(models: tuple[Model, ...], predictions: list[Prediction], truth: np.ndarray) -> list[Row]:
    before, after = (
        {
            "accuracy": x.label == truth,
            "closed set accuracy": np.array(model.classes)[x.known_probs.argmax(1)] == truth,
            "rejected": x.class_index < 0,
        }
        for model, x in zip(models, predictions, strict=True)
    )
    if len(models[-1].classes) == 1:
        del after["closed set accuracy"]
    return [(f"known, {name}", float(before[name].mean()), float(after[name].mean())) for name in after]


def _separation(known: Prediction, unknown: Prediction) -> np.ndarray:
    found = separation(known.unknown_score, np.ones(len(known), bool), unknown.unknown_score)
    return np.array([found["caught_at_5"], found["auroc"], (unknown.class_index < 0).mean()])


def _unknown_rows(name: str, before: np.ndarray, after: np.ndarray) -> list[Row]:
    titles = (f"{name}, {x}" for x in ("caught at 5%", "AUROC", "rejected"))
    return list(zip(titles, before.tolist(), after.tolist(), strict=True))


def _halves(images: Samples) -> list[Samples]:
    """Without any label that would lie in only one."""
    folds = assign_folds(images, 2, np.random.default_rng(0))
    is_in_both = np.isin(images.labels, np.intersect1d(images.labels[folds == 0], images.labels[folds == 1]))
    return [images[is_in_both & (folds == fold)] for fold in range(2)]


def _rows_by_halves(
    before: Model, known_before: Prediction, halves: list[Samples], test: Samples, start: SetUp, settings: Settings
) -> list[Row]:
    """The refit learnt from all these negatives and images of new classes, so two more refits stand in for it."""
    samples, features, separations, is_right = start.samples, start.features, [], []
    negatives = [half[half.labels == UNKNOWN] for half in halves]
    for number, (half, unknown) in enumerate(zip(halves, negatives, strict=True), 1):
        note(f"measuring on the new labels, by a refit that lacks half of them: {number} of 2")
        lacking = samples[~(samples.is_in("train", "negatives") & samples.is_among(half.digests))]
        with warnings.catch_warnings(action="ignore", category=PyrosetWarning):  # the refit itself has given them
            model = fit_model(SetUp(lacking, features), settings).model
        if len(unknown):
            separations.append(_separation(_predict(model, features, test), _predict(model, features, unknown)))
        if len(of_new_classes := half.without(unknown.digests)):
            is_right.append(_predict(model, features, of_new_classes).label == of_new_classes.labels)
    rows = [("new classes, accuracy", 0.0, float(np.concatenate(is_right).mean()))] if is_right else []
    if separations:
        earlier = _separation(known_before, _predict(before, features, Samples.join(negatives)))
        rows += _unknown_rows("new unknowns", earlier, np.average(separations, 0, list(map(len, negatives))))
    return rows
