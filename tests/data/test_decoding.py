import io
import struct
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from pyroset import PyrosetError, PyrosetWarning
from pyroset.data import decoding
from pyroset.data.inputs import as_samples
from pyroset.data.pixels import Frame
from pyroset.data.sources import read_inputs
from tests.data.folders import encoded, noise

GREY, COLOUR = noise(1, shape=(10, 14))[0], noise(1, shape=(10, 14, 3))[0]
FRAMES = (Frame(10, 14, 1), Frame(10, 14, 3), Frame(8, 8, 3), Frame(6, 6, 3, short_side=8))


def read_picture(source):
    return decoding.decode(source).picture


def assert_same(first, second):
    first, second = as_samples(first), as_samples(second)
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


@pytest.mark.parametrize("convert", [np.asarray, lambda x: x / 255, lambda x: x.astype(np.uint16) * 257])
def test_cut_outs_with_soft_edges_and_a_clear_one_read_as_their_files(convert):
    alpha = np.zeros_like(GREY)
    alpha[2:8, 3:9], alpha[2, 3:9] = 255, 90
    pixels = np.stack([np.dstack([COLOUR, alpha]), np.dstack([COLOUR, 0 * alpha])])
    assert_same(convert(pixels), [encoded(x) for x in pixels])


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
        (noise(2, shape=(8, 8, 4)), r"shape \[2, 8, 8, 4\], and its fourth channel may be another band"),
        (noise(2, shape=(4, 8, 8)) / 255, r"shape \[2, 4, 8, 8\], and its fourth channel"),
        (noise(2, shape=(8, 8, 4)).astype(np.uint16) * 16, "fourth channel"),
        (np.zeros((2, 8, 8, 4)), "fourth channel"),
        (np.zeros((2, 64)), "not a batch of images"),
        (np.zeros((1, 8, 8), complex), "must hold numbers"),
        ("a.png", "in a list"),
        ([1, 2], "must hold paths"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(batch, message):
    with pytest.raises(PyrosetError, match=message):
        as_samples(batch).read(Frame(8, 8, 1))


def test_the_pixel_limit_is_stated(tmp_path, monkeypatch):
    monkeypatch.setattr("pyroset.data.pixels.MAX_PIXELS", 100)
    Image.fromarray(GREY).save(tmp_path / "a.png")
    with pytest.raises(PyrosetError, match="14×10 pixels; the limit is 100"):
        read_picture(tmp_path / "a.png")


@given(
    st.sampled_from(["PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM"]),
    st.integers(0, 150),
    st.binary(min_size=1, max_size=4),
)
def test_a_damaged_file_gives_pixels_or_our_own_error(kind, at, damage):
    Image.fromarray(COLOUR).save(file := io.BytesIO(), kind)
    file.seek(at)
    file.write(damage)
    with suppress(PyrosetError):
        assert read_picture(file.getvalue()).mode in ("L", "RGB")


@pytest.mark.parametrize("kind", ["PPM", "JPEG2000", "GIF", "TGA", "PCX", "SGI", "DIB"])
@pytest.mark.parametrize("name", ["a.png", "a", "a.jpg?raw=true"])
def test_whatever_pillow_opens_is_read_under_any_name(tmp_path, kind, name):
    (tmp_path / name).write_bytes(encoded(GREY, kind))
    assert_same(read_inputs([str(tmp_path)]), GREY[None])


@pytest.mark.parametrize(("kind", "suffix"), [("AVIF", "avif"), ("HEIF", "HEIC"), ("JPEG", "jfif")])
def test_lossy_formats_are_read_upright(tmp_path, kind, suffix):
    pytest.importorskip("pillow_heif").register_heif_opener()
    scene, exif = np.add.outer(np.arange(32), np.arange(64))[..., None].repeat(3, 2).astype(np.uint8), Image.Exif()
    exif[0x0112] = 6
    (tmp_path / f"a.{suffix}").write_bytes(encoded(np.rot90(scene), kind, exif=exif.tobytes(), quality=95))
    (read,) = read_inputs([str(tmp_path)]).pictures()
    assert np.abs(np.asarray(read, int) - scene).mean() < 2


def test_heic_without_the_extra_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(decoding, "formats_read", lambda: ("JPEG", "PNG"))
    with pytest.raises(PyrosetError, match=r"HEIC needs an extra: pip install"):
        read_picture(b"\0\0\0\x18ftypheic" + bytes(40))


def test_postscript_is_never_run():
    with pytest.raises(PyrosetError, match="not an image"):
        read_picture(encoded(GREY, "EPS"))


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "WEBP", "PNG"])
def test_further_pages_draw_one_warning(kind):
    pages = [Image.fromarray(x) for x in noise(19, 1, GREY.shape)]
    images = as_samples([encoded(GREY, kind, save_all=True, append_images=pages, lossless=True)])
    with pytest.warns(PyrosetWarning, match=r"images\[0\] has 20 pages or frames, and only the first") as warned:
        assert_same(images, GREY[None])
    assert len(warned) == 1


@pytest.mark.parametrize("tag", [282, 296, 305, 34665], ids=["resolution", "unit", "software", "pointer"])
def test_a_mistyped_exif_tag_does_not_stop_a_photo_from_being_turned(tag):
    odd = struct.pack("<HHI4s", tag, 2, 4, b"300\0") if tag != 305 else struct.pack("<HHII", tag, 4, 1, 7)
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHII", 8, 2, 0x0112, 3, 1, 6) + odd + bytes(4)
    stored = read_picture(encoded(COLOUR, "JPEG"))
    np.testing.assert_array_equal(read_picture(encoded(COLOUR, "JPEG", exif=exif)), np.rot90(stored, -1))


def test_exif_that_cannot_be_parsed_leaves_the_picture_as_it_is():
    assert_same([encoded(COLOUR, exif=b"Exif\0\0nonsense")], COLOUR[None])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_turns_it(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(COLOUR, exif=exif)
    np.testing.assert_array_equal(read_picture(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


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
    scenes = as_samples(sorted((real_data / "formats/exif").glob("*.jpg"))).read(Frame(32, 32, 3)).astype(float)
    assert len(scenes) == 8
    assert np.abs(scenes - scenes[0]).mean((1, 2, 3)).max() < 3
    folder = real_data / "formats/jpeg"
    assert np.abs(pixels_of(folder / "video-001.cmyk.jpeg") - pixels_of(folder / "video-001.cmyk.png")).mean() < 2
    assert pixels_of(folder / "video-001.progressive.jpeg").shape == (103, 150, 3)
