"""The default model's head, with the weights that ship, on maps made by hand."""

import math

import numpy as np
import pytest
import torch

from posekit.datasets.synthetic.shapes import make_shape
from posekit.gencape.backbones.models import Backbone
from posekit.gencape.head_table import build_model
from posekit.gencape.heads.grid import squared_distances
from posekit.gencape.heads.refined import fine
from posekit.gencape.heads.refined.shape_model import (
    SHAPE_CHANNELS,
    ShapeModel,
    fit_shape_model,
)
from posekit.gencape.heads.ridge.shape import fit_held_shape, local_residual
from posekit.gencape.recipe import SHIPPED, shipped_recipe
from posekit.gencape.training.simulation import simulate
from posekit.gencape.types import QueryContext, Support

close = torch.testing.assert_close
N, ANCHORS = 24 * 24, 25


@pytest.fixture(scope="module")
def head():
    model = build_model(shipped_recipe(), Backbone(None, 12, {}))
    model.load_weights(SHIPPED.weights())
    return model.head.eval().requires_grad_(False)


@pytest.fixture
def pair():
    """A query that equals the supports' mean, with one clear peak for each point."""
    own = simulate(make_shape(3), 5, N, np.random.default_rng(0))
    places = own.support.filters[:, -SHAPE_CHANNELS:][:, :2]
    maps = 0.5 * torch.exp(-squared_distances(places, N) / (2 * 0.04**2))
    return own._replace(maps=maps, truth=places[ANCHORS:], extent=torch.ones(2))


def decode(head, pair):
    high_res = torch.zeros(1, fine.WIDTH, 84, 84, dtype=torch.int8)
    context = QueryContext(high_res, pair.extent[None])
    return head.decode(Support.stack([pair.support]), pair.maps[None], context)


def errors(output, pair):
    return (output.layers[-1][0] - pair.truth).norm(dim=-1)


def test_the_shipped_weights_are_small():
    assert sum(file.stat().st_size for file in SHIPPED.folder.iterdir()) < 5e6


def test_keypoints_may_come_in_any_order_and_with_padding(head, pair):
    K = len(pair.truth)
    own = torch.randperm(K, generator=torch.Generator().manual_seed(0))
    index = torch.cat([torch.arange(ANCHORS), ANCHORS + own, ANCHORS + own[:4]])
    support = pair.support.keypoints(index)
    support.shots[-4:] = 0
    plain = decode(head, pair)
    other = decode(head, pair._replace(support=support, maps=pair.maps[index]))
    close(other.layers[-1][:, :K], plain.layers[-1][:, own], atol=1e-4, rtol=0)
    close(other.scores[:, :K], plain.scores[:, own], atol=1e-3, rtol=0)


def test_a_hidden_keypoint_is_placed_by_the_others_and_doubted(head, pair):
    clear = decode(head, pair)
    pair.maps[ANCHORS + 2] = 0
    hidden = decode(head, pair)
    assert errors(clear, pair).max() < 0.02 and errors(hidden, pair)[2] < 0.06
    assert hidden.scores[0, 2] < clear.scores[0, 2]
    assert hidden.errors[0, 2] > 1.3 * clear.errors[0, 2]


def test_an_ear_on_the_snout_is_not_trusted(head, pair):
    ear = int((pair.truth - pair.truth[0]).norm(dim=-1).argmax())
    pair.maps[ANCHORS + ear] = pair.maps[ANCHORS]
    output = decode(head, pair)
    assert output.scores[0, ear] < 0.7 or errors(output, pair)[ear] < 0.08
    assert output.scores[0].median() > 0.85


def test_no_valid_keypoint_gives_finite_answers(head, pair):
    pair.support.shots[ANCHORS:] = 0
    output = decode(head, pair)
    assert all(part.isfinite().all() for part in (*output.layers, output.errors))


def test_the_layout_holds_the_mean_and_each_keypoint_s_spread():
    points = torch.tensor([[[0.2, 0.5], [0.7, 0.5], [9, 9]]] * 3)
    points[:, 1, 1] += torch.tensor([-0.3, 0, 0.3])
    points[0, 2] = torch.tensor([0.5, 0.1])
    labelled = torch.tensor([[True] * 3, [True, True, False], [True, True, False]])
    layout = ShapeModel.unpack(
        fit_shape_model(points, labelled), points[0], torch.ones(3)
    )
    close(layout.place, torch.tensor([[0.2, 0.5], [0.7, 0.5], [0.5, 0.1]]))
    close(layout.spread, torch.tensor([0, 0.3 * math.sqrt(2 / 3), 0]))


def test_a_held_fit_goes_part_of_the_way():
    shape, ones = torch.tensor([[0.0, 0], [1, 0], [0, 1]]), torch.ones(3)
    points = shape + 0.002
    for held, share in ((0, 1), (1, 0.5), (3, 0.25)):
        moved, _ = fit_held_shape(shape, points, ones, held * ones)
        close(moved, shape + 0.002 * share, atol=1e-5, rtol=0)


def test_a_swung_limb_carries_its_hidden_end_along():
    limb = torch.tensor([[[0.0, 0], [3, 0], [6, 0], [9, 0], [0, 9]]])
    swung = limb.clone()
    swung[0, :3] = torch.tensor([[0.0, 0], [0, 3], [0, 6]])
    heard = torch.zeros(1, 5, 5)
    heard[0, 3, :3] = 100
    moved = limb + local_residual(limb, swung, heard)
    close(moved[0, 3:], torch.tensor([[0.0, 9], [0, 9]]), atol=0.02, rtol=0)
