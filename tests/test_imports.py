"""Imports run one way, and each heavy library has one home."""

import ast
from pathlib import Path

import pytest

import pyroset

ROOT = Path(pyroset.__file__).parent
# A module may import from its own line and from those above it, but never in a circle.
LAYERS = [
    {"errors", "feedback", "files", "devices", "cluster"},
    {"data", "posterior", "calibration", "predictive", "metrics", "synthesis", "head", "descent"},
    {"encoders", "evidence", "guides"},
    {"network", "selection", "storage", "rows"},
    {"classifier", "settings", "recipes"},
    {"fitting", "streaming", "labelling"},
    {"results", "runs"},
    {"comparison", "diagnostics", "evaluation", "report"},
    {"cli", "__init__", "__main__"},
]
HOMES = {
    "pyro": {"head", "guides"},
    "arviz": {"diagnostics"},
    "matplotlib": {"report"},
    "click": {"cli"},
    "dask": {"cluster"},
    "distributed": {"cluster"},
    "pickle": set(),
}


def imports():
    """(part of the package, module that it imports)."""
    for path in ROOT.rglob("*.py"):
        part = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((part, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((part, f"{node.module}.{alias.name}") for alias in node.names)


def test_imports_run_one_way():
    from graphlib import TopologicalSorter

    level = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    edges = {(part, name.split(".")[1]) for part, name in imports() if name.startswith("pyroset.")}
    edges = {(part, other) for part, other in edges if other not in (part, "__version__")}
    assert {(part, other) for part, other in edges if level[other] > level[part]} == set()
    TopologicalSorter({part: {other for x, other in edges if x == part} for part in level}).prepare()


@pytest.mark.parametrize("library", HOMES)
def test_each_library_stays_in_its_home(library):
    assert {part for part, name in imports() if name.split(".")[0] == library} == HOMES[library]


def test_the_public_surface_is_the_contracts():
    assert all(getattr(pyroset, name) for name in pyroset.__all__)
    public = {name for name in dir(pyroset.OpenSetClassifier) if not name.startswith("_")}
    assert public == {"classes", "predict", "reject_rate", "save", "suggest"}
