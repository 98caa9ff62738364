"""Pretrained encoders by name, and what `auto` stands for."""

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.encoders.base import Encoder
from pyroset.encoders.dinov2 import fetch_dinov2
from pyroset.encoders.framing import TypicalShape
from pyroset.encoders.hub import why_unavailable
from pyroset.encoders.timm_models import fetch_timm

DINOV2 = "hf:facebook/dinov2-small"
SOURCES = {"timm": fetch_timm, "hf": fetch_dinov2}  # by what comes before the colon
_SMALL_GREY = 64  # the longest side of a grey image that is not taken for a photo
_SMALL_COLOUR = 48  # and of a colour one that the autoencoder takes, if the options ask for it
_MIN_USEFUL_SIZE = 96


def fetch_pretrained(name: str, shape: TypicalShape, size: int | None) -> Encoder:
    source, _, model = name.partition(":")
    try:
        return SOURCES[source](name, model, shape, size)
    except PyrosetError:
        raise
    except Exception as error:  # the hub's client raises many unrelated types
        raise PyrosetError(
            f"cannot get the encoder {name} ({why_unavailable(error)}); "
            "--encoder autoencoder needs no download, but is far weaker on photos"
        ) from error


def fetch_automatically(shape: TypicalShape, size: int | None, *, is_training_set_up: bool) -> Encoder | None:
    """None if the autoencoder is to take these images. What can be downloaded never changes the choice."""
    longest_side = max(shape.height, shape.width)
    is_small = longest_side <= (_SMALL_COLOUR if shape.is_mostly_colour else _SMALL_GREY)
    is_size_tiny = size is not None and size < _MIN_USEFUL_SIZE
    if is_small and (not shape.is_mostly_colour or is_training_set_up or is_size_tiny):  # those options ask for it
        return None
    if is_size_tiny:
        warn(f"encoder.size={size} leaves a pretrained encoder too few pixels to work well; its own size is 224")
    return fetch_pretrained(DINOV2, shape, size)
