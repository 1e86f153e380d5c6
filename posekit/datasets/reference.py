"""Estimated poses in the place of labels, for datasets that have none."""

import numpy as np

from posekit.poses.labels import Instance, box_around


def reference_pose(points: np.ndarray, labelled: np.ndarray) -> Instance:
    """An estimator's pose as a label.

    With no mask to measure, its area is that of its joints' extent, as COCO gives
    to results.
    """
    _, _, width, height = box_around(points[labelled], margin=0)
    return Instance(points.round(2), 2 * labelled, area=round(width * height, 2))
