"""The default recipe with the dropout guide on the digit benchmarks, beside each baseline on the same features."""

import warnings
from collections.abc import Callable
from functools import partial

from experiments import material, measuring
from experiments.measuring import benchmark
from experiments.output import publish
from pyroset import PyrosetWarning
from pyroset.analysis.comparison.baselines import MAX_BASELINE_IMAGES
from pyroset.data.samples import Samples

N_SEEDS = 3
HELD_OUT_DIGITS = "MNIST 6/4"


def main() -> None:
    warnings.simplefilter("ignore", PyrosetWarning)
    digits: list[Callable[[], Samples]] = [partial(material.digits, known) for known in material.DIGIT_SPLITS]
    results = {
        "Paper's data": benchmark("Paper's data", [material.paper] * N_SEEDS),
        "No negatives": benchmark("No negatives", [material.no_negatives] * N_SEEDS),
        HELD_OUT_DIGITS: benchmark(HELD_OUT_DIGITS, digits),
        f"{HELD_OUT_DIGITS}, supervised": benchmark("supervised", digits, "supervised"),
    }
    paper, by_table = material.paper(), [["Paper's data"], ["No negatives"], list(results)[2:]]
    sections = [
        "The defaults, which give digits the autoencoder. Figures are percent: the mean and standard deviation over "
        f"seeds 0 to {N_SEEDS - 1}, or over the class splits, where split *i* has seed *i*. Held-out images calibrate.",
        f"- **Paper's data:** MNIST as known, with {len(paper.negatives):,} labelled and {len(paper.part('unlabeled')):,} unlabelled "
        "notMNIST glyphs, so notMNIST is a kind seen in training.\n"
        "- **No negatives:** MNIST alone.\n"
        f"- **{HELD_OUT_DIGITS}:** the known digits are {', '.join(material.DIGIT_SPLITS)}; the other four are unknown. "
        "*Supervised* is with `--encoder supervised`.",
        measuring.headlines(results),
        measuring.rejections(results),
        "## Beside the baselines",
        f"Softmax and logit come from a MAP class head on what our class head reads. The distances use {MAX_BASELINE_IMAGES:,} training "
        "images, in the embedding unless a row says otherwise.",
        *(measuring.against_baselines({name: results[name] for name in names}) for names in by_table),
        "## The forecast",
        measuring.forecasts({HELD_OUT_DIGITS: results[HELD_OUT_DIGITS]}),
        material.CREDITS,
    ]
    publish("benchmarks", "Benchmarks on digits", sections, results)


if __name__ == "__main__":
    main()
