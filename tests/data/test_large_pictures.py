"""Large pictures are shrunk as they are decoded, in threads, and kept for the fit that identified them."""

import io
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from pyroset.data.decoding import decode, shrink_factor
from pyroset.data.inputs import as_samples
from pyroset.data.pixels import Frame
from pyroset.data.scale import InputScale
from tests.data.folders import encoded, noise, save_images

PHOTO = np.asarray(Image.fromarray(noise(1, shape=(12, 16, 3))[0]).resize((1601, 1203), Image.Resampling.BICUBIC))
FRAME = Frame(196, 252, 3)


@given(st.integers(1, 9000), st.integers(1, 600))
def test_a_picture_is_halved_as_often_as_it_can_be(side, min_side):
    factor = shrink_factor(side, min_side)
    assert side // factor < 2 * min_side
    assert factor == 1 or side // factor >= min_side


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(("min_side", "size"), [(256, (401, 301)), (64, (101, 76))])
def test_a_jpeg_shrinks_as_its_pixels_would_and_keeps_its_full_size(orientation, min_side, size):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = encoded(PHOTO, "JPEG", quality=95, exif=exif)
    fast, slow = (decode(x, min_side=min_side) for x in (content, Image.open(io.BytesIO(content))))
    upright = slice(None, None, -1 if orientation == 6 else 1)
    assert fast.picture.size == slow.picture.size == size[upright]
    assert fast.full_size == slow.full_size == (1601, 1203)[upright]
    assert np.abs(np.asarray(fast.picture, float) - np.asarray(slow.picture)).mean() < 1.5


def test_a_lossless_file_a_pil_image_and_an_array_agree_and_a_full_size_scale_is_not_shrunk():
    forms = [as_samples(x).identified() for x in ([encoded(PHOTO, "BMP")], [Image.fromarray(PHOTO)], PHOTO[None])]
    whole = FRAME.fit(Image.fromarray(PHOTO))
    for images in forms:
        np.testing.assert_array_equal(images.read(FRAME), forms[0].read(FRAME))
        assert (images.digests[0], images.shapes[0].tolist()) == (forms[0].digests[0], [1203, 1601, 3])
        np.testing.assert_array_equal(images.with_scale(InputScale(min_side=None)).read(FRAME)[0], whole)


@pytest.mark.parametrize("frame", [FRAME, Frame(700, 700, 3)])
def test_a_kept_picture_reads_as_a_fresh_one(frame):
    content = encoded(PHOTO, "JPEG")
    np.testing.assert_array_equal(as_samples([content]).identified().read(frame), as_samples([content]).read(frame))


@pytest.mark.parametrize(
    ("room", "will_read", "is_kept"), [(1 << 40, True, True), (0, True, False), (1 << 40, False, False)]
)
def test_pictures_are_kept_only_if_wanted_and_while_there_is_room(tmp_path, monkeypatch, room, will_read, is_kept):
    monkeypatch.setattr("pyroset.data.spool._MAX_KEPT_BYTES", room)
    images = as_samples(paths := save_images(tmp_path, noise(1))).identified(will_read=will_read)
    paths[0].unlink()
    assert (not images.read_what_can_be(FRAME).errors) == is_kept


@given(st.lists(st.booleans(), max_size=12), st.integers(1, 5))
def test_reading_ahead_keeps_the_order_and_the_errors(is_readable, batch_size):
    pixels = noise(len(is_readable))
    images = as_samples([encoded(x) if is_good else b"" for x, is_good in zip(pixels, is_readable, strict=True)])
    batches = list(images.read_ahead(Frame(8, 8, 1), batch_size, ""))
    failed = [batch_size * number + position for number, batch in enumerate(batches) for position in batch.errors]
    assert failed == [position for position, is_good in enumerate(is_readable) if not is_good]
    assert [x[..., 0].tolist() for batch in batches for x in batch.values] == pixels[is_readable].tolist()


def test_reading_that_is_given_up_leaves_no_thread():
    before = threading.active_count()
    batches = as_samples([encoded(x) for x in noise(50)]).read_ahead(Frame(8, 8, 1), 2, "")
    next(batches)
    assert threading.active_count() > before
    batches.close()
    assert threading.active_count() == before
