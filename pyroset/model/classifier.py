"""The public face of a fitted model."""

import copy
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from pyroset.base.errors import PyrosetError, require_count
from pyroset.base.messages import warn
from pyroset.data.inputs import ImageInput, LabelInput, as_labels, as_samples
from pyroset.data.samples import Samples, one_label_each
from pyroset.labelling.pool import ScoredPool
from pyroset.labelling.suggestions import MAX_COUNT
from pyroset.model.fitted import FittedModel
from pyroset.model.storage import read_model, write_model
from pyroset.predictive.conformal import excess_rejections
from pyroset.predictive.prediction import Prediction


class OpenSetClassifier:
    """An encoder, two frozen posteriors, class names and calibration. `pyroset.fit` and `pyroset.load` make one."""

    def __init__(self, model: FittedModel, opened_from: Path | None = None) -> None:
        self._model, self._opened_from = model, opened_from

    @property
    def classes(self) -> list[str]:
        """The K class names, in the order of `Prediction.known_probs`."""
        return list(self._model.classes)

    @property
    def reject_rate(self) -> float | None:
        """The rate that `predict` uses unless given another; None for the paper's argmax rule."""
        return self._model.reject_rate

    @property
    def calibration(self) -> dict[str, Any]:
        """How the threshold was set: its `method`, "exact" or "cross-fitted"; its `images`; and what `classes` lose."""
        return copy.deepcopy(self._model.calibration)

    @property
    def forecast(self) -> dict[str, Any] | None:
        """For a new class like the known ones: its `auroc`, and the share `caught` at a few reject rates."""
        return copy.deepcopy(self._model.provenance.get("forecast"))

    def predict(
        self,
        images: ImageInput,
        *,
        reject_rate: float | None = None,
        coverage: float | None = None,
        precision: str = "float32",
    ) -> Prediction:
        """Give each image a class or "unknown". It gets the same answer alone, in any batch and in any process.

        Args:
            images: In any form that `pyroset.fit` takes. An unreadable one raises `PyrosetError`.
            reject_rate: The most that may be rejected of known images, on average. None is the model's own rule.
            coverage: Such as 0.95. It adds `label_set`, the classes that cannot be ruled out. For that share of the
                known images that are accepted, on average, the true class is among them. An unknown's is empty.
            precision: "bfloat16" runs a pretrained encoder about twice as fast, on hardware that has it. Answers
                then move a little, and those near a boundary may change.

        Returns:
            A `Prediction`, with an entry for each image.

        Example:
            >>> model.predict(["cat.jpg", "kettle.jpg"]).label
            array(['cat', 'unknown'], dtype='<U7')
        """
        rate = self._model.resolve_rate(reject_rate)
        prediction = self._model.in_precision(precision).predict(model_images(self._model, images), rate, coverage)
        if rate and (message := excess_rejections(int((prediction.class_index < 0).sum()), len(prediction), rate)):
            warn(message)
        return prediction

    def explain(self, images: ImageInput, *, reject_rate: float | None = None) -> Any:
        """Say why each image gets its decision, and where it is odd.

        Args:
            images: In any form that `pyroset.fit` takes. An unreadable one raises `PyrosetError`.
            reject_rate: As for `predict`.

        Returns:
            An explanation, with `sentences`, `heat_maps`, `scores` and `report(folder)`. A notebook displays it.
            It has the `nearest` training images if the model was loaded from a run's folder.

        Example:
            >>> model.explain(["dented.jpg"]).heat_maps.shape
            (1, 16, 16)
        """
        explanation = import_module("pyroset.report.explanation")  # only now, since it needs matplotlib
        return explanation.explain(self._model, model_images(self._model, images), reject_rate, self._opened_from)

    def calibrate(
        self, images: ImageInput, labels: "LabelInput | None" = None, *, reject_rate: float | None = None
    ) -> "OpenSetClassifier":
        """Set a new, exact threshold from known images, with no refit.

        Args:
            images: Known images as the model will meet them. Any that it was fitted on are left out.
            labels: With these, images of no known class are left out, a class that suffers is named, and label sets
                are calibrated too. Without them, a model of several classes gives no label sets.
            reject_rate: None keeps the model's own, as far as this many images allow.

        Returns:
            A new model. This one is unchanged.

        Example:
            >>> model = model.calibrate(photos_from_the_field, reject_rate=0.05)
        """
        field = model_images(self._model, images) if labels is None else labelled_images(self._model, images, labels)
        return OpenSetClassifier(
            self._model.calibrated_on(self._model.known_among(field), reject_rate), self._opened_from
        )

    def suggest(self, pool: ImageInput, *, count: int = 50) -> np.ndarray:
        """Pick the images whose labels would teach the model most.

        Args:
            pool: Unlabelled images, in any form that `pyroset.fit` takes.
            count: How many to pick, 1,000 at most.

        Returns:
            Indices into `pool`, best first.

        Example:
            >>> to_label = [paths[index] for index in model.suggest(paths, count=20)]
        """
        require_count("count", count, 1, MAX_COUNT)
        return ScoredPool.of(self._model, model_images(self._model, pool)).suggestions(count)

    def group_unknowns(self, pool: ImageInput) -> list[np.ndarray]:
        """Group the rejected images by likeness. A large group may be a new class.

        Args:
            pool: Unlabelled images, in any form that `pyroset.fit` takes.

        Returns:
            Each group's indices into `pool`, from its most typical image. The largest group comes first. An image
            that lies between groups is in none.

        Example:
            >>> new_class = [paths[index] for index in model.group_unknowns(paths)[0]]
        """
        return ScoredPool.of(self._model, model_images(self._model, pool)).groups()

    def to_arviz(self, images: ImageInput, labels: LabelInput, *, head: str = "class", all_layers: bool = False) -> Any:
        """One head's weight draws, prior, predictions and pointwise log likelihood, for ArviZ.

        Args:
            images: In any form that `pyroset.fit` takes. `arviz.loo` expects those of the fit.
            labels: For the set head, an image whose label is not one of the model's classes is unknown.
            head: "class" or "set".
            all_layers: Whether to give the weights of every uncertain layer, and not of the last alone.

        Returns:
            An `InferenceData` under ArviZ 0.23, and a `DataTree` under 1.x.

        Example:
            >>> arviz.loo(model.to_arviz(images, labels))
        """
        inference_data = import_module("pyroset.analysis.inference_data")  # only now, since it needs Pyro
        return inference_data.to_arviz(self._model, labelled_images(self._model, images, labels), head, all_layers)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which is all that `pyroset.load` needs.

        Args:
            path: The file. One that exists is replaced, whole or not at all.

        Example:
            >>> model.save("pets.safetensors")
        """
        write_model(Path(path), self._model)

    def export(self, path: str | os.PathLike[str], *, images: "ImageInput | None" = None, int8: bool = False) -> None:
        """Write one ONNX file that holds the whole decision. It is kept only if it answers as `predict` does.

        Args:
            path: The file. One that exists is replaced, whole or not at all.
            images: To check the file on, besides made-up ones. `int8` needs them, and they must then be known images
                that the model was not trained on.
            int8: Whether the encoder works in 8-bit integers. The threshold is then set again.

        Example:
            >>> model.export("pets.onnx")
        """
        exporting = import_module("pyroset.deploy.exporting")  # only now, since it needs ONNX
        checked = model_images(self._model, [] if images is None else images)
        if int8:
            checked = self._model.known_among(checked).without(self._model.seen.trained)
        exporting.export(self._model, Path(path), checked, int8=int8)

    def __repr__(self) -> str:
        settings = self._model.provenance["settings"]
        return (
            f"<OpenSetClassifier: {len(self.classes)} classes, {settings['recipe']} recipe, "
            f"{settings['guide']['name']} guide, {self._model.encoder.name} encoder>"
        )


def fitted_model(model: OpenSetClassifier) -> FittedModel:
    """For the package's own functions that take the public face."""
    if not isinstance(model, OpenSetClassifier):
        raise PyrosetError(f"model must come from pyroset.fit or pyroset.load; got a {type(model).__name__}")
    return model._model  # noqa: SLF001


def model_images(model: FittedModel, images: ImageInput) -> Samples:
    frame, shape = model.encoder.frame, list(getattr(images, "shape", ()))
    if frame is not None and frame.channels == 3 and len(shape) == 3 and shape[0] == 3:
        raise PyrosetError(f"shape {shape} could be one colour image or three grey ones; use [N, C, H, W]")
    return as_samples(images)


def labelled_images(model: FittedModel, images: ImageInput, labels: LabelInput) -> Samples:
    found = model_images(model, images)
    return found.labelled(one_label_each(as_labels(labels), len(found)))


def load(path: str | os.PathLike[str], *, device: str = "auto", encoder: nn.Module | None = None) -> OpenSetClassifier:
    """Open a model that this or any earlier release saved.

    Args:
        path: A model file, or a run's folder.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        encoder: For a model that was fitted on your own network, a module of the same architecture. A copy of it
            gets the saved weights.

    Returns:
        The model, ready to predict.

    Example:
        >>> model = pyroset.load("runs/first")
    """
    return OpenSetClassifier(read_model(Path(path), device, encoder), Path(path).resolve())
