"""Whether averaging over the draws does worse than the single network behind them: the mark of too wide a guide."""

from typing import Any

import numpy as np

from pyroset.analysis.diagnostics.section import GUIDE_OF, HEADS, Section
from pyroset.predictive.metrics import auroc
from pyroset.runs.results import Results

CLEAR_DROP = 0.02
_MEASURES = {"class_head": "closed-set accuracy", "set_head": "AUROC"}
_NARROWER = {
    "dropout": "lower {0}.input_rate and {0}.hidden_rate",
    "meanfield": "lower {0}.temperature and {0}.initial_scale",
    "sgld": "lower {0}.step_size or {0}.temperature",
}


def measure(known: Results, unknown: dict[str, Results]) -> dict[str, dict[str, float]]:
    """On all the test images. The set head can be scored only if some of them are unknown."""
    numbers: dict[str, dict[str, float]] = {"class_head": {"images": len(known.truth)}}
    if unknown:
        numbers["set_head"] = {"images": min(len(known.truth), sum(len(x.truth) for x in unknown.values()))}
    for key, which in (("draws", "prediction"), ("point", "point")):
        prediction = getattr(known, which)
        numbers["class_head"][key] = float((prediction.known_probs.argmax(1) == known.truth).mean())
        if unknown:
            scores = np.concatenate([getattr(x, which).unknown_score for x in unknown.values()])
            numbers["set_head"][key] = auroc(prediction.unknown_score, scores)
    return numbers


def describe(numbers: dict[str, dict[str, float]], heads: dict[str, dict[str, Any]]) -> Section:
    section, rows = Section(), []
    for name, x in numbers.items():
        if heads[name]["kind"] == "point":
            continue
        rows.append([HEADS[name], _MEASURES[name], f"{x['draws']:.2%}", f"{x['point']:.2%}"])
        if x["point"] - x["draws"] > max(CLEAR_DROP, 2.5 / x["images"]):  # two images are no evidence
            guide = heads[name]["guide"]
            remedy = _NARROWER.get(guide, "lower {0}.prior_scale").format(GUIDE_OF[name])
            section.warning(
                f"The {HEADS[name]}'s {guide} draws have {_MEASURES[name]} {x['draws']:.1%}, where its single best "
                f"network has {x['point']:.1%}: the approximate posterior is too wide.",
                f"With --option, {remedy}; or use another guide.",
            )
    if rows and not section.findings:
        section.ok("Averaging over the draws does not score clearly below the single network behind them.")
    section.table("The draws against the single network behind them", ["Head", "measure", "draws", "single"], rows)
    return section
