"""The novelty scores, a file each."""

from pyroset.model.scores.base import Score
from pyroset.model.scores.class_family import ClassFamily
from pyroset.model.scores.gaussian_process import GaussianProcess, LikeNegatives
from pyroset.model.scores.mahalanobis import Mahalanobis
from pyroset.model.scores.named_unknowns import NamedUnknowns as NamedUnknowns  # for loading to find it
from pyroset.model.scores.neighbours import Neighbours

VIEW_SCORES: tuple[type[Score], ...] = (Mahalanobis, Neighbours, GaussianProcess, LikeNegatives)
"""The robust recipe fits each of these in every view."""
JOINED_SCORES: tuple[type[Score], ...] = (ClassFamily,)
"""And these on all views joined."""
