"""Each encoder on three kinds of photos: look-alike products, everyday objects and textures."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from experiments import photos
from experiments.material import RESNET
from experiments.measuring import caught_at_5
from experiments.output import percent, publish, resumable, table
from pyroset import PyrosetWarning
from pyroset.base.devices import resolve_device
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices, fair_test
from pyroset.encoders.catalogue import DINOV2, SIGLIP, EncoderSettings
from pyroset.predictive.metrics import auroc
from pyroset.training.fitting import fit_model
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings

ENCODERS = {
    "DINOv2-small": EncoderSettings(name=DINOV2),
    "SigLIP": EncoderSettings(name=SIGLIP),
    "DINOv2-small at 112 pixels": EncoderSettings(name=DINOV2, size=112),
    "ResNet-18": EncoderSettings(name=RESNET),
    "Autoencoder": EncoderSettings(name="autoencoder"),
}
MEASURES = {"caught_at_5": "Caught at 5%", "auroc": "AUROC", "accuracy": "Closed-set accuracy"}
Scores = dict[str, list[float]]
"""By measure, a value for each split."""


def score(cases: list[Samples], encoder: EncoderSettings) -> Scores:
    """Case i has seed i."""
    scores: Scores = {measure: [] for measure in MEASURES}
    for seed, case in enumerate(cases):
        settings = replace(Settings.of(encoder=DINOV2, seed=seed), encoder=encoder)
        start = set_up(case, settings, resolve_device("auto"), hold_out_test=True)
        fit, splits = fit_model(start, settings), start.samples
        sets = fair_test(splits), *splits.unknown_tests.values()
        known, unknown = (fit.model.predict_features(fit.data.features.exact(x)) for x in sets)
        is_right = known.known_probs.argmax(1) == class_indices(fair_test(splits).labels, splits.classes)
        scores["accuracy"].append(float(is_right.mean()))
        scores["caught_at_5"].append(caught_at_5(known.unknown_score, unknown.unknown_score))
        scores["auroc"].append(auroc(known.unknown_score, unknown.unknown_score))
    return scores


def cells(row: dict[str, Scores], measure: str) -> list[str]:
    values = [scores[measure] for scores in row.values()]
    return [*(percent(x, 1) for x in values), percent([np.mean([np.mean(x) for x in values])], 1)]


def main() -> None:
    warnings.simplefilter("ignore", PyrosetWarning)
    benchmarks = {name: x for name, x in photos.benchmarks().items() if not name.startswith("EuroSAT")}
    results = {
        title: {
            name: resumable(f"{row}-{column}", partial(score, cases, encoder))
            for column, (name, cases) in enumerate(benchmarks.items())
        }
        for row, (title, encoder) in enumerate(ENCODERS.items())
    }
    sections = [
        "The default recipe and guide, with no negatives, on three of the [photo benchmarks](photos.md). Figures "
        "are percent: the mean and standard deviation over the class splits, where split *i* has seed *i*.",
        *(
            table([title, *benchmarks, "Mean"], [[name, *cells(row, measure)] for name, row in results.items()])
            for measure, title in MEASURES.items()
        ),
        "Data: groceries (Klasson, Zhang and Kjellström), CIFAR-10 (Krizhevsky), coffee leaves (Esgario, Krohling and Ventura).",
    ]
    publish("encoders", "Encoders on photos", sections, results)


if __name__ == "__main__":
    main()
