"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Option

Device = Annotated[
    str | None,
    Option(
        "--device",
        help="cuda, cuda:N, mps or cpu. By default the first that this machine has.",
        autocompletion=lambda: ["cuda", "mps", "cpu"],
    ),
]
Precision = Annotated[
    str,
    Option(
        "--precision",
        help="auto (half precision on CUDA), fp32, bf16 or fp16.",
        autocompletion=lambda: ["auto", "fp32", "bf16", "fp16"],
    ),
]
Images = Annotated[
    Path | None,
    Option("--images", help="Where to look first for the images that labels name."),
]
Json = Annotated[
    Path | None, Option("--json", help="Also write the figures to this JSON file.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is at --out.")]
Resume = Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")]
Steps = Annotated[
    int | None,
    Option("--steps", min=1, help="Training steps. By default the recipe's."),
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a recipe key. May be repeated."),
]


def recipe_names(prefix: str) -> Callable[[], list[str]]:
    """What the shell offers for one model's --recipe."""

    def names() -> list[str]:
        from posekit.runtime.recipes import shipped_recipes

        return list(shipped_recipes(prefix))

    return names
