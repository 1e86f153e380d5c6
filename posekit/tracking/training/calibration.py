"""Setting each keypoint's scores so that they say how often it is right."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit

# In logits. A network is too sure of what it has learnt from a few labels, and the
# held-out ones are too like the others. Tuned on benchmarks/lab.py's jobs.
USUAL = -1.1
_SPREAD = 1.0  # between keypoints
_MOST = -0.7  # Above it, too many covered points would be sure.


def fitted_offset(scores: np.ndarray, right: np.ndarray) -> float:
    """The likeliest offset for one keypoint's raw scores on held-out animals.

    With few animals it stays near `USUAL`.

    Args:
        right: For each score, whether the point showed and was placed well.
    """
    logits = logit(np.clip(scores, 1e-3, 1 - 1e-3))

    def cost(offset: float) -> float:
        chances = expit(logits + offset)
        surprise = -np.log(np.where(right, chances, 1 - chances)).sum()
        return surprise + 0.5 * ((offset - USUAL) / _SPREAD) ** 2

    return round(float(minimize_scalar(cost, bounds=(-6, _MOST)).x), 2)
