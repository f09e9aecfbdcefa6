"""Element-wise operators, movement, indexing and detection, against NumPy and cases worked by hand."""

import math

import numpy as np
import pytest

import opsmith
from tests.formats.models import kinds
from tests.formats.tensorflow.models import F32, I32, Net, Shape
from tests.support import normal, pick

UNARY = {
    **{name: getattr(np, name.lower()) for name in ("Abs", "Ceil", "Cos", "Cosh", "Exp", "Expm1", "Floor", "Log")},
    **{name: getattr(np, name.lower()) for name in ("Log1p", "Reciprocal", "Rint", "Round", "Sign", "Sin", "Sinh")},
    **{name: getattr(np, name.lower()) for name in ("Sqrt", "Square", "Tan", "Tanh", "IsNan")},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("cos", "sin", "tan", "cosh", "sinh", "tanh")},
    "IsInf": np.isinf,
    "IsFinite": np.isfinite,
    "Neg": np.negative,
    "Inv": np.reciprocal,
    "Rsqrt": lambda x: x**-0.5,
    "Erf": np.vectorize(math.erf, "f"),
    "Erfc": np.vectorize(math.erfc, "f"),
    "Relu": lambda x: x.clip(0),
    "Relu6": lambda x: x.clip(0, 6),
    "LeakyRelu": lambda x: np.maximum(x, x * 0.2),
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Selu": lambda x: 1.050701 * np.where(x > 0, x, 1.6732632 * np.expm1(x)),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.log1p(np.exp(x)),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Softmax": lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
    "LogSoftmax": lambda x: x - np.log(np.exp(x).sum(-1, keepdims=True)),
    "ZerosLike": np.zeros_like,
    "OnesLike": np.ones_like,
    "StopGradient": np.asarray,
}
BINARY = {
    **{"Add": np.add, "AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply},
    **{"Maximum": np.maximum, "Minimum": np.minimum, "Equal": np.equal, "NotEqual": np.not_equal},
    **{"Less": np.less, "LessEqual": np.less_equal, "Greater": np.greater, "GreaterEqual": np.greater_equal},
    **{"FloorDiv": np.floor_divide, "FloorMod": np.mod, "Mod": np.fmod, "TruncateMod": np.fmod},
    "Div": lambda a, b: (a / b).astype(a.dtype),
    "TruncateDiv": lambda a, b: np.trunc(a / b).astype(a.dtype),
    "SquaredDifference": lambda a, b: (a - b) ** 2,
}


def test_functions_of_one_tensor():
    net, x = Net(), np.float32([[-2.5, -0.5, 0.25], [0.5, 1.5, 7]])
    given, odd = net.input(x), np.float32([np.inf, np.nan, -np.inf, 0])
    with np.errstate(invalid="ignore"):
        net.check({net.node(kind, given): function(x) for kind, function in UNARY.items()})
    net.check({net.node(kind, net.input(odd)): UNARY[kind](odd) for kind in ("IsNan", "IsInf", "IsFinite")})


@pytest.mark.parametrize("dtype", [F32, I32])
def test_functions_of_two(dtype):
    net, a, b = Net(), np.array([[7], [-7], [2]], dtype), np.array([2, -2, 3], dtype)
    inputs = net.input(a, [0]), net.input(b)
    net.check({net.node(kind, *inputs): function(a, b) for kind, function in BINARY.items()})


def test_other_element_wise_operators(rng):
    net, a, b, mask = Net(), normal(rng, 3, 3), np.float32([2, 0, -1]), np.array([True, False, True])
    x, y, z, bits = net.input(a), net.input(b), net.input(mask), net.input([12, -3])
    net.check(
        {
            net.Select(z, x, net.Neg(x)): np.where(mask[:, None], a, -a),
            net.SelectV2(z, x, 0.0): np.where(mask, a, 0),
            net.DivNoNan(x, y): a * np.float32([0.5, 0, -1]),
            net.MulNoNan([1.0, math.inf, 1.0], y): b,
            net.Pow(net.Abs(x), y): abs(a) ** b,
            net.Atan2(x, y): np.arctan2(a, b),
            net.AddN(x, x, x, N=3): a * 3,
            net.ClipByValue(x, -0.5, 0.25): a.clip(-0.5, 0.25),
            net.LogicalOr(net.LogicalAnd(z, False), net.LogicalNot(z)): ~mask,
            net.BitwiseXor(net.BitwiseOr(net.BitwiseAnd(bits, 6), 1), net.Invert(bits)): np.int32([5 ^ -13, 5 ^ 2]),
            net.Cast(net.Mul(x, 5.0), SrcT=F32, DstT=I32, Truncate=False): (a * 5).astype(I32),
            net.Bitcast(y, type=np.dtype("uint8")): b.view(np.uint8).reshape(3, 4),
        }
    )


def test_products(rng):
    net, a, b = Net(), normal(rng, 2, 3, 4), normal(rng, 5, 4)
    x, y = net.input(a), net.input(b)
    net.check(
        {
            net.MatMul(y, y, transpose_a=True): b.T @ b,
            net.MatMul(y, y, transpose_b=True): b @ b.T,
            net.BatchMatMul(x, x, adj_x=True): a.swapaxes(1, 2) @ a,
            net.BatchMatMulV2(x, y, adj_y=True): a @ b.T,
            net.Einsum(x, y, equation="abc,dc->da"): np.einsum("abc,dc->da", a, b),
        }
    )


@pytest.mark.seeds(40)
def test_strided_slice_is_numpys_indexing(rng):
    net, x = Net(), normal(rng, 4, 5, 3, 4)

    def bound():
        return pick(rng, [None, *range(-6, 7)])

    key = [
        pick(rng, [int(rng.integers(-3, 3)), *[slice(bound(), bound(), pick(rng, [1, 2, -1, -2]))] * 2])
        for _ in range(3)
    ]
    for extra in pick(rng, [[], [None], [...], [None, ..., None]]):
        key.insert(rng.integers(len(key) + 1), extra)
    tests = {
        "begin_mask": lambda it: isinstance(it, slice) and it.start is None,
        "end_mask": lambda it: isinstance(it, slice) and it.stop is None,
        "ellipsis_mask": lambda it: it is ...,
        "new_axis_mask": lambda it: it is None,
        "shrink_axis_mask": lambda it: isinstance(it, int),
    }
    masks = {name: sum(test(item) << n for n, item in enumerate(key)) for name, test in tests.items()}
    spans = [it if isinstance(it, slice) else slice(it, it + 1) if isinstance(it, int) else slice(0) for it in key]
    bounds = [it.start or 0 for it in spans], [it.stop or 0 for it in spans], [it.step or 1 for it in spans]
    operands = map(net.input, bounds) if rng.random() < 0.25 else bounds
    y = net.StridedSlice(net.input(x, pick(rng, [(), (0, 1, 3)])), *operands, Index=I32, **masks)
    net.check({y: x[tuple(key)]})


@pytest.mark.parametrize("free", [(), (0, 1)])
def test_movement(rng, free):
    net, a = Net(), normal(rng, 2, 4, 2, 4)
    x, pads = net.input(a, free), [[0, 0], [1, 2], [0, 1], [0, 0]]
    halves, parts, unpacked = net.Split(3, x, num_split=2), net.SplitV(x, [1, -1, 1], 1), net.Unpack(x, num=4, axis=-1)
    spread = a.reshape(2, 4, 2, 2, 2, 1).swapaxes(2, 3).reshape(2, 8, 4, 1)
    first = net.Transpose(x, [0, 3, 1, 2])
    net.check(
        {
            net.Slice(x, [0, 1, 0, 2], [-1, 2, 1, -1]): a[:, 1:3, :1, 2:],
            halves[1]: a[..., 2:],
            parts[1]: a[:, 1:3],
            unpacked[2]: a[..., 2],
            net.Pack(x, net.Neg(x), axis=-1): np.stack([a, -a], -1),
            net.ConcatV2(x, halves, -1): np.concatenate([a, a[..., :2]], -1),
            net.Concat(1, x, parts): np.concatenate([a, a[:, :1]], 1),
            net.Pad(x, pads): np.pad(a, pads),
            net.PadV2(x, pads, 3.0): np.pad(a, pads, constant_values=3),
            net.MirrorPad(x, pads, mode="REFLECT"): np.pad(a, pads, "reflect"),
            net.MirrorPad(x, pads, mode="SYMMETRIC"): np.pad(a, pads, "symmetric"),
            net.ReverseV2(x, [1, -1]): a[:, ::-1, :, ::-1],
            net.ReverseSequence(x, [4, 2], seq_dim=1): np.stack([a[0, ::-1], a[1, [1, 0, 2, 3]]]),
            net.Tile(x, [2, 1, 3, 1]): np.tile(a, (2, 1, 3, 1)),
            net.Squeeze(net.ExpandDims(x, -2), squeeze_dims=[3]): a,
            net.BroadcastTo(x, net.BroadcastArgs([3, 1, 1, 1, 1], net.Shape(x))): np.stack([a] * 3),
            net.EnsureShape(net.IdentityN(1, x)[1], shape=Shape([2, None, 2, 4])): a,
            (y := net.DepthToSpace(x, block_size=2)): spread,
            net.SpaceToDepth(y, block_size=2): a,
            net.DepthToSpace(first, block_size=2, data_format="NCHW"): spread.transpose(0, 3, 1, 2),
            (y := net.SpaceToBatch(x, [[0, 0], [0, 0]], block_size=2)): np.concatenate(
                [a[:, row::2, column::2] for row in range(2) for column in range(2)]
            ),
            net.BatchToSpace(y, [[1, 0], [0, 0]], block_size=2): a[:, 1:],
        }
    )


def test_shape_arithmetic_leaves_no_node(rng):
    net, a = Net(), normal(rng, 3, 5, 4)
    shape = net.Shape(x := net.input(a, (0, 1)))
    rows = net.FloorDiv(net.Prod(net.Slice(shape, [0], [2]), 0), net.at(shape, 1))
    pairs = net.Cast(net.Mul(net.Cast(net.FloorDiv(net.Size(x), rows), DstT=F32), 0.5), DstT=I32)
    y = net.Reshape(x, net.Pack(rows, pairs, net.Sub(net.Rank(x), 4)))
    net.check({y: a.reshape(3, 10, 2)})
    assert kinds(net.load()) == ["Reshape"]


def test_generators():
    net = Net()
    count = net.at(net.ShapeN(1, net.input([1, 2, 3], [0]))[1], 0)
    net.check(
        {
            net.Range(0, count, 1): [0, 1, 2],
            net.Range(net.input(2.0), 0.0, -0.75): [2.0, 1.25, 0.5],
            net.LinSpace(1.0, 2.0, count): [1.0, 1.5, 2.0],
            net.Fill(net.Pack(count, 1), 7, index_type=I32): [[7]] * 3,
        }
    )
    (noise,) = net.run(net.RandomUniform([1000], dtype=F32, seed=0, seed2=0))
    assert 0 <= noise.min() < 0.02 and 0.98 < noise.max() < 1


def test_reductions_and_indexing(rng):
    net, a, order = Net(), normal(rng, 2, 4, 3), np.int32([3, 0, 3, 1])
    x, indices, row = net.input(a, [0]), net.input(order), net.input([1.0, 2.0, 4.0, 8.0])
    positive, column = net.Greater(x, 0.0), net.ExpandDims(indices, 1)
    best, unique = net.TopKV2(x, 2, sorted=True), net.Unique(indices)
    net.check(
        {
            **{net.node(kind, x, [0, -1]): getattr(a, kind.lower())((0, 2)) for kind in ("Mean", "Sum", "Prod", "Min")},
            net.Max(x, net.input(1), keep_dims=True): a.max(1, keepdims=True),
            net.Any(positive, 1): (a > 0).any(1),
            net.All(positive, 2): (a > 0).all(2),
            net.ArgMax(x, 1): a.argmax(1),
            net.ArgMin(x, -1, output_type=I32): a.argmin(-1).astype(I32),
            net.Cumsum(row, 0, exclusive=True, reverse=True): [14.0, 12.0, 8.0, 0.0],
            net.Cumprod(row, 0): [1.0, 2.0, 8.0, 64.0],
            net.SegmentSum(row, [0, 0, 2, 2]): [3.0, 0.0, 12.0],
            net.UnsortedSegmentProd(row, indices, 4): [2.0, 8.0, 1.0, 4.0],
            net.Gather(row, indices): [8.0, 1.0, 8.0, 2.0],
            net.GatherV2(x, indices, -2): a[:, order],
            net.GatherV2(x, [1, 3], 1, batch_dims=1): a[[0, 1], [1, 3]],
            net.GatherNd(x, [[1, 2]]): a[1, 2:3],
            net.ScatterNd(column, row, [5]): [2.0, 8.0, 0.0, 5.0, 0.0],
            net.TensorScatterAdd(row, column, row): [3.0, 10.0, 4.0, 13.0],
            net.TensorScatterUpdate(row, [[2]], [0.0]): [1.0, 2.0, 0.0, 8.0],
            net.SparseToDense([0, 2], [3], 5, -1): [5, -1, 5],
            net.OneHot(indices, 3, 1.0, 0.0, axis=0): np.eye(4, dtype=F32)[:3, order],
            net.InvertPermutation(net.input([2, 0, 1])): [1, 2, 0],
            net.MatrixBandPart(x, 1, -1): np.triu(a, -1),
            net.Where(positive): np.argwhere(a > 0),
            best: -np.sort(-a)[..., :2],
            best[1]: np.argsort(-a)[..., :2].astype(I32),
            unique: [3, 0, 1],
            unique[1]: [0, 1, 0, 2],
        }
    )
    with pytest.raises(opsmith.Error, match="out of range"):
        net.run(net.Gather(row, net.input(-1)))


def test_fake_quantization_moves_its_range_onto_zero():
    net = Net()
    x = net.input([[-1.0, 0.3], [0.7, 9.0]])
    # Three steps of 0.5 from -0.6 become -0.5, 0, 0.5, 1.
    net.check(
        {
            net.FakeQuantWithMinMaxArgs(x, min=-0.6, max=0.9, num_bits=2): [[-0.5, 0.5], [0.5, 1.0]],
            net.FakeQuantWithMinMaxVars(x, -0.8, 0.8, num_bits=2, narrow_range=True): [[-0.8, 0.0], [0.8, 0.8]],
            net.FakeQuantWithMinMaxVarsPerChannel(x, [0.0, 0.0], [0.0, 3.0], num_bits=2): [[0.0, 0.0], [0.0, 3.0]],
        }
    )


def test_dequantize():
    net = Net()
    unsigned, signed = net.input(np.uint8([0, 2, 255])), net.input(np.int8([-128, 0, 127]))
    net.check(
        {
            net.Dequantize(unsigned, -0.7, 126.8): [-0.7, 0.3, 126.8],
            net.Dequantize(unsigned, -0.7, 126.8, mode="MIN_FIRST"): [-0.5, 0.5, 127.0],
            net.Dequantize(signed, 0.0, 255.0): [0.0, 128.0, 255.0],
            net.Dequantize(signed, -256.0, 127.0, mode="SCALED"): [-256.0, 0.0, 254.0],
        }
    )


# The second overlaps the first by exactly a half, and the third, whose corners are swapped, by 0.9.
BOXES = np.float32([[0, 0, 1, 2], [0, 0, 1, 1], [1, 1.8, 0, 0], [5, 5, 6, 6]])


def test_non_max_suppression():
    net = Net()
    inputs = net.input(BOXES, [0]), net.input([0.9, 0.5, 0.8, 0.25], [0])
    padded = net.NonMaxSuppressionV4(*inputs, 5, 0.5, 0.0, pad_to_max_output_size=True)
    scored = net.NonMaxSuppressionV5(*inputs, 2, 0.4, 0.0, 0.0)
    net.check(
        {
            net.NonMaxSuppression(*inputs, 9, iou_threshold=0.95): [0, 2, 1, 3],
            net.NonMaxSuppressionV2(*inputs, 9, 0.5): [0, 1, 3],
            net.NonMaxSuppressionV3(*inputs, 9, 0.5, 0.25): [0, 1],
            padded: [0, 1, 3, 0, 0],
            padded[1]: 3,
            scored[1]: [0.9, 0.25],
        }
    )


@pytest.mark.parametrize("sets", [1, 2])
def test_combined_non_max_suppression(sets):
    net, boxes = Net(), np.stack([BOXES, BOXES / 2][:sets], 1)[None]
    scores = net.input([[[0.9, 0.0], [0.5, 0.0], [0.8, 0.7], [0.25, 0.6]]])
    y = net.CombinedNonMaxSuppression(net.input(boxes), scores, 2, 5, 0.5, 0.1, clip_boxes=False)
    picked = np.concatenate([boxes[:, [0, 2, 3, 1], [0, -1, -1, 0]], np.zeros((1, 1, 4), F32)], 1)
    net.check({y: picked, y[1]: [[0.9, 0.7, 0.6, 0.5, 0.0]], y[2]: [[0.0, 1.0, 1.0, 0.0, 0.0]], y[3]: [4]})


def test_shifts_hold_their_count_within_the_width():
    net = Net()
    inputs = net.input([-7, 7, 5, 1]), net.input([1, 2, -1, 40])
    net.check({net.LeftShift(*inputs): [-14, 28, 5, -(2**31)], net.RightShift(*inputs): [-4, 1, 5, 0]})


def test_roll_and_diagonals():
    net, x = Net(), np.arange(6, dtype=F32).reshape(2, 3)
    given, diagonals = net.input(x, [1]), np.stack([np.diag(row) for row in x])
    net.check(
        {
            net.Roll(given, [5, -1, 2], [-1, 0, 1]): np.roll(x, (-1, 7), (0, 1)),
            net.MatrixDiag(given): diagonals,
            net.MatrixDiagV3(given, 0, -1, -1, 9.0): diagonals + 9 * (1 - np.eye(3, dtype=F32)),
        }
    )
    with pytest.raises(opsmith.Error, match="main diagonal"):
        net.run(net.MatrixDiagV3(given, 1, -1, -1, 0.0))


def test_list_diff_of_data_and_of_axes():
    net, x = Net(), np.arange(6, dtype=F32).reshape(1, 2, 3)
    found, given = net.ListDiff(net.input([4, 1, 3, 1, 9]), net.input([3, 4])), net.input(x)
    others = net.ListDiff(net.Range(0, net.Rank(given), 1), [1])
    moved = net.Transpose(given, net.ConcatV2(others, [1], 0))
    net.check({found: [1, 1, 9], found[1]: [1, 3, 4], moved: x.transpose(0, 2, 1)})
