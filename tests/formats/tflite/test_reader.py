"""The ways in which a file can hold its tensors and operators, and the parts of it that a caller can choose."""

import runpy
import struct
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import opsmith
from opsmith.ir import registry
from opsmith.tools.scaffold import from_model
from tests.formats import models as onnx_models
from tests.formats.tflite.models import (
    Builder,
    LiteRT,
    OpResolverType,
    assert_same,
    check,
    ints,
    loaded,
    packed,
    sessions,
    uniform,
)
from tests.support import normal

EXAMPLE = Path(__file__).resolve().parents[3] / "examples/transpose_conv_bias.py"


@pytest.fixture
def plugins(monkeypatch):
    monkeypatch.setattr(registry, "operators", dict(registry.operators))
    monkeypatch.setattr(registry.translations, "maps", [{}, registry.translations.maps[-1]])


def two_layers(rng):
    b = Builder()
    middle = b.FULLY_CONNECTED(b.input(normal(rng, 1, 4), free=[0], name="x"), normal(rng, 3, 4), None, shape=(1, 3))
    b.graph.tensors[middle].name = "middle"
    b.graph.tensors[b.TANH(middle)].name = "y"
    return b


def sparse(b, dense, block, dtype=None):
    """A matrix, with its rows dense and the blocks along each listed."""
    blocks = dense.reshape(len(dense), -1, block)
    rows, columns = np.nonzero(blocks.any(2))
    segments = np.searchsorted(rows, np.arange(len(dense) + 1))
    listed = schema.DimensionMetadataT(1, 0, 1, schema.Int32VectorT(segments.tolist()), 3)
    listed.arrayIndices = schema.Uint8VectorT(columns.tolist())
    levels = [schema.DimensionMetadataT(0, len(dense)), listed, *[schema.DimensionMetadataT(0, block)] * (block > 1)]
    sparsity = schema.SparsityParametersT(list(range(len(levels))), [1] * (block > 1), levels)
    return b.constant(blocks[rows, columns].astype(dtype or dense.dtype), shape=dense.shape, sparsity=sparsity)


def test_sizes_are_free_where_the_signature_says_so(rng):
    content = two_layers(rng).content()
    assert str(loaded(content).outputs["y"].type) == "float32[x_0, 3]"
    assert loaded(content, inputs={"x": (5, None)}).outputs["y"].shape == (5, 3)


def test_cuts(rng):
    b = two_layers(rng)
    middle = opsmith.compile(loaded(b.content(), outputs=["middle"])).run(b.feed)
    rest = loaded(b.content(), inputs={"middle": (1, 3)})
    assert_same(opsmith.compile(rest).run(middle), LiteRT(b.content()).run(b.feed))
    with pytest.raises(opsmith.Error, match=r"no tensor 'midle'.*'middle'"):
        loaded(b.content(), outputs=["midle"])


def test_names_that_are_empty_or_the_same(rng):
    b = two_layers(rng)
    expected = LiteRT(b.content()).run(b.feed)
    for tensor, name in zip(b.graph.tensors, ["", "y", "y", "y"], strict=True):
        tensor.name = name
    assert_same(opsmith.compile(loaded(b.content())).run({"tensor_0": b.feed["x"]}), expected)


def test_weights_stay_in_the_file(rng, tmp_path):
    (weight,) = opsmith.load(two_layers(rng).save(tmp_path)).constants()
    owner = weight.data
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    assert type(owner).__name__ == "mmap"


def test_an_old_file_has_only_the_short_operator_code(rng):
    b = two_layers(rng)
    for code in b.model.operatorCodes:
        code.builtinCode = 0
    check(b)


@pytest.mark.parametrize("offset", [4096, 4099])
def test_a_buffer_past_the_flatbuffer(rng, offset):
    b = two_layers(rng)
    expected, data = LiteRT(b.content()).run(b.feed), b.model.buffers[1].data
    b.model.buffers[1] = schema.BufferT(offset=offset, size=len(data))
    for session in sessions(loaded(packed(b.model).ljust(offset, b"\0") + data)):
        assert_same(session.run(b.feed), expected)


@pytest.mark.parametrize("block", [1, 4])
def test_sparse_and_half_weights(rng, block):
    b, dense = Builder(), normal(rng, 5, 16) * np.repeat(rng.random((5, 16 // block)) < 0.4, block, 1)
    x = b.input(normal(rng, 2, 16))
    halves = b.DEQUANTIZE(b.DENSIFY(sparse(b, dense, block, np.float16)), dtype=np.float32)
    outputs = [b.FULLY_CONNECTED(x, weight, None) for weight in (halves, sparse(b, dense, block))]
    check(b, *outputs, resolver=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def test_weights_of_four_bits(rng):
    b, nibbles = Builder(), rng.integers(0, 16, (9, 2), np.uint8)
    weight = b.constant(nibbles[:, 0] | nibbles[:, 1] << 4, (0.1, 0), dtype="int4", shape=(3, 6))
    b.FULLY_CONNECTED(
        b.input(uniform(rng, np.int8, 4, 6), (0.05, 3)), weight, b.constant(ints(5, -9, 0), (0.005, 0)), q=(0.1, -1)
    )
    check(b)


def test_quantizing_and_dequantizing(rng):
    b = Builder()
    x = b.QUANTIZE(b.input(normal(rng, 50)), dtype=np.int8, q=(0.013, -20))
    others = [b.QUANTIZE(x, dtype=dtype, q=(0.007, zero)) for dtype, zero in [(np.uint8, 99), (np.int16, 0)]]
    check(b, x, *others, b.DEQUANTIZE(x, dtype=np.float32))


def test_the_two_roundings_differ_at_a_tie():
    b = Builder()
    x = b.input(np.array([[5]], np.int8), (1.0, 0))
    b.FULLY_CONNECTED(x, b.constant(np.array([[1]], np.int8), (1.0, 0)), None, q=(4.0, 0))
    results = [opsmith.compile(loaded(b.content(), rounding=it))(*b.feed.values()) for it in ("litert", "micro")]
    # 5 / 4 is 1 when rounded once, and 2 by way of 2.5 and 1.5.
    assert [y.item() for y in results] == [1, 2]
    with pytest.raises(opsmith.Error, match="rounding must be one of 'litert', 'micro'"):
        loaded(b.content(), rounding="up")


def test_onnx_has_no_signatures(rng):
    b = onnx_models.Builder()
    b.Relu(b.input(normal(rng, 2)))
    with pytest.raises(opsmith.Error, match="ONNX models have no signature"):
        loaded(b.model().SerializeToString(), signature="main")


def test_all_that_is_unsupported_is_listed_at_once(rng):
    b = Builder()
    x = b.FlexErf(b.input(normal(rng, 2)), custom=b"")
    b.LSH_PROJECTION(b.Sharpen(b.ADD(x, x, fusedActivationFunction=5), custom={"amount": 2}), x)
    with pytest.raises(opsmith.Error) as caught:
        loaded(b.content())
    for part in "FlexErf", "Flex operator", "ADD with activation SIGN_BIT", "LSH_PROJECTION", "opsmith op new Sharpen":
        assert part in str(caught.value)


@pytest.mark.usefixtures("plugins")
def test_a_custom_operator_takes_its_options_as_attributes_and_real_values(rng):
    class Sharpen(opsmith.Operator):
        amount: float
        taps: tuple[int, ...]
        source_names = {"tflite": "Sharpen"}

        def infer(self, x):
            return x

        def reference(self, x):
            return x * (self.amount * sum(self.taps))

        compose = reference

    b, x = Builder(), uniform(rng, np.int8, 9) // 4
    y = b.Sharpen(b.input(x, (0.5, 1)), q=(1.0, -2), custom={"amount": 2.0, "taps": [1, 2, -1]})
    for session in sessions(loaded(b.content())):
        assert_same(session.run(b.feed), {b.name(y): 2 * (x - 1) - 2})


@pytest.mark.usefixtures("plugins")
@pytest.mark.parametrize("options", [b"\1\0\0\0\xff", {"mode": "soft", "amount": 0.5, "sizes": [2, 3]}])
def test_an_operator_started_from_a_model_loads_it(rng, tmp_path, options):
    b = Builder()
    b.Sharpen(b.input(uniform(rng, np.uint8, 3), (0.5, 1)), custom=options)
    path = b.save(tmp_path)
    (plugin := tmp_path / "sharpen.py").write_text(
        from_model.source("Sharpen", "composed", from_model.missing_nodes(path, "Sharpen"))
    )
    runpy.run_path(str(plugin))
    with pytest.warns(UserWarning, match="placeholder"):
        assert opsmith.compile(path)(*b.feed.values()).tolist() == next(iter(b.feed.values())).tolist()


@pytest.mark.usefixtures("plugins")
def test_the_example_is_a_transposed_convolution(rng):
    runpy.run_path(str(EXAMPLE))
    x, weight, bias = normal(rng, 1, 4, 6, 3), normal(rng, 2, 2, 3, 3), normal(rng, 2)
    custom, plain = Builder(), Builder()
    custom.Convolution2DTransposeBias(custom.input(x), weight, bias, custom=struct.pack("<3i", 2, 3, 2))
    plain.TRANSPOSE_CONV(
        ints(1, 8, 18, 2), weight, plain.input(x), bias, dtype=np.float32, padding=1, strideW=3, strideH=2
    )
    (expected,) = LiteRT(plain.content()).run(plain.feed).values()
    np.testing.assert_allclose(opsmith.compile(loaded(custom.content()), backends=["cpu"])(x), expected, atol=1e-5)
