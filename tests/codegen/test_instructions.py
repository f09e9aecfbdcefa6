"""Every instruction means the same through both printers: what NumPy or plain Python says."""

import operator

import numpy as np
import pytest

from opsmith import lang
from opsmith.ir.errors import Error
from opsmith.ir.types import INTEGERS, TensorType
from opsmith.lang import Span
from tests.codegen.harness import PROCESSOR, Native, OpenCL
from tests.support import TARGETS

DTYPES = ("float32", *INTEGERS, "bool")  # the other floats are in lang/test_encodings.py
FLOATS = np.float32([0, -0.0, 1, -1, 0.5, 1.5, -2.5, 1 / 3, 3e38, -1e-3, 8388609, np.inf, -np.inf, np.nan, 7])
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


@pytest.fixture(params=[*TARGETS, "opencl"])
def machine(request):
    return OpenCL(request.getfixturevalue("queue"), PROCESSOR) if request.param == "opencl" else Native(request.param)


def edges(dtype):
    if dtype == "float32":
        return FLOATS
    if dtype == "bool":
        return np.arange(15) % 3 == 0
    low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
    numbers = [0, 1, -1, 2, 7, -7, -2, 100, low, low + 1, high, high - 1, high // 3, bits, bits - 1]
    return wrapped(numbers, dtype)


def wrapped(numbers, dtype):
    return np.array([number % 2**64 for number in numbers], np.uint64).astype(dtype)


def evaluate(machine, cases, lanes=3):
    """Each case is (formula, expected, *operands), all of one length. They share one kernel, to compile it once."""
    results = [np.empty_like(expected) for _, expected, *_ in cases]
    operands = list({id(array): array for _, _, *arrays in cases for array in arrays}.values())

    def body(*buffers):
        buffer_of = dict(zip(map(id, results + operands), buffers, strict=True))
        for (piece,) in lang.grid(len(results[0]) // lanes):
            span = Span(piece * lanes, lanes)
            for result, (formula, _, *arrays) in zip(results, cases, strict=True):
                buffer_of[id(result)][span] = formula(*(buffer_of[id(array)][span] for array in arrays))

    machine.run(body, *results, *operands, checked=False)
    for number, (result, (_, expected, *_)) in enumerate(zip(results, cases, strict=True)):
        np.testing.assert_array_equal(result, expected, f"case {number}", strict=True)
        if result.dtype.kind == "f":
            np.testing.assert_array_equal(*(np.signbit(x[result == 0]) for x in (result, expected)), f"case {number}")


def pairs(dtype):
    return np.repeat(edges(dtype), 15), np.tile(edges(dtype), 15)


def truncated_quotient(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_cases(dtype):
    a, b = pairs(dtype)
    bits = np.iinfo(dtype).bits
    meanings = {
        **{op: op for op in (operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor)},
        operator.lshift: lambda a, b: a << b % bits,
        operator.rshift: lambda a, b: a >> b % bits,
        lang.quotient: truncated_quotient,
        lang.remainder: lambda a, b: a - truncated_quotient(a, b) * b if b else 0,
        lambda a, b: lang.quotient(a, 7) ^ lang.remainder(b, 1): lambda a, b: truncated_quotient(a, 7),
        lambda a, b: 1 << a: lambda a, b: 1 << a % bits,
        lambda a, b: abs(a) ^ ~b: lambda a, b: abs(a) ^ ~b,
        lang.maximum: max,
    }
    cases = [(formula, wrapped(map(f, a.tolist(), b.tolist()), dtype), a, b) for formula, f in meanings.items()]
    return cases + [(op, op(a, b), a, b) for op in (operator.lt, operator.le, operator.ne)]


@pytest.mark.parametrize("dtypes", [("int8", "uint16"), ("int32", "uint32"), ("int64", "uint64")], ids="-".join)
def test_integers_wrap_and_division_is_guarded(machine, dtypes):
    evaluate(machine, [case for dtype in dtypes for case in integer_cases(dtype)])


def test_floats_follow_ieee(machine):
    a, b = pairs("float32")
    normal = np.where(np.abs(b) == 3e38, 3, b)  # a denormal quotient may be flushed
    arithmetic = [operator.add, operator.sub, operator.mul, *COMPARISONS]
    unary = {operator.neg: np.negative, abs: np.abs, lang.sqrt: np.sqrt}
    unary |= {lang.floor: np.floor, lang.ceil: np.ceil, lang.rint: np.rint}
    with np.errstate(all="ignore"):
        cases = [(op, op(a, b), a, b) for op in arithmetic] + [(formula, f(a), a) for formula, f in unary.items()]
        cases.append((operator.truediv, a / normal, a, normal))
    cases.append((lambda a, b: lang.where(a < b, a, b), np.where(a < b, a, b), a, b))
    evaluate(machine, cases)


def test_a_product_and_a_sum_are_fused_only_on_request(machine):
    a = np.float32([1 + 2**-12] * 3)  # its square is 1 + 2**-11 + 2**-24, whose last term rounding loses
    c = np.float32([-1 - 2**-11] * 3)
    cases = [(lambda a, c: a * a + c, np.zeros(3, np.float32), a, c)]
    if isinstance(machine, OpenCL) or machine.target.fused_multiply:
        cases.append((lambda a, c: lang.fma(a, a, c), np.float32([2**-24] * 3), a, c))
    evaluate(machine, cases)


def test_conversions(machine):
    in_range = np.float32([0, -0.0, 0.99, -0.99, 1, 1.5, 2.5, 126.9, 127, 3, 4, 5, 6, 7, 8])
    sources = [in_range, *map(edges, ["bool", "int8", "uint8", "int32", "uint32", "int64", "uint64"])]
    cases = [(lambda x, to=to: x.astype(to), x.astype(to), x) for x in sources for to in (*DTYPES, "float64")]
    negative, large = -in_range, np.abs(in_range) * 2**25
    cases.append((lambda x: x.astype(np.int16), negative.astype(np.int16), negative))
    cases.append((lambda x: x.astype(np.uint32), large.astype(np.uint32), large))
    cases.append((lambda x: x.astype(bool), FLOATS != 0, FLOATS))
    cases.append((lambda x: x.view(np.int32), FLOATS.view(np.int32), FLOATS))
    cases.append((lambda x: x.view(np.uint32).view(np.float32), FLOATS, FLOATS))
    # Out of range the result is arbitrary, but it is still one value.
    cases.append((lambda x: x.astype(np.int32) - x.astype(np.int32), np.zeros(15, np.int32), FLOATS))
    evaluate(machine, cases)


def test_constants_keep_every_bit(machine):
    def packed(numbers):
        return lambda: lang.pack([lang.constant(number, numbers.dtype) for number in numbers])

    evaluate(machine, [(packed(edges(dtype)), edges(dtype)) for dtype in DTYPES], lanes=15)


def test_bools_are_bytes_and_any_other_than_zero_is_true(machine):
    a, b = (np.uint8(bytes_).view(bool) for bytes_ in ([0, 2, 255, 0, 1, 128], [0, 1, 4, 2, 0, 0]))
    y = np.full((5, 6), 9, np.uint8).view(bool)

    def body(y, a, b):
        for _ in lang.grid():
            p, q = a[Span(0, 6)], b[Span(0, 6)]
            for row, value in enumerate([p & q, p ^ q, ~p, p == q, lang.where(p, False, True)]):
                y[row, Span(0, 6)] = value

    machine.run(body, y, a, b)
    expected = [[0, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1], [1, 0, 0, 1, 0, 0], [1, 1, 1, 0, 0, 0], [1, 0, 0, 1, 0, 0]]
    assert y.view(np.uint8).tolist() == expected


def test_lanes(machine):
    x, y = np.arange(10, 17, dtype=np.int32), np.zeros((6, 5), np.int32)

    def body(y, x):
        for _ in lang.grid():
            v = x[Span(0, 7)]
            rows = [v.take([6, 0, 9, 3, 3], fill=-1), v.lane(5), v.lane(1).take([0, 1, 0, 1, 2], fill=4)]
            rows += [v.take([7], fill=8), v.fold(operator.add), lang.pack([1, v.lane(6), 2, x[2], 3])]
            for row, value in enumerate(rows):
                y[row, Span(0, 5)] = value

    machine.run(body, y, x)
    assert y.tolist() == [[16, 10, -1, 13, 13], [15] * 5, [11, 4, 11, 4, 4], [8] * 5, [91] * 5, [1, 16, 2, 12, 3]]


def test_memory_and_control(machine):
    """Running sums of the row above, reversed, by way of every kind of memory and over two stages."""
    x, y = np.arange(36).reshape(6, 6) ** 2, np.zeros((6, 6), np.int64)

    def body(y, x):
        shared, private = lang.scratch(x.shape, np.int64), lang.scratch((6,), np.int64, private=True)
        for (row,) in lang.grid(x.shape[0]):
            total, above = lang.var(lang.constant(0, np.int64)), x.at(row - 1, valid=row > 0)
            x.prefetch(row + 1000, 0)
            for column in lang.loop(6):
                total.value += above[column]
                private[column] = total.value
            shared[row, Span(0, 6)] = private[Span(0, 6)]
        for (flat,) in lang.grid(x.shape[0] * 3):
            row, pair, local = flat // 3, flat % 3 * 2, lang.local((2, 6), np.int64)
            local[1, Span(0, 6)] = shared[row, Span(0, 6)]
            for column in lang.loop(pair, pair + 2):
                y[row, column] = local.at(1, valid=column != 4)[5 - column]
                with lang.when(row == 3):
                    y[row, column] = -1

    machine.run(body, y, x, types=[TensorType(np.int64, ("n", 6))] * 2)
    expected = np.cumsum(np.vstack([np.zeros(6, int), x[:-1]]), 1)[:, ::-1]
    expected[:, 4], expected[3] = 0, -1
    np.testing.assert_array_equal(y, expected)


def test_a_failed_check_ends_its_task_and_the_later_stages(machine):
    def body(y, x):
        for _ in lang.grid():
            lang.check(x[0] > 0, "not positive")
            lang.check(x[0] < 9, "too large")
            y[0] = 1
        for _ in lang.grid():
            y[1] = 1

    y = np.zeros(2, np.int32)
    with pytest.raises(Error, match="too large"):
        machine.run(body, y, np.int32([9]))
    assert y.tolist() == [0, 0]
