"""Files of a pretrained network, from a local folder or the Hugging Face Hub."""

import json
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from pyroset.base.errors import PyrosetError


def fetch(model: str, file: str) -> Path:
    """`model` is a folder, or a name on the Hub. A file that was downloaded before is used with no request."""
    if Path(model).expanduser().is_dir():
        return Path(model, file).expanduser()
    if model.startswith((".", "~")) or Path(model).is_absolute():
        raise PyrosetError(f"{model}: no such folder")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(model, file)
    return Path(cached if isinstance(cached, str) else hf_hub_download(model, file))


def fetch_weights(model: str) -> dict[str, Tensor]:
    """From one file, or else from the shards that an index lists."""
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return load_file(fetch(model, "model.safetensors"))
    except (FileNotFoundError, EntryNotFoundError) as error:
        try:
            shards = json.loads(fetch(model, "model.safetensors.index.json").read_bytes())["weight_map"].values()
        except (FileNotFoundError, EntryNotFoundError):
            raise error from None
    return {name: tensor for file in set(shards) for name, tensor in load_file(fetch(model, file)).items()}
