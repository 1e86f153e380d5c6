"""A toy world: a grey card with a coloured dot on each keypoint, on a noisy ground."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

NAMES = ["red", "green", "blue", "yellow"]
COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)]
CORNERS = np.array([(-0.25, -0.25), (0.25, -0.25), (0.25, 0.25), (-0.25, 0.25)])


class World:
    names = NAMES

    @staticmethod
    def ground(rng, width=96, height=80):
        return rng.integers(0, 30, (height, width, 3), dtype=np.uint8)

    @staticmethod
    def draw(image, rng, centre, size, jitter=0.12):
        """Returns the points and the box."""
        points = centre + size * (CORNERS + rng.uniform(-jitter, jitter, (4, 2)))
        low, high = np.array(centre) - size / 2, np.array(centre) + size / 2
        cv2.rectangle(image, low.astype(int), high.astype(int), (128, 128, 128), -1)
        for point, colour in zip(points, COLOURS, strict=True):
            cv2.circle(image, point.round().astype(int), round(size / 9), colour, -1)
        return points, [*low.tolist(), size, size]

    @classmethod
    def write(cls, folder, count, categories=1, seed=0):
        """A COCO file with `count` images of each category."""
        rng, images, annotations = np.random.default_rng(seed), [], []
        (folder / "images").mkdir(parents=True)
        for number in range(1, count * categories + 1):
            image = cls.ground(rng)
            points, box = cls.draw(image, rng, rng.uniform((40, 35), (56, 45)), 56)
            name = f"images/{number}.png"
            cv2.imwrite(str(folder / name), image[..., ::-1])
            images.append({"id": number, "file_name": name, "width": 96, "height": 80})
            annotations.append(
                {
                    "id": 100 + number,
                    "image_id": number,
                    "category_id": (number - 1) // count + 1,
                    "bbox": box,
                    "keypoints": np.c_[points, np.full(4, 2)].ravel().tolist(),
                }
            )
        kinds = [
            {
                "id": n,
                "name": f"card{n}",
                "keypoints": NAMES,
                "skeleton": [[1, 2], [3, 4]],
            }
            for n in range(1, categories + 1)
        ]
        path = folder / "labels.json"
        path.write_text(
            json.dumps(
                {"images": images, "annotations": annotations, "categories": kinds}
            )
        )
        return path

    @staticmethod
    def edit(path, change, name="edited.json"):
        """A changed copy of a COCO file, beside it."""
        data = json.loads(Path(path).read_text())
        change(data)
        Path(path).with_name(name).write_text(json.dumps(data))
        return Path(path).with_name(name)

    @staticmethod
    def points(path):
        """Each annotation's (K, 3) keypoints, by id."""
        listed = json.loads(Path(path).read_text())["annotations"]
        return {a["id"]: np.reshape(a["keypoints"], (-1, 3)) for a in listed}


@pytest.fixture(scope="session")
def world():
    return World


@pytest.fixture(scope="session")
def cards(tmp_path_factory):
    """24 labelled cards."""
    return World.write(tmp_path_factory.mktemp("cards"), 24)


@pytest.fixture
def supports(tmp_path):
    return World.write(tmp_path / "supports", 3, seed=1)


@pytest.fixture(scope="session")
def tiny_dino(tmp_path_factory):
    """A random DINOv2. Its tokens tell colours apart, which is all that cards need."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    model = Dinov2Model(
        Dinov2Config(
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            image_size=56,
            layerscale_value=0.1,
        )
    )
    folder = tmp_path_factory.mktemp("tiny-dino")
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def quick(tiny_dino):
    """The options that make the default model tiny."""
    return ["--backbone", tiny_dino, "--quality", "fast", "--device", "cpu"]


@pytest.fixture(scope="session")
def small(tiny_dino):
    """The options that make any recipe tiny."""
    settings = [
        "image_size=112",
        "dim=32",
        "batch_size=2",
        "val_episodes=1",
        "support_sets=2",
    ]
    return [
        "--backbone",
        tiny_dino,
        "--device",
        "cpu",
        *(w for s in settings for w in ("--set", s)),
    ]


@pytest.fixture(scope="session")
def pretrained():
    """The real default model."""
    from posekit import KeypointPredictor, PosekitError

    try:
        return KeypointPredictor.from_pretrained(
            quality="fast", rotations=1, device="cpu"
        )
    except PosekitError as error:
        pytest.skip(f"needs facebook/dinov2-small: {error}")
