"""A model's whole decision as an ONNX graph, from pixels to a label."""

import copy
import io
import json
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from pyroset import __version__
from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.torch_state import seeded
from pyroset.data.names import UNKNOWN
from pyroset.deploy.batch import describe
from pyroset.model.model import Model
from pyroset.predictive.calibration import VERDICTS
from pyroset.predictive.decision import decide

OPSET, HEAT_MAPS, ENCODER_PREFIX = 20, "heat_maps", "encoder/"
_OUTPUTS = ["class_index", "probs", "known_probs", "unknown_score", "p_value", "entropy", "mutual_information"]
_OUTPUTS += ["mc_error", "verdict_index", "confidence"]
_MAX_BYTES = 2_000_000_000  # protobuf's limit is 2 GiB


class _WholeDecision(nn.Module):
    calibration_scores: Tensor

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model if model.encoder.device.type == "cpu" else copy.deepcopy(model)
        self.network = self.model.networks.cpu()
        self.register_buffer("calibration_scores", model.conformal.scores.clone())

    def forward(self, values: Tensor) -> tuple[Tensor, ...]:
        """`_OUTPUTS`, and any heat maps and parents."""
        model, scale, extras = self.model, self.model.input_scale, []
        if scale.unit is not None:
            values = ((values - values.new_tensor(scale.centre)) / values.new_tensor(scale.unit)).float()
        if model.neck.reads_patch_score and model.heat_scale:
            features, distances = model.locate(*model.encoder.with_patches_in_context(values))
            extras.append(model.heat_scale(distances))
        else:
            features = model.encoder(values)
        class_head, set_head, _, support, if_rejected = model.marginals(features)
        conformal = replace(model.conformal, scores=self.calibration_scores)
        found = decide(class_head.in_float64(), set_head.in_float64(), conformal, support.double())
        # `predict` raises an error for what is not finite, which a graph cannot. NaN would pass every threshold.
        is_finite = (features.sum(1).double() + found["entropy"] + found["mutual_information"]).isfinite()
        rejection = {"class_index": -1, "p_value": 0, "verdict_index": VERDICTS.index("unknown")}
        found |= {name: torch.where(is_finite, found[name], value) for name, value in rejection.items()}
        column = torch.where(found["class_index"] < 0, len(model.classes), found["class_index"])
        found["confidence"] = found["probs"].gather(1, column[:, None])[:, 0]
        if model.parents is not None:
            if_rejected = torch.where(is_finite, if_rejected[:, 0], -1)
            of_label = model.parents.of_classes[found["class_index"].clamp(min=0)]
            extras.append(torch.where(found["class_index"] < 0, if_rejected, of_label))
        return *(found[name] for name in _OUTPUTS), *extras


def to_onnx(model: Model) -> onnx.ModelProto:
    if (n_bytes := sum(x.nbytes for x in model.networks.state_dict().values())) > _MAX_BYTES:
        raise PyrosetError(f"one ONNX file holds 2 GB at most, and this model has {n_bytes / 1e9:.1f} GB")
    if any(isinstance(part, torch.jit.ScriptModule) for part in model.encoder.modules()):
        raise PyrosetError("torch cannot export TorchScript to ONNX; fit on the module that it was made from")
    frame, has_maps = model.encoder.frame, model.neck.reads_patch_score
    # `seeded` also lets only one thread trace at a time.
    with seeded(0), torch.no_grad(), _quiet_exporter(), _traceable_normalize():
        if frame is None:
            example = torch.zeros(2, model.encoder.width, dtype=torch.float64 if model.input_scale.unit else None)
        else:
            example = torch.zeros(2, *frame.shape, dtype=torch.uint8)
        try:
            program = torch.onnx.export(
                _WholeDecision(model),
                (example,),
                input_names=["features" if frame is None else "pixels"],
                output_names=[*_OUTPUTS, *[HEAT_MAPS][:has_maps], *["parent_index"][: bool(model.parents)]],
                dynamic_shapes=[{0: "N"}],
                opset_version=OPSET,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = first_line(error.__cause__ or error)
            raise PyrosetError(f"the {model.encoder.name} encoder's model cannot be written as ONNX: {cause}") from None
    assert program is not None
    graph = program.model_proto
    _drop_source_notes(graph)
    _keep_batch_axis(graph.graph)
    _add_words(graph, "label", "class_index", [*model.classes, UNKNOWN])  # Gather counts −1 from the end
    _add_words(graph, "verdict", "verdict_index", list(VERDICTS))
    if model.parents is not None:
        _add_words(graph, "parent", "parent_index", [*model.parents.names, ""])
    for output in [x for x in graph.graph.output if x.name in ("verdict_index", "parent_index")]:
        graph.graph.output.remove(output)
    graph.producer_name, graph.producer_version = "pyroset", __version__
    helper.set_model_props(graph, {key: json.dumps(value) for key, value in describe(model).items()})
    return graph


def set_calibration_scores(graph: onnx.ModelProto, scores: np.ndarray) -> None:
    """In place of as many others."""
    saved = next(x for x in graph.graph.initializer if x.name == "calibration_scores")
    saved.CopyFrom(numpy_helper.from_array(scores, saved.name))


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It logs, prints and warns of its own internals, which a user can do nothing about."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def _traceable_normalize() -> Iterator[None]:
    """torchvision's `Normalize` branches on a tensor, to look for a deviation of 0, and that cannot be traced."""

    def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
        mean, std = (torch.as_tensor(x, dtype=tensor.dtype, device=tensor.device) for x in (mean, std))
        mean, std = (x.view(-1, 1, 1) if x.dim() == 1 else x for x in (mean, std))
        return (tensor if inplace else tensor.clone()).sub_(mean).div_(std)

    module = sys.modules.get("torchvision.transforms._functional_tensor")
    with patch.object(module, "normalize", normalize) if hasattr(module, "normalize") else nullcontext():
        yield


def _keep_batch_axis(graph: onnx.GraphProto) -> None:
    """A bare `squeeze()` was traced on two images. On one, it would take the batch's axis too."""
    shapes = {x.name: x.type.tensor_type.shape.dim for x in graph.value_info}
    for node in graph.node:
        if node.op_type == "Squeeze" and len(node.input) == 1 and node.input[0] in shapes:
            if axes := [axis for axis, size in enumerate(shapes[node.input[0]]) if size.dim_value == 1]:
                graph.initializer.append(numpy_helper.from_array(np.array(axes, np.int64), f"{node.name}.axes"))
                node.input.append(f"{node.name}.axes")
            else:
                node.op_type = "Identity"


def _drop_source_notes(model: onnx.ModelProto) -> None:
    """The exporter notes a stack trace on each node, with this machine's paths. The encoder's nodes stay marked."""
    graph = model.graph
    for node in graph.node:
        if any(x.key == "namespace" and "network.encoder" in x.value for x in node.metadata_props):
            node.name = ENCODER_PREFIX + node.name
    for part in (graph, *graph.node, *graph.value_info, *graph.initializer, *graph.input, *graph.output):
        del part.metadata_props[:]


def _add_words(model: onnx.ModelProto, name: str, index: str, words: list[str]) -> None:
    """An output of strings, which torch has no tensor for."""
    encoded = np.array([word.encode(errors="backslashreplace") for word in words], object)
    model.graph.initializer.append(numpy_helper.from_array(encoded, f"{name}_words"))
    model.graph.node.append(helper.make_node("Gather", [f"{name}_words", index], [name], name))
    model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.STRING, ["N"]))
