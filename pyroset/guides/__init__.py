"""Settings objects for the guides: pass one to `pyroset.fit` in place of a guide's name."""

from pyroset.guides.base import Guide
from pyroset.guides.dropout import Dropout
from pyroset.guides.ensemble import Ensemble
from pyroset.guides.laplace import Laplace
from pyroset.guides.map import MAP
from pyroset.guides.meanfield import MeanField
from pyroset.guides.nuts import NUTS
from pyroset.guides.sgld import SGLD

__all__ = ["MAP", "NUTS", "SGLD", "Dropout", "Ensemble", "Guide", "Laplace", "MeanField"]
