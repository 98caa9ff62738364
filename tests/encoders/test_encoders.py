from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import pyroset
from pyroset import PyrosetError
from pyroset.base.devices import CPU
from pyroset.base.torch_state import seeded
from pyroset.data.dataset import Dataset
from pyroset.data.inputs import as_images, as_labels
from pyroset.data.pixels import Frame
from pyroset.data.splits import split
from pyroset.encoders.autoencoder import Autoencoder
from pyroset.encoders.base import as_float
from pyroset.encoders.cache import cached_features
from pyroset.encoders.catalogue import PHOTO_ENCODER, PRETRAINED, EncoderSettings, make_encoder, rebuild
from pyroset.encoders.pretrained import Timm
from pyroset.encoders.supervised import Supervised
from tests.synthetic import bars


def splits_of(images, labels):
    return split(Dataset("test", as_images(images).labelled(as_labels(labels))), 0, hold_out_test=False)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


@pytest.mark.parametrize("frame", [Frame(28, 28, 1), Frame(8, 20, 3)])
def test_the_fast_autoencoder_is_the_papers(frame):
    with seeded(0):
        ours, pixels = Autoencoder(frame), torch.tensor(noise(3, *frame.shape))
    encode = nn.Sequential(ours.conv1, nn.ReLU(), nn.MaxPool2d(2), ours.conv2, nn.ReLU(), nn.MaxPool2d(2))
    up = nn.Upsample(scale_factor=2)
    decode = nn.Sequential(ours.conv3, nn.Tanh(), up, ours.conv4, nn.ReLU(), up, ours.conv5)
    images = pixels.permute(0, 3, 1, 2).contiguous() / 255
    torch.testing.assert_close(ours.encode(pixels), encode(images).permute(0, 2, 3, 1).flatten(1))
    fast, naive = ours._logits(as_float(pixels)), decode(encode(images))
    torch.testing.assert_close(fast, naive)
    gradients = (torch.autograd.grad(x.square().mean(), list(ours.parameters())) for x in (fast, naive))
    torch.testing.assert_close(*gradients)


def test_the_autoencoder_learns_and_is_cached_by_content(monkeypatch):
    images, labels = bars(160, seed=3, size=8)
    settings = EncoderSettings(epochs=40, batch_size=32)
    encoder, losses = make_encoder(settings, splits_of(images, labels), 0, CPU)
    pixels = torch.tensor(images[..., None])
    error = F.mse_loss(encoder.reconstruct(pixels).float(), pixels.float())
    assert error < 0.3 * pixels.float().var(0).mean()

    monkeypatch.setattr(Autoencoder, "learn", lambda *_: [-1.0])
    again, same = make_encoder(settings, splits_of(images.copy(), labels), 0, CPU)
    assert same == losses
    assert torch.equal(again.encode(pixels), encoder.encode(pixels))
    assert make_encoder(settings, splits_of(255 - images, labels), 0, CPU)[1] == [-1.0]
    assert make_encoder(replace(settings, learning_rate=1e-3), splits_of(images, labels), 0, CPU)[1] == [-1.0]
    monkeypatch.setattr("pyroset.encoders.cache.fingerprint", lambda *_: "other code")
    assert make_encoder(settings, splits_of(images, labels), 0, CPU)[1] == [-1.0]


def test_the_supervised_encoder_learns_and_has_no_mode():
    images, labels = bars(200)
    settings = EncoderSettings(name="supervised", epochs=10, batch_size=32)
    encoder, losses = make_encoder(settings, splits_of(images, labels), 0, CPU)
    assert losses[-1] < 0.6 * losses[0]
    pixels, twin = torch.tensor(images[..., None]), rebuild(encoder.spec())
    assert isinstance(twin, Supervised)
    twin.load_state_dict(encoder.state_dict())
    torch.testing.assert_close(twin.train().encode(pixels[:1]), encoder.encode(pixels)[:1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("shape", "frame"), [((5, 7), Frame(8, 8, 1)), ((30, 17, 3), Frame(32, 16, 3)), ((64, 32), Frame(32, 16, 1))]
)
def test_auto_takes_the_autoencoder_for_small_images(shape, frame):
    encoder, _ = make_encoder(EncoderSettings(epochs=1), splits_of(noise(12, *shape), [0, 1] * 6), 0, CPU)
    assert (encoder.name, encoder.frame) == ("autoencoder", frame)


def test_auto_takes_a_pretrained_network_for_photographs_and_says_how_to_go_on(monkeypatch):
    def offline(_):
        raise ConnectionError("no route")

    monkeypatch.setattr(Timm, "_download", offline)
    with pytest.raises(PyrosetError, match=f"{PHOTO_ENCODER} .no route.*--encoder autoencoder"):
        make_encoder(EncoderSettings(), splits_of(noise(12, 64, 64, 3), [0, 1] * 6), 0, CPU)


def test_a_saved_encoder_cannot_name_a_place_to_download_from():
    spec = {"name": "timm:x", "frame": {"height": 8, "width": 8, "channels": 3}, "config": {"network": "local-dir:x"}}
    with pytest.raises(ValueError, match="no network"):
        rebuild(spec)


def test_a_pretrained_encoder_budgets_for_its_widest_layer():
    config = {"network": "resnet18", "stages": True, "mean": [0.5] * 3, "std": [0.5] * 3}
    with seeded(0):
        encoder = Timm.rebuild("timm:resnet18", Frame(64, 64, 3), config)
    first_convolution = 64 * 32 * 32
    assert 2 * first_convolution <= encoder.floats_per_image <= 4 * first_convolution


def test_features_are_cached_by_content_encoder_and_code(monkeypatch):
    pixels, encoded = torch.tensor(noise(6, 4, 4, 1)), []

    def encode(rows):
        encoded.append(len(rows))
        return rows.flatten(1).float()

    cached_features(b"one", pixels[:4], encode)
    assert torch.equal(cached_features(b"one", pixels.flip(0), encode), pixels.flip(0).flatten(1).float())
    cached_features(b"other", pixels, encode)
    monkeypatch.setattr("pyroset.encoders.cache.fingerprint", lambda *_: "other code")
    cached_features(b"one", pixels, encode)
    assert encoded == [4, 2, 6, 6]


@pytest.mark.pretrained
@pytest.mark.parametrize("name", [PHOTO_ENCODER, "hf:facebook/dinov2-small"])
def test_pretrained_encoders_follow_their_own_preprocessing_and_rebuild_offline(name, monkeypatch):
    import timm
    import transformers

    encoder = PRETRAINED[name.partition(":")[0]].download(name)
    picture = Image.fromarray(noise(6, 8, 3)).resize((400, 300), Image.Resampling.BICUBIC)
    pixels = torch.tensor(encoder.frame.fit(picture))[None]
    ours = encoder.encode(pixels)
    with torch.no_grad():
        if name == PHOTO_ENCODER:
            transform = timm.data.create_transform(**timm.data.resolve_model_data_config(encoder.network))
            theirs, part = encoder.network(transform(picture)[None]), ours[:, -512:]
        else:
            inputs = transformers.AutoImageProcessor.from_pretrained(name[3:])(picture, return_tensors="pt")
            theirs, part = encoder.network(**inputs).pooler_output, ours[:, :384]
    assert F.cosine_similarity(part, theirs) > 0.99

    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("rebuilding reached for the network"))
    twin = rebuild(encoder.spec())
    twin.load_state_dict(encoder.state_dict())
    torch.testing.assert_close(twin.train().encode(pixels), ours)


@pytest.mark.pretrained
@pytest.mark.real_data
@pytest.mark.usefixtures("quiet")
def test_photographs_from_files_to_a_saved_model(real_data, tmp_path):
    def files(name, numbers):
        return [real_data / "eurosat" / name / f"{name}_{number}.jpg" for number in numbers]

    fitted = pyroset.fit(files("Forest", range(1, 21)) + files("Residential", range(1, 21)), ["F"] * 20 + ["R"] * 20)
    fitted.save(tmp_path / "model.safetensors")
    new = [path for name in ("Forest", "Residential", "AnnualCrop") for path in files(name, range(21, 31))]
    prediction = pyroset.load(tmp_path / "model.safetensors").predict(new)
    assert prediction.known_probs[:20].argmax(1).tolist() == [0] * 10 + [1] * 10
    assert (prediction.label[20:] == "unknown").mean() >= 0.8
