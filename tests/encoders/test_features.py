"""An expensive encoder sees each image once, and in float32 wherever the result must be that of `predict`."""

import csv
import io
import logging
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import JpegImagePlugin

import pyroset
from pyroset import PyrosetError, PyrosetWarning
from pyroset.base import messages
from pyroset.base.devices import CPU, has_fast_bfloat16, resolve_device
from pyroset.base.torch_state import isolated
from pyroset.data.dataset import dataset
from pyroset.data.inputs import as_labels, as_samples
from pyroset.encoders.base import Encoder
from pyroset.encoders.catalogue import fetch_pretrained
from pyroset.encoders.pretrained import Pretrained
from pyroset.runs.run import Run
from pyroset.training.fitting import fit_model
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings
from tests.data.folders import encoded
from tests.encoders.tiny import QUICK, SQUARE, noise
from tests.synthetic import bars

IMAGES, LABELS = bars(75, size=28)


@pytest.fixture
def seen(monkeypatch):
    """How often the encoder has seen each image."""
    counts = Counter()

    def counted(encode):
        def counting(self, values, **options):
            counts.update(x.cpu().numpy().tobytes() for x in values if len(values) != 2)  # not the probe pixels
            return encode(self, values, **options)

        return counting

    for name in ("encode", "encode_with_patches"):
        monkeypatch.setattr(Encoder, name, counted(getattr(Encoder, name)))
    return counts


@pytest.fixture
def has_bfloat16(monkeypatch):
    """Where the processor lacks it, torch emulates it."""
    for module in ("base.devices", "encoders.base"):
        monkeypatch.setattr(f"pyroset.{module}.has_fast_bfloat16", lambda _: True)


def test_a_whole_run_decodes_and_encodes_each_image_once_even_with_no_cache(
    cli, tiny_dinov2, seen, tmp_path, monkeypatch
):
    for index, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / label / f"{index}.jpg").write_bytes(encoded(image.repeat(20, 0).repeat(20, 1), "JPEG"))
    decoded, prepare = [], JpegImagePlugin.JpegImageFile.load_prepare
    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load_prepare", lambda x: (decoded.append(x.size), prepare(x)))
    monkeypatch.setattr("pyroset.report.write_report", str)
    monkeypatch.setenv("PYROSET_CACHE_GB", "0")
    cli("fit", tmp_path / "data", "--encoder", tiny_dinov2, "--out", tmp_path / "run", "--option", "guide.min_steps=30")
    assert decoded == [(280, 280)] * len(IMAGES)
    # Test images that fit chooses itself are first searched for near-copies, in the training images' precision.
    run = Run.open(tmp_path / "run")
    n_twice = len(run.samples.part("test").names()) * has_fast_bfloat16(resolve_device("auto"))
    assert sorted(seen.values()) == [1] * (len(IMAGES) - n_twice) + [2] * n_twice


def test_an_interrupted_encoding_goes_on_from_the_cache(tiny_dinov2, seen, monkeypatch):
    monkeypatch.setattr(Pretrained, "batch_size", 8)
    encoder, images = fetch_pretrained(tiny_dinov2, SQUARE, None), as_samples(noise(80, 28, 28, 3, seed=5))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        forward = Pretrained.forward

        def interrupted(self, pixels):
            if len(seen) > 64:
                raise KeyboardInterrupt
            return forward(self, pixels)

        patch.setattr(Pretrained, "forward", interrupted)
        encoder.features(images)
    seen.clear()
    resumed = encoder.features(images)
    assert len(seen) == 16
    torch.testing.assert_close(resumed, encoder(torch.tensor(images.read(encoder.frame))))


def test_the_time_left_is_noted_where_there_is_no_terminal(monkeypatch, caplog):
    monkeypatch.setattr(messages.time, "monotonic", iter(range(0, 999, 30)).__next__)
    with caplog.at_level(logging.INFO, "pyroset"):
        assert list(messages.progress(range(5), "encoding")) == list(range(5))
    assert caplog.messages == ["encoding: 20% done, about 02:00 left", "encoding: 80% done, about 00:30 left"]


@pytest.mark.usefixtures("quiet", "has_bfloat16")
def test_training_takes_bfloat16_features_and_held_out_images_those_of_predict(tiny_dinov2):
    settings = Settings.of("map", encoder=tiny_dinov2, options=["guide.min_steps=30", "recipe.cross_fit=false"])
    start = set_up(dataset(as_samples(IMAGES).labelled(as_labels(LABELS))), settings, CPU, hold_out_test=False)
    fit, splits = fit_model(start, settings), start.samples
    exact, fast = fit.data.features.exact(splits.train), fit.data.features.for_training(splits.train)
    assert 1e-4 < (fast - exact).norm() / exact.norm() < 0.05
    predicted = fit.model.predict(splits.part("calibration")).unknown_score
    np.testing.assert_allclose(fit.model.conformal.scores, np.sort(predicted), atol=1e-4)


@pytest.mark.usefixtures("quiet", "has_bfloat16")
def test_predict_in_bfloat16_is_opt_in_and_close(tiny_dinov2, cli, tmp_path):
    model = pyroset.fit(IMAGES, LABELS, encoder=tiny_dinov2, **QUICK)
    exact, fast = model.predict(IMAGES), model.predict(IMAGES, precision="bfloat16")
    assert 1e-6 < np.abs(exact.probs - fast.probs).mean() < 0.02
    np.testing.assert_array_equal(model.predict(IMAGES).probs, exact.probs)
    model.save(tmp_path / "model")
    np.save(tmp_path / "new.npy", IMAGES)
    table = cli("predict", tmp_path / "model", tmp_path / "new.npy", "--precision", "bfloat16").stdout
    scores = [float(row["unknown_score"]) for row in csv.DictReader(io.StringIO(table))]
    np.testing.assert_allclose(scores, fast.unknown_score, rtol=1e-4)


def test_bfloat16_that_cannot_be_had_is_said_and_changes_nothing(model):
    images = bars(5)[0]
    with pytest.warns(PyrosetWarning, match="float32 is used in place of bfloat16"):
        np.testing.assert_array_equal(model.predict(images, precision="bfloat16").probs, model.predict(images).probs)
    with pytest.raises(PyrosetError, match="precision must be float32 or bfloat16; got 'half'"):
        model.predict(images, precision="half")


@pytest.mark.usefixtures("quiet")
def test_predict_takes_the_features_that_are_in_the_cache_and_adds_none(tiny_dinov2, monkeypatch):
    model = pyroset.fit(IMAGES, LABELS, encoder=tiny_dinov2, guide="map", options={"guide.min_steps": 30})
    new, encoded, forward = 255 - IMAGES[:10], [], Pretrained.forward
    monkeypatch.setattr(Pretrained, "forward", lambda self, pixels: encoded.extend(pixels) or forward(self, pixels))
    before = model.predict(new)
    views = model.features(new[:6])
    assert len(encoded) == 10 + 6
    after = model.predict(new)
    assert len(encoded) == 10 + 6 + 4
    np.testing.assert_allclose(after.unknown_score, before.unknown_score, atol=1e-3)
    assert {name: x.shape for name, x in views.items()} == {name: (6, x) for name, x in model.encoder.views.items()}
    with isolated(model.encoder.device):
        expected = model.encoder.encode(torch.stack(encoded[:6])).cpu()
    np.testing.assert_allclose(np.hstack([*views.values()]), expected, atol=1e-4)
    assert {len(x) for x in model.features([]).values()} == {0}
