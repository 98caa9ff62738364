"""Files of a pretrained network, from a local folder or one commit of the Hugging Face Hub."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from safetensors.torch import load_file
from torch import Tensor

from pyroset.base.errors import PyrosetError, first_line
from pyroset.base.messages import note

# A name alone could give other weights tomorrow.
_PINNED = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
}


@dataclass(frozen=True)
class Repository:
    name: str
    revision: str | None = None
    """The hash of the commit. A folder has none."""

    @classmethod
    def of(cls, model: str) -> Self:
        """`model` is a folder, or NAME or NAME@REVISION on the Hub."""
        if Path(model).expanduser().is_dir():
            return cls(model)
        if model.startswith((".", "~")) or Path(model).is_absolute():
            raise PyrosetError(f"{model}: no such folder")
        name, _, revision = model.partition("@")
        config = cls(name, revision or _PINNED.get(name, "main")).fetch("config.json")
        return cls(name, config.parent.name)  # the cache has a folder for each commit

    def fetch(self, file: str) -> Path:
        """A file that was downloaded before is used with no request."""
        if self.revision is None:
            return Path(self.name, file).expanduser()
        from huggingface_hub import hf_hub_download

        announce_download(self.name, file, self.revision)
        return cached(self.name, file, self.revision) or Path(hf_hub_download(self.name, file, revision=self.revision))

    def weights(self) -> dict[str, Tensor]:
        """From one file, or else from the shards that an index lists."""
        from huggingface_hub.errors import EntryNotFoundError

        try:
            return load_file(self.fetch("model.safetensors"))
        except (FileNotFoundError, EntryNotFoundError) as error:
            try:
                shards = json.loads(self.fetch("model.safetensors.index.json").read_bytes())["weight_map"].values()
            except (FileNotFoundError, EntryNotFoundError):
                raise error from None
        return {name: tensor for file in set(shards) for name, tensor in load_file(self.fetch(file)).items()}


def cached(name: str, file: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    return Path(path) if isinstance(path := try_to_load_from_cache(name, file, revision=revision), str) else None


def announce_download(name: str, file: str, revision: str | None) -> None:
    """Of weights that the cache lacks. Any failure is left for the download itself to report."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    if file.endswith(".safetensors") and not cached(name, file, revision):
        with suppress(Exception):
            size = get_hf_file_metadata(hf_hub_url(name, file, revision=revision)).size
            note(f"downloading {name}, once: {math.ceil(size / 1e6):,} MB")


@contextmanager
def getting(what: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except PyrosetError:
        raise
    except Exception as error:  # the hub's client and transformers raise many unrelated types
        raise PyrosetError(f"cannot get {what} ({why_unavailable(error)}){advice}") from error


def why_unavailable(error: BaseException) -> str:
    """In one line. The first of the Hub's own gives only a status, and it calls a 403 or a 503 a lost connection."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):
        if not isinstance(error.__cause__, errors.HfHubHTTPError):
            return "it is not in the Hugging Face cache, and the Hub cannot be reached; connect, or copy a cache here"
        error = error.__cause__
    if isinstance(error, errors.GatedRepoError):
        return "it is gated; ask for access on its page of the Hub, and set HF_TOKEN"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "the Hub has no such model, or it is private; check the name, or set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the Hub has no such revision of it"
    if isinstance(error, errors.HfHubHTTPError):
        status, file = error.response.status_code, Path(str(error.response.url).partition("?")[0]).name
        return " ".join(f"the Hub answered {status} for {file}: {error.server_message or ''}".split()).rstrip(".:")
    return f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
