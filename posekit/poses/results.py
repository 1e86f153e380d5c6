"""What tells a person's labels from a model's, and a video's frames from stills."""

import math

from posekit.poses.labels import ImageEntry, Instance

SUPPORT_KEY = "support"
"""The key in `Instance.extra` that marks a person's own labels among results."""

ACCEPTED_KEY = "accepted"
"""The key in `ImageEntry.extra` by which a person says that the labels are complete."""


def video_of(entry: ImageEntry) -> str | None:
    """The name of the video whose frame this is; None for a still image."""
    return None if entry.frame is None else entry.file_name


def listed_errors(instance: Instance) -> list[float | None] | None:
    """The expected errors for JSON, with None for each point that has none."""
    if instance.errors is None:
        return None
    return [
        round(float(error), 4) if labelled and math.isfinite(error) else None
        for error, labelled in zip(instance.errors, instance.labelled, strict=True)
    ]
