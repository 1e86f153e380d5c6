"""COCO's 17 person keypoints."""

import numpy as np

from posekit.poses.labels import Category

_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
NAMES = ("nose", *(f"{side}_{part}" for part in _PAIRED for side in ("left", "right")))
INDEX = {name: index for index, name in enumerate(NAMES)}

FLIP = (0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15)
"""For each keypoint, the one that it becomes in a mirror image."""

SIGMAS = np.array(
    [0.026, *np.repeat([0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089], 2)]
)
"""The spread of COCO's annotators on each keypoint, as OKS uses it."""

SKELETON = (
    (15, 13), (13, 11), (16, 14), (14, 12), (11, 12), (5, 11), (6, 12), (5, 6), (5, 7),
    (6, 8), (7, 9), (8, 10), (1, 2), (0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6),
)  # fmt: skip

PERSON = Category(1, "person", NAMES, SKELETON, supercategory="person")
