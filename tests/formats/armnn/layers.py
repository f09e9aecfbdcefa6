"""A small network for each kind of layer and each of its variants."""

import numpy as np

from opsmith.formats.armnn import schema
from tests.formats.armnn.models import Network, held, info, single, steps, vectors
from tests.formats.models import normal

NEW = (1, 1, 1)
IMAGE, ROWS = normal(1, 5, 6, 4), normal(3, 4)
BYTES = (steps(np.uint8, 1, 5, 6, 4), 0.031, 120)
SIGNED = (steps(np.int8, 1, 5, 6, 4), 0.031, -7)
PATH = {"left": 1, "right": 0, "top": 2, "bottom": 1, "stride_x": 2, "stride_y": 1}
SCALES = [0.0011, 0.0023, 0.0017, 0.0007, 0.0013, 0.0029, 0.0019, 0.0005]


def weighted(weight, count):
    return {"weight": held(weight), "bias": held(normal(count)), "has_bias": True}


def per_channel(count, *shape):
    scales = np.float32(SCALES[:count])
    weight = held(steps(np.int8, *shape), scales, type="QSymmS8")
    return {
        "weight": weight,
        "bias": held(steps(np.int32, count, reach=3000), scales * np.float32(0.031)),
        "has_bias": True,
    }


def pool(function, x=IMAGE, out=(1, 6, 3, 4), **fields):
    return single("Pooling2d", x, out=out, **{"function": function, "window_x": 2, "window_y": 3, **PATH, **fields})


def lstm_weights(units=3, width=3, inputs=2, *, coupled=False, holes=False, norms=False, projected=False):
    gates = "fco" if coupled else "ifco"
    shapes = {"W": (units, inputs), "R": (units, width), "B": (units,)} | ({"N": (units,)} if norms else {})
    named = {f"{part}{gate}": shape for part, shape in shapes.items() for gate in gates}
    named |= {f"P{gate}": (units,) for gate in gates if holes and gate != "c"}
    named |= {} if coupled else {"Pi": (units,)}  # release 20.08 wants it even without peepholes
    named |= {"projection": (width, units), "projection_bias": (width,)} if projected else {}
    settings = {"is_coupled": coupled, "has_peepholes": holes, "has_norms": norms, "has_projection": projected}
    return {name: normal(*shape, seed=seed) for seed, (name, shape) in enumerate(named.items())}, settings


def lstm(activation=4, width=3, clips=(0, 0), **parts):
    weights, settings = lstm_weights(width=width, **parts)
    out = [(2, 9 if parts.get("coupled") else 12), (2, width), (2, 3), (2, width)]
    return single(
        "Lstm", normal(2, 2), normal(2, width), normal(2, 3, seed=1), out=out, activation=activation,
        cell_clip=clips[0], projection_clip=clips[1],
        weights={name: held(it) for name, it in weights.items()}, **settings,
    )  # fmt: skip


def q_lstm(width=3, **parts):
    weights, settings = lstm_weights(width=width, norms=True, **parts)
    kinds = {"W": ("int8", 1 / 64), "R": ("int8", 1 / 64), "P": ("int16", 2**-13), "N": ("int16", 2**-13)}
    kinds |= {"B": ("int32", 2**-23), "projection": ("int8", 1 / 64), "projection_bias": ("int32", 2**-13)}
    for name, array in weights.items():
        dtype, scale = kinds.get(name, kinds.get(name[0]))
        fields = {"type": "QSymmS8"} if dtype == "int8" else {}
        weights[name] = held((array.clip(-1.9, 1.9) / scale).astype(dtype), scale, **fields)
    hidden = (steps(np.int8, 2, width), 1 / 32 if parts.get("projected") else 1 / 128, 0)
    state = info((2, width), "int8", *hidden[1:])
    return single(
        "QLstm", (steps(np.int8, 2, 2), 1 / 1024, 3), hidden, (steps(np.int16, 2, 3, reach=2000), 2**-11, 0),
        out=[state, info((2, 3), "int16", 2**-11), state], weights=weights, hidden_scale=1 / 128, cell_clip=0.9,
        **dict.fromkeys(("input_scale", "forget_scale", "cell_scale", "output_scale"), 2**-11), **settings,
    )  # fmt: skip


def detection(*, regular):
    centres = np.float32([[0.5, 0.5], [0.5, 0.55], [0.5, 10.5], [0.5, 20.5], [0.55, 20.5], [0.5, 100.5]])
    return single(
        "DetectionPostProcess", normal(1, 6, 4) / 4, abs(normal(1, 6, 3)), out=[(1, 5, 4), (1, 5), (1, 5), (1,)],
        anchors=held(np.hstack([centres, np.ones((6, 2), np.float32)])), max_detections=5, max_classes_per_detection=1,
        detections_per_class=2, nms_score_threshold=0.1, nms_iou_threshold=0.5, num_classes=2, use_regular_nms=regular,
        x_scale=10, y_scale=8, w_scale=5, h_scale=4,
    )  # fmt: skip


def with_constant(kind, x, array, **fields):
    network = Network(fields.pop("versions", (1, 0, 0)))
    network.layer(kind, network.input(x), network.constant(array), **fields)
    return network


def filled():
    network = Network(NEW)
    network.Addition(ROWS, network.Fill(network.constant(np.int32([3, 4])), value=1.5, out=info((3, 4))))
    return network


def origins(axis, *starts):
    return {"axis": axis, "count": len(starts), "rank": len(starts[0]), "origins": vectors(*starts)}


# Those that Arm NN 20.08 runs.
OLD = {
    **{
        f"Activation {function}": lambda function=function: single("Activation", ROWS, function=function, a=0.7, b=-0.4)
        for function in [name for name in schema.ENUMS["Activation"] if name not in ("SoftReLu", "Sqrt", "Gelu")]
    },
    "Activation Sqrt": lambda: single("Activation", abs(ROWS), function="Sqrt"),
    "Activation uint8": lambda: single(
        "Activation", BYTES, function="TanH", a=1, b=1, out=info(IMAGE.shape, "uint8", 0.01, 99)
    ),
    **{
        kind: lambda kind=kind: single(kind, ROWS, normal(1, 4))
        for kind in ["Addition", "Subtraction", "Multiplication", "Division", "Maximum", "Minimum", "Prelu"]
    },
    "Addition int8": lambda: single("Addition", SIGNED, (steps(np.int8, 1, 1, 1, 4), 0.0173, 9)),
    "Addition int32": lambda: single("Addition", steps(np.int32, 3, reach=99), steps(np.int32, 3, reach=50, seed=1)),
    **{
        f"Comparison {function}": lambda function=function: single(
            "Comparison", ROWS.round(), normal(1, 4).round(), function=function, out=info((3, 4), "bool")
        )
        for function in ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "NotEqual"]
    },
    "Equal": lambda: single("Equal", ROWS.round(), normal(1, 4).round(), out=info((3, 4), "bool")),
    "Greater": lambda: single("Greater", ROWS, normal(1, 4), out=info((3, 4), "bool")),
    "Abs": lambda: single("Abs", ROWS),
    "Floor": lambda: single("Floor", ROWS),
    "Rsqrt": lambda: single("Rsqrt", abs(ROWS)),
    "Quantize": lambda: single("Quantize", np.arange(-9, 9, dtype="f4") / 4, out=info((18,), "int8", 0.5, 3)),
    "Quantize again": lambda: single("Quantize", BYTES, out=info(IMAGE.shape, "int16", 0.0007)),
    "Dequantize": lambda: single("Dequantize", SIGNED, out=info(IMAGE.shape)),
    "Convolution2d": lambda: single(
        "Convolution2d", IMAGE, out=(1, 4, 3, 3), layout="NHWC", dilation_y=2, **PATH, **weighted(normal(3, 3, 2, 4), 3)
    ),
    "Convolution2d NCHW": lambda: single(
        "Convolution2d", IMAGE, out=(1, 3, 7, 2), **PATH, weight=held(normal(3, 5, 3, 2))
    ),
    "Convolution2d float16": lambda: single(
        "Convolution2d", IMAGE.astype("f2"), out=(1, 3, 9, 3), **PATH, weight=held(normal(3, 5, 1, 1).astype("f2"))
    ),
    "Convolution2d per channel": lambda: single(
        "Convolution2d", SIGNED, out=(1, 6, 3, 3), layout="NHWC", **PATH, **per_channel(3, 3, 3, 2, 4)
    ),
    "DepthwiseConvolution2d": lambda: single(
        "DepthwiseConvolution2d", IMAGE, out=(1, 6, 3, 8), layout="NHWC", **PATH, **weighted(normal(2, 4, 3, 2), 8)
    ),
    "DepthwiseConvolution2d NCHW": lambda: single(
        "DepthwiseConvolution2d", IMAGE, out=(1, 10, 7, 2), **PATH, weight=held(normal(2, 5, 3, 2))
    ),
    "DepthwiseConvolution2d per channel": lambda: single(
        "DepthwiseConvolution2d", BYTES, out=(1, 6, 3, 8), layout="NHWC", **PATH, **per_channel(8, 2, 4, 3, 2)
    ),
    "TransposeConvolution2d": lambda: single(
        "TransposeConvolution2d", IMAGE, out=(1, 4, 11, 3), layout="NHWC", **PATH, **weighted(normal(3, 3, 2, 4), 3)
    ),
    "TransposeConvolution2d NCHW": lambda: single(
        "TransposeConvolution2d", IMAGE, out=(1, 2, 5, 7), **PATH, weight=held(normal(2, 5, 3, 2))
    ),
    "FullyConnected": lambda: single("FullyConnected", normal(2, 1, 2, 3), out=(2, 4), **weighted(normal(6, 4), 4)),
    "FullyConnected uint8": lambda: single(
        "FullyConnected",
        (steps(np.uint8, 2, 6), 0.031, 120),
        out=(2, 4),
        is_transposed=True,
        has_bias=True,
        weight=held(steps(np.uint8, 4, 6), 0.003, 131),
        bias=held(steps(np.int32, 4, reach=3000), 0.031 * 0.003),
    ),
    **{
        f"Pooling2d {function} {padding}": lambda function=function, padding=padding: pool(function, padding=padding)
        for function in ("Max", "Average")
        for padding in ("IgnoreValue", "Exclude")
    },
    "Pooling2d Ceiling": lambda: pool("Average", rounding="Ceiling", out=(1, 6, 4, 4)),
    "Pooling2d NCHW uint8": lambda: pool("Max", BYTES, layout="NCHW", out=(1, 5, 7, 2)),
    "Pooling2d global": lambda: single(
        "Pooling2d", IMAGE, out=(1, 1, 1, 4), function="Average", window_x=6, window_y=5
    ),
    "Pooling2d on padding": lambda: pool("Max", top=4, right=3, out=(1, 8, 4, 4)),
    **{
        f"Resize {method} {placing}": lambda method=method, placing=placing: single(
            "Resize", IMAGE, out=(1, 9, 4, 4), height=9, width=4, method=method, **{placing: True} if placing else {}
        )
        for method in ("NearestNeighbor", "Bilinear")
        for placing in ("", "align_corners", "half_pixel_centers")
    },
    "Resize NCHW uint8": lambda: single("Resize", BYTES, out=(1, 5, 12, 8), height=12, width=8, layout="NCHW"),
    "ResizeBilinear": lambda: single("ResizeBilinear", IMAGE, out=(1, 3, 7, 4), height=3, width=7),
    "Softmax": lambda: single("Softmax", ROWS, beta=0.7),
    "Softmax uint8": lambda: single("Softmax", BYTES, beta=1, out=info(IMAGE.shape, "uint8", 1 / 255)),
    "LogSoftmax": lambda: single("LogSoftmax", IMAGE, beta=1.5, axis=1),
    "Mean": lambda: single("Mean", IMAGE, axes=[1, 2], out=(1, 4)),
    "Mean of all": lambda: single("Mean", IMAGE, axes=[], out=(1,)),
    "ArgMinMax Max": lambda: single("ArgMinMax", SIGNED, function="Max", axis=-1, out=info((1, 5, 6), "int32")),
    "ArgMinMax Min": lambda: single("ArgMinMax", ROWS, function="Min", axis=0, out=info((4,), "int32")),
    **{
        f"{kind} {layout}": lambda kind=kind, layout=layout, fields=fields: single(kind, IMAGE, layout=layout, **fields)
        for layout, channels in (("NHWC", 4), ("NCHW", 5))
        for kind, fields in {
            "L2Normalization": {"epsilon": 2.0},
            "InstanceNormalization": {"gamma": 1.5, "beta": 0.3, "epsilon": 0.1},
            "Normalization": {"size": 3, "alpha": 0.3, "beta": 0.75, "k": 2},
            "BatchNormalization": {"epsilon": 0.1}
            | {
                name: held(abs(normal(channels, seed=n)))
                for n, name in enumerate(("mean", "variance", "beta", "gamma"))
            },
        }.items()
    },
    "L2Normalization of rows": lambda: single("L2Normalization", ROWS, layout="NHWC"),
    "Normalization Within": lambda: single("Normalization", IMAGE, region="Within", size=4, alpha=0.3, beta=0.5, k=1),
    "Reshape": lambda: single("Reshape", BYTES, shape=[-1, 8], out=(15, 8)),
    "Transpose": lambda: single("Transpose", IMAGE, order=[0, 3, 1, 2], out=(1, 4, 5, 6)),
    "Permute": lambda: single("Permute", IMAGE, order=[0, 3, 1, 2], out=(1, 6, 4, 5)),
    "Concat": lambda: single("Concat", ROWS, normal(3, 2), out=(3, 6), **origins(1, [0, 0], [0, 4])),
    "Concat uint8": lambda: single(
        "Concat", BYTES, (BYTES[0], 0.0173, 7), out=(1, 10, 6, 4), **origins(1, [0, 0, 0, 0], [0, 5, 0, 0])
    ),
    "Concat along two axes": lambda: single(
        "Concat",
        normal(2, 2),
        ROWS,
        normal(1, 2),
        normal(2, 6),
        out=(5, 6),
        **origins(0, [1, 4], [0, 0], [0, 4], [3, 0]),
    ),
    "Merger": lambda: single("Merger", ROWS, normal(2, 4), out=(5, 4), **origins(0, [2, 0], [0, 0])),
    "Splitter": lambda: single(
        "Splitter", ROWS, out=[(3, 1), (2, 3)], views=origins(0, [0, 0], [1, 1]), sizes=vectors([3, 1], [2, 3])
    ),
    "Slice": lambda: single("Slice", IMAGE, begin=[0, 1, 2, 0], size=[1, 3, 4, 2], out=(1, 3, 4, 2)),
    "StridedSlice": lambda: single(
        "StridedSlice",
        IMAGE,
        begin=[0, 3, -1, 1],
        end=[1, 4, 0, 0],
        strides=[1, 1, -2, 1],
        shrink_mask=2,
        end_mask=8,
        out=(1, 3, 3),
    ),
    "Stack": lambda: single("Stack", ROWS, normal(3, 4, seed=1), axis=1, count=2, shape=[3, 4], out=(3, 2, 4)),
    "Pad": lambda: single("Pad", ROWS, pads=[1, 0, 2, 1], value=1.5, out=(4, 7)),
    "Pad uint8": lambda: single("Pad", BYTES, pads=[0, 0, 1, 0, 0, 2, 0, 0], value=7, out=(1, 6, 8, 4)),
    "SpaceToBatchNd": lambda: single("SpaceToBatchNd", BYTES, blocks=[2, 3], pads=[1, 0, 2, 1], out=(6, 3, 3, 4)),
    "BatchToSpaceNd": lambda: single(
        "BatchToSpaceNd", normal(6, 2, 2, 3), blocks=[2, 3], crops=[1, 0, 2, 1], layout="NCHW", out=(1, 2, 3, 6)
    ),
    "SpaceToDepth": lambda: single("SpaceToDepth", IMAGE, block=2, layout="NCHW", out=(1, 20, 3, 2)),
    "DepthToSpace": lambda: single("DepthToSpace", normal(1, 2, 3, 8), block=2, out=(1, 4, 6, 2)),
    "DepthToSpace NCHW": lambda: single("DepthToSpace", normal(1, 8, 2, 3), block=2, layout="NCHW", out=(1, 2, 4, 6)),
    "Gather": lambda: with_constant("Gather", ROWS, np.int32([[2, 0], [1, 1]]), out=(2, 2, 4)),
    "Rank": lambda: single("Rank", IMAGE, out=info((1,), "int32", dimensionality=2)),
    "DetectionPostProcess": lambda: detection(regular=False),
    "DetectionPostProcess regular": lambda: detection(regular=True),
    "Lstm": lstm,
    "Lstm coupled": lambda: lstm(6, coupled=True, holes=True, clips=(0.5, 0)),
    "Lstm projected": lambda: lstm(3, 2, holes=True, norms=True, projected=True, clips=(0, 0.8)),
    "QLstm": q_lstm,
    "QLstm projected": lambda: q_lstm(2, coupled=True, holes=True, projected=True),
}


def new(kind, *inputs, **fields):
    return single(kind, *inputs, versions=NEW, **fields)


def with_weights(kind, x, weight, bias, **fields):
    network = Network(NEW)
    network.layer(kind, network.input(x), network.constant(weight), network.constant(bias), has_bias=True, **fields)
    return network


def overridden():
    network = Network(NEW)
    row = network.input(ROWS[0])
    row.seen_as = info((1, 4))
    network.ElementwiseBinary(ROWS, row, function="Sub")
    return network


def scattered(function, *, has_input=True):
    network = Network(NEW)
    first = network.input(ROWS) if has_input else network.constant(np.int32([3, 4]))
    network.ScatterNd(
        first, np.int32([[2], [0]]), normal(2, 4), function=function, has_input=has_input, out=info((3, 4))
    )
    start, updates = ROWS.copy() if has_input else np.zeros_like(ROWS), normal(2, 4)
    combine = {"Add": np.add, "Sub": np.subtract, "Max": np.maximum, "Min": np.minimum}.get(
        function, lambda _, new: new
    )
    start[[2, 0]] = combine(start[[2, 0]], updates)
    return network, start


def branched(truth):
    network = Network()
    if_false, if_true = network.Switch(ROWS, np.array([truth]), out=[ROWS.shape] * 2)
    network.Merge(network.Abs(if_true), network.Floor(if_false))
    return network


def windows(x, *shape):
    """Of (batch, *space, channels), with the window's axes last."""
    return np.lib.stride_tricks.sliding_window_view(x, shape, tuple(range(1, x.ndim - 1)))


VOLUME, POSITIVE, SQUARE = normal(1, 3, 4, 5, 2), abs(ROWS) + 0.5, normal(2, 3, 3)
PADDED = np.pad(VOLUME, [(0, 0), (1, 0), (0, 0), (0, 1), (0, 0)])
TRUTHS = ROWS > 0, normal(3, 4, seed=1) > 0
STEPS = {"stride_x": 2, "stride_y": 1, "stride_z": 1, "front": 1, "right": 1}

# Those that it does not, each with its result by NumPy.
LATER = {
    **{
        f"ElementwiseUnary {name}": lambda name=name, f=f: (
            new("ElementwiseUnary", POSITIVE, function=name),
            f(POSITIVE),
        )
        for name, f in {
            "Abs": np.abs,
            "Rsqrt": lambda x: x**-0.5,
            "Sqrt": np.sqrt,
            "Exp": np.exp,
            "Neg": np.negative,
            "Log": np.log,
            "Sin": np.sin,
            "Ceil": np.ceil,
        }.items()
    },
    **{
        f"ElementwiseBinary {name}": lambda name=name, f=f: (
            new("ElementwiseBinary", POSITIVE, normal(1, 4), function=name),
            f(POSITIVE, normal(1, 4)),
        )
        for name, f in {
            "Add": np.add,
            "Div": np.divide,
            "Maximum": np.maximum,
            "Minimum": np.minimum,
            "Mul": np.multiply,
            "Sub": np.subtract,
            "SqDiff": lambda a, b: (a - b) ** 2,
            "Power": np.power,
            "FloorDiv": np.floor_divide,
        }.items()
    },
    "ElementwiseBinary FloorDiv int32": lambda: (
        new("ElementwiseBinary", np.int32([7, -7, 6]), np.int32([2, 2, -3]), function="FloorDiv"),
        np.int32([3, -4, -2]),
    ),
    "Activation Gelu": lambda: (
        new("Activation", np.float32([-1, 0, 2]), function="Gelu"),
        np.float32([-0.15865525, 0, 1.95449974]),
    ),
    "Activation SoftReLu": lambda: (new("Activation", ROWS, function="SoftReLu"), np.log1p(np.exp(ROWS))),
    "Pooling2d L2": lambda: (
        new("Pooling2d", IMAGE, function="L2", window_y=2, window_x=3, stride_x=1, stride_y=1, out=(1, 4, 4, 4)),
        np.sqrt(windows(IMAGE**2, 2, 3).mean((-2, -1))),
    ),
    "Cast to int32": lambda: (new("Cast", np.float32([1.7, -1.7]), out=info((2,), "int32")), np.int32([1, -1])),
    "Fill": lambda: (filled(), ROWS + 1.5),  # release 20.08 reads every value as 1
    "LogicalNot": lambda: (new("ElementwiseUnary", TRUTHS[0], function="LogicalNot"), ~TRUTHS[0]),
    "LogicalAnd": lambda: (new("LogicalBinary", *TRUTHS, function="LogicalAnd"), TRUTHS[0] & TRUTHS[1]),
    "LogicalOr": lambda: (new("LogicalBinary", *TRUTHS, function="LogicalOr"), TRUTHS[0] | TRUTHS[1]),
    **{
        f"Reduce {name}": lambda name=name, f=f: (new("Reduce", ROWS, function=name, axes=[1], out=(3,)), f(ROWS, 1))
        for name, f in {"Sum": np.sum, "Max": np.max, "Mean": np.mean, "Min": np.min, "Prod": np.prod}.items()
    },
    "Cast": lambda: (new("Cast", np.int32([1, -5]), out=info((2,))), np.float32([1, -5])),
    "Cast down": lambda: (new("Cast", np.float32([1.7, -1.2, 300]), out=info((3,), "int8", 1)), np.int8([2, -1, 127])),
    "Cast quantized": lambda: (new("Cast", BYTES, out=info(IMAGE.shape)), BYTES[0].astype("f4")),
    "Shape": lambda: (new("Shape", IMAGE, out=info((4,), "int32")), np.int32(IMAGE.shape)),
    "Softmax axis": lambda: (new("Softmax", ROWS, beta=1, axis=0), np.exp(ROWS) / np.exp(ROWS).sum(0)),
    "ArgMinMax int64": lambda: (
        new("ArgMinMax", ROWS, function="Max", axis=1, out=info((3,), "int64")),
        ROWS.argmax(1),
    ),
    **{
        f"Pad {mode}": lambda mode=mode: (
            new("Pad", ROWS, pads=[1, 0, 2, 3], mode=mode, out=(4, 9)),
            np.pad(ROWS, [(1, 0), (2, 3)], mode.lower()),
        )
        for mode in ("Reflect", "Symmetric")
    },
    "ChannelShuffle": lambda: (new("ChannelShuffle", IMAGE, axis=2, groups=2), IMAGE[:, :, [0, 3, 1, 4, 2, 5]]),
    "ReverseV2": lambda: (with_constant("ReverseV2", IMAGE, np.int32([1, -1]), versions=NEW), IMAGE[:, ::-1, :, ::-1]),
    "Tile": lambda: (new("Tile", ROWS, repeats=[2, 3], out=(6, 12)), np.tile(ROWS, (2, 3))),
    "Gather axis": lambda: (new("Gather", ROWS, np.int32([3, 0]), axis=1, out=(3, 2)), ROWS[:, [3, 0]]),
    "GatherNd": lambda: (new("GatherNd", ROWS, np.int32([[2, 1], [0, 3]]), out=(2,)), ROWS[[2, 0], [1, 3]]),
    **{f"ScatterNd {name}": lambda name=name: scattered(name) for name in ("Update", "Add", "Sub", "Max", "Min")},
    "ScatterNd from zeros": lambda: scattered("Add", has_input=False),
    "an overridden input": lambda: (overridden(), ROWS - ROWS[0]),
    "FullyConnected from inputs": lambda: (
        new("FullyConnected", ROWS, normal(4, 2), normal(2), has_bias=True, has_constant_weight=False, out=(3, 2)),
        ROWS @ normal(4, 2) + normal(2),
    ),
    "DepthwiseConvolution2d from inputs": lambda: (
        with_weights(
            "DepthwiseConvolution2d",
            IMAGE,
            normal(1, 2, 3, 8),
            normal(8),
            stride_x=1,
            stride_y=1,
            layout="NHWC",
            out=(1, 4, 4, 8),
        ),
        np.einsum("nhwcyx,yxc->nhwc", windows(IMAGE.repeat(2, -1), 2, 3), normal(1, 2, 3, 8)[0]) + normal(8),
    ),
    "Convolution3d": lambda: (
        with_weights("Convolution3d", VOLUME, normal(2, 3, 2, 2, 3), normal(3), out=(1, 3, 2, 3, 3), **STEPS),
        np.einsum("ndhwizyx,zyxio->ndhwo", windows(PADDED, 2, 3, 2)[:, :, :, ::2], normal(2, 3, 2, 2, 3)) + normal(3),
    ),
    "Pooling3d": lambda: (
        new(
            "Pooling3d",
            np.moveaxis(VOLUME, -1, 1),
            function="Average",
            window_z=2,
            window_y=3,
            window_x=2,
            layout="NCDHW",
            out=(1, 2, 3, 2, 3),
            **STEPS,
        ),
        np.moveaxis(windows(PADDED, 2, 3, 2)[:, :, :, ::2].mean((-3, -2, -1)), -1, 1),
    ),
    "BatchMatMul": lambda: (
        new("BatchMatMul", normal(2, 4, 3), normal(1, 4, 5), transpose_x=True, out=(2, 3, 5)),
        normal(2, 4, 3).swapaxes(1, 2) @ normal(1, 4, 5),
    ),
    "BatchMatMul NHWC": lambda: (
        new("BatchMatMul", IMAGE, normal(1, 6, 2, 4), layout_x="NHWC", layout_y="NHWC", out=(1, 5, 2, 4)),
        np.einsum("nikc,nkjc->nijc", IMAGE, normal(1, 6, 2, 4)),
    ),
    "BatchMatMul adjoint": lambda: (
        new("BatchMatMul", SQUARE, normal(2, 3, 2), adjoint_x=True, out=(2, 3, 2)),
        np.linalg.inv(SQUARE) * np.linalg.det(SQUARE)[:, None, None] @ normal(2, 3, 2),
    ),
}
