"""What the conformal p-values of a whole pool say: which of its images are unknown, and what share."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri, softmax
from scipy.stats.qmc import Sobol

_EDGES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75)  # of the bins of p-values
_SHARES = np.linspace(0, 1, 201) ** 2  # closer together near 0, as the prior is
_NONE_UNKNOWN = 0.2  # the prior probability
# The prior of a curve, as evenly spaced quantiles of its four parameters. The knowns' scores are standard normal.
_DRIFT = (-0.2, 0.15)  # of the mean of the pool's knowns, which cross-fitting lowers a little
_SEPARATION = ndtri([0.8, 0.86, 0.9, 0.93, 0.96, 0.98, 0.995, 0.9999])  # the AUROC's probit
_SPREAD = (0.3, 0.7, 1.3)  # of the unknowns' scores
_HIDDEN = (0, 0, 0, 0, 0.4, 0.8, 1.2, 1.9)  # times √(1 − AUROC): the part of them that scores almost as knowns do
_HIDDEN_MEAN, _N_CURVES = 0.4, 512
_DRAWS, _QUANTILES = 2000, (0.01, 0.98)


def benjamini_hochberg(p_values: np.ndarray, fdr: float) -> np.ndarray:
    """The indices of the discoveries, in rising order."""
    rising = np.sort(p_values)
    passing = rising[rising * len(rising) <= fdr * np.arange(1, len(rising) + 1) * (1 + 1e-12)]
    return np.flatnonzero(p_values <= passing.max(initial=0))


@dataclass(frozen=True, eq=False)
class Share:
    """The posterior share of unknowns in one pool.

    Known images have uniform p-values, up to a slight drift. Those of unknowns follow a binormal ROC curve, but for
    a hidden part. The p-values say little of that part, so it widens the interval.
    """

    draws: np.ndarray
    edges: np.ndarray
    """[B] The largest p-value of each bin."""
    by_bin: np.ndarray
    """[B] The probability that an image in it is unknown."""

    @classmethod
    def of(cls, p_values: np.ndarray, n_calibration: int, drifts: tuple[float, float] = _DRIFT) -> Self:
        """`drifts` bound how much higher known images score in the pool than in the calibration."""
        n_ranks = n_calibration + 1
        ranks = np.unique(np.ceil(n_ranks * np.array([*_EDGES, 1])))
        edges, widths = ranks / n_ranks, np.diff(ranks, prepend=0)
        counts = np.bincount(np.searchsorted(edges, p_values - 1e-12), minlength=len(edges))

        def in_bins(mean: np.ndarray | float, spread: np.ndarray | float = 1) -> np.ndarray:
            return np.diff(ndtr((mean + ndtri(edges)) / spread), prepend=0) + 1e-12

        levels = Sobol(4, scramble=False).random(_N_CURVES).T[:, :, None, None]
        drift, separation, spread, hidden = (
            np.interp(x, np.linspace(0, 1, len(prior)), prior)
            for x, prior in zip(levels, (drifts, _SEPARATION, _SPREAD, _HIDDEN), strict=True)
        )
        hidden = hidden * ndtr(-separation) ** 0.5
        curves = (1 - hidden) * in_bins(separation * np.hypot(1, spread), spread) + hidden * in_bins(_HIDDEN_MEAN)
        known, unknown = in_bins(drift) * (1 - _SHARES[:, None]), curves * _SHARES[:, None]  # [curves, shares, B]
        # A bin that spans few calibration images is wider or narrower by chance, so its count is negative binomial.
        expected = len(p_values) * (known + unknown)
        log_likelihood = (counts * np.log(expected) - (counts + widths) * np.log(expected + widths)).sum(2)
        log_prior = np.log(np.where(_SHARES > 0, (1 - _NONE_UNKNOWN) / (len(_SHARES) - 1), _NONE_UNKNOWN))
        posterior = softmax(log_prior + log_likelihood)

        random = np.random.default_rng(0)
        drawn = np.unravel_index(random.choice(posterior.size, _DRAWS, p=posterior.ravel()), posterior.shape)
        chances = unknown[drawn] / (unknown[drawn] + known[drawn])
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
