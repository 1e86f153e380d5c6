"""The options of `posekit generate`, by the panel of `--help` that shows them."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option


def _option(panel: str, summary: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=summary, rich_help_panel=panel, **more)


_prompt = partial(_option, "Prompts")
_output = partial(_option, "Output")
_edit = partial(_option, "Re-posing")
_sampling = partial(_option, "Sampling")
_model = partial(_option, "Models")

POSES = (
    "A pose file, a COCO dataset, a photograph, or one of standing, walking, back and "
    "two-people."
)
Pose = Annotated[str | None, Option(help=f"{POSES} Or a picture of skeletons.")]
Skeleton = Annotated[
    bool | None,
    Option(
        help="Whether a --pose picture shows skeletons. By default its colours tell."
    ),
]

Prompt = Annotated[str, _prompt("The whole scene.")]
Prompts = Annotated[
    Path | None, _prompt("A text file with a prompt a line, which images take in turn.")
]
ReplaceCaptions = Annotated[
    bool,
    _prompt("Use --prompt even where a dataset has a caption.", "--replace-captions"),
]
PersonPrompts = Annotated[
    list[str] | None,
    _prompt(
        "One person. Repeat it in the order that `draw --numbers` shows.",
        "--person-prompt",
    ),
]
NoPersonPrompts = Annotated[
    bool, _prompt("Ignore people's own prompts in the file.", "--no-person-prompts")
]
Characters = Annotated[
    list[str] | None,
    _prompt(
        "The person with this id, in every frame.", "--character", metavar="ID=PROMPT"
    ),
]
CharacterImages = Annotated[
    list[str] | None,
    _prompt(
        "A picture of what that person looks like.",
        "--character-image",
        metavar="ID=FILE",
    ),
]
NegativePrompt = Annotated[str, _prompt("What to steer away from.")]
Facing = Annotated[
    Literal["auto", "keep"] | None,
    _prompt("auto, the usual default, draws and describes back views as such."),
]
DepthOrder = Annotated[
    bool | None,
    _prompt("Nearer people hide others. On, unless --adapter was trained without it."),
]

Out = Annotated[
    Path | None,
    _output("An image, a folder, an .mp4 or a .gif. By default under outputs/."),
]
Size = Annotated[
    str | None,
    _output("Fit the pose into this size. By default the file's.", metavar="WxH"),
]
Count = Annotated[int, _output("Images of each pose.")]
Fps = Annotated[
    float | None,
    _output("A video's frames a second. By default those of the poses' video, or 8."),
]
SideBySide = Annotated[
    bool, _output("Also save each image beside its skeletons.", "--side-by-side")
]
Labels = Annotated[
    Path | None, _output("Also write the images' keypoints to this COCO file.")
]
MinOks = Annotated[
    float | None,
    _output("Set an image aside unless an estimator finds each person this well."),
]
Retries = Annotated[int, _output("Other seeds to try for an image below --min-oks.")]
Overwrite = Annotated[bool, _output("Replace what is at --out.", "--overwrite")]
Resume = Annotated[
    bool, _output("Keep the finished images, and make the rest.", "--resume")
]

Image = Annotated[Path | None, _edit("A picture whose people get the poses of --pose.")]
ImagePose = Annotated[
    str | None, _edit("How they stand now. By default as an estimator finds them.")
]

Seed = Annotated[int, _sampling("Of the first image; later ones count up.")]
SameSeed = Annotated[
    bool,
    _sampling("Give every frame the same seed, for a steadier look.", "--same-seed"),
]
Steps = Annotated[
    int | None, _sampling("Denoising steps. The default depends on the base.")
]
Guidance = Annotated[
    float | None,
    _sampling("How hard to follow the prompts. The default depends on the base."),
]
PoseGuidance = Annotated[
    float | None,
    _sampling("How much harder to follow the pose. 0 is off, as for public bases."),
]
PoseGuidanceStart = Annotated[
    float | None, _sampling("The share of the steps after which pose guidance starts.")
]
ControlScale = Annotated[float | None, _sampling("The ControlNet's strength.")]
ControlStart = Annotated[
    float | None, _sampling("The share of the steps after which it starts to act.")
]
ControlEnd = Annotated[
    float | None, _sampling("The share of the steps after which it stops.")
]
ReferenceScale = Annotated[
    float | None, _sampling("The strength of characters' pictures.")
]
Plain = Annotated[
    bool,
    _sampling("The stock pipeline on literal skeletons, as a baseline.", "--plain"),
]
Scheduler = Annotated[
    str | None,
    _sampling(
        "unipc (the usual default), ddim, dpm++, dpm++-karras, euler, euler-a, lcm, "
        "pndm, or model for the one that the base was saved with."
    ),
]
BatchSize = Annotated[
    int | None, _sampling("Images at once. By default 4 on CUDA, else 1.")
]

Base = Annotated[
    str | None,
    _model("sd15 (the default), sdxl, z-image, flux, a hub id, a folder or a file."),
]
ControlNet = Annotated[
    str | None,
    _model(
        "A hub id, folder or file, t2i-adapter, or none. By default the base's own."
    ),
]
Adapter = Annotated[
    Path | None,
    _model("A run of `train controlpose`, or its hub id. It brings its own models."),
]
IpAdapter = Annotated[
    str | None,
    _model("default, or a weights file. With --image, people then keep their looks."),
]
Loras = Annotated[
    list[str] | None,
    _model("A LoRA to apply; may be repeated.", "--lora", metavar="NAME[:STRENGTH]"),
]
Sticks = Annotated[
    Literal["openpose", "xinsir"] | None,
    _model("How to draw skeletons. By default xinsir for SDXL."),
]
Detector = Annotated[str | None, _model("Finds the people in a picture.")]
Estimator = Annotated[str | None, _model("Finds their keypoints.")]
Offload = Annotated[
    bool, _model("Keep idle models out of the GPU's memory.", "--offload")
]
