"""What `auto` stands for, and the frame that it gets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyroset
from pyroset import PyrosetWarning
from pyroset.data.inputs import as_samples
from pyroset.data.pixels import Frame
from pyroset.encoders import catalogue
from pyroset.encoders.catalogue import EncoderSettings
from pyroset.encoders.framing import TypicalShape
from tests.encoders.tiny import QUICK, SQUARE, make_encoder, noise, splits_of


def automatic(*shape, **settings):
    return make_encoder(EncoderSettings(**settings), splits_of(noise(12, *shape), [0, 1] * 6))[0]


@pytest.mark.parametrize(("shape", "frame"), [((5, 7), Frame(8, 8, 1)), ((64, 32), Frame(32, 16, 1))])
def test_small_grey_images_get_the_autoencoder(shape, frame):
    encoder = automatic(*shape)
    assert (encoder.name, encoder.frame) == ("autoencoder", frame)


@pytest.mark.parametrize("shape", [(16, 16, 3), (65, 65)])
def test_colour_images_of_any_size_and_larger_grey_ones_get_dinov2(monkeypatch, tiny_dinov2, shape):
    monkeypatch.setattr(catalogue, "DINOV2", tiny_dinov2)
    assert automatic(*shape).name == tiny_dinov2


def test_options_that_were_meant_for_the_autoencoder_keep_it_or_draw_a_warning(monkeypatch, tiny_dinov2):
    monkeypatch.setattr(catalogue, "DINOV2", tiny_dinov2)
    assert automatic(16, 16, 3, epochs=1).name == automatic(16, 16, 3, size=12).name == "autoencoder"
    assert automatic(16, 16, 3, size=112).frame == Frame(112, 112, 3)
    with pytest.warns(PyrosetWarning, match="too few pixels"):
        assert automatic(50, 50, 3, size=32).name == tiny_dinov2


def test_one_colour_image_among_grey_ones_makes_no_photos():
    images = [*noise(11, 9, 9), noise(9, 9, 3)]
    assert make_encoder(EncoderSettings(epochs=1), splits_of(images, [0, 1] * 6))[0].name == "autoencoder"


@given(st.floats(1 / 40, 40), st.integers(100, 600), st.sampled_from([14, 16, 32]))
def test_a_frame_has_whole_patches_and_costs_no_more_than_its_square(aspect, side, step):
    frame, square = SQUARE._replace(aspect=aspect).frame_like_square(side, step), step * round(side / step)
    assert frame.height % step == frame.width % step == 0
    assert 0.8 * square**2 <= frame.height * frame.width <= square**2
    assert frame.width >= frame.height if aspect > 1 else frame.height >= frame.width


@pytest.mark.parametrize(
    ("n_portraits", "shape"), [(0, (168, 294)), (2, (168, 294)), (5, (224, 224)), (10, (294, 168))]
)
def test_the_frame_follows_the_typical_shape(n_portraits, shape):
    images = as_samples([*noise(n_portraits, 16, 9, 3), *noise(10 - n_portraits, 9, 16, 3)]).identified()
    assert TypicalShape.of(images).frame_like_square(224, 14).shape[:2] == shape


@pytest.mark.usefixtures("quiet")
def test_classes_that_differ_only_at_the_edge_of_a_wide_image_are_told_apart(tiny_dinov2):
    images, labels = noise(80, 36, 64, 3) // 4, np.arange(80) % 2
    images[labels == 1, :, -6:] = 255
    model = pyroset.fit(images[:60], labels[:60], encoder=tiny_dinov2, **QUICK)
    assert model.predict(images[60:]).known_probs.argmax(1).tolist() == labels[60:].tolist()
