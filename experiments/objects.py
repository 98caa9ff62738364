"""Objects in scenes: blood cells in annotated boxes, everyday objects in a detector's boxes, and what boxes cost."""

import os
import tempfile
import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision.ops import box_convert, box_iou, nms

import pyroset
from experiments.measuring import caught_at_5
from experiments.output import percent, publish, resumable, table
from experiments.photo_speed import empty_cache, peak_gigabytes, timed
from pyroset.base.devices import CPU
from pyroset.data.boxes.crops import cut
from pyroset.data.groups import by_value
from pyroset.data.location import Location
from pyroset.data.samples import Samples
from pyroset.model import detecting
from pyroset.predictive.metrics import auroc
from pyroset.predictive.prediction import Prediction

SEEDS, RATE, MIN_BOXES, N_TIMED, LARGE, N_MANY = range(3), 0.05, 4, 200, (8660, 5774), 1000
RECALLS = (0.95, 0.9, 0.8)
CELLS = ("Platelets", "RBC", "WBC")


@cache
def load(folder: str) -> Samples:
    return Location.of(str(Path(os.environ["PYROSET_PHOTOS"], folder))).load()


def predicted(model: pyroset.OpenSetClassifier, rows: Samples) -> Prediction:
    return model.predict_features(model.neck_inputs(rows))  # through the cache


def fit_cells(unknown: str) -> pyroset.OpenSetClassifier:
    known = (cells := load("BCCD_Dataset/BCCD"))[cells.labels != unknown]
    return pyroset.fit(known.train, validation=known.part("val"), reject_rate=RATE)


def blood_cells(unknown: str) -> dict[str, float]:
    model, test = fit_cells(unknown), load("BCCD_Dataset/BCCD").part("test")
    known, others = (predicted(model, test[x]) for x in (test.labels != unknown, test.labels == unknown))
    is_right = np.array(model.classes)[known.known_probs.argmax(1)] == test.labels[test.labels != unknown]
    return {
        "caught_at_5": caught_at_5(known.unknown_score, others.unknown_score),
        "auroc": auroc(known.unknown_score, others.unknown_score),
        "accuracy": float(is_right.mean()),
        "rejected": float((known.class_index < 0).mean()),
    }


class Detections(NamedTuple):
    """For each annotated object that DETR finds, the detection that overlaps it most."""

    rows: Samples
    """With the annotated labels."""
    logits: np.ndarray
    """[N, DETR's classes and then no object]"""
    classes: list[str]


@cache
@torch.inference_mode()
def detections() -> Detections:
    """As `Detector` finds them, but with the logits."""
    (processor, network), rows, logits = detecting.network_of(detecting.DETR, CPU), [], []
    photos = load("coco128_yolo/object_detection").part("val")
    for objects in (photos[x] for x in sorted(by_value(photos.scene_numbers), key=min) if photos.crops[x[0]]):
        picture = (scene := objects.sources[0].scene).picture(objects.scale).convert("RGB")
        outputs = network(**processor(images=picture, return_tensors="pt"))
        boxes = box_convert(outputs.pred_boxes[0], "cxcywh", "xyxy").double() * torch.tensor(2 * picture.size)
        scores = outputs.logits[0].softmax(1)[:, :-1].amax(1).double()
        kept = nms(boxes, scores, detecting.SAME_OBJECT)
        if len(kept := kept[scores[kept] > detecting.LEAST_SCORE]):
            overlaps, best = box_iou(torch.from_numpy(objects.boxes), boxes[kept]).max(1)
            best = kept[best[is_found := overlaps >= detecting.MATCHING]]
            rows.append(Samples.of(cut(scene, boxes[best].numpy()), objects.labels[is_found.numpy()]))
            logits.append(outputs.logits[0, best].numpy())
    return Detections(
        Samples.join(rows), np.concatenate(logits), [name for _, name in sorted(network.config.id2label.items())]
    )


def everyday_objects(seed: int) -> dict[str, Any]:
    train, (found, logits, classes) = load("coco128_yolo/object_detection").train, detections()
    common = [name for name in train.classes if (train.labels == name).sum() >= MIN_BOXES]
    known = sorted(np.random.default_rng(seed).permutation(common)[: len(common) // 2].tolist())
    model = pyroset.fit(train[np.isin(train.labels, known)], reject_rate=RATE, seed=seed)
    ours, is_known = predicted(model, found), np.isin(found.labels, known)
    probs, columns = torch.from_numpy(logits).softmax(1).numpy(), [classes.index(name) for name in known]
    closed = probs[:, columns] / probs[:, [*columns, -1]].sum(1, keepdims=True)
    scores = {"pyroset": ours.unknown_score, "own": -probs[:, :-1].max(1), "closed": -closed.max(1)}
    return {
        "classes": len(known),
        "encoder": model.encoder.name,
        "objects": [int(is_known.sum()), int((~is_known).sum())],
        "accepted": [float((ours.class_index[x] >= 0).mean()) for x in (is_known, ~is_known)],
        "passed": {
            name: [float((x[~is_known] <= np.quantile(x[is_known], recall)).mean()) for recall in RECALLS]
            for name, x in scores.items()
        },
        "accuracy": {
            name: float((np.array(names)[x.argmax(1)] == found.labels)[is_known].mean())
            for name, names, x in (("pyroset", model.classes, ours.known_probs), ("detector", known, closed))
        },
    }


def costs() -> dict[str, float]:
    """Each time is the least of three, taken in turns."""
    model, test = fit_cells("WBC"), load("BCCD_Dataset/BCCD").part("test")[:N_TIMED]
    pixels, (files, boxes) = torch.from_numpy(test.read(model.encoder.frame)), (test.uncropped().names(), test.boxes)
    with empty_cache(), tempfile.TemporaryDirectory() as folder:
        jobs = partial(model.encoder.encode, pixels), partial(model.predict, files, boxes=boxes)
        encoding, predicting = np.min([[timed(job)[1] for job in jobs] for _ in range(3)], 0)
        model.save(saved := Path(folder, "model.safetensors"))
        Image.open(files[0]).resize(LARGE).save(large := Path(folder, "large.jpg"))
        corners = np.random.default_rng(0).random((N_MANY, 2)) * np.subtract(LARGE, 1000)
        lines = (f"large.jpg,{x:.0f},{y:.0f},{x + 1000:.0f},{y + 1000:.0f}\n" for x, y in corners)
        (listed := Path(folder, "boxes.csv")).write_text("source,left,top,right,bottom\n" + "".join(lines))
        peak = peak_gigabytes("predict", saved, large, "--boxes", listed)
    return {"over_encoder": float(predicting / encoding), "gigabytes": peak}


def main() -> None:
    warnings.simplefilter("ignore", pyroset.PyrosetWarning)
    cells = {name: resumable(name, partial(blood_cells, name)) for name in CELLS}
    photos = [resumable(f"coco-{seed}", partial(everyday_objects, seed)) for seed in SEEDS]
    cost = resumable("costs", costs)
    keys = {
        "caught_at_5": "Caught at 5%",
        "auroc": "AUROC",
        "accuracy": "Closed-set accuracy",
        "rejected": "Knowns rejected",
    }
    by_class = {name: [x] for name, x in cells.items()} | {"Mean": list(cells.values())}
    methods = {
        "pyroset": "pyroset",
        "own": "DETR's confidence in the box",
        "closed": "DETR's confidence among the known classes alone",
    }
    n_known, n_unknown = np.mean([x["objects"] for x in photos], 0)
    sections = [
        f"The defaults, at a reject rate of {RATE:.0%}, with no negatives. Figures are percent.",
        "## Annotated boxes: blood cells",
        "BCCD's own splits train, calibrate and test. Each class is unknown in turn, although its cells lie in the scenes.",
        table(
            ["Unknown", *keys.values()],
            [[name, *(percent([np.mean([x[key] for x in own])], 1) for key in keys)] for name, own in by_class.items()],
        ),
        "## A detector's boxes: COCO photos",
        f"pyroset is fitted on the annotated boxes of 128 training photos, with {photos[0]['classes']} classes known: a random half of "
        f"those that have {MIN_BOXES} boxes or more, for each of {len(SEEDS)} seeds. In 128 validation photos, DETR finds {n_known:.0f} objects of known "
        f"classes and {n_unknown:.0f} of others. The table has the share of those that get a known label, where each method accepts as many of the known.",
        table(
            ["Knowns accepted", *(f"{x:.0%}" for x in RECALLS)],
            [
                [title, *(percent(y, 1) for y in np.array([x["passed"][name] for x in photos]).T)]
                for name, title in methods.items()
            ],
        ),
        f"pyroset's own threshold accepts {percent((x['accepted'][0] for x in photos), 1)} of the known and "
        f"{percent((x['accepted'][1] for x in photos), 1)} of the unknown. It was set on annotated boxes, many of which are too small or "
        "hidden for a detector to find, so [calibrate on the detector's](../docs/objects.md).",
        "The last row drops DETR's outputs for the unknown classes. But DETR was trained to tell those from the known ones, so this is far "
        "better than a detector of the known classes would be. Of the known objects, pyroset names "
        f"{percent((x['accuracy']['pyroset'] for x in photos), 1)} rightly, and DETR, from all of COCO, {percent((x['accuracy']['detector'] for x in photos), 1)}.",
        "## Cost",
        f"`predict` on {N_TIMED} boxes takes {cost['over_encoder']:.2f} times the encoder's own pass over the same crops. `pyroset predict` on "
        f"{N_MANY:,} boxes of one megapixel, in one image of 50, peaks at {cost['gigabytes']:.2f} GB.",
        "Data: BCCD (cosmicad and akshaylamba), COCO (Lin et al.). Detector: DETR (Carion et al.).",
    ]
    publish("objects", "Objects in scenes", sections, {"cells": cells, "photos": photos, "cost": cost})


if __name__ == "__main__":
    main()
