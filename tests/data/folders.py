"""Small folders of image files."""

import io
import struct
import zlib

import numpy as np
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


def png_16_bit(pixels):
    """Pillow cannot write 16-bit colour."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


def tiff_16_bit(pixels, deflate=False):
    strip = zlib.compress(pixels.astype("<u2").tobytes()) if deflate else pixels.astype("<u2").tobytes()
    height, width, _ = pixels.shape
    start = 8 + 2 + 9 * 12 + 4  # after the header and nine tags
    tags = {
        256: width,
        257: height,
        258: 16,
        259: 8 if deflate else 1,
        262: 2,
        273: start,
        277: 3,
        278: height,
        279: len(strip),
    }
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + strip
