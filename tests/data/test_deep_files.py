"""Every way to store a picture gives the same pixels: as a path, as a PIL image, and in the manual's ONNX script."""

import io
import json
import struct
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from zlib import crc32

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imagecodecs import png_encode
from PIL import Image, ImageOps, UnidentifiedImageError
from tifffile import TiffFile

from pyroset import PyrosetError, PyrosetWarning
from pyroset.data.decoding import decode
from pyroset.data.inputs import as_samples
from pyroset.data.pixels import Frame
from pyroset.data.rows import Content
from pyroset.data.samples import Samples
from pyroset.data.scale import InputScale
from pyroset.data.sources import read_inputs
from tests.data.folders import encoded, netpbm, noise, tiff

GREY, COLOUR, ALPHA = noise(1, 0, (20, 36))[0], noise(1, 1, (20, 36, 3))[0], noise(1, 2, (20, 36, 1))[0]
OVER_WHITE = COLOUR * (ALPHA / 255) + (255 - ALPHA)
TWELVE_BITS, THUMBNAIL, FRAME = (0, 4095), COLOUR[::4, ::4], Frame(20, 36, 3)
SCRIPT = (Path(__file__).parents[2] / "docs/label.py").read_text("utf-8")


def deep(pixels, white=4095):
    return np.rint(pixels * (white / 255)).astype(np.uint16)


def with_alpha(colours):
    return np.dstack([colours, deep(ALPHA, 65535)])


def with_clear_value(png, *value):
    chunk = b"tRNS" + struct.pack(f">{len(value)}H", *value)
    return png[:33] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", crc32(chunk)) + png[33:]


def without_tag(content, code):
    """The tag of one short value becomes a private one."""
    return content.replace(struct.pack("<HHI", code, 3, 1), struct.pack("<HHI", 65000, 3, 1))


def packed_in_12_bits(pixels):
    bits = np.unpackbits(pixels.astype(">u2")[..., None].view(np.uint8), axis=2)[..., 4:]
    file = io.BytesIO(tiff(np.packbits(bits.reshape(len(pixels), -1), axis=1)))
    tags = TiffFile(file).pages.first.tags
    tags["ImageWidth"].overwrite(pixels.shape[1])
    tags["BitsPerSample"].overwrite(12)
    return file.getvalue()


def turned(orientation):
    return {"extratags": [(274, "H", 1, orientation)]}


LAYOUTS = {
    "plain": {},
    "planar": {"planarconfig": "separate"},
    "big-endian": {"byteorder": ">"},
    "big-endian BigTIFF": {"byteorder": ">", "bigtiff": True},
    "tiled planar": {"tile": (16, 16), "planarconfig": "separate", "compression": "zstd"},
    "predicted": {"compression": "lzw", "predictor": True, "rowsperstrip": 3},
}
DEPTHS = {
    "8-bit": (COLOUR, None),
    "16-bit": (deep(COLOUR), TWELVE_BITS),
    "signed": (COLOUR.astype(np.int16) * 4 - 500, (-500.0, 520.0)),
    "32-bit": (COLOUR.astype(np.uint32) * 2**24, (0.0, 255.0 * 2**24)),
    "float": (COLOUR / np.float32(255), None),
    "double": (COLOUR * 10.0 - 3, (-3.0, 2547.0)),
}
# The file, the model's levels, and the picture that a viewer shows.
EXACT = {
    f"{layout} {depth}": (tiff(pixels, **options), levels, COLOUR)
    for layout, options in LAYOUTS.items()
    for depth, (pixels, levels) in DEPTHS.items()
} | {
    "packed": (packed_in_12_bits(deep(GREY)), TWELVE_BITS, GREY),
    "white is 0": (tiff(255 - GREY, photometric="miniswhite"), None, GREY),
    "white is 0, 16-bit": (tiff(65535 - deep(GREY), photometric="miniswhite"), TWELVE_BITS, GREY),
    "white is 0, float": (tiff(1 - GREY / np.float32(255), photometric="miniswhite"), None, GREY),
    "white is 0, 1-bit": (tiff(GREY < 99, photometric="miniswhite"), None, (GREY >= 99) * 255),
    "signed bytes": (tiff((GREY - 128.0).astype(np.int8)), (-128.0, 127.0), GREY),
    "floats beside 16 bits": (tiff(GREY / 255), TWELVE_BITS, GREY),
    "thumbnail first": (tiff(THUMBNAIL, (deep(COLOUR), {}), subfiletype=1), TWELVE_BITS, COLOUR),
    "thumbnail above": (tiff(THUMBNAIL, (COLOUR, {}), subfiletype=1, subifds=1), None, COLOUR),
    "thumbnail before inks": (
        tiff(THUMBNAIL, (np.dstack([255 - COLOUR, 0 * GREY]), {"photometric": "separated"}), subfiletype=1),
        None,
        COLOUR,
    ),
    "pyramid": (tiff(COLOUR, (THUMBNAIL, {"subfiletype": 1})), None, COLOUR),
    "png": (png_encode(deep(COLOUR)), TWELVE_BITS, COLOUR),
    "png, no scale": (png_encode(COLOUR.astype(np.uint16) * 256 + 255), None, COLOUR),
    "ppm": (netpbm(deep(COLOUR)), TWELVE_BITS, COLOUR),
    "pgm": (netpbm(deep(GREY)), TWELVE_BITS, GREY),
    "clear grey": (with_clear_value(encoded(deep(GREY)), 0), TWELVE_BITS, np.where(GREY == 0, 255, GREY)),
    "clear colour": (
        with_clear_value(png_encode(deep(COLOUR)), *deep(COLOUR)[0, 0]),
        TWELVE_BITS,
        np.where((COLOUR[0, 0] == COLOUR).all(2, keepdims=True), 255, COLOUR),
    ),
    "untagged alpha": (without_tag(tiff(np.dstack([COLOUR, 0 * GREY + 255])), 338), None, COLOUR),
}
ASSOCIATED = {"extrasamples": ["assocalpha"]}
BLENDED = {
    "alpha": (encoded(np.dstack([COLOUR, ALPHA])), None, OVER_WHITE),
    "16-bit alpha": (png_encode(with_alpha(deep(COLOUR))), TWELVE_BITS, OVER_WHITE),
    "unassociated": (tiff(with_alpha(deep(COLOUR)), extrasamples=["unassalpha"]), TWELVE_BITS, OVER_WHITE),
    "associated": (tiff(with_alpha(deep(COLOUR * (ALPHA / 255))), **ASSOCIATED), TWELVE_BITS, OVER_WHITE),
    "associated float": (tiff(np.dstack([COLOUR * (ALPHA / 255), ALPHA]) / 255, **ASSOCIATED), None, OVER_WHITE),
    "associated grey": (
        tiff(np.dstack([COLOUR[..., :1] * (ALPHA / 255), ALPHA]).round().astype("u1"), photometric=1, **ASSOCIATED),
        None,
        OVER_WHITE[..., 0],
    ),
}
SHOWN = EXACT | BLENDED
CFA = {"photometric": 32803}
REFUSED = {
    "NaN": (tiff(np.where(GREY > 9, 0.5, np.nan)), "NaN"),
    "infinite": (tiff(np.where(GREY > 9, 0.5, np.inf)), "infinite"),
    "counts": (tiff(GREY * 9.0), "float64 pixels run from 0 to 2295, and the model has no scale"),
    "negative": (tiff(-GREY.astype(np.int16)), "int16 pixels run from -255 to 0"),
    "dim": (png_encode(deep(COLOUR)), "nearly black"),
    "complex": (tiff(GREY * 1j), "complex128 samples"),
    "bands": (tiff(noise(1, 0, (8, 9, 6))[0], photometric=1, planarconfig="contig"), r"shape \[8, 9, 6\]"),
    "untagged band": (without_tag(tiff(np.dstack([COLOUR, GREY])), 338), r"shape \[20, 36, 4\]"),
    "band as alpha": (tiff(np.dstack([deep(COLOUR, 65535), deep(GREY)])), "nearly invisible"),
    "float band as alpha": (tiff(np.dstack([COLOUR / 255, GREY])), r"alpha must lie in 0\.\.1"),
    "volume": (tiff(noise(5), photometric=1, volumetric=True, tile=(16, 16)), r"volume of shape \[5, 8, 8\]"),
    "planar inks": (tiff(with_alpha(deep(COLOUR)), photometric=5, planarconfig="separate"), "SEPARATED TIFFs"),
    "dng": (tiff(THUMBNAIL, extratags=[(50706, "B", 4, (1, 4, 0, 0))]), "raw camera files"),
    "nef": (tiff(THUMBNAIL, (deep(GREY), CFA), subfiletype=1, subifds=1), "raw camera files"),
    "cr2": (b"II*\0\x10\0\0\0CR\2\0" + bytes(40), "raw camera files"),
    "cr3": (b"\0\0\0\x18ftypcrx " + bytes(40), "raw camera files"),
    "raf": (b"FUJIFILMCCD-RAW " + bytes(40), "raw camera files"),
    "last tile cut short": (tiff(COLOUR, tile=(16, 16))[:-500], "cut short"),
    "cut short": (netpbm(deep(COLOUR))[:-9], "cut short"),
}


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


def read(source, levels=None, frame=FRAME):
    return as_samples([source]).with_scale(InputScale(levels)).read(frame)[0]


@pytest.fixture
def script(monkeypatch, tmp_path):
    """Reads a file as the manual's script does, for a model with those levels and that frame."""

    def read_file(content, levels=None, frame=FRAME):
        metadata = {"resizing": json.dumps(vars(frame) | {"min_side": 256, "levels": levels})}
        session = SimpleNamespace(get_modelmeta=lambda: SimpleNamespace(custom_metadata_map=metadata))
        monkeypatch.setattr(onnxruntime, "InferenceSession", lambda _: session)
        monkeypatch.setattr("sys.argv", ["label.py", "model.onnx"])
        exec(SCRIPT, names := {})
        (path := tmp_path / "image").write_bytes(content)
        return names["read"](str(path))

    return read_file


@each(SHOWN)
def test_a_file_gives_what_a_viewer_shows_in_predict_and_in_the_script(case, script):
    content, levels, shown = case
    found = read(content, levels)
    assert np.abs(found - np.atleast_3d(shown).astype(float)).max() <= (0 if shown.dtype.kind in "iu" else 2)
    np.testing.assert_array_equal(script(content, levels), found)


@each(REFUSED)
def test_what_cannot_be_shown_is_refused_in_predict_and_in_the_script(case, script):
    content, cause = case
    with pytest.raises(PyrosetError, match=rf"^[^\n]*{cause}[^\n]*$"):
        read(content)
    with pytest.raises((ValueError, UnidentifiedImageError)):
        script(content)


@pytest.mark.parametrize("state", ["on disk", "loaded from disk", "in memory"])
@pytest.mark.parametrize(
    "name", ["png", "ppm", "pgm", "plain 16-bit", "planar 16-bit", "white is 0, 16-bit", "associated", "16-bit alpha"]
)
def test_a_pil_image_reads_as_its_file(tmp_path, name, state):
    content, levels, _ = SHOWN[name]
    (path := tmp_path / "image").write_bytes(content)
    with Image.open(io.BytesIO(content) if state == "in memory" else path) as picture:
        if state == "loaded from disk":
            picture.load()
        for _ in range(2):
            np.testing.assert_array_equal(read(picture, levels), read(path, levels))
        assert np.asarray(picture).shape[:2] == GREY.shape


@pytest.mark.parametrize("store", [png_encode, tiff])
def test_a_pil_image_that_was_loaded_from_a_buffer_keeps_its_depth(store):
    (picture := Image.open(io.BytesIO(store(deep(COLOUR))))).load()
    np.testing.assert_array_equal(read(picture, TWELVE_BITS), COLOUR)


@pytest.mark.parametrize("store", [png_encode, tiff])
def test_a_pil_image_that_was_changed_or_lost_its_file_is_read_as_it_is(tmp_path, store):
    (path := tmp_path / "image").write_bytes(store(deep(COLOUR, 65535)))
    with Image.open(path) as changed, Image.open(path) as orphan:
        changed.paste((1, 2, 3), (0, 0, 9, 9))
        orphan.load()
    np.testing.assert_array_equal(read(changed), changed)
    path.unlink()
    np.testing.assert_array_equal(read(orphan), COLOUR)


def test_a_pil_image_is_read_at_the_frame_that_it_is_on():
    frames = [COLOUR, COLOUR[::-1], COLOUR[:, ::-1]]
    pages = tiff(deep(COLOUR), *((deep(x), {}) for x in frames[1:]))
    animation = encoded(COLOUR, save_all=True, append_images=list(map(Image.fromarray, frames[1:])))
    for picture in (Image.open(io.BytesIO(x)) for x in (pages, animation)):
        for number, frame in enumerate(frames):
            picture.seek(number)
            picture.load()
            np.testing.assert_array_equal(read(picture, TWELVE_BITS), frame)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_file_is_turned_as_pillow_turns_its_twin(orientation, script):
    exif = Image.Exif()
    exif[274] = orientation
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(GREY, exif=exif))))
    for content in (tiff(deep(GREY), **turned(orientation)), encoded(deep(GREY), exif=exif)):
        found = decode(content, TWELVE_BITS)
        np.testing.assert_array_equal(found.picture, upright)
        assert found.full_size == upright.size
        np.testing.assert_array_equal(script(content, TWELVE_BITS), read(content, TWELVE_BITS))


def test_the_script_shrinks_a_large_deep_file_as_predict_does(script):
    pixels = deep(noise(1, shape=(515, 601, 3))[0])
    for content in (tiff(pixels, **turned(7)), png_encode(pixels)):
        np.testing.assert_array_equal(script(content, TWELVE_BITS), read(content, TWELVE_BITS))


def test_a_band_that_is_not_alpha_is_left_out_with_a_warning(script):
    content = tiff(deep(np.dstack([COLOUR, GREY])), extrasamples=["unspecified"])
    with pytest.warns(PyrosetWarning, match="has 4 channels, and only its RGB ones are read"):
        np.testing.assert_array_equal(read(content, TWELVE_BITS), COLOUR)
    np.testing.assert_array_equal(script(content, TWELVE_BITS), COLOUR)


def test_a_raw_file_in_a_folder_or_an_archive_is_refused_by_its_name(tmp_path):
    (tmp_path / "a.NEF").write_bytes(content := tiff(THUMBNAIL))
    (tmp_path / "b.cr3").write_bytes(b"unknown")
    images = Samples.join([read_inputs([str(tmp_path)]), Samples.of([Content.of("photos.zip/c.arw", content)])])
    errors = images.read_what_can_be(FRAME).errors
    assert [x.split(";")[0] for x in errors.values()] == ["raw camera files are not read"] * 3


@pytest.mark.parametrize(("codes", "cause"), [((256, 257), "limit is 80,000,000"), ((322, 323), "one of its tiles")])
def test_a_huge_tiff_is_refused_by_its_header(codes, cause):
    content = tiff(deep(GREY[:16, :16]), tile=(16, 16), compression="zlib")
    for code in codes:
        content = content.replace(struct.pack("<HHII", code, 4, 1, 16), struct.pack("<HHII", code, 4, 1, 32000))
    with pytest.raises(PyrosetError, match=cause):
        read(content)


def test_a_tiff_that_lacks_strips_is_not_filled_with_black():
    content = tiff(GREY, rowsperstrip=5, compression="zlib")
    with pytest.raises(PyrosetError, match="cut short"):
        read(content.replace(struct.pack("<HHII", 257, 4, 1, 20), struct.pack("<HHII", 257, 4, 1, 40)))


def test_pages_that_run_in_a_circle_are_read_once():
    content = bytearray(tiff(COLOUR))
    struct.pack_into("<I", content, 10 + 12 * content[8], 8)
    np.testing.assert_array_equal(read(bytes(content)), COLOUR)


@given(st.sampled_from(sorted(SHOWN)), st.integers(0, 250), st.binary(min_size=1, max_size=2))
def test_a_damaged_file_gives_pixels_or_our_own_error(name, at, damage):
    content, levels, _ = SHOWN[name]
    with suppress(PyrosetError):
        assert decode(content[:at] + damage + content[at + len(damage) :], levels).picture.mode in ("L", "RGB")
