"""Small folders of image files."""

import io

import numpy as np
import tifffile
from PIL import Image


def noise(count, seed=0, shape=(8, 8)):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), dtype=np.uint8)


def save_images(folder, images):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{index}.png" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path)
    return paths


def save_tree(root, *names):
    """A different image under each relative name, or text where the name says so."""
    for name, image in zip(names, noise(len(names)), strict=True):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        is_text = name.endswith((".txt", ".csv"))
        (root / name).write_bytes(b"Some words." if is_text else encoded(image))
    return root


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()


def encoded(pixels, kind="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def tiff(pixels, *more_pages, **options):
    """From [H, W] or [H, W, C], however it is to be stored. Each further page is its pixels and its options."""
    file_options = {key: options.pop(key) for key in ("byteorder", "bigtiff") if key in options}
    with tifffile.TiffWriter(file := io.BytesIO(), **file_options) as writer:
        for values, own in [(pixels, options), *more_pages]:
            own = {"photometric": "rgb" if values.ndim == 3 else "minisblack", "metadata": None} | own
            writer.write(np.moveaxis(values, 2, 0) if own.get("planarconfig") == "separate" else values, **own)
    return file.getvalue()


def netpbm(pixels):
    return b"P%d %d %d 65535\n" % (5 if pixels.ndim == 2 else 6, *pixels.shape[1::-1]) + pixels.astype(">u2").tobytes()
