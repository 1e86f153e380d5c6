"""`posekit draw`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from . import console, options

commands = typer.Typer()

Size = Annotated[
    str | None,
    Option(metavar="WxH", help="Fit the pose into this size. By default the file's."),
]


@commands.command(epilog="Example: posekit draw pose.json --numbers --out pose.png")
def draw(
    pose: Annotated[Path, Argument(help="A pose file or a COCO dataset.")],
    out: Annotated[
        Path | None, Option(help="A PNG, or a folder for several frames.")
    ] = None,
    numbers: Annotated[
        bool, Option("--numbers", help="Show the order that --person-prompt follows.")
    ] = False,
    size: Size = None,
    sticks: Annotated[
        Literal["openpose", "xinsir"],
        Option(help="xinsir draws the thicker sticks of that SDXL ControlNet."),
    ] = "openpose",
    overwrite: options.Overwrite = False,
) -> None:
    """Draw poses as the skeleton picture that OpenPose ControlNets take."""
    from posekit.controlpose.outputs import plan_outputs, write_drawings
    from posekit.controlpose.shots import parse_size
    from posekit.controlpose.sources import load_poses

    canvas, poses = parse_size(size), load_poses(pose)
    outputs = plan_outputs(poses, out, overwrite=overwrite)
    write_drawings(poses, outputs, canvas, sticks, numbers)
    console.say(outputs.summary)
