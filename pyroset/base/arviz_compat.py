"""The only module that calls ArviZ, which hides what differs between 0.23 and 1.x. It imports no torch."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import atomic_file

MIN_DRAWS = 4  # a chain; ArviZ gives NaN below it

Variables = Mapping[str, tuple[Sequence[str], np.ndarray]]
"""Each variable's values [chain, draw, ...], after the names of the axes that follow those two. Data lacks them."""


def import_arviz() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.x once a day
        try:
            import arviz
        except OSError as error:  # it notes that announcement in a cache folder
            raise PyrosetError(f"ArviZ cannot start: {first_line(error)}") from error
    return arviz


def _dataset(variables: Variables, coords: Mapping[str, Sequence[Any]]) -> Any:
    import xarray

    data = xarray.Dataset({name: (("chain", "draw", *axes)[-x.ndim :], x) for name, (axes, x) in variables.items()})
    return data.assign_coords({axis: list(coords.get(str(axis), range(size))) for axis, size in data.sizes.items()})


def _statistic(name: str, values: np.ndarray, **options: Any) -> np.ndarray:
    data = _dataset({"x": (["quantity"], values.astype(np.float64))}, {})
    with np.errstate(divide="ignore", invalid="ignore"):  # a chain that never moved has no variance
        return getattr(import_arviz(), name)(data, **options)["x"].to_numpy()


def mean_ess(values: np.ndarray) -> np.ndarray:
    """[chain, draw, quantity] to the number of independent draws that each quantity's mean is worth."""
    return _statistic("ess", values, method="mean")


def convergence(values: np.ndarray) -> dict[str, np.ndarray]:
    """[chain, draw, quantity] to each one's rank-normalised split R-hat and ESS, or NaN if a chain never moved."""
    statistics = {
        "rhat": _statistic("rhat", values),
        "ess_bulk": _statistic("ess", values, method="bulk"),
        "ess_tail": _statistic("ess", values, method="tail", prob=(0.05, 0.95)),
    }
    is_stuck = (values == values[:, :1]).all(1).any(0)
    return {name: np.where(is_stuck, np.nan, x) for name, x in statistics.items()}


def inference_data(groups: Mapping[str, Variables], coords: Mapping[str, Sequence[Any]]) -> Any:
    """What the installed ArviZ's functions take."""
    import xarray

    arviz, datasets = import_arviz(), {name: _dataset(variables, coords) for name, variables in groups.items()}
    return (
        arviz.InferenceData(**datasets) if arviz.__version__.startswith("0.") else xarray.DataTree.from_dict(datasets)
    )


def write_netcdf(path: Path, groups: Mapping[str, Variables], coords: Mapping[str, Sequence[Any]], about: str) -> None:
    import xarray

    datasets = {name: _dataset(variables, coords).assign_attrs(about=about) for name, variables in groups.items()}
    # Built in memory, so that a full disk is a plain OSError, not a half-closed HDF5 file.
    content = xarray.DataTree.from_dict(datasets).to_netcdf(engine="h5netcdf")
    with atomic_file(path) as scratch:
        scratch.write_bytes(content)
