"""Subgraphs, and the variables that last from one run to the next.

The variables that a subgraph may change go in and out of it as further values.
"""

from collections.abc import Sequence

import numpy as np

from opsmith.formats import control
from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import scalar
from opsmith.formats.tflite.nodes import Source, computes
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.types import BOOL


@computes("IF")
def if_(node: Source) -> Results:
    branches, inputs = [node.attribute(f"{name}_subgraph") for name in ("then", "else")], node.all_inputs()[1:]
    changed = list(node.variables) if any(branch.changes_variables for branch in branches) else []

    def reader(number: int) -> control.Branch:
        def read() -> list[Value]:
            variables = dict(node.variables)
            return [*branches[number](inputs, variables), *(variables[name] for name in changed)]

        return read

    return _without_variables(node, control.branch(_truth(node.input(0)), reader(0), reader(1)), changed)


@computes("WHILE")
def while_(node: Source) -> Results:
    condition, body, values = node.attribute("condition_subgraph"), node.attribute("body_subgraph"), node.all_inputs()
    if condition.changes_variables:
        raise UnsupportedError("a condition that changes variables")
    changed = list(node.variables) if body.changes_variables else []
    varying = [position for position in range(len(values)) if position not in body.passed_through]

    def merged(carried: Sequence[Value]) -> list[Value]:
        news = dict(zip(varying, carried, strict=False))
        return [news.get(position, value) for position, value in enumerate(values)]

    def holds(inputs: Sequence[Value], variables: dict[str, Value]) -> Dim:
        if len(results := condition(inputs, variables)) != 1:
            raise Error(f"its condition must have one output, but has {len(results)}")
        return _truth(results[0])

    def iterate(_: Dim, carried: Sequence[Value]) -> tuple[Dim, Sequence[Value]]:
        variables = {**node.variables, **dict(zip(changed, carried[len(varying) :], strict=True))}
        if len(results := body(merged(carried), variables)) != len(values):
            raise Error(f"its body must have {len(values)} outputs, but has {len(results)}")
        return holds(results, variables), [*(results[n] for n in varying), *(variables[name] for name in changed)]

    initial = [*(values[position] for position in varying), *(node.variables[name] for name in changed)]
    results = control.repeat(control.ENDLESS, holds(values, dict(node.variables)), initial, iterate)
    return merged(_without_variables(node, results, changed))


@computes("STABLEHLO_COMPOSITE")
def composite(node: Source) -> Results:
    return node.attribute("decomposition_subgraph")(node.all_inputs(), node.variables)


@computes("VAR_HANDLE")
def var_handle(node: Source) -> Value:
    """A handle is a constant that holds its variable's name."""
    name = "/".join(filter(None, (node.attribute("container"), node.attribute("shared_name")))) or "variable"
    return constant(np.frombuffer(name.encode(), np.uint8))


@computes("READ_VARIABLE")
def read_variable(node: Source) -> Value:
    if (name := _variable(node)) not in node.variables:
        raise Error(f"the variable {name!r} is read before it has a value")
    return node.variables[name]


@computes("ASSIGN_VARIABLE")
def assign_variable(node: Source) -> Results:
    node.assign(_variable(node), node.input(1))
    return ()


def _variable(node: Source) -> str:
    handle, tensor = node.input(0), node.operands[0]
    if tensor is None or tensor.kind != "resource":
        raise Error("its first input must be a variable's handle")
    if handle.data is None:
        raise UnsupportedError("a variable that is chosen when the model runs")
    return handle.data.tobytes().decode(errors="replace")


def _truth(condition: Value) -> Dim:
    if condition.dtype != BOOL:
        raise Error(f"a condition must be one bool, not {condition.type}")
    return shapes.size(scalar(condition, "a condition"))


def _without_variables(node: Source, results: Sequence[Value], changed: Sequence[str]) -> Sequence[Value]:
    count = len(results) - len(changed)
    for name, value in zip(changed, results[count:], strict=True):
        node.assign(name, value)
    return results[:count]
