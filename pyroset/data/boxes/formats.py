"""COCO, YOLO, Pascal VOC and tables of boxes, each from a file's content to the same record.

globox reads each box. Its readers of whole files are not used: they drop COCO's crowd flag, decode by the locale, and
cannot read from an archive.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self
from xml.etree import ElementTree

import numpy as np
from globox import BoundingBox, BoxFormat, ParsingError

from pyroset.base.errors import PyrosetError, first_line
from pyroset.data.boxes.crops import SIDES
from pyroset.data.folder_names import is_annotation
from pyroset.data.names import class_name
from pyroset.data.table_paths import PATH_KEYS, path_columns
from pyroset.data.tables import read_table

OUR_COCO = "Predictions of pyroset"
"""The description in a COCO file that `predict` wrote."""
_FEW_VALUES, _HUMAN_POSE = 12, (56, 57, 58)  # in a line: a closed rectangle's; 17 keypoints'
_EMPTY = (0.0, 0.0, 0.0, 0.0)
_CORNER_KEYS = (SIDES, ("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"))


@dataclass(eq=False)
class Annotated:
    """What one file says of one image."""

    origin: str
    names: list[str]
    """What the image may be called, the likeliest first. A name may lack its folders and its extension."""
    size: tuple[int, int] | None = None
    """The width and height that the file gives it."""
    is_relative: bool = False
    """Whether the boxes are in shares of the image, and not in pixels."""
    labels: list[str] = field(default_factory=list)
    boxes: list[tuple[float, ...]] = field(default_factory=list)
    n_crowds: int = 0
    file: str | None = None
    """The image itself, if the annotation gives a path that leads to a file."""

    @classmethod
    def at(cls, origin: str, *paths: str | None, size: tuple[int, int] | None = None) -> Self:
        """`paths` are from the annotation's folder, or from the present one."""
        places = (os.path.join(x, y) for y in paths if y and os.path.dirname(y) for x in (os.path.dirname(origin), ""))
        file = next((os.path.abspath(x) for x in places if os.path.isfile(x)), None)
        return cls(origin, list(filter(None, [file, paths[-1]])), size, file=file)

    @property
    def is_of_many(self) -> bool:
        """Whether its file annotates many images, and so may be named after their folder."""
        return not self.origin.lower().endswith((".txt", ".xml"))

    def add(self, label: object, box: tuple[float, ...]) -> None:
        self.labels.append(class_name(str(label)))
        self.boxes.append(box)


def read_coco(path: str, content: bytes) -> list[Annotated]:
    """A data set, or a detector's list of results, whose images are known by their ids alone."""
    with _reading(path, "COCO", "; labels of whole images come as CSV, or as class folders" * (b"bbox" not in content)):
        if isinstance(found := json.loads(content), list):
            entries, classes = found, None
            images = {str(x["image_id"]): Annotated(path, [x.get("file_name") or str(x["image_id"])]) for x in found}
        else:
            entries, classes = found["annotations"], {str(x["id"]): x["name"] for x in found["categories"]}
            images = {
                str(x["id"]): Annotated.at(path, x.get("path"), x["file_name"], size=_size(x.get))
                for x in found["images"]
            }
            if len(images) < len(found["images"]):
                raise ValueError("two images have the same id")
        for entry in entries:
            if (image := images.get(str(entry["image_id"]))) is None:
                raise ValueError(f"no image has the id {entry['image_id']}")
            if classes is not None and str(entry["category_id"]) not in classes:
                raise ValueError(f"no category has the id {entry['category_id']}")
            if int(entry.get("iscrowd") or 0):
                image.n_crowds += 1
            else:
                image.add("" if classes is None else classes[str(entry["category_id"])], _coco_box(entry))
        return list(images.values())


def _coco_box(entry: dict[str, Any]) -> tuple[float, ...]:
    coordinates: Any = _numbers(entry.get("bbox") or ())
    if not any(coordinates) and isinstance(polygons := entry.get("segmentation"), list) and polygons:
        points = np.reshape(_numbers(np.hstack(polygons)), (-1, 2))
        return *points.min(0), *points.max(0)
    if len(coordinates) != 4:
        raise ValueError(f"an annotation of the image {entry['image_id']} has no bbox of four numbers")
    return _corners(partial(BoundingBox.create, label="", coords=coordinates, box_format=BoxFormat.LTWH))


def read_voc(path: str, content: bytes) -> list[Annotated]:
    """Its pixels count from 1, and a box includes its last. People rename the two files, and not `filename`."""
    with _reading(path, "Pascal VOC"):
        if (root := ElementTree.fromstring(content)).tag != "annotation":
            raise ValueError(f"its root is <{root.tag}>, and not <annotation>")
        stated = (root.findtext("filename") or "").strip()
        names = [_image_of(path, "JPEGImages") + os.path.splitext(stated)[1], stated]
        image = Annotated(path, names, _size(lambda side: root.findtext(f"size/{side}")))
        for node in root.findall("object"):
            left, top, right, bottom = _corners(partial(BoundingBox.from_xml, node))
            is_a_click = left == right or top == bottom
            image.add(node.findtext("name"), _EMPTY if is_a_click else (left - 1, top - 1, right, bottom))
        return [image]


def require_no_poses(files: Mapping[str, bytes]) -> None:
    """Keypoints could pass for a polygon, but are as many in every line."""
    lengths = [len(line.split()) for content in files.values() for line in content.splitlines() if line.strip()]
    if len(set(lengths)) == 1 and lengths[0] > _FEW_VALUES and (len(lengths) > 1 or lengths[0] in _HUMAN_POSE):
        raise PyrosetError(
            f"the lines of {next(iter(files))} could be poses or polygons; for poses, put a data.yaml with names and "
            "kpt_shape beside them, or give the boxes in another format"
        )


def read_yolo(path: str, content: bytes, classes: Mapping[str, str] | None, has_keypoints: bool) -> list[Annotated]:
    """A line is a class, a box or polygon, and any confidence and track. No `classes` leaves their numbers."""
    image = Annotated(path, [_image_of(path, "images")], is_relative=True)
    with _reading(path, "YOLO"):
        for values in filter(None, map(str.split, content.decode("utf-8-sig").splitlines())):
            if len(values) < 5:
                raise ValueError(f"the line {' '.join(values)!r} is not a class and four numbers")
            is_box = len(values) <= 6 + values[-1].isdigit() or has_keypoints
            parse = BoundingBox.from_yolo_v5 if is_box else BoundingBox.from_yolo_seg
            values = values[: 5 if is_box else len(values) - 1 + len(values) % 2]
            if max(map(abs, _numbers(values[1:]))) > 2:
                raise PyrosetError(f"{path}: the coordinates look like pixels, and YOLO's are shares of the image")
            number = values[0].removesuffix(".0")
            if classes is not None and number not in classes:
                raise ValueError(f"the class {number} is not among the {len(classes):,} that are named")
            label = number if classes is None else classes[number]
            image.add(label, _corners(partial(parse, " ".join(values), image_size=(1, 1))))
    return [image]


def read_box_table(path: str) -> list[Annotated] | None:
    """A row for each box, as `predict` writes them, or None. A row with no coordinates is an image with no box."""
    table, images = read_table(Path(path), PATH_KEYS, [keys[0] for keys in _CORNER_KEYS]), dict[str, Annotated]()
    if not (columns := next((found for keys in _CORNER_KEYS if len(found := table.find(keys)) == 4), None)):
        return None
    with _reading(path, "a table of boxes"):
        for name, *cells in zip(path_columns(table, None)[-1].cells, *(x.cells for x in columns), strict=True):
            image = images[name] = images.get(name) or Annotated.at(path, name)
            if any(cells):
                image.add("", _numbers(cell.replace(",", ".") for cell in cells))
    return list(images.values())


def _numbers(values: Iterable[Any]) -> tuple[float, ...]:
    if not np.isfinite(numbers := tuple(map(float, values))).all():
        raise ValueError("a coordinate is not finite")
    return numbers


def _corners(parse: Callable[[], BoundingBox]) -> tuple[float, ...]:
    try:
        return _numbers(parse().ltrb)
    except AssertionError:  # how globox says that it ends before it starts
        return _EMPTY


def _size(get: Callable[[str], Any]) -> tuple[int, int] | None:
    width, height = (round(float(get(side) or 0)) for side in ("width", "height"))
    return (width, height) if width > 0 and height > 0 else None


def _image_of(path: str, folder: str) -> str:
    """Without an extension. `folder` stands where the annotations have theirs."""
    *above, name = Path(os.path.abspath(path)).with_suffix("").parts
    return os.path.join(*(folder if is_annotation(part) else part for part in above), name)


@contextmanager
def _reading(path: str, kind: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, SyntaxError, ParsingError) as error:
        cause = getattr(error, "reason", first_line(error))
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeDecodeError) else cause
        raise PyrosetError(f"cannot read {path} as {kind}: {cause}{advice}") from None
