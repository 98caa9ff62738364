"""Pyro's NUTS on the last layer, in coordinates whitened by the Laplace factor, given the MAP trunk."""

from dataclasses import dataclass

import numpy as np
import torch
from pyro.infer import MCMC
from pyro.infer import NUTS as Kernel
from torch import Tensor

from pyroset.base.devices import CPU
from pyroset.base.messages import note, progress
from pyroset.guides.base import FitInfo, Guide, count
from pyroset.guides.chains import TracedQuantities, kept_positions
from pyroset.guides.head import Head
from pyroset.guides.last_layer import LastLayer, Normal
from pyroset.guides.variational import fit_point
from pyroset.predictive.posterior import Posterior


@dataclass(frozen=True, kw_only=True)
class NUTS(Guide):
    """`warmup` and `samples` count iterations per chain. The prior is chosen as `Laplace` chooses it."""

    name = "nuts"
    chains: int = count(4, at_least=2)
    warmup: int = count(40, at_least=0)
    samples: int = count(150, at_least=4)
    tune_prior: bool = True
    max_points: int = count(4000)

    def fit(self, head: Head, inputs: Tensor, labels: Tensor, draws: int) -> tuple[Posterior, FitInfo]:
        weights, losses = fit_point(self, head, inputs, labels)
        if len(labels) > self.max_points:
            note(f"NUTS samples the last layer on a subsample: {self.max_points:,} of {len(labels):,} images")
        layer, normal = LastLayer.of(head, weights, inputs, labels, self.max_points).laplace(tune_prior=self.tune_prior)
        thetas, diverging = self._sample(layer, normal)

        point = head.point(weights)
        every_draw = layer.freeze(thetas.flatten(0, 1), "chains", self.chains).to(inputs.device)
        traces = TracedQuantities(point, inputs, labels)(every_draw).unflatten(0, (self.chains, -1)).cpu().numpy()
        kept = thetas[:, kept_positions(self.samples, self.chains, draws)].flatten(0, 1)
        info = FitInfo(losses, point, layer.facts, traces, diverging)
        return layer.freeze(kept, "chains", self.chains), info

    def _sample(self, layer: LastLayer, normal: Normal) -> tuple[Tensor, np.ndarray]:
        """θ [chain, sample, H+1, K], and which transitions diverged [chain, sample].

        It runs on the CPU: NUTS branches on every leapfrog step, so a GPU would wait for the host at each.
        """
        layer, normal = layer.to(CPU, torch.float32), normal.to(CPU, torch.float32)
        chains, diverging = [], np.zeros((self.chains, self.samples), bool)
        for chain in progress(range(self.chains), "nuts chains"):
            kernel = Kernel(
                potential_fn=lambda sites: -layer.log_joint(normal.from_white(sites["white"])),
                step_size=0.2,
                adapt_mass_matrix=False,  # whitening has done that
                max_tree_depth=6,
            )
            start = {"white": normal.noise()}
            mcmc = MCMC(kernel, self.samples, self.warmup, start, disable_progbar=True)
            mcmc.run()
            chains.append(normal.from_white(mcmc.get_samples()["white"]))
            diverging[chain, mcmc.diagnostics()["divergences"]["chain 0"]] = True
        return torch.stack(chains), diverging
