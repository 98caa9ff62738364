import json
from contextlib import suppress

import pytest

from pyroset import PyrosetError
from pyroset.guides.base import GUIDES
from pyroset.training.settings import Settings, option_keys


@pytest.mark.parametrize("guide", GUIDES)
def test_settings_survive_json(guide):
    settings = Settings.of(guide, "map", options=["guide.prior_scale=2.5", "encoder.size=16"], reject_rate=0.1, seed=3)
    assert Settings.from_json(json.loads(json.dumps(settings.to_json()))) == settings


def test_a_guide_option_reaches_both_heads_only_if_they_share_the_guide():
    def scales(*options, set_guide=None):
        settings = Settings.of("laplace", set_guide, options=options)
        return settings.guide.prior_scale, settings.set_guide.prior_scale

    default = scales()[0]
    assert scales("guide.prior_scale=0.5") == (0.5, 0.5)
    assert scales("set_guide.prior_scale=3", "guide.prior_scale=0.5") == (0.5, 3)
    assert scales("guide.prior_scale=0.5", set_guide="map") == (0.5, default)


def test_values_are_numbers_booleans_or_none():
    options = ["guide.tune_prior=False", "guide.max_points=none", "guide.learning_rate = 1e-3", "guide.epochs=2"]
    guide = Settings.of("laplace", options=options).guide
    assert (guide.tune_prior, guide.max_points, guide.learning_rate, guide.epochs) == (False, None, 1e-3, 2)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("epochs=2", "must look like PART.KEY=VALUE"),
        ("guide.epoch=2", "KEY one of .*epochs"),
        ("guide.epochs", "KEY=VALUE"),
        ("guide.epochs=many", "needs a number"),
        ("guide.epochs=1.5", "whole number"),
        ("guide.tune_prior=1", "true or false"),
    ],
)
def test_a_bad_option_says_what_is_wanted(option, message):
    with pytest.raises(PyrosetError, match=message):
        Settings.of("laplace", options=[option])


@pytest.mark.parametrize("guide", GUIDES)
def test_no_setting_takes_nonsense(guide):
    settings = Settings.of(guide)
    for owner in ("guide", "encoder"):
        for key in option_keys(getattr(settings, owner)):
            for value in ("nan", "inf", "-1"):
                with pytest.raises(PyrosetError, match=key):
                    Settings.of(guide, options=[f"{owner}.{key}={value}"])
            with suppress(PyrosetError):  # some may be None; the others must refuse it, and not crash on it
                assert getattr(getattr(Settings.of(guide, options=[f"{owner}.{key}=none"]), owner), key) is None


def test_none_gives_a_switch_its_default_back():
    assert Settings.of(options=["recipe.cross_fit=true", "recipe.cross_fit=none"]).recipe.cross_fit is None
