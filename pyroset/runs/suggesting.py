"""Picking from a pool the images that a run should be given labels for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pyroset.base.errors import PyrosetError
from pyroset.base.messages import note, warn
from pyroset.data.names import counted
from pyroset.data.samples import Samples
from pyroset.data.sources import read_inputs
from pyroset.labelling.pool import ScoredPool
from pyroset.model.fitted import FittedModel
from pyroset.model.storage import MODEL_FILE, read_model
from pyroset.runs.run import Run, is_run


@dataclass(frozen=True, eq=False)
class UnusedImages:
    """The distinct images of a pool that a run has not used."""

    images: Samples
    model: FittedModel
    run: Run | None
    """None for a model file alone."""

    @classmethod
    def read(cls, path: Path, pool: str, device: str) -> Self:
        """`path` is a run's folder or a model file."""
        model = read_model(path, device)
        folder = path.parent if path.is_file() and path.name == MODEL_FILE else path
        run = Run.open(folder) if is_run(folder) else None
        everything = read_inputs([pool])
        images = everything.with_scale(model.input_scale).identified().distinct()
        images = images.without(run.used_digests() if run else model.seen.digests)
        if run is None and not len(model.seen.trained):
            warn("a model file of an earlier release does not record which images it has seen, so some may come again")
        if not len(images):
            raise PyrosetError(f"{pool} holds no image that the run has not used already")
        if len(images) < len(everything):
            note(
                f"left out as copies, unreadable or used by the run: {counted(len(everything) - len(images), 'image')}"
            )
        return cls(images, model, run)

    def suggestions(self, count: int) -> Samples:
        """Best first."""
        return self.images[ScoredPool.of(self.model, self.images).suggestions(count)]

    def groups(self) -> list[Samples]:
        """Of the rejected images, the largest first."""
        scored = ScoredPool.of(self.model, self.images)
        groups, rejected = scored.groups(), f"{len(scored.rejected):,} of the {len(self.images):,} images are rejected"
        if not groups:
            raise PyrosetError(f"{rejected}, and they form no group")
        note(f"{rejected}, and {sum(map(len, groups)):,} of those lie in a group")
        return [self.images[members] for members in groups]
