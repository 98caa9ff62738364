"""Finding the objects in a scene, with a pretrained detector or with any function from a picture to its boxes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, progress
from pyroset.base.torch_state import isolated
from pyroset.data.boxes.crops import as_boxes, cut, require_pixels
from pyroset.data.groups import by_value
from pyroset.data.names import counted
from pyroset.data.rows import Content, Scene
from pyroset.data.samples import NO_SAMPLES, Samples, tell_of_empty_boxes
from pyroset.encoders.hub import Repository, getting

DETR = "facebook/detr-resnet-50"
FindBoxes = Callable[[Image.Image], Any]
LEAST_SCORE, SAME_OBJECT, MATCHING = 0.5, 0.7, 0.5  # the last two are intersections over unions
_LONGEST_SIDE = 1333  # DETR's own


@dataclass(frozen=True)
class Detector:
    name: str
    find: FindBoxes

    @classmethod
    def of(cls, given: str | FindBoxes, device: torch.device) -> Self:
        """A name is "detr", or that of a detector of transformers, on the Hub or in a folder."""
        if callable(given):
            return cls(getattr(given, "__name__", type(given).__name__), given)
        if not isinstance(given, str) or not given:
            raise PyrosetError(f"detector must be a name, or a function from a PIL image to boxes; got {given!r}")
        name = DETR if given == "detr" else given.removeprefix("hf:")
        return cls(name, partial(_find_with_network, name, device))

    def objects(self, images: Samples) -> Iterator[Samples]:
        """Those of each image, while it is still decoded. An unreadable image has one row, which says why."""
        empty = list[str]()
        for position, (source, index) in enumerate(zip(images.sources, images.indices.tolist(), strict=True)):
            scene = Scene(source, index)
            try:
                picture = scene.picture(images.scale, images.remark_on(position))
            except PyrosetError as error:
                yield Samples.of([Content.unreadable(scene.name, str(error))])
                continue
            boxes = as_boxes(self.find(picture.convert("RGB")), name := f"the boxes that {self.name} finds")
            require_pixels(boxes, np.array([picture.size]), f"{name} in {scene.name}")
            crops = cut(scene, boxes)
            empty += [x.name for x in crops if x.is_empty]
            yield Samples.of([x for x in crops if not x.is_empty]).with_scale(images.scale)
        if empty:
            tell_of_empty_boxes(empty)

    def known_objects(self, images: Samples) -> Samples:
        """Identified. Where `images` are annotated boxes, the detections that match one, each with its label."""
        if not images.has_boxes:
            each = zip(self.objects(images), images.labels, strict=True)
            return Samples.join(x.labelled(y).identified() for x, y in progress(each, "detecting", len(images)))
        from torchvision.ops import box_iou

        found, n_detected = [NO_SAMPLES], 0
        for rows in progress(by_value(images.scene_numbers), "detecting"):
            for objects in self.objects(images[rows[:1]].uncropped()):
                if objects.has_boxes:
                    overlaps, nearest = box_iou(*map(torch.from_numpy, (objects.boxes, images[rows].boxes))).max(1)
                    labelled = objects.labelled(images.labels[rows][nearest.numpy()])
                    found.append(labelled[overlaps.numpy() >= MATCHING].identified())
                    n_detected += len(objects)
        note(f"{sum(map(len, found)):,} of {counted(n_detected, 'detection')} match an annotated box, and are used")
        return Samples.join(found)


def _find_with_network(name: str, device: torch.device, picture: Image.Image) -> np.ndarray:
    """Whatever their classes, and each object once."""
    from torchvision.ops import nms

    (processor, network), size = network_of(name, device), picture.size
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    with isolated(device), torch.inference_mode():
        outputs = network(**processor(images=picture, return_tensors="pt").to(device))
        (found,) = processor.post_process_object_detection(outputs, LEAST_SCORE, [size[::-1]])
        return found["boxes"][nms(found["boxes"], found["scores"], SAME_OBJECT)].cpu().numpy()


@lru_cache(maxsize=1)
def network_of(name: str, device: torch.device) -> tuple[Any, Any]:
    if not find_spec("transformers"):
        raise PyrosetError('a pretrained detector needs an extra: pip install ".[detect]"')
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    with getting(f"the detector {name}"):
        repository = Repository.of(name)
        repository.fetch("model.safetensors")
        folder = repository.fetch("preprocessor_config.json").parent
        options = {"local_files_only": True, "trust_remote_code": False}
        with isolated(device), _quiet_transformers():
            network, loaded = AutoModelForObjectDetection.from_pretrained(
                folder, use_safetensors=True, output_loading_info=True, **options
            )
            if loaded["missing_keys"]:
                raise PyrosetError(f"the detector {name} lacks weights, such as {min(loaded['missing_keys'])}")
            return AutoImageProcessor.from_pretrained(folder, **options), network.to(device).eval()


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """It would print a table of the weights that it has no use for."""
    from transformers import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
