"""Branches and loops. A subgraph sees nothing but its inputs, so the outer sizes that it needs are among those."""

from collections.abc import Iterable, Sequence

import numpy as np

from opsmith.formats.tflite.writing.builtins import builtin, builtins, ints
from opsmith.formats.tflite.writing.calls import Call, spells
from opsmith.formats.tflite.writing.integers import labelled
from opsmith.formats.tflite.writing.sizes import SizeTensors
from opsmith.formats.tflite.writing.spellings.movement import reshape_of
from opsmith.ir import dims
from opsmith.ir.containers import ContainerType
from opsmith.ir.control import Control, If, Loop
from opsmith.ir.errors import UnsupportedError
from opsmith.ir.graph import Graph, Results, Value, numbered
from opsmith.ir.types import BOOL, TensorType

_TRUTH = TensorType(BOOL, (1,))


@spells(If)
def if_(op: If, call: Call, *inputs: Value) -> Results:
    _refuse_containers(op, inputs)
    names = sorted(op.then.symbols | op.otherwise.symbols)
    given = [*inputs, *(call.sizes.one(dims.symbol(name)) for name in names)]

    def branch(graph: Graph) -> Graph:
        own = _like(x.type for x in given)
        return Graph(numbered(own), numbered(call.spelt(graph, own[: len(inputs)], _knowing(names, own))))

    options = {"then_subgraph": branch(op.then), "else_subgraph": branch(op.otherwise)}
    return builtins("IF", [call.sizes.truth(op.condition), *given], op.types, **options)


@spells(Loop)
def loop(op: Loop, call: Call, *inputs: Value) -> Results:
    """It carries the count, whether to go on, the limit, the stacks, the body's inputs and the outer sizes."""
    _refuse_containers(op, inputs)
    stacks = op.types[op.carried : -1]
    if any(size in op.unknown for type in stacks for size in type.shape[1:]):
        raise UnsupportedError("stacked values whose sizes only the body tells")
    inner = {*op.measures, *op.body.sizes}
    names = sorted((op.body.symbols | dims.symbols(op.again)) - inner)
    head = [ints([0]), call.sizes.truth(op.first), call.sizes.one(op.limit)]
    outer = [call.sizes.one(dims.symbol(name)) for name in names]
    initial = [*head, *(_empty_stack(type, op, call.sizes) for type in stacks), *inputs, *outer]
    types = [*(x.type for x in head), *stacks, *(x.type for x in op.body.inputs.values()), *(x.type for x in outer)]
    first = len(head) + len(stacks)

    count, again, limit, *_ = own = _like(types)
    goes_on = builtin("LOGICAL_AND", [again, builtin("LESS", [count, limit], _TRUTH)], _TRUTH)
    condition = Graph(numbered(own), numbered([goes_on]))

    count, again, limit, *_ = own = _like(types)
    sizes = _knowing(names, own)
    sizes.known[op.count] = count
    results = call.spelt(op.body, own[first : first + len(inputs)], sizes)
    grown = [_pushed(*pair, op, sizes) for pair in zip(own[len(head) : first], results[op.carried :], strict=True)]
    news = [sizes.one(op.count + 1), sizes.truth(op.again), limit, *grown, *results[: op.carried]]
    body = Graph(numbered(own), numbered([*news, *own[len(news) :]]))

    finals = builtins("WHILE", initial, types, condition_subgraph=condition, body_subgraph=body)
    return [*finals[first : first + op.carried], *finals[len(head) : first], finals[0]]


def _is_sized(stack: TensorType, op: Loop) -> bool:
    """Then it is made at its full length. Otherwise it grows."""
    return stack.shape[0] != op.count and stack.dtype.name in ("float32", "int32", "int64", "bool", "int8")


def _empty_stack(type: TensorType, op: Loop, sizes: SizeTensors) -> Value:
    zero = labelled(np.zeros((), type.dtype), type.quantization)
    type = type if _is_sized(type, op) else type.with_shape((0, *type.shape[1:]))
    return builtin("BROADCAST_TO", [zero, sizes.vector(type.shape)], type)


def _pushed(stack: Value, y: Value, op: Loop, sizes: SizeTensors) -> Value:
    sizes.see([y])
    row = reshape_of(y, y.type.with_shape((1, *y.shape)), sizes)
    if not _is_sized(stack.type, op):
        return builtin("CONCATENATION", [stack, row], stack.type, axis=0)
    return builtin("DYNAMIC_UPDATE_SLICE", [stack, row, sizes.vector([op.count, *[0] * y.rank])], stack.type)


def _like(types: Iterable[TensorType]) -> list[Value]:
    return [Value(type) for type in types]


def _knowing(names: Sequence[str], inputs: Sequence[Value]) -> SizeTensors:
    """The last inputs are the sizes of these names."""
    sizes = SizeTensors()
    sizes.known |= zip(map(dims.symbol, reversed(names)), reversed(inputs), strict=False)
    return sizes


def _refuse_containers(op: Control, inputs: Sequence[Value]) -> None:
    if any(isinstance(type, ContainerType) for type in (*op.types, *(x.type for x in inputs))):
        raise UnsupportedError("sequences or optional values")
