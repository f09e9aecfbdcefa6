import gguf
import numpy as np
import pytest

import opsmith
from opsmith import nn
from opsmith.ops.blocks.encodings import ENCODINGS, Encoded
from tests.support import kernel_kinds, normal

IDS = {"ids": opsmith.TensorType("int64", ("n",))}
Q8_0 = gguf.GGMLQuantizationType.Q8_0


class Tied(nn.Module):
    def __init__(self):
        self.embedding, self.head = nn.Embedding(20, 64), nn.Linear(64, 20)
        self.head.weight = self.embedding.parameters()["weight"]

    def forward(self, ids):
        return self.head(self.embedding(ids))


@pytest.fixture
def raw(rng):
    return gguf.quantize(normal(rng, 20, 64), Q8_0)


def tied(raw, **others):
    bias = Encoded.of(np.arange(20), ENCODINGS["f16"])
    return Tied().load({"embedding.weight": Encoded(ENCODINGS["q8_0"], (20, 64), raw), "head.bias": bias, **others})


def test_layers_use_the_stored_bytes(raw, tmp_path):
    module, weight, ids = tied(raw), gguf.dequantize(raw, Q8_0), np.array([3, 19, 0])
    graph, expected = module.graph(IDS), weight[ids] @ weight.T + np.arange(20)
    assert kernel_kinds(graph) == ["encoded_rows", "encoded_linear"]
    assert np.shares_memory(graph.nodes[0].inputs[1].data, raw)
    opsmith.save(graph, tmp_path / "tied.osm")
    for source in graph, tmp_path / "tied.osm":
        np.testing.assert_allclose(opsmith.compile(source, backends=["cpu"])(ids), expected, atol=1e-4)
    with pytest.warns(opsmith.FallbackWarning):
        np.testing.assert_allclose(module(ids), expected, atol=1e-4)


def test_other_code_reads_the_values(raw):
    np.testing.assert_array_equal(tied(raw).head.weight, gguf.dequantize(raw, Q8_0), strict=True)


def test_loading_does_not_read_a_matrix():
    tied(lambda: pytest.fail("it was read"))


def test_two_names_of_one_parameter_must_agree(raw):
    tied(raw, **{"head.weight": Encoded(ENCODINGS["q8_0"], (20, 64), raw.copy())})
    tied(raw, **{"head.weight": gguf.dequantize(raw, Q8_0)})
    with pytest.raises(opsmith.Error, match="differs from"):
        tied(raw, **{"head.weight": Encoded(ENCODINGS["q8_0"], (20, 64), raw[::-1])})
    with pytest.raises(opsmith.Error, match="misshapen"):
        tied(raw, **{"head.weight": Encoded(ENCODINGS["q8_0"], (19, 64), raw[1:])})


def test_experts_with_plain_weights(rng):
    weight, x, chosen = normal(rng, 4, 7, 5), normal(rng, 6, 5), rng.integers(0, 4, (6, 2))
    types = {"x": opsmith.TensorType.of(x), "chosen": opsmith.TensorType.of(chosen)}
    model = opsmith.compile(nn.Experts(4, 5, 7).load({"weight": weight}).graph(types), backends=["cpu"])
    np.testing.assert_allclose(model(x, chosen), np.einsum("ti,tkoi->tko", x, weight[chosen]), atol=1e-5)
