"""The default recipe, which needs no negatives. Its steps are those of docs/method.md."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np
import torch

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import progress
from pyroset.data.dataset import Dataset
from pyroset.data.groups import assign_folds
from pyroset.data.images import Images
from pyroset.data.splits import HoldOut, Splits, class_indices, default_hold_out
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.scaler import Scaler
from pyroset.guides.head import NetworkHead
from pyroset.guides.score_head import ScoreHead
from pyroset.model.novelty import NoveltyScores, view_and_kind
from pyroset.training.recipes.base import Calibration, HeadTask, Recipe, TrainingData
from pyroset.training.recipes.cross_fitting import CrossFitting, Rehearsal, Standardisation, raw_scores
from pyroset.training.recipes.embedder import Components
from pyroset.training.recipes.examples import COPY, ORIGINAL, SYNTHETIC, Examples, fit_synthesiser, make_examples
from pyroset.training.recipes.view_weights import MAX_IMAGES, choose_feature_weights

_N_FOLDS, _N_CHEAP_FOLDS, _CHEAP_UP_TO = 5, 10, 2000  # more folds are less cautious, which matters most on few images
_ENOUGH_TUNING, _MAX_REHEARSED, _MIN_REHEARSED_PER_CLASS = 200, 5000, 20
_MIN_CLASSES_TO_LEAVE_OUT = 3
_MAX_CLASS_HEAD, _MAX_CLASSES_ALL_DRAWN = 55_000, 200
_REDUNDANT_WIDTH = 256  # from here, half the features can be dropped
_LABELLED_SHARE, _MAX_REPEATS = 0.25, 5  # of the known examples: what the labelled negatives are repeated up to


@dataclass(frozen=True)
class Robust(Recipe):
    name = "robust"
    has_reject_rate = warns_of_strays = True

    base_rate: float = 0.1
    """The share of unknowns that `p_unknown` assumes."""
    cross_fit: bool | None = None
    """Whether out-of-fold scores may calibrate. With None, they do unless images are many."""
    near_copies: bool = True
    augmented_copies: bool = True
    synthetic_negatives: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.base_rate, Real) or not 0 < self.base_rate < 1:
            raise PyrosetError(f"base_rate must lie between 0 and 1; got {self.base_rate!r}")

    @property
    def finds_near_copies(self) -> bool:
        return self.near_copies

    @property
    def can_cross_fit(self) -> bool:
        return self.cross_fit is not False

    def without_cross_fitting(self) -> Self:
        return replace(self, cross_fit=False)

    def hold_out(self, data: Dataset, *, encoder_learns_labels: bool) -> HoldOut:
        if encoder_learns_labels:  # so no fold is new to it
            if self.cross_fit:
                raise PyrosetError(
                    "the supervised encoder learns from every fold, so recipe.cross_fit must not be true"
                )
            return HoldOut.TUNING_AND_CALIBRATION
        if self.cross_fit:
            return HoldOut.NOTHING
        usual = default_hold_out(data)
        return HoldOut.CALIBRATION if self.cross_fit is False and usual is HoldOut.GIVEN_VALIDATION else usual

    def _prepare(self, features: FeatureStore, scaler: Scaler, splits: Splits) -> TrainingData:
        encoder, n_classes = features.encoder, len(splits.classes)
        has_tuning = encoder.learns_labels or len(splits.tuning) >= _ENOUGH_TUNING
        known = splits.train if has_tuning else Images.join([splits.train, splits.tuning])
        images, random = Images.join([known, splits.negatives]), np.random.default_rng(torch.initial_seed())
        synthesiser = fit_synthesiser(encoder, scaler, known, splits.classes)
        targets = np.append(
            class_indices(known.labels, splits.classes), [synthesiser.negative_target] * len(splits.negatives)
        ).astype(int)
        switches = {"augment": self.augmented_copies, "synthesise": self.synthetic_negatives}
        examples = make_examples(features, scaler, synthesiser, images, targets, **switches)
        n_folds = _N_CHEAP_FOLDS if encoder.is_ready_made and len(known) <= _CHEAP_UP_TO else _N_FOLDS
        components = None if encoder.is_ready_made else Components.of(examples)
        fitting = CrossFitting(examples, synthesiser, targets, assign_folds(images, n_folds, random), components)

        neck, losses = fitting.fit_scores(examples, thorough=has_tuning)
        neck.score_names = names = list(neck.raw_scores(scaler.mean[None]))
        class_task = _class_task(neck, examples, splits.tuning if has_tuning else splits.tuning[:0], splits.classes)
        if has_tuning:
            rehearsals = [self._on_tuning_images(fitting, neck, splits)]
        else:
            rehearsals = _rehearse(fitting, [np.zeros(0)] * n_folds, names, examples, "cross-fitting")
        unseen = torch.cat([x.known for x in rehearsals])
        unseen = torch.where(unseen.isnan(), unseen.nanmedian(0).values.nan_to_num(), unseen)
        neck.score_centre, neck.score_scale = standardisation = Standardisation.of(unseen)

        if len(splits.calibration):
            calibration = Calibration.held_out(features, neck, splits)
        else:
            scored = known[np.concatenate([x.known_indices for x in rehearsals])]
            is_fair = ~np.isin(scored.digests, splits.picked)
            calibration = Calibration(
                standardisation(unseen)[torch.from_numpy(is_fair)], scored[is_fair], is_exact=False
            )
        if n_classes >= _MIN_CLASSES_TO_LEAVE_OUT and not encoder.learns_labels:
            left_out = np.array_split(random.permutation(n_classes), min(_N_FOLDS, n_classes))
            fitting = replace(fitting, folds=fitting.folds % _N_FOLDS)
            rehearsals = _rehearse(fitting, left_out, names, _rehearsed(fitting), "leaving classes out")
        rehearsals = [_standardised(x, standardisation) for x in rehearsals]

        set_task = set_head_task(rehearsals, names, self.base_rate)
        return TrainingData(
            features, neck, class_task, set_task, calibration, {"embedder": losses} if losses else {}, rehearsals
        )

    def _on_tuning_images(self, fitting: CrossFitting, neck: NoveltyScores, splits: Splits) -> Rehearsal:
        """The final scores never saw these, nor negatives made from them. They did see the labelled negatives."""
        features, tuning = fitting.examples.train_set.features, splits.tuning
        targets = class_indices(tuning.labels, splits.classes)
        made = make_examples(
            features, neck.scaler, fitting.synthesiser, tuning, targets, augment=False, synthesise=True
        )
        parts = (
            features.for_training(tuning),
            made[:0].features,
            made[made.kinds == SYNTHETIC].features,
            features.for_training(splits.negatives[: len(tuning)]),
        )
        known, left_out, synthetic, labelled = (raw_scores(neck, x, neck.score_names) for x in parts)
        return Rehearsal(known, left_out, synthetic, labelled, np.zeros(0, int))


def _rehearse(
    fitting: CrossFitting, left_out: list[np.ndarray], names: list[str], examples: Examples, title: str
) -> list[Rehearsal]:
    """A fold each, among those that hold known images: a few large groups fill only a few."""
    folds = np.unique(fitting.folds[fitting.targets < fitting.n_classes])
    folds = np.resize(folds, len(left_out)) if len(left_out[0]) else folds
    found = [
        fitting.rehearse(x, y, names, examples) for x, y in progress(list(zip(folds, left_out, strict=False)), title)
    ]
    if not (rehearsals := [x for x in found if x is not None]):
        raise PyrosetError(
            "no class has images in two groups, so none can be held out; add images, or give finer groups"
        )
    return rehearsals


def _rehearsed(fitting: CrossFitting) -> Examples:
    """The examples of a subsample of the images, which is enough for the few weights of the set head."""
    examples = fitting.examples
    count = max(_MAX_REHEARSED, _MIN_REHEARSED_PER_CLASS * fitting.n_classes)
    return examples[torch.isin(examples.sources, examples[examples.kinds == ORIGINAL].sample_by_target(count).sources)]


def _standardised(rehearsal: Rehearsal, overall: Standardisation) -> Rehearsal:
    """On its own known images, since fewer classes give other scores. A score that it lacks is neutral."""
    own = overall.adapted_to(rehearsal.known)
    return rehearsal.map(lambda scores: own(scores).nan_to_num())


def set_head_task(rehearsals: list[Rehearsal], score_names: list[str], base_rate: float) -> HeadTask:
    known, left_out, synthetic, labelled = (torch.cat([x[part] for x in rehearsals]) for part in range(4))  # type: ignore[misc]
    repeats = int(np.clip(_LABELLED_SHARE * len(known) // max(1, len(labelled)), 1, _MAX_REPEATS))
    inputs = torch.cat([known, left_out, synthetic, labelled.repeat(repeats, 1)])
    is_unknown = torch.arange(len(inputs), device=inputs.device) >= len(known)
    views = np.unique([view_and_kind(name)[0] for name in score_names], return_inverse=True)[1]
    example_rate = (len(inputs) - len(known) + 0.5) / (len(inputs) + 1)
    head = ScoreHead((len(score_names), 2), views=tuple(views.tolist()), base_rate=base_rate, example_rate=example_rate)
    return HeadTask(inputs, is_unknown.long(), head, lr_multiplier=20)


@torch.no_grad()
def _class_task(neck: NoveltyScores, examples: Examples, tuning: Images, classes: list[str]) -> HeadTask:
    """At most two examples an image, so that copies do not narrow the class head's posterior much."""
    known, features = examples[(examples.targets < len(classes)).cpu()], examples.train_set.features
    originals, encoder = known[known.kinds == ORIGINAL], features.encoder
    n_copies = min(len(originals), max(0, _MAX_CLASS_HEAD - len(originals)))
    if neck.embedder is None:
        sample = originals[torch.randperm(len(originals))[:MAX_IMAGES]]
        neck.feature_weights = choose_feature_weights(sample.scaled, sample.targets, list(encoder.views.values()))
    batches = [*originals.batches(), *known[known.kinds == COPY].sample_by_target(n_copies).batches()]
    inputs = torch.cat(
        [*(neck.class_inputs(x.features) for x in batches), neck.class_inputs(features.for_training(tuning))]
    )
    labels = torch.cat([*(x.targets for x in batches), encoder.on_device(class_indices(tuning.labels, classes))])
    is_redundant = neck.embedder is None and inputs.shape[1] >= _REDUNDANT_WIDTH
    head = NetworkHead(
        (inputs.shape[1], 128, len(classes)),
        input_dropout=0.5 if is_redundant else 0.0,
        shortlists=len(classes) > _MAX_CLASSES_ALL_DRAWN,
    )
    return HeadTask(inputs, labels, head)
