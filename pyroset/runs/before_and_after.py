"""What a refit changed, measured on images that neither model trained on."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pyroset.base.batches import Concatenation
from pyroset.base.errors import PyrosetWarning
from pyroset.base.messages import note
from pyroset.base.torch_state import isolated
from pyroset.data.groups import assign_folds
from pyroset.data.images import Images
from pyroset.data.names import UNKNOWN, counted
from pyroset.encoders.features import FeatureStore
from pyroset.model.fitted import FittedModel
from pyroset.model.network import Outputs
from pyroset.predictive.metrics import auroc
from pyroset.predictive.prediction import Prediction
from pyroset.training.fitting import fit_model
from pyroset.training.setting_up import SetUp
from pyroset.training.settings import Settings

Row = tuple[str, float, float]
"""A measure, and its value before and after."""
_BATCH_SIZE = 1024


def before_and_after(
    before: FittedModel, seen_before: np.ndarray, after: FittedModel, start: SetUp, settings: Settings
) -> dict[str, Any]:
    """`rows` and `notes`. The models share an encoder. `before` was fitted on the digests `seen_before`, and `after`
    on `start`.
    """
    splits, models = start.splits, (before, after)
    if not len(test := splits.test.without(seen_before)):
        return {"rows": [], "notes": ["No test image is new to both models, so they are not compared."]}
    known = [_predict(model, start.features, test) for model in models]
    rows = _known_rows(models, known, test.labels)
    notes = [f"On {len(test):,} known test images. Refitting alone moves a few of them."]
    if not np.isin(test.labels, before.classes).all():
        notes.append("Some are of a class that the earlier model lacks, and count as its mistakes.")

    unknown_tests = {name: rest for name, x in splits.unknown_tests.items() if len(rest := x.without(seen_before))}
    new_negatives = splits.negatives.without(seen_before)
    if unknown_tests:
        for name, images in unknown_tests.items():
            measures = [_separation(x, _predict(m, start.features, images)) for m, x in zip(models, known, strict=True)]
            rows += _unknown_rows(name, *measures)
        notes.append(f"And on {counted(sum(map(len, unknown_tests.values())), 'unknown test image')}.")
    elif len(np.unique(new_negatives.group_ids)) > 1:
        earlier = _separation(known[0], _predict(before, start.features, new_negatives))
        rows += _unknown_rows("new unknowns", earlier, _by_halves(new_negatives, test, start, settings))
        notes.append(
            f"The new unknowns are the {len(new_negatives):,} that were just labelled so. After, each half is measured "
            "by a refit that lacked it. If the earlier model picked them, they are no fair sample of your unknowns."
        )
    elif all(forecasts := [model.provenance.get("forecast") for model in models]):
        rows += _forecast_rows(*forecasts)
        notes.append("With no unknown test images, each model's own left-out classes stand in: this is its forecast.")
    else:
        notes.append(f"To measure unknowns too, label two or more images {UNKNOWN}, or use pyroset evaluate --unknown.")
    return {"rows": rows, "notes": notes}


def _predict(model: FittedModel, features: FeatureStore, images: Images) -> Prediction:
    network, outputs = model.network, Concatenation[Outputs](len(images))
    encode = network.features if network.neck.reads_patch_score else features.exact
    with isolated(model.encoder.device), torch.no_grad():
        for batch in images.batches(_BATCH_SIZE):
            outputs.append(network.outputs(encode(batch)), len(batch))
        return model.decide(outputs.joined(), model.reject_rate)


def _known_rows(models: tuple[FittedModel, ...], predictions: list[Prediction], truth: np.ndarray) -> list[Row]:
    before, after = (
        {
            "accuracy": x.label == truth,
            "closed set accuracy": np.array(model.classes)[x.known_probs.argmax(1)] == truth,
            "rejected": x.class_index < 0,
        }
        for model, x in zip(models, predictions, strict=True)
    )
    return [(f"known, {name}", float(before[name].mean()), float(after[name].mean())) for name in before]


def _separation(known: Prediction, unknown: Prediction) -> np.ndarray:
    return np.array([(unknown.class_index < 0).mean(), auroc(known.unknown_score, unknown.unknown_score)])


def _unknown_rows(name: str, before: np.ndarray, after: np.ndarray) -> list[Row]:
    return list(zip((f"{name}, rejected", f"{name}, AUROC"), before.tolist(), after.tolist(), strict=True))


def _by_halves(negatives: Images, test: Images, start: SetUp, settings: Settings) -> np.ndarray:
    """The refit learnt from every one of these, so two more refits stand in for it."""
    folds, measures = assign_folds(negatives, 2, np.random.default_rng(settings.seed)), []
    for fold in range(2):
        note(f"measuring on the new unknowns, by a refit that lacks half of them: {fold + 1} of 2")
        held_out = negatives[folds == fold]
        splits = replace(start.splits, negatives=start.splits.negatives.without(held_out.digests))
        with warnings.catch_warnings(action="ignore", category=PyrosetWarning):  # the refit itself has given them
            model = fit_model(replace(start, splits=splits), settings).model
        measures.append(_separation(*(_predict(model, start.features, x) for x in (test, held_out))))
    return np.average(measures, 0, np.bincount(folds))


def _forecast_rows(before: Any, after: Any) -> list[Row]:
    earlier, later = ({x["reject_rate"]: x["mean"] for x in forecast["caught"]} for forecast in (before, after))
    rows = [(f"left-out classes, rejected at {100 * x:.3g}%", earlier[x], later[x]) for x in earlier if x in later]
    return [*rows[:2], ("left-out classes, AUROC", before["auroc"]["mean"], after["auroc"]["mean"])]
