import json

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import pyroset
from pyroset import PyrosetError
from pyroset.model.storage import MODEL_FILE, _checksum
from tests.synthetic import bars


@pytest.fixture
def parts(robust_run):
    with safe_open(robust_run / MODEL_FILE, "pt") as file:
        return json.loads(file.metadata()["pyroset"]), load_file(robust_run / MODEL_FILE)


def test_the_file_alone_gives_the_same_model(model, robust_run, tmp_path):
    model.save(tmp_path / "new/copy.safetensors")
    assert (tmp_path / "new/copy.safetensors").read_bytes() == (robust_run / MODEL_FILE).read_bytes()
    state = torch.get_rng_state()
    copy = pyroset.load(tmp_path / "new/copy.safetensors", device="cpu")
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_array_equal(copy.predict(bars(4, 1)[0]).probs, model.predict(bars(4, 1)[0]).probs)


def test_the_manifest_says_what_made_the_model(parts):
    manifest, _ = parts
    assert (manifest["format"], manifest["classes"], manifest["reject_rate"]) == (3, ["across", "down", "slant"], 0.05)
    provenance = manifest["provenance"]
    assert (provenance["settings"]["seed"], provenance["versions"]["pyroset"]) == (0, pyroset.__version__)
    assert len(provenance["data"]["train"]["sha256"]) == 64


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "cut short"),
        (lambda content: content[:100], "cut short"),
        (lambda content: content[:-1], "cut short"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: content.replace(b"across", b"acrost"), "checksum"),
    ],
)
def test_a_damaged_file_is_refused(robust_run, tmp_path, damage, message):
    (tmp_path / MODEL_FILE).write_bytes(damage((robust_run / MODEL_FILE).read_bytes()))
    with pytest.raises(PyrosetError, match=message):
        pyroset.load(tmp_path)


def test_a_foreign_file_is_refused(tmp_path):
    torch.save({"weight": torch.ones(2)}, tmp_path / "pickled")
    save_file({"weight": torch.ones(2)}, tmp_path / "other")
    save_file({}, tmp_path / "garbled", {"pyroset": "[1"})
    causes = {"pickled": "not a pyroset model", "other": "not a pyroset model", "garbled": "damaged"}
    for name, cause in (causes | {"none": "no such model file"}).items():
        with pytest.raises(PyrosetError, match=cause):
            pyroset.load(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest, _: manifest.update(format=4), "newer format 4, not 3; upgrade"),
        (lambda manifest, _: manifest["classes"].pop(), "2 class names for 3 outputs"),
        (lambda manifest, _: manifest.update(reject_rate=1e-9), "inconsistent: a reject rate"),
        (lambda manifest, _: manifest["encoder"]["frame"].update(height=24), "inconsistent"),
        (lambda _, tensors: tensors.pop("calibration_scores"), "it lacks 'calibration_scores'"),
        (lambda _, tensors: tensors["calibration_scores"].neg_(), "not in order"),
        (lambda _, tensors: tensors["neck.scaler.mean"].fill_(torch.nan), "not finite"),
    ],
)
def test_a_newer_or_inconsistent_file_is_refused_though_its_checksum_is_right(parts, tmp_path, change, message):
    manifest, tensors = parts[0], {name: tensor.clone() for name, tensor in parts[1].items()}
    del manifest["sha256"]
    change(manifest, tensors)
    manifest["sha256"] = _checksum(manifest, tensors)
    save_file(tensors, tmp_path / MODEL_FILE, {"pyroset": json.dumps(manifest)})
    with pytest.raises(PyrosetError, match=message):
        pyroset.load(tmp_path)
