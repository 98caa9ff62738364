"""Frozen posterior draws: what every guide produces, and all that prediction needs.

Activations are [T, N, width] for T draws and N images, with T = 1 until the first uncertain layer.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Literal, Self, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Kind = Literal["point", "independent", "chains", "members"]


class Layer(nn.Module):
    """Buffers only. `SHAPES` names each buffer's axes, and axes of one name must agree."""

    SHAPES: tuple[tuple[str, str], ...]
    weight: Tensor
    bias: Tensor

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        self.sizes: dict[str, int] = {}
        for name, axes in self.SHAPES:
            self.register_buffer(name, buffers[name].detach().contiguous())
            for axis, size in zip(axes.split(), buffers[name].shape, strict=True):
                if self.sizes.setdefault(axis, size) != size:
                    raise ValueError(f"{name} has {size} {axis}, not {self.sizes[axis]}")

    @property
    def floats_per_draw(self) -> int:
        """The activations that one image keeps alive."""
        return 3 * self.sizes["outputs"]


class Dense(Layer):
    """Explicit weight draws, or a single shared one."""

    SHAPES = (("weight", "draws inputs outputs"), ("bias", "draws outputs"))

    @classmethod
    def shared(cls, weight: Tensor, bias: Tensor) -> Self:
        return cls(weight=weight[None], bias=bias[None])

    @classmethod
    def stacked(cls, draws: Sequence[tuple[Tensor, Tensor]]) -> Self:
        return cls(weight=torch.stack([w for w, _ in draws]), bias=torch.stack([b for _, b in draws]))

    def forward(self, hidden: Tensor) -> Tensor:
        if len(self.weight) == 1:
            return F.linear(hidden, self.weight[0].T, self.bias[0])
        return torch.baddbmm(self.bias[:, None], hidden.expand(len(self.weight), -1, -1), self.weight)


class Masked(Layer):
    """Dropout on the layer's input. `weight` is already divided by the keep probability."""

    SHAPES = (("weight", "inputs outputs"), ("bias", "outputs"), ("mask", "draws inputs"))
    mask: Tensor

    def forward(self, hidden: Tensor) -> Tensor:
        # Mask whichever operand is smaller. An exported graph must take one path for every batch size.
        if not torch.compiler.is_exporting() and hidden.shape[1] < self.sizes["outputs"]:
            return (hidden * self.mask[:, None]) @ self.weight + self.bias
        weights = self.mask[:, :, None] * self.weight
        return torch.baddbmm(self.bias, hidden.expand(len(weights), -1, -1), weights)


class Shortlisted(Masked):
    """`Masked` for very many classes. Only an image's likeliest vary by draw, and the others keep their mean logit."""

    LENGTH = 16
    by_class: Tensor  # [outputs, inputs]

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self.register_buffer("by_class", self.weight.T.contiguous(), persistent=False)

    @property
    def floats_per_draw(self) -> int:
        return 3 * self.LENGTH + self.sizes["inputs"] + 4 * self.sizes["outputs"] // self.sizes["draws"]

    def parts(self, hidden: Tensor, prior: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """The mean logits [N, K], the likeliest classes [N, L], and their logits [T, N, L]."""
        kept = hidden.transpose(0, 1) * self.mask  # [N, T, inputs]
        bias = self.bias.expand(kept.shape[0], -1) if prior is None else self.bias + prior
        mean = torch.addmm(bias, kept.mean(1), self.weight)
        likeliest = mean.topk(self.LENGTH, sorted=False).indices
        drawn = torch.baddbmm(bias.gather(1, likeliest)[:, None], kept, self.by_class[likeliest].mT)
        return mean, likeliest, drawn.transpose(0, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        mean, likeliest, drawn = self.parts(hidden)
        return mean.expand(len(drawn), -1, -1).scatter(2, likeliest.expand_as(drawn), drawn)


class Bucketed(Layer):
    """Dropout at rate 0.5 on a shared input, for two plain products and a small mix in place of T products.

    Input i sits in a random bucket b(i) and has a random sign s_i. Draw t keeps it when s_i·mix[t, b(i)] = 1:

        2 Σ_i keep_ti h_i W_i  =  h W  +  Σ_b mix[t, b] Σ_{i in b} s_i h_i W_i

    The rows of `mix` are orthogonal, which makes any two draws uncorrelated; that is all that the mean's
    error and its estimate depend on. Each group of draws has its own buckets and signs. A learnt rate
    r scales `mix` by √(r / (1 − r)), which gives each input the mean and variance that dropout at r would.
    """

    SHAPES = (
        ("weight", "inputs outputs"),
        ("bias", "outputs"),
        ("member", "groups buckets slots"),
        ("sign", "groups buckets slots"),  # 0 in the slots that pad the buckets to one size
        ("mix", "draws buckets"),
    )
    member: Tensor
    sign: Tensor
    mix: Tensor
    signed: Tensor

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self.register_buffer("signed", self.weight[self.member] * self.sign[..., None], persistent=False)

    def forward(self, hidden: Tensor) -> Tensor:
        plain = torch.addmm(self.bias, hidden[0], self.weight)
        columns, groups = hidden[0].T.contiguous(), []
        for member, signed, mix in zip(self.member, self.signed, self.mix.split(self.sizes["buckets"]), strict=True):
            partial = torch.bmm(columns.index_select(0, member.flatten()).unflatten(0, member.shape).mT, signed)
            groups.append((mix @ partial.flatten(1)).unflatten(1, plain.shape).add_(plain))
        return groups[0] if len(groups) == 1 else torch.cat(groups)


class Gaussian(Layer):
    """Independent normal weights. Each image's pre-activation is normal too, so the noise is saved there."""

    SHAPES = (
        ("weight", "inputs outputs"),
        ("bias", "outputs"),
        ("weight_variance", "inputs outputs"),
        ("bias_variance", "outputs"),
        ("noise", "draws outputs"),
    )
    weight_variance: Tensor
    bias_variance: Tensor
    noise: Tensor

    def forward(self, hidden: Tensor) -> Tensor:
        std = F.linear(hidden.square(), self.weight_variance.T, self.bias_variance).sqrt_()
        return torch.addcmul(F.linear(hidden, self.weight.T, self.bias), std, self.noise[:, None])


def soft_maximum(scores: Tensor, slope: Tensor, log_weight: Tensor) -> Tensor:
    """log Σ_j weight_j·exp(slope_j·score_j), over the last axis. It rises with every score, and follows the highest."""
    return torch.addcmul(log_weight, scores, slope).logsumexp(-1)


class SoftMaximum(Layer):
    """Novelty scores to the logits of known and unknown: 0, and gain·`soft_maximum` + bias."""

    SHAPES: tuple[tuple[str, str], ...] = (
        ("slope", "draws inputs"),
        ("log_weight", "draws inputs"),
        ("gain", "draws"),
        ("bias", "draws"),
    )
    slope: Tensor
    log_weight: Tensor
    gain: Tensor

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self.sizes["outputs"] = 2

    @property
    def floats_per_draw(self) -> int:
        return 3 * self.sizes["inputs"]

    def forward(self, scores: Tensor) -> Tensor:
        pooled = soft_maximum(scores, self.slope[:, None], self.log_weight[:, None])
        return F.pad(torch.addcmul(self.bias[:, None], self.gain[:, None], pooled)[..., None], (1, 0))

    def parts(self, scores: Tensor) -> Tensor:
        """[T, N, S] Each score's share in the odds."""
        return torch.addcmul(self.log_weight[:, None], scores, self.slope[:, None]).softmax(2)


class PoolMaximum(SoftMaximum):
    """The last score is an unlabelled pool's. It has no weight in the soft maximum, and raises the odds by a factor:

        1 + exp(its slope·score + pool_bias)

    The 1 is for unknowns of other kinds, which thus rank as they would with no pool. Each draw also keeps the
    pool's `share` of unknowns, which prediction does not read.
    """

    SHAPES = (*SoftMaximum.SHAPES, ("pool_bias", "draws"), ("share", "draws"))
    pool_bias: Tensor
    share: Tensor

    def forward(self, scores: Tensor) -> Tensor:
        return super().forward(F.pad(scores[..., :-1], (0, 1))) + F.pad(F.softplus(self._tilt(scores)), (1, 0))

    def parts(self, scores: Tensor) -> Tensor:
        """The pool's is its share in how far the log odds rise above those of an image whose scores are all 0."""
        others, by_pool = F.pad(scores[:, :-1], (0, 1)), F.softplus(self._tilt(scores[None]))
        by_others = (super().forward(others[None])[..., 1:] - self.bias[:, None, None]).relu()
        of_pool = by_pool / (by_pool + by_others + 1e-6)
        return torch.cat([super().parts(others)[..., :-1] * (1 - of_pool), of_pool], 2)

    def _tilt(self, scores: Tensor) -> Tensor:
        return torch.addcmul(self.pool_bias[:, None, None], self.slope[:, None, -1:], scores[..., -1:])


def log_mean_softmax(outputs: Tensor, noise: Tensor) -> Tensor:
    """log mean_s softmax(mean + scale·noise_s), from `outputs` [..., 2K] and `noise` [S, K]."""
    mean, raw_scale = outputs[..., None, :].chunk(2, -1)
    return (mean + F.softplus(raw_scale) * noise).log_softmax(-1).logsumexp(-2) - math.log(len(noise))


class NoisyLogits(Layer):
    """Follows the last layer of a heteroscedastic head, and averages each draw over the noise on its logits."""

    SHAPES = (("noise", "samples outputs"),)
    noise: Tensor

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self.sizes |= {"inputs": 2 * self.sizes["outputs"], "draws": 1}

    @property
    def floats_per_draw(self) -> int:
        return 3 * self.noise.numel()

    def forward(self, outputs: Tensor) -> Tensor:
        return log_mean_softmax(outputs, self.noise)


_LAYERS: dict[str, type[Layer]] = {
    "dense": Dense,
    "masked": Masked,
    "shortlisted": Shortlisted,
    "bucketed": Bucketed,
    "gaussian": Gaussian,
    "soft maximum": SoftMaximum,
    "pool maximum": PoolMaximum,
    "noisy logits": NoisyLogits,
}


class Posterior(nn.Module):
    """Features [N, D] to logits [T, N, K], with no random numbers and no training mode.

    Any K further columns of the features are prior logits, which every draw adds to its own.
    With `kind="chains"` the draws are ordered chain by chain.
    """

    def __init__(self, layers: Sequence[Layer], kind: Kind, chains: int = 1) -> None:
        super().__init__()
        self.layers: Sequence[Layer] = nn.ModuleList(layers)  # type: ignore[assignment]
        self.kind, self.chains = kind, chains
        self.n_hidden = len(layers) - 1 - isinstance(layers[-1], NoisyLogits)
        self.draws = max(layer.sizes["draws"] for layer in layers)
        self.widths = (layers[0].sizes["inputs"], *(layer.sizes["outputs"] for layer in layers))
        if [layer.sizes["inputs"] for layer in layers] != list(self.widths[:-1]):
            raise ValueError("its layers do not fit together")
        if kind not in get_args(Kind):
            raise ValueError(f"the kind of draws must be one of {', '.join(get_args(Kind))}; got {kind!r}")
        if chains < 1 or self.draws % chains:
            raise ValueError(f"{self.draws} draws cannot be {chains} chains")

    @classmethod
    def point(cls, weights: Sequence[tuple[Tensor, Tensor]]) -> Self:
        return cls([Dense.shared(*pair) for pair in weights], "point")

    @property
    def floats_per_image(self) -> int:
        """The activations that one image keeps alive."""
        draws = accumulate((layer.sizes["draws"] for layer in self.layers), max)
        return 2 * self.widths[0] + sum(t * layer.floats_per_draw for t, layer in zip(draws, self.layers, strict=True))

    def hidden(self, features: Tensor) -> Tensor:
        """The last layer's input, [T or 1, N, width]."""
        hidden = features[None, :, : self.widths[0]]
        for layer in list(self.layers)[: self.n_hidden]:
            hidden = layer(hidden).relu_()
        return hidden

    def forward(self, features: Tensor) -> Tensor:
        values = self.hidden(features)
        for layer in list(self.layers)[self.n_hidden :]:
            values = layer(values)
        return values if (prior := self.prior_logits(features)) is None else values + prior

    def prior_logits(self, features: Tensor) -> Tensor | None:
        return features[:, self.widths[0] :] if features.shape[1] > self.widths[0] else None

    def spec(self) -> dict[str, Any]:
        names = {layer: name for name, layer in _LAYERS.items()}
        return {"kind": self.kind, "chains": self.chains, "layers": [names[type(x)] for x in self.layers]}

    @classmethod
    def from_spec(cls, spec: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        layers = [
            _LAYERS[name](**{key: tensors[f"layers.{index}.{key}"] for key, _ in _LAYERS[name].SHAPES})
            for index, name in enumerate(spec["layers"])
        ]
        return cls(layers, spec["kind"], spec["chains"])
