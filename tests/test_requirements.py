"""A test run sees only the versions that it was given, so the ranges are held to the releases known to break."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
RANGES = {
    x.name: x.specifier for x in map(Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["serve"])
}


@pytest.mark.parametrize(
    ("name", "works", "breaks"),
    [("torch", "2.15.0", "2.16.0"), ("timm", "1.0.26", "1.0.25"), ("pydantic", "2.7.0", "1.10.0")],
)
def test_a_release_that_is_known_to_break_is_not_admitted(name, works, breaks):
    assert works in RANGES[name]
    assert breaks not in RANGES[name]
