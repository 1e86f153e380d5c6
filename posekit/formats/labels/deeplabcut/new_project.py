"""Starting a DeepLabCut project for some labels."""

import time
from pathlib import Path

import yaml

from posekit.errors import PosekitError
from posekit.formats.common.export import Sources
from posekit.formats.common.individuals import Individuals
from posekit.formats.labels.deeplabcut import project, writing
from posekit.formats.labels.deeplabcut.config import LABEL_FOLDER, Config
from posekit.formats.labels.deeplabcut.table import SCORER
from posekit.io.output import Output
from posekit.poses import LabelSet

# What DeepLabCut gives a new project, and looks up without a default.
_SETTINGS = {
    "engine": "pytorch",
    "start": 0,
    "stop": 1,
    "numframes2pick": 20,
    "skeleton_color": "black",
    "pcutoff": 0.6,
    "dotsize": 12,
    "alphavalue": 0.7,
    "colormap": "rainbow",
    "TrainingFraction": [0.95],
    "iteration": 0,
    "default_net_type": "resnet_50",
    "default_augmenter": "albumentations",
    "snapshotindex": -1,
    "detector_snapshotindex": -1,
    "batch_size": 8,
    "detector_batch_size": 1,
    "cropping": False,
    "x1": 0,
    "x2": 640,
    "y1": 0,
    "y2": 480,
    "corner2move2": [50, 50],
    "move2corner": True,
}


def start_project(labels: LabelSet, folder: Path) -> Path:
    """Make an empty project that suits the labels, and return its config.yaml."""
    home, sources = folder.absolute(), Sources(labels, None)
    videos = {}
    for image in labels.images:
        found, name = sources.find(image), project.folder_name(image, sources)
        # DeepLabCut knows a folder of labels by a video's name, even if there is none.
        real = found and found.video and Path(found.path).stem == name
        video = Path(found.path) if found and real else home / "videos" / f"{name}.mp4"
        width, height = sources.finder.size(image)
        videos[str(video.resolve())] = {"crop": f"0, {width}, 0, {height}"}
    config: Config = {
        "Task": "labels",
        "scorer": SCORER,
        "date": time.strftime("%b%d"),
        "project_path": str(home),
        "video_sets": videos,
        **_animals(labels, folder),
        **_SETTINGS,
    }
    path = Output(folder / "config.yaml")
    path.write_text(yaml.safe_dump(config, allow_unicode=True, sort_keys=False))
    for name in (LABEL_FOLDER, "videos", "training-datasets", "dlc-models"):
        (folder / name).mkdir(exist_ok=True)
    return path.path


def _animals(labels: LabelSet, folder: Path) -> Config:
    used = {instance.category_id for _, instance in labels.instances()}
    if len(used) != 1:
        raise PosekitError(
            f"A DeepLabCut project holds one category, and these labels have "
            f"{len(used)}. Choose another format."
        )
    category = labels.category(used.pop())
    parts = list(category.keypoint_names)
    skeleton = [[parts[a], parts[b]] for a, b in category.skeleton]
    if all(len(image.instances) < 2 for image in labels.images):
        return {"multianimalproject": False, "bodyparts": parts, "skeleton": skeleton}
    columns = writing.columns_of(Individuals(labels, folder), SCORER, 1)
    return {
        "multianimalproject": True,
        "identity": False,
        "individuals": list(dict.fromkeys(column[1] for column in columns)),
        "uniquebodyparts": [],
        "multianimalbodyparts": parts,
        "bodyparts": "MULTI!",
        "skeleton": skeleton,
        "default_track_method": "ellipse",
    }
