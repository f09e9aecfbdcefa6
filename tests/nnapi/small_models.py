"""Models that are small enough to work out by hand, and requests for them."""

import numpy as np

from opsmith.nnapi import Argument, Lifetime, Model, Operand, Operation, Request, Subgraph
from opsmith.nnapi import OperandType as Type
from opsmith.nnapi import OperationType as Op


def fed(dimensions, type=Type.TENSOR_FLOAT32):
    return Operand(type, dimensions, lifetime=Lifetime.SUBGRAPH_INPUT)


def returned(dimensions, type=Type.TENSOR_FLOAT32):
    return Operand(type, dimensions, lifetime=Lifetime.SUBGRAPH_OUTPUT)


def constant(value, type=Type.INT32):
    array = np.array(value, type.dtype)
    return Operand(type, array.shape, lifetime=Lifetime.CONSTANT_COPY, value=array.tobytes())


def single(type, inputs, *outputs, referenced=(), relaxed=False):
    """A model of one operation."""
    operands, count = (*inputs, *outputs), len(inputs)
    written = tuple(range(count, len(operands)))
    given = tuple(index for index, it in enumerate(inputs) if it.lifetime == Lifetime.SUBGRAPH_INPUT)
    return Model(
        Subgraph(operands, (Operation(type, tuple(range(count)), written),), given, written), referenced, relaxed
    )


def add(dimensions=(2, 2), output=(2, 2)):
    return single(Op.ADD, [fed(dimensions), fed(dimensions), constant(0)], returned(output))


def dense(weights, relaxed=False):
    rows, columns = weights.shape
    inputs = [fed((1, columns)), constant(weights, Type.TENSOR_FLOAT32), constant([0] * rows, Type.TENSOR_FLOAT32)]
    return single(Op.FULLY_CONNECTED, [*inputs, constant(0)], returned((1, rows)), relaxed=relaxed)


def count_up():
    """Adds 1 to its first input while that is less than its second. In float32 it never passes 2**24."""
    test = single(Op.LESS, [fed((1,)), fed((1,))], returned((1,), Type.TENSOR_BOOL8)).main
    operands = fed((1,)), fed((1,)), constant([1], Type.TENSOR_FLOAT32), constant(0), returned((1,))
    body = Subgraph(operands, (Operation(Op.ADD, (0, 2, 3), (4,)),), (0, 1), (4,))
    graphs = [Operand(Type.SUBGRAPH, lifetime=Lifetime.SUBGRAPH, subgraph=number) for number in (0, 1)]
    return single(Op.WHILE, [*graphs, fed((1,)), fed((1,))], returned((1,)), referenced=(test, body))


def floats(*values):
    return np.array(values, np.float32)


def request(inputs, outputs):
    """Each array is a pool of its own. Inputs state their dimensions."""
    pools = [*inputs, *outputs]
    arguments = [Argument(n, 0, x.nbytes, x.shape if n < len(inputs) else ()) for n, x in enumerate(pools)]
    return Request(arguments[: len(inputs)], arguments[len(inputs) :], pools)
