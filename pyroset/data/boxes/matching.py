"""Which image an annotation is of, and where in the upright picture its boxes lie."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, progress
from pyroset.data.boxes.crops import cut, require_pixels
from pyroset.data.boxes.formats import Annotated
from pyroset.data.decoding import Header, has_image_suffix
from pyroset.data.folder_names import is_container, n_alike
from pyroset.data.names import counted
from pyroset.data.rows import Content, Crop, Scene
from pyroset.data.samples import tell_of_empty_boxes
from pyroset.data.table_paths import local_path

# By EXIF orientation, after any swap of the axes: whether the stored picture is mirrored across, and down.
_MIRRORED = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
_WORD = re.compile(r"[^\W\d_]+|\d+")
_Parts = tuple[str, ...]


def match(annotated: Sequence[Annotated], names: Sequence[str]) -> dict[int, Annotated]:
    """By position among the images' `names`. Of namesakes, the one whose folder is most like the annotation's."""
    paths, claims = [_split(os.path.abspath(name)) for name in names], defaultdict[int, list[Any]](list)
    index = defaultdict[_Parts, defaultdict[str, list[int]]](lambda: defaultdict(list))
    for position, (folder, stem, _) in enumerate(paths):
        for key in (stem, _as_number(stem)):
            index[folder][key].append(position)
    ranked = cache(partial(_ranked_folders, list(index)))

    def best(image: Annotated, name: str) -> list[tuple[tuple[int, ...], int]]:
        (folder, stem, extension), (origin, title, _) = _split(name), _split(os.path.abspath(image.origin))
        ranks = [((len(folder),), [folder])] if folder in index else ranked(folder, origin, title * image.is_of_many)
        for key in (stem, _as_number(stem)):
            for likeness, folders in ranks:
                if found := [x for own in folders for x in index[own].get(key, ())]:
                    return sorted(((*likeness, paths[x][2] == extension), x) for x in found)
        return []

    for image in annotated:
        found = next(filter(None, (best(image, name) for name in image.names)), [])
        found = [(likeness, x) for likeness, x in found if likeness == found[-1][0] and _could_be(image, names[x])]
        if len({paths[x] for _, x in found}) > 1:  # but an image may be given twice
            raise PyrosetError(f"{image.origin} could mean {names[found[0][1]]} or {names[found[-1][1]]}; give one")
        for likeness, position in found:
            claims[position].append((likeness, image))
    return {position: _strongest(own, names[position]) for position, own in sorted(claims.items())}


def _ranked_folders(folders: list[_Parts], given: _Parts, origin: _Parts, title: str) -> list[Any]:
    """Groups of equal likeness, the best first: by how they end, how near they lie to the file, and shared words.

    Where some end as the `given` one does, no others count: a missing image must not get their namesake.
    """

    def likeness(folder: _Parts) -> tuple[int, int, int]:
        n_last, n_first = n_alike(given[::-1], folder[::-1]), n_alike(origin, folder)
        own, others = (_WORD.findall(" ".join(x).casefold()) for x in (folder[n_first:], [*origin[n_first:], title]))
        return n_last, n_first, len({"images", "jpegimages", *others} & {*own})

    groups = [(key, list(x)) for key, x in groupby(sorted(folders, key=likeness, reverse=True), likeness)]
    n_last = groups[0][0][0] if groups else 0
    return [x for x in groups if x[0][0] == n_last or (n_last == 1 and is_container(given[-1]))]


def _could_be(image: Annotated, name: str) -> bool:
    """Not if it names a file that is there, and is another."""
    return not (image.file and os.path.isfile(name)) or filecmp.cmp(image.file, name)


def _strongest(claims: list[tuple[tuple[int, ...], Annotated]], name: str) -> Annotated:
    best = max(likeness for likeness, _ in claims)
    first, *others = [image for likeness, image in claims if likeness == best]
    if others:
        raise PyrosetError(f"both {first.origin} and {others[0].origin} annotate {name}; give only one")
    return first


def _split(name: str) -> tuple[_Parts, str, str]:
    """The folders, the stem, and any extension of an image."""
    *folders, file = unicodedata.normalize("NFC", local_path(name)).replace("\\", "/").split("/")
    return tuple(folders), (stem := stem_of(file)), file[len(stem) :].casefold()


def stem_of(name: str) -> str:
    """Only an image's extension is one: an annotation may call a.b.jpg a.b."""
    file = name.replace("\\", "/").rpartition("/")[2]
    return os.path.splitext(file)[0] if has_image_suffix(file) else file


def _as_number(stem: str) -> str:
    """A detector's results call 000139.jpg 139. No stem has a slash."""
    return "/" + (stem.lstrip("0") if stem.isdigit() else stem.casefold())


def objects(pairs: Sequence[tuple[Scene, Annotated]], name: str) -> list[list[tuple[str, Crop | Content]]]:
    """Each image's labels and rows. If it cannot be read, or has another size than they are for, one row says so."""
    found, measured, misfits = list[list[tuple[str, Crop | Content]]](), [np.zeros((0, 6))], list[str]()
    for scene, image in progress(pairs, "reading"):
        found.append([])
        if not image.boxes:
            continue
        try:
            boxes = _upright(image, scene.header)
        except PyrosetError as error:
            misfits += [f"{scene.name}: {error}"] if isinstance(error, _OtherSize) else []
            found[-1].append((image.labels[0], Content.unreadable(scene.name, str(error))))
        else:
            found[-1] += zip(image.labels, cut(scene, boxes), strict=True)
            measured.append(np.hstack([boxes, np.tile(scene.header.size, (len(boxes), 1))]))
    if 2 * len(misfits) > len(pairs):
        raise PyrosetError(f"{misfits[0]}; annotate these images, or give those that were annotated")
    boxes, sizes = np.hsplit(np.concatenate(measured), [4])
    require_pixels(boxes, sizes, name)
    if n_crowds := sum(image.n_crowds for _, image in pairs):
        note(f"left out {counted(n_crowds, 'crowd region')}")
    if empty := [x.name for rows in found for _, x in rows if isinstance(x, Crop) and x.is_empty]:
        tell_of_empty_boxes(empty)
    return [[(label, x) for label, x in rows if not (isinstance(x, Crop) and x.is_empty)] for rows in found]


class _OtherSize(PyrosetError):
    pass


def _upright(image: Annotated, header: Header) -> np.ndarray:
    """A tool that ignores EXIF gives a turned photo's sides the other way round, and boxes on the picture as stored."""
    boxes, size = np.array(image.boxes).reshape(-1, 2, 2), np.array(header.size)
    if image.is_relative:
        boxes = boxes * size
    elif image.size == header.size[::-1] != header.size and header.orientation in _MIRRORED:
        if (boxes <= size[::-1] + 1).all() or not (boxes <= size + 1).all():
            boxes = np.where(_MIRRORED[header.orientation], size - boxes[:, ::-1, ::-1], boxes[..., ::-1])
    elif image.size not in (None, header.size):
        sizes = ("×".join(map(str, x or ())) for x in (header.size, image.size))
        raise _OtherSize("it is {} pixels, and its boxes in {origin} are for {}".format(*sizes, origin=image.origin))
    return boxes.reshape(-1, 4)
