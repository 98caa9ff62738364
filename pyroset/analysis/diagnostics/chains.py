"""Whether a sampler's chains agree, judged on predictive quantities. Independent draws never come here."""

from pathlib import Path
from typing import Any

import numpy as np

from pyroset.analysis.diagnostics.section import Section, cell
from pyroset.base import arviz_compat
from pyroset.guides.base import guide_type
from pyroset.guides.chains import why_not_mixed
from pyroset.training.checks import GUIDE_OF, HEAD_TITLES, lengthening_advice

MIN_ESS = 100


def save(path: Path, traces: np.ndarray, diverging: np.ndarray | None) -> None:
    groups: dict[str, arviz_compat.Variables] = {
        "posterior": {"mean_log_likelihood": ([], traces[..., 0]), "log_odds": (["hard_image"], traces[..., 1:])}
    }
    if diverging is not None:
        groups["sample_stats"] = {"diverging": ([], diverging)}
    arviz_compat.write_netcdf(
        path, groups, {}, "On training images: the mean fit, and the label's log odds on the hardest."
    )


def describe(numbers: dict[str, dict[str, Any]], heads: dict[str, dict[str, Any]]) -> Section:
    section, rows = Section(), []
    for name, x in numbers.items():
        figures = (cell(x[key], ",.0f") for key in ("ess_bulk", "ess_tail", "divergences"))
        rows.append([HEAD_TITLES[name], f"{x['chains']} × {x['samples']:,}", cell(x["rhat"], ".3f"), *figures])
        _add_findings(section, name, heads[name]["guide"], x)
    header = ["Head", "chains × samples", "R-hat", "bulk ESS", "tail ESS", "divergences"]
    section.table("Chains: the worst of the traced predictive quantities", header, rows)
    if names := [HEAD_TITLES[name] for name, head in heads.items() if head["kind"] == "chains" and name not in numbers]:
        section.note(
            f"The chains of the {' and '.join(names)} are not judged: there is one class, or no record of them."
        )
    if names := [HEAD_TITLES[name] for name, head in heads.items() if head["kind"] == "independent"]:
        section.ok(
            f"The draws of the {' and '.join(names)} are independent, so no R-hat is given: any such draws pass it. "
            "A small Monte Carlo error does not show that the guide is near the true posterior."
        )
    return section


def _add_findings(section: Section, head: str, guide: str, x: dict[str, Any]) -> None:
    subject, prefix = f"The {HEAD_TITLES[head]}'s {guide} chains", GUIDE_OF[head]
    longer = f"With --option, {lengthening_advice(head, guide_type(guide))}"
    ess = min(x["ess_bulk"] or 0, x["ess_tail"] or 0)
    if cause := why_not_mixed(x["rhat"]):
        section.warning(
            f"{subject} have not mixed ({cause}), so their draws do not represent the posterior.",
            f"{longer}; or use another guide.",
        )
    elif ess < MIN_ESS:
        section.warning(f"{subject} are worth only {ess:.0f} independent draws; aim for {MIN_ESS}.", f"{longer}.")
    elif not x["divergences"]:
        section.ok(f"{subject} agree (R-hat {x['rhat']:.3f}, ESS {ess:,.0f} or more).", guide_type(guide).unseen_bias)
    if x["divergences"]:
        section.warning(
            f"{subject} diverged {x['divergences']:,} time(s), so they may miss part of the posterior.",
            f"Raise {prefix}.warmup with --option.",
        )
