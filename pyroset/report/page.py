"""From a template, its values and its figures to report.html and figures/."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from pyroset.base.files import atomic_folder, write_text

_LOSSLESS_UP_TO = 48  # pixels a side; a hundred larger photographs as PNG would make the page too heavy to mail


@dataclass(frozen=True, eq=False)
class Page:
    template: str
    values: dict[str, Any]
    figures: Iterable[tuple[str, Figure]]
    """By file name, which never comes from the data."""


def publish(page: Page, folder: Path) -> Path:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": "{:.2%}".format,
        "grouped": "{:,}".format,
        "median": np.median,
        "thumbnail": _thumbnail,
    }
    with atomic_folder(folder / "figures", replace=True) as scratch:
        environment.globals["figures"] = {name: _save(figure, scratch / name) for name, figure in page.figures}
        write_text(folder / "report.html", environment.get_template(page.template).render(page.values))
    return folder / "report.html"


def _save(figure: Figure, stem: Path) -> str:
    figure.savefig(png := stem.with_suffix(".png"), dpi=200)
    figure.set_layout_engine(None)  # laying out costs as much as drawing, and is done
    figure.savefig(stem.with_suffix(".pdf"), dpi=300, metadata={"CreationDate": None})
    return _data_uri(png.read_bytes(), "png")


def inline_figure(figure: Figure) -> str:
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return f'<img src="{_data_uri(content.getvalue(), "png")}">'


def _thumbnail(pixels: np.ndarray) -> str:
    kind, content = "png" if max(pixels.shape[:2]) <= _LOSSLESS_UP_TO else "jpeg", io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(content, kind, quality=90)
    return _data_uri(content.getvalue(), kind)


def _data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
