"""An image classifier that knows when to say "unknown", and how sure it is."""

from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pyroset.base.errors import PyrosetError, PyrosetWarning

if TYPE_CHECKING:
    from pyroset import guides
    from pyroset.api import audit, compare, diagnose, evaluate, fit
    from pyroset.model.model import Model as OpenSetClassifier
    from pyroset.model.storage import load
    from pyroset.predictive.prediction import Prediction

__version__ = "0.3.0"
__all__ = [
    "OpenSetClassifier",
    "Prediction",
    "PyrosetError",
    "PyrosetWarning",
    "audit",
    "compare",
    "diagnose",
    "evaluate",
    "fit",
    "guides",
    "load",
]

# Imported on first use, so that `--help` needs no torch, and predicting needs no Pyro.
_HOMES = {name: f"api:{name}" for name in ("fit", "audit", "compare", "diagnose", "evaluate")} | {
    "load": "model.storage:load",
    "OpenSetClassifier": "model.model:Model",
    "Prediction": "predictive.prediction:Prediction",
}


def __getattr__(name: str) -> Any:
    if name in ("guides", "sklearn"):
        return import_module(f"pyroset.{name}")
    if name in _HOMES:
        return resolve_name(f"pyroset.{_HOMES[name]}")
    raise AttributeError(f"module 'pyroset' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
