"""A tracker as two ONNX models, with a description of what they take and give."""

from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import Field

from posekit.errors import PosekitError, unknown_name
from posekit.io.output import Output
from posekit.io.stored import Fields, Stored
from posekit.io.text import check_file
from posekit.runtime.processes import usable_cores
from posekit.tracking.inference.onnx_engine import PRECISIONS, OnnxEngine
from posekit.tracking.model.config import CENTROID_LENGTH, STRIDE, ModelConfig
from posekit.tracking.model.stored import DESCRIPTION, StoredConfig

POSE_FILE, INT8_FILE, CENTROID_FILE = "pose.onnx", "pose-int8.onnx", "finder.onnx"


class Description(Stored):
    """tracker.json. posekit reads only `design`; the rest is for other programs."""

    KIND: ClassVar[str] = "what `posekit export` writes"

    finder: Fields = Field(default_factory=dict)
    pose: Fields = Field(default_factory=dict)
    categories: list[Fields] = Field(default_factory=list)
    design: StoredConfig


def export_tracker(
    run: str | Path, out: Path, *, overwrite: bool = False
) -> list[Path]:
    """Write a run's networks and their description into `out`. Returns the files."""
    from posekit.runtime.runs import Run
    from posekit.tracking.model.graphs import as_onnx, quantised
    from posekit.tracking.model.runs import load_run

    if out.is_file():
        raise PosekitError(f"{out} is a file. Give --out a folder.")
    names = POSE_FILE, INT8_FILE, CENTROID_FILE, DESCRIPTION
    outputs = [Output(out / name, overwrite) for name in names]
    config, networks = load_run(Run(run))
    pose, centroid = as_onnx(networks, config)
    models = pose, quantised(pose, networks.examples.numpy()), centroid
    for output, model in zip(outputs, models, strict=False):
        output.write_bytes(model)
    _describe(config).write(outputs[-1])
    return [output.path for output in outputs]


def load_export(
    folder: Path, precision: str
) -> tuple[ModelConfig, OnnxEngine, list[Path]]:
    """An export's config, its networks, and the files that hold them."""
    if precision not in PRECISIONS:
        raise unknown_name("precision for an export", precision, PRECISIONS)
    int8, path = precision != "fp32", folder / DESCRIPTION
    config = Description.read(path).design.restored()
    files = [folder / (INT8_FILE if int8 else POSE_FILE), folder / CENTROID_FILE]
    for file in files:
        check_file(file)
    engine = OnnxEngine(files[0], files[1], usable_cores(), int8=int8)
    if not _fits(engine, config):
        raise PosekitError(
            f"The ONNX files in {folder} are not the models that {path} describes. "
            "Export the run again."
        )
    return config, engine, files


def _describe(config: ModelConfig) -> Description:
    keypoints, rgb = config.num_keypoints, "RGB from 0 to 255, not normalised"
    maps = "height / 4", "width / 4"
    pictures = _tensor(
        f"{rgb}; resized by a category's finder_scale, then padded with black to "
        "multiples of 16",
        ("height", "width", 3),
        "uint8",
    )
    centres = _tensor(
        "for each category, from 0 to 1, whether a centre is here",
        (len(config.geometries), *maps),
    )
    axes = _tensor(
        "the cosine and sine of the heading, and the logarithm of the length over the "
        "category's",
        (3, *maps),
    )
    crops = _tensor(
        f"{rgb}; about the animal's centre, resized by its category's crop_scale and, "
        "if the category turns, turned by its heading",
        (*config.crop, 3),
        "uint8",
    )
    points = _tensor(
        "x and y in crop pixels; add the offset in the picture's own", (keypoints, 2)
    )
    scores = _tensor(
        "from 0 to 1; posekit multiplies each by whether the keypoint shows, and adds "
        "its category's score_logit_offsets to the product's logit",
        (keypoints,),
    )
    class_outputs = _tensor(
        "from 0 to 1: whether each category is in the middle, whether each keypoint "
        "shows, and whether it is each identity",
        (config.num_class_outputs,),
    )
    return Description(
        finder={
            "file": CENTROID_FILE,
            "stride": STRIDE,
            "inputs": {"pictures": pictures},
            "outputs": {"centres": centres, "axes": axes},
        },
        pose={
            "file": POSE_FILE,
            "int8_file": INT8_FILE,
            "offset": config.offset,
            "height": config.crop[0],
            "width": config.crop[1],
            "inputs": {"crops": crops},
            "outputs": {"points": points, "scores": scores, "facts": class_outputs},
        },
        categories=[
            {
                "name": geometry.category.name,
                "keypoints": geometry.category.keypoint_names,
                "skeleton": geometry.category.skeleton,
                "first_keypoint": config.keypoints(class_id).start,
                "length": geometry.size,
                "finder_scale": CENTROID_LENGTH / geometry.size,
                "crop_scale": geometry.zoom / geometry.size,
                "turns": geometry.turns,
                "score_logit_offsets": geometry.calibration,
            }
            for class_id, geometry in enumerate(config.geometries)
        ],
        design=StoredConfig.of(config),
    )


def _fits(engine: OnnxEngine, config: ModelConfig) -> bool:
    blank = np.zeros((*config.crop, 3), np.uint8)
    try:
        _, scores, class_outputs = engine.pose(blank[None])
        centres, _ = engine.centroids(blank)
    except Exception:  # ONNX Runtime's exceptions share no base class.
        return False
    expected = config.num_keypoints, config.num_class_outputs, len(config.geometries)
    return (scores.size, class_outputs.size, len(centres)) == expected


def _tensor(meaning: str, shape: tuple, dtype: str = "float32") -> Fields:
    return {"type": dtype, "shape": ["batch", *shape], "meaning": meaning}
