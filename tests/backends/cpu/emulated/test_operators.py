"""The operator checker's cases, as AArch64 code with and without dot products, and as baseline x86-64 code."""

import contextlib

import pytest

from opsmith.ir import registry
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Graph
from opsmith.tools.checker import wiring
from opsmith.tools.checker.cases import VALUES
from opsmith.tools.checker.comparing import compare, expected
from opsmith.tools.checker.subject import subject_of
from opsmith.tools.checker.trials import Declined
from tests.backends.cpu.emulated.batches import Batch

SHARES = 24
TARGETS = ("cortex-a53", "cortex-a710", "x86-64")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about the mean of nothing and the like


def groups(operator, turn):
    """Cases that share their code: each example at odd sizes, one with free sizes, and one in another type."""
    subject = subject_of(operator, seed=0, quick=True)
    for number, (odd, *others) in enumerate(subject.main):
        if len(odd.types) > 1 and (number + turn) % 2:
            yield [odd.but(constants=tuple(range(1, len(odd.types))))]
        else:
            yield [odd.but(values=values) for values in VALUES]
        if odd.sizes and number == turn % len(subject.main):
            free = [case.but(free=True) for case in (odd, *others)]
            yield [case for case in free if case.fixed_sizes == free[0].fixed_sizes]
    if families := [families[0] for families in subject.others.values()]:
        yield families[turn * 5 % len(families)][:1]


def answered(cases, node):
    for case in cases:
        if not any(condition.failure(case.sizes) for condition in node.conditions):
            with contextlib.suppress(Declined):
                yield case, expected(case)


@pytest.mark.sampled(0.04)
@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("target", TARGETS)
def test_a_share_of_the_operators(target, share, tmp_path):
    batch, checks, names = Batch(target, tmp_path), [], sorted(registry.built_in)[share::SHARES]
    for cases in (cases for name in names for cases in groups(registry.built_in[name], TARGETS.index(target))):
        node = cases[0].node()
        pairs = list(answered(cases, node))
        outputs = {f"y{number}": y for number, y in enumerate(wiring.alone(node))}
        graph = Graph({x.name: x for x in node.inputs if x.data is None}, outputs)
        runs = [([x for n, x in enumerate(case.arrays) if n not in case.constants], wanted) for case, wanted in pairs]
        # Export refuses what has no kernel, or would call the C maths library.
        with contextlib.suppress(UnsupportedError):
            batch.add(graph, *runs)
            checks += pairs
    assert len({type(case.op) for case, _ in checks}) > len(names) / 2
    for (case, wanted), results in zip(checks, batch.run(), strict=True):
        compare(case, results, wanted, f"{case} on {target}", type(case.op))
