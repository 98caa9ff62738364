"""Each encoder on the photo benchmarks, and what each of the default's views adds on development photos."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from experiments import photos
from experiments.material import RESNET
from experiments.measuring import caught_at_5
from experiments.output import percent, publish, resumable, table
from pyroset import PyrosetWarning
from pyroset.base.devices import resolve_device
from pyroset.data.dataset import clean
from pyroset.data.samples import Samples
from pyroset.data.splits import class_indices, fair_test
from pyroset.encoders.base import Encoder
from pyroset.encoders.catalogue import DINOV2, SIGLIP, EncoderSettings, ready_made_encoder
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
_MEANS = ["class token", "block 6 mean", "block 9 mean"]
VIEWS = {
    "The class token alone": {DINOV2: _MEANS[:1]},
    "With the means of blocks 6 and 9": {DINOV2: _MEANS},
    "With the spread of block 3 too": {DINOV2: [*_MEANS, "block 3 spread"]},
    "With colour too: the default": {DINOV2: [*_MEANS, "block 3 spread", "colour"]},
    "With ResNet-18's first three stages too": {
        DINOV2: [*_MEANS, "block 3 spread", "colour"],
        RESNET: [f"stage {stage} mean" for stage in (1, 2, 3)],
    },
}
Scores = dict[str, list[float]]
"""By measure, a value for each split."""


class SomeViews(Encoder):
    """Chosen views of one or more encoders, side by side."""

    is_expensive = True
    sees_whole_picture = False  # so that no patch bank is made

    def __init__(self, data: Samples, wanted: dict[str, list[str]]) -> None:
        device, parts = resolve_device("auto"), {}
        for name, views in wanted.items():
            part = ready_made_encoder(EncoderSettings(name=name), data, 0, device)
            assert part is not None
            parts[part] = views
        widths = {view: part.views[view] for part, views in parts.items() for view in views}
        super().__init__("some views", next(iter(parts)).frame, widths)
        self.parts = parts
        self.to(device)

    def features(self, images: Samples, *, bfloat16: bool = False, keep: object = None) -> Tensor:
        by_part = {x: x.split_views(x.features(images, bfloat16=x.can_use_bfloat16)) for x in self.parts}
        return torch.cat([by_part[part][view] for part, views in self.parts.items() for view in views], 1)


def score(cases: list[Samples], choice: EncoderSettings | dict[str, list[str]]) -> Scores:
    """With an encoder, or some views. Case i has seed i."""
    scores: Scores = {"caught_at_5": [], "auroc": [], "accuracy": []}
    for seed, case in enumerate(cases):
        settings, device = Settings.of(encoder=DINOV2, seed=seed), resolve_device("auto")
        if isinstance(choice, EncoderSettings):
            start = set_up(case, replace(settings, encoder=choice), device, hold_out_test=True)
        else:
            with mock.patch(
                "pyroset.training.setting_up.ready_made_encoder", return_value=SomeViews(clean(case), choice)
            ):
                start = set_up(case, settings, device, hold_out_test=True)
        fit, splits = fit_model(start, settings), start.samples
        sets = fair_test(splits), *splits.unknown_tests.values()
        known, unknown = (fit.model.predict_features(fit.data.features.exact(x)) for x in sets)
        is_right = known.known_probs.argmax(1) == class_indices(fair_test(splits).labels, splits.classes)
        scores["accuracy"].append(float(is_right.mean()))
        scores["caught_at_5"].append(caught_at_5(known.unknown_score, unknown.unknown_score))
        scores["auroc"].append(auroc(known.unknown_score, unknown.unknown_score))
    return scores


def run(kind: str, sets: dict[str, list[Samples]], choices: dict[str, Any]) -> dict[str, dict[str, Scores]]:
    return {
        title: {
            name: resumable(f"{kind}-{row}-{column}", partial(score, cases, choice))
            for column, (name, cases) in enumerate(sets.items())
        }
        for row, (title, choice) in enumerate(choices.items())
    }


def tables(results: dict[str, dict[str, Scores]]) -> list[str]:
    def of(measure: str, title: str) -> str:
        rows = [
            [
                name,
                *(percent(x[measure], 1) for x in row.values()),
                percent([np.mean([np.mean(x[measure]) for x in row.values()])], 1),
            ]
            for name, row in results.items()
        ]
        return table([title, *next(iter(results.values())), "Mean"], rows)

    return [of("caught_at_5", "Caught at 5%"), of("auroc", "AUROC"), of("accuracy", "Closed-set accuracy")]


def main() -> None:
    warnings.simplefilter("ignore", PyrosetWarning)
    encoders = run("encoders", photos.benchmarks(), ENCODERS)
    views = run("views", photos.development(), VIEWS)
    sections = [
        "The default recipe and guide, with no negatives. Figures are percent: the mean and standard deviation over the "
        "class splits, where split *i* has seed *i*.",
        "## On the benchmarks",
        "They are described with [the default's results](photos.md).",
        *tables(encoders),
        "## The views",
        "These were chosen on development photos, which no benchmark tests on: 15 classes of CIFAR-100, other splits of "
        "EuroSAT's training files, the coffee leaves that the benchmark leaves over, and white blood cells.",
        *tables(views),
        photos.CREDITS,
    ]
    publish("encoders", "Encoders on photos", sections, {"encoders": encoders, "views": views})


if __name__ == "__main__":
    main()
