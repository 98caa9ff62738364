"""Building a saved encoder again, and making sure beforehand that this will give the same features."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from pyroset.base.errors import PyrosetError, first_line
from pyroset.data.pixels import Frame
from pyroset.encoders import own
from pyroset.encoders.base import Encoder, Identity
from pyroset.encoders.joined import Joined
from pyroset.encoders.pretrained import Blueprint, Pretrained
from pyroset.encoders.probing import is_alike, probe_pixels
from pyroset.encoders.tiled import Tiled
from pyroset.encoders.trainable import Autoencoder, Supervised

TRAINABLE: dict[str, type[Autoencoder | Supervised]] = {"autoencoder": Autoencoder, "supervised": Supervised}


def rebuild(
    spec: dict[str, Any],
    tensors: dict[str, Tensor],
    module: nn.Module | None = None,
    make_blueprint: Callable[..., Blueprint] = Blueprint,
) -> Encoder:
    """On the CPU, with no download. `module` is the architecture of an encoder that was the caller's own."""
    if (name := spec["name"]) == own.NAME:
        return own.Own.with_weights(module, spec, tensors)
    if module is not None:
        raise PyrosetError(f"this model holds its own encoder, {name}; load it without encoder=")

    def network(part: dict[str, Any]) -> Encoder:
        blueprint = make_blueprint(**part["blueprint"])
        return Pretrained(part["name"], Frame(**part["frame"]), blueprint, blueprint.build(), part.get("revision"))

    if name == "none":
        encoder: Encoder = Identity(spec["width"])
    elif name in TRAINABLE:
        encoder = TRAINABLE[name](Frame(**spec["frame"]))
    elif "parts" in spec:
        kind = partial(Tiled, frame=Frame(**spec["frame"])) if spec.get("is_tiled") else Joined
        encoder = kind(name, list(map(network, spec["parts"])), has_colour=spec["has_colour"])
    else:
        encoder = network(spec)
    encoder.float().load_state_dict(tensors)
    return encoder


def require_exact_twin(encoder: Encoder) -> None:
    """Refuse an encoder, still on the CPU, whose saved form would give other features or none."""
    assert encoder.overview is not None
    pixels = probe_pixels(encoder.overview)
    try:
        twin = rebuild(json.loads(json.dumps(encoder.spec())), encoder.state_dict())
        views = zip(*(x.split_views(x.encode(pixels)).values() for x in (twin, encoder)), strict=True)
        cause = None if all(is_alike(*pair) for pair in views) else "it gives other features"
    except Exception as error:  # timm's constructors raise many unrelated types
        cause = first_line(error)
    if cause:
        raise PyrosetError(
            f"the encoder {encoder.name} cannot be rebuilt exactly from a saved model ({cause}); choose another, "
            "or pass the network itself to pyroset.fit as encoder="
        )
