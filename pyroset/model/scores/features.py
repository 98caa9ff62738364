"""What every score reads: one view of some images, scaled once, and where the known images lie in it."""

from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MIN_ANGLE_WIDTH = 16  # among fewer features, a direction says too little
_SHRINKAGE, _GENTLE_SHRINKAGE = 0.1, 3.0  # added to every variance, in mean variances
_MAX_AXES = 512


@dataclass(eq=False)
class Features:
    """One view of N images. All but the `points` is worked out when the first score asks for it, and then shared.

    That is done by hand, since `cached_property` takes a lock, which torch cannot trace.
    """

    points: Tensor
    """[N, D] Unit vectors, or else standardised features."""
    space: Any = None
    """The view's `Space`. The scores that no view gets read the `points` alone, and have none."""
    _whitened: Tensor | None = None
    _products: Tensor | None = None
    _kernel: Tensor | None = None

    @property
    def whitened(self) -> Tensor:
        """[N, R] The coordinates in the space, where the mean squared distance between known images is 1."""
        if self._whitened is None:
            self._whitened = _project(self.points - self.space.centre, self.space.axes) * self.space.whitening
        return self._whitened

    @property
    def products(self) -> Tensor:
        """[N, M] With each image of the space's bank."""
        if self._products is None:
            self._products = self.whitened @ self.space.bank.T
        return self._products

    @property
    def kernel(self) -> Tensor:
        """[N, M + L] exp(−distance²) to each image of the bank, and then to each labelled negative."""
        if self._kernel is None:
            distances = squared_distances(self.whitened, self.space.bank, self.products)
            if len(self.space.negatives):
                distances = torch.cat([distances, squared_distances(self.whitened, self.space.negatives)], 1)
            self._kernel = distances.neg_().clamp_(min=-60).exp_()  # denormal numbers would be slow
        return self._kernel

    def to_class_means(self) -> Tensor:
        """[N, K] Squared Mahalanobis distances."""
        return squared_distances(self.whitened * self.space.sharpening, self.space.means * self.space.sharpening)


class Space(nn.Module):
    """Where the known images lie in one view: class means with one shared covariance, and a bank of images.

    It works in R coordinates, along the axes of the covariance and gently whitened. The last is the distance from
    all the axes, since a wide view keeps only its principal ones.
    """

    centre: Tensor  # [D]
    axes: Tensor  # [D, R − 1]
    whitening: Tensor  # [R] From the axes to the coordinates
    sharpening: Tensor  # [R] From those on to the whitening of the Mahalanobis distance
    means: Tensor  # [K, R]
    bank: Tensor  # [M, R]
    negatives: Tensor  # [L, R] Labelled ones

    def __init__(self, are_directions: bool, **tensors: Tensor) -> None:
        """Where the points `are_directions`, images are compared by angle, and no score grows without bound."""
        super().__init__()
        self.are_directions = are_directions
        for name in Space.__annotations__:
            self.register_buffer(name, tensors[name].contiguous())

    @classmethod
    def fit(cls, known: Tensor, labels: Tensor, bank: Tensor, negatives: Tensor, *, are_directions: bool) -> Self:
        """The `known` points [N, D] give the means and the covariance. `bank` and `negatives` may be empty."""
        device, points = known.device, known.cpu()
        labels = labels.cpu().unique(return_inverse=True)[1]
        centre, width = points.mean(0), points.shape[1]
        basis = torch.eye(width) if width <= _MAX_AXES else principal_axes(points - centre, _MAX_AXES)
        inside, outside = _project(points - centre, basis).double().split(basis.shape[1], 1)[:2]
        means = class_means(inside, labels)
        variances, rotation = torch.linalg.eigh((inside - means[labels]).T @ (inside - means[labels]) / len(points))
        left_over = outside.square().mean()
        typical = (variances.sum() + left_over) / width + 1e-6 * inside.square().mean() + 1e-12
        variances = torch.cat([variances.clamp(min=0), left_over[None] / max(1, width - basis.shape[1])])
        axes, gentle = basis @ rotation.float(), (variances + _GENTLE_SHRINKAGE * typical).rsqrt().float()

        kept = F.pad(_project(torch.cat([bank, negatives]).cpu() - centre, axes)[:, :-1], (0, 1)) * gentle
        spread = (inside @ rotation).square().mean(0).float() @ gentle[:-1].square()
        unit = (2 * spread).sqrt().clamp(min=1e-6)  # makes the mean squared distance between images 1
        kept, whitening = kept / unit, gentle / unit
        return cls(
            are_directions,
            centre=centre,
            axes=axes,
            whitening=whitening,
            sharpening=(width * (variances + _SHRINKAGE * typical)).rsqrt().float() / whitening,
            means=F.pad((means @ rotation).float(), (0, 1)) * whitening,
            bank=kept[: len(bank)],
            negatives=kept[len(bank) :],
        ).to(device)

    @property
    def floats_per_image(self) -> int:
        return 3 * (len(self.bank) + len(self.negatives) + len(self.means)) + 2 * len(self.centre)

    def mean_of(self, class_index: int) -> Tensor:
        """[D] As a point of the view."""
        return self.centre + self.axes @ (self.means[class_index] / self.whitening)[:-1]

    def features_of_bank(self, points: Tensor) -> Features:
        """Of the `points` that the bank was made from, which scores are fitted on."""
        return Features(points, self, self.bank)


def principal_axes(points: Tensor, count: int) -> Tensor:
    """[width, count at most], about the origin."""
    values, count = points.cpu(), min(count, *points.shape)
    if count < len(values) and values.shape[1] <= 2 * count:  # where the exact way is the faster
        axes = torch.linalg.eigh(values.T @ values).eigenvectors[:, -count:].flip(1)
    else:
        axes = torch.svd_lowrank(values, count)[2]
    return axes.contiguous().to(points.device)


def squared_distances(points: Tensor, others: Tensor, products: Tensor | None = None) -> Tensor:
    """[N, M], from the `products` [N, M] of the two if the caller has them."""
    products = points @ others.T if products is None else products
    return (points.square().sum(1, keepdim=True) + others.square().sum(1)).sub_(products, alpha=2).clamp_(min=0)


def rbf(squared: Tensor) -> Tensor:
    """The kernel, of squared distances."""
    return (-squared.clamp(max=60)).exp()  # denormal numbers would be slow


def ridge_inverse(kernel: Tensor, noise: float) -> Tensor:
    """(K + σ²I)⁻¹, which gives a kernel regression and its leave-one-out residuals."""
    return torch.cholesky_inverse(torch.linalg.cholesky(kernel + noise * torch.eye(len(kernel))))


def class_means(points: Tensor, labels: Tensor) -> Tensor:
    """[K, D] Every label below the largest must occur. It sums on the CPU, since CUDA's order would vary by run."""
    counts = labels.bincount()[:, None]
    sums = torch.zeros(len(counts), points.shape[1], dtype=points.dtype).index_add_(0, labels.cpu(), points.cpu())
    return sums.to(points.device) / counts


def _project(points: Tensor, axes: Tensor) -> Tensor:
    """[N, D] to [N, A + 1]: along each of the orthonormal `axes` [D, A], and then the distance from their span."""
    inside = points @ axes
    if axes.shape[1] == points.shape[1]:
        return F.pad(inside, (0, 1))
    left_over = points.square().sum(1, keepdim=True) - inside.square().sum(1, keepdim=True)
    return torch.cat([inside, left_over.clamp(min=0).sqrt()], 1)
