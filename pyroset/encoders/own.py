"""The caller's own `torch.nn.Module` as an encoder. Its weights are saved, and never its code."""

import copy
import inspect
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from pyroset.base.errors import PyrosetError, first_line
from pyroset.data.pixels import Frame
from pyroset.encoders.base import Encoded, Encoder, as_float
from pyroset.encoders.framing import TypicalShape
from pyroset.encoders.probing import is_alike, measure, patch_size, probe_pixels

NAME = "module"
_PHOTO_SIDE, _MAX_OWN_SIDE = 224, 512


class Own(Encoder):
    """The module maps images [N, C, H, W] in 0..1 to a tensor, or to a dictionary or list with one for each view.

    A feature map gives its mean over places, and tokens [N, T, D] their mean. The first map gives the patches.
    """

    is_expensive = True

    probe_features: Tensor
    """Its features of `probe_pixels`, which tell at loading whether the code is the same."""

    def __init__(self, module: nn.Module, frame: Frame) -> None:
        """`module` is taken over, and must be on the CPU."""
        super().__init__(NAME, frame)
        self.network = module
        outputs, self.floats_per_image = measure(module, self._outputs, frame)
        self.views = {name: _as_view(x).shape[1] for name, x in outputs.items()}
        self._has_map = any(x.dim() == 4 for x in outputs.values())
        self.register_buffer("probe_features", self.encode(probe_pixels(frame)))

    @classmethod
    def for_data(cls, module: nn.Module, shape: TypicalShape, size: int | None) -> Self:
        """In the first frame that the module takes: the images' own shape, with other channels, and then square."""
        module, causes = _frozen_copy(module), []
        step = patch_size(module) or 1
        own = shape.shrunk_frame(_MAX_OWN_SIDE, step)
        if size or max(shape.height, shape.width) > _MAX_OWN_SIDE:
            own = shape.frame_like_square(size or _PHOTO_SIDE, step)
        square = Frame(size or _PHOTO_SIDE, size or _PHOTO_SIDE, 3)
        frames = [
            replace(x, channels=channels)
            for x in (own, square)
            for channels in ((1, 3) if shape.channels == 1 else (3, 1))
        ]
        for frame in frames:
            try:
                return cls(module, frame).checked()
            except PyrosetError:
                raise
            except Exception as error:  # the caller's code may raise anything
                causes.append(f"[N, {frame.channels}, {frame.height}, {frame.width}] ({first_line(error)})")
        raise PyrosetError(
            f"a copy of the encoder module fails on images {causes[0]}; if it needs one size, set encoder.size or "
            "resize inside it, and if it has hooks, let its forward return the features instead"
        )

    @classmethod
    def with_weights(cls, module: nn.Module | None, spec: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        """A saved encoder, from the caller's module of the same architecture."""
        if module is None:
            raise PyrosetError(
                f"this model was fitted on your own {spec['class']} module, whose code is not in the file; "
                "open it in Python, with pyroset.load(path, encoder=module)"
            )
        module = _frozen_copy(module)
        try:
            encoder = cls(module, Frame(**spec["frame"]))
            encoder.load_state_dict(tensors)
            is_same = is_alike(encoder.encode(probe_pixels(Frame(**spec["frame"]))), encoder.probe_features)
        except Exception as error:
            cause = " ".join(str(error).split()).removeprefix("Error(s) in loading state_dict for Own: ")[:200]
            raise PyrosetError(f"the encoder module is not the {spec['class']} that was fitted: {cause}") from None
        if not is_same:
            raise PyrosetError(
                f"the encoder module takes the saved weights, but computes other features than the {spec['class']} "
                "that was fitted; give the same code, with the same settings"
            )
        return encoder

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.cat([_as_view(x) for x in self._outputs(pixels).values()], 1)

    def with_patches(self, pixels: Tensor) -> Encoded:
        if not self._has_map:
            return super().with_patches(pixels)
        outputs = list(self._outputs(pixels).values())
        first_map = next(x for x in outputs if x.dim() == 4)
        return Encoded(torch.cat([_as_view(x) for x in outputs], 1), first_map.float().permute(0, 2, 3, 1))

    def spec(self) -> dict[str, Any]:
        return super().spec() | {"class": type(self.network).__name__}

    def _outputs(self, pixels: Tensor) -> dict[str, Tensor]:
        result = self.network(as_float(pixels).contiguous())  # a module may well call `view`
        if isinstance(result, list | tuple):  # as timm gives its stages, the earliest first
            result = {f"output {index}": result[index] for index in reversed(range(len(result)))}
        outputs = dict(result) if isinstance(result, Mapping) and result else {"features": result}
        return {str(name): _as_batch(output, pixels) for name, output in outputs.items()}

    def checked(self) -> Self:
        """Refuses a module whose model would not give an image one answer, or could not be saved."""
        assert self.frame is not None
        if not self.probe_features.isfinite().all():
            raise PyrosetError("the encoder module gives features that are not finite")
        probe = probe_pixels(self.frame)
        if not is_alike(torch.cat([self.encode(image) for image in probe.split(1)]), self.probe_features):
            raise PyrosetError(
                "the encoder module gives an image other features in another batch, even in eval mode; "
                "remove its randomness and any statistics of the batch"
            )
        if odd := [name for name, value in self.network.state_dict().items() if not isinstance(value, Tensor)]:
            raise PyrosetError(f"the encoder module's state {odd[0]!r} is not a tensor, so it cannot be saved")
        return self


def _as_batch(output: object, pixels: Tensor) -> Tensor:
    """[N, D], [N, T, D] or [N, C, h, w]. A map's places are the two axes whose shape is more like the picture's."""
    if isinstance(output, Tensor) and output.dim() == 1 and pixels.shape[0] == 1:  # after a squeeze
        output = output[None]
    if not isinstance(output, Tensor) or not 2 <= output.dim() <= 4 or output.shape[0] != pixels.shape[0]:
        got = f"shape {list(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise PyrosetError(
            f"the encoder module must return features [N, D], or several; for N = {len(pixels)} it gave {got}"
        )

    def mismatch(height: int, width: int) -> float:
        return abs(math.log(height * pixels.shape[2] / (width * pixels.shape[1])))

    is_channels_last = output.dim() == 4 and mismatch(*output.shape[1:3]) + 1 < mismatch(*output.shape[2:])
    return output.permute(0, 3, 1, 2) if is_channels_last else output


def _as_view(output: Tensor) -> Tensor:
    if output.dim() == 2:
        return output.float()
    return output.float().mean((2, 3) if output.dim() == 4 else 1)


def _frozen_copy(module: nn.Module) -> nn.Module:
    """The caller's module keeps its mode, device and dtype, and training it later changes no model."""
    if not isinstance(module, nn.Module):
        raise PyrosetError(f"encoder must be a torch.nn.Module; got {type(module).__name__}")
    if any(inspect.isfunction(vars(part).get("forward")) for part in module.modules()):
        raise PyrosetError(
            "the encoder module's forward was replaced by a function, which would go on using the original's weights "
            "and not the saved ones; write a subclass instead"
        )
    try:
        with torch.no_grad():  # or TorchScript's copies of the weights would be results of the originals
            return copy.deepcopy(module).cpu().float().eval()
    except Exception as error:
        raise PyrosetError(f"the encoder module cannot be copied: {first_line(error)}") from None
