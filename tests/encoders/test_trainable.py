from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pyroset.base.torch_state import seeded
from pyroset.data.pixels import Frame
from pyroset.encoders.base import as_float
from pyroset.encoders.cache import cached_rows
from pyroset.encoders.catalogue import EncoderSettings
from pyroset.encoders.rebuilding import rebuild
from pyroset.encoders.trainable import Autoencoder, Supervised
from tests.encoders.tiny import make_encoder, noise, splits_of
from tests.synthetic import bars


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
    encoder, losses = make_encoder(settings, splits_of(images, labels))
    pixels = torch.tensor(images[..., None])
    error = F.mse_loss(encoder.reconstruct(pixels).float(), pixels.float())
    assert error < 0.3 * pixels.float().var(0).mean()

    monkeypatch.setattr(Autoencoder, "learn", lambda *_: [-1.0])
    again, same = make_encoder(settings, splits_of(images.copy(), labels))
    assert same == losses
    assert torch.equal(again.encode(pixels), encoder.encode(pixels))
    assert make_encoder(settings, splits_of(255 - images, labels))[1] == [-1.0]
    assert make_encoder(replace(settings, learning_rate=1e-3), splits_of(images, labels))[1] == [-1.0]
    monkeypatch.setattr("pyroset.encoders.cache.fingerprint", lambda *_: "other code")
    assert make_encoder(settings, splits_of(images, labels))[1] == [-1.0]


def test_the_supervised_encoder_learns_and_has_no_mode():
    images, labels = bars(200)
    settings = EncoderSettings(name="supervised", epochs=10, batch_size=32)
    encoder, losses = make_encoder(settings, splits_of(images, labels))
    assert losses[-1] < 0.6 * losses[0]
    pixels, twin = torch.tensor(images[..., None]), rebuild(encoder.spec(), encoder.state_dict())
    assert isinstance(twin, Supervised)
    torch.testing.assert_close(twin.train().encode(pixels[:1]), encoder.encode(pixels)[:1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("kind", "grid"), [(Autoencoder, (3, 5, 64)), (Supervised, (2, 3, 128))])
def test_the_patches_are_the_code_by_place(kind, grid):
    with seeded(0):
        encoder, pixels = kind(Frame(12, 20, 1)), torch.zeros(2, 12, 20, 1, dtype=torch.uint8)
    pixels[1, 0, -1] = 255
    patches = encoder.with_patches(pixels).patches
    has_changed = (patches[0] != patches[1]).any(2)
    assert patches.shape[1:] == grid
    assert has_changed[0, -1]
    assert not has_changed[:, 0].any()


def test_features_are_cached_by_content_encoder_and_code(monkeypatch):
    pixels, encoded = torch.tensor(noise(6, 4, 4, 1)), []

    def features(key, images):
        def encode(which):
            encoded.append(len(which))
            return images[which].flatten(1).float()

        return cached_rows(key, images.numpy(), images.device, encode)

    features(b"one", pixels[:4])
    assert torch.equal(features(b"one", pixels.flip(0)), pixels.flip(0).flatten(1).float())
    features(b"other", pixels)
    monkeypatch.setattr("pyroset.encoders.cache.fingerprint", lambda *_: "other code")
    features(b"one", pixels)
    assert encoded == [4, 2, 6, 6]
