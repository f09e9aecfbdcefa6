"""What a written file holds, and what happens when there can be none."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import opsmith
from opsmith import ops
from opsmith.formats import control
from opsmith.ir import measures
from opsmith.ir.graph import Graph, Value, constant
from opsmith.ir.types import TensorType
from opsmith.ops.sizes import scalar_size
from tests.formats.tflite.models import Builder, LiteRT, assert_same, loaded
from tests.formats.tflite.writing.files import REFERENCE, XNNPACK, Written
from tests.support import assert_close, free_axes, graph_of, integers, normal, pick


def classifier(rng, batch="batch"):
    builder = opsmith.GraphBuilder()
    x = builder.input("image", "float32", (batch, 8, 8, 3))
    y = ops.conv(x, builder.constant(normal(rng, 32, 3, 3, 3), "filters"), strides=(2, 2), pads=((0, 1), (0, 1)))
    y = builder.name("features", ops.relu(y + normal(rng, 32)))
    builder.output("scores", ops.softmax(y.reshape(-1, 512) @ (normal(rng, 512, 32) / 50) + normal(rng, 32)))
    return builder.build()


def test_layers_are_fused_and_keep_their_names(rng):
    written = Written(classifier(rng)).check({"image": normal(rng, 3, 8, 8, 3)})
    assert written.codes == [("CONV_2D", 1), ("RESHAPE", 1), ("FULLY_CONNECTED", 1), ("SOFTMAX", 1)]
    names = [tensor.name.decode() for tensor in written.main.tensors]
    assert {"image", "filters", "features", "scores"} <= set(names) and len(set(names)) == len(names)


def test_the_signature_takes_any_batch(rng):
    graph, x = classifier(rng), normal(rng, 5, 8, 8, 3)
    interpreter = Interpreter(model_content=Written(graph).content)
    (image,) = interpreter.get_input_details()
    assert (list(image["shape"]), list(image["shape_signature"])) == ([1, 8, 8, 3], [-1, 8, 8, 3])
    results = interpreter.get_signature_runner("serving_default")(image=x)
    assert_same(results, opsmith.compile(graph, backends=["ref"]).run({"image": x}))


def test_the_same_graph_gives_the_same_bytes_and_is_not_changed(rng):
    graph = classifier(rng)
    text, first = str(graph), Written(graph).content
    assert Written(graph).content == first and str(graph) == text


def test_it_reads_back_with_its_metadata(rng):
    source, x = classifier(rng), normal(rng, 2, 8, 8, 3)
    metadata = {"description": "tiny", "licence": "MIT"}
    graph = loaded(Written(Graph(source.inputs, source.outputs, metadata=metadata)).content)
    assert graph.metadata == metadata
    assert_close(*(opsmith.compile(it, backends=["ref"])(x) for it in (graph, source)))


def test_outputs_that_are_inputs_constants_or_each_other(rng):
    x = normal(rng, 2, 3)
    graph = graph_of(lambda x, unused: (x, y := x + 1, y, constant(np.int32([4, 5]))), x, x)
    Written(graph).check({"x0": x, "x1": x})


@pytest.mark.parametrize(
    ("scheme", "share"), [("float16", 0.53), ("bfloat16", 0.53), ("weights8", 0.3), ("weights4", 0.2)]
)
def test_narrow_weights_stay_narrow(rng, scheme, share):
    graph, feed = classifier(rng, 2), {"image": normal(rng, 2, 8, 8, 3)}
    written = Written(opsmith.quantize(graph, [feed], scheme, backends=["ref"], report=None)).check(feed)
    assert len(written.content) < share * len(Written(graph).content) and not written.warnings


@pytest.mark.parametrize("scheme", ["weights8", "float16"])
def test_narrow_weights_of_a_grouped_transposed_convolution(rng, scheme):
    builder, feed = opsmith.GraphBuilder(), {"x": normal(rng, 1, 3, 3, 4)}
    x = builder.input("x", "float32", (1, 3, 3, 4))
    builder.output("y", ops.conv_transpose(x, normal(rng, 4, 3, 3, 1), groups=4, strides=(2, 2)))
    written = Written(opsmith.quantize(builder.build(), scheme=scheme, report=None)).check(feed)
    assert [kind for kind in written.kinds if kind != "DEQUANTIZE"] == ["TRANSPOSE_CONV"]


def test_a_quantized_table_is_not_widened_as_a_whole(rng):
    builder = opsmith.GraphBuilder()
    quantization = opsmith.Quantization(rng.uniform(0.1, 1, 50), 0, axis=0)
    table = builder.constant(rng.integers(-127, 127, (50, 8), np.int8), quantization=quantization)
    builder.output("rows", ops.gather(ops.dequantize(table), builder.input("ids", "int64", ("n",))))
    assert "DEQUANTIZE" not in Written(builder.build()).check({"ids": np.array([3, -1, 49])}).kinds


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_weights_with_a_zero_point_for_each_channel(rng, dtype):
    builder, x = opsmith.GraphBuilder(), normal(rng, 1, 5, 5, 4)
    quantization = opsmith.Quantization(rng.uniform(0.1, 1, 8), rng.integers(1, 99, 8), axis=0)
    weight = builder.constant(rng.integers(0, 127, (8, 3, 3, 4), dtype), quantization=quantization)
    builder.output("y", ops.conv(builder.input("x", "float32", x.shape), weight))
    assert Written(builder.build()).check({"x": x}).kinds == ["DEQUANTIZE", "CONV_2D"]


def test_a_reshaped_tensor_is_not_overwritten_while_it_is_needed(rng):
    def function(x):
        y = ops.exp(x) * 2
        return ops.sum(y.reshape(3, 4) + 1) * y

    x = normal(rng, 4, 3)
    Written(graph_of(function, x)).check({"x0": x})


@pytest.mark.parametrize("joined", [lambda x, gate: x * gate * 0.5, lambda x, gate: gate * (0.5 * x)])
def test_an_exported_gelu_is_one_operator(rng, joined):
    x = normal(rng, 3, 5)
    graph = graph_of(lambda x: joined(x, ops.erf(x / 2**0.5) + 1), x)
    assert Written(graph).check({"x0": x}).kinds == ["GELU"]


@pytest.mark.seeds(25)
def test_windows(rng):
    rank, kind = pick(rng, [1, 2, 2, 2, 3]), pick(rng, ["conv", "conv_transpose", "max_pool", "average_pool"])
    x, window = normal(rng, 2, *integers(rng, 5, 9, rank), 4), integers(rng, 1, 3, rank)
    attributes = {"strides": integers(rng, 1, 3, rank), "dilations": integers(rng, 1, pick(rng, [1, 1, 2]), rank)}
    attributes["pads"] = [integers(rng, 0, size - 1, 2) for size in window]
    if kind.startswith("conv"):
        attributes["groups"] = groups = pick(rng, [1, 1, 2, 4])
        operands = normal(rng, 8, *window, 4 // groups), normal(rng, 8)
    else:
        operands, attributes = (), attributes | {"window": window, "ceil_mode": pick(rng, [False, True])}
    if kind == "conv_transpose":
        attributes["output_padding"] = integers(rng, 0, 1, rank)
    if kind == "average_pool":
        attributes["count_include_pad"] = pick(rng, [False, True])
    graph = graph_of(lambda x: getattr(ops, kind)(x, *operands, **attributes), x, free=free_axes(rng, range(rank + 1)))
    Written(graph).check({"x0": x})


@pytest.mark.seeds(5)
def test_transposes_of_more_axes_than_the_kernel_takes(rng):
    x, order = normal(rng, *integers(rng, 2, 3, 8)), rng.permutation(8).tolist()
    Written(graph_of(lambda x: x.transpose(order), x)).check({"x0": x})


@pytest.mark.seeds(5)
def test_broadcasting_over_more_axes_than_the_kernels_take(rng):
    a, b = (normal(rng, *integers(rng, 1, 2, 7)) for _ in range(2))
    Written(graph_of(lambda a, b: ops.where(a < b, a * b, a), a, b)).check({"x0": a, "x1": b})


@pytest.mark.seeds(15)
def test_resizing(rng):
    x, mode = normal(rng, 1, *integers(rng, 2, 6, 2), 2), pick(rng, ["nearest", "linear"])
    factors, is_whole = integers(rng, 1, 3, 2), pick(rng, [False, True])
    coordinates = pick(rng, ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])

    def resized(x):
        space = [size * factor + (not is_whole) for size, factor in zip(x.shape[1:], factors, strict=False)]
        return ops.resize(x, shape=(1, *space, 2), mode=mode, coordinates=coordinates, rounding=rounding)

    rounding = pick(rng, ["floor", "round_prefer_floor", "round_prefer_ceil"])
    Written(graph_of(resized, x, free=free_axes(rng, (1, 2)))).check({"x0": x})


def with_control(function):
    x = Value(TensorType("float32", ("n", 3)), "x")
    with measures.measuring({"n"}) as found:
        outputs = {f"y{number}": y for number, y in enumerate(function(x))}
    return Graph({"x": x}, outputs, sizes=found.sizes)


def test_a_branch(rng):
    def function(x):
        return control.branch(measures.measured(ops.sum(x) > 0), lambda: [ops.exp(x)], lambda: [x[1:] * x.shape[0]])

    written = Written(with_control(function))
    assert written.counts["IF"] == 1
    for sign in 1, -1:
        written.check({"x": sign * abs(normal(rng, 4, 3))})


def test_a_loop_that_stacks_for_as_long_as_the_data_says():
    def body(count, carried):
        y = carried[0] * 2 + scalar_size(count).astype("float32")
        return measures.measured(ops.max(y) < 100), [y, ops.sum(y, axes=(0,))]

    written = Written(with_control(lambda x: control.repeat(control.ENDLESS, 1, [x], body)))
    assert written.counts["WHILE"] == 1
    for start in 1, 30:
        written.check({"x": np.full((2, 3), start, np.float32)})


@pytest.mark.parametrize("resolver", [REFERENCE, XNNPACK])
def test_state_lasts_from_run_to_run(rng, resolver):
    builder = Builder()
    x, state = builder.input(normal(rng, 2, 3), name="x"), builder.variable(np.float32, (2, 4))
    builder.RNN(x, normal(rng, 4, 3), normal(rng, 4, 4), normal(rng, 4), state, fusedActivationFunction=1)
    source, written = LiteRT(builder.content()), LiteRT(Written(loaded(builder.content())).content, resolver)
    for _ in range(3):
        feed = {"x": normal(rng, 2, 3)}
        assert_same(written.run(feed), source.run(feed))


class Mish(opsmith.Elementwise, register=False):
    def reference(self, x):
        return x * np.tanh(np.logaddexp(0, x))

    def compose(self, x):
        return x * ops.tanh(ops.softplus(x))


class Opaque(opsmith.Elementwise, register=False):
    def reference(self, x):
        return np.cbrt(x)


def test_a_users_operator_is_written_as_what_it_is_composed_of(rng):
    x = normal(rng, 3, 5)
    assert "CUSTOM" not in Written(graph_of(Mish(), x)).check({"x0": x}).kinds


def test_all_that_cannot_be_expressed_is_listed_and_the_old_file_stays(tmp_path):
    builder = opsmith.GraphBuilder()
    x = builder.input("x", "float32", (3, 3))
    builder.output("y", builder.name("volume", ops.det(builder.name("root", Opaque()(x)))))
    (path := tmp_path / "model.tflite").write_bytes(b"old")
    with pytest.raises(opsmith.Error, match=r"(?s)model.tflite: TFLite cannot.*Opaque: 'root'\n  Det: 'volume'"):
        opsmith.save(builder.build(), path)
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]


def test_what_a_subgraph_cannot_express_is_listed_with_the_rest():
    def function(x):
        return [
            Opaque()(*control.branch(measures.measured(ops.sum(x) > 0), lambda: [ops.det(x[:3])], lambda: [x[0, 0]]))
        ]

    with pytest.raises(opsmith.Error) as caught:
        Written(with_control(function))
    assert "Det" in str(caught.value) and "Opaque" in str(caught.value)


def test_64_bits_that_become_32_are_reported(rng):
    x = normal(rng, 4).astype(np.float64)
    (warning,) = Written(graph_of(ops.exp, x)).check({"x0": x}).warnings
    assert "32 bits" in warning and "Exp" in warning
