import io
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pyroset import PyrosetError
from pyroset.data import pictures
from pyroset.data.images import as_images, as_labels
from pyroset.data.pictures import Frame, read_picture
from tests.data.folders import noise

GREY, COLOUR = noise(1, shape=(10, 14))[0], noise(1, shape=(10, 14, 3))[0]
FRAMES = (Frame(10, 14, 1), Frame(10, 14, 3), Frame(8, 8, 3), Frame(6, 6, 3, short_side=8))


def assert_same(first, second):
    first, second = as_images(first), as_images(second)
    for frame in FRAMES:
        np.testing.assert_array_equal(first.read(frame), second.read(frame))
    np.testing.assert_array_equal(first.identified().digests, second.identified().digests)
    np.testing.assert_array_equal(first.identified().shapes, second.identified().shapes)


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".bmp", ".webp"])
@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
def test_a_file_a_pil_image_and_an_array_agree(tmp_path, pixels, suffix):
    Image.fromarray(pixels).save(path := tmp_path / f"a{suffix}", lossless=True)
    assert_same([path], pixels[None])
    with Image.open(path) as picture:
        assert_same([picture], pixels[None])


@pytest.mark.parametrize(
    "batch",
    [
        COLOUR[None] / 255,
        COLOUR[None].astype(np.int64),
        COLOUR[None].astype(np.uint16) * 257,
        torch.from_numpy(COLOUR).permute(2, 0, 1)[None].div(255).requires_grad_(),
        np.dstack([COLOUR, np.full_like(GREY, 255)])[None],
        [COLOUR],
    ],
    ids=["float", "int64", "uint16", "channels first", "opaque", "list"],
)
def test_arrays_of_every_type_agree(batch):
    assert_same(batch, COLOUR[None])


@pytest.mark.parametrize(
    ("name", "picture", "pixels"),
    [
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY),
        ("deep.tiff", Image.fromarray(GREY.astype(np.uint16) * 257), GREY),
        ("float.tiff", Image.fromarray(GREY.astype(np.float32) / 255), GREY),
        ("palette.png", Image.fromarray(GREY).convert("P"), GREY),
        ("grey-as-colour.png", Image.fromarray(GREY).convert("RGB"), GREY),
        ("alpha.png", Image.fromarray(GREY).convert("LA"), GREY),
        ("cmyk.tiff", Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
        ("clear.png", Image.fromarray(np.dstack([COLOUR, 0 * GREY])), np.full_like(GREY, 255)),
    ],
)
def test_storage_does_not_change_the_picture(tmp_path, name, picture, pixels):
    picture.save(tmp_path / name)
    assert_same([tmp_path / name], pixels[None])


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".webp"])
def test_exif_orientation_is_applied_once(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOUR)).save(path := tmp_path / f"a{suffix}", exif=exif, lossless=True)
    assert_same([path], COLOUR[None])
    with Image.open(path) as picture:
        assert_same([picture], COLOUR[None])


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (np.full((1, 8, 8), np.nan), "NaN"),
        (np.full((1, 8, 8), np.inf), r"0\.\.1"),
        (np.full((1, 8, 8), 200.0), r"0\.\.1; these run from 200"),
        (np.full((1, 8, 8), -1), r"0\.\.255"),
        (np.zeros((8, 8, 3)), "add an axis"),
        (np.zeros((2, 3, 8, 3)), "could be"),
        (np.zeros((2, 8, 8, 5)), "C in 1, 3, 4"),
        (np.zeros((2, 64)), "not a batch of images"),
        (np.zeros((1, 8, 8), complex), "must hold numbers"),
        ("a.png", "in a list"),
        ([1, 2], "must hold paths"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(batch, message):
    with pytest.raises(PyrosetError, match=message):
        as_images(batch).read(Frame(8, 8, 1))


def test_the_pixel_limit_is_stated(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 100)
    Image.fromarray(GREY).save(tmp_path / "a.png")
    with pytest.raises(PyrosetError, match="14×10 pixels; the limit is 100"):
        read_picture(tmp_path / "a.png")


@given(st.sampled_from(["PNG", "JPEG", "TIFF", "BMP", "WEBP"]), st.integers(0, 150), st.binary(min_size=1, max_size=4))
def test_a_damaged_file_gives_pixels_or_our_own_error(kind, at, damage):
    Image.fromarray(COLOUR).save(file := io.BytesIO(), kind)
    file.seek(at)
    file.write(damage)
    with suppress(PyrosetError):
        assert read_picture(file).mode in ("L", "RGB")


def test_labels_are_integers_or_names():
    assert as_labels(np.array([1.0, 20.0])).tolist() == ["1", "20"]
    assert as_labels([" Unknown", "e\u0301"]).tolist() == ["unknown", "é"]
    for labels in ([0.5], [""], [None], np.eye(3)):
        with pytest.raises(PyrosetError, match="labels must be"):
            as_labels(labels)


def pixels_of(path):
    return np.asarray(read_picture(path).convert("RGB"), float)


@pytest.mark.real_data
def test_pngsuite(real_data):
    folder = real_data / "formats/pngsuite"
    plain = sorted(folder.glob("basn*"))
    assert len(plain) == 15
    for path in plain:
        assert_same([path], [folder / path.name.replace("basn", "basi")])
    assert 0.3 < pixels_of(folder / "basn0g16.png").mean() / 255 < 0.8  # clipping would leave it white
    assert pixels_of(folder / "tbbn3p08.png")[0, 0].tolist() == [255] * 3
    assert pixels_of(folder / "tbrn2c08.png")[0, 0].tolist() == [255] * 3


@pytest.mark.real_data
def test_real_jpegs(real_data):
    scenes = as_images(sorted((real_data / "formats/exif").glob("*.jpg"))).read(Frame(32, 32, 3)).astype(float)
    assert len(scenes) == 8
    assert np.abs(scenes - scenes[0]).mean((1, 2, 3)).max() < 3
    folder = real_data / "formats/jpeg"
    assert np.abs(pixels_of(folder / "video-001.cmyk.jpeg") - pixels_of(folder / "video-001.cmyk.png")).mean() < 2
    assert pixels_of(folder / "video-001.progressive.jpeg").shape == (103, 150, 3)
