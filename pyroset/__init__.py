"""An image classifier that knows when to say "unknown", and how sure it is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pyroset.base.errors import PyrosetError, PyrosetWarning

if TYPE_CHECKING:
    from pyroset import guides
    from pyroset.model.classifier import OpenSetClassifier, load
    from pyroset.predictive.prediction import Prediction
    from pyroset.report.api import audit, compare, diagnose, evaluate
    from pyroset.training.api import fit

__version__ = "0.2.0"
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
_HOMES = {
    "fit": "training.api",
    "audit": "report.api",
    "compare": "report.api",
    "diagnose": "report.api",
    "evaluate": "report.api",
    "load": "model.classifier",
    "OpenSetClassifier": "model.classifier",
    "Prediction": "predictive.prediction",
}


def __getattr__(name: str) -> Any:
    if name in ("guides", "sklearn"):
        return import_module(f"pyroset.{name}")
    if name in _HOMES:
        return getattr(import_module(f"pyroset.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'pyroset' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
