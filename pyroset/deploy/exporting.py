"""Exporting a model to ONNX. The file is kept only if ONNX Runtime answers as the model does."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from PIL import Image

from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.files import atomic_file
from pyroset.base.messages import note
from pyroset.data.rows import Array
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.deploy import onnx_graph
from pyroset.deploy.int8 import quantise_encoder
from pyroset.model.calibrating import known_among
from pyroset.model.model import Model

TOLERANCE, MIN_UNCHANGED = 1e-4, 0.99
_LOOSE_TOLERANCE = 1e-2  # of log odds and heat, which have no upper bound
_MAX_CHECKED, _MIN_FOR_INT8, _BATCH_SIZE = 24, 30, 16
Outputs = dict[str, np.ndarray]


class Checked(NamedTuple):
    n_inputs: int
    largest_difference: float
    """Of a probability, in float32."""
    n_int8_images: int = 0
    unchanged: float = 1.0
    """The share of those whose label int8 left as it was."""


class Session:
    def __init__(self, graph: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
        try:
            self._session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # its exceptions share no other base
            raise PyrosetError(f"ONNX Runtime cannot run this model: {first_line(error)}") from None

    def __call__(self, values: np.ndarray) -> Outputs:
        (given,), names = self._session.get_inputs(), [x.name for x in self._session.get_outputs()]
        try:
            return dict(zip(names, self._session.run(None, {given.name: values}), strict=True))
        except Exception as error:
            raise PyrosetError(f"ONNX Runtime fails on a batch of {len(values)}: {first_line(error)}") from None


def export(model: Model, path: Path, images: Samples, *, int8: bool = False, others: Samples = NO_SAMPLES) -> Checked:
    """With `int8`, `images` are known ones that the model was not trained on. `others` only check its decisions."""
    images = model.samples(images)
    if int8:
        require_int8_possible(model)
        images = known_among(model, images).without(model.seen.trained)
        if len(images) < _MIN_FOR_INT8:
            raise PyrosetError(
                f"int8 sets its threshold on at least {_MIN_FOR_INT8} known images that the model was not trained on; "
                f"there are {len(images)}"
            )
    note("tracing the model")
    graph, values = onnx_graph.to_onnx(model), _inputs_to_check(model, images)
    checked = Checked(len(values), _check(Session(graph), model, values))
    if int8:
        quantise_encoder(graph)
        tested = Samples.join([images, model.samples(others)])
        checked = checked._replace(n_int8_images=len(tested), unchanged=_recalibrate(graph, model, tested, len(images)))
    with atomic_file(path) as scratch:
        scratch.write_bytes(graph.SerializeToString())
    return checked


def require_int8_possible(model: Model) -> None:
    if not model.encoder.is_expensive:
        raise PyrosetError(f"int8 is for pretrained encoders, and this model's is {model.encoder.name!r}")
    if model.conformal.lacks_threshold:
        raise PyrosetError("int8 moves the threshold, and this model has none; calibrate it first")
    if model.conformal.class_scores is not None:
        raise PyrosetError("int8 cannot keep a reject rate for each class; export without int8")


def _inputs_to_check(model: Model, images: Samples) -> np.ndarray:
    """As the graph takes them: some of `images`, and made-up ones."""
    random, frame, scale = np.random.default_rng(0), model.encoder.frame, model.input_scale
    images = images[:: 1 + max(0, len(images) - 1) // model.encoder.images_within(_MAX_CHECKED, least=2)]
    if frame is not None:
        grids = (random.integers(0, 256, (side, side, 3), np.uint8) for side in (1, 2, 3, 5, 9, 30))
        return np.concatenate([images.read(frame), [frame.fit(Image.fromarray(x)) for x in grids]])
    mean, spread = (x.cpu().numpy() for x in (model.neck.scaler.mean, model.neck.scaler.scale))
    noise = random.normal(size=(_MAX_CHECKED, len(mean))) * np.linspace(0, 2, _MAX_CHECKED)[:, None]
    features = np.concatenate([images.read(None).reshape(-1, len(mean)), mean + spread * noise], dtype=np.float32)
    return features if scale.unit is None else np.array(scale.centre) + np.array(scale.unit) * features


def _check(session: Session, model: Model, values: np.ndarray) -> float:
    """The largest difference from `predict` in a probability, with the first input in a batch of its own."""
    source = Array(values, "inputs", framed_from=["an input"] * len(values) if model.encoder.frame else None)
    expected, _, distances, _ = model.inspect(Samples.of(source), locate=model.neck.reads_patch_score)
    size = model.encoder.images_within(len(values), least=2)
    found = _joined([session(x) for x in np.split(values, range(1, len(values), size))])
    difference = max(np.abs(found[name] - getattr(expected, name)).max() for name in ("probs", "known_probs"))
    if not difference <= TOLERANCE:
        raise PyrosetError(f"the ONNX file's probabilities differ from predict's by {difference:.2g}; it was not kept")
    unbounded = {"unknown_score": expected.unknown_score}
    if model.heat_scale and onnx_graph.HEAT_MAPS in found:
        unbounded[onnx_graph.HEAT_MAPS] = model.heat_scale(distances.numpy())
    for name, right in unbounded.items():
        if not np.allclose(found[name], right, _LOOSE_TOLERANCE, _LOOSE_TOLERANCE):
            raise PyrosetError(f"the ONNX file gives another {name} than the model does; it was not kept")
    if model.parents and (found["parent"] != expected.parent).sum() > 1:  # rounding may carry one across a threshold
        raise PyrosetError("the ONNX file gives another parent than the model does; it was not kept")
    if not model.conformal.asks_neck:
        _require_same_rule(model, found)
    elif np.abs(found["p_value"] - expected.p_value).max() > 2 / model.conformal.n_fewest:  # the file gives no support
        raise PyrosetError("the ONNX file gives another p_value than the model does; it was not kept")
    return float(difference)


def _require_same_rule(model: Model, found: Outputs) -> None:
    """Rounding may carry a score across the threshold, so the file's labels are judged by its own scores."""
    again = _decided_again(model, found)
    if not all(np.array_equal(found[name], again[name]) for name in ("class_index", "p_value")):
        raise PyrosetError("the ONNX file does not apply the model's threshold; it was not kept")


def _decided_again(model: Model, found: Outputs) -> Outputs:
    given = map(torch.from_numpy, (found["unknown_score"], found["probs"][:, -1], found["known_probs"]))
    return {name: values.numpy() for name, values in model.conformal.decide(*given).items()}


def _recalibrate(graph: onnx.ModelProto, model: Model, images: Samples, n_known: int) -> float:
    """On the first `n_known` of the `images`. It returns the share of all whose label is then as it was."""
    note(f"running {len(images):,} images in float32 and in int8")
    before, frame, session = model.inspect(images).prediction, model.encoder.frame, Session(graph)
    size = model.encoder.images_within(_BATCH_SIZE, least=2)
    after = _joined([session(batch.whole()) for batch in images.read_ahead(frame, size, "checking int8")])
    scores = moved(model.conformal.scores.numpy(), before.unknown_score[:n_known], after["unknown_score"][:n_known])
    onnx_graph.set_calibration_scores(graph, scores)

    model, session = replace(model, conformal=replace(model.conformal, scores=torch.from_numpy(scores))), Session(graph)
    alone = _joined([session(image.read(frame)) for image in images[:size].batches(1)])
    _require_same_rule(model, alone)
    if not np.abs(alone["probs"] - after["probs"][:size]).max() <= TOLERANCE:
        raise PyrosetError("in int8 an image's answer would depend on its batch; export without int8")
    if (unchanged := float((_decided_again(model, after)["class_index"] == before.class_index).mean())) < MIN_UNCHANGED:
        raise PyrosetError(
            f"int8 leaves only {unchanged:.1%} of {len(images):,} decisions as they were, and needs "
            f"{MIN_UNCHANGED:.0%}; export without int8"
        )
    return unchanged


def moved(calibration_scores: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Each moves as the same quantile of some known images' scores did.

    If those are the calibration images, these are simply their new scores. Cross-fitting has none to score again.
    """
    before, after = np.sort(before), np.sort(after)
    return np.sort(calibration_scores + np.interp(calibration_scores, before, after - before))


def _joined(parts: list[Outputs]) -> Outputs:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
