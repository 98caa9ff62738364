"""The fitted model."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyroset.base.errors import PyrosetError, require_count
from pyroset.base.messages import progress, warn
from pyroset.data.images import ImageInput, Images, as_images
from pyroset.model.network import Network, Outputs
from pyroset.model.selection import MAX_COUNT, candidates, spread_out, worth
from pyroset.model.storage import Contents, read_model, write_model
from pyroset.predictive.conformal import check_rate, excess_rejections
from pyroset.predictive.prediction import Prediction, combine


class OpenSetClassifier:
    """An encoder, two frozen posteriors, class names and calibration. `pyroset.fit` and `pyroset.load` make one."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @property
    def classes(self) -> list[str]:
        """The K class names, in the order of `Prediction.known_probs`."""
        return list(self._contents.classes)

    @property
    def reject_rate(self) -> float | None:
        """The rate that `predict` uses unless given another; None for the paper's argmax rule."""
        return self._contents.reject_rate

    @property
    def _network(self) -> Network:
        return self._contents.network

    @property
    def _provenance(self) -> dict[str, Any]:
        return self._contents.provenance

    def predict(self, images: ImageInput, *, reject_rate: float | None = None) -> Prediction:
        """Classify `images`. An image gets the same answer alone, in any batch and in any process."""
        rate = self._rate(reject_rate)
        prediction = self._predict(self._checked(images), rate)
        if rate and (message := excess_rejections(int((prediction.class_index < 0).sum()), len(prediction), rate)):
            warn(message)
        return prediction

    def suggest(self, pool: ImageInput, *, count: int = 50) -> np.ndarray:
        """Indices of the images in `pool` whose labels would teach the model most, best first."""
        require_count("count", count, 1, MAX_COUNT)
        if not len(images := self._checked(pool)):
            return np.zeros(0, np.int64)
        network = self._network
        # `features` goes through the cache, since the same pool comes back in every round.
        outputs = (self._unpack(network(network.encoder.features(chunk))) for chunk in images.chunks(1024))
        worths = np.concatenate([worth(self._decide(x, None)) for x in outputs])
        rows = candidates(worths)
        return rows[spread_out(network, network.encoder.features(images[rows]), worths[rows], count)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which is all that `pyroset.load` needs."""
        write_model(Path(path), self._contents)

    def __repr__(self) -> str:
        settings = self._provenance["settings"]
        return (
            f"<OpenSetClassifier: {len(self.classes)} classes, {settings['recipe']} recipe, "
            f"{settings['guide']['name']} guide, {self._network.encoder.name} encoder>"
        )

    def _checked(self, images: ImageInput) -> Images:
        frame, shape = self._network.encoder.frame, list(getattr(images, "shape", ()))
        if frame is not None and frame.channels == 3 and len(shape) == 3 and shape[0] == 3:
            raise PyrosetError(f"shape {shape} could be one colour image or three grey ones; use [N, C, H, W]")
        return as_images(images)

    def _rate(self, requested: float | None) -> float | None:
        if requested is None:
            return self.reject_rate
        check_rate(requested, len(self._contents.held_out))
        return requested

    def _predict(self, images: Images, rate: float | None) -> Prediction:
        return self._decide(self._outputs(images, strict=True)[0], rate)

    def _decide(self, outputs: Outputs, rate: float | None) -> Prediction:
        return combine(outputs.known, outputs.membership, self._contents.classes, self._contents.held_out, rate)

    @torch.inference_mode()
    def _outputs(self, images: Images, *, strict: bool) -> tuple[Outputs, dict[int, str]]:
        """For the readable images, and why each other is not. If `strict`, an unreadable one raises."""
        network, encoder = self._network, self._network.encoder
        size = min(network.rows, 8 * encoder.rows)
        columns = len(self.classes) + 6 + (len(network.evidence.names) if network.evidence else 0)
        # Allocated once: small results that outlive each chunk's large buffers would fragment the heap.
        packed, filled, errors = torch.empty(len(images), columns, device=encoder.device), 0, dict[int, str]()
        for start in progress(range(0, len(images), size), "predicting"):
            chunk = images[start : start + size]
            values, failed = (chunk.read(encoder.frame), {}) if strict else chunk.read_what_can_be(encoder.frame)
            errors |= {start + row: cause for row, cause in failed.items()}
            if len(values):
                packed[filled : filled + len(values)] = network(encoder.encode(encoder.on_device(values)))
                filled += len(values)
        return self._unpack(packed[:filled]), errors

    def _unpack(self, packed: torch.Tensor) -> Outputs:
        rows = packed.cpu().numpy()
        if not np.isfinite(rows).all():  # NaN compares false with any threshold, and would pass as known
            raise PyrosetError("the model's output is not finite: the input is far too large, or the model is damaged")
        return self._network.unpack(rows)


def load(path: str | os.PathLike[str], *, device: str = "auto") -> OpenSetClassifier:
    """Open a model file, or the model in a run's folder."""
    return OpenSetClassifier(read_model(Path(path), device))
