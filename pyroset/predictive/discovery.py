"""What the conformal p-values of a whole pool say: which of its images are unknown, and what share."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.special import gammaln, ndtr, ndtri, softmax

_EDGES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75)  # of the bins of p-values
_SHARES = np.linspace(0, 1, 201) ** 2  # closer together near 0, as the prior is
_NONE_UNKNOWN = 0.2  # the prior probability
_AUROCS = (0.8, 0.86, 0.9, 0.93, 0.96, 0.98, 0.995, 0.9999)
_SPREADS = (0.3, 0.7, 1.3)  # of the unknowns' scores, where the knowns' are standard normal
_HIDDEN = (0, 0, 0, 0.4, 0.8, 1.2, 1.7)  # times √(1 − AUROC): the part of the unknowns that scores almost as knowns do
_HIDDEN_MEAN = 0.4
_SHIFTS = (-0.15, -0.05, 0.05)  # of the knowns' scores under cross-fitting, which is a little cautious
_DRAWS, _QUANTILES = 2000, (0.01, 0.98)


def benjamini_hochberg(p_values: np.ndarray, fdr: float) -> np.ndarray:
    """The indices of the discoveries, in rising order."""
    rising = np.sort(p_values)
    passing = rising[rising * len(rising) <= fdr * np.arange(1, len(rising) + 1) * (1 + 1e-12)]
    return np.flatnonzero(p_values <= passing.max(initial=0))


@dataclass(frozen=True, eq=False)
class Share:
    """The posterior share of unknowns in one pool.

    Known images have uniform p-values, up to the chance of which images calibrated. Those of unknowns follow a
    binormal ROC curve, but for a hidden part. The p-values say little of that part, so it widens the interval.
    """

    draws: np.ndarray
    edges: np.ndarray
    """[B] The largest p-value of each bin."""
    by_bin: np.ndarray
    """[B] The probability that an image in it is unknown."""

    @classmethod
    def of(cls, p_values: np.ndarray, n_calibration: int, *, is_exact: bool) -> Self:
        n_ranks = n_calibration + 1
        ranks = np.unique(np.ceil(n_ranks * np.array([*_EDGES, 1])))
        edges, widths = ranks / n_ranks, np.diff(ranks, prepend=0)
        counts = np.bincount(np.searchsorted(edges, p_values - 1e-12), minlength=len(edges))

        def in_bins(mean: float, spread: float = 1) -> np.ndarray:
            return np.diff(ndtr((mean + ndtri(edges)) / spread), prepend=0) + 1e-12

        def of_unknowns(auroc: float, spread: float, hidden: float) -> np.ndarray:
            part = hidden * (1 - auroc) ** 0.5
            return (1 - part) * in_bins(ndtri(auroc) * np.hypot(1, spread), spread) + part * in_bins(_HIDDEN_MEAN)

        curves = list(product([0.0] if is_exact else _SHIFTS, _AUROCS, _SPREADS, _HIDDEN))
        known = np.array([in_bins(x[0]) for x in curves])[:, None] * (1 - _SHARES[:, None])
        unknown = np.array([of_unknowns(*x[1:]) for x in curves])[:, None] * _SHARES[:, None]
        concentration = n_ranks * (known + unknown)  # [curves, shares, B] of a Dirichlet-multinomial
        log_prior = np.log(np.where(_SHARES > 0, (1 - _NONE_UNKNOWN) / (len(_SHARES) - 1), _NONE_UNKNOWN))
        posterior = softmax(log_prior + (gammaln(counts + concentration) - gammaln(concentration)).sum(2))

        random = np.random.default_rng(0)
        drawn = np.unravel_index(random.choice(posterior.size, _DRAWS, p=posterior.ravel()), posterior.shape)
        of_known, of_unknown = known[drawn], unknown[drawn]
        of_known = of_known * random.gamma(widths, 1 / widths, of_known.shape)
        chances = of_unknown / (of_unknown + of_known)
        return cls(random.binomial(counts, chances).sum(1) / len(p_values), edges, chances.mean(0))

    @property
    def estimate(self) -> float:
        return float(np.median(self.draws))

    @property
    def interval(self) -> tuple[float, float]:
        """To hold the truth 90% of the time, it takes more of the posterior, since real curves are not binormal."""
        low, high = np.quantile(self.draws, _QUANTILES).tolist()
        return low, high

    def p_unknown(self, p_values: np.ndarray) -> np.ndarray:
        return self.by_bin[np.searchsorted(self.edges, p_values - 1e-12)]
