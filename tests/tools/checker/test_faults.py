"""Each deliberately broken operator is caught, by the right check and at the right line; sound ones pass."""

import linecache
import math
import operator
from collections import defaultdict

import numpy as np
import pytest

import opsmith
from opsmith import Example, Graph, lang, ops
from opsmith.backends import catalogue, tuned
from opsmith.backends.ref import RefBackend
from opsmith.ir import dims
from opsmith.ir.layout import Layout
from opsmith.ops.quantized.node import forms
from opsmith.tools.checker.checking import check

FAULTY = {}


def caught(by, at, saying):
    """`by` is the start of the check's name, and `at` is part of the line that is blamed."""

    def note(cls):
        FAULTY[cls.__name__] = (cls, by, at, saying)
        return cls

    return note


class Double(opsmith.Operator, register=False):
    dtypes = ("float32",)
    examples = [Example(("m", "n"))]

    def infer(self, x):
        if x.rank != 2:
            raise opsmith.Error("it takes a matrix")
        return x

    def reference(self, x):
        return x + x


class Formula(opsmith.Elementwise, register=False):
    dtypes = ("float32",)
    examples = [Example(("n",))]


@caught("shape rule", "def infer", "but `reference` gives")
class WrongShape(Double, register=False):
    def infer(self, x):
        return x.with_shape(x.shape[::-1])


@caught("shape rule", "def infer", "`dtypes`")
class WrongKind(Double, register=False):
    dtypes = ("float32", "int32")

    def reference(self, x):
        return x / 2


@caught("shape rule", "x.max(", "ValueError")
class RaisesWhenEmpty(Double, register=False):
    def reference(self, x):
        return x - x.max(-1, keepdims=True)


@caught("shape rule", "def reference", "modifies input 0")
class ModifiesInput(Double, register=False):
    def reference(self, x):
        x *= 2
        return x


@caught("free sizes", "max(x.shape[1], 0)", "TypeError")
class ComparesFreeSize(Double, register=False):
    def infer(self, x):
        return x.with_shape((x.shape[0], max(x.shape[1], 0)))


@caught("free sizes", "def infer", "for fixed sizes")
class WrongFreeShape(Double, register=False):
    def infer(self, x):
        return x.with_shape(map(dims.typical, x.shape))


@caught("cpu", "def kernel", "never written")
class ForgetsTheTail(Double, register=False):
    def kernel(self, y, x):
        for (row,) in lang.grid(x.shape[0]):
            for start in lang.loop(0, x.shape[1] // 4 * 4, 4):
                y[row, lang.Span(start, 4)] = 2 * x[row, lang.Span(start, 4)]


@caught("cpu", "def kernel", "outside a buffer")
class ReadsPastTheEnd(Double, register=False):
    def kernel(self, y, x):
        for row, column in lang.grid(*x.shape):
            y[row, column] = 2 * x[row, column] + 0 * x[row, column + 1]


@caught("cpu", "def kernel", "differs")
class WrongWhenFree(Double, register=False):
    def kernel(self, y, x):
        lang.apply(lambda value: value * (2 if isinstance(x.shape[1], int) else 3), y, x)


@caught("cpu", "def kernel", "never written")
class WrongWhenEmpty(Double, register=False):
    def infer(self, x):
        return x.with_shape(super().infer(x).shape[:1])

    def reference(self, x):
        return x.sum(1)

    def kernel(self, y, x):
        for (row,) in lang.grid(x.shape[0]):
            total = lang.var(lang.constant(0.0))
            for column in lang.loop(x.shape[1]):
                total.value += x[row, column]
                y[row] = total.value


@caught("cpu (scalar)", "def kernel", "differs")
class WrongOnOneWidth(Double, register=False):
    def kernel(self, y, x):
        lang.apply(lambda value: value * (3 if lang.target().lanes == 1 else 2), y, x)


@caught("cpu", "def kernel", "differs")
class WrongWithConstants(Double, register=False):
    examples = [Example(("m", "n"), ("m", "n"))]

    def infer(self, x, weight):
        return x

    def reference(self, x, weight):
        return x * weight

    def kernel(self, y, x, weight):
        lang.apply(operator.add if weight.is_constant else operator.mul, y, x, weight)


@caught("cpu", "def formula", "differs")
class WrongForOneDtype(Formula, register=False):
    dtypes = ("float32", "int32", "uint8")

    def reference(self, x):
        return np.maximum(x, 1) - 1

    def formula(self, x):
        return lang.maximum(x - 1, 0)


@caught("cpu", "def formula", "differs")
class SlightlyOff(Formula, register=False):
    def reference(self, x):
        return x * math.pi

    def formula(self, x):
        return x * 3.141


@caught("cpu", "def formula", "differs")
class OffBesideAPole(Formula, register=False):
    def reference(self, x):
        return 1 / x

    def formula(self, x):
        return 1 / x + 1e-3


@caught("cpu", "def formula", "differs")
class WrongAtATie(Formula, register=False):
    def reference(self, x):
        return np.where(x > 1, x, 0)

    def formula(self, x):
        return lang.where(x >= 1, x, 0)


@caught("cpu", "def formula", "got inf")
class Overflows(Formula, register=False):
    examples = [Example((64,), ("n", 64))]

    def reference(self, a, b):
        return np.logaddexp(a, b)

    def formula(self, a, b):
        return lang.where(a + b > 0, lang.log(lang.exp(a) + lang.exp(b)), self.stable(a, b))

    def stable(self, a, b):
        return lang.maximum(a, b) + lang.log1p(lang.exp(-abs(a - b)))


@caught("cpu", "x if x > 0", "")
class BranchesOnATracedValue(Formula, register=False):
    def reference(self, x):
        return np.maximum(x, 0)

    def formula(self, x):
        return x if x > 0 else 0


@caught("cpu", "def compose", "differs")
class ForgetsEpsilon(Double, register=False):
    def reference(self, x):
        return x / np.sqrt(np.sum(x * x, -1, keepdims=True) + 1e-7)

    def compose(self, x):
        return x * ops.rsqrt(ops.sum(x * x, -1, keepdims=True) + 1e-30)


@caught("compose", "def compose", "differs")
class WrongComposeBehindAKernel(Double, register=False):
    def compose(self, x):
        return x * x

    def kernel(self, y, x):
        lang.apply(lambda value: value + value, y, x)


@caught("in_place", "class NotInPlace", "depends on other elements")
class NotInPlace(Double, register=False):
    in_place = True

    def reference(self, x):
        return x[:, ::-1]


@caught("in_place", "def kernel", "working in place")
class RereadsItsInput(Double, register=False):
    in_place = True

    def kernel(self, y, x):
        lang.copy(y, x)
        lang.apply(lambda value: value * 0, y, x)
        lang.apply(lambda value: value + value, y, x)


@caught("takes_epilogue", "def kernel", "with an epilogue")
class StoresTwice(RereadsItsInput, register=False):
    in_place, takes_epilogue = False, True


@caught("permuted", "def permuted", "differs")
class WrongPermutation(Double, register=False):
    def reference(self, x):
        return np.cumsum(x, 1)

    def permuted(self, order):
        return self


@caught("strides", "def view", "differs")
class ViewAssumesDense(Double, register=False):
    def reference(self, x):
        return x

    def view(self, x):
        return Layout.dense(x.shape)


@caught("prepare", "def prepare", "differs")
class WrongPreparation(Double, register=False):
    def prepare(self, x):
        yield lambda x: x * 3


@caught("wrong inputs", "x[:, :1]", "IndexError")
class TakesAnyRank(Double, register=False):
    def infer(self, x):
        return x

    def reference(self, x):
        return x + x[:, :1]


@caught("wrong inputs", "rows, columns = ", "ValueError")
class RefusesWithARawException(Double, register=False):
    def infer(self, x):
        rows, columns = x.shape
        return x.with_shape((rows, columns))


@caught("examples", "class NeedsAnExample", "examples = [opsmith.Example(")
class NeedsAnExample(Double, register=False):
    order: tuple[int, ...]
    examples = ()


@caught("examples", "it takes a matrix", "is refused")
class RefusesItsExample(Double, register=False):
    examples = [Example(("n",))]


@caught("examples", "class InfersAShape", "must return a TensorType")
class InfersAShape(Double, register=False):
    examples = ()

    def infer(self, x):
        return x.shape


@caught("examples", "class MisspellsItsDtypes", "a tuple of names")
class MisspellsItsDtypes(Double, register=False):
    dtypes = "float32"


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_caught(name):
    cls, by, at, saying = FAULTY[name]
    failure = check(cls, timed=False).failure
    assert failure.check.startswith(by), failure
    assert failure.file == __file__
    assert at in linecache.getline(failure.file, failure.line), failure
    assert saying in "\n".join([failure.message, *failure.values])


def test_a_failure_is_shrunk():
    class WrongFromColumnEight(Double, register=False):
        examples = [Example((40, 300))]

        def kernel(self, y, x):
            for row, column in lang.grid(*x.shape):
                y[row, column] = lang.where(column < 8, 2 * x[row, column], 0)

    failure = check(WrongFromColumnEight).failure
    assert failure.case == "WrongFromColumnEight() on float32[1, 9]"
    assert failure.values[-1].startswith("at [0, 8]: got 0.0, expected ")


class Cancels(Formula, register=False):
    def reference(self, a, b):
        return 1 / (a * a - b * b + 0.1)

    def formula(self, a, b):
        return 1 / ((a - b) * (a + b) + 0.1)

    examples = [Example(("n",), ("m", "n"))]


class Steps(Formula, register=False):
    def reference(self, x):
        return np.floor(np.exp(x))

    def formula(self, x):
        return lang.floor(lang.exp(x))


class TwoOutputsAndNoExamples(opsmith.Operator, register=False):
    flipped: bool = False

    dtypes = ("float32",)

    def infer(self, x):
        if x.rank != 3 or (isinstance(x.shape[2], int) and x.shape[2] % 2):
            raise opsmith.Error("it takes three axes, the last of them even")
        return (x.with_shape((*x.shape[:2], x.shape[2] // 2)),) * 2

    def reference(self, x):
        return np.split(x, 2, -1)[:: -1 if self.flipped else 1]

    def prepare(self, x):
        yield self.reference


@pytest.mark.parametrize("cls", [Cancels, Steps, TwoOutputsAndNoExamples])
def test_a_sound_operator_passes(cls):
    report = check(cls, timed=False)
    assert report.failure is None
    assert report.checks["shape rule"].cases > 5


@pytest.fixture
def no_tuned_kernels(monkeypatch):
    monkeypatch.setattr(tuned, "registered", defaultdict(list))


def doubling(op, y, x):
    lang.apply(lambda value: value + value, y, x)


def tripling(op, y, x):
    lang.apply(lambda value: 3 * value, y, x)


@pytest.mark.usefixtures("no_tuned_kernels")
def test_a_portable_kernel_is_checked_behind_a_tuned_one():
    class Hidden(Double, register=False):
        kernel = tripling

    opsmith.tuned("cpu", Hidden)(doubling)
    assert check(Hidden).failure.check == "portable kernel"


@pytest.mark.usefixtures("no_tuned_kernels")
def test_a_tuned_kernel_is_blamed_where_it_applies():
    opsmith.tuned("cpu", Double, applies=lambda op, x: x.shape[1] == 1)(tripling)
    failure = check(Double).failure
    assert "def tripling" in linecache.getline(failure.file, failure.line)


@pytest.mark.usefixtures("no_tuned_kernels")
def test_a_tuned_kernel_that_no_case_reaches_does_not_pass():
    opsmith.tuned("cpu", Double, applies=lambda op, x: x.shape[1] == 4096)(tripling)
    assert "no case meets" in check(Double, kernels=tuned.registered["cpu", Double]).failure.message


def test_another_backend_is_checked(monkeypatch):
    class Careless(RefBackend):
        def prepare(self, graph, threads):
            (x,) = graph.inputs.values()
            return super().prepare(Graph(graph.inputs, {"y": x * 2.001}), threads)

    careless = Careless()
    vars(careless)["name"] = "careless"
    monkeypatch.setattr(catalogue, "names", lambda: ["careless"])
    monkeypatch.setattr(catalogue, "named", lambda name: careless)
    assert check(Double).failure.check == "careless"


def test_an_example_takes_only_shapes_types_and_arrays():
    with pytest.raises(opsmith.Error, match="a shape such as"):
        Example([3, 4])


def test_an_integer_form_is_held_to_the_reference(monkeypatch):
    class Halved(Formula, register=False):
        def reference(self, x):
            return x / 2 + 1

        formula = reference

    monkeypatch.setitem(forms, Halved, [])
    assert len(check(Halved, quick=True, timed=False).checks["quantized"].dtypes) == 6

    @opsmith.integer_form(Halved)
    def choosy(op, node, x):
        return None

    assert "untested" in check(Halved, quick=True, timed=False).checks["integer form choosy"].refused["all"]

    @opsmith.integer_form(Halved)
    def forgetful(op, node, x):
        return node.clamped(x.astype("int32") / 2) if node.inputs == (node.output,) else None

    failure = check(Halved, quick=True, timed=False).failure
    assert (failure.check, "QAsymmU8" in failure.message) == ("quantized", True)
    assert "def forgetful" in linecache.getline(failure.file, failure.line)
