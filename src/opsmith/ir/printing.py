"""A graph as text for people to read."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from opsmith.ir.dims import Expr
from opsmith.ir.names import Names
from opsmith.ir.quantization import Quantization
from opsmith.ir.types import TensorType

if TYPE_CHECKING:
    from opsmith.ir.graph import Graph, Value
    from opsmith.ir.operator import Operator


def graph_text(graph: Graph) -> str:
    """One line for each node. A constant is declared before its first use, unless it is a plain number."""
    labels = {value: name for ends in (graph.outputs, graph.inputs) for name, value in ends.items()}
    names = Names([*graph.inputs, *graph.outputs])

    def declared(value: Value, stem: str = "") -> str:
        if value not in labels:
            labels[value] = names.unique(value.name or stem)
        return f"{labels[value]}: {value.type}"

    lines = [f"graph{' ' if graph.name else ''}{graph.name}({', '.join(map(declared, graph.inputs.values()))}):"]
    constants: set[Value] = set()

    def used(value: Value) -> str:
        if value.data is not None and value not in constants:
            if not value.name and not value.rank and not value.type.quantization:
                return str(value.data[()])
            constants.add(value)
            lines.append(f"  {declared(value, 'constant')} = constant{'' if value.rank else f' {value.data[()]!s}'}")
        return labels[value]

    for node in graph.nodes:
        arguments = ", ".join([*map(used, node.inputs), *_attributes(node.op)])
        results = ", ".join(declared(value, node.op.function_name) for value in node.outputs)
        sources = [origin.name for origin in node.origins if origin.name]
        remark = "" if sources in ([], [labels[node.outputs[0]]]) else f"  # {', '.join(sources)}"
        lines.append(f"  {results} = {node.op.kind}({arguments}){remark}")
        for name, subgraph in node.op.graphs.items():
            lines += f"    {name} = {graph_text(subgraph)}".replace("\n", "\n    ").split("\n")
    returned = [name if (label := used(value)) == name else f"{name}={label}" for name, value in graph.outputs.items()]
    return "\n".join(map(_escaped, [*lines, f"  return {', '.join(returned)}"]))


def _attributes(op: Operator) -> list[str]:
    """Those that differ from their defaults, with those of an operator inside it. Quantization shows in the types."""
    shown = []
    for field in dataclasses.fields(op):
        value = getattr(op, field.name)
        if hasattr(value, "output_types"):
            shown += _attributes(value)
        elif field.name not in op.graphs and not _is_quantization(value) and _shown(value) != _shown(field.default):
            shown.append(f"{field.name}={_shown(value)}")
    return shown


def _is_quantization(value: Any) -> bool:
    return isinstance(value, Quantization) or (isinstance(value, tuple) and any(map(_is_quantization, value)))


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_shown, value))}]"
    return str(value) if isinstance(value, Expr | TensorType) else repr(value)


def _escaped(line: str) -> str:
    """Names come from files, and must not break a line or steer a terminal."""
    return line if line.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
