"""The reject rate holds for photos from another visit, and for a class that has few."""

import logging

import numpy as np
import pytest
from sklearn.datasets import load_digits

import pyroset
from tests.synthetic import blobs
from tests.training.test_robust import fit, rejected

pytestmark = pytest.mark.usefixtures("quiet")
DIGITS, NUMBERS = load_digits(return_X_y=True)


def visits(n_visits, size, seed):
    """Three classes. A visit moves its images as far as they lie from each other, so none is a near-copy."""
    random, labels = np.random.default_rng(seed), (np.arange(3 * n_visits) % 3).repeat(size)
    light = random.normal(size=(3 * n_visits, 64)).repeat(size, 0)
    return 10 * np.eye(64)[labels] + light + random.normal(size=light.shape), labels


@pytest.mark.parametrize(("n_visits", "size"), [(20, 3), (12, 6)])
def test_the_rate_holds_on_the_next_visit(n_visits, size, caplog):
    with caplog.at_level(logging.INFO, "pyroset"):
        model = fit(*visits(n_visits, size, seed=0))
    assert "not independent" in caplog.text
    new = visits(300, 1, seed=1)[0]
    assert rejected(model, new, 0.05) < 0.1
    assert rejected(fit(*visits(n_visits, size, seed=0), options={"recipe.near_copies": False}), new, 0.05) > 0.2


def kinds():
    """Two classes, each of four kinds of 60 images."""
    features, labels = blobs(480, width=64, classes=8)
    return features, labels % 2


@pytest.mark.parametrize("data", [visits(80, 1, 0), (DIGITS[:600], NUMBERS[:600]), blobs(90, width=200), kinds()])
def test_independent_images_keep_their_fine_folds(data, caplog):
    with caplog.at_level(logging.INFO, "pyroset"):
        pyroset.audit(*data, encoder="none")
    assert "visits" not in caplog.text


def test_a_class_of_six_is_seldom_rejected_and_others_are_still_caught():
    found = []
    for small in range(4):
        rows = [np.random.default_rng(small).permutation(np.flatnonzero(x == NUMBERS)) for x in range(5)]
        fitted = np.concatenate([x[: 6 if number == small else 100] for number, x in enumerate(rows)])
        model = fit(DIGITS[fitted], NUMBERS[fitted])
        found.append([rejected(model, DIGITS[x], 0.05) for x in (rows[small][6:], NUMBERS > 4)])
    lost, caught = np.mean(found, 0)
    assert lost < 0.12
    assert caught > 0.55


@pytest.mark.parametrize(("n_large", "size"), [(1, 1), (2, 1), (4, 1)])
def test_a_small_class_does_not_let_plain_unknowns_in(n_large, size):
    fitted = np.r_[np.flatnonzero(n_large > NUMBERS)[::2], np.flatnonzero(n_large == NUMBERS)[::25][:size]]
    assert rejected(fit(DIGITS[fitted], NUMBERS[fitted]), DIGITS[NUMBERS > 4], 0.05) > 0.8


def test_a_class_of_one_image_is_learnt():
    features, labels = blobs(900, width=20)
    features, fitted = features + 5 * np.eye(20, dtype="f4")[labels], np.r_[np.flatnonzero(labels < 2)[:200], 2]
    model = pyroset.fit(features[fitted], labels[fitted], encoder="none")
    assert (model.predict(features[5::3], reject_rate=0.05).label == "2").mean() > 0.7
    assert rejected(model, np.roll(features[5::3], 7, 1), 0.05) > 0.9


def test_new_images_of_a_small_class_are_not_taken_for_copies():
    features, labels = blobs(900, width=20)
    features, fitted = features + 40 * np.eye(20, dtype="f4")[labels], (labels < 2) & (np.arange(900) < 300)
    fitted[2:18:3] = True
    found = pyroset.evaluate(fit(features[fitted], labels[fitted]), features[300:], labels[300:])
    assert found["known"]["images"] == 600
