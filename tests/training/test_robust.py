"""Cross-fitting, groups and the forecast, mostly on ready-made features."""

import logging

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import pyroset
from pyroset import PyrosetError, PyrosetWarning
from pyroset.base.devices import CPU
from pyroset.data.dataset import dataset
from pyroset.data.inputs import as_samples
from pyroset.guides import MAP
from pyroset.model.scores.standardisation import Standardisation
from pyroset.predictive.metrics import auroc
from pyroset.training import forecast
from pyroset.training.fitting import prepare_training_data
from pyroset.training.near_copies import group_near_copies
from pyroset.training.recipes import embedder
from pyroset.training.recipes.cross_fitting import CrossFitting, Rehearsal
from pyroset.training.recipes.head_tasks import set_head_task
from pyroset.training.setting_up import set_up
from pyroset.training.settings import Settings
from tests.synthetic import bars, blobs, speckles

pytestmark = pytest.mark.usefixtures("quiet")


def fit(features, labels, **arguments):
    return pyroset.fit(features, labels, encoder="none", guide=MAP(min_steps=40, learning_rate=0.01), **arguments)


def rejected(model, features, rate=None):
    return (model.predict(features, reject_rate=rate).class_index < 0).mean()


def prepare(data, *options, encoder="none"):
    settings = Settings.of(encoder=encoder, options=options)
    return prepare_training_data(set_up(data, settings, CPU, hold_out_test=False), settings)


def test_300_images_all_calibrate_and_hold_the_rate():
    fresh = blobs(3000, seed=99, width=20)[0]
    models = [fit(*blobs(300, seed, width=20), seed=seed) for seed in range(8)]
    assert (models[0].reject_rate, models[0].calibration["method"]) == (10 / 301, "cross-fitted")
    assert np.mean([rejected(x, fresh) for x in models]) == pytest.approx(10 / 301, abs=0.01)
    assert 0.003 < np.mean([rejected(x, fresh, 0.01) for x in models]) < 0.016
    assert 0.03 < np.mean([rejected(x, fresh, 0.05) for x in models]) < 0.062


def test_near_copies_are_counted_and_do_not_shrink_the_threshold(caplog):
    (features, labels), fresh = blobs(90, width=20), blobs(1000, seed=1, width=20)[0]
    copies = np.tile(features, (4, 1)) + np.random.default_rng(0).normal(0, 0.05, (360, 20))
    with caplog.at_level(logging.INFO, "pyroset"):
        assert rejected(fit(copies, np.tile(labels, 4)), fresh, 0.05) < 0.1
    assert "360 of 360 images have a near-copy; 90 groups of up to 4" in caplog.text
    blind = {"options": {"recipe.near_copies": False}}
    assert rejected(fit(copies, np.tile(labels, 4), **blind), fresh, 0.05) > 0.5
    assert rejected(fit(copies, np.tile(labels, 4), groups=np.arange(360) % 90, **blind), fresh, 0.05) < 0.1


def test_shifted_pictures_are_near_copies():
    pictures = speckles(30)
    images = as_samples(np.r_[pictures, np.roll(pictures, 1, 2)]).labelled("x").identified()
    ids = group_near_copies(images, None).group_ids
    assert (ids[:30] == ids[30:]).all()
    assert len({*ids}) == 30


def test_validation_images_set_the_threshold_exactly():
    shifted, labels = blobs(1200, seed=1)
    shifted += 1.5
    model = fit(
        *blobs(150), validation=(shifted[:199], labels[:199]), reject_rate=0.05, options={"recipe.near_copies": False}
    )
    assert (model.calibration["method"], model.calibration["images"]) == ("exact", 199)
    assert 9 <= 199 * rejected(model, shifted[:199]) <= 10.01
    assert rejected(model, shifted[199:]) < 0.1 < 0.3 < rejected(fit(*blobs(150), reject_rate=0.05), shifted[199:])


def test_too_few_validation_images_are_trained_on():
    with pytest.warns(PyrosetWarning, match=r"validation split has only \d+ images, so it is trained on"):
        model = fit(*blobs(150), validation=blobs(60, seed=1), reject_rate=0.01)
    assert (model.calibration["method"], model.calibration["images"]) == ("cross-fitted", 210)


def test_many_images_are_held_out_unless_told_otherwise():
    assert fit(*blobs(5000)).calibration["images"] == pytest.approx(500, abs=10)
    assert fit(*blobs(5000), options={"recipe.cross_fit": True}).calibration["images"] > 4980
    assert fit(*blobs(500), options={"recipe.cross_fit": False}).calibration["images"] == pytest.approx(100, abs=5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": [1, 2]}, r"one name for each of the 30 images; its shape is \[2\]"),
        ({"validation": blobs(9)[0]}, "validation must be a pair"),
        ({"validation": (blobs(9)[0], [0])}, "9 validation images but 1 labels"),
        ({"options": {"recipe.base_rate": 1}}, "base_rate must lie between 0 and 1"),
        ({"options": {"recipe.cross_fit": 2}}, "needs true or false"),
        ({"options": {"recipe.base_rate": 0.5}, "recipe": "paper"}, "KEY one of heteroscedastic"),
        ({"reject_rate": 0.01}, "needs 99 calibration images and there are 30"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, message):
    with pytest.raises(PyrosetError, match=message):
        fit(*blobs(30), **arguments)


def test_the_base_rate_moves_the_probability_and_not_the_decision():
    usual, even = (fit(*blobs(120), options={"recipe.base_rate": x}).predict(blobs(50, 1)[0]) for x in (0.1, 0.5))
    np.testing.assert_allclose(even.unknown_score - usual.unknown_score, np.log(9), atol=1e-4)
    np.testing.assert_array_equal(even.p_value, usual.p_value)


def test_labelled_negatives_teach_their_kind():
    features, labels = blobs(400, width=20)
    negatives = blobs(340, seed=1, width=20, classes=1)[0] + 2 * np.eye(20, dtype="f4")[7]
    known = blobs(300, seed=2, width=20)[0]
    without, with_them = (
        auroc(model.predict(known).unknown_score, model.predict(negatives[40:]).unknown_score)
        for model in (fit(features, labels), fit(features, labels, unknown=negatives[:40]))
    )
    assert with_them > without + 0.08


def test_no_fit_sees_what_it_then_scores(monkeypatch):
    seen, fit_scores, rehearse = [], CrossFitting.fit_scores, CrossFitting.rehearse
    monkeypatch.setattr(embedder, "_MIN_STEPS", 1)

    def spy(self, examples, **arguments):
        seen.append({*examples.sources.tolist(), *examples.partners.tolist()})
        return fit_scores(self, examples, **arguments)

    def check(self, fold, left_out, *arguments):
        result = rehearse(self, fold, left_out, *arguments)
        assert seen[-1] == {*np.flatnonzero((self.folds != fold) & ~np.isin(self.targets, left_out)).tolist()}
        assert seen[-1].isdisjoint(result.known_indices)
        assert len(result.left_out) == 20 * len(left_out)
        return result

    monkeypatch.setattr(CrossFitting, "fit_scores", spy)
    monkeypatch.setattr(CrossFitting, "rehearse", check)
    images, labels = bars(60)
    prepare(
        dataset(as_samples(images).labelled(labels)),
        "encoder.epochs=1",
        "recipe.near_copies=false",
        encoder="autoencoder",
    )
    assert len(seen) == 1 + 5 + 3


def test_normal_scores_are_standardised_to_a_standard_normal():
    raw = 5 + torch.arange(1.0, 7.0) * torch.randn(20_000, 6, generator=torch.Generator().manual_seed(0))
    spread, centre = torch.std_mean(Standardisation.of(raw)(raw), 0)
    assert [*spread, *centre] == pytest.approx([1] * 6 + [0] * 6, abs=0.04)


@pytest.mark.parametrize("closeness", [0.5, 0.8])
def test_the_forecast_is_near_what_a_new_class_gives(closeness):
    def draw(count, seed):
        features, labels = blobs(count, seed, width=20, classes=7)
        return features - 5 * (1 - closeness) * np.eye(20, dtype="f4")[labels], labels

    (features, labels), (new, new_labels) = draw(1050, 0), draw(3500, 1)
    model = fit(features[labels < 6], labels[labels < 6])
    prediction = model.predict(new, reject_rate=0.1)
    truth = auroc(prediction.unknown_score[new_labels < 6], prediction.unknown_score[new_labels == 6])
    assert model.forecast["auroc"]["mean"] == pytest.approx(truth, abs=0.04)
    caught = {x["reject_rate"]: x["mean"] for x in model.forecast["caught"]}
    assert caught[0.1] == pytest.approx((prediction.class_index[new_labels == 6] < 0).mean(), abs=0.1)
    assert list(caught) == [0.01, model.reject_rate, 0.05, 0.1, 0.2]


def test_the_forecasts_heads_never_learn_from_the_classes_that_they_score(monkeypatch):
    features, labels = blobs(120, classes=4)
    data, learnt_from, make_task = (
        prepare(dataset(as_samples(features).labelled(labels.astype(str)))),
        [],
        forecast.set_head_task,
    )
    monkeypatch.setattr(
        forecast, "set_head_task", lambda some, *x, **y: learnt_from.append(some) or make_task(some, *x, **y)
    )
    forecast.forecast(data, MAP(), None)
    for tested, others in zip(data.rehearsals, learnt_from, strict=True):
        assert len(others) == 3
        assert not any(x is tested for x in others)


def test_two_classes_have_no_forecast():
    assert fit(*blobs(40, classes=2)).forecast is None


def test_a_class_that_suffers_is_named():
    features, labels = blobs(900, width=10, classes=6)
    features[labels == 4] += np.random.default_rng(1).normal(0, 1.5, (150, 10))
    with pytest.warns(PyrosetWarning, match=r"far more is rejected of '4' \([34]\d of 150\);"):
        model = fit(features, labels, reject_rate=0.05)
    assert sum(x["rejected"] for x in model.calibration["classes"].values()) == 44


def test_a_stray_is_set_aside_unless_told_otherwise():
    features, labels = blobs(120)
    features[7] += 300
    with pytest.warns(PyrosetWarning, match=r"set aside 1 image .* of correctly labelled images: images\[7\];"):
        assert fit(features, labels).calibration["images"] == 119
    with pytest.warns(PyrosetWarning, match=r"such as images\[7\] look plainly unknown"):
        fit(features, labels, reject_rate=0.01, options={"recipe.set_aside": False})


def test_enough_images_stay_for_a_rate_that_was_asked_for():
    features, labels = blobs(99, width=20)
    features[7] += 300
    assert fit(features, labels, reject_rate=0.01).calibration["images"] == 99


def test_few_digits_catch_most_others_despite_a_stray_or_wrong_labels():
    features, labels = load_digits(return_X_y=True)
    others, found = features[labels >= 3], []
    for start in range(3):
        known, kept = (x[labels < 3][start::3][:150] for x in (features, labels))
        wrong = np.where(np.arange(150) % 50 == 0, (kept + 1) % 3, kept)
        cases = (known, kept), (np.r_[others[start : start + 1], known[1:]], kept), (known, wrong)
        found.append([rejected(fit(*x), others) for x in cases])
    clean, *spoilt = np.mean(found, 0)
    assert clean > 0.55
    assert min(spoilt) > clean - 0.08


def test_a_stray_does_not_flatten_the_set_head():
    known, left_out = torch.randn(2, 300, 2, generator=torch.Generator().manual_seed(0))
    known[0] = 100
    rehearsal = Rehearsal(known, left_out + 3, known[:0], known[:0], np.arange(300))
    mode = forecast.set_head_mode(set_head_task([rehearsal], ["first", "second"], 0.5), pyroset.guides.MAP())
    assert mode(torch.full((1, 2), 3.0))[0, 0, 1] > 3


def test_two_classes_and_no_negative_of_any_kind_rest_on_the_prior():
    features, labels = blobs(200, classes=2)
    assert rejected(fit(features, labels, options={"recipe.synthetic_negatives": False}), features + 9) == 1


def test_fresh_wide_features_score_as_out_of_fold_ones_do():
    (features, labels), fresh = blobs(60, width=1500), torch.from_numpy(blobs(200, seed=1, width=1500)[0])
    neck = prepare(dataset(as_samples(features).labelled(labels.astype(str)))).neck
    assert neck(fresh).novelty_scores.median(0).values.max() < 0.6


def test_near_copies_among_the_negatives_are_not_tested_on():
    (features, labels), random = blobs(60, width=20), np.random.default_rng(0)
    negatives = as_samples(np.tile(random.normal(size=(15, 20)), (6, 1)) + random.normal(0, 0.02, (90, 20)))
    data = dataset(as_samples(features).labelled(labels.astype(str)), negatives=negatives)
    splits = set_up(data, Settings.of(encoder="none"), CPU, hold_out_test=True).samples
    (tested,) = splits.unknown_tests.values()
    assert len(tested) == 18
    assert {*tested.indices % 15}.isdisjoint(splits.negatives.indices % 15)
