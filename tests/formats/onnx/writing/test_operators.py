"""Each operator, as ONNX Runtime runs what is written for it."""

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.formats import onnx
from opsmith.formats.meanings.building import same_padding
from opsmith.ir import registry
from opsmith.ir.graph import Graph, numbered
from opsmith.tools.checker import comparing
from opsmith.tools.checker.subject import subject_of
from tests.formats.onnx.writing.support import check, kinds, run, written
from tests.formats.refusing import may_be_refused
from tests.support import free_axes, graph_of, integers, normal, pick

DTYPES = ("float16", "int8", "uint8", "int16", "int32", "int64", "bool")
# ONNX leaves overflow open, and ONNX Runtime saturates. It has no Col2Im of integers, nor ONNX a MaxPool of int64.
FLOATS_ONLY = ("pow", "prod", "overlap_add", "max_pool", "argmax_pool")
OPERATORS = [name for name, cls in registry.built_in.items() if cls.__module__.startswith("opsmith.")]


def cases_of(name):
    subject = subject_of(registry.built_in[name], seed=0, quick=True)
    for family in subject.main:
        yield family[0]
        if name not in ("conv", "rnn"):  # the sizes of their weights cannot be free
            yield family[0].but(free=True)
    for dtype in DTYPES[: 1 if name in FLOATS_ONLY else None]:
        yield from (family[0] for family in subject.others.get(dtype, [])[:1])


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize("name", OPERATORS)
def test_its_examples(name):
    for case in cases_of(name):
        if any(array.dtype.type.__module__ != "numpy" for array in case.arrays) or "float8" in str(case):
            continue  # ONNX Runtime takes no such arrays
        if name in ("div", "mod") and case.arrays[1].dtype.kind == "i":
            case.arrays[1][case.arrays[1] == -1] = 0  # the lowest integer over -1 ends ONNX Runtime's process
        node = case.node()
        try:
            model = written(Graph({x.name: x for x in node.inputs}, numbered(node.outputs)))
        except opsmith.Error as error:
            if "ONNX cannot express" in str(error) and may_be_refused(name, onnx):
                continue
            raise
        results = run(model, {x.name: array for x, array in zip(node.inputs, case.arrays, strict=True)})
        comparing.compare(case, list(results.values()), comparing.expected(case), str(case), None)


@pytest.mark.seeds(25)
def test_windows(rng):
    rank = pick(rng, (1, 2, 2, 3))
    x, window = normal(rng, 2, *integers(rng, 6, 9, rank), 4), integers(rng, 1, 3, rank)
    path = {"strides": integers(rng, 1, 3, rank), "dilations": integers(rng, 1, 2, rank)}
    weight, bias = normal(rng, 6, *window, 2), normal(rng, 6)
    reaches = [(taps - 1) * apart + 1 for taps, apart in zip(window, path["dilations"], strict=True)]
    explicit, is_same = [integers(rng, 0, reach - 1, 2) for reach in reaches], rng.random() < 0.5
    pooling = {"window": window, "ceil_mode": rng.random() < 0.5, **path}
    extras = integers(rng, 0, 1, rank)

    def layers(x):
        totals = map(same_padding, x.shape[1:-1], path["strides"], reaches)
        pads = [(total // 2, total - total // 2) for total in totals] if is_same else explicit
        return (
            ops.conv(x, weight, bias, groups=2, pads=pads, **path),
            ops.conv_transpose(x, weight, bias, groups=2, pads=pads, output_padding=extras, **path),
            ops.max_pool(x, pads=pads, **pooling),
            ops.average_pool(x, pads=pads, **pooling),
            ops.average_pool(x, pads=pads, count_include_pad=True, **pooling),
        )

    check(layers, x, free=free_axes(rng, range(rank + 1), 0.7))


@pytest.mark.seeds(4)
def test_slices(rng):
    bounds = [None, 0, 1, 4, 5, 9, -1, -3, -5, -6, -9]
    parts = [slice(pick(rng, bounds), pick(rng, bounds), pick(rng, (1, 2, -1, -1, -2))) for _ in range(25)]
    check(lambda x: [x[:, part] for part in parts], normal(rng, 2, 5), free=free_axes(rng, [1], 0.9))


@pytest.mark.seeds(12)
def test_resizing(rng):
    x, shape = normal(rng, 2, 5, 6, 3), (2, *integers(rng, 2, 13, 2), 3)
    sampling = {
        "mode": pick(rng, ("nearest", "linear", "cubic")),
        "coordinates": pick(rng, ("half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn")),
        "rounding": pick(rng, ("floor", "round_prefer_ceil")),
    }
    check(lambda x: ops.resize(x, shape=(x.shape[0], *shape[1:]), **sampling), x, free=free_axes(rng, [0, 1, 2]))


@pytest.mark.seeds(4)
def test_an_lstm_that_clips_its_cell_is_a_loop(rng, seed):
    direction = ("forward", "reverse", "bidirectional")[seed % 3]
    count = 1 + (direction == "bidirectional")
    arrays = [normal(rng, *shape) for shape in [(4, 3, count, 8), (count, 2, 8), (3, count, 2), (3, count, 2)]]
    arrays += [np.int32([4, 0, 2]), normal(rng, count, 6)] if seed % 2 == 0 else []
    model = check(lambda *xs: ops.lstm(*xs, direction=direction, cell_clip=0.3), *arrays, free={(0, 0): "time"})
    assert kinds(model)["Loop"] == count


@pytest.mark.parametrize("rounding", ["twice", "once", "short"])
def test_requantizing_is_exact(rng, rounding):
    x = rng.integers(-(2**17), 2**17, (64, 8)).astype(np.int32)
    operands = np.int32([2**30] * 4 + [*rng.integers(2**30, 2**31, 4)]), np.int32([-1, -2, -3, 1, -9, -4, 0, -31])
    check(lambda x: ops.requantize(x, *operands, dtype="int32", rounding=rounding), x)


def test_bfloat16_is_computed_in_float32(rng):
    def layer(x):
        half = x.astype("bfloat16")
        return ops.relu(half @ half.T).astype("float32")

    check(layer, normal(rng, 3, 8))


@pytest.mark.parametrize(
    ("function", "shapes", "kind", "opset"),
    [
        (lambda x, w, b: x @ w + b, [(2, 3), (3, 4), (4,)], "Gemm", 13),
        (lambda x: ops.hard_swish(x), [(3,)], "HardSwish", 14),
        (lambda x, w, b: ops.standardize(x) * w + b, [(2, 3, 4), (4,), (4,)], "LayerNormalization", 17),
        (lambda x: ops.gelu(x), [(3,)], "Gelu", 20),
        (lambda x, w: ops.rms_norm(x, w), [(2, 4), (4,)], "RMSNormalization", 23),
        (lambda *xs: ops.attention(*xs, causal=True), [(1, 2, 3, 4)] * 3, "Attention", 23),
    ],
)
def test_a_layer_is_one_node_at_the_first_opset_that_has_it(rng, function, shapes, kind, opset):
    model = check(function, *(normal(rng, *shape) for shape in shapes))
    assert (kinds(model), model.opset_import[0].version) == ({kind: 1}, opset)


def test_a_later_opset_changes_the_form_of_other_nodes(rng):
    def layers(x, points):
        return ops.gelu(ops.max(x, axes=(1,))), ops.sample(x, points), ops.dft(x, length=4, axis=1)

    assert check(layers, normal(rng, 1, 4, 3, 2), normal(rng, 1, 5, 2)).opset_import[0].version == 20


class Swish(opsmith.Elementwise, register=False):
    def reference(self, x):
        return x / (1 + np.exp(-x))

    def compose(self, x):
        return x * ops.sigmoid(x)


class Opaque(opsmith.Elementwise, register=False):
    source_names = {"onnx": "NoSuchOperator"}

    def reference(self, x):
        return np.cbrt(x)


def test_a_users_operator_is_written_as_it_is_composed(rng):
    assert kinds(check(Swish(), normal(rng, 5))) == {"Sigmoid": 1, "Mul": 1}


def test_a_users_operator_on_bytes_is_a_table():
    builder, scale = opsmith.GraphBuilder(), opsmith.Quantization(1.0)
    builder.output("y", opsmith.quantized(Opaque()(builder.input("x", "int8", (3,), scale)), "int8", scale))
    assert run(written(builder.build()), {"x": np.int8([-125, 8, 64])})["y"].tolist() == [-5, 2, 4]


def test_all_that_cannot_be_written_is_listed_and_the_old_file_stays(tmp_path):
    def layers(x, y):
        with opsmith.ir.graph.scoped("first"):
            x = Opaque()(x)
        with opsmith.ir.graph.scoped("second"):
            return Opaque()(x), ops.max_pool(y, window=(2,))

    (path := tmp_path / "model.onnx").write_bytes(b"old")
    with pytest.raises(opsmith.Error, match=r"Opaque: 'first', 'second'\n  MaxPool with a tensor\(int64\): 'second'"):
        opsmith.save(graph_of(layers, np.zeros(2, np.float32), np.zeros((1, 4, 1), np.int64)), path)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]
