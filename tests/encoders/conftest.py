import pytest

from pyroset.guides import Dropout
from pyroset.training.recipes import robust
from tests.encoders.tiny import save_dinov2
from tests.guides.tiny import quick


@pytest.fixture(scope="session")
def tiny_dinov2(tmp_path_factory):
    """Its name as an encoder."""
    save_dinov2(folder := tmp_path_factory.mktemp("dinov2"))
    return f"hf:{folder}"


@pytest.fixture(autouse=True)
def _quick_embedder(monkeypatch):
    monkeypatch.setattr(robust, "_EMBEDDER_GUIDE", quick(Dropout, prior_scale=8.0, learning_rate=0.003, min_steps=60))
