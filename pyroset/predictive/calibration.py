"""Conformal calibration: the only home of p-values, the reject rate, verdicts and label sets."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyroset.base.errors import PyrosetError, require_share
from pyroset.base.messages import warn

RATES = (0.01, 0.05, 0.1)
"""Those that results are shown at, for a user to choose from."""
VERDICTS = ("unknown", "unfamiliar", "doubtful", "ambiguous", "confident")
DOUBTFUL_FROM = 0.2  # p_unknown, on an accepted image
_IMAGES_BEHIND_THRESHOLD = 10  # the oddest few of a real folder are strays and wrong labels


@dataclass(frozen=True, eq=False)
class Calibration:
    """The scores of n known images, and the rule that they give. What `decide` does can be traced for ONNX.

    A class's *support* is any number that rises with its being the right one. A label set holds each class whose
    support reaches what the true class's did on all but a few calibration images.
    """

    scores: Tensor
    """[n] float64, in rising order."""
    reject_rate: float | None = None
    """None is the paper's rule, the argmax of Eq. 4, unless it `lacks_threshold`."""
    labelled: Tensor | None = None
    """[n, 3] float64: each image's unknown score, top probability, and support for its class. None with no labels."""
    is_of_class_head: bool = True
    """Whether support is the class head's probability. Cross-fitting has none, and takes `Neck.class_support`."""
    least_support: float | None = None
    """What a class needs to be in a label set, where `at` was given a coverage."""
    class_scores: Tensor | None = None
    """[K, m] With a rate for each class: its own images' scores, in rising order, after a padding of −∞."""
    ambiguous_below: float = 0.8
    """The least probability of its class that makes an accepted image confident. This default is the paper's."""

    @classmethod
    def of(cls, scores: Tensor | np.ndarray, reject_rate: float | None = None) -> Self:
        return cls(torch.as_tensor(scores).sort().values, reject_rate)

    def anew(self, scores: Tensor, reject_rate: float | None) -> Self:
        """On other images. Only the cut-offs of the verdicts stay."""
        return replace(self.of(scores, reject_rate), ambiguous_below=self.ambiguous_below)

    def with_labels(self, scores: Tensor, support: Tensor, truth: Tensor, *, is_of_class_head: bool) -> Self:
        """From each image's `support` [n, K]. Only the argmax rule reads the top one, and it never cross-fits."""
        support = support.cpu().double()
        top_prob = support.amax(1) if is_of_class_head else torch.ones_like(scores)
        rows = torch.stack([scores, top_prob, support.gather(1, truth[:, None])[:, 0]], 1)
        return replace(self, labelled=rows, is_of_class_head=is_of_class_head)

    def by_class(self, truth: Tensor, n_classes: int) -> Self:
        """After `with_labels`, with a rate for each class that has the images for it. `p_values` has the rule."""
        assert self.labelled is not None
        needed = images_needed(self.reject_rate or 1)
        scores, top_prob, own = self.labelled.unbind(1)
        scores = scores + (_log(top_prob) - _log(own) if self.is_of_class_head else -own)
        rows = [scores[truth == index].sort().values for index in range(n_classes)]
        rows = [row if len(row) >= needed else row[:0] for row in rows]
        width = max(1, *map(len, rows))
        return replace(self, class_scores=torch.stack([F.pad(x, (width - len(x), 0), value=-math.inf) for x in rows]))

    @property
    def lacks_threshold(self) -> bool:
        """No image could be held out to set one, so every image passes."""
        return not len(self.scores)

    @property
    def asks_neck(self) -> bool:
        """Whether label sets or a rate for each class need `Neck.class_support`."""
        return not self.is_of_class_head and (self.least_support is not None or self.class_scores is not None)

    @property
    def class_sizes(self) -> Tensor:
        """[K] How many images set each class's own threshold. One that has none shares that of all the `scores`."""
        return torch.zeros(0) if self.class_scores is None else (self.class_scores > -math.inf).sum(1)

    @property
    def n_fewest(self) -> int:
        """The images behind a threshold, which limit the rate."""
        return min(filter(None, [len(self.scores), *self.class_sizes.tolist()]), default=0)

    def at(self, reject_rate: float | None = None, coverage: float | None = None) -> Self:
        """At another rate, if one is given, and with label sets for a `coverage`. It refuses what it cannot honour."""
        rule = self
        if reject_rate is not None:
            check_rate(reject_rate, self.n_fewest, of_a_class=self.n_fewest < len(self.scores))
            rule = replace(self, reject_rate=float(reject_rate))
        return rule if coverage is None else replace(rule, least_support=_least_support(rule, coverage))

    def at_each(self, rates: Iterable[float] = RATES) -> dict[float, Self]:
        """At those of `rates` that it can honour."""
        return {rate: self.at(rate) for rate in sorted(set(rates)) if rate >= least_rate(self.n_fewest)}

    @property
    def rank(self) -> int:
        """Of the threshold among the scores, counted from the highest."""
        return self.rank_among(len(self.scores))

    def rank_among(self, n_scores: int) -> int:
        return int(self.rejects(np.arange(1, n_scores + 1) / (n_scores + 1)).sum())

    @property
    def threshold(self) -> float | None:
        """The unknown score above which an image is rejected. Each class's own, if it has one, lies about this."""
        return None if self.reject_rate is None else self.scores[-self.rank].item()

    def threshold_for(self, log_support: Tensor) -> Tensor:
        """[N] With a rate for each class, the unknown score above which `p_values` rejects each image [N, K]."""
        assert self.class_scores is not None
        rows = zip(self.class_scores, self.class_sizes.tolist(), strict=True)
        own = self.scores.new_tensor([x[-self.rank_among(size)] if size else self.threshold for x, size in rows])
        return (own + log_support - log_support.amax(1, keepdim=True)).amax(1)

    def p_values(self, scores: Tensor, log_support: Tensor | None = None) -> Tensor:
        """(1 + #{calibration scores ≥ score}) / (n + 1), for each of `scores` [N].

        With a rate for each class, every class ranks the image among its own, by the score plus how far it trails the
        likeliest in `log_support` [N, K]. The largest p-value counts, so it is at least the true class's.
        """
        if self.class_scores is None or log_support is None:
            return _p_values(self.scores, scores, len(self.scores))
        log_support, sizes = log_support.T.expand(len(self.class_scores), -1), self.class_sizes[:, None]
        against = scores + log_support.amax(0) - log_support  # [K, N]
        shared = self.p_values(against.flatten()).view(against.shape)
        return torch.where(sizes > 0, _p_values(self.class_scores, against, sizes), shared).amax(0)

    def rejects(self, p_values: Any) -> Any:
        """The reject rule, for a tensor, an array or a number. ONNX would round a plain rate to float32."""
        return p_values <= (p_values.new_tensor(self.reject_rate) if isinstance(p_values, Tensor) else self.reject_rate)

    def is_rejected(self, scores: Tensor | np.ndarray) -> np.ndarray:
        return self.rejects(self.p_values(torch.as_tensor(scores))).numpy()

    def decide(
        self, score: Tensor, p_unknown: Tensor, known_probs: Tensor, support: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Each image's `p_value`, `class_index` and `verdict_index`. The verdicts are the paper's, of section 3.2."""
        if self.class_scores is not None and self.is_of_class_head:
            support = _log(known_probs)
        p_value, (top_prob, top_class) = self.p_values(score, support), known_probs.max(1)
        rejected = p_unknown > (1 - p_unknown) * top_prob if self.reject_rate is None else self.rejects(p_value)
        rejected = rejected & (not self.lacks_threshold)
        unknown, unfamiliar, doubtful, ambiguous, confident = range(len(VERDICTS))
        if_rejected = torch.where(p_unknown > 0.5, unknown, unfamiliar)
        if_clearly_known = torch.where(top_prob < top_prob.new_tensor(self.ambiguous_below), ambiguous, confident)
        if_accepted = torch.where(p_unknown >= DOUBTFUL_FROM, doubtful, if_clearly_known)
        return {
            "p_value": p_value,
            "class_index": torch.where(rejected, -1, top_class),
            "verdict_index": torch.where(rejected, if_rejected, if_accepted),
        }

    def label_sets(self, known_probs: Tensor, support: Tensor, class_index: Tensor, classes: list[str]) -> np.ndarray:
        """[N] lists: the class head's likeliest classes, down to the last that has enough `support` [N, K].

        An accepted image's always holds its label, and a rejected one's is empty.
        """
        assert self.least_support is not None
        ranking = known_probs.argsort(dim=1, descending=True, stable=True)
        is_supported = (known_probs if self.is_of_class_head else support).gather(1, ranking) >= self.least_support
        sizes = (is_supported * torch.arange(1, len(classes) + 1)).amax(1).clamp(min=1) * (class_index >= 0)
        sets = ([classes[x] for x in row[:size]] for row, size in zip(ranking.numpy(), sizes.tolist(), strict=True))
        return np.fromiter(sets, object, len(sizes))

    def warn_of_excess(self, rejected: int, total: int) -> None:
        """If far more was rejected than the rate, and chance, can explain."""
        rate = self.reject_rate
        if rate and rejected >= 5 and rejected > 3 * rate * total + 4 * math.sqrt(rate * total):
            warn(
                f"{rejected:,} of {total:,} images ({rejected / total:.0%}) were rejected, where known images would "
                f"give about {rate:.1%}: they hold new classes, or are inverted or framed differently from the "
                "training images"
            )


def _least_support(calibration: Calibration, coverage: float) -> float:
    """Only the images that would be accepted count, since the others get no set."""
    if calibration.labelled is None:
        raise PyrosetError("this model gives label sets only once it is calibrated on labelled images")
    require_share("the coverage", coverage, "0.95")
    scores, top_prob, support = calibration.labelled.unbind(1)
    support = support[calibration.decide(scores, scores.sigmoid(), top_prob[:, None])["class_index"] >= 0].sort().values
    if not (rank := min(math.floor(round((1 - coverage) * (len(support) + 1), 9)), len(support))):
        n_needed = images_needed(round(1 - coverage, 15) or 1 - coverage)
        raise PyrosetError(
            f"a coverage of {coverage:g} needs {n_needed:,} accepted calibration images with labels, "
            f"and there are {len(support):,}; lower it, or calibrate on more"
        )
    return support[rank - 1].item()


def _log(probs: Tensor) -> Tensor:
    return (probs + 1e-30).log()


def _p_values(rising: Tensor, scores: Tensor, sizes: Tensor | int) -> Tensor:
    search = _bisect if torch.compiler.is_exporting() else torch.searchsorted
    return (1 + rising.shape[-1] - search(rising, scores.contiguous())).double() / (sizes + 1)


def _bisect(rising: Tensor, values: Tensor) -> Tensor:
    """`torch.searchsorted`, which ONNX lacks."""
    n_below = torch.zeros_like(values, dtype=torch.int64)
    for power in reversed(range(rising.shape[-1].bit_length())):
        candidate = (n_below + 2**power).clamp(max=rising.shape[-1])
        n_below = torch.where(rising.gather(-1, candidate - 1) < values, candidate, n_below)
    return n_below


def least_rate(n_calibration: int) -> float:
    """The smallest at which this many calibration images can reject anything."""
    return 1 / (n_calibration + 1)


def steady_rate(n_calibration: int) -> float:
    """The least that rests on ten calibration images, between 1% and 5%."""
    return min(max(_IMAGES_BEHIND_THRESHOLD / (n_calibration + 1), RATES[0]), RATES[1])


def default_rate(n_calibration: int) -> float:
    """Under 19 images cannot honour even 5%."""
    return max(steady_rate(n_calibration), least_rate(n_calibration))


def images_needed(rate: float) -> int:
    return math.ceil(round(1 / Fraction(float(rate)), 9)) - 1  # 1 / rate can overflow a float


def check_rate(rate: float, n_calibration: int | None = None, *, of_a_class: bool = False) -> None:
    require_share("the reject rate", rate, "0.01 for 1%")
    if n_calibration is not None and least_rate(n_calibration) > rate:
        needed = f"{images_needed(rate):,}" if rate > 1e-9 else "over a billion"
        least = math.ceil(1e4 * least_rate(n_calibration)) / 1e4
        advice = f"use a rate of {least:g} or more" if n_calibration else "calibrate on known images"
        raise PyrosetError(
            f"a reject rate of {rate:g} needs {needed} calibration images and "
            f"{'one class has' if of_a_class else 'there are'} {n_calibration:,}; {advice}, or fit on more images"
        )


def choose_rate(requested: float | None, n_calibration: int, kept: float | None = None) -> float:
    """`requested`, which must be possible. With none, that to be `kept` or else the default, as far as possible."""
    if requested is not None:
        check_rate(requested, n_calibration)
        return float(requested)
    wanted = kept or steady_rate(n_calibration)
    if (rate := max(wanted, least_rate(n_calibration))) > wanted:
        warn(
            f"the reject rate is {100 * rate:.3g}%, the smallest that {n_calibration} calibration images can "
            f"honour; {100 * wanted:.3g}% needs {images_needed(wanted):,} of them"
        )
    return rate
