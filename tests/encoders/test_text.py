"""The text network, against that of transformers."""

import json

import pytest
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer, models, pre_tokenizers

from pyroset import PyrosetError
from pyroset.encoders.catalogue import EncoderSettings, embed_descriptions, fetch_joined
from tests.encoders.tiny import SQUARE, save_siglip

VOCABULARY = {word: number for number, word in enumerate(["<unk>", "</s>", "granny", "smith", "apple"])}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    save_siglip(folder := tmp_path_factory.mktemp("siglip"))
    tokenizer = Tokenizer(models.WordLevel(VOCABULARY, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.enable_truncation(3)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "</s>"}))
    return folder


def embed(name, texts):
    return embed_descriptions(fetch_joined(name, SQUARE, None), EncoderSettings(name=name), texts, {})


def test_it_is_that_of_transformers_in_whichever_joined_network_has_one(folder, tiny_dinov2):
    import transformers

    view, vectors = embed(f"{tiny_dinov2}+hf:{folder}", ["Granny-Smith apple", "apple"])
    tokens = torch.tensor([[2, 3, 4] + [1] * 61, [4] + [1] * 63])
    expected = transformers.SiglipModel.from_pretrained(folder).text_model(tokens).pooler_output
    torch.testing.assert_close(vectors, F.normalize(expected), atol=1e-5, rtol=0)
    assert view == f"output of {folder.name}"


def test_a_text_is_never_cut_short(folder):
    with pytest.raises(PyrosetError, match="has 65 tokens, and the network reads 64"):
        embed(f"hf:{folder}", ["apple " * 64, "apple " * 65])


def test_networks_that_read_no_text_are_refused(tiny_dinov2, tiny_siglip, tmp_path):
    save_siglip(tmp_path, vision_alone=True)
    for name, cause in (
        (tiny_dinov2, "lacks one"),
        (f"hf:{tmp_path}", "lacks one"),
        (tiny_siglip, "cannot get the text"),
    ):
        with pytest.raises(PyrosetError, match=cause):
            embed(name, ["apple"])
