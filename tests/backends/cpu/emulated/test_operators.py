"""The operator checker's cases, as AArch64 code with and without dot products, and as baseline x86-64 code."""

import contextlib

import numpy as np
import pytest

from opsmith.ir import registry
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Graph
from opsmith.ops.fourier import Dft
from opsmith.tools.checker import wiring
from opsmith.tools.checker.cases import VALUES
from opsmith.tools.checker.comparing import compare, expected
from opsmith.tools.checker.subject import subject_of
from opsmith.tools.checker.trials import Declined
from tests.backends.cpu.emulated.batches import MACHINES, Batch

SHARES = 24
OPERATORS = [operator for _, operator in sorted(registry.built_in.items())]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about the mean of nothing and the like


def some_shares(test):
    return pytest.mark.sampled(1 / SHARES)(pytest.mark.parametrize("share", range(SHARES))(test))


def takes_free_sizes(case):
    """An operator may insist on knowing some, such as those of a convolution's weight."""
    try:
        case.but(free=True).node()
    except Error:
        return False
    return True


def groups(operator, turn):
    """Cases that share their code: each example at odd sizes, one with free sizes, and one in another type."""
    subject = subject_of(operator, seed=0, quick=True)
    for number, (odd, *others) in enumerate(subject.main):
        if len(odd.types) > 1 and (number + turn) % 2:
            yield [odd.but(constants=tuple(range(1, len(odd.types))))]
        else:
            yield [odd.but(values=values) for values in VALUES]
        if odd.sizes and number == turn % len(subject.main) and takes_free_sizes(odd):
            free = [case.but(free=True) for case in (odd, *others)]
            yield [case for case in free if case.fixed_sizes == free[0].fixed_sizes]
    if families := [families[0] for families in subject.others.values()]:
        yield families[turn * 5 % len(families)][:1]


def answered(cases, node):
    for case in cases:
        if not any(condition.failure(case.sizes) for condition in node.conditions):
            with contextlib.suppress(Declined):
                yield case, expected(case)


def check(operators, target, folder):
    batch, checks = Batch(target, folder), []
    for cases in (cases for operator in operators for cases in groups(operator, list(MACHINES).index(target))):
        node = cases[0].node()
        pairs = list(answered(cases, node))
        outputs = {f"y{number}": y for number, y in enumerate(wiring.alone(node))}
        graph = Graph({x.name: x for x in node.inputs if x.data is None}, outputs)
        runs = [([x for n, x in enumerate(case.arrays) if n not in case.constants], wanted) for case, wanted in pairs]
        try:
            batch.add(graph, *runs)
            checks += pairs
        except UnsupportedError as error:
            has_doubles = any(x.dtype == "float64" for x in (*node.inputs, *node.outputs))
            if not ("would call the C library" in str(error) and (has_doubles or isinstance(node.op, Dft))):
                raise
    assert {type(case.op) for case, _ in checks} == set(operators)
    for (case, wanted), results in zip(checks, batch.run(), strict=True):
        compare(case, results, wanted, f"{case} on {target}", type(case.op))


@some_shares
def test_aarch64_without_dot_products(share, tmp_path):
    check(OPERATORS[share::SHARES], "cortex-a53", tmp_path)


@some_shares
def test_aarch64_with_dot_products(share, tmp_path):
    """The cores take turns, except at the operators for which they have different kernels."""
    operators, first, second = OPERATORS[share::SHARES], *np.roll(["cortex-a76", "cortex-a710"], share).tolist()
    check(operators, first, tmp_path)
    if differing := [operator for operator in operators if operator.__name__.startswith("Integer")]:
        check(differing, second, tmp_path)


@some_shares
def test_baseline_x86_64(share, tmp_path):
    check(OPERATORS[share::SHARES], "x86-64", tmp_path)
