"""The arguments of a `MODEL` event: a model's operators and tensors, under the numbers that its trace uses."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from opsmith.ir.dims import Dim
from opsmith.ir.graph import Graph, Node, Origin, Value
from opsmith.trace.outline import Outline
from opsmith.trace.tef.meanings import plain

Description: TypeAlias = dict[str, Any]


def of_outline(outline: Outline) -> Description:
    """Compiled steps. A tensor is listed for each subgraph that uses it, since a viewer looks for it there."""
    uses = {(0, index) for index in (*outline.inputs, *outline.outputs)}
    uses |= {(step.subgraph, index) for step in outline.steps for index in (*step.inputs, *step.outputs)}
    tensors = []
    for subgraph, index in sorted(uses):
        tensor = outline.tensors[index]
        place = {"name": tensor.name or f"tensor_{index}", "subgraph_idx": subgraph, "index": index}
        tensors.append(place | {"shape": _shape(tensor.shape), "dtype": tensor.dtype, "size": tensor.nbytes})
    ops = [
        {
            "op_name": step.tag,
            "name": next(iter(step.names), ""),
            "layers": step.names,
            "subgraph_idx": step.subgraph,
            "index": index,
            "inputs": step.inputs,
            "outputs": step.outputs,
            "backend": step.backend,
            "kernel": step.kernel,
            "flops": step.flops,
            "bytes": step.moved,
        }
        for index, step in enumerate(outline.steps)
    ]
    return {"name": outline.name, "inputs": outline.inputs, "outputs": outline.outputs, "tensors": tensors, "ops": ops}


def of_graph(graph: Graph) -> Description:
    """The source file's nodes in the order in which they were read. One may have become several of ours."""
    layers: dict[tuple[Origin, int], list[Node]] = {}
    for node in sorted(graph.nodes, key=lambda node: node.serial):
        origin = node.origins[0]
        layers.setdefault((origin, 0 if origin.name or origin.tensors else node.serial), []).append(node)
    names = {value: name for name, value in (*graph.outputs.items(), *graph.inputs.items())}
    numbers: dict[Value, int] = {}

    def numbered(values: Iterable[Value]) -> list[int]:
        return [numbers.setdefault(value, len(numbers)) for value in values]

    inputs, ops = numbered(graph.inputs.values()), list[Description]()
    for (origin, _), nodes in layers.items():
        made = dict.fromkeys(y for node in nodes for y in node.outputs)
        read = Counter(x for node in nodes for x in node.inputs)
        results = [y for y in made if graph.readers[y] > read[y]]
        op: Description = {"op_name": origin.kind, "name": origin.name, "index": len(ops)}
        ops.append(op | {"inputs": numbered(x for x in read if x not in made), "outputs": numbered(results)})
    outputs = numbered(graph.outputs.values())
    tensors = [_tensor(value, names.get(value) or value.name, index) for value, index in numbers.items()]
    return {"inputs": inputs, "outputs": outputs, "tensors": tensors, "ops": ops}


def _tensor(value: Value, name: str, index: int) -> Description:
    type = value.type
    tensor = {"name": name or f"tensor_{index}", "index": index, "shape": _shape(type.shape), "dtype": type.dtype.name}
    if isinstance(type.nbytes, int):
        tensor["size"] = type.nbytes
    if given := type.quantization:
        tensor["quantization"] = [given.scale, given.zero_point] if given.axis is None else [0.0, 0]
        parameters = {"scales": given.scales, "zero_points": given.zero_points, "quantized_dimension": given.axis or 0}
        tensor["quantization_parameters"] = parameters
    return tensor


def _shape(shape: Iterable[Dim]) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in shape]


def completed(description: Mapping[str, Any], *, has_subgraphs: bool | None = None) -> Description:
    """With what follows from the rest. The model's inputs and outputs may be given as tensors' indices.

    A viewer finds a tensor only if it has a `subgraph_idx` just when the operator's events have one.
    """
    model = plain(description)
    tensors = {(tensor.get("subgraph_idx", 0), tensor["index"]): tensor for tensor in model["tensors"]}

    def find(subgraph: int, index: int) -> Description:
        if (subgraph, index) not in tensors:
            raise LookupError(f"the description uses tensor {index}, which is not among its `tensors`")
        return tensors[subgraph, index]

    for role in "inputs", "outputs":
        model[role] = [
            end if isinstance(end, dict) else {key: find(0, end)[key] for key in ("name", "shape", "dtype")}
            for end in model[role]
        ]
        for op in model["ops"]:
            op["op_name"], op["index"] = str(op["op_name"]), int(op["index"])
            operands = [find(op.get("subgraph_idx", 0), index) for index in op[role]]
            op.setdefault(f"{role}_types", [tensor["dtype"] for tensor in operands])
            op.setdefault(f"{role}_shapes", {str(tensor["index"]): tensor["shape"] for tensor in operands})
    for tensor in tensors.values():
        if has_subgraphs:
            tensor.setdefault("subgraph_idx", 0)
        elif has_subgraphs is not None:
            tensor.pop("subgraph_idx", None)
    return model
