"""One scale for the data set: 16-bit pixels, and features far from unit size."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imagecodecs import png_encode
from PIL import Image

import pyroset
from pyroset import PyrosetError, PyrosetWarning
from pyroset.data.dataset import clean, dataset
from pyroset.data.inputs import as_samples
from pyroset.data.location import Location
from pyroset.data.pixels import Frame, to_bytes
from pyroset.data.scale import InputScale
from pyroset.data.sources import read_inputs
from pyroset.guides import MAP
from pyroset.predictive.metrics import auroc
from tests.data.folders import encoded, netpbm, noise, tiff
from tests.guides.tiny import quick
from tests.synthetic import bars, blobs, speckles

GREY, COLOUR = noise(6), noise(6, shape=(8, 8, 3))


def deepen(pixels, bits):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


def cleaned(images):
    return clean(dataset(as_samples(images).labelled("a")))


def opaque(pixels):
    return np.dstack([pixels, np.full((8, 8), 65535, np.uint16)])


STORED = {
    "grey array": (GREY, lambda x: x),
    "grey png": (GREY, encoded),
    "grey tiff": (GREY, lambda x: encoded(x, "TIFF", compression="tiff_lzw")),
    "32-bit tiff": (GREY, lambda x: encoded(x.astype(np.int32), "TIFF")),
    "float tiff": (GREY, lambda x: tiff(x.astype(np.float32))),
    "double colour tiff": (COLOUR, lambda x: tiff(x.astype(np.float64))),
    "float pil": (GREY, lambda x: Image.fromarray(x.astype(np.float32))),
    "pgm": (GREY, netpbm),
    "pil": (GREY, Image.fromarray),
    "grey and alpha png": (GREY, lambda x: png_encode(opaque(x))),
    "colour array": (COLOUR, lambda x: x),
    "colour png": (COLOUR, png_encode),
    "colour and alpha png": (COLOUR, lambda x: png_encode(opaque(x))),
    "colour tiff": (COLOUR, tiff),
    "deflated colour tiff": (COLOUR, lambda x: tiff(x, compression="zlib")),
    "planar tiff": (COLOUR, lambda x: tiff(x, planarconfig="separate")),
    "colour and alpha array": (COLOUR, opaque),
    "ppm": (COLOUR, netpbm),
}


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(("pixels", "store"), STORED.values(), ids=STORED)
def test_any_depth_in_16_bits_reads_as_its_8_bit_twin(pixels, store, bits):
    data, twin = cleaned([store(x) for x in deepen(pixels, bits)]), cleaned(pixels)
    assert data.scale.levels == (0, 2**bits - 1)
    np.testing.assert_array_equal(data.train.read(Frame(8, 8, 3)), twin.train.read(Frame(8, 8, 3)))
    np.testing.assert_array_equal(data.train.digests, twin.train.digests)


def test_a_dark_image_stays_darker_and_a_hot_pixel_sets_no_scale():
    pixels = np.concatenate([GREY, GREY // 8])
    deep = deepen(pixels, 12)
    pixels[0, 0, 0], deep[0, 0, 0] = 255, 65535
    np.testing.assert_array_equal(cleaned(deep).train.read(Frame(8, 8, 1))[..., 0], pixels)


def test_a_narrow_band_far_from_zero_keeps_its_contrast():
    read = cleaned(30_000 + GREY.astype(np.uint16)).train.read(Frame(8, 8, 1))
    assert len(np.unique(read)) > 128
    assert np.corrcoef(read.ravel(), GREY.ravel())[0, 1] > 0.999


def test_one_image_of_another_depth_is_refused_by_name():
    with pytest.raises(PyrosetError, match=r"6 of the 16-bit images, .* keep under 16 grey .* of images\[6\]"):
        cleaned(np.concatenate([deepen(GREY, 10), deepen(noise(1, seed=1), 16)]))


@pytest.mark.parametrize(("offset", "stray"), [(29_000, 0), (0, 16_383)])
def test_a_stray_pixel_in_every_image_sets_no_scale(offset, stray):
    deep = offset + GREY.astype(np.uint16)
    deep[:, 0, 0] = stray
    with pytest.warns(PyrosetWarning, match="a few pixels lie far from the rest"):
        read = cleaned(deep).train.read(Frame(8, 8, 1))
    assert len(np.unique(read)) > 128


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        ("i1", -128, 127),
        ("i2", -1000, 2000),
        ("i4", -(2**31), 2**31 - 1),
        ("u4", 0, 2**32 - 1),
        ("f2", -1, 1),
        ("f4", 0, 1.3),
        ("f4", 293, 299),
        ("f4", 0, 1e-5),
        ("f8", -3e20, -1e20),
    ],
)
def test_signed_wide_and_float_images_share_one_scale(dtype, black, white):
    pixels = np.concatenate([GREY, GREY[:1] // 4])
    data = cleaned([tiff(x) for x in (black + pixels / 255 * (white - black)).astype(dtype)])
    low, high = data.scale.levels
    assert high - low < 1.51 * (white - black)
    expected = (black + pixels / 255 * (white - black) - low) * 255 / (high - low)
    np.testing.assert_allclose(data.train.read(Frame(8, 8, 1))[..., 0], expected, atol=0.6)


def test_a_float_image_below_1_is_dark_among_counts_and_bright_among_its_like():
    faint = tiff(GREY[0] / np.float32(255))
    assert cleaned([*(tiff(x * np.float32(16)) for x in noise(12)), faint]).train.read(Frame(8, 8, 1))[-1].max() == 0
    for others in ([tiff(x / np.float32(255)) for x in GREY[1:]], [tiff(x) for x in deepen(GREY[1:], 12)]):
        np.testing.assert_array_equal(cleaned([faint, *others]).train.read(Frame(8, 8, 1))[..., 0], GREY)


def test_floats_of_two_scales_are_refused_and_only_known_images_set_one():
    unit, counts = [tiff(x / np.float32(255)) for x in GREY], tiff(GREY[0] * np.float32(9))
    with pytest.raises(PyrosetError, match=r"6 of the signed, 32-bit or float images, .* of images\[6\]"):
        cleaned([*unit, counts])
    with pytest.warns(PyrosetWarning, match="the model has no scale for that"):
        data = clean(dataset(as_samples(unit).labelled("a"), negatives=as_samples([counts])))
    np.testing.assert_array_equal(data.train.read(Frame(8, 8, 1))[..., 0], GREY)


def test_an_image_with_nan_is_skipped_and_sets_no_scale():
    with pytest.warns(PyrosetWarning, match=r"skipped images\[6\]: some pixels are NaN"):
        data = cleaned([*map(tiff, GREY.astype("f4")), tiff(np.where(GREY[0] > 99, np.nan, 1e9))])
    assert (len(data.train), data.scale.levels) == (6, (0, 255))


@pytest.mark.usefixtures("quiet")
def test_the_model_keeps_a_scale_of_floats(tmp_path):
    images, labels = bars(60, size=8)
    files, options = [tiff(x) for x in images * np.float32(4095 / 255)], {"recipe": "paper", "guide": quick(MAP)}
    plain = pyroset.fit(images, labels, unknown=speckles(9, size=8), **options)
    pyroset.fit(files, labels, unknown=speckles(9, size=8), **options).save(tmp_path / "model")
    deep = pyroset.load(tmp_path / "model")
    np.testing.assert_array_equal(deep.predict(files).probs, plain.predict(images).probs)
    with pytest.raises(PyrosetError, match=r"outside 0\.\.4095, the model's scale"):
        deep.predict([tiff(np.full((8, 8), -5.0))])
    with pytest.raises(PyrosetError, match="a float64 array may or may not be on the scale"):
        deep.predict(images / 255)
    with pytest.raises(PyrosetError, match="the model has no scale for that"):
        plain.predict(files)


def test_distinct_images_are_no_duplicates_even_if_the_scale_makes_them_alike():
    assert len(cleaned(np.concatenate([GREY[:2] // 2, deepen(noise(20), 16)], dtype=np.uint16)).train) == 22


@given(st.integers(0, 65534), st.integers(1, 65535))
def test_bytes_rise_from_black_to_white_and_never_wrap(black, span):
    white = min(black + span, 65535)
    ramp = to_bytes(np.arange(65536, dtype=np.uint16), (black, white)).astype(int)
    assert (ramp[black], ramp[white]) == (0, 255)
    assert (np.diff(ramp) >= 0).all()


def test_the_model_keeps_the_scale_and_says_when_an_image_does_not_fit_it(tmp_path):
    (images, labels), options = bars(60, size=8), {"recipe": "paper", "guide": quick(MAP)}
    plain = pyroset.fit(images, labels, unknown=speckles(9, size=8), **options)
    pyroset.fit(deepen(images, 12), labels, unknown=speckles(9, size=8), **options).save(tmp_path / "model")
    deep, dark = pyroset.load(tmp_path / "model"), images[:1] // 4
    for form in (deepen(dark, 12), [encoded(deepen(dark[0], 12))], dark):
        np.testing.assert_array_equal(deep.predict(form).probs, plain.predict(dark).probs)
    hot = deepen(images[:1], 12)
    hot[0, 0] = 5000
    with pytest.warns(PyrosetWarning, match=r"12% of its pixels outside 0\.\.4095, the model's 16-bit scale"):
        np.testing.assert_array_equal(deep.predict(hot).probs, deep.predict(hot.clip(0, 4095)).probs)
    with pytest.raises(PyrosetError, match=r"outside 0\.\.4095, the model's 16-bit scale; convert it"):
        deep.predict(deepen(GREY[:1], 16))
    with pytest.raises(PyrosetError, match="would be read as nearly black"):
        plain.predict(deepen(images[:1], 10))


def test_a_saved_run_finds_the_images_that_its_release_read_and_this_one_refuses(tmp_path):
    dim = deepen(GREY[0], 10)
    (tmp_path / "1.png").write_bytes(encoded(dim))
    (tmp_path / "2.png").write_bytes(encoded(GREY[1]))
    assert list(read_inputs([str(tmp_path)]).read_what_can_be(Frame(8, 8, 1)).errors) == [0]
    found = Location(str(tmp_path)).load_everything().with_scale(InputScale(min_side=None)).identified(checked=False)
    np.testing.assert_array_equal(found.read(Frame(8, 8, 1))[..., 0], [to_bytes(dim), GREY[1]])


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x * 1e-9,
        lambda x: (x * 1e20).astype(np.float32),
        lambda x: x * 1e200,
        lambda x: x + 1e8,
        lambda x: np.rint(x * 100).astype(np.int64) + 17 * 10**14,
        lambda x: x * [1e-12, 1, 1e12, 1, 1, 1] + [0, 1e9, 0, 0, 0, 0],
    ],
    ids=["tiny", "huge", "beyond float32", "offset", "integers", "mixed"],
)
def test_features_of_any_size_do_as_well_as_well_scaled_ones(change, tmp_path):
    (features, labels), (new, truth) = blobs(300), blobs(150, seed=1)
    model = pyroset.fit(change(features.astype(float)), labels, encoder="none", guide=quick(MAP, learning_rate=0.01))
    model.save(tmp_path / "model")
    known, odd = (pyroset.load(tmp_path / "model").predict(change(x.astype(float))) for x in (new, new[:, ::-1]))
    assert (known.known_probs.argmax(1) == truth).mean() > 0.97
    assert auroc(known.unknown_score, odd.unknown_score) > 0.97


def test_well_scaled_features_are_read_as_they_are():
    features = np.column_stack([blobs(60)[0] * [1, 30, 0.01, 1, 1, 1] + 2, np.zeros(60), np.arange(60) == 0])
    assert cleaned(features).scale == InputScale()


def test_features_that_nothing_can_save_name_the_cause():
    features = blobs(60)[0]
    with pytest.raises(PyrosetError, match=r"near 1e\+08, where float32 cannot tell them apart"):
        cleaned(features + np.float32(1e8))
    with pytest.raises(PyrosetError, match="2 of the 6 features lie near"):
        cleaned(features * np.float32(4) + np.float32([1e8, 1e8, 0, 0, 0, 0]))
    features[7, 2] = 1e30
    with pytest.raises(PyrosetError, match=r"images\[7\]: feature 2 is over"):
        cleaned(features)
