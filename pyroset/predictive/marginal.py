"""One head's posterior predictive: its probabilities averaged over T draws, for N images and K outputs."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pyroset.predictive.posterior import Posterior, Shortlisted


class Marginal(NamedTuple):
    log_probs: Tensor
    """[N, K] The log of the mean over the draws."""
    draw_entropy: Tensor
    """[N] The mean over the draws of each draw's own entropy."""
    mc_error: Tensor
    """[N] The Monte Carlo standard error of the largest probability."""

    def in_float64(self) -> "Marginal":
        """On the CPU, and normalised again at that precision."""
        log_probs, draw_entropy, mc_error = (x.cpu().double().contiguous() for x in self)
        return Marginal(log_probs - log_probs.logsumexp(1, keepdim=True), draw_entropy, mc_error)

    @property
    def probs(self) -> Tensor:
        return self.log_probs.exp()

    @property
    def entropy(self) -> Tensor:
        return -(self.probs * self.log_probs).sum(1)

    @property
    def mutual_information(self) -> Tensor:
        return self.mutual_information_given(self.entropy)

    def mutual_information_given(self, entropy: Tensor) -> Tensor:
        """Between the output and the weights. Where all draws agree it is exactly 0, and not rounding error."""
        return (entropy - self.draw_entropy).clamp(min=0) * (self.mc_error > 0)


def marginalise(posterior: Posterior, inputs: Tensor) -> Marginal:
    """Average the head over its draws on `inputs` [N, D], without leaving their device."""
    if isinstance(last := posterior.layers[-1], Shortlisted):
        return _marginalise_shortlist(posterior, *last.parts(posterior.hidden(inputs), posterior.prior_logits(inputs)))
    return _marginalise(posterior, posterior(inputs))


def _marginalise_shortlist(posterior: Posterior, mean: Tensor, likeliest: Tensor, drawn: Tensor) -> Marginal:
    """The classes off the list are the same in every draw, so they count as one outcome, which is then shared out."""
    others = mean.scatter(1, likeliest, -1e9)
    total = others.logsumexp(1, keepdim=True)
    log_shares = (others - total).clamp_(min=-80)  # denormal numbers would be slow
    lumped = _marginalise(posterior, torch.cat([drawn, total.expand(len(drawn), -1, -1)], 2), n_classes=drawn.shape[2])
    log_rest, entropy_within = lumped.log_probs[:, -1:], -(log_shares.exp() * log_shares).sum(1)
    log_probs = (log_shares + log_rest).scatter(1, likeliest, lumped.log_probs[:, :-1])
    return Marginal(log_probs, lumped.draw_entropy + log_rest[:, 0].exp() * entropy_within, lumped.mc_error)


def _marginalise(posterior: Posterior, logits: Tensor, n_classes: int | None = None) -> Marginal:
    """Of `logits` [T, N, K]. The largest probability is sought among the first `n_classes`."""
    log_probs = logits.permute(2, 0, 1).contiguous().log_softmax(0)  # [K, T, N]: N is the fast axis
    probs = log_probs.exp()
    log_mean = log_probs.logsumexp(1) - math.log(posterior.draws)  # [K, N]
    draw_entropy = -(probs * log_probs).sum(0).mean(0)
    top_probs = probs.gather(0, log_mean[:n_classes].max(0).indices.expand(1, posterior.draws, -1))[0]  # [T, N]
    return Marginal(log_mean.T, draw_entropy, standard_error(top_probs, posterior))


def standard_error(values: Tensor, posterior: Posterior) -> Tensor:
    """Of the mean of `values` [T, ...] over the draws. Chains that disagree count as one draw each."""
    if posterior.draws == 1:
        return torch.zeros_like(values[0])
    error = _standard_error(values)
    if posterior.chains > 1:
        chain_means = values.unflatten(0, (posterior.chains, -1)).mean(1)
        error = error.maximum(_standard_error(chain_means))
    return error


def _standard_error(values: Tensor) -> Tensor:
    count = len(values)
    return ((values - values.mean(0)).square().sum(0) / (count * (count - 1))).sqrt()
