"""Small models written by hand, and changes to those of the conformance cases."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from opsmith.nnapi import Driver, Lifetime, Model, Operand, OperandType, Operation, OperationType, Subgraph
from tests.nnapi.cases import ARCHIVE, cases, one_in

needs_cases = pytest.mark.skipif(not ARCHIVE.exists(), reason="Android's cases are not in ../shared")

_TENSORS = {"float32": OperandType.TENSOR_FLOAT32, "int32": OperandType.TENSOR_INT32, "bool": OperandType.TENSOR_BOOL8}
_SCALARS = {float: OperandType.FLOAT32, int: OperandType.INT32, bool: OperandType.BOOL}
FLOATS, INTEGERS = Operand(OperandType.TENSOR_FLOAT32), Operand(OperandType.TENSOR_INT32)


@functools.cache
def sample(count):
    """One in `count` of the valid cases."""
    return [case for case in cases(one_in(count)) if not case.expect_failure]


def single(name, *inputs, outputs=(FLOATS,)):
    """A model of one operation. Arrays and plain `Operand`s are its inputs, and numbers and lists are constants."""
    operands = [*map(_operand, inputs), *(replace(it, lifetime=Lifetime.SUBGRAPH_OUTPUT) for it in outputs)]
    fed = tuple(index for index, it in enumerate(operands) if it.lifetime == Lifetime.SUBGRAPH_INPUT)
    results = tuple(range(len(inputs), len(operands)))
    operation = Operation(OperationType[name], tuple(range(len(inputs))), results)
    return Model(Subgraph(tuple(operands), (operation,), fed, results))


def joined(inputs, *steps, outputs=1):
    """A subgraph that returns its last results. A step is a name, arguments, and the `Operand` of its result.

    An int is the place of a value among the inputs and the results so far. What NumPy holds is a constant.
    """
    operands, operations = [*map(_operand, inputs)], []
    values = [*range(len(inputs))]

    def added(operand):
        operands.append(operand)
        return len(operands) - 1

    def index_of(argument):
        if isinstance(argument, int):
            return values[argument]
        return added(_operand(argument if isinstance(argument, Operand) else argument.tolist()))

    for name, *arguments, result in steps:
        indices = [*map(index_of, arguments)]
        is_returned = len(operations) >= len(steps) - outputs
        values.append(added(replace(result, lifetime=Lifetime.SUBGRAPH_OUTPUT) if is_returned else result))
        operations.append(Operation(OperationType[name], tuple(indices), (values[-1],)))
    return Subgraph(tuple(operands), tuple(operations), tuple(values[: len(inputs)]), tuple(values[-outputs:]))


def computed(name, *inputs, outputs=(FLOATS,), backend="ref"):
    prepared = Driver(backends=[backend], threads=1).prepare(single(name, *inputs, outputs=outputs))
    return prepared.run([x for x in inputs if isinstance(x, np.ndarray)])


def with_operands(model, changed):
    """`changed` has new operands of the main subgraph, by index."""
    operands = tuple(changed.get(index, operand) for index, operand in enumerate(model.main.operands))
    return replace(model, main=replace(model.main, operands=operands))


def _operand(given):
    if isinstance(given, Operand):
        is_plain = given.lifetime == Lifetime.TEMPORARY_VARIABLE
        return replace(given, lifetime=Lifetime.SUBGRAPH_INPUT) if is_plain else given
    if isinstance(given, np.ndarray):
        return Operand(_TENSORS[given.dtype.name], given.shape, lifetime=Lifetime.SUBGRAPH_INPUT)
    kind = OperandType.TENSOR_INT32 if isinstance(given, list) else _SCALARS[type(given)]
    array = np.array(given, kind.dtype)
    return Operand(kind, array.shape, lifetime=Lifetime.CONSTANT_COPY, value=array.tobytes())
