"""From a template, its values and its figures to report.html and figures/."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from pyroset.base import layouts
from pyroset.base.files import write_text
from pyroset.base.ownership import updating
from pyroset.base.sharing import without_paths
from pyroset.data.thumbnails import as_file


@dataclass(frozen=True, eq=False)
class Page:
    template: str
    values: dict[str, Any]
    figures: Iterable[tuple[str, Figure]]
    """By file name, which never comes from the data."""


def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shareable,
    )
    environment.filters |= {
        "percent": lambda share, digits=2: f"{share:.{digits}%}",
        "decimals": lambda number, digits: f"{number:.{digits}f}",
        "formatted": lambda value, pattern: pattern.format(value),
        "grouped": "{:,}".format,
        "pick": lambda mapping, keys: [mapping[key] for key in keys],
        "median": np.median,
        "file_name": lambda source: PureWindowsPath(source).name,  # which takes either slash
        "without_paths": without_paths,
        "inline": inline,
        "thumbnail": lambda pixels: inline(as_file(pixels)),
    }
    return environment


def _shareable(value: Any) -> Any:
    """Every value passes here on its way into a page. Markup is made of values that have passed already."""
    is_text = isinstance(value, str) and not hasattr(value, "__html__") and not value.startswith("data:image/")
    return without_paths(value) if is_text else value


def publish(page: Page, folder: Path) -> Path:
    environment = templates()
    with updating(folder, layouts.REPORT) as scratch:
        (figures := scratch / "figures").mkdir()
        environment.globals["figures"] = {name: _save(figure, figures / name) for name, figure in page.figures}
        write_text(scratch / "report.html", environment.get_template(page.template).render(page.values))
    return folder / "report.html"


def _save(figure: Figure, stem: Path) -> str:
    figure.savefig(png := stem.with_suffix(".png"), dpi=200)
    figure.set_layout_engine(None)  # laying out costs as much as drawing, and is done
    figure.savefig(stem.with_suffix(".pdf"), dpi=300, metadata={"CreationDate": None})
    return _data_uri(png.read_bytes(), "png")


def inline_figure(figure: Figure) -> str:
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return f'<img src="{_data_uri(content.getvalue(), "png")}">'


def inline(file: bytes) -> str:
    return _data_uri(file, "png" if file.startswith(b"\x89PNG") else "jpeg")


def _data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
