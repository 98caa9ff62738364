"""Detection sets as their tools export them: where the images are, their objects, and the splits."""

import os
from pathlib import Path

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.boxes import formats
from pyroset.data.boxes.annotation_files import YAML, AnnotationFiles, entries_of
from pyroset.data.boxes.formats import Annotated
from pyroset.data.boxes.matching import match, objects, stem_of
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


def names_annotations(source: str) -> bool:
    """Whether a file or a glob could only be meant as annotations."""
    return source.lower().endswith((".json", ".xml", *YAML)) and not os.path.isdir(source)


def read_set_in(listing: Listing, reading: Reading, *, needs_labels: bool = True) -> Rows | None:
    """The objects of a folder or an archive. None if it has no boxes, or if `--class-depth` asks for its folders."""
    if reading.class_depth or not listing.other_files:
        return None
    files, images = AnnotationFiles([listing]), [file for _, file in listing.files]
    if not images and os.path.isdir(listing.root.path) and (top := _top(listing.root.path)) != listing.root.path:
        own = max((files.ending(x) for x in (".json", ".xml", ".txt")), key=len)
        files = AnnotationFiles([list_images(top)], own)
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
    matched = match(annotated, names) if annotated else {}
    if not any(x.boxes for x in matched.values()):
        return None
    if needs_labels and could_be_classes and not files.config:
        origin = annotated[0].origin
        instead = origin if origin.endswith(".json") else f"'{listing.root.path}/**/*{Path(origin).suffix}'"
        cause = f"the classes could be the folders {listed(sorted(folders), 3)}, or those of the boxes in {origin}"
        reading.doubt_folders(cause, f"give {instead} for the boxes")
    return _rows(files, images, annotated, matched, listing.root.path, reading)


def read_named_set(source: str, reading: Reading) -> Rows:
    """The objects in a file of annotations, or in a glob of them. Their images are looked for around them."""
    named = _existing(source)
    files = AnnotationFiles([], named)
    top = _top(os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in named]))
    annotated = files.annotations([])
    if annotated and annotated[0].boxes and not annotated[0].labels[0]:
        raise PyrosetError(
            f"{source} is a detector's list of results, which names no images or classes; give it as --boxes"
        )
    paths = [x.file or _file_beside(x) for x in annotated]
    if paths and all(paths):  # which spares a search of what may be anything
        images: list[File] = list(dict.fromkeys(filter(None, paths)))
    else:
        files = files.around(top)
        images = [file for listing in files.listings for _, file in listing.files]
    names = list(map(name_of_file, images))
    annotated = annotated or files.annotations(names)
    if not (matched := match(annotated, names)):
        example = f", such as {Path(annotated[0].names[-1]).name}," if annotated else ""
        raise PyrosetError(f"none of the images that {source} annotates{example} is found around it")
    return _rows(files, images, annotated, matched, source, reading)


def boxes_in(source: str, images: Samples) -> Samples:
    """The objects that a detector's output finds in `images`, in their order. Its classes are passed over."""
    names = images.names()
    if is_table(source):
        if (annotated := formats.read_box_table(source)) is None:
            raise PyrosetError(f"{source} needs the columns left, top, right and bottom; or xmin to ymax; or x1 to y2")
    else:
        files = (
            AnnotationFiles([list_images(source)])
            if is_folder_or_archive(source)
            else AnnotationFiles([], _existing(source))
        )
        if source.lower().endswith(YAML):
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


def _class_folder(folder: str) -> str:
    parts = [x for x in Path(folder).parts if not (role(x).split or is_container(x))]
    return "" if not parts or any(map(is_extra, parts)) else parts[-1]


def _rows(
    files: AnnotationFiles,
    images: list[File],
    annotated: list[Annotated],
    matched: dict[int, Annotated],
    source: str,
    reading: Reading,
) -> Rows:
    names = list(map(name_of_file, images))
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


def _splits(files: AnnotationFiles, names: list[str], annotated: list[Annotated]) -> list[str]:
    """As data.yaml says; or else the names of COCO's files, the images' folders, or lists such as VOC's test.txt."""
    of_coco = [f"{os.path.splitext(x.origin)[0]}/" if x.origin.lower().endswith(".json") else "" for x in annotated]
    if annotated[0].is_relative and any(splits := _splits_of_config(files, names)):
        return [split or UNUSED for split in splits]
    for paths in (of_coco, names):
        if any(splits := splits_in_paths(paths, [""] * len(paths))):
            return splits
    lists = [
        x for x in AnnotationFiles(files.listings).ending(".txt") if (own := role(Path(x).stem)).split and not own[1]
    ]
    lists = [x for x in lists if Path(x).parent.name == "Main"] or lists
    in_order = sorted(lists, key=lambda x: role(Path(x).stem).split != "train")  # trainval.txt yields to val.txt
    by_stem = {stem_of(line): role(Path(x).stem).split for x in in_order for line in files.lines(x)}
    return [by_stem.get(stem_of(name), "") for name in names]


def _splits_of_config(files: AnnotationFiles, names: list[str]) -> list[str]:
    """A folder is known by as much of the end of its path as some image has. One that is named twice is trained on."""
    top = os.path.commonpath([os.path.abspath(x.root.path) for x in files.listings])
    paths, splits = [f"/{Path(os.path.relpath(name, top)).as_posix()}" for name in names], [""] * len(names)
    for split in ("test", "val", "train"):
        for entry in entries_of(files.config, split):
            parts = [x for x in entry.split("/") if x not in ("", ".", "..")]
            if entry.endswith(".txt"):
                lines = (
                    x for path in AnnotationFiles(files.listings).ending(parts[-1].lower()) for x in files.lines(path)
                )
                members = list(match([Annotated(entry, [x]) for x in dict.fromkeys(lines)], names))
            else:
                ends = ["/".join(["", *parts[n:], ""]) for n in range(len(parts)) if not n or parts[n:] != ["images"]]
                members = next(filter(None, ([n for n, x in enumerate(paths) if end in x] for end in ends)), [])
            for position in members:
                splits[position] = split
    return splits
