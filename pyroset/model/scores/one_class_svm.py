"""A one-class SVM with an RBF kernel (Schölkopf et al., 2001), as a baseline."""

from typing import Self

from sklearn import svm
from torch import Tensor

from pyroset.model.scores.base import Score
from pyroset.model.scores.features import Features, squared_distances

_MAX_IMAGES, _NU = 3000, 0.1


class OneClassSVM(Score):
    """The kernel is as wide as the usual gap between neighbours.

    scikit-learn's default spans the whole data set. It then measures the distance from the centre, and a new class,
    which lies between the known ones, looks the most familiar of all.
    """

    name = "one-class SVM"
    meaning = "It lies outside the region that holds the training images."
    vectors: Tensor  # [V, R]
    log_weights: Tensor  # [V]
    gamma: Tensor

    @classmethod
    def fit(cls, features: Features, labels: Tensor) -> Self:
        distances = squared_distances(points := features.whitened[:_MAX_IMAGES], points).cpu().double()
        gamma = 1 / distances.topk(2, largest=False).values[:, 1].median().clamp(min=1e-6)
        machine = svm.OneClassSVM(kernel="precomputed", nu=_NU).fit((-gamma * distances).exp().numpy())
        log_weights = points.new_tensor(machine.dual_coef_[0]).log()
        return cls(vectors=points[machine.support_.tolist()], log_weights=log_weights, gamma=gamma.to(points))

    def forward(self, features: Features) -> Tensor:
        return -(self.log_weights - self.gamma * squared_distances(features.whitened, self.vectors)).logsumexp(1)
