"""Layers on plain tensors. Each takes the draft and a value, and gives a new value or raises `Unfit`."""

import numpy as np

from opsmith import ops
from opsmith.formats import control
from opsmith.ir import dims, measures
from opsmith.ir.graph import constant, scoped
from opsmith.ir.layout import inverse, replaced
from opsmith.ir.types import ALL_DTYPES, FLOATS, INTEGERS, is_float
from tests.random_graphs.draft import LONG, SIZES, need
from tests.random_graphs.rounding import WHOLE

CHANNELS = (1, 2, 3, 4, 5, 8, 8, 12, 16, 16, 17, 24, 32, 40)

_ACTIVATIONS = [
    *[ops.relu] * 3,
    *(ops.tanh, ops.sigmoid, ops.hard_swish, ops.hard_sigmoid, ops.leaky_relu, ops.gelu, ops.abs, ops.neg),
    lambda x: ops.clip(x, 0, 6),
    lambda x: x * ops.sigmoid(x),
    lambda x: ops.erf(x / 1.4),
    lambda x: x * ops.clip(x + 3, 0, 6) / 6,
]
_FUNCTIONS = [
    *(ops.elu, ops.softplus, ops.sin, ops.floor, ops.ceil, ops.round, ops.sign),
    lambda x: ops.exp(ops.minimum(x, 2)),
    lambda x: ops.sqrt(abs(x) + 0.5),
    lambda x: ops.log(abs(x) + 0.5),
    lambda x: ops.reciprocal(x * x + 1),
]


def activation(d, x):
    need(is_float(x.dtype))
    return d.pick(_ACTIVATIONS)(x)


def unary(d, x):
    if is_float(x.dtype):
        return d.pick(_ACTIVATIONS + _FUNCTIONS)(x)
    return ~x if x.dtype == bool else d.pick([ops.neg, ops.abs, ops.sign, ops.bitwise_not])(x)


def binary(d, x):
    choices = [ops.add, ops.add, ops.sub, ops.mul, ops.mul, ops.maximum, ops.minimum]
    if x.dtype == bool:
        choices = [ops.logical_and, ops.logical_or, ops.logical_xor]
    elif is_float(x.dtype):
        choices += [ops.prelu, lambda a, b: a / (abs(b) + 0.5)]
    else:
        choices += [ops.div, ops.mod, lambda a, b: ops.mod(a, b, fmod=True), ops.left_shift, ops.right_shift]
        choices += [ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor]
    return d.pick(choices)(*d.shuffled([x, d.partner(x)]))


def compare(d, x):
    return d.pick([ops.equal, ops.less, ops.less_or_equal, ops.greater, ops.greater_or_equal])(x, d.partner(x))


def select(d, x):
    if x.dtype == bool:
        dtype = d.pick(ALL_DTYPES)
        return ops.where(x, d.partner(x, dtype), d.partner(x, dtype))
    return ops.where(d.partner(x, "bool"), *d.shuffled([x, d.partner(x)]))


def cast(d, x):
    dtype = d.pick([*ALL_DTYPES, "float32", "int32"])
    if is_float(x.dtype) and dtype in INTEGERS:  # out of range, it has no defined result
        need(not d.has_infinities)
        x = ops.clip(x, 0 if dtype.startswith("u") else -100, 100)
    elif x.dtype.kind in "iu" and dtype in FLOATS and d.chance(0.8):  # so that small values still count afterwards
        x = ops.mod(x, 7, fmod=True)
    return x.astype(dtype)


def constants(d, x):
    """Combines `x` with something that folds."""
    need(all(isinstance(size, int) for size in x.shape))
    y = constant(d.array(x.dtype, x.shape[::-1])).T
    for _ in range(d.between(0, 2)):
        y = d.pick([unary, flip, lambda d, y: ops.expand(y[..., :1], y.shape), normalize])(d, y)
    return ops.concat(x, y, axis=d.axis(x)) if x.dtype == bool or d.chance(0.3) else x + y


def transpose(d, x):
    need(x.rank > 1)
    return x.transpose(d.shuffled(range(x.rank)))


def transposed(d, x):
    """Layers between a transpose and its inverse, which sink until they cancel."""
    need(x.rank > 1)
    order = d.shuffled(range(x.rank))
    y = x.transpose(order)
    for _ in range(d.between(1, 2)):
        y = d.pick([unary, binary, binary, concat, pad, cut, reduce, softmax, cumulate, locate, gather])(d, y)
    return y.transpose(inverse(order)) if y.rank == x.rank else y


def reshape(d, x):
    shape, at = list(x.shape), d.between(0, x.rank)
    match d.between(0, 3):
        case 0:
            shape.insert(at, 1)
        case 1:
            shape[at : at + 2] = [dims.product(shape[at : at + 2])]
        case 2:
            shape = d.shuffled([size for size in shape if size != 1])
        case _:
            at = d.pick([axis for axis, size in enumerate(shape) if isinstance(size, int) and size > 3])
            factor = d.pick([n for n in range(2, min(shape[at], 9)) if shape[at] % n == 0])
            shape[at : at + 1] = d.shuffled([factor, shape[at] // factor])
    return ops.reshape(x, shape)


def cut(d, x):
    start, stop = d.pick([None, None, 0, 1, 2, -1, -3]), d.pick([None, None, None, -1, 4, 100])
    step = d.pick([1, 1, 1, 2, 2, 3, -1, -2])
    y = ops.slice(x, d.axis(x), *((start, stop) if step > 0 else (stop, start)), step)
    need(0 not in y.shape or d.chance(0.15))
    return y


def flip(d, x):
    return ops.slice(x, d.axis(x), step=-1)


def expand(d, x):
    shape = [d.pick([2, 3, 8, 9, *x.shape]) if size == 1 else size for size in x.shape]
    need(tuple(shape) != x.shape or x.rank < 3)
    return ops.expand(x, shape if tuple(shape) != x.shape else [d.pick([1, 2, 3]), *shape])


def concat(d, x):
    axis = d.axis(x) % x.rank

    def part():
        same = [y for y in d.values if y.rank == x.rank and y.type.with_shape(replaced(y.shape, axis, 0)) == hollow]
        if d.chance(0.25):
            return d.leaf(x.dtype, replaced(x.shape, axis, d.size((1, 2, 3, 8))))
        y = d.pick([x, *same])
        return unary(d, y) if d.chance(0.5) else y

    hollow = x.type.with_shape(replaced(x.shape, axis, 0))
    return ops.concat(*d.shuffled([x, *(part() for _ in range(d.pick([0, 1, 1, 1, 1, 2])))]), axis=axis)


def pad(d, x):
    need(x.rank)
    pads = [(d.between(0, 2), d.between(0, 3)) if d.chance(0.5) else (0, 0) for _ in x.shape]
    mode = d.pick(["constant"] * 4 + ["edge", "reflect", "wrap"])
    return ops.pad(x, *([d.leaf(x.dtype, ())] if mode == "constant" and d.chance(0.4) else []), pads=pads, mode=mode)


def gather(d, x):
    axis, dtype = d.axis(x), d.pick(["int32", "int64"])
    size = x.shape[axis]
    need(all(dims.evaluate(size, sizes) for sizes in d.runs))

    def make(sizes, shape):
        return d.integers(-dims.evaluate(size, sizes), dims.evaluate(size, sizes) - 1, shape, dtype)

    if d.chance(0.3):
        shape = replaced(x.shape, axis % x.rank, d.pick([1, 2, 9]))
        return ops.gather_elements(x, d.input(dtype, shape, make=make), axis)
    shape = d.pick([(), (1,), (3,), (9,), (2, 2), (0,)])
    is_known = isinstance(size, int) and d.chance(0.5)
    return ops.gather(x, constant(make({}, shape)) if is_known else d.input(dtype, shape, make=make), axis)


def scatter(d, x):
    axis = d.axis(x)
    need(x.dtype != bool and all(dims.evaluate(x.shape[axis], sizes) for sizes in d.runs))

    def make(_, shape):
        return d.integers(-shape[axis], shape[axis] - 1, shape, "int64")

    updates = ops.expand(d.partner(x), x.shape)
    return ops.scatter_elements(x, d.input("int64", x.shape, make=make), updates, d.pick(["add", "max", "min"]), axis)


def _axes(d, x):
    return d.pick([(-1,), (-1,), (d.axis(x),), d.shuffled(range(x.rank))[:2], range(x.rank)])


def reduce(d, x):
    choices = [ops.max, ops.min, *([] if x.dtype == bool else [ops.sum, ops.mean])]
    return d.pick(choices + [ops.prod] * (x.dtype.kind in "iu"))(x, tuple(_axes(d, x)), d.chance(0.65))


def contract(d, x):
    """A reduction of something computed, as in a dot product that is written out."""
    if d.chance(0.5):
        return reduce(d, binary(d, x))
    y = reduce(d, ops.maximum(x, abs(d.input(x.dtype, x.shape[d.between(0, 1) :]))))  # which `y` may overwrite
    return hidden(d, y)


def rows(d, x):
    """Reductions whose results meet their rows again."""
    need(x.dtype != bool)
    axes = tuple(_axes(d, x))
    for _ in range(d.between(1, 2)):
        total = d.pick([ops.mean, ops.mean, ops.max, ops.min, ops.sum])(unary(d, x) if d.chance(0.4) else x, axes, True)
        x = d.pick([ops.sub, ops.add, ops.maximum, ops.mul])(x, unary(d, total) if d.chance(0.4) else total)
    return x


def normalize(d, x):
    need(is_float(x.dtype) and x.rank)
    match d.between(0, 3):
        case 0:
            return ops.standardize(x, tuple(_axes(d, x)), 0.1)
        case 1:
            return ops.rms_norm(x, d.leaf(x.dtype, x.shape[-1:]), 0.1)
        case 2:
            return x / ops.sqrt(ops.mean(x * x, tuple(_axes(d, x)), True) + 0.1)
    axis = d.pick([-1, d.axis(x)])
    scale, bias, mean, spread = (d.leaf(x.dtype, [x.shape[axis]]) for _ in range(4))
    return ops.batch_norm(x, scale, bias, mean, abs(spread) + 0.5, axis)


def softmax(d, x):
    return d.pick([ops.softmax, ops.softmax, ops.log_softmax])(x, d.pick([-1, d.axis(x)]))


def cumulate(d, x):
    return ops.cumsum(x, d.axis(x), d.chance(0.3), d.chance(0.3))


def locate(d, x):
    if d.chance(0.15):
        return d.pick(ops.top_k(x, d.between(1, 3), d.axis(x), d.chance(0.5)))
    return d.pick([ops.argmax, ops.argmin])(x, d.axis(x), d.chance(0.6), d.chance(0.3))


def product(d, x):
    need(x.rank and x.dtype != bool)
    depth, width = x.shape[-1], d.pick(LONG if d.chance(0.1) else SIZES)
    spread = max(1, *(dims.evaluate(depth, sizes) for sizes in d.runs))
    match d.between(0, 7):
        case 0:
            return x @ x.swapaxes(-1, -2)
        case 1:
            return x @ d.weights(x.dtype, d.pick([(depth,), (*x.shape[:-2], depth, width)]), spread)
        case 2:
            return d.weights(x.dtype, (width, x.shape[-min(x.rank, 2)]), spread) @ x
        case 3:  # as exporters write a linear layer
            y = x.reshape(dims.product(x.shape[:-1]), depth) @ d.weights(x.dtype, (width, depth), spread).T
            return (y + d.leaf(x.dtype, (width,))).reshape(*x.shape[:-1], width)
    y = x @ d.weights(x.dtype, (depth, d.pick([width, depth])), spread)
    return binary(d, y) if d.chance(0.6) else y


def last_rows(d, x):
    """A product of which only some rows are wanted."""
    y = product(d, x)
    return cut(d, d.pick([unary, binary, rows, normalize])(d, y))


def attention(d, x):
    need(x.rank > 1 and is_float(x.dtype))
    keys = d.pick([x, d.input(x.dtype, replaced(x.shape, x.rank - 2, d.size()))])
    if x.rank > 2 and d.chance(0.3):
        return ops.attention(x, keys, keys, causal=d.chance(0.5))
    scores = x @ keys.swapaxes(-1, -2) * 0.25
    if d.chance(0.6):
        scores = d.pick([binary, select])(d, scores)
    return ops.softmax(scores) @ keys


def whole_numbers(d, x):
    """A float kernel whose result is exact, so that it may go on to integers in the same step."""
    need(x.rank > 1 and isinstance(channels := x.shape[-1], int) and channels)
    need(not d.has_infinities)
    if x.dtype != bool:
        x = ops.round(ops.clip(x, -3, 3)) if is_float(x.dtype) else ops.mod(x, 4, fmod=True)
    x = x.astype("float32")
    with scoped(WHOLE):
        if x.rank == 4 and d.chance(0.6):
            y = ops.conv(x, d.integers(-2, 2, (channels, 2, 2, 1), "float32"), groups=channels, pads=[(0, 1)] * 2)
        elif d.chance(0.7):
            y = x @ d.integers(-2, 2, (channels, d.pick(SIZES)), "float32")
        else:
            y = ops.sum(x, (d.axis(x),), d.chance(0.5))
        y = y * 0.5
    return ops.clip(y, -100, 100).astype(d.pick(["int8", "int16", "int32", "int64"]))


def window(d, x, taps):
    """Strides, dilations and pads. Half are the usual ones, which keep the size."""
    need(x.rank in (3, 4))
    if d.chance(0.55):
        return {"pads": [((n - 1) // 2, n // 2) for n in taps], "strides": [d.pick([1, 1, 2])] * len(taps)}
    return {
        "strides": [d.pick([1, 1, 2, 3]) for _ in taps],
        "dilations": [d.pick([1, 1, 1, 2]) for _ in taps],
        "pads": [(d.between(0, n - 1), d.between(0, n - 1)) for n in taps],
    }


def filters(d, x, kind=None, outputs=None):
    """The shape of a convolution's weights, and its attributes."""
    need(x.rank in (3, 4) and isinstance(channels := x.shape[-1], int) and channels)
    kind, outputs = (
        kind or d.pick(["dense", "dense", "1x1", "depthwise", "grouped"]),
        outputs or d.pick([*CHANNELS, *[x.shape[-1]] * 7, 96]),
    )
    taps = [3 if d.chance(0.6) else d.pick([1, 2, 5]) for _ in x.shape[2:]] if d.chance(0.4) else [3] * (x.rank - 2)
    taps, groups = [1] * len(taps) if kind == "1x1" else taps, 1
    if kind == "depthwise":
        groups, outputs = channels, channels * d.pick([1, 1, 1, 1, 1, 2])
    elif kind == "grouped":
        groups = d.pick([n for n in (2, 3, 4) if channels % n == 0])
        outputs = groups * d.pick([1, 3, 8])
    attributes = {} if kind == "1x1" and d.chance(0.85) else window(d, x, taps)
    return (outputs, *taps, channels // groups), {**attributes, "groups": groups}


def _convolved(d, x, kind=None, outputs=None, op=ops.conv):
    need(is_float(x.dtype))
    shape, attributes = filters(d, x, kind, outputs)
    bias = [d.weights(x.dtype, shape[:1], 1)] if d.chance(0.6) else []
    return op(x, d.weights(x.dtype, shape, dims.product(shape[1:])), *bias, **attributes)


def convolution(d, x):
    if d.chance(0.2):
        pads = [(0, 0), *((d.between(0, 2), d.between(0, 2)) for _ in x.shape[2:]), (0, 0)]
        x = ops.pad(x, *([d.leaf(x.dtype, ())] if d.chance(0.2) else []), pads=pads)
    y = _convolved(d, x, op=ops.conv_transpose if d.chance(0.07) else ops.conv)
    for _ in range(d.pick([0, 0, 1, 2])):
        y = d.pick([ops.add, ops.mul, ops.sub])(*d.shuffled([y, d.leaf(y.dtype, d.pick([y.shape[-1:], ()]))]))
    return activation(d, y) if d.chance(0.5) else y


def bottleneck(d, x):
    """Expand, depthwise and project, or two of those, with the residual sum where it fits."""
    need(x.rank in (3, 4) and isinstance(x.shape[-1], int))
    y = x
    for kind in d.pick([("1x1", "depthwise"), ("1x1", "depthwise"), ("depthwise",), ("1x1",)]):
        y = _convolved(d, y, kind)
        y = activation(d, y) if d.chance(0.7) else y
    y = _convolved(d, y, "1x1", x.shape[-1]) if d.chance(0.8) else y
    return y + x if y.shape == x.shape and d.chance(0.8) else y


def pool(d, x):
    taps = [d.pick([1, 2, 2, 3, 3]) for _ in x.shape[2:]]
    attributes = {**window(d, x, taps), "ceil_mode": d.chance(0.25)}
    if is_float(x.dtype) and d.chance(0.5):
        return ops.average_pool(x, taps, **attributes, count_include_pad=d.chance(0.5))
    return ops.max_pool(x, taps, **attributes)


def resize(d, x):
    need(x.rank == 4 and is_float(x.dtype))
    shape = (x.shape[0], x.shape[1] * 2, x.shape[2] * d.pick([1, 2]), x.shape[3])
    return ops.resize(x, shape=shape, mode=d.pick(["nearest", "linear"]))


def channels_first(d, x):
    """As importers write it: each window between transposes, and the rest in the file's own order."""
    need(x.rank == 4)
    y = x.transpose(0, 3, 1, 2)
    if d.chance(0.3):
        y = ops.pad(y, pads=[(0, 0), (0, 0), (d.between(0, 2), 1), (1, d.between(0, 2))])
    y = d.pick([convolution, convolution, pool])(d, y.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    y = d.pick([binary, binary, unary, concat, cut, normalize])(d, y)
    return y.transpose(0, 2, 3, 1) if y.rank == 4 and d.chance(0.7) else y


def residual(d, x):
    """A kernel whose epilogue may overwrite an operand. That goes wrong if it stores twice, or keeps sums there."""
    y = d.pick([convolution, convolution, pool, product] if x.rank in (3, 4) else [product, product, reduce, gather])(
        d, x
    )
    return hidden(d, y - abs(d.input(y.dtype, y.shape)))


def hidden(d, x):
    """`x` through a view that nothing can be written into, so that it lies in the arena and not in an output."""
    return x[..., ::-1] if x.rank else ops.expand(x, (2,))


def _measured(d, most):
    """A size that is computed from an input's data."""
    counts = [d.between(0, most) for _ in d.runs]
    flags = iter(np.arange(most) < count for count in counts)
    size = measures.measured(ops.sum(d.input("bool", (most,), make=lambda *_: next(flags)).astype("int64")))
    for sizes, count in zip(d.runs, counts, strict=True):
        sizes[str(size)] = count
    return size


def run_time_size(d, x):
    return ops.slice(x, d.axis(x), stop=_measured(d, 9))


def _body(d, x):
    """It keeps the type, and has no jump: inside a subgraph, nothing tells whether `x` was rounded."""
    smooth = [activation, softmax] if is_float(x.dtype) else [unary]
    y = d.pick([*smooth, flip, binary, binary, lambda d, x: x, lambda d, x: d.leaf(x.dtype, x.shape)])(d, x)
    need(y.type == x.type)
    return y


def branch(d, x):
    condition = _measured(d, 1)
    first, second = control.branch(condition, lambda: [_body(d, x), x], lambda: [_body(d, x), _body(d, x)])
    d.values.append(second)
    return first


def loop(d, x):
    def body(_, state):
        return 1, [state[1], _body(d, state[0])] if swaps else [_body(d, state[0]), state[0]]

    swaps, limit = d.chance(0.5), d.pick([2, 3]) if d.chance(0.5) else _measured(d, 3)
    first, second = control.repeat(limit, 1, [x, d.pick([y for y in [x, *d.values] if y.type == x.type])], body)
    d.values.append(second)
    return first
