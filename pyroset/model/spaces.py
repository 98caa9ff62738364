"""Where the known images lie in one representation, and the closed-form novelty scores that follow from it."""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MAHALANOBIS, CLASS_MEAN, NEIGHBOURS, GAUSSIAN_PROCESS = "Mahalanobis", "class mean", "neighbours", "Gaussian process"
LIKE_THE_NEGATIVES = "like the negatives"
_SHRINKAGE, _GENTLE_SHRINKAGE = 0.1, 3.0  # added to every variance, in mean variances
_MAX_AXES, _NEIGHBOURS, _NOISE = 512, 3, 0.03
_COPY_RANK, _COPY_NEARNESS, _COPY_BY_CHANCE = 10, 0.25, 1e-5  # distinct digits and photos lay at 0.29 and beyond


class Labelled(NamedTuple):
    points: Tensor
    """[N, D]"""
    labels: Tensor
    """[N]"""


def principal_axes(points: Tensor, count: int) -> Tensor:
    """[width, count at most], about the origin."""
    return torch.svd_lowrank(points.cpu(), min(count, *points.shape))[2].contiguous().to(points.device)


def squared_distances(points: Tensor, others: Tensor, products: Tensor | None = None) -> Tensor:
    """[N, M], from the `products` [N, M] of the two if the caller has them."""
    products = points @ others.T if products is None else products
    return (points.square().sum(1, keepdim=True) + others.square().sum(1)).sub_(products, alpha=2).clamp_(min=0)


class Space(nn.Module):
    """Class means with one shared covariance, a bank of images, and a Gaussian process on that bank.

    It works in R coordinates, along the axes of the covariance and gently whitened. The last is the distance from
    all the axes, since a wide representation keeps only its principal ones.
    """

    centre: Tensor  # [D]
    axes: Tensor  # [D, R − 1]
    whitening: Tensor  # [R] From the axes to the coordinates
    sharpening: Tensor  # [R] From those on to the whitening of the Mahalanobis distance
    means: Tensor  # [K, R]
    bank: Tensor  # [M, R]
    negatives: Tensor  # [L, R] Labelled ones, which only the Gaussian process knows
    coefficients: Tensor  # [M + L, K + 1] Of the Gaussian process, whose last output is for the negatives

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name in Space.__annotations__:
            self.register_buffer(name, tensors[name].contiguous())

    @classmethod
    def fit(cls, known: Labelled, bank: Labelled, negatives: Tensor) -> Self:
        """`known` gives the means and the covariance. Every class of `bank`, which may be empty, must be in it."""
        device, (points, labels) = known.points.device, (x.cpu() for x in known)
        classes, labels = labels.unique(return_inverse=True)
        centre, width = points.mean(0), points.shape[1]
        basis = torch.eye(width) if width <= _MAX_AXES else principal_axes(points - centre, _MAX_AXES)
        inside, outside = _project(points - centre, basis).double().split(basis.shape[1], 1)[:2]
        means = (
            inside.new_zeros(len(classes), basis.shape[1]).index_add_(0, labels, inside) / labels.bincount()[:, None]
        )
        variances, rotation = torch.linalg.eigh((inside - means[labels]).T @ (inside - means[labels]) / len(points))
        left_over = outside.square().mean()
        typical = (variances.sum() + left_over) / width + 1e-6 * inside.square().mean() + 1e-12
        variances = torch.cat([variances.clamp(min=0), left_over[None] / max(1, width - basis.shape[1])])
        axes, gentle = basis @ rotation.float(), (variances + _GENTLE_SHRINKAGE * typical).rsqrt().float()

        kept = F.pad(_project(torch.cat([bank.points, negatives]).cpu() - centre, axes)[:, :-1], (0, 1)) * gentle
        spread = (inside @ rotation).square().mean(0).float() @ gentle[:-1].square()
        unit = (2 * spread).sqrt().clamp(min=1e-6)  # makes the mean squared distance between images 1
        kept, whitening = kept / unit, gentle / unit
        targets = F.pad(torch.searchsorted(classes, bank.labels.cpu()), (0, len(negatives)), value=len(classes))
        kernel = (-squared_distances(kept, kept)).exp() + _NOISE * torch.eye(len(kept))
        return cls(
            centre=centre,
            axes=axes,
            whitening=whitening,
            sharpening=(width * (variances + _SHRINKAGE * typical)).rsqrt().float() / whitening,
            means=F.pad((means @ rotation).float(), (0, 1)) * whitening,
            bank=kept[: len(bank.labels)],
            negatives=kept[len(bank.labels) :],
            coefficients=torch.cholesky_solve(
                F.one_hot(targets, len(classes) + 1).float(), torch.linalg.cholesky(kernel)
            ),
        ).to(device)

    @property
    def floats_per_image(self) -> int:
        return 3 * len(self.coefficients) + 3 * len(self.means) + 2 * len(self.centre)

    def forward(self, points: Tensor, *, by_angle: bool) -> dict[str, Tensor]:
        """[N, D] to scores [N]. Unit vectors are compared `by_angle`, and then no score grows without bound."""
        here = self._coordinates(points)
        mahalanobis = self._squared_mahalanobis(here).amin(1).sqrt()
        length, products = here.norm(dim=1).clamp(min=1e-12), here @ self.bank.T
        # Those by angle are long-tailed among known images, hence the logarithms.
        scores = {MAHALANOBIS: (mahalanobis + 1e-3).log() if by_angle else mahalanobis}
        has_directions = by_angle and len(self.means) > 1  # a single mean is the centre, and they mean little about it
        if has_directions:
            scores[CLASS_MEAN] = (1.01 - (here @ F.normalize(self.means).T).amax(1) / length).log()
        distances = squared_distances(here, self.bank, products)
        if n_neighbours := min(_NEIGHBOURS, len(self.bank)):
            if has_directions:
                cosines = (products / self.bank.norm(dim=1).clamp(min=1e-12)).topk(n_neighbours).values
                scores[NEIGHBOURS] = (1.01 - cosines.mean(1) / length).log()
            else:
                nearest = distances.topk(n_neighbours, largest=False).values.mean(1).sqrt()
                scores[NEIGHBOURS] = (nearest + 1e-2).log() if by_angle else nearest
        if len(self.negatives):
            distances = torch.cat([distances, squared_distances(here, self.negatives)], 1)
        predicted = distances.neg_().clamp_(min=-60).exp_() @ self.coefficients  # denormal numbers would be slow
        if len(self.bank):
            scores[GAUSSIAN_PROCESS] = -predicted[:, :-1].amax(1)
        if len(self.negatives):
            scores[LIKE_THE_NEGATIVES] = predicted[:, -1]
        return scores

    def class_support(self, points: Tensor) -> Tensor:
        """[N, K] How far each class trails the nearest, by the squared Mahalanobis distance."""
        squared = self._squared_mahalanobis(self._coordinates(points))
        return squared.amin(1, keepdim=True) - squared

    def is_near_copy(self, points: Tensor) -> Tensor:
        return _is_near_copy(self._coordinates(points)[:, :-1], self.bank[:, :-1])

    def _coordinates(self, points: Tensor) -> Tensor:
        return _project(points - self.centre, self.axes) * self.whitening

    def _squared_mahalanobis(self, here: Tensor) -> Tensor:
        return squared_distances(here * self.sharpening, self.means * self.sharpening)


class Neighbours(nn.Module):
    """The plain cosine to the nearest of a bank of images, along the bank's principal axes, and negated.

    It ignores contrast, so it sees faint, sparse images, which lie near every class's mean.
    """

    axes: Tensor  # [D, axes]
    bank: Tensor  # [axes, M]

    def __init__(self, axes: Tensor, bank: Tensor) -> None:
        super().__init__()
        self.register_buffer("axes", axes)
        self.register_buffer("bank", bank)

    @classmethod
    def fit(cls, points: Tensor, n_axes: int) -> Self:
        directions = F.normalize(points)
        axes = principal_axes(directions[: 8 * n_axes], n_axes)
        return cls(axes, (directions @ axes).T.contiguous())

    def forward(self, points: Tensor) -> Tensor:
        """[N, D] to [N]."""
        return -(points @ self.axes @ self.bank).amax(1) / points.norm(dim=1).clamp(min=1e-12)

    def is_near_copy(self, points: Tensor) -> Tensor:
        return _is_near_copy(F.normalize(points) @ self.axes, self.bank.T)


def _is_near_copy(points: Tensor, bank: Tensor) -> Tensor:
    """[N] Whether each is far nearer to one image of the bank than to its tenth nearest, as a file saved again is."""
    if len(bank) <= _COPY_RANK:
        return torch.zeros(len(points), dtype=torch.bool)

    def ratios(some: Tensor, n_own: int) -> Tensor:
        distances = torch.cdist(some.cpu().double(), bank.cpu().double()).topk(n_own + _COPY_RANK, largest=False).values
        return distances[:, n_own] / distances[:, -1].clamp(min=1e-12)

    # Near points are common by chance among few features, and where the bank's own images have them.
    by_chance = (_COPY_BY_CHANCE / _COPY_RANK) ** (1 / bank.shape[1]), ratios(bank[:256], 1).quantile(0.05).item() / 2
    return ratios(points, 0) < min(_COPY_NEARNESS, *by_chance)


def _project(points: Tensor, axes: Tensor) -> Tensor:
    """[N, D] to [N, A + 1]: along each of the orthonormal `axes` [D, A], and then the distance from their span."""
    inside = points @ axes
    if axes.shape[1] == points.shape[1]:
        return F.pad(inside, (0, 1))
    left_over = points.square().sum(1, keepdim=True) - inside.square().sum(1, keepdim=True)
    return torch.cat([inside, left_over.clamp(min=0).sqrt()], 1)
