"""Writing a job's pictures: overlays, overlay videos and the report."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import numpy as np

from posekit.formats.images import write_image
from posekit.formats.paths import UniqueNames
from posekit.formats.video import VideoWriter, is_video, video_info
from posekit.poses import Category, ImageEntry
from posekit.progress import progress_bar
from posekit.viz.overlay import draw_instances
from posekit.viz.report import open_report


def write_pictures(
    pictures: Iterable[tuple[ImageEntry, np.ndarray]],
    total: int,
    categories: Sequence[Category],
    *,
    overlay: Path | None = None,
    report: Path | None = None,
    every: int = 1,
) -> None:
    """Draw each image to a JPEG in `overlay`, and each video to an MP4 there.

    Args:
        every: The step between a video's frames, which keeps its overlay in real time.
    """
    names = UniqueNames()
    with ExitStack() as stack:
        page = report and stack.enter_context(open_report(report, categories, total))
        bar = stack.enter_context(progress_bar(total, "Drawing", "image"))
        for name, group in groupby(pictures, lambda picture: picture[0].file_name):
            with ExitStack() as per_file:
                video = None
                if overlay and is_video(name):
                    fps = video_info(name).fps / every if Path(name).exists() else 30
                    path = overlay / f"{names.stem(name)}_overlay.mp4"
                    video = per_file.enter_context(VideoWriter(path, fps))
                for entry, pixels in group:
                    if page:
                        page.add(entry, pixels)
                    if video:
                        video.write(draw_instances(pixels, entry.instances, categories))
                    elif overlay:
                        drawn = draw_instances(pixels, entry.instances, categories)
                        write_image(
                            overlay / f"{names.stem(name, entry.frame)}.jpg", drawn
                        )
                    bar.update()
