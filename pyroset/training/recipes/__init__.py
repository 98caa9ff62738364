"""A recipe says what the two heads read and are trained on. Each has a file here."""

from pyroset.base.errors import PyrosetError
from pyroset.training.recipes.base import HeadTask, Recipe, TrainingData
from pyroset.training.recipes.paper import Paper
from pyroset.training.recipes.robust import Robust

__all__ = ["RECIPES", "HeadTask", "Paper", "Recipe", "Robust", "TrainingData", "as_recipe"]

RECIPES: dict[str, Recipe] = {recipe.name: recipe for recipe in (Robust(), Paper())}


def as_recipe(name: str) -> Recipe:
    if not isinstance(name, str) or name not in RECIPES:
        raise PyrosetError(f"recipe must be {' or '.join(RECIPES)}; got {name!r}")
    return RECIPES[name]
