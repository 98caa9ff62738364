"""Whether a sampler's chains agree, judged on predictive quantities. Independent draws never come here."""

from pathlib import Path
from typing import Any

import numpy as np

from pyroset.analysis.diagnostics.section import GUIDE_OF, HEADS, Section, cell, finite
from pyroset.base import arviz_compat

RHAT_LIMIT, LEAST_ESS = 1.05, 100


def measure(traces: np.ndarray, diverging: np.ndarray | None) -> dict[str, Any]:
    """The worst over the traced quantities, with None where a chain never moved, and each one's own figures."""
    statistics = arviz_compat.convergence(traces)
    stuck = (traces == traces[:, :1]).all(1).any(0)
    statistics = {name: np.where(stuck, np.nan, values) for name, values in statistics.items()}
    return {
        "chains": traces.shape[0],
        "samples": traces.shape[1],
        "rhat": finite(statistics["rhat"].max()),
        "ess_bulk": finite(statistics["ess_bulk"].min()),
        "ess_tail": finite(statistics["ess_tail"].min()),
        "divergences": None if diverging is None else int(diverging.sum()),
        "by_quantity": {name: [finite(x) for x in values] for name, values in statistics.items()},
    }


def save(path: Path, traces: np.ndarray, diverging: np.ndarray | None) -> None:
    groups: dict[str, arviz_compat.Variables] = {
        "posterior": {"mean_log_likelihood": ([], traces[..., 0]), "log_odds": (["hard_image"], traces[..., 1:])}
    }
    if diverging is not None:
        groups["sample_stats"] = {"diverging": ([], diverging)}
    arviz_compat.write_netcdf(
        path, groups, {}, "On training images: the mean fit, and the label's log odds on the hardest."
    )


def mixed(x: dict[str, Any]) -> bool:
    return x["rhat"] is not None and x["rhat"] <= RHAT_LIMIT


def describe(numbers: dict[str, dict[str, Any]], heads: dict[str, dict[str, Any]]) -> Section:
    section, rows = Section(), []
    for name, x in numbers.items():
        guide, prefix = heads[name]["guide"], GUIDE_OF[name]
        subject, ess = f"The {HEADS[name]}'s {guide} chains", min(x["ess_bulk"] or 0, x["ess_tail"] or 0)
        figures = (cell(x[key], ",.0f") for key in ("ess_bulk", "ess_tail", "divergences"))
        rows.append([HEADS[name], f"{x['chains']} × {x['samples']:,}", cell(x["rhat"], ".3f"), *figures])
        longer = f"Raise {prefix}.samples" + f" or {prefix}.thin" * (guide == "sgld") + " with --option"
        if not mixed(x):
            cause = "one never moved" if x["rhat"] is None else f"R-hat {x['rhat']:.2f}, above {RHAT_LIMIT}"
            section.warning(
                f"{subject} have not mixed ({cause}), so their draws do not represent the posterior.",
                f"{longer}, or use another guide.",
            )
        elif ess < LEAST_ESS:
            section.warning(f"{subject} are worth only {ess:.0f} independent draws; aim for {LEAST_ESS}.", f"{longer}.")
        elif not x["divergences"]:
            bias = "R-hat cannot see the bias of a finite step: halve the step size and compare."
            section.ok(f"{subject} agree (R-hat {x['rhat']:.3f}, ESS {ess:,.0f} or more).", bias * (guide == "sgld"))
        if x["divergences"]:
            section.warning(
                f"{subject} diverged {x['divergences']:,} time(s), so they may miss part of the posterior.",
                f"Raise {prefix}.warmup with --option.",
            )
    header = ["Head", "chains × samples", "R-hat", "bulk ESS", "tail ESS", "divergences"]
    section.table("Chains: the worst of the traced predictive quantities", header, rows)
    if names := [HEADS[name] for name, head in heads.items() if head["kind"] == "independent"]:
        section.ok(
            f"The draws of the {' and '.join(names)} are independent, so no R-hat is given: any such draws pass it. "
            "A small Monte Carlo error does not show that the guide is near the true posterior."
        )
    return section
