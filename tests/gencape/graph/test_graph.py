import math

import pytest
import torch

from posekit.gencape.graph.adjacency import normalise, symmetrise
from posekit.gencape.graph.inference import GraphInference
from posekit.gencape.graph.structure_vae import Posterior, StructureVAE
from posekit.gencape.graph.trace import GraphTrace
from posekit.gencape.graph.transfer import GraphTransfer
from posekit.gencape.heads.losses import offset_loss, vae_loss
from posekit.gencape.heads.paper.decoder import GraphFeedForward
from posekit.gencape.recipe import GenCapeRecipe
from posekit.gencape.types import Support

close = torch.testing.assert_close


def posterior(mu, variance):
    return Posterior(
        torch.tensor([[mu]]), torch.tensor([[variance]]).log(), torch.ones(1, 1)
    )


def test_kl_by_hand():
    # (1 + 1 - 1 - 0) / 2 + (0 + 4 - 1 - ln 4) / 2
    assert posterior([1.0, 0.0], [1.0, 4.0]).kl().item() == pytest.approx(
        2 - math.log(2)
    )


def test_samples_have_the_posterior_s_spread():
    torch.manual_seed(0)
    z = posterior([1.0], [4.0]).sample(20000)
    assert (z.mean().item(), z.std().item()) == pytest.approx((1, 2), abs=0.05)


def test_symmetry_and_row_sums_by_hand():
    edges = symmetrise(torch.tensor([[[2.0, 4, 9], [0, 6, 9], [9, 9, 9]]]))
    assert edges[0].tolist() == [[2, 2, 9], [2, 6, 9], [9, 9, 9]]
    graph = normalise(edges, torch.tensor([[True, True, False]]))
    close(graph[0], torch.tensor([[0.5, 0.5, 0], [0.25, 0.75, 0], [0, 0, 0]]))


def test_a_message_follows_the_sender_s_row():
    layer = GraphFeedForward(1, 1, dropout=0)
    for linear, weight in ((layer.own, 0), (layer.message, 1), (layer.out[-1], 1)):
        linear.weight.data.fill_(weight)
        linear.bias.data.zero_()
    out = layer(torch.tensor([[[8.0], [1.0]]]), torch.tensor([[[0.25, 0.75], [0, 1]]]))
    assert out.flatten().tolist() == [2, 7]


def test_table_7_has_its_size_and_equals_the_padded_form():
    assert (
        sum(p.numel() for p in StructureVAE(256, 32).parameters())
        == 6_553_856 + 16_448 + 330_000
    )
    vae, tokens = StructureVAE(8, 4), torch.randn(2, 5, 8)
    found = vae.encode(tokens, torch.ones(2, 5, dtype=torch.bool))
    padded = torch.cat([tokens, torch.zeros(2, 95, 8)], dim=1).flatten(1)
    mu = vae.moments(vae.hidden(padded).relu())[:, :4]
    close(found.mu[:, 0], mu)
    table = vae.edges(mu).sigmoid().view(2, 100, 100)
    close(vae.decode(found.mu[None], torch.zeros(2, 5, 2))[0], table[:, :5, :5])


def test_fusion_weights_by_hand():
    transfer = GraphTransfer(2, 2)
    transfer.gate.weight.data, transfer.gate.bias.data = torch.eye(2), torch.zeros(2)
    graphs = torch.tensor([1.0, 0.0]).view(2, 1, 1, 1)
    codes = torch.tensor([[[5.0, 0]], [[0, 5.0]]])
    sigmas = torch.tensor([[[0.5, 0.5]], [[1.0, 2.0]]])
    query = torch.tensor([[1.0, 0]])
    assert transfer("bayesian", graphs, codes, sigmas, query).item() == pytest.approx(
        0.75
    )
    assert transfer("query", graphs, codes, sigmas, query).item() == pytest.approx(
        math.e / (math.e + 1)
    )


def graphs_of(**settings):
    valid = torch.tensor([[True, True, True, False]])
    skeleton = torch.tensor(
        [[[0.0, 1, 1, 0], [1, 0, 0, 0], [1, 0, 0, 1], [0, 0, 1, 0]]]
    )
    support = Support(
        torch.zeros(1, 4, 8), torch.rand(1, 4, 2), valid, skeleton, torch.zeros(1)
    )
    module, trace = GraphInference(8, GenCapeRecipe(**settings)).eval(), GraphTrace()
    for _ in range(2):
        module(torch.randn(1, 4, 8), torch.randn(1, 8), support, trace)
    return [graph[0].detach() for graph in trace.final]


@pytest.mark.parametrize(
    "settings", [{}, {"order_free": True}, {"cgt": False}, {"graph": "random"}]
)
def test_rows_sum_to_one_without_the_invalid_keypoint(settings):
    for graph in graphs_of(**settings):
        close(graph.sum(dim=1), torch.tensor([1.0, 1, 1, 0]))
        assert not graph[:, 3].any()


def test_the_studies_graphs():
    assert graphs_of(graph="skeleton")[0][0].tolist() == pytest.approx(
        [0, 0.5, 0.5, 0], abs=1e-5
    )
    assert graphs_of(graph="uniform")[0][1].tolist() == pytest.approx(
        [1 / 3] * 3 + [0], abs=1e-5
    )
    assert not graphs_of(graph="none")[0].any()
    assert torch.equal(*graphs_of(iterative=False))
    assert not torch.equal(*graphs_of())


@pytest.mark.parametrize(
    ("uncertainty", "shares"), [("variance", (0.8, 0.2)), ("deviation", (2 / 3, 1 / 3))]
)
def test_eq_8_weighs_layers_by_their_certainty(uncertainty, shares, monkeypatch):
    recipe = GenCapeRecipe(
        layer_fusion="bayesian", uncertainty=uncertainty, latent_dim=1
    )
    module, trace = GraphInference(8, recipe).eval(), GraphTrace()
    posteriors = iter([posterior([0.0], [1.0]), posterior([0.0], [4.0])])
    edges = iter([torch.eye(2) / 2, 0.9 * (1 - torch.eye(2))])
    monkeypatch.setattr(module.vae, "encode", lambda *_: next(posteriors))
    monkeypatch.setattr(module.vae, "decode", lambda *_: next(edges)[None, None])
    support = Support(None, None, torch.ones(1, 2), None, None)
    for _ in range(2):
        graph = module(torch.zeros(1, 2, 8), torch.ones(1, 8), support, trace)
    assert graph[0, 0].tolist() == pytest.approx(shares, abs=1e-4)
    # Figure 3 shows each layer's own matrix, neither normalised nor mixed.
    assert trace.edges[1][0, 0].tolist() == pytest.approx([0, 0.9])


def test_losses_by_hand():
    trace = GraphTrace([posterior([1.0], [1.0])], [], [torch.full((1, 2, 2), 0.5)])
    loss, kl = vae_loss(trace, GenCapeRecipe(gamma=2.0, beta=100.0))
    assert (loss.item(), kl.item()) == pytest.approx((2 * (0.5 + 100 / 100**2), 0.5))
    points = torch.tensor([[[0.1, 0.2], [9.0, 9.0]]])
    counted = torch.tensor([[True, False]])
    assert offset_loss(
        [points, 2 * points], 0 * points, counted
    ).item() == pytest.approx(0.9)
