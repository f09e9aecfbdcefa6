"""Every operator runs on each Cortex-M and agrees with its reference."""

import pytest

from opsmith.export import export
from opsmith.ir import registry
from opsmith.ir.graph import Graph
from opsmith.tools.checker.comparing import compare, expected
from opsmith.tools.checker.subject import subject_of
from tests.on_board import boards, needs_boards, run_exported

GROUPS = 24


def operators():
    registry.discover()
    return [operator for _, operator in sorted(registry.operators.items()) if registry.is_built_in(operator)]


@needs_boards
@pytest.mark.sampled(0.03)
@pytest.mark.parametrize("target", boards.BOARDS)
@pytest.mark.parametrize("group", range(GROUPS))
def test_operators(group, target, tmp_path):
    cases, models = {}, {}
    for number, operator in enumerate(operators()[group::GROUPS]):
        families = subject_of(operator, seed=0, quick=True).main
        case = families[list(boards.BOARDS).index(target) % len(families)][0]
        node, name = case.node(), f"op{number}"
        graph = Graph({x.name: x for x in node.inputs}, {f"y{n}": y for n, y in enumerate(node.outputs)})
        report = export(graph, target, tmp_path, name=name)
        assert all(symbol.startswith(("__aeabi_", "mem")) for symbol in report.needs), case
        if all(isinstance(size, int) for y in node.outputs for size in y.shape):
            cases[name], models[name] = case, (graph, [case.arrays])
    for name, [results] in run_exported(target, tmp_path, models).items():
        compare(cases[name], results, expected(cases[name]), f"{cases[name]} on {target}", None)
