"""Skeleton pictures for the stand-in's ControlNet, varied as tools vary them."""

import math

import cv2
import numpy as np
import scenes

# The OpenPose drawing: COCO index of each slot (17 is the neck), limbs, RGB colours.
OPENPOSE = [0, 17, 6, 8, 10, 5, 7, 9, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3]
LIMBS = list(
    zip(
        [1, 1, 2, 3, 5, 6, 1, 8, 9, 1, 11, 12, 1, 0, 14, 0, 15],
        [2, 5, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 0, 14, 16, 15, 17],
        strict=True,
    )
)
RAMP = [255] * 4 + [170, 85] + [0] * 7 + [85, 170] + [255] * 3
COLOURS = [(RAMP[i], RAMP[i - 6], RAMP[i - 12]) for i in range(18)]


def draw_pose(
    people: np.ndarray, stick: int = 4, by_person: bool = False
) -> np.ndarray:
    """Draw (P, 17, 2) keypoints on 512 px a side. NaN marks a missing joint."""
    canvas = np.zeros((512, 512, 3), np.uint8)
    slots = np.concatenate([people, people[:, 5:7].mean(1, keepdims=True)], 1)[
        :, OPENPOSE
    ].tolist()
    for group in [[person] for person in slots] if by_person else [slots]:
        for (a, b), colour in zip(LIMBS, COLOURS, strict=False):
            for (ax, ay), (bx, by) in ((person[a], person[b]) for person in group):
                if not math.isnan(ax + bx):
                    axes = int(math.hypot(ax - bx, ay - by) / 2), stick
                    angle = int(math.degrees(math.atan2(ay - by, ax - bx)))
                    outline = cv2.ellipse2Poly(
                        (int((ax + bx) / 2), int((ay + by) / 2)), axes, angle, 0, 360, 1
                    )
                    cv2.fillConvexPoly(canvas, outline, [int(0.6 * c) for c in colour])
        for slot, colour in enumerate(COLOURS):
            for x, y in (person[slot] for person in group):
                if not math.isnan(x):
                    cv2.circle(canvas, (int(x), int(y)), stick, colour, -1)
    return canvas


def training_hint(job: tuple[int, np.ndarray, np.ndarray]) -> np.ndarray:
    seed, keypoints, yaws = job
    rng, people = np.random.default_rng(seed), 4 * keypoints
    for person, yaw in zip(people, yaws, strict=True):
        if scenes.view(yaw) == "back" and rng.random() < 0.7:
            person[:3] = np.nan
    people[rng.random(people.shape[:2]) < 0.03] = np.nan
    # Shuffled, so that the drawing order does not give away depth.
    canvas = draw_pose(
        rng.permutation(people), int(rng.choice([3, 4, 4, 4, 5, 6])), rng.random() < 0.5
    )
    method = cv2.INTER_AREA if rng.random() < 0.65 else cv2.INTER_LINEAR
    return cv2.resize(canvas, (scenes.SIZE,) * 2, interpolation=method).transpose(
        2, 0, 1
    )
