import numpy as np
import pytest

from tests.data.folders import save_images
from tests.synthetic import bars, speckles


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def new(tmp_path):
    """Six known images and two unknown ones, which are also saved as new/0.png and so on."""
    images = np.concatenate([bars(6, seed=1)[0], speckles(2, seed=1)])
    save_images(tmp_path / "new", images)
    return images
