import json

import numpy as np
import pytest
from PIL import Image

from posekit.formats.video import VideoWriter
from posekit.poses import Category, ImageEntry, Instance, LabelSet

NAMES = [
    "nose",
    "左耳",
    "tail tip",
    "=1+1",
    'a,"b";c',
    "<é&>",
    "7",
    "Fuß",
    "-x",
    "null",
]


@pytest.fixture
def save(tmp_path):
    """Write text, bytes or JSON under tmp_path and return the path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def picture(tmp_path):
    """Write a plain image under tmp_path and return the path."""

    def write(name, size=(200, 100), colour=(10, 20, 30)):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, colour).save(path)
        return path

    return write


@pytest.fixture
def clip(tmp_path):
    """Write a 64 x 32 video whose frame n shows n in binary, as 16 stripes."""

    def write(name="clip.mp4", frames=12):
        with VideoWriter(tmp_path / name, fps=25) as video:
            for index in range(frames):
                bits = (index >> np.arange(16)) & 1
                row = np.repeat(255 * bits, 4).astype(np.uint8)
                video.write(np.tile(row[None, :, None], (32, 1, 3)))
        return tmp_path / name

    return write


@pytest.fixture
def frame_number():
    """Read back the number that a frame of `clip` shows."""
    return lambda pixels: int((pixels[16, 2::4, 0] > 127) @ (1 << np.arange(16)))


@pytest.fixture
def random_labels(tmp_path, picture):
    """Seeded labels with awkward names, and images that share a name across folders."""

    def make(seed):
        rng = np.random.default_rng(seed)
        categories = []
        for number in range(rng.integers(1, 4)):
            names = tuple(rng.permutation(NAMES)[: rng.integers(2, 9)].tolist())
            edges = tuple((i, i + 1) for i in range(rng.integers(len(names))))
            categories.append(Category(3 * number + 2, f"kind é{number}", names, edges))
        images = []
        for number in range(rng.integers(3, 6)):
            size = rng.integers(40, 90, 2).tolist()
            name = f"set {number % 2}/bild_ü+{number // 2}.PNG"
            picture(f"in/{name}", size, (number, 0, 0))
            image = ImageEntry(2**60 + number, name, *size)
            kinds = [c for c in categories for _ in range(rng.integers(number == 0, 3))]
            for category in kinds:
                visibility = rng.integers(0, 3, category.num_keypoints)
                visibility[rng.integers(len(visibility))] = 2
                points = (rng.random((len(visibility), 2)) * size).round(3)
                points[visibility == 0] = 0
                box = tuple((rng.random(4) * 19 + 1).round(2).tolist())
                image.instances.append(
                    Instance(points, visibility, category.id, box=box)
                )
            images.append(image)
        return LabelSet(categories, images, source=tmp_path / "in" / "labels.json")

    return make


@pytest.fixture
def dataset():
    """A small COCO dataset, as parsed JSON."""
    return {
        "categories": [
            {
                "id": 7,
                "name": "mouse",
                "keypoints": ["nose", "ear", "tail"],
                "skeleton": [[1, 2], [2, 3]],
            }
        ],
        "images": [
            {"id": 9, "file_name": "b.png", "width": 200, "height": 100},
            {"id": 4, "file_name": "a.png", "width": 200, "height": 100},
        ],
        "annotations": [
            {
                "id": 3,
                "image_id": 4,
                "category_id": 7,
                "keypoints": [10, 20, 2, 30.5, 40, 1, 0, 0, 0],
                "bbox": [5, 6, 50, 60],
            },
            {
                "id": 1,
                "image_id": 4,
                "category_id": 7,
                "keypoints": [110, 20, 2, 130, 40, 2, 150, 60, 2],
                "bbox": [100, 10, 60, 60],
            },
        ],
    }
