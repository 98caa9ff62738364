"""Picking from a pool the images that a run should be given labels for."""

from dataclasses import dataclass
from pathlib import Path

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.images import Images
from pyroset.data.sources import read_inputs
from pyroset.model.storage import MODEL_FILE, read_model
from pyroset.predictive.prediction import Prediction
from pyroset.runs.run import Run, is_run


@dataclass(frozen=True, eq=False)
class Suggestions:
    images: Images
    """Best first."""
    prediction: Prediction
    run: Run | None
    """None for a model file alone."""


def suggest(path: Path, pool: str, count: int, device: str) -> Suggestions:
    """`path` is a run's folder or a model file."""
    model = read_model(path, device)
    folder = path.parent if path.is_file() and path.name == MODEL_FILE else path
    run = Run.open(folder) if is_run(folder) else None
    everything = read_inputs([pool])
    images = everything.with_scale(model.input_scale).identified().distinct()
    if run is None:
        warn("a model file alone does not record which images it has seen, so some may be offered again")
    else:
        images = images.without(run.used_digests())
    if not len(images):
        raise PyrosetError(f"{pool} holds no image that the run has not used already")
    if len(images) < len(everything):
        note(f"left out {len(everything) - len(images):,} images that are copies, unreadable or used by the run")
    picked = images[model.suggest(images, count)]
    return Suggestions(picked, model.predict(picked, model.reject_rate), run)
