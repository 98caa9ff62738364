import weakref

import numpy as np
from PIL import Image

from pyroset.report.contact_sheet import write_contact_sheet


def sheet(path, pictures, guesses):
    write_contact_sheet(path, pictures, guesses, [0.5] * len(guesses))
    with Image.open(path, formats=["PNG"]) as image:
        return np.asarray(image)


def test_pictures_of_any_size_run_along_the_rows(tmp_path):
    sizes, colours = [(1, 1), (28, 28), (3000, 2), (300, 900)] * 3, [(200, 10 * i, 0) for i in range(12)]
    pictures = (Image.new("RGB", size, colour) for size, colour in zip(sizes, colours, strict=True))
    pixels = sheet(tmp_path / "sheet.png", pictures, ["cat"] * 12)
    centres = [np.argwhere((pixels == colour).all(2)).mean(0) for colour in colours]
    assert [(int(y > len(pixels) / 2), int(10 * x / pixels.shape[1])) for y, x in centres] == [
        divmod(i, 10) for i in range(12)
    ]


def test_a_thousand_pictures_are_not_held_together(tmp_path):
    made, held = [], []

    def pictures():
        for _ in range(1000):
            held.append(sum(reference() is not None for reference in made))
            made.append(weakref.ref(picture := Image.new("L", (8, 8))))
            yield picture

    sheet(tmp_path / "sheet.png", pictures(), ["a"] * 1000)
    assert len(held) == 1000
    assert max(held) <= 2


def test_a_guess_keeps_to_its_own_place_and_is_never_drawn_as_boxes(tmp_path):
    def drawn(guess):
        return sheet(tmp_path / "sheet.png", [Image.new("L", (8, 8))] * 2, [guess, "dog"])

    short, first, second = drawn("cat"), drawn("long " * 50 + "one"), drawn("long " * 50 + "two")
    half = short.shape[1] // 2
    assert (short[:, half:] == first[:, half:]).all()
    assert (first != second).any()
    assert (drawn("猫") == drawn("三毛猫")).all()
