import pytest

from pyroset.base.devices import seeded


@pytest.fixture(autouse=True)
def _seeded():
    with seeded(0):
        yield
