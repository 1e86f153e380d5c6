import numpy as np
import pytest
from scipy.linalg import sqrtm

from posekit.metrics.distances import frechet_distance, kernel_distance


def features(seed, count=200, dim=8):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, dim)) @ rng.normal(size=(dim, dim)) + seed


def test_fid_in_one_dimension_by_hand():
    # Means 1 and 4, deviations 1 and 2.
    real, generated = np.array([[0.0], [1], [2]]), np.array([[2.0], [4], [6]])
    assert frechet_distance(real, generated) == pytest.approx(3**2 + 1**2)


def test_fid_is_eq_s12():
    x, g = features(1), features(2)
    sx, sg = np.cov(x.T), np.cov(g.T)
    shift = ((x.mean(0) - g.mean(0)) ** 2).sum()
    expected = shift + np.trace(sx + sg - 2 * sqrtm(sx @ sg).real)
    assert frechet_distance(x, g) == pytest.approx(expected)


def test_kid_by_hand():
    # With D = 2: k(x1, x2) = 1, k(g1, g2) = 8, k(x1, g2) = 8, k(x2, g1) = 1.
    real, generated = np.array([[2.0, 0], [0, 0]]), np.array([[0.0, 2], [1, 1]])
    assert kernel_distance(real, generated) == pytest.approx(1 + 8 - (8 + 1))
    assert kernel_distance(real, 2 * generated) == pytest.approx(1 + 125 - (27 + 1))


def test_kid_is_torchmetrics_without_the_matched_pairs():
    import torch

    kid = pytest.importorskip("torchmetrics.image.kid")
    x, g = features(1, count=1100), features(2, count=1100)
    theirs = kid.poly_mmd(torch.tensor(x), torch.tensor(g)).item()
    cross = kid.poly_kernel(torch.tensor(x), torch.tensor(g)).numpy()
    change = cross.mean() - cross[~np.eye(1100, dtype=bool)].mean()
    assert kernel_distance(x, g) == pytest.approx(theirs + 2 * change, rel=1e-10)


@pytest.mark.parametrize("distance", [frechet_distance, kernel_distance])
def test_a_copy_scores_zero_even_with_fewer_images_than_features(distance):
    few = features(1, count=5, dim=64)
    assert distance(few, few.copy()) == pytest.approx(0, abs=1e-6)
    assert distance(few[:1], few[:1]) is None
