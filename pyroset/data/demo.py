"""The paper in miniature, from data that ships with scikit-learn and matplotlib."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pyroset.data.dataset import dataset
from pyroset.data.inputs import as_labels
from pyroset.data.rows import Array
from pyroset.data.samples import Samples

ABOUT = (
    "The paper in miniature, at 8×8 pixels: scikit-learn's handwritten digits (Alpaydin and Kaynak) as known, "
    "letters in matplotlib's fonts as negatives, and crops of scikit-learn's two sample photographs "
    "(danielbuechele and vultilion, CC BY 2.0) as unknowns that training never sees."
)
LIKE_NEGATIVES = "letters"
_LETTERS = "ACEFHKMNPRUVWXYadefhkmnruwxy"  # none that passes for a digit
_SANS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono", "DejaVuSansMono-Bold")
_FACES = (*_SANS, "DejaVuSerif", "DejaVuSerif-Bold", "STIXGeneral", "STIXGeneralBol", "STIXGeneralBolIta")


def load_demo() -> Samples:
    from sklearn.datasets import load_digits, load_sample_images

    random = np.random.RandomState(0)
    digits = load_digits()
    known = Samples.of(Array(_to_pixels(digits.images), "demo digits"), as_labels(digits.target))
    letters = Samples.of(Array(_reduce(_letters(900, random)), "demo letters"))
    photographs = [Image.fromarray(photo).convert("L") for photo in load_sample_images().images]
    crops = Samples.of(Array(_reduce(_crops(photographs, 300, random)), "demo crops"))
    tested = random.permutation(len(known)) < 400
    return dataset(
        train=known[~tested],
        test=known[tested],
        negatives=letters[:200],
        unlabeled=letters[200:600],
        unknown_tests={"photo crops": crops, LIKE_NEGATIVES: letters[600:]},
    )


def _to_pixels(counts: np.ndarray) -> np.ndarray:
    return np.rint(counts * (255 / 16)).astype(np.uint8)


def _reduce(bitmaps: list[np.ndarray]) -> np.ndarray:
    """As the digits were made: count the set pixels in each 4×4 block of a 32×32 bitmap."""
    return _to_pixels(np.stack(bitmaps).reshape(-1, 8, 4, 8, 4).sum((2, 4)))


def _letters(count: int, random: np.random.RandomState) -> list[np.ndarray]:
    """Like the digits, they fill the height and are centred."""
    folder = Path(find_spec("matplotlib").origin).parent / "mpl-data/fonts/ttf"  # type: ignore[union-attr, arg-type]
    fonts = [ImageFont.truetype(folder / f"{face}.ttf", 64) for face in _FACES]
    bitmaps = []
    for _ in range(count):
        page, bitmap = Image.new("L", (128, 128)), Image.new("L", (32, 32))
        letter, font = random.choice(list(_LETTERS)), fonts[random.randint(len(fonts))]
        ImageDraw.Draw(page).text((64, 64), letter, 255, font, "mm", stroke_width=random.randint(3))
        page = page.rotate(random.uniform(-12, 12), Image.Resampling.BILINEAR)
        width = random.randint(18, 27)
        bitmap.paste(page.crop(page.getbbox()).resize((width, 32)), ((32 - width) // 2, 0))
        bitmaps.append(np.asarray(bitmap) > 127)
    return bitmaps


def _crops(photographs: list[Image.Image], count: int, random: np.random.RandomState) -> list[np.ndarray]:
    """The brightest 30% of each crop, which is the digits' share of ink."""
    bitmaps = []
    for index in range(count):
        photo, side = photographs[index % len(photographs)], random.randint(48, 200)
        left, top = random.randint(photo.width - side), random.randint(photo.height - side)
        crop = np.asarray(photo.convert("F").resize((32, 32), box=(left, top, left + side, top + side)))
        bitmaps.append(crop > np.quantile(crop, 0.7))
    return bitmaps
