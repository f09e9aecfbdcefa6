"""Narrowed kernels run on the host, against Python's integers."""

import operator
import re

import numpy as np
import pytest

from opsmith import lang
from opsmith.codegen import llvm, llvm_ir
from opsmith.codegen.narrowing import narrowed
from opsmith.ir.errors import Error
from opsmith.ir.types import TensorType
from opsmith.lang.dots import recut
from opsmith.lang.targets import TARGETS
from tests.codegen.harness import Native, trace
from tests.support import pick

EDGES = [0, 1, -1, 2, 7, -13, 255, 65536, 2**30, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**32 + 3, 2**62, -(2**63)]
TYPES = ["int8", "uint16", "int32", "uint32", "int64"]


def run(body, *arrays):
    host, types = Native("scalar"), [TensorType.of(array) for array in arrays]
    host.compile(narrowed(trace(body, types, host.target)), types)(*arrays)


def wrapped(number, bits=64):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def floored(a, b):
    return (lang.index(a) // 7).value()


def is_within(a, b):
    return lang.index(a).within(lang.index(b)).astype(np.int64)


# On traced values, and on Python's integers.
OPERATIONS = [
    *((op, op) for op in (operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor)),
    (lang.minimum, min),
    (lang.maximum, max),
    (lang.quotient, quotient),
    (lang.remainder, lambda a, b: a - b * quotient(a, b) if b else 0),
    (floored, lambda a, b: a // 7),
    (is_within, lambda a, b: int(a % 2**64 < b % 2**64)),
    (lambda a, b: lang.where(a <= b, a, 5), lambda a, b: a if a <= b else 5),
    (lambda a, b: a >> 3, lambda a, b: a >> 3),
    (lambda a, b: a >> 40, lambda a, b: a >> 40),
    (lambda a, b: a << 20, lambda a, b: a << 20),
    (lambda a, b: a.astype(np.int16).astype(np.int64), lambda a, b: wrapped(a, 16)),
]


@pytest.mark.seeds(12)
def test_random_arithmetic_gives_what_it_does_in_64_bits(rng):
    inputs = [rng.choice(np.array(EDGES), 40).astype(dtype) for dtype in TYPES]
    constants = [pick(rng, EDGES) for _ in range(4)]
    leaves = len(inputs) + len(constants) + 2
    steps = [(pick(rng, OPERATIONS), *rng.integers(leaves + n // 2, size=2)) for n in range(60)]

    def body(y, *xs):
        for (row,) in lang.grid(40):
            for turn in lang.loop(3):
                found = [x[row].astype(np.int64) for x in xs] + [lang.constant(n, np.int64) for n in constants]
                found += [row.value(), turn.value()]
                for number, ((function, _), a, b) in enumerate(steps):
                    found.append(function(found[a], found[b]))
                    y[row, turn, number] = found[-1]

    run(body, y := np.zeros((40, 3, len(steps)), np.int64), *inputs)
    for row, turn in np.ndindex(40, 3):
        found = [*(int(x[row]) for x in inputs), *constants, row, turn]
        for (_, function), a, b in steps:
            found.append(wrapped(function(found[a], found[b])))
        assert y[row, turn].tolist() == found[leaves:]


def test_an_index_from_data_is_checked_with_all_its_bits():
    def body(y, x, positions):
        for _ in lang.grid():
            y[0] = x[lang.index(positions[0])]

    with pytest.raises(Error, match="outside a buffer"):
        run(body, np.zeros(1), np.zeros(4), np.array([2**32 + 1]))


def test_bytes_recut_as_an_int64_keep_all_its_bits():
    def body(y, x):
        for _ in lang.grid():
            y[0] = recut(x[lang.Span(0, 8)], np.int64) + 1

    run(body, y := np.zeros(1, np.int64), np.array([2**40 + 5]).view(np.int8))
    assert y[0] == 2**40 + 6


def test_a_loop_that_ends_near_the_top_of_int32_ends():
    def body(y):
        for _ in lang.grid():
            for _ in lang.loop(2**31 - 1, step=2**30):
                y[0] += 1

    run(body, y := np.zeros(1, np.int32))
    assert y[0] == 2


def test_a_window_needs_no_64_bit_instruction():
    def body(y, x):
        for row, column in lang.grid(13, 11):
            for tap in lang.loop(3):
                with lang.when((row + tap - 1).within(13)):
                    y[row, column] += x[row + tap - 1, (column - 5) % 11]

    target = TARGETS["cortex-m4"]
    kernel = trace(body, [TensorType("float32", (13, 11))] * 2, target, checked=False)
    assembly = llvm.assembly(llvm_ir.module(kernel, "test", target), target)
    assert "vldr" in assembly
    assert not re.findall(r"\b(?:adc|sbc|bl)s?(?:\.w)?\s", assembly)
