"""How `auto` chooses between two networks. Each of these reads one channel, so the images decide which is better."""

from collections import Counter

import numpy as np
import pytest

import pyroset
from pyroset import PyrosetError, PyrosetWarning
from pyroset.base.devices import CPU
from pyroset.data.dataset import dataset
from pyroset.data.inputs import as_samples
from pyroset.data.pixels import Frame
from pyroset.encoders import catalogue
from pyroset.encoders.base import Encoder
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings
from tests.encoders.tiny import QUICK

CHANNELS = {catalogue.DINOV2: 0, catalogue.SIGLIP: 1}


class Channel(Encoder):
    is_expensive = True

    def __init__(self, name, seen):
        super().__init__(name, Frame(8, 8, 3), {"output": 64}, 200)
        self.seen = seen.setdefault(name, Counter())

    def forward(self, pixels):
        self.seen.update(x.cpu().numpy().tobytes() for x in pixels)
        return pixels[..., CHANNELS[self.name]].flatten(1) - 128.0


@pytest.fixture
def seen(monkeypatch):
    """By each network that was fetched, how often it saw each image."""
    counts = {}
    monkeypatch.setattr(catalogue, "fetch_joined", lambda name, *_: Channel(name, counts))
    monkeypatch.setattr(catalogue, "require_exact_twin", lambda _: None)
    return counts


def photos(clearness, n_classes=4, count=200):
    labels, random = np.arange(count) % n_classes, np.random.default_rng(0)
    patterns = random.normal(size=(n_classes, 8, 8, 3)) * [*clearness, 0]
    return (128 + 15 * (patterns[labels] + random.normal(size=(count, 8, 8, 3)))).clip(0, 255).astype(np.uint8), labels


def start(images, labels):
    return set_up(dataset(as_samples(images).labelled(labels.astype(str))), Settings.of(), CPU, hold_out_test=True)


def test_the_better_network_is_chosen_says_why_and_sees_each_image_once(seen):
    model = pyroset.fit(*photos([0.3, 1.5]), **QUICK)
    assert model.encoder.name == catalogue.SIGLIP
    assert "chose SigLIP" in model.provenance["encoder_choice"]
    assert list(seen[catalogue.SIGLIP].values()) == [1] * 200


def test_the_cheaper_is_kept_where_the_other_is_no_better_which_saw_few_and_no_test_images(seen):
    found = start(*photos([0.5, 0.2]))
    assert found.features.encoder.name == catalogue.DINOV2
    trained = {x.tobytes() for x in found.samples.train.read(Frame(8, 8, 3))}
    assert len(seen[catalogue.SIGLIP]) == 80
    assert set(seen[catalogue.SIGLIP]) < trained


@pytest.mark.parametrize(("clearness", "n_classes", "reason"), [(2, 4, "AUROC of"), (0.3, 2, "needs three classes")])
def test_nothing_more_is_fetched_where_no_trial_could_help(seen, clearness, n_classes, reason):
    assert reason in start(*photos([clearness, 2], n_classes)).encoder_choice
    assert list(seen) == [catalogue.DINOV2]


def test_a_machine_that_has_only_the_cheaper_keeps_it_and_is_told(seen, monkeypatch):
    def fetch(name, *_):
        if name == catalogue.SIGLIP:
            raise PyrosetError("cannot get it") from OSError("no connection")
        return Channel(name, seen)

    monkeypatch.setattr(catalogue, "fetch_joined", fetch)
    with pytest.warns(PyrosetWarning, match="SigLIP may do better, but was not tried: no connection"):
        assert start(*photos([0.3, 1.5])).features.encoder.name == catalogue.DINOV2
