"""Small graphs that between them meet every schedule and every edge of one, and a way to run them against `ref`.

As a program, it checks the cases that its arguments name, which is how Oclgrind is given them.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import opsmith
from opsmith import ops
from opsmith.backends.opencl import OpenCLBackend
from opsmith.backends.opencl.tuning import WORK_GROUP, Tuning
from opsmith.ir.dims import symbol
from opsmith.lang.devices import Device
from tests.support import assert_close, graph_of

DEVICES = {
    "processor": Device(True, 8, 2, 4096, 0, doubles=True),
    "discrete": Device(False, 1, 1, 256, 32768, doubles=True),
    "mobile": Device(False, 4, 4, 64, 0),  # as Mali: no local memory, no doubles and no exact division
}


class Case(NamedTuple):
    function: Callable
    inputs: list[np.ndarray]
    free: dict | None = None
    tolerance: float = 1e-5


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def halves(*shape):
    return floats(*shape, dtype=np.float16)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def _requantized(sums, rounding):
    scales = np.linspace(1e-4, 3e-3, sums.shape[-1]).astype(rounding)
    return ops.requantize(sums, scales, rounding=rounding, zero_point=-3)


_SAME, _HALF_ROUNDING = [(1, 1), (1, 1)], 2**-10
_MASK = np.where(floats(2, 1, 5, 37) > 0.5, -np.inf, 0).astype(np.float32)
_MASK[0, 0, 3] = -np.inf

CASES = {
    "product": Case(lambda a: ops.relu(a @ floats(24, 67) + floats(67)), [floats(70, 24)]),
    "product of whole tiles": Case(lambda a, b: a @ b, [floats(32, 16), floats(16, 32)]),
    "product of one row": Case(lambda a: a @ floats(70, 21), [floats(70)]),
    "product of ragged rows in place": Case(lambda a, b: a @ b, [floats(2, 33), floats(33, 131)]),
    "product of bytes in place": Case(
        lambda a, b, zeros: ops.integer_matmul(a, b, np.int8(3), zeros),
        [integers("i1", 32, 32), integers("i1", 32, 35), integers("i1", 35)],
    ),
    "product of one column": Case(lambda a, b: a @ b, [floats(2, 5, 37), floats(37)]),
    "product of batches": Case(lambda a, b: a @ b.transpose(0, 2, 1), [floats(2, 1, 9, 7), floats(3, 10, 7)]),
    "product of constant batches": Case(lambda a: a @ floats(3, 1, 7, 5), [floats(2, 6, 7)]),
    "product of free sizes": Case(
        lambda a, b: a @ b, [floats(9, 35), floats(35, 19)], {(0, 0): "m", (0, 1): "k", (1, 0): "k", (1, 1): "n"}
    ),
    "product of no depth": Case(lambda a, b: a @ b + 1, [floats(3, 0), floats(0, 5)]),
    "product of halves": Case(lambda a: a @ halves(40, 35), [halves(33, 40)], tolerance=_HALF_ROUNDING),
    "product of bytes": Case(
        lambda a: _requantized(
            ops.integer_matmul(
                a, integers("i1", 36, 35), np.uint8(7), integers("i1", 35), integers("i2", 35).astype("i4")
            ),
            "float32",
        ),
        [integers("u1", 33, 36)],
    ),
    "product with a zero for each row": Case(
        lambda *inputs: ops.integer_matmul(*inputs, dtype="int64"),
        [integers("i2", 2, 5, 9), integers("u1", 2, 9, 6), integers("i2", 5, 1), integers("u1", 2, 1, 6)],
    ),
    "convolution": Case(
        lambda x, skip: ops.relu(ops.conv(x, floats(34, 3, 3, 4), floats(34), pads=_SAME) + skip),
        [floats(1, 6, 7, 4), floats(1, 6, 7, 34)],
    ),
    "convolution of planes": Case(
        lambda x: ops.conv(x.transpose(0, 2, 3, 1), floats(8, 5, 3, 3), strides=(2, 2), pads=[(2, 1), (0, 2)]),
        [floats(2, 3, 9, 8)],
        {(0, 0): "b", (0, 2): "h", (0, 3): "w"},
    ),
    "convolution of one tap": Case(lambda x: ops.conv(x, floats(12, 1, 1, 34)), [floats(2, 3, 3, 34)]),
    "convolution in groups": Case(
        lambda x, weight, bias: ops.conv(x, weight, bias, groups=2, dilations=(2,), pads=[(3, 0)]),
        [floats(1, 11, 10), floats(14, 3, 5), floats(14)],
    ),
    "convolution of halves": Case(
        lambda x: ops.conv(x, halves(9, 3, 2, 6), halves(9), pads=_SAME), [halves(1, 4, 5, 6)], None, _HALF_ROUNDING
    ),
    "convolution of bytes": Case(
        lambda x: _requantized(
            ops.integer_conv(x, integers("i1", 33, 3, 3, 4), np.int8(-90), np.int8(0), pads=_SAME), "float32"
        ),
        [integers("i1", 1, 6, 6, 4)],
    ),
    "depthwise": Case(
        lambda x: ops.relu(ops.conv(x, floats(11, 3, 3, 1), floats(11), groups=11, pads=_SAME)), [floats(2, 4, 9, 11)]
    ),
    "depthwise with a multiplier": Case(
        lambda x, weight: ops.conv(x, weight, groups=5, strides=(2,)),
        [halves(1, 17, 5), halves(10, 3, 1)],
        tolerance=_HALF_ROUNDING,
    ),
    "depthwise of bytes": Case(
        lambda x: ops.integer_conv(
            x, integers("u1", 9, 3, 1), np.uint8(99), integers("u1", 9), groups=9, pads=[(2, 1)]
        ),
        [integers("u1", 1, 10, 9)],
        {(0, 1): "w"},
    ),
    "pool": Case(lambda x: ops.max_pool(x, window=(2, 3), strides=(2, 2), ceil_mode=True), [floats(1, 5, 8, 6)]),
    "softmax": Case(ops.softmax, [floats(3, 200) + 100]),
    "softmax of a free size": Case(lambda x: ops.log_softmax(x, axis=0), [floats(45, 2)], {(0, 0): "n"}),
    "norm": Case(lambda x: ops.rms_norm(x + 1, floats(132)) * 2, [floats(3, 132)]),
    "layer norm of halves": Case(
        lambda x: ops.standardize(x, axes=(1,)) * halves(70), [halves(2, 70)], {(0, 0): "n"}, _HALF_ROUNDING
    ),
    "mean of an image": Case(lambda x: ops.relu(ops.mean(x, axes=(1, 2))), [floats(1, 7, 7, 6)]),
    "sum of a long row": Case(ops.sum, [integers("i1", 4100).astype("i4")[:4099]]),
    "argmax": Case(lambda x: ops.argmax(x, axis=1), [floats(2, 75).round()]),
    "transpose": Case(lambda x: ops.exp(x.transpose(1, 0)), [floats(19, 13)]),
    "attention": Case(ops.attention, [floats(2, 2, 5, 12), floats(2, 1, 37, 12), floats(2, 1, 37, 5), _MASK]),
    "attention in a window": Case(
        lambda *qkv: ops.attention(*qkv, causal=True, before=20, offset=symbol("n") - 3, softcap=2.0),
        [floats(2, 3, 7), floats(2, 41, 7), floats(2, 41, 7) * 2],
        {(1, 1): "n", (2, 1): "n", (0, 2): "d", (1, 2): "d"},
    ),
    "attention of halves": Case(
        ops.attention, [halves(2, 1, 68), halves(1, 19, 68), -halves(1, 19, 68)], tolerance=_HALF_ROUNDING
    ),
    "attention of long values": Case(ops.attention, [floats(1, 2, 5), floats(1, 33, 5), floats(1, 33, 131)]),
    "attention of no keys": Case(
        ops.attention, [floats(1, 2, 5), floats(1, 0, 5), floats(1, 0, 3)], {(1, 1): "n", (2, 1): "n", (2, 2): "v"}
    ),
    "attention spelt out": Case(
        lambda q, k, v: ops.softmax(q @ k.transpose(0, 2, 1) * 0.3 + floats(9, 18)) @ v,
        [floats(2, 9, 8), floats(2, 18, 8), floats(2, 18, 4)],
    ),
}


class _Survey(Tuning):
    def __init__(self):
        super().__init__()
        self.offers = []

    def offer(self, kernel, choices):
        self.offers += [(kernel, name, options) for name, options in choices.items() if name != WORK_GROUP]


def graph(name):
    case = CASES[name]
    return graph_of(case.function, *case.inputs, free=case.free)


def tunings(whole, facts):
    """Each option of a graph's kernels by itself, under its name. The default comes first."""
    OpenCLBackend(facts=facts, tuning=(survey := _Survey())).lower(whole)
    offers = ((kernel, choice, option) for kernel, choice, options in survey.offers for option in options)
    return {str(option): Tuning({kernel: {choice: option}}) for kernel, choice, option in offers} or {"": Tuning()}


def tuned(whole, facts, option="", **options):
    """A backend that takes the graph's first option whose name starts so."""
    tuning = next(tuning for each, tuning in tunings(whole, facts).items() if each.startswith(option))
    return OpenCLBackend(facts=facts, tuning=tuning, **options)


def check(name, backend):
    case, whole = CASES[name], graph(name)
    expected = opsmith.compile(whole, backends=["ref"])(*case.inputs)
    assert_close(opsmith.compile(whole, backends=[backend])(*case.inputs), expected, case.tolerance)


def main(*runs):
    """Each run is `device/case/option`, where the option is as for `tuned`, or `*` for all."""
    for run in runs:
        device, name, option = run.split("/")
        for each in tunings(graph(name), DEVICES[device]) if option == "*" else [option]:
            backend = tuned(graph(name), DEVICES[device], each, checked=False)
            print(f"{device}/{name}/{each} on {backend.device.platform}", flush=True)
            check(name, backend)


if __name__ == "__main__":
    main(*sys.argv[1:])
