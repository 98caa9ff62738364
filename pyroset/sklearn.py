"""pyroset as a scikit-learn classifier."""

from pyroset.deploy.estimator import OpenSetEstimator

__all__ = ["OpenSetEstimator"]
