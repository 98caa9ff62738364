from dataclasses import dataclass

import pytest

from pyroset import PyrosetError
from pyroset.guides import Dropout
from pyroset.guides.base import GUIDES, as_guide
from pyroset.training.settings import Settings


@pytest.fixture(autouse=True)
def _restored_registry():
    before = dict(GUIDES)
    yield
    GUIDES.clear()
    GUIDES.update(before)


def test_a_subclass_of_a_guide_is_found_by_its_own_name():
    @dataclass(frozen=True, kw_only=True)
    class Heavy(Dropout):
        name = "heavy"
        hidden_rate: float = 0.75

    assert as_guide("heavy") == Heavy()
    assert Settings.from_json(Settings.of("heavy").to_json()).guide == Heavy()


def test_a_subclass_that_changes_a_default_keeps_its_check():
    @dataclass(frozen=True, kw_only=True)
    class Patient(Dropout):
        epochs: int = 80

    for epochs in (0, None):
        with pytest.raises(PyrosetError, match="epochs must be a whole number"):
            Patient(epochs=epochs)


def test_a_subclass_never_displaces_its_parent():
    class Nameless(Dropout):
        pass

    with pytest.raises(PyrosetError, match="'dropout' belongs to Dropout"):
        type("Usurper", (Dropout,), {"name": "dropout"})
    assert type(as_guide("dropout")) is Dropout
