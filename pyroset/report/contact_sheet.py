"""A numbered sheet of images with the model's guesses, to label from."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from pyroset.data.samples import Samples
from pyroset.report.drawing import FONT, drawable
from pyroset.report.heat import at_side
from pyroset.runs.results import spaced

_SIDE, _GAP, _LINE = 128, 12, 18
_PITCH = (_SIDE + _GAP, _SIDE + 2 * _LINE + _GAP + 4)
_MAX_GROUPS, _PER_GROUP = 30, 10


class _Cell(NamedTuple):
    row: int
    column: int
    number: int
    """In the table of labels."""
    confidence: str
    guess: str


def write_contact_sheet(
    path: Path, pictures: Iterable[Image.Image], guesses: list[str], confidences: list[float]
) -> None:
    """A PNG, numbered from 1 along the rows."""
    columns = min(len(guesses), 10 if len(guesses) <= 200 else 20)  # so that a number is easy to find
    cells = [
        _Cell(*divmod(index, columns), index + 1, f"{confidence:.0%}", guess)
        for index, (guess, confidence) in enumerate(zip(guesses, confidences, strict=True))
    ]
    _write(path, pictures, cells)


def write_group_sheet(path: Path, groups: list[Samples]) -> None:
    """A PNG with a row for each of the first groups, from its most typical image to its least."""
    cells, shown, first = [], [], 1
    for row, group in enumerate(groups[:_MAX_GROUPS]):
        picks = spaced(np.arange(len(group)), _PER_GROUP)
        cells += [_Cell(row, column, first + pick, "", f"group {row + 1}") for column, pick in enumerate(picks)]
        shown.append(group[picks])
        first += len(group)
    _write(path, Samples.join(shown).pictures(), cells)


def _write(path: Path, pictures: Iterable[Image.Image], cells: list[_Cell]) -> None:
    """Only one picture is held at a time."""
    size = ((1 + max(x.column for x in cells)) * _PITCH[0] + _GAP, (1 + cells[-1].row) * _PITCH[1] + _GAP)
    sheet, font = Image.new("RGB", size, "#eef1f4"), ImageFont.truetype(findfont(FONT), 13)
    pen = ImageDraw.Draw(sheet)
    for picture, cell in zip(pictures, cells, strict=True):
        x, y = _GAP + cell.column * _PITCH[0], _GAP + cell.row * _PITCH[1]
        tile = Image.fromarray(at_side(picture, _SIDE))
        sheet.paste(tile, (x + (_SIDE - tile.width) // 2, y + _LINE + (_SIDE - tile.height) // 2))
        pen.text((x, y), f"No. {cell.number}", "black", font)
        pen.text((x + _SIDE, y), cell.confidence, "#555555", font, anchor="ra")
        pen.text((x, y + _LINE + _SIDE + 2), _caption(cell.guess, font), "#005a8c", font)
    sheet.save(path, "PNG")


def _caption(guess: str, font: ImageFont.FreeTypeFont) -> str:
    if not drawable(guess):
        return "(guess in the CSV)"
    text, kept = guess, min(len(guess), 40)
    while font.getlength(text) > _SIDE:
        kept -= 1
        text = f"{guess[: (kept + 1) // 2]}…{guess[len(guess) - kept // 2 :]}"  # long names often share a start
    return text
