"""`posekit label`."""

import webbrowser
from pathlib import Path
from threading import Thread
from typing import Annotated

import typer
from typer import Argument, Option

from .. import console, options
from . import keypoint_options as shared
from .job_options import spliced

commands = typer.Typer()


@commands.command("label", epilog="Example: posekit label photos/ --labels labels.json")
@spliced
def label(
    *,
    labels: Annotated[
        Path, Option(help="Your labels: a new .json file, or a file in any format.")
    ],
    inputs: Annotated[
        list[Path] | None,
        Argument(help="Folders and videos. By default those that the labels name."),
    ] = None,
    keypoints: Annotated[
        str | None, Option(metavar="A,B,C", help="Their names, for a new file.")
    ] = None,
    review: Annotated[
        Path | None, Option(help="Results of predict or track, to check and correct.")
    ] = None,
    port: Annotated[
        int | None,
        Option(min=0, max=65535, help="The port on 127.0.0.1. By default a free one."),
    ] = None,
    browser: Annotated[
        bool, Option("--browser/--no-browser", help="Open the page, or only name it.")
    ] = True,
    images: options.Images = None,
    model: Annotated[
        str,
        Option(help="'default' or 'ridge', which are built in; a run; or a tracker."),
    ] = "default",
    loading: shared.ModelOptions,
) -> None:
    """Label in the browser: click one picture, and correct the model on the rest."""
    from posekit.tracking.model.stored import is_tracker
    from posekit.web.handover import next_command
    from posekit.web.opening import open_project
    from posekit.web.server import serve

    def ready(address: str) -> None:
        console.say(f"Label at {address}")
        console.say("Each edit is saved. Press Ctrl+C here to stop.")
        if browser:  # Some browsers return only when they are closed.
            Thread(target=webbrowser.open, args=[address], daemon=True).start()

    names = [name.strip() for name in keypoints.split(",")] if keypoints else []
    tracker = loading.load_tracker(model) if is_tracker(model) else None
    with open_project(
        inputs or [],
        labels,
        review=review,
        keypoints=names,
        images_dir=images,
        categories=tracker.categories if tracker else (),
    ) as opened:
        serve(
            opened,
            lambda: tracker or loading.load(model),
            port,
            ready,
            Path(model) if tracker else None,
        )
    project = opened.project
    drafts = f", and {len(project.drafts)} draft(s) wait" if project.drafts else ""
    accepted = f"{project.labelled()} accepted picture(s)"
    said = f"\nStopped. {project.path} holds {accepted}{drafts}."
    if project.labelled():
        said += f" To label the rest, run:\n{next_command(opened)}"
    console.say(said)
    console.finish(opened.skipped)
