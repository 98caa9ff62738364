"""Colour as a view, and several networks side by side."""

import colorsys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pyroset
from pyroset import PyrosetError
from pyroset.encoders.catalogue import EncoderSettings, fetch_joined, fetch_pretrained
from pyroset.encoders.colour import Colour
from tests.deploy.test_export import assert_answers_alike
from tests.encoders.tiny import QUICK, SQUARE, WIDE, noise

pytestmark = pytest.mark.usefixtures("quiet")


def cartons(hues, count, seed=0):
    """A box of about each hue in turn, of any brightness, somewhere on a cluttered grey shelf."""
    random, images = np.random.default_rng(seed), noise(count, 28, 28, 1, seed=seed).repeat(3, 3)
    for image, hue in zip(images, np.resize(hues, count), strict=True):
        top, left = random.integers(0, 15, 2)
        colour = colorsys.hsv_to_rgb((hue + random.normal(0, 3)) / 360 % 1, *random.uniform(0.6, 1, 2))
        image[top : top + 14, left : left + 14] = 255 * np.array(colour)
    return images, np.resize(hues, count)


@pytest.mark.parametrize("step", range(24))
def test_a_pure_hue_falls_in_its_own_bin(step):
    pixel = torch.tensor(colorsys.hsv_to_rgb(step / 24, 1, 1)).mul(255).round().to(torch.uint8)
    for shares in Colour()(pixel.expand(1, 9, 7, 3))[0].square().chunk(2):
        assert shares.sum() == pytest.approx(1, abs=5e-3)
        assert shares[3:].view(24, 3, 3)[step, -1, -1] > 0.97


def test_colour_is_the_same_where_networks_run_in_bfloat16():
    pixels = torch.randint(256, (2, 56, 56, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16):
        in_training = Colour()(pixels)
    assert torch.equal(in_training, Colour()(pixels))


def test_the_second_histogram_favours_the_centre():
    pixels = torch.zeros(1, 20, 20, 3, dtype=torch.uint8)
    pixels[:, 5:15, 5:15] = 255
    whole, centre = Colour()(pixels)[0].square().chunk(2)
    assert whole[2] == pytest.approx(0.25, abs=5e-3)
    assert centre[2] > 0.7


@pytest.mark.parametrize("third", [60, 240, 340])
def test_two_hues_are_told_apart_and_a_third_is_unknown(tiny_dinov2, third):
    model = pyroset.fit(*cartons([20, 100], 120), encoder=tiny_dinov2, options={"guide.min_steps": 100})
    new, labels = cartons([20, 100], 100, seed=1)
    assert (model.predict(new).label == labels.astype(str)).mean() > 0.88
    assert (model.predict(cartons([third], 50, seed=2)[0]).label == "unknown").mean() > 0.9


def test_grey_images_get_no_colour(tiny_dinov2):
    assert "colour" not in fetch_joined(tiny_dinov2, SQUARE._replace(is_mostly_colour=False), None).views


def test_each_network_sees_the_picture_in_its_own_frame(tiny_dinov2, tiny_siglip):
    joined = fetch_joined(f"{tiny_dinov2}+{tiny_siglip}", WIDE, None)
    first, second = (fetch_pretrained(name, WIDE, None) for name in (tiny_dinov2, tiny_siglip))
    pixels = torch.tensor(noise(3, *second.frame.shape))
    resized = F.interpolate(pixels.permute(0, 3, 1, 2).float(), first.frame.shape[:2], mode="bilinear", antialias=True)
    expected = first.with_patches(resized.permute(0, 2, 3, 1))
    found = joined.with_patches(pixels)
    torch.testing.assert_close(found.patches, expected.patches, atol=1e-4, rtol=0)
    features = torch.cat([expected.features, second(pixels), Colour()(pixels)], 1)
    torch.testing.assert_close(found.features, features, atol=1e-4, rtol=0)
    torch.testing.assert_close(joined(pixels), found.features)


def test_a_joined_model_is_one_file_with_no_path_and_exports(tiny_dinov2, tiny_siglip, tmp_path):
    images, labels = cartons([20, 100, 200], 63)
    images, labels = images[keep := (labels != 200) | (np.arange(63) < 12)], labels[keep]  # one class is small
    model = pyroset.fit(images, labels, encoder=f"{tiny_siglip}+{tiny_dinov2}", **QUICK)
    model.save(path := tmp_path / "model.safetensors")
    assert tiny_siglip[3:].rpartition("/")[0].encode() not in path.read_bytes()
    loaded, new = pyroset.load(path), cartons([20, 200, 300], 9, seed=1)[0]
    assert list(loaded.features(new)) == list(model.features(new))
    np.testing.assert_array_equal(loaded.predict(new).probs, model.predict(new).probs)
    assert loaded.explain(new).heat_maps.shape == (9, 4, 4)
    loaded.export(tmp_path / "model.onnx")
    assert_answers_alike(tmp_path / "model.onnx", model, new)


@pytest.mark.parametrize("name", ["hf:a+autoencoder", "none+hf:a", "hf:a+", "hf:a+timm:"])
def test_only_pretrained_networks_join(name):
    with pytest.raises(PyrosetError, match="joined by"):
        EncoderSettings(name=name)


def test_a_network_is_given_once(tiny_dinov2):
    with pytest.raises(PyrosetError, match="give each once"):
        fetch_joined(f"{tiny_dinov2}+{tiny_dinov2}", SQUARE, None)
