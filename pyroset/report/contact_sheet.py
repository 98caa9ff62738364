"""A numbered sheet of images with the model's guesses, to label from."""

import math
from collections.abc import Iterable
from pathlib import Path

from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from pyroset.base.files import atomic_file
from pyroset.report.drawing import FONT, drawable

_SIDE, _GAP, _LINE = 128, 12, 18
_PITCH = (_SIDE + _GAP, _SIDE + 2 * _LINE + _GAP + 4)


def write_contact_sheet(
    path: Path, pictures: Iterable[Image.Image], guesses: list[str], confidences: list[float]
) -> None:
    """A PNG, numbered from 1 along the rows. Only one picture is held at a time."""
    columns = min(len(guesses), 10 if len(guesses) <= 200 else 20)  # so that a number is easy to find
    size = (columns * _PITCH[0] + _GAP, math.ceil(len(guesses) / columns) * _PITCH[1] + _GAP)
    sheet, font = Image.new("RGB", size, "#eef1f4"), ImageFont.truetype(findfont(FONT), 13)
    pen = ImageDraw.Draw(sheet)
    for index, (picture, guess, confidence) in enumerate(zip(pictures, guesses, confidences, strict=True)):
        x, y = _GAP + index % columns * _PITCH[0], _GAP + index // columns * _PITCH[1]
        tile = _tile(picture)
        sheet.paste(tile, (x + (_SIDE - tile.width) // 2, y + _LINE + (_SIDE - tile.height) // 2))
        pen.text((x, y), f"No. {index + 1}", "black", font)
        pen.text((x + _SIDE, y), f"{confidence:.0%}", "#555555", font, anchor="ra")
        pen.text((x, y + _LINE + _SIDE + 2), _caption(guess, font), "#005a8c", font)
    with atomic_file(path) as scratch:
        sheet.save(scratch, "PNG")


def _tile(picture: Image.Image) -> Image.Image:
    scale = _SIDE / max(picture.size)
    width, height = (max(1, round(side * scale)) for side in picture.size)
    # Smoothing a tiny image would invent detail that the model never saw.
    return picture.convert("RGB").resize((width, height), Image.Resampling.NEAREST if scale >= 2 else None)


def _caption(guess: str, font: ImageFont.FreeTypeFont) -> str:
    if not drawable(guess):
        return "(guess in the CSV)"
    text, kept = guess, min(len(guess), 40)
    while font.getlength(text) > _SIDE:
        kept -= 1
        text = f"{guess[: (kept + 1) // 2]}…{guess[len(guess) - kept // 2 :]}"  # long names often share a start
    return text
