"""Which of the files around a detection set hold its boxes, in which format, and what names its classes."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import yaml

from pyroset.base.errors import PyrosetError, first_line
from pyroset.data.boxes import formats
from pyroset.data.boxes.formats import Annotated
from pyroset.data.boxes.matching import stem_of
from pyroset.data.listing import Listing, list_images
from pyroset.data.names import listed

YAML, _LISTS_OF_CLASSES = (".yaml", ".yml"), ("classes.txt", ".names", "_darknet.labels", "labels.txt")
_HAS_SHAPES, _OURS = re.compile(rb'"(bbox|segmentation)"\s*:\s*\['), formats.OUR_COCO.encode()


@dataclass(frozen=True, eq=False)
class AnnotationFiles:
    """Those that are not images, in the folders or the archive that a set lies in."""

    listings: list[Listing]
    named: Sequence[str] = ()
    """Those that the user gave. Any other of their kind is passed over."""

    def around(self, top: str) -> "AnnotationFiles":
        """With the files of the folders that a data.yaml names, or else of `top`."""
        return AnnotationFiles(list(map(list_images, _folders_of(self.config, top) or [top])), self.named)

    def ending(self, *suffixes: str) -> list[str]:
        given, others = ([x for x in paths if x.lower().endswith(suffixes)] for paths in (self.named, self._listed))
        return given or others

    @cached_property
    def _listed(self) -> list[str]:
        """But for those in `runs`, where Ultralytics leaves its predictions."""
        return [
            x for own in self.listings for x in own.other_files if "runs" not in Path(x[len(own.root.path) :]).parts
        ]

    def read(self, path: str) -> bytes:
        try:
            return next((x.members[path] for x in self.listings if path in x.members), Path(path).read_bytes)()
        except OSError as error:
            raise PyrosetError(f"cannot read {path}: {error.strerror}") from None

    def holding(self, suffix: str, *marks: bytes) -> Iterable[tuple[str, bytes]]:
        """The paths and contents of those that were named, or else of those that have all the `marks`."""
        named = set(self.named)
        for path in self.ending(suffix):
            if path in named or os.path.isfile(path) or any(path in x.members for x in self.listings):
                content = self.read(path)
                yield from [(path, content)] if path in named or all(x in content for x in marks) else []

    def lines(self, path: str) -> list[str]:
        try:
            return [x.strip() for x in self.read(path).decode("utf-8-sig").splitlines() if x.strip()]
        except UnicodeDecodeError:
            raise PyrosetError(f"{path} is not UTF-8 text; save it so") from None

    @cached_property
    def config(self) -> dict[str, Any]:
        """YOLO's data.yaml. All its values stay text, or the class `no` would be False."""
        found = {}
        for path in self.ending(*YAML):
            try:
                content = yaml.load(self.read(path), yaml.BaseLoader)
                if not isinstance(content, dict) or not isinstance(content.get("names"), list | dict):
                    raise yaml.YAMLError("it lists no names of classes")
                found[path] = content
            except yaml.YAMLError as error:
                if path in self.named or os.path.basename(path) == "data.yaml":
                    raise PyrosetError(f"cannot read {path} as YOLO's: {first_line(error)}") from None
        if any(x != next(iter(found.values())) for x in found.values()):
            raise PyrosetError(f"{listed(list(found))} each describe a YOLO set; give one of them")
        return next(iter(found.values()), {})

    def coco(self, *, is_meant: bool) -> list[Annotated]:
        """COCO's own folder also has the same images' captions and keypoints. A list of results has no classes."""
        files = dict(self.holding(".json", b'"image_id"', b'"category_id"'))
        if not self.named:
            files = {path: x for path, x in files.items() if _HAS_SHAPES.search(x) and b'"segments_info"' not in x}
            if not is_meant:
                files = {path: x for path, x in files.items() if b'"categories"' in x and _OURS not in x}
            if any(Path(path).name.startswith("instances") for path in files):
                files = {
                    path: x for path, x in files.items() if not Path(path).name.startswith(("person_key", "stuff"))
                }
        return [image for path, content in files.items() for image in formats.read_coco(path, content)]

    def voc(self) -> list[Annotated]:
        files = self.holding(".xml", b"</annotation>")
        return [image for path, content in files for image in formats.read_voc(path, content)]

    def yolo(self, stems: set[str], *, is_meant: bool) -> list[Annotated]:
        """A text file with an image's stem could be its caption, unless YOLO `is_meant`, or something else says so."""
        lists = {os.path.dirname(x): x for end in _LISTS_OF_CLASSES[::-1] for x in self.ending(end)}
        texts = [x for x in self.ending(".txt") if not x.lower().endswith(_LISTS_OF_CLASSES)]
        if not (folders := {os.path.dirname(x) for x in texts if Path(x).stem in stems}):
            return []
        is_yolo = is_meant or lists or self.config
        kept_apart = {x for x in folders if "labels" in Path(x).parts[-2:]}  # where one with no image is told of
        paths = [x for x in texts if os.path.dirname(x) in kept_apart or (is_yolo and Path(x).stem in stems)]
        files, has_keypoints = {path: self.read(path) for path in paths}, "kpt_shape" in self.config
        if not has_keypoints:
            formats.require_no_poses(files)
        classes = {x: None if is_meant else self._yolo_classes(x, lists) for x in set(map(os.path.dirname, paths))}
        return [y for x in paths for y in formats.read_yolo(x, files[x], classes[os.path.dirname(x)], has_keypoints)]

    def _yolo_classes(self, folder: str, lists: dict[str, str]) -> dict[str, str] | None:
        """By their numbers. labelImg keeps a list in each folder, in the order in which it met the classes there."""
        own = [lists[folder]] if folder in lists else list(lists.values())
        if not (found := [self.config["names"]] if self.config else list(map(self.lines, own))):
            return None
        first, *others = found
        if any(x != first for x in others):
            raise PyrosetError(f"{listed(own)} list the classes in different ways; keep one")
        return {str(number): x for number, x in enumerate(first)} if isinstance(first, list) else first

    def annotations(self, names: list[str], *, is_meant: bool = False) -> list[Annotated]:
        """A set may be kept in several formats. That with most boxes comes first; others add the images it lacks."""
        readers: dict[tuple[str, ...], Callable[[], list[Annotated]]] = {
            (".json",): partial(self.coco, is_meant=is_meant),
            (".xml",): self.voc,
            (".txt", *YAML): partial(self.yolo, {Path(name).stem for name in names}, is_meant=is_meant),
        }
        each = [read() for ends, read in readers.items() if not self.named or self.named[0].lower().endswith(ends)]
        found = list[Annotated]()
        for images in sorted(each, key=lambda images: -sum(len(x.boxes) for x in images)):
            covered = {stem_of(name) for x in found for name in x.names}
            found += [x for x in images if stem_of(x.names[0]) not in covered]
        return found


def entries_of(config: dict[str, Any], split: str) -> list[str]:
    given = config.get(split) or []
    return [str(x).replace("\\", "/") for x in (given if isinstance(given, list) else [given])]


def _folders_of(config: dict[str, Any], top: str) -> list[str]:
    """Those that hold the `images/` and `labels/` that a data.yaml names. Its paths are often another machine's."""
    bases, folders = [Path(top), Path(top, str(config.get("path", "")))], set[Path]()
    for entry in (x for split in ("train", "val", "test") for x in entries_of(config, split)):
        places = [Path(top, entry.removeprefix("../")), *(base / entry for base in bases[::-1])]
        with suppress(StopIteration):
            path = Path(os.path.abspath(next(x for x in places if x.exists())))
            above_images = (x.parent for x in (path, *path.parents[:2]) if x.name == "images")
            folders.add(next(above_images, path.parent if path.is_file() else path))
    return sorted(str(x) for x in folders if folders.isdisjoint(x.parents))
