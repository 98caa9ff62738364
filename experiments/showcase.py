"""The README's picture: the default model's answers on aerial photos, picked at random."""

import warnings

import numpy as np
from matplotlib.figure import Figure

import pyroset
from experiments import material, photos
from experiments.output import REPORTS, publish

REJECT_RATE, PER_ROW, SEED = 0.05, 7, 0
RIGHT, WRONG = "#00609a", "#a84400"


def main() -> None:
    warnings.simplefilter("ignore", pyroset.PyrosetWarning)
    data, random = material.eurosat(unknown := material.EUROSAT_UNKNOWNS[1]), np.random.default_rng(SEED)
    model = pyroset.fit(data.train.names(), data.train.labels, reject_rate=REJECT_RATE, seed=SEED)
    sets = {
        "Classes that it was fitted on": data.part("test"),
        "Classes that it never saw": data.unknown_tests["other classes"],
    }
    figure, results = Figure(figsize=(11, 4.3), layout="constrained"), []
    for row, (title, images) in zip(figure.subfigures(2, squeeze=False)[:, 0], sets.items(), strict=True):
        row.suptitle(title, x=0.005, ha="left", weight="bold")
        picked = images[random.permutation(len(images))[:PER_ROW]]
        prediction = model.predict(picked.names())
        cells = zip(row.subplots(1, PER_ROW), picked.pictures(), picked.labels, prediction.label, strict=True)
        for axes, picture, truth, label in cells:
            is_right = label == (truth if truth in model.classes else "unknown")
            axes.imshow(picture, interpolation="lanczos")
            axes.set(xticks=[], yticks=[], frame_on=False)
            axes.set_title(truth, size=8, color="#566070", pad=3)
            axes.set_xlabel(f"{'✓' if is_right else '✗'} {label}", size=9, color=RIGHT if is_right else WRONG)
            results.append({"truth": truth, "label": label})
    figure.savefig(REPORTS / "showcase.jpg", dpi=110)
    sections = [
        f"The defaults at a reject rate of {REJECT_RATE:.0%}, fitted on {len(data.train):,} images of seven classes, with no "
        f"negatives. {', '.join(unknown)} are held out. Each row is {PER_ROW} test images, drawn at random with seed {SEED}. "
        "The true class is above each, and the model's label below. [Photos](photos.md) measures this split and others.",
        "![Aerial photos with the model's labels](showcase.jpg)",
        photos.EUROSAT_CREDIT,
    ]
    publish("showcase", "Aerial photos, known and unknown", sections, results)


if __name__ == "__main__":
    main()
