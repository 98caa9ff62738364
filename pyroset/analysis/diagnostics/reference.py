"""How far a model's own guide, and the usual ones, lie from NUTS under the model's own prior."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pyroset.analysis.diagnostics.section import Section, cell
from pyroset.analysis.fidelity import against_nuts
from pyroset.base.batches import in_batches
from pyroset.base.devices import batch_size_for
from pyroset.base.messages import note, warn
from pyroset.base.torch_state import seeded
from pyroset.data.samples import Samples
from pyroset.data.splits import summary
from pyroset.encoders.features import FeatureStore
from pyroset.guides import MAP, NUTS, FitInfo, Guide, Laplace, MeanField
from pyroset.guides.base import GUIDES
from pyroset.guides.chains import why_not_mixed
from pyroset.model.model import Model
from pyroset.training.checks import GUIDE_OF, HEAD_TITLES
from pyroset.training.fitting import head_seed, prepare_training_data
from pyroset.training.setting_up import SetUp, set_up
from pyroset.training.settings import Settings

NOISE_FACTOR, SMALL_DISTANCE = 2.0, 0.02
_LAST_LAYER_GUIDES = ("map", "laplace", "nuts")


def splits_as_in_fit(model: Model, data: Samples) -> Samples:
    settings, encoder = _settings(model), model.encoder
    samples = set_up(data, settings, encoder.device, hold_out_test=False, earlier=(encoder, model.input_scale)).samples
    if any(summary(samples).get(part) != model.provenance["data"].get(part) for part in ("train", "negatives")):
        warn(
            "these are not just the images that the model was fitted on, so the reference is the posterior given these"
        )
    return samples


def _settings(model: Model) -> Settings:
    """A guide that this process does not have, as a `PyroGuide`, leaves its prior and training to MAP."""
    saved = model.provenance["settings"]
    lacking = (key for key in GUIDE_OF.values() if saved[key]["name"] not in GUIDES)
    return Settings.from_json(saved | {key: MAP().but(**saved[key]).to_json() for key in lacking})


def measure(
    model: Model, facts: dict[str, dict[str, float]], samples: Samples, probes: list[Tensor]
) -> tuple[dict[str, Any], dict[str, FitInfo]]:
    """For each head with anything to infer, the numbers and NUTS's chains.

    `probes` are the features of known images, and then of unknown ones, which only the set head is judged on.
    """
    settings, device, numbers, infos = _settings(model), model.encoder.device, {}, {}
    with seeded(settings.seed, device):
        data = prepare_training_data(
            SetUp(samples, FeatureStore(model.encoder, model.neck.text_vectors)), settings.at_default_rate()
        )
        for name, features in (("class_head", probes[0]), ("set_head", torch.cat(probes))):
            if (task := data.tasks[name]).head.widths[-1] > 1:
                note(f"sampling the {HEAD_TITLES[name]} with NUTS")
                inputs = getattr(
                    in_batches(data.neck, features, batch_size_for(device, data.neck.floats_per_image)), name
                )
                own, precision = settings.guides[name], facts.get(name, {}).get("prior_precision")
                seed = head_seed(settings.seed, name)  # for the same trunk
                numbers[name], infos[name] = against_nuts(
                    _sampler_like(own), _guides(own), task, inputs, seed, precision
                )
    return numbers, infos


def _sampler_like(guide: Guide) -> NUTS:
    """NUTS with the guide's prior and training, and with its subsample if it has one."""
    if isinstance(guide, NUTS):
        return guide
    return replace(guide.as_guide_of(NUTS), max_points=getattr(guide, "max_points", None) or NUTS.max_points)


def _guides(own: Guide) -> dict[str, Guide]:
    kinds = (kind for kind in (MAP, Laplace, MeanField) if own.has_normal_prior or not kind.needs_normal_prior)
    return {kind.name: own.as_guide_of(kind) for kind in kinds} | ({} if isinstance(own, NUTS) else {own.name: own})


def describe(numbers: dict[str, dict[str, Any]], heads: dict[str, dict[str, Any]]) -> Section:
    section = Section()
    for name, x in numbers.items():
        title, own, noise = HEAD_TITLES[name], heads[name]["guide"], x["noise"]["mean"]
        rows = [
            [
                guide,
                f"{d['mean']:.4f}",
                f"{d['max']:.4f}",
                f"{d['labels_differ']:.1%}",
                f"{d['entropy_excess']:+.3f}",
                cell(d.get("spread_ratio"), ".2f"),
            ]
            for guide, d in [*x["guides"].items(), ("NUTS, between chains", x["noise"])]
        ]
        header = ["Last layer", "mean", "worst", "labels differ", "entropy excess", "spread"]
        section.table(f"The {title}: total variation from NUTS on {x['probes']:,} test images", header, rows)
        if x["points"] < x["available_points"]:
            section.note(
                f"The {title}'s reference uses a subsample, {x['points']:,} of {x['available_points']:,} training "
                "examples, for NUTS and for all that is compared with it."
            )
        if why_not_mixed(x["chains"]["rhat"]) or x["chains"]["divergences"]:
            section.warning(
                f"The {title}'s NUTS reference is itself in doubt: its chains diverged or have not mixed.",
                f"Read its distances as rough, or fit with --guide nuts and raise {GUIDE_OF[name]}.warmup and samples.",
            )
        for guide, cause in x.get("failures", {}).items():
            section.note(f"{guide} could not be fitted to the {title}'s reference: {cause}.")
        limit = max(NOISE_FACTOR * noise, SMALL_DISTANCE)
        distances = ", ".join(f"{guide} {d['mean']:.4f}" for guide, d in x["guides"].items())
        text = f"On the {title}, the guides lie this far from NUTS: {distances}; NUTS's own noise is {noise:.4f}."
        if own not in _LAST_LAYER_GUIDES:
            section.note(text)
        elif own in x["guides"] and x["guides"][own]["mean"] > limit:
            section.warning(
                f"{text} This run's guide, {own}, is clearly off.",
                f"If the probabilities matter, fit with --{GUIDE_OF[name].replace('_', '-')} nuts.",
            )
        else:
            section.ok(text)
    if others := sorted({guide for name in numbers if (guide := heads[name]["guide"]) not in _LAST_LAYER_GUIDES}):
        section.note(
            "The distances are of guides fitted anew to the last layer alone, at temperature 1. They are no verdict "
            f"on this run's {' and '.join(others)}, which may span the whole network, or be tempered.",
            "Judge that on held-out scores, with `pyroset compare`.",
        )
    return section
