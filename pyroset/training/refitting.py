"""The samples of a refit: the earlier run's, with the data as it is now, or with more labels."""

import difflib
from collections import Counter
from dataclasses import replace

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.dataset import OTHER_CLASSES, SEEN_KIND
from pyroset.data.names import DROP, UNKNOWN, counted, listed
from pyroset.data.samples import NO_SAMPLES, UNKNOWN_TEST, Samples
from pyroset.data.splits import stratified_sample, without_leaks


def describe_changes(earlier: Samples, data: Samples, *, missing: bool = True) -> list[str]:
    """`data` is clean. Images that were labelled in a table are the run's own, whatever the data now says of them."""
    own = earlier.digests[earlier.is_picked]
    before, now = (x[~x.is_in("unlabeled", "field")].distinct().without(own) for x in (earlier, data))
    before, now = (x.labelled(np.where(x.labels == "", UNKNOWN, x.labels)) for x in (before, now))
    kept, lines = now[now.is_among(before.digests)], []
    if added := Counter(now.without(before.digests).labels.tolist()):
        counts = listed([f"{count:,} {label}" for label, count in added.most_common()], 10)
        lines.append(f"{counted(added.total(), 'image')} added ({counts})")
    labels = zip(kept.names(), before.find(kept.digests).labels, kept.labels, strict=True)
    if relabelled := [f"{name} from {old} to {new}" for name, old, new in labels if old != new]:
        lines.append(f"{counted(len(relabelled), 'image')} relabelled: {listed(relabelled)}")
    if missing and (gone := before.without(now.digests).names()):
        lines.append(f"{counted(len(gone), 'image')} gone: {listed(gone)}")
    return lines


def divide_as_before(data: Samples, earlier: Samples, seed: int) -> Samples:
    """Clean `data`, with each image in its `earlier` split, unless the data itself puts it among the tests.

    New images are held out in the shares that the earlier ones were, so the reject rate covers a new class.
    One that is in a group with an earlier image joins that image.
    """
    earlier = earlier[~earlier.is_in("unlabeled", "field", "dropped")].distinct()
    random, sizes = np.random.default_rng(seed), Counter(earlier.splits.tolist())
    n_held_out, tested = sizes["tuning"] + sizes["calibration"], ("test", UNKNOWN_TEST + SEEN_KIND)

    known, given_val, given_test = data.part("train", "val"), data.part("val"), data.part("test")
    split_of = dict(zip(earlier.digests.tolist(), earlier.splits.tolist(), strict=True))
    in_groups = list(zip(known.digests.tolist(), known.group_ids.tolist(), strict=True))
    split_of_group = {group: split_of[digest] for digest, group in in_groups if digest in split_of}
    split_of = {digest: split_of_group[group] for digest, group in in_groups if group in split_of_group} | split_of

    def once_in(images: Samples, *splits: str) -> Samples:
        return images[np.array([split_of.get(x) in splits for x in images.digests.tolist()], bool)]

    train, tuning = once_in(known, "train", "negatives"), once_in(known, "tuning")
    calibration, test = once_in(known, "calibration"), given_test or once_in(data.train, *tested)
    placed = Samples.join([train, tuning, calibration, test]).digests
    new, new_val = data.train.without(placed), given_val.without(placed)

    if not len(given_test):
        test_share = sizes["test"] / (sizes["test"] + sizes["train"] + n_held_out)
        new_test, new = stratified_sample(new, round(test_share * len(new)), random)
        test = Samples.join([test, new_test])
    lacks_val = new[~np.isin(new.labels, given_val.labels)]
    taken, _ = stratified_sample(lacks_val, round(n_held_out / (sizes["train"] + n_held_out) * len(lacks_val)), random)
    new_val = Samples.join([new_val, taken])
    if not n_held_out:  # cross-fitting calibrates
        new, new_val = Samples.join([new, new_val]), NO_SAMPLES
    new_tuning, new_calibration = stratified_sample(new_val, len(new_val) // 2 if sizes["tuning"] else 0, random)

    samples = data[~data.is_in("val")].with_parts(
        train=Samples.join([train, new.without(taken.digests)]),
        tuning=Samples.join([tuning, new_tuning]),
        calibration=Samples.join([calibration, new_calibration]),
        test=test,
        **{tested[1]: once_in(data.negatives, *tested)},
    )
    lacking = [f"{x} image" for x in ("tuning", "calibration", "test") if sizes[x] and not samples.is_in(x).any()]
    lacking += [f"training image of the class {x!r}" for x in data.classes if x not in samples.train.labels]
    if lacking:
        raise PyrosetError(f"so much of the data has changed that no {lacking[0]} is left; fit afresh, without --from")
    return without_leaks(samples)


def add_labels(samples: Samples, new: Samples) -> Samples:
    """A later label replaces an earlier one, and one that stays changes nothing."""
    new, own = _last_copies(_not_tested(new, samples)), samples[~samples.is_in("unlabeled", "field")]
    is_own = new.is_among(own.digests)
    new = new.without(new[is_own].digests[new[is_own].labels == own.find(new[is_own].digests).labels])
    after = with_labelled(samples, new)
    _check_classes(samples, after, new)
    if not len(new):
        warn("the table changes no label, since the run has them all already")
        return after
    note(f"{counted(len(new), 'new label')}, {after.is_picked.sum():,} over all rounds; none is used for calibration")
    if len(labels := new.labels[new.is_among(own.digests[~own.is_in("dropped")])]):
        note(f"of the run's own images: {(labels != DROP).sum():,} corrected, {(labels == DROP).sum():,} dropped")
    return after


def with_labelled(samples: Samples, labelled: Samples) -> Samples:
    """`labelled` leave whatever split they were in. They are a biased sample, so they are only ever trained on."""
    splits = np.select([labelled.labels == UNKNOWN, labelled.labels == DROP], ["negatives", "dropped"], "train")
    picked = replace(labelled, is_picked=np.ones(len(labelled), bool)).in_split(splits)
    samples = Samples.join([samples[samples.is_in("unlabeled", "field") | ~samples.is_among(picked.digests)], picked])
    samples = samples[np.isin(samples.labels, samples.classes) | ~samples.is_in("test")]  # a class may have gone
    has_become_known = samples.is_in(UNKNOWN_TEST + OTHER_CLASSES) & np.isin(samples.labels, samples.classes)
    return samples.moved(has_become_known, "test")


def _last_copies(images: Samples) -> Samples:
    if len(disputed := images[images.labels != images[::-1].find(images.digests).labels]):
        warn(f"the table gives some images two labels, and the last is used: {listed(disputed.names(), 3)}")
    return images[::-1].distinct()[::-1]


def _not_tested(new: Samples, samples: Samples) -> Samples:
    if not len(usable := new.without(samples.digests[samples.is_in("test") | samples.is_unknown_test])):
        raise PyrosetError("every labelled image is one that the run tests on; label others")
    if len(usable) < len(new):
        warn(f"left out {counted(len(new) - len(usable), 'labelled image')} that the run tests on")
    return usable


def _check_classes(before: Samples, after: Samples, new: Samples) -> None:
    calibrating = before.part("calibration") or before.train[~before.train.is_picked]
    validated = set(Samples.join([before.part("tuning"), calibrating]).labels.tolist())
    if emptied := sorted(validated - set(after.train.labels.tolist())):
        raise PyrosetError(f"these labels leave the class {emptied[0]!r} with no training image")
    for name in (name for name in after.classes if name not in before.classes):
        similar = difflib.get_close_matches(
            name, [*(x for x in before.classes if x in after.classes), UNKNOWN, DROP], 1, 0.8
        )
        hint = f"; did you mean {similar[0]!r}?" if similar else ""
        warn(f"{name!r} is a new class, from {(new.labels == name).sum():,} of the labels{hint}")
    if added := [name for name in after.classes if name in after.labels[after.is_picked] and name not in validated]:
        warn(f"the reject-rate guarantee does not cover a class added by labelling: {', '.join(added)}")
