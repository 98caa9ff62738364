"""Checks of a fitted head. `fit` warns by them, and `diagnose` applies the same ones to the test images."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.guides import Guide
from pyroset.guides.base import FitInfo
from pyroset.guides.chains import describe_chains, why_not_mixed
from pyroset.predictive.decision import marginal_of, unknown_score
from pyroset.predictive.metrics import auroc, probability_scores
from pyroset.predictive.posterior import Posterior

HEAD_TITLES = {"class_head": "class head", "set_head": "set head"}
GUIDE_OF = {"class_head": "guide", "set_head": "set_guide"}
"""Each head's field in `Settings`, which is also the prefix of its options."""
WIDTH_MEASURES = {"class_head": "closed-set accuracy", "set_head": "AUROC"}
_CLEAR_DROP, _CLEAR_NLL_RISE, _CLEAR_ECE_RISE = 0.02, 0.05, 0.05


@dataclass(frozen=True)
class WidthCheck:
    """A head's measure over its draws, and with the single network behind them. Too wide a guide does worse."""

    images: int
    draws: float
    """The measure of the mean over the draws."""
    point: float
    """The measure of the single network."""
    nll: list[float] | None = None
    """Of a class head: over the draws, and of the single network. So is the next."""
    ece: list[float] | None = None

    @classmethod
    def of_class_head(cls, draws: np.ndarray, point: np.ndarray, truth: np.ndarray) -> Self:
        """From each one's probabilities [N, K], and the true class indices [N]."""
        drawn, single = (float((probs.argmax(1) == truth).mean()) for probs in (draws, point))
        scores = [probability_scores(probs, truth) for probs in (draws, point)]
        return cls(len(truth), drawn, single, [x["nll"] for x in scores], [x["ece"] for x in scores])

    @classmethod
    def of_set_head(cls, draws: np.ndarray, point: np.ndarray, is_unknown: np.ndarray) -> Self:
        """From each one's unknown scores [N], and the truth [N]."""
        images = int(min(is_unknown.sum(), (~is_unknown).sum()))
        drawn, single = (auroc(scores[~is_unknown], scores[is_unknown]) for scores in (draws, point))
        return cls(images, drawn, single)

    def fault(self, head: str, guide_name: str) -> str | None:
        """None unless the draws are too wide: they may be right less often, or be as right and far too unsure."""
        chance = 2.5 / self.images  # two images prove nothing
        if self.point - self.draws > max(_CLEAR_DROP, chance):
            drawn, single = f"{WIDTH_MEASURES[head]} {self.draws:.1%}", f"{self.point:.1%}"
        elif (
            (self.nll and self.ece)
            and self.nll[0] - self.nll[1] > _CLEAR_NLL_RISE
            and self.ece[0] - self.ece[1] > max(_CLEAR_ECE_RISE, chance)
        ):
            drawn, single = (
                f"ECE {self.ece[0]:.1%} and NLL {self.nll[0]:.2f}",
                f"{self.ece[1]:.1%} and {self.nll[1]:.2f}",
            )
        else:
            return None
        return (
            f"{HEAD_TITLES[head]}'s {guide_name} draws have {drawn}, where the network behind them has {single}: "
            "the approximate posterior is too wide"
        )


def narrowing_advice(head: str, guide: type[Guide]) -> str:
    lowering = "lower " + " or ".join(f"{GUIDE_OF[head]}.{name}" for name in guide.width_settings)
    return f"raise {GUIDE_OF[head]}.{guide.steps_setting}, or {lowering}" if guide.steps_setting else lowering


def lengthening_advice(head: str, guide: type[Guide]) -> str:
    return "raise " + " or ".join(f"{GUIDE_OF[head]}.{name}" for name in guide.length_settings)


def warn_if_too_wide(
    head: str, guide: Guide, posterior: Posterior, point: Posterior, inputs: Tensor, labels: np.ndarray
) -> None:
    drawn, single = marginal_of(posterior, inputs), marginal_of(point, inputs)
    if head == "class_head":
        check = WidthCheck.of_class_head(drawn.probs.numpy(), single.probs.numpy(), labels)
    else:
        check = WidthCheck.of_set_head(unknown_score(drawn).numpy(), unknown_score(single).numpy(), labels == 1)
    if fault := check.fault(head, guide.name):
        warn(f"the {fault}; {narrowing_advice(head, type(guide))}, or use another guide")


def check_chains(head: str, guide: Guide, info: FitInfo) -> dict[str, Any] | None:
    """Warn of bad chains, and return `describe_chains` if there are chains to judge."""
    subject, described = f"the {HEAD_TITLES[head]}'s {guide.name} chains", None
    if info.traces is not None and info.point.widths[-1] > 1:  # with one class, every draw predicts the same
        try:
            described = describe_chains(info.traces, info.diverging)
        except PyrosetError as error:  # the fit is worth keeping even if ArviZ cannot start
            warn(f"{subject} were not checked: {error}")
    if described and (cause := why_not_mixed(described["rhat"])):
        warn(f"{subject} have not mixed ({cause}); {lengthening_advice(head, type(guide))}, or use another guide")
    if info.diverging is not None and info.diverging.any():
        warn(f"{subject} diverged {info.diverging.sum()} times; raise {GUIDE_OF[head]}.warmup")
    return described
