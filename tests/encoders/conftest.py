import pytest

from pyroset.training.recipes import embedder
from tests.encoders.tiny import save_dinov2, save_siglip


@pytest.fixture(scope="session")
def tiny_dinov2(tmp_path_factory):
    """Its name as an encoder."""
    save_dinov2(folder := tmp_path_factory.mktemp("dinov2"))
    return f"hf:{folder}"


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    save_siglip(folder := tmp_path_factory.mktemp("siglip"))
    return f"hf:{folder}"


@pytest.fixture(autouse=True)
def _quick_embedder(monkeypatch):
    monkeypatch.setattr(embedder, "_MIN_STEPS", 40)
