"""Objects in three dimensions, under a camera whose every number is known."""

import numpy as np
import pytest
import torch

from posekit.gencape.heads.refined.mirrors import choose_mirror
from posekit.gencape.heads.refined.rivals import with_rivals
from posekit.gencape.heads.refined.shape_model import depths
from posekit.gencape.heads.refined.slanted import (
    Pairing,
    semantic_likeness,
    slanted_partners,
)
from posekit.gencape.heads.ridge.shape import fit_held_shape, line_residual
from posekit.gencape.types import Features, Support
from posekit.poses.similarity import to_complex

close = torch.testing.assert_close

# One side of a seat, as height and depth: two feet, two corners, the top of its back.
SIDE = [(0.9, -0.4), (0.9, 0.4), (0.1, -0.4), (0.1, 0.4), (-0.9, 0.5)]
SEAT = np.array([(x, y, z) for x in (-0.5, 0.5) for y, z in SIDE])
PARTNERS = (5, 6, 7, 8, 9, 0, 1, 2, 3, 4)
KINDS = np.array([0, 0, 1, 1, 2] * 2)
# A horse from the side: nose, ear, withers, tail, then four knees and four hooves.
HORSE = np.array(
    [-9 - 2j, -7 - 6j, -3 - 4j, 6 - 3j]
    + [x + 1j * y for y in (3, 7) for x in (-3.5, -2.3, 4, 5.5)]
)


def seen(yaw, pitch=0.3, distance=np.inf):
    x, y, z = SEAT.T
    x, z = x * np.cos(yaw) + z * np.sin(yaw), z * np.cos(yaw) - x * np.sin(yaw)
    y, z = y * np.cos(pitch) - z * np.sin(pitch), z * np.cos(pitch) + y * np.sin(pitch)
    return np.c_[x, y] / (1 + z / distance)[:, None] / 3 + 0.5


def pairing(shots, kinds=KINDS):
    points = np.array(shots)
    looks = np.tile(0.9 * (kinds[:, None] == kinds) - 0.2, (len(points), 1, 1))
    return slanted_partners(points, np.ones(points.shape, bool), looks)


@pytest.mark.parametrize("yaw", [-0.7, -0.3, 0.4, 0.6])
def test_one_slanted_picture_tells_the_partners_from_other_look_alikes(yaw):
    noise = np.random.default_rng(0).normal(0, 0.005, (10, 2))
    assert pairing([to_complex(seen(yaw, distance=5) + noise)]) == (PARTNERS, False)


def test_a_picture_from_the_front_shows_no_depth():
    assert pairing([to_complex(seen(0))]) == (PARTNERS, True)


def test_shots_that_face_different_ways_agree():
    assert pairing([to_complex(seen(yaw)) for yaw in (-0.6, 0.5)]).partners == PARTNERS


@pytest.mark.parametrize("facing", [1, -1])
def test_front_and_hind_legs_are_no_partners_though_they_look_the_same(facing):
    horse = facing * HORSE.real + 1j * HORSE.imag
    assert pairing([horse], np.array([0, 1, 2, 3, 4, 4, 4, 4, 5, 5, 5, 5])) is None


def test_a_point_that_is_not_labelled_stands_for_itself():
    points = np.r_[0, to_complex(seen(0.5))][None]
    looks = np.pad(0.9 * (KINDS[:, None] == KINDS) - 0.2, (1, 0))[None]
    found = slanted_partners(points, np.arange(11)[None] > 0, looks)
    assert found.partners == (0, *(1 + own for own in PARTNERS))


def test_names_and_the_user_s_pairs_come_before_geometry():
    names, found = list("abcdefghij"), Pairing(PARTNERS, False)
    given = to_complex(seen(0.5)), np.ones(10, bool), np.eye(10), found
    assert choose_mirror(names, [], *given) == (PARTNERS, 0)
    assert choose_mirror(names, [("a", "b")], *given).partners[:2] == (1, 0)


def test_looks_are_read_from_the_last_block_of_both_crops():
    grid = torch.zeros(12, 12, 8)
    grid[2, 2, 4] = grid[2, 8, 4] = grid[9, 5, 5] = grid[2, 2, 0] = grid[9, 5, 0] = 1
    points = (np.array([[2, 2], [8, 2], [5, 9]]) + 0.5) / 12
    crops = (Features(own.flatten(0, 1)) for own in (grid, grid.flip(1)))
    looks = semantic_likeness(*crops, points, np.ones(3, bool))
    close(looks[0], torch.tensor([1.0, 1, -1]), atol=0.01, rtol=0)


def depth_of(shot, partners=PARTNERS):
    return depths(shot[None], np.ones((1, 10), bool), shot, partners)


def test_one_shot_and_its_partners_span_every_other_view():
    shot = seen(0.5)

    def misfit(*columns):
        basis = np.column_stack([shot, np.ones(10), *columns])
        return np.abs(basis @ np.linalg.lstsq(basis, seen(-0.2))[0] - seen(-0.2)).max()

    assert misfit(depth_of(shot)) < 1e-4 and misfit() > 0.08
    assert np.abs(depth_of(shot, range(10))).max() < 1e-4


def test_a_shape_with_depth_finds_a_hidden_corner_from_another_viewpoint():
    shape, query = (torch.tensor(seen(yaw)).float() for yaw in (0.6, 0.05))
    weights, depth = torch.ones(10), torch.tensor(depth_of(seen(0.6))).float()
    weights[1] = 0
    flat, turned = (
        (fit_held_shape(shape, query, weights, 0 * weights, own)[0] - query)[1].norm()
        for own in (None, depth)
    )
    assert turned < 0.04 and flat > 0.1


def test_a_corner_follows_its_upright_edge_across_and_its_level_edge_down():
    corner = torch.tensor([[[0.0, 0], [0, 1], [1, 0]]])
    moved = corner + torch.tensor([[9, 9], [0.11, 0.5], [0.7, -0.22]])
    heard = torch.zeros(1, 3, 3)
    heard[0, 0, 1:] = 100
    # Each edge has half the weight, against a damping of 0.1.
    expected = torch.tensor([0.11, -0.22]) * 0.5 / 0.6
    close(line_residual(corner, moved, heard)[0, 0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("rival", "share"), [(0.5, 0.5), (-1.0, 0.0)])
def test_a_view_that_matches_as_well_is_mixed_in_and_dissents(rival, share):
    # An anchor and two keypoints, with one channel of filter and then the dissent.
    filters = torch.tensor([[[1.0, 0]] * 3, [[3.0, 0]] * 3])[None]
    views = Support(filters, *torch.zeros(3, 1, 2, 3), torch.zeros(1, 2))
    points = torch.zeros(1, 2, 3, 2)
    points[0, 1, 2] = 0.9
    scores = torch.tensor([[0.5, rival]])
    chosen = with_rivals(views, torch.tensor([0]), scores, points, 1, 1).filters[0]
    mixed = 1 + 2 * share
    close(chosen, torch.tensor([[1, 0], [mixed, 0], [mixed, share]]))
    assert filters[0, 0, :, 0].tolist() == [1, 1, 1]
