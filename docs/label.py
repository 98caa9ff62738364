"""python label.py MODEL.onnx IMAGE...

Labels images with an exported model, and reads them as `pyroset predict` does. It sets no limit on an image's size.
If yours are all 8-bit JPEGs or PNGs, `Image.open` can replace `open_8_bit`, and you need neither tifffile nor
imagecodecs. For HEIC, install pillow-heif and call its `register_heif_opener()` first.
"""

import json
import re
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import onnxruntime
import tifffile
from PIL import Image

session = onnxruntime.InferenceSession(sys.argv[1])
rule = json.loads(session.get_modelmeta().custom_metadata_map["resizing"])
width, height, levels = rule["width"], rule["height"], rule["levels"]
RAW = r"(?i)\.(3fr|arw|cr[23w]|dcr|dng|erf|fff|gpr|iiq|kdc|m[er]f|mos|mrw|nef|nrw|orf|pef|raf|rw[2l]|sr[2fw]|x3f)$"


def require(condition, cause):
    if not condition:
        raise ValueError(cause)


def upright(picture, orientation):
    turn = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}.get(orientation)
    return picture if turn is None else picture.transpose(Image.Transpose(turn))


def to_8_bit(colours, alpha):
    """From colours [H, W, C] of any depth, and alpha [H, W, 1] in 0..65535."""
    require(np.isfinite(colours).all(), "some pixels are NaN or infinite")
    is_16_bit = colours.dtype.kind != "f" and colours.min() >= 0 and colours.max() <= 65535
    if colours.dtype == np.uint8:
        black, white = 0, 255
    elif is_16_bit or (levels and isinstance(levels[0], float)):
        black, white = levels or (0, 65535)
        seen = colours[alpha[..., 0] > 0]
        require(levels or not 0 < seen.max(initial=0) < 4096, "it would be read as nearly black")
        require(not 0 < alpha.max() < 4096, "its alpha leaves it nearly invisible")
        n_clipped = ((seen < black) | ((seen > white) & (seen != 65535))).sum()
        require(n_clipped <= seen.size / 2, "most of it is outside the model's scale")
    else:
        require(colours.min() >= -1e-4 and colours.max() <= 1.0001, "the model has no scale for its pixels")
        colours, black, white = np.rint(colours.astype(np.float32) * 255), 0, 255
    pixels = np.dstack([(colours.astype(float).clip(black, white) - black) * 255 / (white - black), alpha / 257]) + 0.5
    if is_16_bit and not levels and white == 65535 and colours.shape[2] == 3:
        pixels = np.dstack([colours, alpha]) // 256
    return Image.fromarray(pixels.astype(np.uint8))


def read_tiff(page):
    end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
    require(page.is_contiguous or end <= page.parent.filehandle.size, "the file is cut short")
    values = np.dstack(page.asarray(squeeze=False)[:, 0])
    n, kind = 3 if page.photometric == 2 else 1, values.dtype.kind
    full = 1 if kind == "f" else 2 ** (page.bitspersample - (kind == "i")) - 1
    colours, extra, opacity = values[..., :n], page.extrasamples, np.full((*values.shape[:2], 1), float(full))
    if not extra and values.shape[2] == 4 and 2 * (values[..., 3] == full).sum() > (values[..., 3] != 0).sum():
        extra = (2,)  # alpha that lacks its tag
    is_known = values.shape[2] == n + len(extra) and (n == 3 or extra.count(0) < 2)
    require(is_known and kind in "uif" and page.imagedepth == 1, "it is not a grey or RGB picture")
    if any(extra):
        opacity = values[..., [n + (at := np.flatnonzero(extra)[0])]].astype(np.result_type(values, np.float32))
        require(0 <= opacity.min() <= opacity.max() <= full, "its alpha is out of range")
        if extra[at] == 1:  # the colours were multiplied by it
            plain = colours.astype(opacity.dtype) * full / np.where(opacity > 0, opacity, full)
            colours = plain if kind == "f" else plain.clip(-full - 1, full).astype(values.dtype)
    if page.tags.valueof("PhotometricInterpretation") == 0:  # white is lowest
        colours = ~colours if kind == "i" else full - colours
    return upright(to_8_bit(colours, np.rint(opacity * (65535 / full))), page.tags.valueof("Orientation"))


def open_8_bit(path):
    content, index = Path(path).read_bytes(), 0
    require(not re.search(RAW, path) and content[8:11] != b"CR\2", "raw camera files are not read")
    if content[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        with tifffile.TiffFile(path, is_lsm=False, is_ndpi=False, is_scanimage=False) as tiff:
            first, pages = tiff.pages[0], (x for page in tiff.pages for x in (page, *(page.pages or ())))
            for x in (first, *(first.pages or ())):
                require(not x.is_dng and x.photometric not in (32803, 34892), "raw camera files are not read")
            page = next((x for x in pages if not x.is_reduced and not x.is_mask), first)
            bits, index = page.bitspersample, page.index
            if page.photometric <= 2 and (bits > 8 or (bits == 8 and page.compression not in (6, 7))):
                return read_tiff(page)
            is_plain = page.sampleformat == 1 and (bits == 8 or page.shaped[0] == 1) and len(page.treeindex) == 1
            require(is_plain, "this layout of TIFF is not read")
    picture = Image.open(path)
    if index:
        picture.seek(index)
    if picture.mode.startswith(("I", "F")):
        values = np.atleast_3d(picture)
        alpha = (values != picture.info.get("transparency", np.nan)) * 65535
    elif picture.format == "PNG" and content[24] == 16:  # Pillow keeps only 8 bits of colour
        picture.load()  # for any EXIF that follows the pixels
        values = imagecodecs.png_decode(content)
        alpha = values[..., -1:] if values.shape[2] != 3 else np.full_like(values[..., :1], 65535)
        values = values[..., [0, 0, 0] if values.shape[2] == 2 else [0, 1, 2]]
    elif content[:2] == b"P6" and picture.tile[0][3][-1] == 65535:
        values = np.frombuffer(content, ">u2", 3 * picture.width * picture.height, picture.tile[0][2])
        values, alpha = values.reshape(picture.height, -1, 3), np.full((picture.height, picture.width, 1), 65535)
    else:
        return picture
    shown = to_8_bit(values, alpha)
    shown.info = {key: value for key, value in picture.info.items() if key != "transparency"}
    return shown


def read(path):
    picture, factor = open_8_bit(path), 1
    w, h = picture.size
    while rule["min_side"] and min(w, h) >= 2 * factor * rule["min_side"]:
        factor *= 2  # halve a large picture, which a JPEG decoder does as it goes
    picture.draft(None, (w // factor, h // factor))
    picture.load()
    try:
        orientation = picture.getexif().get(274)
    except (SyntaxError, ValueError, TypeError, OSError):  # viewers pass over damaged EXIF too
        orientation = None
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = picture.convert("RGB").reduce(factor // round(w / picture.width))
    picture = upright(picture, orientation).convert("L" if rule["channels"] == 1 else "RGB")
    (w, h), box = picture.size, None
    if rule["short_side"]:  # a model of format 1 sees the centre
        scale = min(w, h) / max(rule["short_side"], width, height)
        left, top = max(0, (w - scale * width) / 2), max(0, (h - scale * height) / 2)
        box = (left, top, w - left, h - top)
    return np.atleast_3d(picture.resize((width, height), Image.Resampling[rule["resample"].upper()], box))


for path in sys.argv[2:]:
    label, confidence = session.run(["label", "confidence"], {"pixels": read(path)[None]})
    print(f"{path}\t{label[0]}\t{confidence[0]:.4f}")
