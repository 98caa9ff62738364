"""All that only format-1 files need: their content, renamed to what the present format calls it."""

import re
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

T = TypeVar("T")

# A tensor's key is the path of attributes that leads to it. Each pattern is applied in turn.
_TENSOR_KEYS = {
    r"^held_out$": "calibration_scores",
    r"^scaler\.": "neck.scaler.",
    r"^evidence\.basis$": "neck.principal_axes",
    r"^evidence\.centre$": "neck.score_centre",
    r"^evidence\.spread$": "neck.score_scale",
    r"^evidence\.embedder\.": "neck.embedder.",
    r"^evidence\.embedding\.": "neck.embedding_space.",
    r"^evidence\.features\.": "neck.feature_space.",
    r"_space\.shapes\.whiten$": "_space.mahalanobis.whitening",
    r"_space\.shapes\.centre$": "_space.mahalanobis.whitened_means",
    r"_space\.neighbours\.": "_space.neighbour.",
}
_INPUT_SCALE = {"min_side": None}  # pictures were read, and hashed, at their full size


def _renamed(values: dict[str, T], patterns: dict[str, str]) -> dict[str, T]:
    for old, new in patterns.items():
        values = {re.sub(old, new, key): value for key, value in values.items()}
    return values


def upgrade_model(manifest: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if (evidence := manifest["evidence"]) is None:
        neck = {"kind": "shared features"}
    else:
        neck = {"kind": "novelty scores", "score_names": evidence["names"], "embedder": evidence["embedder"]}
    return manifest | {"neck": neck, "input_scale": _INPUT_SCALE}, _renamed(tensors, _TENSOR_KEYS)


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """A run's run.json."""
    return _renamed(record, {r"^evidence$": "score_names"}) | {"input_scale": _INPUT_SCALE}


def upgrade_arrays(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """One group of a run's results.npz or splits.npz."""
    arrays = _renamed(arrays, {r"^evidence$": "novelty_scores", r"^example_rows$": "example_indices"})
    if (identity := arrays.pop("identity", None)) is not None:
        names = [f"an image labelled {label!r}" for label in arrays["labels"].tolist()]  # its path was not kept
        arrays |= {"digests": identity[:, 0], "shapes": identity[:, 1:], "names": np.array(names, str)}
    return arrays
