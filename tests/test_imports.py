"""Imports run one way, and each heavy library has one home."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import pyroset

ROOT = Path(pyroset.__file__).parent
# Each imports only from those before it. A module that is named here has a place apart from its package.
ORDER = ["base", "data", "encoders", "predictive", "model", "legacy", "model.storage", "guides", "labelling"]
ORDER += ["training", "runs", "analysis", "report", "deploy", "labelling.review", "api", "deploy.estimator", "cli"]
PREDICTING = ("base", "data", "encoders", "predictive", "model", "legacy", "deploy")
ALSO_FITTING = ("deploy.estimator", "deploy.server")  # they fit, or read a run
HOMES = {
    "pyro": "guides",
    "arviz": "base.arviz_compat",
    "matplotlib": "report",
    "click": "cli",
    "dask": "base.cluster",
    "distributed": "base.cluster",
    "onnx": "deploy",
    "onnxruntime": "deploy.exporting",
    "fastapi": ("labelling.review", "deploy.server"),
    "pickle": "nowhere",
}


def imports():
    """(module of ours, what it imports), as dotted names. Ours lack the leading "pyroset."."""
    for path in [*ROOT.glob("*/**/*.py"), ROOT / "api.py"]:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for node in tree.body if module == "model.model" else ast.walk(tree):  # its methods import what they call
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


def place(name):
    return ORDER.index(max((x for x in ORDER if f"{name}.".startswith(f"{x}.")), key=len))


def test_every_module_is_in_a_package_and_the_tests_mirror_them():
    assert {path.name for path in ROOT.glob("*.py")} == {"__init__.py", "__main__.py", "api.py", "sklearn.py"}
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == (packages := {*map(package, ORDER)} - {"api"})
    assert {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")} == packages - {"legacy"} | {
        "released"
    }


def test_packages_import_only_from_those_before_them():
    assert [(a, b) for a, b in OWN if place(b) > place(a)] == []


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
    documented = re.findall(
        r"(?m)^\| `(\w+)",
        (ROOT.parent / "docs/python.md").read_text("utf-8").split("## The model")[1].split("| `Prediction` field")[0],
    )
    members = {*dir(pyroset.OpenSetClassifier), *pyroset.OpenSetClassifier.__annotations__}
    assert {"predict", "features"} <= set(documented) <= members


def test_only_the_places_that_read_files_know_of_old_formats():
    readers = {"model.storage", "runs.run", "runs.finding", "analysis.comparison.record", "analysis.comparison.runner"}
    assert {a for a, b in OWN if package(b) == "legacy" != package(a)} == readers


def test_a_command_takes_no_step_of_a_fit_or_a_measurement_itself():
    parsing = (
        "training.settings",
        "training.words",
        "analysis.comparison.plan",
        "analysis.comparison.record",
        "analysis.comparison.choice",
        "runs.run",
    )
    steps = {b for a, b in OWN if package(a) == "cli" and package(b) in ("training", "runs", "analysis", "guides")}
    assert {x for x in steps if not x.startswith(parsing)} == {"analysis.comparison.runner.require_a_guide"}
