"""SigLIP's text network, which puts a description where its images' features lie. Only a fit ever needs it."""

import json
import re
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyroset.base.batches import in_batches
from pyroset.base.errors import PyrosetError
from pyroset.encoders.hf_models import SIGLIP_DEFAULTS, block_arguments, with_timm_keys
from pyroset.encoders.hub import Repository

_PREFIX, _BATCH_SIZE = "text_model.", 64


def embed_texts(repository: Repository, texts: list[str]) -> Tensor:
    """[N, D] Unit vectors."""
    from timm.layers import get_act_layer
    from timm.models.vision_transformer import Block

    weights = repository.weights().items()
    tensors = with_timm_keys({key.removeprefix(_PREFIX): x for key, x in weights if key.startswith(_PREFIX)})
    if not tensors:
        raise PyrosetError(f"descriptions need a text network, and {repository.name} lacks one")
    config = SIGLIP_DEFAULTS | json.loads(repository.fetch("config.json").read_bytes())["text_config"]
    tokens, width = _tokens(repository, texts, len(tensors["pos_embed"])), config["hidden_size"]
    norm = partial(nn.LayerNorm, eps=config["layer_norm_eps"])
    with torch.device("meta"):
        arguments = block_arguments(config, tensors)
        arguments["act_layer"] = get_act_layer(arguments["act_layer"])
        block = partial(Block, width, qkv_bias=True, norm_layer=norm, **arguments)
        network = nn.Sequential()
        network.blocks = nn.Sequential(*(block() for _ in range(config["num_hidden_layers"])))
        network.final_norm = norm(width)
    network.load_state_dict({key: tensors[key] for key in network.state_dict()}, assign=True)

    def embed(batch: Tensor) -> Tensor:
        last = network(tensors["token_embedding.weight"][batch] + tensors["pos_embed"])[:, -1]
        return F.normalize(F.linear(last, tensors["attn_pool.weight"], tensors["attn_pool.bias"]))

    with torch.no_grad():
        return in_batches(embed, tokens, _BATCH_SIZE)


def _tokens(repository: Repository, texts: list[str], length: int) -> Tensor:
    """[N, length], padded as in training. The tokenizer would drop a hyphen, and so join two words."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(repository.fetch("tokenizer.json")))
    padding = tokenizer.token_to_id(json.loads(repository.fetch("tokenizer_config.json").read_bytes())["pad_token"])
    tokenizer.no_truncation()
    tokenizer.no_padding()
    rows = [tokenizer.encode(re.sub(r"[-_/]", " ", text.lower())).ids for text in texts]
    for text, row in zip(texts, rows, strict=True):
        if len(row) > length:
            raise PyrosetError(
                f"the description {text[:40] + '…'!r} has {len(row):,} tokens, and the network reads {length}; "
                "shorten it, or split it into several"
            )
    return torch.tensor([row + [padding] * (length - len(row)) for row in rows])
