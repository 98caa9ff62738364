"""The defaults on the photo benchmarks, beside each baseline on the same features."""

import warnings
from dataclasses import replace
from functools import partial

from experiments import material, measuring, photos
from experiments.output import publish
from pyroset import PyrosetWarning


def main() -> None:
    warnings.simplefilter("ignore", PyrosetWarning)
    sets = photos.benchmarks() | {
        "Apple 3/1": photos.apple_benchmark(),
        "CIFAR-10, other images": photos.cifar_on_other_images(),
    }
    results = {name: measuring.benchmark(name, [partial(replace, x) for x in cases]) for name, cases in sets.items()}
    sections = [
        "The defaults, with no negatives: the encoder that `auto` chooses, the robust recipe and the dropout guide. Figures are percent: the "
        "mean and standard deviation over the class splits, where split *i* has seed *i*. Cross-fitting calibrates.",
        measuring.headlines(results),
        "- **Products:** the 54 grocery varieties that have a folder inside their kind's, of which 18 are unknown. Each has 16 "
        "photos of `train` to fit, and 8 of `test`, which is of other visits, to test.\n"
        f"- **CIFAR-10 6/4:** {photos.CIFAR_FITTED} random images of each class to fit, and {photos.CIFAR_TESTED} to test. "
        f"The known classes are {', '.join(photos.CIFAR_SPLITS)}.\n"
        f"- **EuroSAT 7/3:** files 1–{material.EUROSAT_FITTED} of each class to fit, and the rest up to {material.EUROSAT_LAST} to test. "
        f"The unknown classes are {'; '.join(', '.join(x) for x in material.EUROSAT_UNKNOWNS)}.\n"
        f"- **Coffee 4/1:** leaves with at most one disease, {photos.COFFEE_PER_CLASS} a class at most, of which two thirds "
        "are to fit. Each class is unknown in turn.\n"
        f"- **Apple 3/1:** {photos.APPLE_PER_CLASS} leaves a class, likewise. It was first run once the design was frozen.\n"
        "- **CIFAR-10, other images:** the same class splits, each on a draw of its own. It shows how much CIFAR-10 6/4 owes "
        "to its one draw of images.",
        "## Beside the baselines",
        "Every baseline has the same features and training images. *Last layer* is the class token alone. Softmax and logit "
        "come from a MAP class head on what our class head reads.",
        measuring.against_baselines(results),
        "The logistic regressions' penalty is chosen by five-fold cross-validation.",
        measuring.accuracies(results),
        "## At a threshold",
        "The features of training images are computed in bfloat16, where the hardware has it, and those of test images in float32.",
        measuring.rejections(results),
        "The verdicts are at the default rate.",
        measuring.verdicts(results),
        "## The forecast",
        "It is made from the known classes alone. One split's unknown classes may be easier or harder than those.",
        measuring.forecasts(results),
        f"{photos.CREDITS} Apple leaves: PlantVillage (Hughes and Salathé).",
    ]
    publish("photos", "Benchmarks on photos", sections, results)


if __name__ == "__main__":
    main()
