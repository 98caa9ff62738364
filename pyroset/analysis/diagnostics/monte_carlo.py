"""How much of a prediction is owed to the particular draws, and which decisions other draws could change.

Errors of functions of the two heads' means come from the delta method: linearise the function, and take the
standard error of that linear form over each head's draws. The heads are independent, so the variances add.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pyroset.analysis.diagnostics.section import Section, cell
from pyroset.base import arviz_compat
from pyroset.base.batches import in_batches
from pyroset.base.devices import batch_size_for
from pyroset.guides.base import guide_type
from pyroset.predictive.marginal import standard_error
from pyroset.predictive.posterior import Posterior
from pyroset.training.checks import GUIDE_OF, HEAD_TITLES
from pyroset.training.settings import MAX_DRAWS

OPEN_WITHIN = 2.0  # standard errors of a decision's boundary
SETTLED_SHARE, WARNING_SHARE = 0.01, 0.05  # of decisions that are open
MIN_DRAWS = 10  # below this the standard errors are themselves guesses
_SAVED_IMAGES, _SAVED_VALUES = 32, 2_000_000


@dataclass(frozen=True, eq=False)
class HeadErrors:
    """One head on N images: its mean p̄, and the standard errors [N] of what decisions and Eq. 4 and 5 use."""

    log_probs: np.ndarray
    """[N, K] log p̄."""
    top_prob_error: np.ndarray
    """Of the largest entry of p̄."""
    log_odds_error: np.ndarray
    """Of the log ratio of its two largest entries."""
    entropy_error: np.ndarray
    """Of H(p̄)."""
    effective_draws: float
    saved_indices: np.ndarray
    """[n] The images on which the draws disagree most."""
    draws: np.ndarray
    """[chain, draw, n, K] Each draw's probabilities for them."""

    @classmethod
    def of(cls, posterior: Posterior, inputs: Tensor) -> Self:
        n_draws, n_outputs = posterior.draws, posterior.widths[-1]
        batch_size = batch_size_for(inputs.device, posterior.floats_per_image + 8 * n_draws * n_outputs)
        log_probs, std, error = (x.numpy() for x in in_batches(partial(_reduce, posterior), inputs, batch_size))

        n_saved = np.clip(_SAVED_VALUES // (n_draws * n_outputs), 1, _SAVED_IMAGES)
        saved = np.argsort(-std[:, 0], kind="stable")[:n_saved]
        draws = torch.cat([posterior(x).softmax(2).cpu() for x in inputs[saved.tolist()].split(batch_size)], 1)
        by_chain = draws.unflatten(0, (posterior.chains, -1)).numpy()
        effective = float(n_draws)
        if posterior.kind != "members" and std[:, 0].any():
            effective = _effective_draws(by_chain[:, :, np.arange(len(saved)), log_probs[saved].argmax(1)])
        top_prob, log_odds, entropy = np.maximum(error, std / math.sqrt(effective)).T
        return cls(log_probs, top_prob, log_odds, entropy, effective, saved, by_chain)


def _effective_draws(top_probs: np.ndarray) -> float:
    """From [chain, draw, image]. A few draws estimate one image's ESS badly, so all images share the median."""
    n_chains, per_chain, _ = top_probs.shape
    if per_chain < arviz_compat.MIN_DRAWS:
        return float(n_chains * per_chain)
    return min(float(n_chains * per_chain), float(np.median(np.nan_to_num(arviz_compat.mean_ess(top_probs), nan=1))))


class _Reduced(NamedTuple):
    log_probs: Tensor
    """[N, K] log p̄."""
    std: Tensor
    """[N, 3] Over the draws, of the linear form of the top probability, of the log odds and of the entropy."""
    error: Tensor
    """[N, 3] Their standard errors."""


def _reduce(posterior: Posterior, inputs: Tensor) -> _Reduced:
    log_probs = posterior(inputs).cpu().double().log_softmax(2)  # [T, N, K]
    log_mean = log_probs.logsumexp(0) - math.log(posterior.draws)
    top_two = log_mean.topk(min(2, log_mean.shape[1])).indices
    log_top_two = log_probs.gather(2, top_two.expand(posterior.draws, -1, -1))
    relative = (log_top_two - log_mean.gather(1, top_two)).exp()  # p / p̄ survives where p itself underflows
    entropy = -(log_probs.exp() * log_mean).sum(2)
    forms = torch.stack([log_top_two[..., 0].exp(), relative[..., 0] - relative[..., -1], entropy], 2)
    return _Reduced(log_mean, forms.std(0, correction=int(posterior.draws > 1)), standard_error(forms, posterior))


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
    def of(cls, class_head: HeadErrors, set_head: HeadErrors, threshold: float | np.ndarray | None) -> Self:
        """With no `threshold` on the log odds of unknown, the label is the argmax of Eq. 4."""
        log_known, log_unknown = set_head.log_probs.T
        p_known, score = np.exp(log_known), log_unknown - log_known
        ranked = np.sort(class_head.log_probs)[:, ::-1]
        top_prob, class_entropy = np.exp(ranked[:, 0]), -(np.exp(ranked) * ranked).sum(1)
        if threshold is None:  # p_unknown > p_known·top_prob
            margin = score - ranked[:, 0]
            error = np.hypot(set_head.log_odds_error, class_head.top_prob_error / top_prob)
        else:
            margin, error = score - threshold, set_head.log_odds_error
        rejected, doubt = margin > 0, _ratio(error, margin)
        if ranked.shape[1] > 1:  # an accepted image is also in doubt if its two likeliest classes nearly tie
            class_doubt = _ratio(class_head.log_odds_error, ranked[:, 0] - ranked[:, 1])
            doubt = np.where(rejected, doubt, np.maximum(doubt, class_doubt))
        accepted_error = np.hypot(top_prob * set_head.top_prob_error, p_known * class_head.top_prob_error)
        # H = H(u) + (1 − u)·H(c) for u = p_unknown, so ∂H/∂u = −score − H(c).
        entropy_error = np.hypot((score + class_entropy) * set_head.top_prob_error, p_known * class_head.entropy_error)
        return cls(np.where(rejected, set_head.top_prob_error, accepted_error), entropy_error, doubt)

    def summary(self, images: slice, draws: int) -> dict[str, Any]:
        confidence, entropy, doubt = self.confidence[images], self.entropy[images], self.doubt[images]
        # Errors fall as 1/√T, and the margins are taken to stay as they are.
        factor = (OPEN_WITHIN * np.quantile(doubt, 1 - SETTLED_SHARE, method="inverted_cdf")) ** 2
        return {
            "images": len(doubt),
            "confidence_error": {"mean": float(confidence.mean()), "max": float(confidence.max())},
            "entropy_error": {"mean": float(entropy.mean()), "max": float(entropy.max())},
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
                f"The {HEAD_TITLES[name]} is one network ({head['guide']}): "
                "no Monte Carlo error, and no weight uncertainty.",
                "Use another guide if you need mutual information.",
            )
        elif head["kind"] == "members":
            section.ok(
                f"The {HEAD_TITLES[name]}'s {head['draws']} ensemble members are not posterior draws: "
                "its errors say how much other members would change the answer."
            )
        elif head["draws"] < MIN_DRAWS:
            section.warning(
                f"The {HEAD_TITLES[name]} has only {head['draws']} draws, too few even to estimate their error well.",
                f"Fit again with {_more({name: head}, 100)}.",
            )
    if all(head["kind"] == "point" for head in heads.values()):
        return section

    def row(name: str, x: dict[str, Any]) -> list[str]:
        errors = (cell(x[key][which], ".4f") for key in ("confidence_error", "entropy_error") for which in x[key])
        settle = f"{x['draws_to_settle']:,}" if x["draws_to_settle"] <= MAX_DRAWS else f">{MAX_DRAWS:,}"
        return [name, f"{x['images']:,}", *errors, f"{x['could_flip']:.1%}", settle]

    sets = [("known", numbers["known"]), *numbers["unknown"].items()]
    if numbers["unknown"]:
        sets.append(("all", overall))
    section.table(
        "Monte Carlo standard error of the label's probability and of the entropy (nats)",
        ["Test set", "images", "prob.", "worst", "entropy", "worst", "may flip", "draws needed"],
        [row(*pair) for pair in sets],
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
    options = [f"--draws {draws}"]
    for name, head in heads.items():
        if key := guide_type(head["guide"]).draws_setting:
            options.append(f"--option {GUIDE_OF[name]}.{key}={draws}")
    if any(head["kind"] == "chains" for head in heads.values()):
        return " ".join(options) + ", and chains long enough to supply them"
    return " ".join(options)
