import numpy as np
import pytest
import torch

from cenas_pl.models.graph import INPUT, Graph, GraphNetwork, Layer
from datamodules.images.input import Input


@pytest.mark.parametrize("op", ["depthwise", "max", "avg"])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (2, 1), (5, 2), (1, 2), (3, 1)])
def test_same_padding_follows_tensorflows_rule(op, kernel, stride):
    x = torch.randn(1, 1, 6, 7)
    layer = Layer("a", op, (INPUT,), 1, kernel, stride, "same")
    got = layer.apply([x], torch.ones(1, 1, kernel, kernel) if layer.weighted else None, None)

    def windows(length):
        count = -(-length // stride)
        before = max((count - 1) * stride + kernel - length, 0) // 2
        starts = (place * stride - before for place in range(count))
        return [slice(max(0, start), start + kernel) for start in starts]

    reduce = {"depthwise": np.sum, "max": np.max, "avg": np.mean}[op]
    expected = [[reduce(x[0, 0, r, c].numpy()) for c in windows(7)] for r in windows(6)]
    np.testing.assert_allclose(got[0, 0], expected, atol=1e-5)
    assert layer.output_shape((6, 7)) == got.shape[2:]


def test_costs_by_arithmetic_equal_pytorchs_count_on_a_wide_grey_input():
    layers = (
        Layer("a", "conv", (INPUT,), 4, 3, 2, "same", norm=1e-5),
        Layer("b", "depthwise", ("a",), 4, 3, 2, "same", bias=True),
        Layer("c", "conv", ("b",), 5, (3, 6)),
    )
    graph = Graph(layers, 2, Input(10, 22, colours=1))
    widths = {None: 1} | graph.widths()
    terms = [np.multiply(costs, widths[a] * widths[b]) for *costs, a, b in graph.cost_terms()]
    assert list(GraphNetwork(graph).cost().values()) == sum(terms).tolist()
