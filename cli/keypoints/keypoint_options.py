"""Options that the keypoint commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from posekit.errors import PosekitError

from .. import options

if TYPE_CHECKING:
    from posekit.gencape.predictor import KeypointPredictor
    from posekit.tracking.tracker import Tracker

Data = Annotated[
    Path, Option("--data", help="A folder from `prepare mp100` or `demo`, or labels.")
]
Support = Annotated[
    Path, Option("--support", help="Labelled examples, in any label format.")
]
Model = Annotated[
    str,
    Option(
        "--model",
        help="'default', which comes trained; 'ridge', which has no weights; a run or "
        "its hub id; or a GraphCape .pth.",
    ),
]
Quality = Annotated[
    str | None,
    Option(
        "--quality", help="Of a built-in model: fast, balanced (if not given) or best."
    ),
]
Backbone = Annotated[
    str | None,
    Option("--backbone", help="A hub id or a folder, in place of the model's own."),
]
Rotations = Annotated[
    int | None,
    Option("--rotations", help="Turns of the supports to try: 1, 2, 4 (usual) or 8."),
]
Mirror = Annotated[
    bool | None,
    Option(
        "--mirror/--no-mirror",
        help="Try mirrored supports too, with left and right changing places.",
        show_default=False,
    ),
]
Precision = Annotated[
    str,
    Option(
        "--precision",
        help="auto (half precision on CUDA; int8 for the default model on most CPUs), "
        "fp32 (exact), bf16, fp16 or int8.",
        autocompletion=lambda: ["auto", "fp32", "bf16", "fp16", "int8"],
    ),
]
BatchSize = Annotated[
    int | None, Option("--batch-size", min=1, help="Crops on the device at once.")
]
Cache = Annotated[
    Path | None,
    Option(
        "--cache",
        envvar="POSEKIT_FEATURE_CACHE",
        help="A folder that keeps a frozen backbone's features, 0.9 MB a crop.",
    ),
]


def _load_plugins(context: Context, paths: list[Path] | None) -> list[Path] | None:
    if paths and not context.resilient_parsing:  # Not while the shell completes.
        from posekit.plugins import load_plugin

        for path in paths:
            load_plugin(path)
    return paths


Plugins = Annotated[
    list[Path] | None,
    Option(
        "--plugin",
        callback=_load_plugins,
        help="Run this Python file, which adds a head or a graph. May be repeated.",
    ),
]

DEFAULT_DATA = Path("data/mp100")


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """How to load a few-shot model. A `spliced` command takes them as one parameter."""

    quality: Quality = None
    backbone: Backbone = None
    rotations: Rotations = None
    mirror: Mirror = None
    cache: Cache = None
    batch_size: BatchSize = None
    device: options.Device = None
    precision: Precision = "auto"
    plugins: Plugins = None

    def load(self, model: str) -> "KeypointPredictor":
        from posekit.gencape.predictor import KeypointPredictor

        # The plugins were loaded with the command line.
        given = {key: value for key, value in vars(self).items() if key != "plugins"}
        return KeypointPredictor.from_pretrained(model, **given)

    def load_tracker(self, model: str, flip_pairs: str | None = None) -> "Tracker":
        from posekit.tracking.tracker import Tracker

        given = vars(self) | {"flip_pairs": flip_pairs}
        few_shot = ("flip_pairs", "quality", "backbone", "rotations", "mirror")
        if names := [name for name in few_shot if given[name] is not None]:
            flags = ", ".join(f"--{name.replace('_', '-')}" for name in names)
            raise PosekitError(f"--model is a tracker, which has no use for {flags}.")
        return Tracker.load(model, device=self.device, precision=self.precision)
