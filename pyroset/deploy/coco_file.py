"""The rows of a prediction on objects as a COCO data set, which labelling tools open."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from pyroset.base.errors import PyrosetError
from pyroset.data.boxes.crops import SIDES
from pyroset.data.boxes.formats import OUR_COCO
from pyroset.data.names import UNKNOWN
from pyroset.data.rows import Scene
from pyroset.data.samples import Samples

SUFFIX = ".coco.json"
_ATTRIBUTES = ("verdict", "best_known", "p_value", "parent")


def write_coco(file: TextIO, rows: Iterable[dict[str, Any]], scenes: Samples, classes: list[str], folder: Path) -> None:
    """Every readable scene is listed, by its name below the scenes' common folder and by its path from `folder`."""
    found = {x.name: x for x in map(Scene, scenes.sources, scenes.indices.tolist())}
    top = os.path.commonpath([os.path.dirname(os.path.abspath(name)) for name in found] or [""])
    images = dict[str, dict[str, Any]]()
    for name, scene in found.items():
        with suppress(PyrosetError):  # its row says why
            width, height = scene.header.size
            file_name, path = (Path(os.path.relpath(name, x)).as_posix() for x in (top, folder))
            images[name] = {
                "id": 1 + len(images),
                "file_name": file_name,
                "path": path,
                "width": width,
                "height": height,
            }
    ids = {name: number for number, name in enumerate([*classes, UNKNOWN], 1)}
    annotations = [
        {"id": number, "image_id": images[row["source"]]["id"], "category_id": ids[row["label"]], **_of_box(row)}
        for number, row in enumerate((row for row in rows if not row["error"]), 1)
    ]
    categories = [{"id": number, "name": name, "supercategory": ""} for name, number in ids.items()]
    content = {"info": {"description": OUR_COCO}, "licenses": [], "categories": categories}
    json.dump(content | {"images": list(images.values()), "annotations": annotations}, file)


def _of_box(row: dict[str, Any]) -> dict[str, Any]:
    left, top, right, bottom = (row[side] for side in SIDES)
    width, height = round(right - left, 2), round(bottom - top, 2)
    shape = {"bbox": [left, top, width, height], "area": round(width * height, 2), "segmentation": [], "iscrowd": 0}
    return shape | {"score": row["confidence"], "attributes": {key: row[key] for key in _ATTRIBUTES if key in row}}
