"""DINOv2 and SigLIP as timm builds them, against the networks of transformers."""

import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pyroset
from pyroset import PyrosetError
from pyroset.base.torch_state import seeded
from pyroset.data.pixels import Frame
from pyroset.encoders.catalogue import DINOV2, fetch_pretrained
from pyroset.encoders.hf_models import to_timm
from pyroset.encoders.pretrained import Pretrained
from pyroset.encoders.rebuilding import rebuild
from pyroset.legacy.encoders import Format1Blueprint
from tests.encoders.tiny import MEAN, SQUARE, STD, WIDE, noise, normalised, save_dinov2, save_siglip

KINDS = {
    "plain": {},
    "registers": {"kind": "dinov2_with_registers", "num_register_tokens": 3},
    "gated": {"use_swiglu_ffn": True},
    "fine-tuned": {"classifier": True},
    "other settings": {"hidden_act": "relu", "layer_norm_eps": 0.01, "qkv_bias": False, "mlp_ratio": 3},
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@torch.no_grad()
def test_the_views_and_patches_are_those_of_transformers_without_the_registers(tmp_path, kind):
    theirs = save_dinov2(tmp_path, **kind)
    with seeded(0):
        encoder = fetch_pretrained(f"hf:{tmp_path}", WIDE, None)
    assert encoder.frame == Frame(21, 35, 3)
    pixels = torch.tensor(noise(2, 21, 35, 3))
    blocks = [theirs.layernorm(x) for x in theirs(normalised(pixels), output_hidden_states=True).hidden_states]
    patches = [x[:, -15:] for x in blocks]
    expected = {
        "class token": blocks[4][:, 0],
        "block 2 mean": patches[2].mean(1),
        "block 3 mean": patches[3].mean(1),
        "block 1 spread": patches[1].std(1, correction=0),
    }
    torch.testing.assert_close(encoder.split_views(encoder.encode(pixels)), expected, atol=1e-4, rtol=1e-4)
    encoded = encoder.with_patches(pixels)
    torch.testing.assert_close(encoded.features, encoder.encode(pixels))
    average = torch.stack([F.normalize(x, dim=2) for x in patches[1:4]]).mean(0)
    torch.testing.assert_close(encoded.patches, average.unflatten(1, (3, 5)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@torch.no_grad()
def test_format_1_tensors_give_the_features_that_they_gave(tmp_path, kind):
    """A file on the Hub has the older names of the tensors, and a network in memory those of its version."""
    theirs, frame, pixels = save_dinov2(tmp_path, **kind), Frame(28, 28, 3), torch.tensor(noise(2, 28, 28, 3))
    blueprint, tensors = to_timm(theirs.config.to_diff_dict(), theirs.state_dict(), frame, MEAN, STD)
    network = blueprint.build()
    network.load_state_dict(tensors)
    blueprint = Format1Blueprint(**asdict(blueprint), readout="format 1 tokens")
    ours = Pretrained("hf:x", frame, blueprint, network).encode(pixels)
    tokens = theirs(normalised(pixels)).last_hidden_state
    torch.testing.assert_close(ours, torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [{}, {"vision_alone": True, "hidden_act": "relu", "layer_norm_eps": 0.01}])
@pytest.mark.parametrize("size", [None, 48])
@torch.no_grad()
def test_siglip_is_that_of_transformers_on_a_square(tmp_path, kind, size):
    theirs, encoder = save_siglip(tmp_path, **kind), fetch_pretrained(f"hf:{tmp_path}", WIDE, size)
    assert encoder.frame == Frame(size or 32, size or 32, 3)
    pixels = torch.tensor(noise(2, *encoder.frame.shape))
    expected = theirs(normalised(pixels), output_hidden_states=True, interpolate_pos_encoding=True)
    encoded = encoder.with_patches(pixels)
    views, norm = encoder.split_views(encoded.features), getattr(theirs, "vision_model", theirs).post_layernorm
    torch.testing.assert_close(views["output"], expected.pooler_output, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(views["block 2 mean"], norm(expected.hidden_states[2]).mean(1), atol=1e-4, rtol=1e-4)
    assert encoded.patches.shape == (2, (size or 32) // 8, (size or 32) // 8, 16)


def test_size_sets_the_resolution_in_whole_patches(tiny_dinov2):
    assert fetch_pretrained(tiny_dinov2, SQUARE, 60).frame == Frame(63, 63, 3)


def test_a_folder_may_hold_shards_and_a_plain_crop_size(tmp_path, tiny_dinov2):
    save_dinov2(tmp_path / "whole").save_pretrained(tmp_path, max_shard_size=20_000)
    processor = {"crop_size": 28, "image_mean": MEAN, "image_std": STD}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    assert not (tmp_path / "model.safetensors").exists()
    sharded, whole = (fetch_pretrained(name, SQUARE, None) for name in (f"hf:{tmp_path}", tiny_dinov2))
    assert sharded.cache_key[0] == whole.cache_key[0]


def test_another_kind_of_network_or_a_missing_file_is_named(tmp_path):
    with pytest.raises(PyrosetError, match="no such folder"):
        fetch_pretrained(f"hf:{tmp_path / 'gone'}", SQUARE, None)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "vit"}))
    with pytest.raises(PyrosetError, match=r"must be DINOv2 or SigLIP networks, and .* is vit"):
        fetch_pretrained(f"hf:{tmp_path}", SQUARE, None)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "dinov2"}))
    with pytest.raises(PyrosetError, match=r"preprocessor_config\.json"):
        fetch_pretrained(f"hf:{tmp_path}", SQUARE, None)


@pytest.mark.pretrained
@torch.no_grad()
def test_the_default_is_the_published_network_and_rebuilds_with_no_connection(monkeypatch):
    import transformers

    encoder = fetch_pretrained(DINOV2, WIDE, None)
    assert encoder.revision == "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    pixels = torch.tensor(noise(1, *encoder.frame.shape))
    images = transformers.AutoImageProcessor.from_pretrained(DINOV2[3:])(
        pixels.numpy()[0], do_resize=False, do_center_crop=False, return_tensors="pt"
    )
    theirs = transformers.AutoModel.from_pretrained(DINOV2[3:])(**images).pooler_output
    torch.testing.assert_close(encoder.split_views(encoder(pixels))["class token"], theirs, atol=2e-3, rtol=0)

    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("it reached for the network"))
    assert torch.equal(rebuild(encoder.spec(), encoder.state_dict()).train()(pixels), encoder(pixels))
    assert torch.equal(fetch_pretrained(DINOV2, WIDE, None)(pixels), encoder(pixels))


@pytest.mark.pretrained
@pytest.mark.real_data
@pytest.mark.usefixtures("quiet")
def test_photos_from_files_to_a_saved_model(real_data, tmp_path):
    def files(name, numbers):
        return [real_data / "eurosat" / name / f"{name}_{number}.jpg" for number in numbers]

    fitted = pyroset.fit(files("Forest", range(1, 21)) + files("Residential", range(1, 21)), ["F"] * 20 + ["R"] * 20)
    assert DINOV2 in repr(fitted)
    fitted.save(tmp_path / "model.safetensors")
    new = [path for name in ("Forest", "Residential", "AnnualCrop") for path in files(name, range(21, 31))]
    prediction = pyroset.load(tmp_path / "model.safetensors").predict(new)
    assert np.mean(prediction.known_probs[:20].argmax(1) == np.repeat([0, 1], 10)) >= 0.9
    assert np.mean(prediction.label[20:] == "unknown") >= 0.8
