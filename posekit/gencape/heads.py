"""The head that a recipe names."""

from posekit.gencape.paper.head import PaperHead
from posekit.gencape.recipe import GenCapeRecipe
from posekit.gencape.ridge.head import RidgeHead
from posekit.gencape.ridge.refined import RefinedHead


def head_class(recipe: GenCapeRecipe) -> type[PaperHead | RidgeHead]:
    if recipe.proposals == "learned":
        return PaperHead
    return RidgeHead if recipe.proposals == "fitted" else RefinedHead
