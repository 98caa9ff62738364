"""What `explain` returns, and the page and files that it writes."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from pyroset.analysis.explanation import Explained, sentence
from pyroset.analysis.localisation import REGION_COLUMNS, regions
from pyroset.base import layouts
from pyroset.base.errors import PyrosetError
from pyroset.base.files import scratch_folder, write_text, writing_to
from pyroset.base.messages import progress, warn
from pyroset.base.ownership import publish, require_free
from pyroset.base.sharing import short_names, without_paths
from pyroset.data.samples import Samples
from pyroset.data.tables import write_table
from pyroset.model.model import Model
from pyroset.model.patch_bank import OUTLINED_SHARE
from pyroset.model.scores.base import meanings_of
from pyroset.report import heat
from pyroset.report.page import templates
from pyroset.runs.run import training_images_of

PAGE_FILE, MAX_IMAGES = layouts.EXPLANATION.marker, 1000
_COLUMNS = ("source", "label", "sentence", "map", "error")
_TABLE_FILE, _ARRAY_FILE, _REGIONS_FILE, _MAPS_FOLDER = "explanation.csv", "heat_maps.npy", "regions.csv", "maps"
_SIDE, _SHOWN_IN_NOTEBOOK, _SCORES_SHOWN, _CLASSES_SHOWN, _BATCH_SIZE = 320, 12, 4, 3, 64


def require_few_enough(n_images: int) -> None:
    if n_images > MAX_IMAGES:
        raise PyrosetError(f"a page explains {MAX_IMAGES:,} images at most, and these are {n_images:,}; give fewer")


def explain(model: Model, images: Samples, *, skip_unreadable: bool = False) -> "Explanation":
    errors = _why_unreadable(model, images := model.samples(images)) if skip_unreadable else {}
    readable = images[np.delete(np.arange(len(images)), list(errors))]
    return Explanation(Explained.of(model, readable, training_images_of(model)), images.names(), errors)


def _why_unreadable(model: Model, images: Samples) -> dict[int, str]:
    batches = images.read_ahead(model.encoder.overview, _BATCH_SIZE, "reading")
    errors = {batch.start + at: cause for batch in batches for at, cause in batch.errors.items()}
    if errors and len(errors) == len(images):
        raise PyrosetError(f"no image can be read; {images[:1].names()[0]}: {errors[0]}")
    if errors:
        warn(f"{len(errors):,} of {len(images):,} images could not be read; see the error column")
    return errors


class Explanation:
    """Of N images. Each DataFrame of scores has a row for each, and a column for each novelty score."""

    def __init__(self, explained: Explained, sources: list[str], errors: dict[int, str]) -> None:
        """`sources` are the rows of the table and the page. All but those with `errors` were `explained`."""
        self._explained, self._sources, self._errors = explained, sources, errors
        self._rows = [row for row in range(len(sources)) if row not in errors]
        self._palette = heat.palette_for(explained.model)
        self.prediction = explained.prediction
        """As `predict` gives it."""
        self.heat_maps = explained.heat_maps
        """[N, h, w] over the whole image: 0 at a typical place of a known image, and outlined above 1."""
        names = explained.model.neck.score_names
        self.scores = pd.DataFrame(explained.parts.mean.numpy(), columns=names)
        """Each score's part in the set head's soft maximum: the mean over the draws. A row sums to 1."""
        self.score_spreads = pd.DataFrame(explained.parts.std.numpy(), columns=names)
        """The standard deviations of those parts over the draws."""
        self.score_values = pd.DataFrame(self.prediction.novelty_scores, columns=names)
        """The scores themselves: about standard normal among known images."""

    def __len__(self) -> int:
        return len(self.prediction)

    @cached_property
    def sentences(self) -> list[str]:
        """Each decision in plain words."""
        return [sentence(self._explained, index) for index in range(len(self))]

    @cached_property
    def regions(self) -> pd.DataFrame:
        """For each `image`, hottest first, the regions of heat above 1: a box and `area` in pixels, and peak `heat`."""
        images, rows = self._explained.images, []
        for index in filter(self._explained.is_outlined, range(len(self))):
            assert self.heat_maps is not None
            height, width, _ = images[index : index + 1].identified(will_read=False, checked=False).shapes[0]
            corner = crop.pixels[:2] if (crop := images.crops[index]) else (0, 0)
            rows += [(index, *x) for x in regions(self.heat_maps[index], width, height, corner)]
        return pd.DataFrame(rows, columns=["image", *REGION_COLUMNS], dtype=float).astype({"image": int})

    @property
    def nearest(self) -> pd.DataFrame:
        """For each `image`, the `source` and `label` of the nearest training images. Empty without the run."""
        rows = [(index, x["source"], x["label"]) for index in range(len(self)) for x in self._nearest_to(index)]
        return pd.DataFrame(rows, columns=["image", "source", "label"])

    def report(self, folder: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Write explanation.html, explanation.csv, and for any heat maps, heat_maps.npy, regions.csv and maps/.

        Args:
            folder: A new or empty one.
            force: Whether to replace an earlier explanation there. A file that was edited is never replaced.

        Returns:
            The path of explanation.html.

        Example:
            >>> model.explain(["dented.jpg"]).report("why")
        """
        require_few_enough(len(self))
        require_free(folder := Path(folder), force, layouts.EXPLANATION)
        with scratch_folder(folder) as scratch:
            with writing_to(folder):
                self._write(scratch)
            publish(scratch, folder, layouts.EXPLANATION, force=force)
        return folder / PAGE_FILE

    def _write(self, folder: Path) -> None:
        cards = list(progress(self._cards(len(self._sources)), "drawing", len(self._sources)))
        if self.heat_maps is not None:
            by_row = np.full((len(cards), *self.heat_maps.shape[1:]), np.nan, self.heat_maps.dtype)
            by_row[self._rows] = self.heat_maps
            np.save(folder / _ARRAY_FILE, by_row)
            columns = {key: self.regions[key].round(2).tolist() for key in REGION_COLUMNS}
            sources = [cards[self._rows[x]]["source"] for x in self.regions["image"]]
            write_table(folder / _REGIONS_FILE, {"source": sources} | columns)
            (folder / _MAPS_FOLDER).mkdir()
            for row in self._rows:
                Image.fromarray(cards[row]["overlay"]).save(folder / cards[row]["map"], compress_level=1)
        write_table(folder / _TABLE_FILE, {key: [card.get(key, "") for card in cards] for key in _COLUMNS})
        write_text(folder / PAGE_FILE, self._page("explanation.html", cards))

    def __repr__(self) -> str:
        said = dict(zip(self._rows, self.sentences, strict=True)) | self._errors
        lines = [f"{source}: {said[row]}" for row, source in enumerate(self._sources[:_SHOWN_IN_NOTEBOOK])]
        return "\n".join([*lines, *([f"and {len(said) - len(lines):,} more"] if len(said) > len(lines) else [])])

    def _repr_html_(self) -> str:
        return self._page("explanation_cards.html", list(self._cards(_SHOWN_IN_NOTEBOOK)))

    def _page(self, template: str, cards: list[dict[str, Any]]) -> str:
        explained, model = self._explained, self._explained.model
        return (
            templates()
            .get_template(template)
            .render(
                cards=cards,
                n_images=len(self._sources),
                n_unreadable=len(self._errors),
                n_rejected=int((self.prediction.class_index < 0).sum()),
                palette=None if self.heat_maps is None else self._palette,
                outlined_share=OUTLINED_SHARE,
                reads_patch_score=model.neck.reads_patch_score,
                has_pictures=model.encoder.frame is not None,
                has_training=explained.training is not None,
                has_spread=bool(self.score_spreads.to_numpy().any()),
                meanings=meanings_of(model.neck.score_names),
            )
        )

    def _cards(self, count: int) -> Iterator[dict[str, Any]]:
        model, prediction, images = self._explained.model, self.prediction, self._explained.images
        for row, source in enumerate(short_names(self._sources)[:count]):
            if row in self._errors:
                yield {"source": source, "error": without_paths(self._errors[row]), "is_rejected": False}
                continue
            index = self._rows.index(row)
            pixels = drawn = close_up = None
            if model.encoder.frame:
                pixels = heat.at_side(picture := images.picture(index, model.encoder.frame), _SIDE)
                if self.heat_maps is not None:
                    drawn = heat.overlay(pixels, self.heat_maps[index], self._palette)
                    if model.encoder.n_tiles > 1 and self._explained.is_outlined(index):
                        close_up = heat.close_up(picture, self.heat_maps[index], _SIDE)
            stem = re.sub(r"[^A-Za-z0-9-]+", "_", Path(source).stem)[:60]
            likeliest = np.argsort(-prediction.known_probs[index])[: _CLASSES_SHOWN if len(model.classes) > 1 else 0]
            yield {
                "source": source,
                "error": "",
                "label": prediction.label[index],
                "verdict": prediction.verdict[index],
                "is_rejected": prediction.class_index[index] < 0,
                "only_just_passed": self._explained.only_just_passed(index),
                "sentence": self.sentences[index],
                "scene": heat.in_scene(images[index : index + 1], _SIDE),
                "pixels": pixels,
                "overlay": drawn,
                "shows_heat": self.heat_maps is not None and self._palette.shows(self.heat_maps[index]),
                "close_up": close_up,
                "map": "" if drawn is None else f"{_MAPS_FOLDER}/{row + 1:04}-{stem}.png",
                "scores": [
                    (name, part, self.score_spreads[name][index], self.score_values[name][index])
                    for name, part in self.scores.iloc[index].nlargest(_SCORES_SHOWN).items()
                ],
                "classes": [(model.classes[x], prediction.known_probs[index, x]) for x in likeliest],
                "nearest": self._nearest_to(index),
            }

    def _nearest_to(self, index: int) -> list[dict[str, Any]]:
        if (training := self._explained.training) is None:
            return []
        return [
            {
                "source": str(training.names[x]),
                "label": str(training.labels[x]),
                "thumbnail": bytes(training.thumbnails[x]) if len(training.thumbnails) else None,
            }
            for x in self._explained.nearest[index]
        ]
