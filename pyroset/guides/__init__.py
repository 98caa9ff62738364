"""Settings objects for the guides: pass one to `pyroset.fit` in place of a guide's name. And what a new guide needs."""

from pyroset.guides.base import FitInfo, Guide
from pyroset.guides.dropout import Dropout
from pyroset.guides.ensemble import Ensemble
from pyroset.guides.head import Head
from pyroset.guides.laplace import Laplace
from pyroset.guides.map import MAP
from pyroset.guides.meanfield import MeanField
from pyroset.guides.nuts import NUTS
from pyroset.guides.pyro_guide import PyroGuide
from pyroset.guides.sgld import SGLD
from pyroset.guides.swag import SWAG
from pyroset.guides.variational import fit_point

__all__ = [
    "MAP",
    "NUTS",
    "SGLD",
    "SWAG",
    "Dropout",
    "Ensemble",
    "FitInfo",
    "Guide",
    "Head",
    "Laplace",
    "MeanField",
    "PyroGuide",
    "fit_point",
]
