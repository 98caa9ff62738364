"""The fitted model, whose public name is `OpenSetClassifier`.

It predicts with torch alone. Each other method imports its work when it is called, since that may need Pyro,
matplotlib or ONNX, and takes a `Model` itself.
"""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from pyroset.base.batches import Concatenation, in_batches, map_tensors
from pyroset.base.devices import batch_size_for
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.base.torch_state import isolated
from pyroset.data.boxes.crops import with_boxes
from pyroset.data.inputs import BoxInput, ImageInput, LabelInput, as_labelled, as_plain, as_samples
from pyroset.data.items import require_order
from pyroset.data.samples import Samples
from pyroset.data.scale import InputScale
from pyroset.encoders.base import Encoder
from pyroset.model.neck import Neck
from pyroset.model.parents import Parents
from pyroset.model.patch_bank import HeatScale, PatchBank, smoothed
from pyroset.model.seen import Seen
from pyroset.predictive.calibration import Calibration
from pyroset.predictive.decision import decide
from pyroset.predictive.marginal import Marginal, marginalise
from pyroset.predictive.posterior import Posterior
from pyroset.predictive.prediction import Prediction

_ENCODER_BATCHES_PER_READ = 8


class Marginals(NamedTuple):
    class_head: Marginal
    set_head: Marginal
    novelty_scores: Tensor
    support: Tensor
    """[N, K or 0] From the neck, if the calibration asks for it."""
    parent_index: Tensor
    """[N, 1 or 0] What `Parents` gives."""


class Inspection(NamedTuple):
    """All but the `errors` are of the readable images."""

    prediction: Prediction
    errors: dict[int, str]
    """By position, why each other image is not."""
    distances: Tensor
    """[N, h, w] From the patch bank, smoothed. h is 0 unless they were asked for, and there is one."""
    descriptions: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """An encoder, novelty scores, two frozen posteriors and a calibration. `pyroset.fit` and `pyroset.load` make one.

    No method changes it, so several threads may predict with one.
    """

    encoder: Encoder
    neck: Neck
    class_head: Posterior
    set_head: Posterior
    conformal: Calibration
    classes: list[str]
    """The K class names, in the order of `Prediction.known_probs`."""
    input_scale: InputScale
    provenance: dict[str, Any]
    """Settings, library versions, data hashes, the calibration and the forecast. Prediction reads none of it."""
    seen: Seen
    patch_bank: PatchBank | None = None
    heat_scale: HeatScale | None = None
    parents: Parents | None = None
    bfloat16: bool = False
    """Whether the encoder predicts in it. This and the next are not saved."""
    folder: Path | None = None
    """The run that it was loaded from."""

    @property
    def reject_rate(self) -> float | None:
        """The rate that `predict` uses unless given another; None for the paper's argmax rule, or no threshold."""
        return self.conformal.reject_rate

    @property
    def calibration(self) -> dict[str, Any]:
        """How the threshold was set: its `method`, "exact" or "cross-fitted"; its `images`; and what `classes` lose."""
        return copy.deepcopy(self.provenance["calibration"])

    @property
    def forecast(self) -> dict[str, Any] | None:
        """For a new class like the known ones: its `auroc`, and the share `caught` at a few reject rates."""
        return copy.deepcopy(self.provenance["forecast"])

    def predict(
        self,
        images: ImageInput,
        *,
        boxes: "BoxInput | None" = None,
        reject_rate: float | None = None,
        coverage: float | None = None,
        precision: str = "float32",
    ) -> Prediction:
        """Give each image a class or "unknown". It gets the same answer alone, in any batch and in any process.

        Args:
            images: In any form that `pyroset.fit` takes. An unreadable one raises `PyrosetError`.
            boxes: Floats [N,4], as for `pyroset.fit`. One that holds no pixel of its image raises `PyrosetError`.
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
        model = self.at(reject_rate, coverage, precision)
        rows = self.samples(images, boxes=boxes)
        if boxes is None:
            prediction = model.inspect(rows).prediction
        else:  # a scene's boxes may lie anywhere in the list
            order = rows.scene_numbers.argsort(kind="stable")
            prediction = model.inspect(rows[order]).prediction.select(order.argsort())
        model.conformal.warn_of_excess(int((prediction.class_index < 0).sum()), len(prediction))
        return prediction

    def detect(
        self,
        images: ImageInput,
        *,
        detector: "str | Callable[[Any], BoxInput]" = "detr",
        reject_rate: float | None = None,
        coverage: float | None = None,
        precision: str = "float32",
    ) -> Any:
        """Find the objects in each image, and give each a class or "unknown".

        Args:
            images: In any form that `pyroset.fit` takes. An unreadable one raises `PyrosetError`.
            detector: "detr", or another detector of transformers, by its name on the Hub or its folder; those need the
                extra `detect`. Or any function from an upright PIL image to boxes [n,4], as `fit` takes them.
            reject_rate: As for `predict`. It holds for a detector's boxes once `calibrate` has had that detector.
            coverage: As for `predict`.
            precision: As for `predict`.

        Returns:
            A DataFrame with a row for each object: its `source`; `left`, `top`, `right` and `bottom`; and the columns
            of `Prediction.to_frame`.

        Example:
            >>> model.detect(["street.jpg"])[["label", "left", "top", "right", "bottom"]]
        """
        from pyroset.deploy.batch import detect

        return detect(self.at(reject_rate, coverage, precision), self.samples(images), detector)

    def features(self, images: ImageInput, *, boxes: "BoxInput | None" = None) -> dict[str, np.ndarray]:
        """Run the encoder alone.

        Args:
            images: In any form that `pyroset.fit` takes. An unreadable one raises `PyrosetError`.
            boxes: As for `predict`.

        Returns:
            By the name of each view, floats [N, D], before any scaling that the fit learnt.

        Example:
            >>> {view: x.shape for view, x in model.features(["cat.jpg"]).items()}
        """
        with isolated(self.encoder.device), torch.inference_mode():
            features = self.encoder.features(self.samples(images, boxes=boxes)).cpu()
        return {name: view.numpy().copy() for name, view in self.encoder.split_views(features).items()}

    def explain(self, images: ImageInput, *, boxes: "BoxInput | None" = None, reject_rate: float | None = None) -> Any:
        """Say why each image gets its decision, and where it is odd.

        Args:
            images: In any form that `pyroset.fit` takes. An unreadable one raises `PyrosetError`.
            boxes: As for `predict`.
            reject_rate: As for `predict`.

        Returns:
            An explanation, with `sentences`, `heat_maps`, `regions`, `scores` and `report(folder)`. A notebook
            displays it. It has the `nearest` training images if the model was loaded from a run's folder.

        Example:
            >>> model.explain(["dented.jpg"]).heat_maps.shape
            (1, 16, 16)
        """
        from pyroset.report.explanation import explain

        return explain(self.at(reject_rate), self.samples(images, boxes=boxes))

    def calibrate(
        self,
        images: ImageInput,
        labels: "LabelInput | None" = None,
        *,
        boxes: "BoxInput | None" = None,
        detector: "str | Callable[[Any], BoxInput] | None" = None,
        reject_rate: float | None = None,
    ) -> "Model":
        """Set a new, exact threshold from known images, with no refit.

        Args:
            images: Known images as the model will meet them. Any that it was fitted on are left out.
            labels: With these, images of no known class are left out, a class that suffers is named, and label sets
                are calibrated too. Without them, here or in the items, a model of several classes gives no label sets.
            boxes: As for `pyroset.fit`.
            detector: As for `detect`, whose boxes then set the threshold. With `boxes`, those count that match one.
                Without, every object that it finds is taken as known.
            reject_rate: None keeps the model's own, as far as this many images allow.

        Returns:
            A new model. This one is unchanged.

        Example:
            >>> model = model.calibrate(photos_from_the_field, reject_rate=0.05)
        """
        from pyroset.model.calibrating import calibrate

        return calibrate(
            self, self.labelled(images, labels, boxes=boxes, required=False), as_plain(reject_rate), detector
        )[0]

    def suggest(self, pool: ImageInput, *, boxes: "BoxInput | None" = None, count: int = 50) -> np.ndarray:
        """Pick the images whose labels would teach the model most.

        Args:
            pool: Unlabelled images, in any form that `pyroset.fit` takes. Copies, and any that the model has been
                fitted or tested on, are passed over.
            boxes: As for `predict`.
            count: How many to pick, 1,000 at most.

        Returns:
            Indices into `pool`, best first.

        Example:
            >>> to_label = [paths[index] for index in model.suggest(paths, count=20)]
        """
        from pyroset.labelling.pool import suggest

        return suggest(self, self.samples(pool, boxes=boxes), as_plain(count))

    def group_unknowns(self, pool: ImageInput, *, boxes: "BoxInput | None" = None) -> list[np.ndarray]:
        """Group the images that look unknown, with those that are like them. A large group may be a new class.

        Args:
            pool: Unlabelled images, in any form that `pyroset.fit` takes. Copies, and any that the model has been
                fitted or tested on, are passed over.
            boxes: As for `predict`.

        Returns:
            Each group's indices into `pool`, from its most typical image. The largest group comes first. An image
            that lies between groups is in none.

        Example:
            >>> new_class = [paths[index] for index in model.group_unknowns(paths)[0]]
        """
        from pyroset.labelling.pool import group_unknowns

        return group_unknowns(self, self.samples(pool, boxes=boxes))

    def survey(self, pool: ImageInput, *, boxes: "BoxInput | None" = None, fdr: float = 0.1) -> Any:
        """Say what share of a pool is unknown, which of its images are, and which groups they form.

        Args:
            pool: Unlabelled images, in any form that `pyroset.fit` takes. Unreadable ones, and any that the model was
                fitted on with their labels, are left out.
            boxes: As for `predict`.
            fdr: The false discovery rate: the share of the flagged images that may be known, on average.

        Returns:
            A survey, with `share`, `share_interval` (90%), `flagged` (indices into `pool`), `groups` and `to_frame()`.

        Example:
            >>> unknown = [paths[index] for index in model.survey(paths).flagged]
        """
        from pyroset.labelling.survey import survey

        return survey(self, self.samples(pool, boxes=boxes), as_plain(fdr))

    def to_arviz(
        self, images: ImageInput, labels: "LabelInput | None" = None, *, head: str = "class", all_layers: bool = False
    ) -> Any:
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
        from pyroset.analysis.inference_data import to_arviz

        return to_arviz(self, self.labelled(images, labels), head, all_layers)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which is all that `pyroset.load` needs.

        Args:
            path: The file. One that exists is replaced, whole or not at all.

        Example:
            >>> model.save("pets.safetensors")
        """
        from pyroset.model.storage import write_model

        write_model(Path(path), self)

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
        from pyroset.deploy.exporting import export

        export(self, Path(path), self.samples([] if images is None else images, any_order=True), int8=int8)

    def __repr__(self) -> str:
        settings = self.provenance["settings"]
        return (
            f"<OpenSetClassifier: {len(self.classes)} classes, {settings['recipe']} recipe, "
            f"{settings['guide']['name']} guide, {self.encoder.name} encoder>"
        )

    # The rest is for the package's own use: the steps of a prediction, in order.

    def at(self, rate: float | None = None, coverage: float | None = None, precision: str = "float32") -> Self:
        """With the options of `predict`. It refuses what it cannot honour."""
        if precision not in ("float32", "bfloat16"):
            raise PyrosetError(f"precision must be float32 or bfloat16; got {precision!r}")
        conformal, encoder = self.conformal.at(as_plain(rate), as_plain(coverage)), self.encoder
        if precision == "bfloat16" and not encoder.can_use_bfloat16:
            lacking = f"this {encoder.device.type} lacks it"
            cause = lacking if encoder.tolerates_bfloat16 else "it is for pretrained encoders"
            warn(f"float32 is used in place of bfloat16, since {cause}")
        return replace(self, conformal=conformal, bfloat16=precision == "bfloat16" and encoder.can_use_bfloat16)

    @property
    def has_boxes(self) -> bool:
        """Whether it was fitted on objects in scenes."""
        return self.provenance.get("has_boxes", False)

    def samples(self, images: ImageInput, *, boxes: "BoxInput | None" = None, any_order: bool = False) -> Samples:
        """`as_samples`, on the model's scale."""
        rows = as_samples(self._unambiguous(images), any_order=any_order)
        return with_boxes(rows, boxes).with_scale(self.input_scale)

    def labelled(
        self, images: ImageInput, labels: "LabelInput | None", *, boxes: "BoxInput | None" = None, required: bool = True
    ) -> Samples:
        """`as_labelled`, on the model's scale."""
        if boxes is not None:
            require_order(images, "images", "boxes")
        return self.samples(as_labelled(self._unambiguous(images), labels, required=required), boxes=boxes)

    def _unambiguous(self, images: ImageInput) -> ImageInput:
        frame, shape = self.encoder.frame, list(getattr(images, "shape", ()))
        if frame is not None and frame.channels == 3 and len(shape) == 3 and shape[0] == 3:
            raise PyrosetError(f"shape {shape} could be one colour image or three grey ones; use [N, C, H, W]")
        return images

    def inspect(
        self,
        images: Samples,
        *,
        skip_unreadable: bool = False,
        locate: bool = False,
        describe: Callable[[Tensor], Tensor] = lambda features: features[:, :0],
    ) -> Inspection:
        """The one pass over images. It can `locate` where each is odd, and `describe` each by its features."""
        encoder, errors, found = self.encoder, dict[int, str](), Concatenation[Any](len(images))
        per_read = min(self.batch_size, encoder.batch_size * encoder.images_within(_ENCODER_BATCHES_PER_READ))

        def rest(features: Tensor, distances: Tensor) -> tuple[Marginals, Tensor, Tensor]:
            return in_batches(self.marginals, features, self.batch_size), distances, describe(features)

        with isolated(encoder.device), torch.inference_mode():
            for batch in self.samples(images).read_ahead(encoder.frame, per_read, "predicting"):
                errors |= {batch.start + position: cause for position, cause in batch.errors.items()}
                if len(values := batch.values if skip_unreadable else batch.whole()):
                    found.append(rest(*self.encode(values, locate=locate)), len(values))
            if len(found):
                marginals, distances, descriptions = found.joined()
            else:  # with the right widths
                blank = self.neck.scaler.mean.new_zeros(1, encoder.width + self.neck.reads_patch_score)
                marginals, distances, descriptions = map_tensors(lambda x: x[:0], rest(blank, blank[:, :0, None]))
            return Inspection(self.decide(marginals), errors, distances.cpu(), descriptions.cpu())

    def encode(self, values: np.ndarray, *, locate: bool = False, cached: bool = True) -> tuple[Tensor, Tensor]:
        """What the neck takes, and the distances of `Inspection`. The cache holds no exact patches."""
        encoder = self.encoder
        if self.patch_bank is not None and (locate or self.neck.reads_patch_score):
            encode = partial(encoder.encode_with_patches, bfloat16=self.bfloat16)
            features, distances = in_batches(
                lambda x: self.locate(*encode(x)), encoder.on_device(values), encoder.batch_size
            )
            return features, distances if locate else distances[:, :0]
        features = encoder.recall(values, bfloat16=self.bfloat16, cached=cached)
        return features, features[:, :0, None]

    def locate(self, features: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
        """As `encode`, from one batch of the encoder's features and of the patches in their context."""
        assert self.patch_bank is not None
        distances = self.patch_bank(patches)
        if self.neck.reads_patch_score:
            features = torch.cat([features, self.patch_bank.score(distances, self.encoder.n_tiles)[:, None]], 1)
        return features, smoothed(distances)

    def neck_inputs(self, images: Samples) -> Tensor:
        """`encode` of them all. Where it can, it adds them to the cache, for images that will come back."""
        if not self.neck.reads_patch_score:
            return self.encoder.features(images)
        batches = images.read_ahead(self.encoder.frame, self.encoder.batch_size, "encoding")
        return torch.cat([self.encode(batch.whole())[0] for batch in batches])

    def marginals(self, features: Tensor) -> Marginals:
        """One batch. It has no loop and never waits for the host, so it can be exported."""
        inputs, asks_neck = self.neck(features), self.conformal.asks_neck
        heads = marginalise(self.class_head, inputs.class_head), marginalise(self.set_head, inputs.set_head)
        support = self.neck.class_support(features) if asks_neck else features[:, :0]
        parent_index = features[:, :0] if self.parents is None else self.parents(features)[:, None]
        return Marginals(*heads, inputs.novelty_scores, support, parent_index)

    def decide(self, marginals: Marginals) -> Prediction:
        """In float64, on the CPU."""
        class_head, set_head, scores, support, parent_index = marginals
        support = support.cpu().double()
        numbers: dict[str, Any] = decide(class_head.in_float64(), set_head.in_float64(), self.conformal, support)
        # Every output of both heads goes into these two. NaN compares false with any threshold, and would pass.
        if not (numbers["entropy"] + numbers["mutual_information"]).isfinite().all():
            raise PyrosetError("the model's output is not finite: the input is far too large, or the model is damaged")
        if self.conformal.least_support is not None:
            given = numbers["known_probs"], support, numbers["class_index"], self.classes
            numbers["label_set"] = self.conformal.label_sets(*given)
        if self.parents is not None:
            numbers["parent_choices"] = self.parents.choices(numbers["known_probs"].argmax(1), parent_index[:, 0])
        return Prediction.of(numbers | {"novelty_scores": scores.cpu()}, self.classes)

    def predict_features(self, features: Tensor) -> Prediction:
        """For callers that have the `neck_inputs` already."""
        with isolated(self.encoder.device), torch.no_grad():
            return self.decide(in_batches(self.marginals, features, self.batch_size))

    @property
    def batch_size(self) -> int:
        parts: Any = filter(None, (self.neck, self.class_head, self.set_head, self.parents))
        return batch_size_for(self.encoder.device, max(part.floats_per_image for part in parts))

    @property
    def networks(self) -> nn.ModuleDict:
        """Every part that holds tensors, under its name in the model file."""
        return nn.ModuleDict({name: part for name, part in vars(self).items() if isinstance(part, nn.Module)})
