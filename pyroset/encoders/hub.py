"""Files of a pretrained network, from a local folder or the Hugging Face Hub."""

from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor


def fetch(model: str, file: str) -> Path:
    """`model` is a folder, or a name on the Hub. A file that was downloaded before is used with no request."""
    if Path(model).expanduser().is_dir():
        return Path(model, file).expanduser()
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(model, file)
    return Path(cached if isinstance(cached, str) else hf_hub_download(model, file))


def fetch_weights(model: str) -> dict[str, Tensor]:
    """A folder may hold them in several shards."""
    whole = fetch(model, "model.safetensors")
    files = sorted(whole.parent.glob("model-*-of-*.safetensors")) if not whole.exists() else []
    return {name: tensor for file in files or [whole] for name, tensor in load_file(file).items()}
