import pytest

from pyroset.base.torch_state import seeded


@pytest.fixture(autouse=True)
def _seeded():
    with seeded(0):
        yield
