"""Scenes of a few objects each, and their annotations as each tool writes them."""

import json
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests.synthetic import bars, speckles

CLASSES, WIDTH, HEIGHT = ["across", "down", "slant"], 80, 40


class Drawn(NamedTuple):
    name: str
    pixels: np.ndarray
    labels: list[str]
    boxes: list[list[int]]


def scenes(count, seed=0, *, strangers=False):
    """Four objects each. With `strangers`, the last is of no class."""
    random, (objects, labels), found = np.random.default_rng(seed), bars(4 * count, seed), []
    labels = labels.astype(object)
    if strangers:
        objects[3::4], labels[3::4] = speckles(count, seed), "unknown"
    for number in range(count):
        pixels, boxes = random.integers(0, 40, (HEIGHT, WIDTH), np.uint8), []
        for place, one in enumerate(objects[4 * number : 4 * number + 4]):
            left, top = 20 * place + int(random.integers(0, 8)), int(random.integers(0, 28))
            pixels[top : top + 12, left : left + 12] = one
            boxes.append([left, top, left + 12, top + 12])
        found.append(Drawn(f"s{seed}_{number}", pixels, labels[4 * number : 4 * number + 4].tolist(), boxes))
    return found


def listed(drawn):
    """As `pyroset.fit` takes them: the images, the labels and the boxes."""
    rows = [(x.pixels, *row) for x in drawn for row in zip(x.labels, x.boxes, strict=True)]
    return tuple(map(list, zip(*rows, strict=True)))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def save(folder, drawn):
    folder.mkdir(parents=True, exist_ok=True)
    for x in drawn:
        Image.fromarray(x.pixels).save(folder / f"{x.name}.png")
    return folder


def as_coco(drawn):
    """With gaps in every kind of id."""
    ids = {name: 90 - 7 * number for number, name in enumerate([*CLASSES, "unknown", "unused"])}
    rows = [(5 * n + 3, *row) for n, x in enumerate(drawn) for row in zip(x.labels, x.boxes, strict=True)]
    return {
        "images": [
            {"id": 5 * n + 3, "file_name": f"{x.name}.png", "width": WIDTH, "height": HEIGHT}
            for n, x in enumerate(drawn)
        ],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "annotations": [
            {"id": 2 * n, "image_id": image, "category_id": ids[label], "bbox": [x, y, right - x, bottom - y]}
            for n, (image, label, (x, y, right, bottom)) in enumerate(rows)
        ],
    }


def coco(path, drawn):
    return write(path, json.dumps(drawn if isinstance(drawn, dict) else as_coco(drawn)))


def yolo(folder, drawn, *, as_polygons=False, after=""):
    for x in drawn:
        corners = np.divide(x.boxes, [WIDTH, HEIGHT] * 2).reshape(-1, 2, 2)
        numbers = np.hstack([corners.mean(1), np.ptp(corners, axis=1)])
        numbers = corners.reshape(-1, 4)[:, [0, 1, 2, 1, 2, 3]] if as_polygons else numbers
        lines = (f"{CLASSES.index(y)} {' '.join(map(str, z))}{after}\n" for y, z in zip(x.labels, numbers, strict=True))
        write(folder / f"{x.name}.txt", "".join(lines))
    return folder


def voc(folder, drawn):
    for x in drawn:
        objects = "".join(
            f"<object><name>{label}</name><bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin><xmax>{right}</xmax>"
            f"<ymax>{bottom}</ymax></bndbox></object>"
            for label, (left, top, right, bottom) in zip(x.labels, x.boxes, strict=True)
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        write(folder / f"{x.name}.xml", f"<annotation><filename>renamed.jpg</filename>{size}{objects}</annotation>")
    return folder
