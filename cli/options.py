"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Device = Annotated[
    str | None,
    Option("--device", help="cuda, cuda:N, mps or cpu. By default the first there is."),
]
Precision = Annotated[
    str,
    Option("--precision", help="auto (half precision on CUDA), fp32, bf16 or fp16."),
]
Images = Annotated[
    Path | None,
    Option("--images", help="Where to look first for the images that labels name."),
]
Json = Annotated[Path | None, Option("--json", help="Also write the figures here.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is at --out.")]
Resume = Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")]
Steps = Annotated[int | None, Option("--steps", min=1, help="Training steps.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a recipe key. May be repeated."),
]
