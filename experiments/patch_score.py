"""Where the patch score earns its cost: with several classes, and with one whose unknowns are other things."""

import warnings
from functools import partial

from experiments import material, photos
from experiments.output import percent, publish, resumable, table
from pyroset import PyrosetWarning
from pyroset.base.devices import resolve_device
from pyroset.data.dataset import dataset
from pyroset.data.samples import Samples
from pyroset.data.splits import fair_test
from pyroset.predictive.metrics import auroc
from pyroset.training.fitting import fit_model
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings

ONE_CLASS = ("Forest", "Highway", "Residential")


def one_class(data: Samples, name: str) -> Samples:
    tested = Samples.join([data.part("test"), *data.unknown_tests.values()])
    is_known = tested.labels == name
    train = data.train[data.train.labels == name]
    return dataset(train, test=tested[is_known], unknown_tests={"others": tested[~is_known]})


def measure(data: Samples, seed: int, *, patch_scores: bool) -> float:
    settings = Settings.of(options=[f"recipe.patch_scores={patch_scores}"], seed=seed)
    fit = fit_model(start := set_up(data, settings, resolve_device("auto"), hold_out_test=True), settings)
    sets = fair_test(start.samples), Samples.join(start.samples.unknown_tests.values())
    return auroc(*(fit.model.predict_features(fit.data.exact(x)).unknown_score for x in sets))


def main() -> None:
    warnings.simplefilter("ignore", PyrosetWarning)
    aerial = [material.development_eurosat(unknown) for unknown in material.DEVELOPMENT_UNKNOWNS]
    cases = {
        "Spare coffee 3/1": photos.spare_coffee(),
        "EuroSAT 7/3": aerial,
        "EuroSAT 1/9": [one_class(next(x for x in aerial if name in x.train.labels), name) for name in ONE_CLASS],
    }
    results = {
        name: {
            str(on): [
                resumable(f"patch-score-{number}-{seed}-{on}", partial(measure, data, seed, patch_scores=on))
                for seed, data in enumerate(splits)
            ]
            for on in (False, True)
        }
        for number, (name, splits) in enumerate(cases.items())
    }
    rows = [
        [name, *(percent(values, 1) for values in (x["False"], x["True"], map(float.__sub__, x["True"], x["False"])))]
        for name, x in results.items()
    ]
    sections = [
        "AUROC in percent, on development material: the mean and standard deviation over the class splits. The one known "
        f"class is {', '.join(ONE_CLASS)} in turn. [Inspection](inspection.md) measures flaws, and what the score costs.",
        table(["Known/unknown classes", "Without", "With the patch score", "Gain"], rows),
        "Data: EuroSAT (Helber et al.; Copernicus Sentinel data), coffee leaves (Esgario, Krohling and Ventura).",
    ]
    publish("patch-score", "The patch score beyond inspection", sections, results)


if __name__ == "__main__":
    main()
