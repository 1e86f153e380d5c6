"""How well the supports predict each other, and which of them disagree."""

from dataclasses import dataclass

import numpy as np

from posekit.gencape.target import Target
from posekit.poses import Category

_FAR = 0.15  # of the box
_TIMES_USUAL = 3.0
_SURE = 0.8


@dataclass(frozen=True)
class SupportCheck:
    """Leave-one-out errors of one category's supports.

    Attributes:
        errors: (S, K) as a share of the box's longer side; NaN where not measured.
        pixels: (S, K) the same in pixels.
        suspects: The supports that disagree with the others: each one's image, and
            the keypoints in question.
    """

    category: Category
    errors: np.ndarray
    pixels: np.ndarray
    suspects: list[tuple[str, list[str]]]

    def by_keypoint(self) -> list[tuple[str, float, float]]:
        """Each measured keypoint's name and mean error, in pixels and % of the box."""
        columns = zip(
            self.category.keypoint_names, self.pixels.T, self.errors.T, strict=True
        )
        return [
            (name, float(np.nanmean(pixels)), 100 * float(np.nanmean(errors)))
            for name, pixels, errors in columns
            if not np.isnan(errors).all()
        ]


def check_supports(target: Target) -> SupportCheck | None:
    """None with fewer than three supports."""
    if not target.held_out:
        return None
    pixels, sure = [], []
    for shot in target.shots:
        guess, own = target.held_out[shot].instance, shot.instance
        distance = np.linalg.norm(guess.points - own.points, axis=1)
        pixels.append(np.where(guess.labelled & own.labelled, distance, np.nan))
        sure.append(guess.scores is not None and guess.scores >= _SURE)
    errors = np.array(pixels) / np.array([[shot.size] for shot in target.shots])

    # What the keypoint's harder supports come to, which one bad label cannot move.
    usual = [
        np.quantile(known, 0.8, method="lower") if len(known) > 2 else np.inf
        for known in (column[~np.isnan(column)] for column in errors.T)
    ]
    far = np.maximum(_FAR, _TIMES_USUAL * np.array(usual))
    suspects = []
    for index, shot in enumerate(target.shots):
        # A far miss blames the label only where the model is sure and usually right.
        odd = (errors[index] > far) & sure[index]
        if odd.any():
            frame = "" if shot.image.frame is None else f", frame {shot.image.frame}"
            names = [target.category.keypoint_names[k] for k in np.flatnonzero(odd)]
            suspects.append((shot.image.file_name + frame, names))
    return SupportCheck(target.category, errors, np.array(pixels), suspects)
