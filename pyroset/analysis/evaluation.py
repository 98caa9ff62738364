"""A saved model's metrics on test images: the run's own, or new ones."""

from pathlib import Path
from typing import Any

import numpy as np

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import warn
from pyroset.data.datasets import Location
from pyroset.data.images import Images
from pyroset.data.sources import read_inputs
from pyroset.data.splits import class_indices, separate_unknowns
from pyroset.model.storage import read_model
from pyroset.predictive import metrics
from pyroset.predictive.prediction import Prediction
from pyroset.runs.run import Run, is_run


def evaluate(path: Path, location: Location | None, unknown_paths: list[str], device: str) -> dict[str, Any]:
    """Without a `location`, the run's saved test results stand for the known images."""
    model = read_model(path, device)
    fitted = Run.open(path).fitted_digests() if is_run(path) else np.zeros(0)

    def predict(images: Images, name: str) -> Prediction:
        if count := int(np.isin(images.digests, fitted).sum()):
            warn(f"the model was trained, tuned or calibrated on {count:,} images of {name}, which flatters it")
        return model.predict(images, model.reject_rate)

    if location is None:
        if path.is_file():
            raise PyrosetError(f"{path} is a model file alone, which has no test split; give DATA, or the run's folder")
        saved, others = (run := Run.open(path)).results()
        known, truth, seen = saved.prediction, saved.truth, tuple(run.record["seen_kinds"])
        unknown = {name: results.prediction for name, results in others.items()}
    else:
        data = location.load()
        if not len(images := (data.test if len(data.test) else Images.join([data.train, data.val])).identified()):
            raise PyrosetError(f"{location.data} holds no readable image")
        images, sets = separate_unknowns(images, model.classes)
        if not len(images):
            warn(f"{data.name} has no image of the model's classes ({', '.join(model.classes[:10])})")
        known, truth = predict(images, data.name), class_indices(images.labels, model.classes)
        unknown = {name: predict(x.identified(), name) for name, x in (sets | data.unknown_tests).items()}
        seen = (*data.seen_kinds, "unknown") if "negatives" in model.provenance["data"] else ()
    for source in unknown_paths:
        if not len(images := read_inputs([source]).identified()):
            raise PyrosetError(f"{source} holds no readable image")
        unknown[source] = predict(images, source)
    return {"reject_rate": model.reject_rate} | metrics.evaluate(known, truth, unknown, seen)
