"""Detection sets as their tools export them: which files hold the boxes, where the images are, and the splits."""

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
from pyroset.base.messages import note, warn
from pyroset.data.boxes import formats
from pyroset.data.boxes.formats import Annotated
from pyroset.data.boxes.matching import match, objects
from pyroset.data.decoding import has_image_suffix
from pyroset.data.folder_names import UNUSED, is_annotation, is_container, is_extra, role, splits_in_paths
from pyroset.data.globs import expand
from pyroset.data.layout import Place
from pyroset.data.listing import File, Listing, is_folder_or_archive, list_images, name_of_file
from pyroset.data.names import counted, listed
from pyroset.data.reading import Reading
from pyroset.data.rows import Scene, Source
from pyroset.data.samples import Samples
from pyroset.data.skipped import skip
from pyroset.data.tables import is_table

Rows = list[tuple[Place, Source]]
_YAML, _LISTS_OF_CLASSES = (".yaml", ".yml"), ("classes.txt", ".names", "_darknet.labels", "labels.txt")
_HAS_SHAPES, _OURS = re.compile(rb'"(bbox|segmentation)"\s*:\s*\['), formats.OUR_COCO.encode()


def names_annotations(source: str) -> bool:
    """Whether a file or a glob could only be meant as annotations."""
    return source.lower().endswith((".json", ".xml", *_YAML)) and not os.path.isdir(source)


@dataclass(frozen=True, eq=False)
class _Files:
    """Those that are not images, in the folders or the archive that a set lies in."""

    listings: list[Listing]
    named: Sequence[str] = ()
    """Those that the user gave. Any other of their kind is passed over."""

    def around(self, top: str) -> "_Files":
        """With the files of the folders that a data.yaml names, or else of `top`."""
        return _Files(list(map(list_images, _folders_of(self.config, top) or [top])), self.named)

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
        for path in self.ending(*_YAML):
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
            (".txt", *_YAML): partial(self.yolo, {Path(name).stem for name in names}, is_meant=is_meant),
        }
        each = [read() for ends, read in readers.items() if not self.named or self.named[0].lower().endswith(ends)]
        found = list[Annotated]()
        for images in sorted(each, key=lambda images: -sum(len(x.boxes) for x in images)):
            covered = {_stem(name) for x in found for name in x.names}
            found += [x for x in images if _stem(x.names[0]) not in covered]
        return found


def read_set_in(listing: Listing, reading: Reading, *, needs_labels: bool = True) -> Rows | None:
    """The objects of a folder or an archive. None if it has no boxes, or if `--class-depth` asks for its folders."""
    if reading.class_depth or not listing.other_files:
        return None
    files, images = _Files([listing]), [file for _, file in listing.files]
    if not images and os.path.isdir(listing.root.path) and (top := _top(listing.root.path)) != listing.root.path:
        own = max((files.ending(x) for x in (".json", ".xml", ".txt")), key=len)
        files = _Files([list_images(top)], own)
        images = [file for _, file in files.listings[0].files]
    names = list(map(name_of_file, images))
    folders = {_class_folder(os.path.relpath(x, listing.root.path)) for x in set(map(os.path.dirname, names))} - {""}
    could_be_classes = len(folders) > 1 and not files.named
    try:
        annotated = files.annotations(names)
    except PyrosetError as error:
        if could_be_classes:  # whose other files may be about anything
            return None
        raise PyrosetError(f"{error}; or give --class-depth 1 for whole images") from None
    if not annotated or not any(x.boxes for x in match(annotated, names).values()):
        return None
    if needs_labels and could_be_classes and not files.config:
        origin = annotated[0].origin
        instead = origin if origin.endswith(".json") else f"'{listing.root.path}/**/*{Path(origin).suffix}'"
        cause = f"the classes could be the folders {listed(sorted(folders), 3)}, or those of the boxes in {origin}"
        reading.doubt_folders(cause, f"give {instead} for the boxes")
    return _rows(files, images, annotated, listing.root.path, reading)


def read_named_set(source: str, reading: Reading) -> Rows:
    """The objects in a file of annotations, or in a glob of them. Their images are looked for around them."""
    named = _existing(source)
    files = _Files([], named)
    top = _top(os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in named]))
    annotated = files.annotations([])
    if annotated and annotated[0].boxes and not annotated[0].labels[0]:
        raise PyrosetError(
            f"{source} is a detector's list of results, which names no images or classes; give it as --boxes"
        )
    if (
        all(paths := [x.file or _file_beside(x) for x in annotated]) and paths
    ):  # which spares a search of what may be anything
        return _rows(files, list(dict.fromkeys(filter(None, paths))), annotated, source, reading)
    files = files.around(top)
    images = [file for listing in files.listings for _, file in listing.files]
    return _rows(files, images, annotated or files.annotations(list(map(name_of_file, images))), source, reading)


def boxes_in(source: str, images: Samples) -> Samples:
    """The objects that a detector's output finds in `images`, in their order. Its classes are passed over."""
    names = images.names()
    if is_table(source):
        if (annotated := formats.read_box_table(source)) is None:
            raise PyrosetError(f"{source} needs the columns left, top, right and bottom; or xmin to ymax; or x1 to y2")
    else:
        files = _Files([list_images(source)]) if is_folder_or_archive(source) else _Files([], _existing(source))
        if source.lower().endswith(_YAML):
            files = files.around(os.path.dirname(os.path.abspath(source)))
        annotated = files.annotations(names, is_meant=True)
    if not (matched := match(annotated, names)):
        cause = f"{source} has no COCO, YOLO or Pascal VOC boxes for these images, such as {next(iter(names), '')}"
        if len(names) > 1:
            raise PyrosetError(cause)
        warn(cause)  # a detector writes nothing for an image with no objects
    scenes = [Scene(images.sources[x], int(images.indices[x])) for x in matched]
    found = objects(list(zip(scenes, matched.values(), strict=True)), source)
    if n_without := len(names) - sum(map(bool, found)):
        note(f"{n_without:,} of the {len(names):,} images have no box, and so no row")
    return Samples.of([row for rows in found for _, row in rows])


def _existing(source: str) -> list[str]:
    if not (paths := [source] if os.path.lexists(source) else expand(source)):
        raise PyrosetError(f"{source}: no such file or folder")
    return paths


def _top(folder: str) -> str:
    """What holds both `annotations/` and the images."""
    return next((str(x.parent) for x in (Path(folder), Path(folder).parent) if is_annotation(x.name)), folder)


def _file_beside(image: Annotated) -> str | None:
    return path if os.path.isfile(path := os.path.join(os.path.dirname(image.origin), image.names[0])) else None


def _entries(config: dict[str, Any], split: str) -> list[str]:
    given = config.get(split) or []
    return [str(x).replace("\\", "/") for x in (given if isinstance(given, list) else [given])]


def _folders_of(config: dict[str, Any], top: str) -> list[str]:
    """Those that hold the `images/` and `labels/` that a data.yaml names. Its paths are often another machine's."""
    bases, folders = [Path(top), Path(top, str(config.get("path", "")))], set[Path]()
    for entry in (x for split in ("train", "val", "test") for x in _entries(config, split)):
        places = [Path(top, entry.removeprefix("../")), *(base / entry for base in bases[::-1])]
        with suppress(StopIteration):
            path = Path(os.path.abspath(next(x for x in places if x.exists())))
            above_images = (x.parent for x in (path, *path.parents[:2]) if x.name == "images")
            folders.add(next(above_images, path.parent if path.is_file() else path))
    return sorted(str(x) for x in folders if folders.isdisjoint(x.parents))


def _class_folder(folder: str) -> str:
    parts = [x for x in Path(folder).parts if not (role(x).split or is_container(x))]
    return "" if not parts or any(map(is_extra, parts)) else parts[-1]


def _rows(files: _Files, images: list[File], annotated: list[Annotated], source: str, reading: Reading) -> Rows:
    names = list(map(name_of_file, images))
    if not (matched := match(annotated, names)):
        example = f", such as {Path(annotated[0].names[-1]).name}," if annotated else ""
        raise PyrosetError(f"none of the images that {source} annotates{example} is found around it")
    if lost := [x for x in set(annotated) - set(matched.values()) if x.boxes]:
        skip(lost_names := sorted(f"{x.origin}: {Path(x.names[-1]).name}" for x in lost), "its image is not there")
        warn(f"left out the boxes of {counted(len(lost), 'image')} that cannot be found, such as {lost_names[0]}")
    found = objects([(Scene(images[position]), x) for position, x in matched.items()], source)
    with_boxes = {position for position, rows in zip(matched, found, strict=True) if rows}
    skip((name for position, name in enumerate(names) if position not in with_boxes), "has no box")
    note(
        f"{counted(sum(map(len, found)), 'box', 'boxes')} in {len(with_boxes):,} of {counted(len(names), 'image')}, "
        f"from {annotated[0].origin}{' and others' * (annotated[0].origin != annotated[-1].origin)}"
    )
    splits = _splits(files, [names[position] for position in matched], list(matched.values()))
    if len(set(splits)) > 1:
        reading.note_splits("the set itself")
    # Roboflow's augmented copies of a photo have its name, and then .rf. and a hash.
    copies = [Path(names[position]).name.rpartition(".rf.")[0] for position in matched]
    each = zip(splits, copies, found, strict=True)
    return [(Place(split, label, copy and split + copy), row) for split, copy, rows in each for label, row in rows]


def _splits(files: _Files, names: list[str], annotated: list[Annotated]) -> list[str]:
    """As data.yaml says; or else the names of COCO's files, the images' folders, or lists such as VOC's test.txt."""
    of_coco = [f"{os.path.splitext(x.origin)[0]}/" if x.origin.lower().endswith(".json") else "" for x in annotated]
    if annotated[0].is_relative and any(splits := _splits_of_config(files, names)):
        return [split or UNUSED for split in splits]
    for paths in (of_coco, names):
        if any(splits := splits_in_paths(paths, [""] * len(paths))):
            return splits
    lists = [x for x in _Files(files.listings).ending(".txt") if (own := role(Path(x).stem)).split and not own[1]]
    lists = [x for x in lists if Path(x).parent.name == "Main"] or lists
    in_order = sorted(lists, key=lambda x: role(Path(x).stem).split != "train")  # trainval.txt yields to val.txt
    by_stem = {_stem(line): role(Path(x).stem).split for x in in_order for line in files.lines(x)}
    return [by_stem.get(_stem(name), "") for name in names]


def _splits_of_config(files: _Files, names: list[str]) -> list[str]:
    """A folder is known by as much of the end of its path as some image has. One that is named twice is trained on."""
    top = os.path.commonpath([os.path.abspath(x.root.path) for x in files.listings])
    paths, splits = [f"/{Path(os.path.relpath(name, top)).as_posix()}" for name in names], [""] * len(names)
    for split in ("test", "val", "train"):
        for entry in _entries(files.config, split):
            parts = [x for x in entry.split("/") if x not in ("", ".", "..")]
            if entry.endswith(".txt"):
                lines = (x for path in _Files(files.listings).ending(parts[-1].lower()) for x in files.lines(path))
                members = list(match([Annotated(entry, [x]) for x in dict.fromkeys(lines)], names))
            else:
                ends = ["/".join(["", *parts[n:], ""]) for n in range(len(parts)) if not n or parts[n:] != ["images"]]
                members = next(filter(None, ([n for n, x in enumerate(paths) if end in x] for end in ends)), [])
            for position in members:
                splits[position] = split
    return splits


def _stem(name: str) -> str:
    name = name.replace("\\", "/").rpartition("/")[2]
    return os.path.splitext(name)[0] if has_image_suffix(name) else name
