"""Turns a valid model into a `Graph`, for the shapes and parameters that it states or that a request gives."""

from collections.abc import Collection, Sequence

from opsmith.formats import limits
from opsmith.ir import dims
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Graph, Origin, Value
from opsmith.ir.measures import measuring
from opsmith.ir.types import Array, TensorType
from opsmith.nnapi.forms import I32
from opsmith.nnapi.model import Lifetime, Model, Operand, Operation, Subgraph
from opsmith.nnapi.nodes import quantization_of
from opsmith.nnapi.scopes import Scope, fixed, translation_of
from opsmith.nnapi.signatures import form_of


class NeedsRequestError(Error):
    """The model leaves a shape or a parameter to its requests."""


def parameters(model: Model) -> frozenset[int]:
    """The positions of the inputs whose values shape the graph, such as an axis or a stride."""
    shaping = _shaping(model, model.main, {})
    return frozenset(position for position, index in enumerate(model.main.inputs) if index in shaping)


@limits.fixed()
def translate(model: Model, arrays: Sequence[Array | None] | None = None) -> Graph:
    """The graph, from "input0" and so on to "output0" and so on. Parameters and omitted inputs are not among them.

    `arrays` are a request's inputs, with None for an omitted one. Only the parameters' elements are read.
    """
    main, shaping, inputs = model.main, parameters(model), {}
    scope = Scope(model, main)
    for position, index in enumerate(main.inputs):
        operand, name = main.operands[index], f"input{position}"
        if arrays is None:
            if position in shaping or not _is_sized(operand):
                raise NeedsRequestError(f"only a request tells the shape or the value of input {position}")
            scope.values[index] = inputs[name] = _unknown(operand, operand.dimensions, name)
        elif (array := arrays[position]) is None:
            scope.values[index] = None
        elif position in shaping:
            scope.values[index] = fixed(array.copy(), operand)
        else:
            scope.values[index] = inputs[name] = _unknown(operand, array.shape, name)
    with measuring(()) as measures:
        outputs = {f"output{position}": y for position, y in enumerate(scope.read_all())}
    return Graph(inputs, outputs, sizes=measures.sizes, rules=measures.rules)


@limits.fixed()
def survey(model: Model) -> list[Graph | Error | None]:
    """For each operation: a graph of it alone, the error that prevents one, or None if only a request can tell."""
    main, shaping, answers = model.main, _shaping(model, model.main, {}), list[Graph | Error | None]()
    known: dict[int, Value | None] = {}

    def assume_as_declared(indices: Sequence[int]) -> None:
        for index in indices:
            if index not in shaping and _is_sized(operand := main.operands[index]):
                known[index] = _unknown(operand, operand.dimensions, f"operand {index}")

    assume_as_declared(main.inputs)
    for number, operation in enumerate(main.operations):
        try:
            assume_as_declared(operation.outputs)
            answers.append(_alone(model, number, known))
        except Error as error:
            answers.append(error)
    return answers


def _alone(model: Model, number: int, known: dict[int, Value | None]) -> Graph | None:
    """It adds the operation's outputs to `known`, cut loose from it."""
    operation, operands = model.main.operations[number], model.main.operands
    _require_translations(model, model.main, operation, set())
    computed = (Lifetime.TEMPORARY_VARIABLE, Lifetime.SUBGRAPH_INPUT, Lifetime.SUBGRAPH_OUTPUT)
    if any(index not in known and operands[index].lifetime in computed for index in operation.inputs):
        return None
    scope = Scope(model, model.main, {index: known[index] for index in operation.inputs if index in known})
    inputs = {x.name: x for x in scope.values.values() if x is not None and x.data is None}
    with measuring({name for x in inputs.values() for size in x.shape for name in dims.symbols(size)}) as measures:
        scope.read(number)
    outputs = {index: y for index in operation.outputs if (y := scope.value(index)) is not None}
    for index, y in outputs.items():
        # Each graph names its own run-time sizes, so those that it hands on are made distinct.
        shape = [size if isinstance(size, int) else dims.symbol(f"size {number}: {size}") for size in y.shape]
        known[index] = y if y.data is not None else Value(y.type.with_shape(shape), f"operand {index}")
    named = {f"output{position}": y for position, y in enumerate(outputs.values())}
    return Graph(inputs, named, sizes=measures.sizes, rules=measures.rules)


def _require_translations(model: Model, owner: Subgraph, operation: Operation, seen: set[int]) -> None:
    """For it, and for all that its subgraphs hold. That much can be told without any shape."""
    translation_of(operation)
    for index in operation.inputs:
        if (number := owner.operands[index].subgraph) is not None and number not in seen:
            seen.add(number)
            for position, inner in enumerate(model.referenced[number].operations):
                with located(str(Origin(f"subgraph {number}, operation {position}", inner.type.name))):
                    _require_translations(model, model.referenced[number], inner, seen)


def _shaping(model: Model, subgraph: Subgraph, found: dict[int, set[int]]) -> set[int]:
    """The operands that are parameters, or the integers from which those are computed. `found` is by subgraph."""
    operands, shaping = subgraph.operands, set[int]()
    for operation in reversed(subgraph.operations):
        slots = form_of(operation, subgraph, model).inputs
        arguments = [index for slot, index in zip(slots, operation.inputs, strict=True) if slot.kind == "any"]
        is_upstream = not shaping.isdisjoint(operation.outputs)
        for slot, index in zip(slots, operation.inputs, strict=True):
            if (number := operands[index].subgraph) is not None:
                inner = model.referenced[number]
                if number not in found:
                    found[number] = _shaping(model, inner, found)
                shaping |= {outer for outer, own in zip(arguments, inner.inputs, strict=True) if own in found[number]}
            elif slot.is_attribute or slot.kind == "sizes" or (is_upstream and operands[index].type == I32):
                shaping.add(index)
    return shaping


def _is_sized(operand: Operand) -> bool:
    return all(operand.dimensions) and bool(operand.dimensions) == operand.type.is_tensor


def _unknown(operand: Operand, shape: Collection[int], name: str) -> Value:
    return Value(limits.plausible(TensorType(operand.type.dtype, shape, quantization_of(operand))), name)
