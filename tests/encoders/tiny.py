"""Tiny networks with random weights, saved as their libraries save pretrained ones."""

import json

import numpy as np
import torch
from safetensors.torch import save_file

from pyroset.base.devices import CPU
from pyroset.base.torch_state import seeded
from pyroset.data.dataset import clean, dataset
from pyroset.data.inputs import as_labels, as_samples
from pyroset.data.splits import divide
from pyroset.encoders.catalogue import ready_made_encoder, trained_encoder
from pyroset.encoders.framing import TypicalShape

SQUARE, WIDE = TypicalShape(90, 90, 1, 3, True), TypicalShape(90, 160, 16 / 9, 3, True)
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
QUICK = {"guide": "map", "draws": 2, "options": {"guide.min_steps": 40, "guide.learning_rate": 0.01}}


def splits_of(images, labels):
    return divide(clean(dataset(as_samples(images).labelled(as_labels(labels)))), 0, hold_out_test=False)


def make_encoder(settings, splits):
    ready_made = ready_made_encoder(settings, dataset(splits.train), 0, CPU)
    return (ready_made, []) if ready_made else trained_encoder(settings, splits, 0, CPU)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def normalised(pixels):
    return ((pixels / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)


def _shake(network):
    """Fresh weights are too tame to show a wrong activation, or a swapped tensor."""
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(0.4 * torch.randn_like(parameter) / max(16, parameter[0].numel()) ** 0.5)
    return network.eval()


def save_dinov2(folder, kind="dinov2", classifier=False, **changes):
    """The network of transformers."""
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 42, "patch_size": 7}
    family = transformers.AutoModelForImageClassification if classifier else transformers.AutoModel
    with seeded(0):
        network = _shake(family.from_config(transformers.AutoConfig.for_model(kind, **sizes | changes)))
    network.save_pretrained(folder)
    processor = {"crop_size": {"height": 28, "width": 28}, "image_mean": MEAN, "image_std": STD}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return network.base_model


def save_siglip(folder, *, vision_alone=False, **changes):
    """The image network of transformers."""
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 4, "num_attention_heads": 2}
    vision = sizes | {"image_size": 32, "patch_size": 8} | changes
    text = sizes | {"vocab_size": 10, "bos_token_id": 0, "eos_token_id": 1}
    with seeded(0):
        if vision_alone:
            network = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**vision))
        else:
            network = transformers.SiglipModel(transformers.SiglipConfig(vision_config=vision, text_config=text))
        _shake(network).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    return network if vision_alone else network.vision_model


def save_timm(folder, architecture, side=None, **arguments):
    """The network as timm loads it from `folder`."""
    import timm

    with seeded(0):
        network = _shake(timm.create_model(architecture, num_classes=0, **arguments))
    config = {key: network.pretrained_cfg[key] for key in ("input_size", "fixed_input_size", "interpolation")}
    config |= {"mean": MEAN, "std": STD, "num_classes": 0} | ({"input_size": [3, side, side]} if side else {})
    saved = {"architecture": architecture, "num_classes": 0, "model_args": arguments, "pretrained_cfg": config}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(saved))
    save_file(network.state_dict(), folder / "model.safetensors")
    return timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
