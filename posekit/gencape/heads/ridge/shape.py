"""Fitting the supports' shape to a query's points."""

import torch
from torch import Tensor
from torch.nn import functional as F

# Tuned, and stored weights depend on them. Lengths are shares of the crop.
_REWEIGHTINGS = 4
_INLIER_RADIUS = 0.08
_FIRST_RADIUS = 0.3
_AFFINE_DAMPING, _LOCAL_DAMPING, _TURN_DAMPING = 0.003, 0.005, 0.008
_FLAT_DAMPING, _DEPTH_DAMPING, _LINE_DAMPING = 0.01, 0.001, 0.1


def fit_shape(shape: Tensor, points: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Move `shape` onto `points` by a robust similarity, mirrored if that fits better.

    Args:
        shape: (..., K, 2), like `points`.
        weights: (..., K) how far each point is trusted.

    Returns:
        The moved shape, and the weights lowered where a point is far from it.
    """
    x, y = shape.unbind(dim=-1)
    both = torch.stack([shape, torch.stack([-x, y], dim=-1)])  # (2, ..., K, 2)
    robust = weights
    for _ in range(_REWEIGHTINGS + 1):
        moved = similarity(both, points, robust)
        robust = weights / (
            1 + (moved - points).square().sum(dim=-1) / _INLIER_RADIUS**2
        )
    plain, mirrored = robust.sum(dim=-1, keepdim=True)
    better = mirrored > 1.0001 * plain
    return (
        torch.where(better[..., None], moved[1], moved[0]),
        torch.where(better, robust[1], robust[0]),
    )


def fit_held_shape(
    shape: Tensor,
    points: Tensor,
    weights: Tensor,
    held: Tensor,
    depth: Tensor | None = None,
    stiffness: Tensor | float = 1.0,
) -> tuple[Tensor, Tensor]:
    """`fit_shape` with no mirror, where weights `held` keep `shape` as it lies.

    Args:
        depth: (..., K) with it, the shape may also turn out of the picture's plane.
        stiffness: (..., 1, 1) multiplies the damping of that turn.
    """
    robust = weights / (1 + (shape - points).square().sum(dim=-1) / _FIRST_RADIUS**2)
    for _ in range(_REWEIGHTINGS):
        both = robust + held
        targets = shape.lerp(points, (robust / both.clamp(min=1e-12))[..., None])
        moved = similarity(shape, targets, both)
        if depth is not None:
            moved = moved + _turn_residual(moved, depth, targets, both, stiffness)
        misfit = (moved.detach() - points).square().sum(dim=-1)
        robust = weights / (1 + misfit / _INLIER_RADIUS**2)
    return moved, robust


def local_residual(fitted: Tensor, points: Tensor, heard: Tensor) -> Tensor:
    """(B, K, 2) how a damped similarity of its own neighbours moves each of `fitted`.

    A limb that swings thus carries its hidden end along.

    Args:
        heard: (B, K, K) for each point, the weights of the others.
    """
    shares = heard / (heard.sum(dim=-1, keepdim=True) + _LOCAL_DAMPING)
    residual = points - fitted
    drift = shares @ residual
    total = shares.sum(dim=-1, keepdim=True).clamp(min=1e-6)
    centre = shares @ fitted / total
    spread = shares @ _dot(fitted, fitted) - total * _dot(centre, centre)
    cos = shares @ _dot(fitted, residual) - _dot(centre, drift)
    sin = shares @ _dot(_turned(fitted), residual) - _dot(_turned(centre), drift)
    arm = (fitted - centre) / (spread.clamp(min=0) + _TURN_DAMPING)
    return drift + cos * arm + sin * _turned(arm)


def line_residual(fitted: Tensor, points: Tensor, heard: Tensor) -> Tensor:
    """(B, K, 2) how each of `fitted` must move for its edges to keep their directions.

    A chair's legs differ in length from one chair to the next, but stay upright.
    """
    across = F.normalize(_turned(fitted[:, :, None] - fitted[:, None]).detach(), dim=-1)
    shares = heard / (heard.sum(dim=-1, keepdim=True) + _LOCAL_DAMPING)
    weighted = (shares[..., None] * across).mT  # (B, K, 2, K)
    pull = weighted @ _dot(across, (points - fitted)[:, None])
    return (_damped_inverse(weighted @ across, _LINE_DAMPING) @ pull)[..., 0]


def affine_residual(fitted: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """(B, K, 2) how a damped affine fit, for foreshortening, moves `fitted`."""
    return _regressed(points - fitted, fitted, _shares(weights), _AFFINE_DAMPING)


def _turn_residual(
    fitted: Tensor,
    depth: Tensor,
    points: Tensor,
    weights: Tensor,
    stiffness: Tensor | float,
) -> Tensor:
    """The same with a third coordinate, which is fitted to what the two leave."""
    shares = _shares(weights)
    depth = depth[..., None].expand_as(fitted[..., :1])
    values = torch.cat([points - fitted, depth], dim=-1)
    values = values - (shares * values).sum(dim=-2, keepdim=True)
    flat = _regressed(values, fitted, shares, _FLAT_DAMPING * stiffness)
    moments = (shares * values[..., 2:]).mT @ (values - flat)  # (..., 1, 3)
    slope = moments[..., :2] / (moments[..., 2:] + _DEPTH_DAMPING * stiffness)
    return flat[..., :2] + (values - flat)[..., 2:] * slope


def _regressed(
    values: Tensor, fitted: Tensor, shares: Tensor, damping: Tensor | float
) -> Tensor:
    """The part of values (..., K, C) that is linear in the centred points."""
    centred = fitted - (shares * fitted).sum(dim=-2, keepdim=True)
    weighted = (shares * centred).mT
    return centred @ _damped_inverse(weighted @ centred, damping) @ (weighted @ values)


def _damped_inverse(matrix: Tensor, damping: Tensor | float) -> Tensor:
    """Of (..., 2, 2), by hand, because torch's solvers wait for the GPU."""
    eye = torch.eye(2, device=matrix.device)
    matrix = matrix + damping * eye
    xx, xy, yx, yy = matrix.flatten(-2)[..., None, None].unbind(dim=-3)
    return ((xx + yy) * eye - matrix) / (xx * yy - xy * yx)


def similarity(shape: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    shares = _shares(weights)

    def mean(values: Tensor) -> Tensor:
        return (shares * values).sum(dim=-2, keepdim=True)

    # A similarity of the centred shape is a mix of itself and its quarter turn.
    centred = shape - mean(shape)
    turned = _turned(centred)
    spread = mean(centred.square()).sum(dim=-1, keepdim=True).clamp(min=1e-9)
    cos = mean(centred * points).sum(dim=-1, keepdim=True) / spread
    sin = mean(turned * points).sum(dim=-1, keepdim=True) / spread
    return mean(points) + cos * centred + sin * turned


def _shares(weights: Tensor) -> Tensor:
    return (weights / weights.sum(dim=-1, keepdim=True).clamp(min=1e-12))[..., None]


def _turned(vectors: Tensor) -> Tensor:
    """(..., 2) by a quarter turn."""
    return torch.stack([-vectors[..., 1], vectors[..., 0]], dim=-1)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=-1, keepdim=True)
