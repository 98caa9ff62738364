"""Whether averaging over the draws does worse than the single network behind them: the mark of too wide a guide."""

from dataclasses import asdict
from typing import Any

import numpy as np

from pyroset.analysis.diagnostics.section import Section
from pyroset.guides.base import guide_type
from pyroset.runs.results import Results
from pyroset.training.checks import HEAD_TITLES, WIDTH_MEASURES, WidthCheck, narrowing_advice


def measure(sets: list[Results]) -> dict[str, dict[str, Any]]:
    """The known images come first. The set head can be scored only if unknown ones follow."""
    known, *unknown = sets
    checks = {
        "class_head": WidthCheck.of_class_head(known.prediction.known_probs, known.point.known_probs, known.truth)
    }
    if unknown:
        checks["set_head"] = WidthCheck.of_set_head(
            draws=np.concatenate([x.prediction.unknown_score for x in sets]),
            point=np.concatenate([x.point.unknown_score for x in sets]),
            is_unknown=np.concatenate([x.truth < 0 for x in sets]),
        )
    return {name: asdict(check) for name, check in checks.items()}


def describe(numbers: dict[str, dict[str, Any]], heads: dict[str, dict[str, Any]]) -> Section:
    section, rows = Section(), []
    for name, values in numbers.items():
        if heads[name]["kind"] == "point" or values.get("nll") == [0, 0]:  # the latter, with one class
            continue
        check, guide = WidthCheck(**values), heads[name]["guide"]
        rows.append([HEAD_TITLES[name], WIDTH_MEASURES[name], f"{check.draws:.2%}", f"{check.point:.2%}"])
        if check.nll and check.ece:
            rows.append([HEAD_TITLES[name], "NLL", *(f"{x:.3f}" for x in check.nll)])
            rows.append([HEAD_TITLES[name], "ECE", *(f"{x:.2%}" for x in check.ece)])
        if fault := check.fault(name, guide):
            advice = f"With --option, {narrowing_advice(name, guide_type(guide))}; or use another guide."
            section.warning(f"The {fault}.", advice)
    if rows and not section.findings:
        section.ok("Averaging over the draws does not score clearly below the single network behind them.")
    section.table("The draws against the single network behind them", ["Head", "measure", "draws", "single"], rows)
    return section
