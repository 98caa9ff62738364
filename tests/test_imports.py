"""Imports run one way, and each heavy library has one home."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import pyroset

ROOT = Path(pyroset.__file__).parent
# A package imports only from those before it.
ORDER = ["base", "data", "encoders", "predictive", "model", "legacy", "guides", "labelling", "training", "runs"]
ORDER += ["analysis", "report", "deploy", "labelling.review", "api", "cli"]
PREDICTING = ("base", "data", "encoders", "predictive", "model", "deploy")
ALSO_FITTING = ("deploy.estimator", "deploy.export_run", "deploy.review", "deploy.server")  # they fit, or read a run
HOMES = {
    "pyro": "guides",
    "arviz": "base.arviz_compat",
    "matplotlib": "report",
    "click": "cli",
    "dask": "base.cluster",
    "distributed": "base.cluster",
    "onnx": "deploy",
    "onnxruntime": "deploy.exporting",
    "fastapi": ("deploy.review", "deploy.server"),
    "pickle": "nowhere",
}


def imports():
    """(module of ours, what it imports), as dotted names. Ours lack the leading "pyroset."."""
    for path in ROOT.glob("*/**/*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


IMPORTS = list(imports())
OWN = [
    (module, name.removeprefix("pyroset."))
    for module, name in IMPORTS
    if name.startswith("pyroset.") and name != "pyroset.__version__"
]


def package(name):
    return name.partition(".")[0]


def test_every_module_is_in_a_package_and_the_tests_mirror_them():
    assert {path.name for path in ROOT.glob("*.py")} == {"__init__.py", "__main__.py", "sklearn.py"}
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(ORDER)
    assert {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")} == {*ORDER, "released"}


def test_packages_import_only_from_those_before_them():
    assert [(a, b) for a, b in OWN if ORDER.index(package(b)) > ORDER.index(package(a))] == []


def test_modules_never_import_each_other_in_a_circle():
    modules, graph = {module for module, _ in IMPORTS}, TopologicalSorter()
    for module, name in OWN:
        graph.add(module, name if name in modules else name.rpartition(".")[0])
    assert len(list(graph.static_order())) >= len(ORDER)


def test_what_predicts_imports_nothing_that_fits():
    def predicts(name):
        return package(name) in PREDICTING and not name.startswith(ALSO_FITTING)

    assert [(a, b) for a, b in OWN if predicts(a) and not predicts(b)] == []


@pytest.mark.parametrize(("library", "home"), HOMES.items())
def test_each_library_stays_in_its_home(library, home):
    assert [module for module, name in IMPORTS if package(name) == library and not module.startswith(home)] == []


def test_the_public_surface_is_the_contracts():
    assert all(getattr(pyroset, name) for name in pyroset.__all__)
    public = {name for name in dir(pyroset.OpenSetClassifier) if not name.startswith("_")}
    assert public == {
        "calibrate",
        "calibration",
        "classes",
        "explain",
        "export",
        "forecast",
        "group_unknowns",
        "predict",
        "reject_rate",
        "save",
        "suggest",
        "to_arviz",
    }
