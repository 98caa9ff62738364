"""timm's networks, saved in a folder, must come back from a model file as they were."""

import json
import re

import pytest
import torch

from pyroset import PyrosetError
from pyroset.base.torch_state import seeded
from pyroset.data.pixels import Frame
from pyroset.encoders import timm_models
from pyroset.encoders.catalogue import EncoderSettings, fetch_pretrained
from pyroset.encoders.rebuilding import rebuild
from tests.encoders.tiny import SQUARE, WIDE, make_encoder, noise, normalised, save_timm, splits_of


def blocks(first, second, third):
    return ["output", f"block {first} mean", f"block {second} mean", f"block {third} spread"]


VIT = {"embed_dim": 16, "depth": 4, "num_heads": 2, "img_size": 96}
BLOCKS = blocks(2, 3, 1)
STAGES = ["output", *(f"stage {stage} mean" for stage in range(4))]
NETWORKS = {
    "own size": ("vit_tiny_patch16_224", 96, VIT, Frame(96, 96, 3), BLOCKS),
    "own size, not in its settings": ("vit_tiny_patch16_224", None, VIT, Frame(96, 96, 3), BLOCKS),
    "own activation": ("vit_tiny_patch16_224", 96, VIT | {"act_layer": "relu"}, Frame(96, 96, 3), BLOCKS),
    "eps set on loading": ("fbnetc_100", 128, {}, Frame(96, 160, 3), STAGES),
    "no patch_embed": ("convmixer_768_32", 56, {}, Frame(42, 70, 3), blocks(16, 24, 8)),
    "one size only": ("gmlp_ti16_224", 32, {"img_size": 32}, Frame(32, 32, 3), blocks(15, 22, 8)),
}


def fetch(folder, shape=WIDE, size=None):
    with seeded(0):
        return fetch_pretrained(f"timm:local-dir:{folder}", shape, size)


def saved_and_rebuilt(encoder):
    return rebuild(json.loads(json.dumps(encoder.spec())), encoder.state_dict())


@pytest.mark.parametrize(("architecture", "side", "arguments", "frame", "views"), NETWORKS.values(), ids=NETWORKS)
@torch.no_grad()
def test_a_rebuilt_network_is_the_one_that_timm_loads(tmp_path, architecture, side, arguments, frame, views):
    theirs = save_timm(tmp_path, architecture, side, **arguments)
    twin, pixels = saved_and_rebuilt(fetch(tmp_path)), torch.tensor(noise(2, *frame.shape))
    assert (twin.frame.shape, list(twin.views)) == (frame.shape, views)
    ours, expected = twin.split_views(twin(pixels))["output"], theirs(normalised(pixels))
    assert (ours - expected).norm() < 1e-4 * expected.norm()
    features, patches = twin.with_patches(pixels)
    assert torch.equal(features, twin(pixels))
    assert patches.shape[2] / patches.shape[1] == pytest.approx(frame.width / frame.height)


def test_size_sets_the_resolution_even_of_a_network_with_one_size(tmp_path):
    save_timm(tmp_path, "vit_tiny_patch16_224", 96, **VIT)
    assert saved_and_rebuilt(fetch(tmp_path, size=60)).frame.shape == (64, 64, 3)
    save_timm(tmp_path, "gmlp_ti16_224", 32, img_size=32)
    with pytest.raises(PyrosetError, match="cannot take 64 pixels"):
        fetch(tmp_path, size=64)


def test_a_network_that_would_come_back_changed_is_refused_before_training(tmp_path, monkeypatch):
    save_timm(tmp_path, "vit_tiny_patch16_224", 96, **VIT, act_layer="relu")
    monkeypatch.setattr(timm_models, "_saved_arguments", lambda _: VIT)
    settings, splits = EncoderSettings(name=f"timm:local-dir:{tmp_path}"), splits_of(noise(12, 9, 9, 3), [0, 1] * 6)
    with pytest.raises(PyrosetError, match=r"cannot be rebuilt exactly.*it gives other features"):
        make_encoder(settings, splits)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architecture": "local-dir:x"}, "no network"),
        ({"arguments": {"pretrained": True}}, "pretrained"),
        ({"arguments": {"checkpoint_path": "weights.pth"}}, "checkpoint_path"),
    ],
)
def test_a_saved_encoder_cannot_name_a_place_to_load_from(changes, cause):
    blueprint = {"architecture": "test_resnet", "mean": [0.5], "std": [0.5]} | changes
    with pytest.raises((ValueError, TypeError), match=cause):
        rebuild({"name": "timm:x", "frame": {"height": 8, "width": 8, "channels": 3}, "blueprint": blueprint}, {})


def test_an_encoder_budgets_for_its_widest_layer(tmp_path):
    save_timm(tmp_path, "resnet10t", 64)
    stem = 64 * 32 * 32
    assert 2 * stem <= fetch(tmp_path, SQUARE).floats_per_image <= 4 * stem


@pytest.mark.pretrained
def test_a_published_network_follows_the_shape_of_the_data():
    encoder = fetch_pretrained("timm:resnet18.a1_in1k", WIDE, None)
    assert (encoder.frame.shape, list(encoder.views.values())) == ((160, 288, 3), [512, 64, 64, 128, 256])
    assert re.fullmatch("[0-9a-f]{40}", encoder.revision)
