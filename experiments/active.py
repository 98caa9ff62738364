"""Active labelling, simulated with public labels: `suggest` against random picks."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments import material
from experiments.output import REPORTS, percent, publish, resumable, table
from pyroset.base.devices import resolve_device
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.labelling.pool import ScoredPool
from pyroset.predictive import metrics
from pyroset.training.fitting import fit_model
from pyroset.training.refitting import add_labels
from pyroset.training.setting_up import SetUp, set_up
from pyroset.training.settings import Settings

SEEDS, ROUNDS, PER_ROUND, UNKNOWN_SHARE = (0, 1, 2), 5, 20, 0.1
OPTIONS = ("encoder.size=16", "guide.min_steps=150")  # every round is a fit, so each must be quick
STRATEGIES = {"suggest": "#0072B2", "random": "#E69F00"}


def _pool(known: Samples, others: Samples, random: np.random.Generator) -> Samples:
    count = round(len(known) * UNKNOWN_SHARE / (1 - UNKNOWN_SHARE))
    return Samples.join([known, others[random.permutation(len(others))[:count]].labelled("unknown")])


def digits(seed: int, random: np.random.Generator) -> tuple[Samples, Samples, str]:
    data, everything = material.digits(material.DIGIT_SPLITS[seed]), material.paper().train
    known = data.train[random.permutation(len(data.train))]
    pool = _pool(known[600:2400], everything[~np.isin(everything.digests, known.digests)], random)
    return data.with_parts(train=known[:600], val=NO_SAMPLES), pool, "autoencoder"


def eurosat(seed: int, random: np.random.Generator) -> tuple[Samples, Samples, str]:
    data, (everything, numbers) = material.eurosat(material.EUROSAT_UNKNOWNS[seed]), material.eurosat_files()
    first = np.isin(data.train.digests, everything.digests[numbers <= 50])
    others = everything[(numbers <= material.EUROSAT_FITTED) & ~np.isin(everything.digests, data.train.digests)]
    return data.with_parts(train=data.train[first]), _pool(data.train[~first], others, random), material.RESNET


CASES = {"MNIST 6/4": digits, "EuroSAT 7/3": eurosat}


def simulate(case: str, seed: int) -> dict[str, Any]:
    random, device = np.random.default_rng(seed), resolve_device("auto")
    data, whole_pool, encoder_name = CASES[case](seed, random)
    settings = Settings.of(encoder=encoder_name, seed=seed, options=OPTIONS)
    set_out = set_up(data, settings, device, hold_out_test=True)
    first, features, start = set_out.samples, set_out.features, fit_model(set_out, settings).model
    tests = [features.exact(images) for images in (first.part("test"), *first.unknown_tests.values())]
    curves: dict[str, Any] = {"start": {"images": len(data.train), "pool": len(whole_pool)}}
    for strategy in STRATEGIES:
        model, splits, pool, auroc, found = start, first, whole_pool, [], []
        for done in range(ROUNDS + 1):
            scores = [model.predict_features(x).unknown_score for x in tests]
            auroc.append(metrics.auroc(*scores))
            found.append(float((splits.labels[splits.is_picked] == "unknown").sum()))
            if done < ROUNDS:
                picks = (
                    ScoredPool.of(model, pool).suggestions(PER_ROUND)
                    if strategy == "suggest"
                    else random.permutation(len(pool))[:PER_ROUND]
                )
                splits = add_labels(splits, pool[picks])
                pool = pool[np.setdiff1d(np.arange(len(pool)), picks)]
                model = fit_model(SetUp(splits, features), settings).model
        curves[strategy] = {"auroc": auroc, "unknowns_labelled": found}
    return curves


def main() -> None:
    results = {
        case: [resumable(f"{make.__name__}-{seed}", partial(simulate, case, seed)) for seed in SEEDS]
        for case, make in CASES.items()
    }
    counts, figure = PER_ROUND * np.arange(ROUNDS + 1), Figure(figsize=(10, 3.8), layout="constrained")
    starts = " ".join(
        "{} starts from {images:,} images with a pool of {pool:,}.".format(case, **seeds[0]["start"])
        for case, seeds in results.items()
    )
    sections = [
        f"A small first fit, then {ROUNDS} rounds of {PER_ROUND} labels from a pool with {UNKNOWN_SHARE:.0%} unknowns, refitting "
        "on the stored encoder after each. The data sets' public labels stand in for a person, who answers `unknown` for any "
        f"other class. {starts} "
        "Seed *i* uses class split *i* of the benchmarks on [digits](benchmarks.md) and [photos](photos.md). AUROC, in percent, is on separate test images. "
        f"To save time, every fit has `--option {' --option '.join(OPTIONS)}`.",
        "![AUROC against the number of labels, for suggested and random picks](active.png)",
    ]
    for axes, (case, seeds) in zip(figure.subplots(1, 2), results.items(), strict=True):
        curves = {name: np.array([seed[name]["auroc"] for seed in seeds]) for name in STRATEGIES}
        rows = []
        for name, colour in STRATEGIES.items():
            axes.plot(counts, 100 * curves[name].mean(0), "o-", color=colour, label=name)
            axes.plot(counts, 100 * curves[name].T, color=colour, alpha=0.25, linewidth=1)
            found = np.mean([seed[name]["unknowns_labelled"][-1] for seed in seeds])
            rows.append([name, *(percent(column, 1) for column in curves[name].T), f"{found:.0f}"])
        axes.set(title=f"{case}: mean, and each seed", xlabel="labels", ylabel="AUROC (%)", xticks=counts)
        axes.legend(frameon=False)
        goal = curves["random"].mean(0)[-1]
        reached = counts[curves["suggest"].mean(0) >= goal]
        outcome = f"first reaches it at {reached[0]} labels" if len(reached) else "does not reach it"
        text = f"Random picks end at {100 * goal:.1f}, and `suggest` {outcome}."
        sections += [f"## {case}", table(["Labels", *map(str, counts), "Unknowns found"], rows), text]
    figure.savefig(REPORTS / "active.png", dpi=110)
    credit = "Data: MNIST (LeCun, Cortes and Burges), EuroSAT (Helber et al.; Copernicus Sentinel data)."
    publish("active", "Active labelling", [*sections, credit], results)


if __name__ == "__main__":
    main()
