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
    """A model of one operation. Arrays and `Operand`s are its inputs, and numbers and lists are constants."""
    operands = [*map(_operand, inputs), *(replace(it, lifetime=Lifetime.SUBGRAPH_OUTPUT) for it in outputs)]
    fed = tuple(index for index, it in enumerate(operands) if it.lifetime == Lifetime.SUBGRAPH_INPUT)
    results = tuple(range(len(inputs), len(operands)))
    operation = Operation(OperationType[name], tuple(range(len(inputs))), results)
    return Model(Subgraph(tuple(operands), (operation,), fed, results))


def computed(name, *inputs, outputs=(FLOATS,), backend="ref"):
    prepared = Driver(backends=[backend], threads=1).prepare(single(name, *inputs, outputs=outputs))
    return prepared.run([x for x in inputs if isinstance(x, np.ndarray)])


def with_operands(model, changed):
    """`changed` has new operands of the main subgraph, by index."""
    operands = tuple(changed.get(index, operand) for index, operand in enumerate(model.main.operands))
    return replace(model, main=replace(model.main, operands=operands))


def _operand(given):
    if isinstance(given, Operand):
        return replace(given, lifetime=Lifetime.SUBGRAPH_INPUT)
    if isinstance(given, np.ndarray):
        return Operand(_TENSORS[given.dtype.name], given.shape, lifetime=Lifetime.SUBGRAPH_INPUT)
    kind = OperandType.TENSOR_INT32 if isinstance(given, list) else _SCALARS[type(given)]
    array = np.array(given, kind.dtype)
    return Operand(kind, array.shape, lifetime=Lifetime.CONSTANT_COPY, value=array.tobytes())
