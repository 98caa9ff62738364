"""Which image an annotation is of, and where in the upright picture its boxes lie."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, progress
from pyroset.data.boxes.crops import cut, require_pixels
from pyroset.data.boxes.formats import Annotated
from pyroset.data.decoding import Header, has_image_suffix
from pyroset.data.folder_names import is_container, words
from pyroset.data.names import counted
from pyroset.data.rows import Content, Crop, Scene
from pyroset.data.samples import tell_of_empty_boxes
from pyroset.data.table_paths import local_path

# By EXIF orientation, after any swap of the axes: whether the stored picture is mirrored across, and down.
_MIRRORED = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
_Likeness = tuple[int, bool, int]  # folders in common at the end; the same extension; words in common


def match(annotated: Sequence[Annotated], names: Sequence[str]) -> dict[int, Annotated]:
    """By position among the images' `names`. Of namesakes, the one whose path is most like the annotation's."""
    paths = [_parts(os.path.abspath(name)) for name in names]
    folders, index = {x[-3] for x in paths if not is_container(x[-3])}, defaultdict[tuple[str, ...], list[int]](list)
    for position, (*_, folder, stem, _) in enumerate(paths):
        for key in ((folder, stem), (stem,), (_as_number(stem),)):
            index[key].append(position)

    def candidates(name: str) -> list[int]:
        """An image that is missing from its folder must not get another folder's namesake."""
        *_, folder, stem, _ = _parts(name)
        return index[folder, stem] or ([] if folder in folders else index[stem,] or index[_as_number(stem),])

    def likeness(image: Annotated, name: str, position: int) -> _Likeness:
        given, own = _parts(name), paths[position]
        n_alike = len(list(takewhile(bool, map(str.__eq__, given[-2::-1], own[-2::-1]))))
        return n_alike, given[-1] == own[-1], len({"images", *words(image.origin)} & {*words(" ".join(own[:-2]))})

    claims = defaultdict[int, list[tuple[_Likeness, Annotated]]](list)
    for image in annotated:
        if name := next(filter(candidates, image.names), None):
            *others, (best, position) = sorted((likeness(image, name, x), x) for x in set(candidates(name)))
            rivals = [x for own, x in others if own == best]
            if differing := [names[x] for x in rivals if paths[x] != paths[position]]:
                raise PyrosetError(f"{image.origin} could mean {differing[0]} or {names[position]}; give only one")
            for each in (*rivals, position):  # an image may be given twice
                claims[each].append((best, image))
    return {position: _strongest(own, names[position]) for position, own in sorted(claims.items())}


def _strongest(claims: list[tuple[_Likeness, Annotated]], name: str) -> Annotated:
    best = max(likeness for likeness, _ in claims)
    first, *others = [image for likeness, image in claims if likeness == best]
    if others:
        raise PyrosetError(f"both {first.origin} and {others[0].origin} annotate {name}; give only one")
    return first


def _parts(name: str) -> list[str]:
    """At least one folder, the stem, and the extension."""
    name = unicodedata.normalize("NFC", local_path(name)).replace("\\", "/")
    stem, extension = os.path.splitext(name) if has_image_suffix(name) else (name, "")
    return ["", *stem.split("/"), extension.casefold()]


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
