"""IF and WHILE."""

from collections.abc import Sequence

import numpy as np

from opsmith.formats import control
from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import scalar
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value
from opsmith.nnapi.forms import F32, MASK, Use, declare
from opsmith.nnapi.model import Operand
from opsmith.nnapi.nodes import Source, computes


def _ends(use: Use, position: int) -> tuple[list[Operand], list[Operand]]:
    """The inputs and the outputs of the subgraph that an operand names."""
    number = use.inputs[position].subgraph
    if number is None or not 0 <= number < len(use.model.referenced):
        raise Error(f"input {position} must name one of the model's {len(use.model.referenced)} subgraphs")
    subgraph = use.model.referenced[number]
    return [subgraph.operands[n] for n in subgraph.inputs], [subgraph.operands[n] for n in subgraph.outputs]


def _require_alike(given: Sequence[Operand], wanted: Sequence[Operand], what: str) -> None:
    if len(given) != len(wanted):
        raise Error(f"{what} must number {len(wanted)}, not {len(given)}")
    for position, (a, b) in enumerate(zip(given, wanted, strict=True)):
        kinds = {(x.type, np.float32(x.scale), x.zero_point, x.channel_scales) for x in (a, b)}
        is_unranked = not (a.dimensions and b.dimensions)
        sizes_fit = all(m == n or not m or not n for m, n in zip(a.dimensions, b.dimensions, strict=False))
        if len(kinds) > 1 or not (is_unranked or (len(a.dimensions) == len(b.dimensions) and sizes_fit)):
            raise Error(f"among {what}, number {position} is {_shown(a)}, but must be {_shown(b)}")


def _shown(x: Operand) -> str:
    quantization = f" (scale {x.scale:g}, zero point {x.zero_point})" if x.scale else ""
    return f"{x.type.name} {list(x.dimensions)}{quantization}"


def _require_truth(operands: Sequence[Operand]) -> None:
    if [(x.type, tuple(x.dimensions)) for x in operands] != [(MASK, (1,))]:
        raise Error(f"a condition must be one {MASK.name} [1], not {', '.join(map(_shown, operands))}")


def _if_rule(use: Use) -> None:
    _require_truth(use.inputs[:1])
    for position in 1, 2:
        inputs, outputs = _ends(use, position)
        _require_alike(inputs, use.inputs[3:], "a branch's inputs")
        _require_alike(outputs, use.outputs, "a branch's outputs")


def _while_rule(use: Use) -> None:
    """Its values are those that it returns, then those that only the body changes, then those that stay."""
    (tested, truth), (inputs, outputs), values = _ends(use, 0), _ends(use, 1), use.inputs[2:]
    _require_truth(truth)
    _require_alike(tested, values, "the condition's inputs")
    _require_alike(inputs, values, "the body's inputs")
    _require_alike(outputs, inputs[: len(outputs)], "the body's outputs")
    _require_alike(use.outputs, outputs[: len(use.outputs)], "the loop's outputs")


declare("IF", [F32], "condition:TENSOR_BOOL8 then:SUBGRAPH otherwise:SUBGRAPH x:any* -> y:any z:any*", rule=_if_rule)
declare("WHILE", [F32], "condition:SUBGRAPH body:SUBGRAPH x:any others:any* -> y:any z:any*", rule=_while_rule)


@computes("IF")
def if_(node: Source) -> Results:
    then, otherwise, arguments = node.attribute("then"), node.attribute("otherwise"), node.inputs[1:]
    return control.branch(_truth(node.input(0)), lambda: then(arguments), lambda: otherwise(arguments))


@computes("WHILE")
def while_(node: Source) -> Results:
    condition, body = node.attribute("condition"), node.attribute("body")
    count = len(body.subgraph.outputs)
    initial, steady = [node.input(position) for position in range(count)], node.inputs[count:]

    def holds(carried: Sequence[Value]) -> Dim:
        return _truth(condition([*carried, *steady])[0])

    def iterate(_: Dim, carried: Sequence[Value]) -> tuple[Dim, Sequence[Value]]:
        results = body([*carried, *steady])
        return holds(results), results

    return control.repeat(control.ENDLESS, holds(initial), initial, iterate)


def _truth(condition: Value) -> Dim:
    return shapes.size(scalar(condition, "a condition"))
