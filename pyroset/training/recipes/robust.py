"""The default recipe, which needs no negatives. Its steps are those of docs/method.md."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from pyroset.base.errors import PyrosetError, require_share
from pyroset.base.messages import progress
from pyroset.data.dataset import MIN_IMAGES
from pyroset.data.groups import assign_folds
from pyroset.data.samples import NO_SAMPLES, Samples
from pyroset.data.splits import HoldOut, class_indices, count_calibrating, default_hold_out
from pyroset.encoders.base import Encoder
from pyroset.encoders.features import FeatureStore
from pyroset.encoders.scaler import Scaler
from pyroset.guides import MAP
from pyroset.model.allowances import Allowances
from pyroset.model.described import Described
from pyroset.model.neck import Neck
from pyroset.model.scores.standardisation import Standardisation
from pyroset.model.view_weights import MAX_IMAGES, choose_shares
from pyroset.training.recipes.base import Recipe, TrainingData
from pyroset.training.recipes.cross_fitting import CrossFitting, Rehearsal, class_support, raw_scores
from pyroset.training.recipes.embedder import Components
from pyroset.training.recipes.examples import ORIGINAL, SYNTHETIC, Examples, fit_synthesiser, make_examples
from pyroset.training.recipes.head_tasks import class_head_task, set_head_mode, set_head_task, with_pool
from pyroset.training.recipes.patch_scores import FittedBank
from pyroset.training.recipes.pool import MAX_POOL, describe_lesson, learn_from_pool
from pyroset.training.recipes.small_classes import fit_allowances

_N_FOLDS = 5
_FOLDS_UP_TO = {200: 30, 2000: 10}  # by images, where a fold is cheap: more folds are less cautious
_ENOUGH_TUNING = 200
_MIN_CLASSES_TO_LEAVE_OUT = 3


@dataclass(frozen=True)
class Robust(Recipe):
    name = "robust"
    is_conformal = reads_descriptions = True
    ambiguous_below = 0.9

    base_rate: float = 0.1
    """The share of unknowns that `p_unknown` assumes."""
    cross_fit: bool | None = None
    """Whether out-of-fold scores may calibrate. With None, they do unless images are many."""
    near_copies: bool = True
    set_aside: bool = True
    """Whether the images that the audit is sure are wrong neither train nor calibrate."""
    augmented_copies: bool = True
    synthetic_negatives: bool = True
    patch_scores: bool | None = None
    """Whether the set head reads a patch score. With None, it does if there is one class."""

    def __post_init__(self) -> None:
        require_share("base_rate", self.base_rate, "0.1")

    @property
    def can_cross_fit(self) -> bool:
        return self.cross_fit is not False

    def without_cross_fitting(self) -> Self:
        return replace(self, cross_fit=False)

    def hold_out(self, data: Samples, *, encoder_learns_labels: bool) -> HoldOut:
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

    def looks_for_flaws(self, classes: list[str]) -> bool:
        return len(classes) == 1 if self.patch_scores is None else self.patch_scores

    def scores_patches(self, classes: list[str], encoder: Encoder) -> bool:
        if self.patch_scores and not encoder.sees_whole_picture:
            raise PyrosetError("recipe.patch_scores needs images, and an encoder that sees the whole of each")
        return super().scores_patches(classes, encoder)

    def _prepare(
        self,
        features: FeatureStore,
        scaler: Scaler,
        samples: Samples,
        patches: FittedBank | None,
        described: Described | None,
    ) -> TrainingData:
        encoder, classes, random = features.encoder, samples.classes, np.random.default_rng(torch.initial_seed())
        if not encoder.learns_labels and len(samples.part("tuning")) < _ENOUGH_TUNING:
            samples = samples.moved(samples.is_in("tuning"), "train")
        pool = samples.part("unlabeled").distinct().without(samples.digests[~samples.is_in("unlabeled")])
        pool = pool[pool.random_order[:MAX_POOL]]
        has_lone_images = described is not None and count_calibrating(samples.train) < MIN_IMAGES
        fitting = self._cross_fitting(features, scaler, samples, patches, random)
        fitting = replace(fitting, keeps_fits=len(pool) > 0, described=described, scores_lone_images=has_lone_images)
        neck, losses = fitting.fit_scores(fitting.examples, thorough=len(samples.part("tuning")) > 0)
        names = list(neck.score_names)
        if described is not None:
            photos = fitting.subsample()
            photos = photos[(photos.kinds == ORIGINAL) & (photos.targets < len(classes)).cpu()]
            neck.described = described.weighed(neck.in_spaces(photos.features)[described.space].points, photos.targets)
        class_task = class_head_task(
            neck, fitting.examples, samples.part("tuning"), classes, heteroscedastic=self.heteroscedastic
        )

        if len(samples.part("tuning")):
            rehearsals = [_on_tuning_images(fitting, neck, samples)]
        else:
            rehearsals = _rehearse(
                fitting, [np.zeros(0)] * (fitting.folds.max() + 1), names, fitting.examples, "cross-fitting"
            )
        unseen = torch.cat([x.known for x in rehearsals])
        unseen = torch.where(unseen.isnan(), unseen.nanmedian(0).values.nan_to_num(), unseen)
        neck.score_centre, neck.score_scale = standardisation = Standardisation.of(unseen)
        scored = samples.part("tuning") or samples.train[np.concatenate([x.known_indices for x in rehearsals])]
        support, truth = torch.cat([x.class_support for x in rehearsals]), class_indices(scored.labels, classes)
        unseen = standardisation(unseen)
        if not has_lone_images:
            neck.allowances, unseen = fit_allowances(
                fitting, names, standardisation, unseen, support, torch.from_numpy(truth)
            )
        folds = [x.fitted for x in rehearsals if x.fitted]

        if len(classes) >= _MIN_CLASSES_TO_LEAVE_OUT and not encoder.learns_labels and not has_lone_images:
            left_out = np.array_split(random.permutation(len(classes)), min(_N_FOLDS, len(classes)))
            fitting = replace(fitting, folds=fitting.folds % _N_FOLDS)
            rehearsals = _rehearse(fitting, left_out, names, fitting.subsample(), "leaving classes out")
        rehearsals = [_standardised(x, standardisation, neck.allowances) for x in rehearsals]
        set_task = set_head_task(rehearsals, names, self.base_rate, is_tiled=encoder.n_tiles > 1)
        lesson = None
        if samples.is_in("unlabeled").any():
            features.prepare(NO_SAMPLES, pool, "of the pool")
            of_pool = (patches or features).exact(pool) if len(pool) else unseen[:0]
            taught = (
                "the labelled images are too few"
                if has_lone_images
                else learn_from_pool(neck, of_pool, folds, unseen, set_head_mode(set_task, MAP()), samples.train)
            )
            lesson = describe_lesson(
                taught, len(pool), is_used_anyway=not encoder.is_ready_made and not encoder.learns_labels
            )
            if not isinstance(taught, str):
                set_task, unseen = with_pool(set_task, *taught), taught.unseen
        out_of_fold, is_fair = None, torch.from_numpy(~scored.is_picked & (not has_lone_images))
        if not len(samples.part("calibration")):
            out_of_fold = scored[is_fair.numpy()], unseen[is_fair], support[is_fair]
        all_losses = {"embedder": losses} if losses else {}
        return TrainingData(
            samples, features, neck, class_task, set_task, all_losses, rehearsals, out_of_fold=out_of_fold, pool=lesson
        )

    def _cross_fitting(
        self,
        features: FeatureStore,
        scaler: Scaler,
        samples: Samples,
        patches: FittedBank | None,
        random: np.random.Generator,
    ) -> CrossFitting:
        encoder, images = features.encoder, samples.part("train", "negatives")
        synthesiser = fit_synthesiser(encoder, scaler, samples.train, samples.classes)
        targets = np.full(len(images), synthesiser.negative_target)
        targets[: len(samples.train)] = class_indices(samples.train.labels, samples.classes)
        switches = {"augment": self.augmented_copies, "synthesise": self.synthetic_negatives}
        examples = make_examples(features, scaler, synthesiser, images, targets, **switches)
        cheap = (n for most, n in _FOLDS_UP_TO.items() if encoder.is_ready_made and len(samples.train) <= most)
        components = None if encoder.is_ready_made else Components.of(examples)
        folds = assign_folds(images, next(cheap, _N_FOLDS), random)
        sample = examples[torch.randperm(len(samples.train))[:MAX_IMAGES]]  # the known originals come first
        shares = choose_shares(sample.scaled, sample.targets, list(encoder.views.values()))
        return CrossFitting(
            examples, synthesiser, images, targets, folds, shares, components, patches, self.synthetic_negatives
        )


def _on_tuning_images(fitting: CrossFitting, neck: Neck, samples: Samples) -> Rehearsal:
    """The final scores never saw these, nor negatives made from them. They did see the labelled negatives."""
    features, tuning = fitting.examples.train_set.features, samples.part("tuning")
    targets = class_indices(tuning.labels, samples.classes)
    made = make_examples(features, neck.scaler, fitting.synthesiser, tuning, targets, augment=False, synthesise=True)
    unscored = Rehearsal(
        known=features.for_training(tuning),
        left_out=made[:0].features,
        synthetic=made[made.kinds == SYNTHETIC].features,
        labelled=features.for_training(samples.negatives[: len(tuning)]),
        known_indices=np.zeros(0, int),
    )
    unscored = fitting.with_patch_scores(unscored, tuning, NO_SAMPLES, samples.negatives[: len(tuning)], NO_SAMPLES)
    scored = unscored.map(lambda x: raw_scores(neck, x, neck.score_names))
    return scored._replace(class_support=class_support(neck, unscored.known), fitted=(neck, unscored.known))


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
            "no class has images in two groups, so none can be held out; add images, finer groups or descriptions"
        )
    return rehearsals


def _standardised(rehearsal: Rehearsal, overall: Standardisation, allowances: Allowances | None) -> Rehearsal:
    """On its own known images, since fewer classes give other scores. A score that it lacks is neutral."""
    own = overall.adapted_to(rehearsal.known)
    rehearsal = rehearsal.map(lambda scores: own(scores).nan_to_num())._replace(fitted=None)
    if allowances is None:
        return rehearsal
    of_known, of_left_out = allowances(rehearsal.class_support.to(overall.centre.device)).tensor_split(
        [len(rehearsal.known)]
    )
    return rehearsal._replace(known=rehearsal.known - of_known, left_out=rehearsal.left_out - of_left_out)
