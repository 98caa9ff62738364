"""The paper's Fig. 1 as a real experiment: cats and dogs are known, cows and chickens are not."""

import warnings

import numpy as np
from matplotlib.figure import Figure

import pyroset
from experiments.output import REPORTS, percent, publish, table

CENTRES = {"cat": (-1.6, 0.0), "dog": (1.6, 0.0), "cow": (0.0, 3.6), "chicken": (-4.6, -3.4)}
STYLES = {"cat": ("#0072B2", "o"), "dog": ("#E69F00", "s"), "cow": ("#000000", "^"), "chicken": ("#CC79A7", "X")}
LABELS = {"cat": (-1.8, 1.5), "dog": (1.8, 1.5), "cow": (2.9, 3.5), "chicken": (-1.1, -3.9)}
SURE, N_FITTED, N_TESTED, SEED = 0.9, 600, 500, 0


def main() -> None:
    random = np.random.default_rng(SEED)

    def sample(name: str, count: int) -> np.ndarray:
        return random.normal(CENTRES[name], 0.6 if name in ("cat", "dog") else 0.4, (count, 2))

    known = np.concatenate([sample("cat", N_FITTED), sample("dog", N_FITTED)])
    model = pyroset.fit(known, ["cat"] * N_FITTED + ["dog"] * N_FITTED, encoder="none", guide="meanfield")
    tests = {name: sample(name, N_TESTED) for name in CENTRES}
    across, up = np.meshgrid(np.linspace(-6.5, 6.5, 260), np.linspace(-5.2, 5.2, 208))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pyroset.PyrosetWarning)  # most of the plane is rightly rejected
        plane = model.predict(np.column_stack([across.ravel(), up.ravel()]))
        predictions = {name: model.predict(points) for name, points in tests.items()}

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = {"A Bayesian classifier alone": plane.known_probs, "pyroset: with the set head": plane.probs[:, :2]}
    for axes, (title, probs) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        shade = probs @ (np.array([[0.55, 0.76, 0.92], [0.98, 0.84, 0.55]]) - 1)
        shade *= np.clip(2 * probs.max(1, keepdims=True) - 1, 0, 1)
        axes.imshow((1 + shade).reshape(*across.shape, 3), origin="lower", extent=(-6.5, 6.5, -5.2, 5.2))
        for name, (colour, marker) in STYLES.items():
            axes.scatter(*tests[name][:70].T, s=12, color=colour, marker=marker, linewidths=0)
            text = f"{name}s" if name in model.classes else f"{name}s (never seen)"
            axes.annotate(text, LABELS[name], ha="center")
        axes.set(title=title, xlabel="feature 1")
    figure.axes[0].set_ylabel("feature 2")
    figure.supxlabel("Blue: sure of cat. Orange: sure of dog. White: unsure, or unknown.", fontsize=10)
    figure.savefig(REPORTS / "animals.png", dpi=110)

    results = {
        name: {
            "sure_alone": float((x.known_probs.max(1) >= SURE).mean()),
            "rejected": float((x.class_index < 0).mean()),
        }
        for name, x in predictions.items()
    }
    rows = [[name, *(percent([value], 1) for value in x.values())] for name, x in results.items()]
    sections = [
        f"{len(CENTRES)} Gaussian clusters of 2-D features, seed {SEED}. The model is fitted on {N_FITTED} cats and {N_FITTED} dogs with "
        f'`encoder="none"`, the mean-field guide, the default recipe and no negatives, then tested on {N_TESTED} of each animal.',
        "![The classifier alone is sure that chickens are cats; with the set head they are unknown](animals.png)",
        table(["", f"Class head alone at least {SURE:.0%} sure (%)", "Rejected with the set head (%)"], rows),
    ]
    publish("animals", "Cats, dogs, cows and chickens", sections, results)


if __name__ == "__main__":
    main()
