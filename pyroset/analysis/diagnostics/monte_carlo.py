"""How much of a prediction is owed to the particular draws, and which decisions other draws could change.

Errors of functions of the two heads' means come from the delta method: linearise the function, and take the
standard error of that linear form over each head's draws. The heads are independent, so the variances add.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pyroset.analysis.diagnostics.section import GUIDE_OF, HEADS, Section, cell
from pyroset.base import arviz_compat
from pyroset.base.devices import rows_per_chunk
from pyroset.predictive.posterior import Posterior
from pyroset.predictive.prediction import standard_error
from pyroset.training.settings import MAX_DRAWS

OPEN_WITHIN = 2.0  # standard errors of a decision's boundary
SETTLED_SHARE, WARNING_SHARE = 0.01, 0.05  # of decisions that are open
FEWEST_DRAWS = 10  # below this the standard errors are themselves guesses
_SAVED_IMAGES, _SAVED_VALUES = 32, 2_000_000


@dataclass(frozen=True, eq=False)
class HeadErrors:
    """One head on N images: its mean p̄, and the standard errors [N] of what decisions and Eq. 4 and 5 use."""

    log_probs: np.ndarray
    """[N, K] log p̄."""
    best: np.ndarray
    """Of the largest entry of p̄."""
    log_odds: np.ndarray
    """Of the log ratio of its two largest entries."""
    entropy: np.ndarray
    """Of H(p̄)."""
    effective_draws: float
    rows: np.ndarray
    """[n] The images on which the draws disagree most."""
    draws: np.ndarray
    """[chain, draw, n, K] Each draw's probabilities for them."""

    @classmethod
    def of(cls, posterior: Posterior, inputs: Tensor) -> Self:
        count, classes = posterior.draws, posterior.widths[-1]
        size = rows_per_chunk(inputs.device, posterior.floats_per_row + 8 * count * classes)
        parts = zip(*(_reduce(posterior, chunk) for chunk in inputs.split(size)), strict=True)
        log_probs, spread, error = (torch.cat(part).numpy() for part in parts)

        rows = np.argsort(-spread[:, 0], kind="stable")[: np.clip(_SAVED_VALUES // (count * classes), 1, _SAVED_IMAGES)]
        draws = torch.cat([posterior(chunk).softmax(2).cpu() for chunk in inputs[rows.tolist()].split(size)], 1)
        by_chain = draws.unflatten(0, (posterior.chains, -1)).numpy()
        effective = float(count)
        if posterior.kind != "members" and by_chain.shape[1] >= arviz_compat.LEAST_DRAWS and spread[rows[0], 0] > 0:
            # A few draws estimate one image's ESS badly, so all images share the median of these.
            best = by_chain[:, :, np.arange(len(rows)), log_probs[rows].argmax(1)]
            effective = min(effective, float(np.median(np.nan_to_num(arviz_compat.mean_ess(best), nan=1))))
        best_error, odds_error, entropy_error = np.maximum(error, spread / math.sqrt(effective)).T
        return cls(log_probs, best_error, odds_error, entropy_error, effective, rows, by_chain)


def _reduce(posterior: Posterior, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """log p̄ [N, K], then the standard deviation and standard error [N, 3] of the three linear forms."""
    log_probs = posterior(inputs).cpu().double().log_softmax(2)
    mean = log_probs.logsumexp(0) - math.log(posterior.draws)
    top = mean.topk(min(2, mean.shape[1])).indices
    log_top = log_probs.gather(2, top.expand(posterior.draws, -1, -1))
    relative = (log_top - mean.gather(1, top)).exp()  # p / p̄ survives where p itself underflows
    cross_entropy = -(log_probs.exp() * mean).sum(2)
    forms = torch.stack([log_top[..., 0].exp(), relative[..., 0] - relative[..., -1], cross_entropy], 2)
    return mean, forms.std(0, correction=int(posterior.draws > 1)), standard_error(forms, posterior)


@dataclass(frozen=True, eq=False)
class Errors:
    """Each is [N]."""

    confidence: np.ndarray
    """The standard error of the entry of Eq. 4 that belongs to the label."""
    entropy: np.ndarray
    """The standard error of Eq. 5."""
    doubt: np.ndarray
    """The standard error of the margin to the nearest decision boundary, over that margin."""

    @classmethod
    def of(cls, known: HeadErrors, membership: HeadErrors, threshold: float | None) -> Self:
        """With no `threshold` on the log odds of unknown, the label is the argmax of Eq. 4."""
        in_set, score = np.exp(membership.log_probs[:, 0]), np.diff(membership.log_probs)[:, 0]
        ranked = np.sort(known.log_probs)[:, ::-1]
        best, class_entropy = np.exp(ranked[:, 0]), -(np.exp(ranked) * ranked).sum(1)
        if threshold is None:  # u > (1 − u)·best
            margin, error = score - ranked[:, 0], np.hypot(membership.log_odds, known.best / best)
        else:
            margin, error = score - threshold, membership.log_odds
        rejected, doubt = margin > 0, _ratio(error, margin)
        if ranked.shape[1] > 1:
            doubt = np.where(rejected, doubt, np.maximum(doubt, _ratio(known.log_odds, ranked[:, 0] - ranked[:, 1])))
        return cls(
            np.where(rejected, membership.best, np.hypot(best * membership.best, in_set * known.best)),
            # H = H(u) + (1 − u)·H(c), so ∂H/∂u = −score − H(c).
            np.hypot((score + class_entropy) * membership.best, in_set * known.entropy),
            doubt,
        )

    def summary(self, rows: slice, draws: int) -> dict[str, Any]:
        doubt = self.doubt[rows]
        # Errors fall as 1/√T, and the margins are taken to stay as they are.
        factor = (OPEN_WITHIN * np.quantile(doubt, 1 - SETTLED_SHARE, method="inverted_cdf")) ** 2
        return {
            "images": len(doubt),
            "confidence_error": {
                "mean": float(self.confidence[rows].mean()),
                "max": float(self.confidence[rows].max()),
            },
            "entropy_error": {"mean": float(self.entropy[rows].mean()), "max": float(self.entropy[rows].max())},
            "could_flip": float((OPEN_WITHIN * doubt > 1).mean()),
            "draws_to_settle": math.ceil(draws * max(1, factor)),
        }


def _ratio(error: np.ndarray, margin: np.ndarray) -> np.ndarray:
    return error / np.maximum(np.abs(margin), 1e-9)


def describe(numbers: dict[str, Any], heads: dict[str, dict[str, Any]]) -> Section:
    section, overall = Section(), numbers["all"]
    for name, head in heads.items():
        if head["kind"] == "point":
            section.ok(
                f"The {HEADS[name]} is one network ({head['guide']}): no Monte Carlo error, and no weight uncertainty.",
                "Use another guide if you need mutual information.",
            )
        elif head["kind"] == "members":
            section.ok(
                f"The {HEADS[name]}'s {head['draws']} ensemble members are not posterior draws: "
                "its errors say how much other members would change the answer."
            )
        elif head["draws"] < FEWEST_DRAWS:
            section.warning(
                f"The {HEADS[name]} has only {head['draws']} draws, too few even to estimate their error well.",
                f"Fit again with {_more({name: head}, 100)}.",
            )
    if all(head["kind"] == "point" for head in heads.values()):
        return section

    def row(name: str, x: dict[str, Any]) -> list[str]:
        errors = (cell(x[key][which], ".4f") for key in ("confidence_error", "entropy_error") for which in x[key])
        settle = f"{x['draws_to_settle']:,}" if x["draws_to_settle"] <= MAX_DRAWS else f">{MAX_DRAWS:,}"
        return [name, f"{x['images']:,}", *errors, f"{x['could_flip']:.1%}", settle]

    sets = [("known", numbers["known"]), *numbers["unknown"].items()]
    section.table(
        "Monte Carlo standard error of Eq. 4 (the label's probability) and Eq. 5 (nats)",
        ["Test set", "images", "Eq. 4", "worst", "Eq. 5", "worst", "may flip", "T to settle"],
        [row(*pair) for pair in sets + [("all", overall)] * (len(sets) > 1)],
    )
    text = (
        f"Of {overall['images']:,} decisions, more draws could flip {overall['could_flip']:.1%}: "
        f"those within {OPEN_WITHIN:g} standard errors of a boundary."
    )
    needed, advice = overall["draws_to_settle"], ""
    if needed > MAX_DRAWS:
        advice = f"Even {MAX_DRAWS:,} draws would leave over {SETTLED_SHARE:.0%} open; treat those as ties."
    elif overall["could_flip"] > SETTLED_SHARE:
        advice = f"To settle all but {SETTLED_SHARE:.0%}, fit again with {_more(heads, needed)}."
    (section.warning if overall["could_flip"] > WARNING_SHARE else section.ok)(text, advice)
    return section


def _more(heads: dict[str, dict[str, Any]], draws: int) -> str:
    """The options that give these heads this many draws."""
    options, samplers = [f"--draws {draws}"], False
    for name, head in heads.items():
        samplers |= head["kind"] == "chains"
        if key := {"sgld": "kept", "ensemble": "members"}.get(head["guide"]):
            options.append(f"--option {GUIDE_OF[name]}.{key}={draws}")
    return " ".join(options) + ", and chains long enough to supply them" * samplers
