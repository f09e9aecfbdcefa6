"""If, Loop and Scan."""

from collections.abc import Callable, Sequence

import numpy as np

from opsmith.formats import control
from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import required, scalar, transposed
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import BOOL
from opsmith.ops.arithmetic import Maximum
from opsmith.ops.gather import Gather
from opsmith.ops.pad import Pad
from opsmith.ops.sizes import scalar_size
from opsmith.ops.views import Slice

Subgraph = Callable[..., list[Value]]


@translates("onnx", "If")
def if_(node: SourceNode) -> Results:
    return control.branch(_truth(node.input(0)), node.attribute("then_branch"), node.attribute("else_branch"))


@translates("onnx", "Loop")
def loop(node: SourceNode) -> Results:
    trips, condition, body = node.optional(0), node.optional(1), node.attribute("body")
    initial = [node.input(position) for position in range(2, len(node.inputs))]

    def iterate(count: Dim, carried: Sequence[Value]) -> tuple[Dim, Sequence[Value]]:
        holds = constant(np.ones([1] * (0 if condition is None else condition.rank), BOOL))  # or it would not be here
        results = body(scalar_size(count).reshape([1] * (0 if trips is None else trips.rank)), holds, *carried)
        if len(results) <= len(carried):
            raise Error(
                f"its body must give a condition and {len(carried)} carried values, but has {len(results)} outputs"
            )
        return _truth(results[0]), results[1:]

    limit = control.ENDLESS if trips is None else shapes.size(Maximum()(scalar(trips, "the trip count"), 0))
    return control.repeat(limit, 1 if condition is None else _truth(condition), initial, iterate)


@translates("onnx", "Scan")
def scan(node: SourceNode) -> Results:
    body, count = node.attribute("body"), node.attribute("num_scan_inputs")
    inputs = [node.input(position) for position in range(node.version < 9, len(node.inputs))]
    if not 0 < count <= len(inputs):
        raise Error(f"num_scan_inputs is {count}, but there are {len(inputs)} inputs")
    state, sequences = inputs[:-count], inputs[-count:]
    if node.version < 9:
        return _batched_scan(body, node.optional(0), state, sequences, _each(node, "directions", count))
    axes, directions = _each(node, "scan_input_axes", count), _each(node, "scan_input_directions", count)
    results = _scan(
        body,
        state,
        [
            _directed(_moved(x, x.type.axis(axis), 0), back)
            for x, axis, back in zip(sequences, axes, directions, strict=True)
        ],
    )
    stacks = results[len(state) :]
    axes, directions = (_each(node, f"scan_output_{name}", len(stacks)) for name in ("axes", "directions"))
    placed = zip(stacks, axes, directions, strict=True)
    return [*results[: len(state)], *(_moved(_directed(y, back), 0, y.type.axis(axis)) for y, axis, back in placed)]


def _scan(body: Subgraph, state: Sequence[Value], sequences: Sequence[Value]) -> Sequence[Value]:
    """Along the first axis of each sequence."""
    if not all(x.rank for x in sequences):
        raise Error("a scalar cannot be scanned")
    length = sequences[0].shape[0]
    sequences = [required(x, shapes.equal(x.shape[0], length), "what it scans must be equally long") for x in sequences]

    def iterate(count: Dim, carried: Sequence[Value]) -> tuple[Dim, Sequence[Value]]:
        results = body(*carried, *(Gather()(x, scalar_size(count)) for x in sequences))
        if len(results) < len(carried):
            raise Error(f"its body must give {len(carried)} states, but has {len(results)} outputs")
        return 1, results

    return control.repeat(length, 1, state, iterate)


def _batched_scan(
    body: Subgraph, lengths: Value | None, state: Sequence[Value], sequences: Sequence[Value], directions: Sequence[int]
) -> Sequence[Value]:
    """In opset 8 everything has a batch axis first, and each entry may have a length of its own."""
    if any(x.rank < 2 for x in sequences):
        raise Error("what it scans needs a batch axis and a sequence axis")
    longest = sequences[0].shape[1]

    def entry(*rows: Value) -> list[Value]:
        length = longest if lengths is None else shapes.size(rows[-1])
        pairs = zip(rows[len(state) :], directions, strict=False)
        results = _scan(
            body, rows[: len(state)], [_directed(x if lengths is None else x[:length], back) for x, back in pairs]
        )
        stacks = [Pad(pads=((0, longest - y.shape[0]), *[(0, 0)] * (y.rank - 1)))(y) for y in results[len(state) :]]
        return [*results[: len(state)], *stacks]

    return _scan(entry, [], [*state, *sequences, *([] if lengths is None else [lengths])])


def _truth(condition: Value) -> Dim:
    if condition.dtype != BOOL or dims.typical(condition.type.size) == 0:
        raise Error(f"a condition must be one bool, not {condition.type}")
    return shapes.size(condition.reshape(()))


def _each(node: SourceNode, name: str, count: int) -> Sequence[int]:
    values: Sequence[int] = node.attribute(name, (0,) * count)
    if len(values) != count:
        raise Error(f"{name} must have {count} values, but has {len(values)}")
    return values


def _directed(x: Value, backwards: int) -> Value:
    return Slice(axis=0, step=-1)(x) if backwards else x


def _moved(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source]
    return transposed(x, (*order[:destination], source, *order[destination:]))
