"""The fitted model as the rest of the package uses it. `OpenSetClassifier` is its public face."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pyroset.base.batches import Concatenation, map_tensors
from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.base.torch_state import isolated
from pyroset.data.names import UNKNOWN, counted, listed
from pyroset.data.samples import Samples
from pyroset.data.scale import InputScale
from pyroset.data.splits import class_indices
from pyroset.encoders.base import Encoder
from pyroset.model import calibration
from pyroset.model.network import Network, Outputs
from pyroset.model.patch_bank import HeatScale
from pyroset.model.seen import Seen, require_enough_new, warn_of_seen
from pyroset.predictive import conformal
from pyroset.predictive.decision import VERDICTS, decide, is_rejected, verdict_index
from pyroset.predictive.label_sets import LabelCalibration, with_sets
from pyroset.predictive.prediction import Prediction, as_prediction

_ENCODER_BATCHES_PER_READ = 8


class Inspection(NamedTuple):
    outputs: Outputs
    distances: Tensor
    """[N, h, w] From the patch bank, smoothed. h is 0 without one."""
    descriptions: Tensor


@dataclass(frozen=True, eq=False)
class FittedModel:
    """No method changes it, so several threads may predict with one. A `reject_rate` of None is the argmax rule."""

    network: Network
    classes: list[str]
    calibration_scores: Tensor
    """[n] The unknown scores of the calibration images, float64, in rising order."""
    reject_rate: float | None
    input_scale: InputScale
    provenance: dict[str, Any]
    """Settings, library versions, data hashes, the calibration and the forecast. Prediction reads none of it."""
    heat_scale: HeatScale | None = None
    """With a patch bank."""
    label_calibration: LabelCalibration | None = None
    """None in format 1, and after calibrating on images with no labels."""
    seen: Seen = field(default_factory=Seen)
    bfloat16: bool = False
    """Whether `predict` runs the encoder in it. This is the caller's choice, and is not saved."""

    @property
    def encoder(self) -> Encoder:
        return self.network.encoder

    @property
    def threshold(self) -> float | None:
        """The unknown score above which an image is rejected at the model's own rate."""
        return None if self.reject_rate is None else conformal.threshold(self.calibration_scores, self.reject_rate)

    @property
    def calibration(self) -> dict[str, Any]:
        """As `calibration.describe` gives it. A model of format 1 has none saved."""
        exact = {"method": calibration.EXACT, "images": len(self.calibration_scores), "classes": {}}
        return self.provenance.get("calibration", exact)

    def known_among(self, images: Samples) -> Samples:
        """Those that are readable and distinct, and either have no label or that of a known class."""
        if len(others := images[~np.isin(images.labels, ["", *self.classes])]):
            names = listed(sorted(set(others.labels.tolist())))
            warn(f"left out {counted(len(others), 'image')} whose label is not one of the model's classes: {names}")
        return images[np.isin(images.labels, ["", *self.classes])].with_scale(self.input_scale).identified().distinct()

    def calibrated_on(self, images: Samples, reject_rate: float | None) -> Self:
        """On those of the known `images` that it was not fitted on. With no `reject_rate`, at `_kept_rate`."""
        if not (n_given := len(images)):
            raise PyrosetError("there is no image of a known class to calibrate on")
        if reject_rate is not None:
            conformal.check_rate(reject_rate, n_given)
        images, (outputs, distances, _) = self.inspect_new(images, self.seen.trained)
        warn_of_seen(n_given - len(images))
        rate = calibration.choose_rate(reject_rate, len(images), self._kept_rate(len(images)))
        prediction, heat_scale = self.decide(outputs, None), self.heat_scale and HeatScale.of(distances)
        scores = torch.from_numpy(prediction.unknown_score)
        calibration.check_familiarity(prediction.p_value, knows_its_images=len(self.seen.trained) > 0)
        calibration.warn_of_strays(scores, images, rate)
        described = calibration.describe(scores, images, self.classes, rate, calibration.EXACT)
        # The earlier label sets were for other images, and would not cover these.
        provenance, labels = self.provenance | {"calibration": described}, None
        names = images.labelled(self.classes[0]).labels if len(self.classes) == 1 else images.labels
        if (names != "").all():
            truth = torch.from_numpy(class_indices(names, self.classes))
            labels = LabelCalibration.held_out(scores, torch.from_numpy(prediction.known_probs), truth)
        return replace(
            self,
            calibration_scores=scores.sort().values,
            reject_rate=rate,
            provenance=provenance,
            heat_scale=heat_scale,
            label_calibration=labels,
            seen=self.seen._replace(calibrated=np.unique(images.digests)),
        )

    def _kept_rate(self, n_images: int) -> float | None:
        """The model's own. One that nobody chose rises, if it would rest on too few of these images."""
        rate, chosen = self.reject_rate, self.provenance["settings"]["reject_rate"]
        is_default = chosen is None and rate == conformal.default_rate(len(self.calibration_scores))
        return max(rate, conformal.steady_rate(n_images)) if rate and is_default else rate

    def resolve_rate(self, requested: float | None) -> float | None:
        """`requested` if the calibration images can honour it, or with none, the model's own rate."""
        if requested is None:
            return self.reject_rate
        conformal.check_rate(requested, len(self.calibration_scores))
        return float(requested)

    def least_support(self, coverage: float, reject_rate: float | None) -> float:
        """What a class needs to be in a label set. It refuses a coverage that the model cannot honour."""
        if self.label_calibration is None:
            raise PyrosetError("this model gives label sets only once it is calibrated on labelled images")
        return self.label_calibration.least_support(coverage, self.calibration_scores, reject_rate)

    def in_precision(self, precision: str) -> Self:
        if precision not in ("float32", "bfloat16"):
            raise PyrosetError(f"precision must be float32 or bfloat16; got {precision!r}")
        encoder = self.encoder
        if precision == "bfloat16" and not encoder.can_use_bfloat16:
            cause = (
                f"this {encoder.device.type} lacks it"
                if encoder.tolerates_bfloat16
                else "it is for pretrained encoders"
            )
            warn(f"float32 is used in place of bfloat16, since {cause}")
        return replace(self, bfloat16=precision == "bfloat16" and encoder.can_use_bfloat16)

    def predict(self, images: Samples, reject_rate: float | None, coverage: float | None = None) -> Prediction:
        """An unreadable image raises an error that names it."""
        return self._predict(images, reject_rate, coverage, skip_unreadable=False)[0]

    def predict_readable(
        self, images: Samples, reject_rate: float | None, coverage: float | None = None
    ) -> tuple[Prediction, dict[int, str]]:
        """For the readable images, and by position, why each other one is not."""
        return self._predict(images, reject_rate, coverage, skip_unreadable=True)

    def decide(self, outputs: Outputs, reject_rate: float | None) -> Prediction:
        class_head, set_head, _ = outputs.in_float64()
        prediction = as_prediction(decide(class_head, set_head, self.calibration_scores, reject_rate), self.classes)
        # Every output of both heads goes into these two. NaN compares false with any threshold, and would pass.
        if not np.isfinite([prediction.entropy, prediction.mutual_information]).all():
            raise PyrosetError("the model's output is not finite: the input is far too large, or the model is damaged")
        return prediction

    def decide_again(self, earlier: Prediction) -> Prediction:
        """What these heads said under another threshold, under this one. A changed label's `mc_error` is not known."""
        p_value = conformal.p_values(self.calibration_scores, torch.from_numpy(earlier.unknown_score))
        p_unknown = torch.from_numpy(earlier.probs[:, -1])
        top_prob, top_class = torch.from_numpy(earlier.known_probs).max(1)
        rejected = is_rejected(p_value, p_unknown, top_prob, self.reject_rate)
        class_index = torch.where(rejected, -1, top_class).numpy()
        return replace(
            earlier,
            label=np.array([*self.classes, UNKNOWN])[class_index],
            class_index=class_index,
            p_value=p_value.numpy(),
            mc_error=np.where(class_index == earlier.class_index, earlier.mc_error, np.nan),
            verdict=np.array(VERDICTS)[verdict_index(rejected, p_unknown, top_prob).numpy()],
        )

    def inspect(self, images: Samples, describe: Callable[[Tensor], Tensor] = lambda x: x[:, :0]) -> Inspection:
        """Some images, in one pass. `describe` takes their features."""
        network, encoder, found = self.network, self.encoder, Concatenation[Inspection](len(images))
        with isolated(encoder.device), torch.inference_mode():
            images = images.with_scale(self.input_scale)
            for batch in images.read_ahead(encoder.frame, self._images_per_read, "predicting"):
                values = encoder.on_device(batch.whole())
                if network.patch_bank is None:
                    features, distances = encoder.encode(values), torch.empty(len(values), 0, 0)
                else:
                    features, distances = network.encode_with_distances(values)
                described = describe(features)
                found.append(Inspection(network.outputs(features), distances.cpu(), described.cpu()), len(values))
            return found.joined()

    def inspect_new(self, images: Samples, seen: np.ndarray) -> tuple[Samples, Inspection]:
        """The identified images that are neither among the digests `seen`, nor near-copies of training images."""
        require_enough_new(len(new := images.without(seen)), len(images))
        found = self.inspect(new, self.network.neck.is_near_copy)
        require_enough_new(int((is_new := ~found.descriptions).sum()), len(images))
        return new[is_new.numpy()], map_tensors(lambda x: x[is_new.to(x.device)], found)

    @property
    def _images_per_read(self) -> int:
        return min(self.network.batch_size, _ENCODER_BATCHES_PER_READ * self.encoder.batch_size)

    def _predict(
        self, images: Samples, reject_rate: float | None, coverage: float | None, *, skip_unreadable: bool
    ) -> tuple[Prediction, dict[int, str]]:
        least_support = None if coverage is None else self.least_support(coverage, reject_rate)
        asks_neck = coverage is not None and self.label_calibration and not self.label_calibration.is_of_class_head
        images, support = images.with_scale(self.input_scale), Concatenation[Tensor](len(images))
        encoder, outputs, errors = self.encoder, Concatenation[Outputs](len(images)), dict[int, str]()
        with isolated(encoder.device), torch.inference_mode():
            for batch in images.read_ahead(encoder.frame, self._images_per_read, "predicting"):
                values = batch.values if skip_unreadable else batch.whole()
                errors |= {batch.start + position: cause for position, cause in batch.errors.items()}
                if len(values):
                    features = self.network.encode(encoder.on_device(values), bfloat16=self.bfloat16)
                    outputs.append(self.network.outputs(features), len(values))
                    if asks_neck:
                        support.append(self.network.neck.class_support(features).cpu(), len(values))
            prediction = self.decide(outputs.joined() if len(outputs) else self._no_outputs(), reject_rate)
            if least_support is not None:
                prediction = with_sets(prediction, self.classes, support.joined() if support else None, least_support)
            return prediction, errors

    def _no_outputs(self) -> Outputs:
        """With the right widths, for no images."""
        return map_tensors(lambda x: x[:0], self.network(self.network.neck.typical_input()))
