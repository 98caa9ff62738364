import pytest
from PIL import Image

from pyroset.report import page


@pytest.fixture
def undrawn(monkeypatch):
    """The figures by name, built but not rendered: rendering is most of a report's time."""
    figures = {}

    def keep(figure, stem):
        figures[stem.name] = figure
        Image.new("L", (1, 1)).save(png := stem.with_suffix(".png"))
        return page._data_uri(png.read_bytes(), "png")

    monkeypatch.setattr(page, "_save", keep)
    return figures
