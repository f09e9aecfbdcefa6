"""Checks a model's structure before anything reads it. What each operation takes is in `signatures`."""

import functools
import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import TypeVar, cast

from opsmith.formats.limits import Limits
from opsmith.ir.errors import Error, located
from opsmith.nnapi import signatures
from opsmith.nnapi.codes import OperandType, OperationType, Version
from opsmith.nnapi.model import Lifetime, Model, Operand, Operation, Subgraph

Item = TypeVar("Item")

MOST_BYTES = 2**32 - 1  # the HAL's lengths are 32-bit
MOST_RANK = 32
_MOST_NESTING = Limits().nesting
_SCALES = 2.0**-149, (2 - 2.0**-23) * 2.0**127  # the range of positive float32
_CONSTANT = (Lifetime.CONSTANT_COPY, Lifetime.CONSTANT_REFERENCE)
_WRITTEN = (Lifetime.TEMPORARY_VARIABLE, Lifetime.SUBGRAPH_OUTPUT)
_ZERO_POINTS = {
    OperandType.TENSOR_QUANT8_ASYMM: (0, 255),
    OperandType.TENSOR_QUANT8_ASYMM_SIGNED: (-128, 127),
    OperandType.TENSOR_QUANT16_ASYMM: (0, 65535),
}


def check_model(model: Model, version: Version) -> None:
    _check_class("a model", model, Model)
    if model.relaxed:
        _check_since("relaxed float32", Version.V1_1, version)
    if _listed("the referenced subgraphs", model.referenced):
        _check_since("a referenced subgraph", Version.V1_3, version)
    subgraphs = {"": model.main} | {f"referenced subgraph {n}": it for n, it in enumerate(model.referenced)}
    for place, subgraph in subgraphs.items():
        with located(place):
            _check_structure(subgraph, model, version)
    _check_nesting(model)
    # Only now, since IF and WHILE look into other subgraphs.
    for place, subgraph in subgraphs.items():
        for number, operation in enumerate(subgraph.operations):
            with located(place), located(f"operation {number}"):
                check_signature(operation, subgraph, model, version)


def check_signature(operation: Operation, subgraph: Subgraph, model: Model, version: Version) -> None:
    _check_since(operation.type.name, operation.type.since, version)
    for index in (*operation.inputs, *operation.outputs):
        _check_operand_since(subgraph.operands[index], version)
    signatures.check(operation, subgraph, model, version)


def beyond_version(model: Model, version: Version) -> list[bool]:
    """For each operation of a valid model, whether it, or anything that it calls, needs a later version."""

    @functools.cache
    def calls_beyond(number: int) -> bool:
        return any(is_beyond(operation, model.referenced[number]) for operation in model.referenced[number].operations)

    def is_beyond(operation: Operation, graph: Subgraph) -> bool:
        try:
            check_signature(operation, graph, model, version)
        except Error:
            return True
        callees = (graph.operands[index].subgraph for index in operation.inputs)
        return any(calls_beyond(number) for number in callees if number is not None)

    return [is_beyond(operation, model.main) for operation in model.main.operations]


def check_type(operand: Operand) -> None:
    """What the C API's operand type holds: the code, the dimensions, the scale and the zero point."""
    type, scale, zero_point = operand.type, operand.scale, operand.zero_point
    _check_class("its type", type, OperandType)
    check_dimensions(operand.dimensions, type.dtype.itemsize)
    if operand.dimensions and not type.is_tensor:
        raise Error(f"{type.name} is a scalar, but has the dimensions {list(operand.dimensions)}")
    _check_class("its scale", scale, Real)
    if type.is_quantized and type != OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL:
        fits, wanted = _is_scale(scale), "a finite float32 above 0"
    elif type == OperandType.TENSOR_INT32:  # as a bias it has one
        fits, wanted = scale == 0 or _is_scale(scale), "a finite float32, at least 0"
    else:
        fits, wanted = scale == 0, "0"
    if not fits:
        raise Error(f"the scale of {type.name} must be {wanted}, but is {scale}")
    low, high = _ZERO_POINTS.get(type, (0, 0))
    if not is_whole(zero_point, low, high):
        wanted = f"from {low} to {high}" if high else "0"
        raise Error(f"the zero point of {type.name} must be {wanted}, but is {zero_point!r}")


def check_dimensions(dimensions: Sequence[int], itemsize: int) -> None:
    if len(_listed("its dimensions", dimensions)) > MOST_RANK:
        raise Error(f"it has {len(dimensions)} dimensions, and the most is {MOST_RANK}")
    if not all(is_whole(size, 0, MOST_BYTES) for size in dimensions):
        raise Error(f"its dimensions must be whole numbers from 0 to {MOST_BYTES}, but are {list(dimensions)}")
    if (nbytes := math.prod(int(size) or 1 for size in dimensions) * itemsize) > MOST_BYTES:
        raise Error(f"its dimensions {list(dimensions)} take {nbytes:,} bytes, and the most is {MOST_BYTES:,}")


def check_channels(operand: Operand) -> None:
    scales = _listed("its channel scales", operand.channel_scales)
    axis, dimensions = operand.channel_dim, operand.dimensions
    if operand.type != OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL:
        if scales or not is_whole(axis, 0, 0):
            raise Error(f"{operand.type.name} cannot have a channel dimension, or a scale for each channel")
    elif not is_whole(axis, 0, len(dimensions) - 1):
        raise Error(f"its channel dimension is {axis!r}, but it has {len(dimensions)} dimensions")
    elif not scales or len(scales) != dimensions[axis]:
        raise Error(f"it has {len(scales)} channel scales, but dimension {axis} is {dimensions[axis] or 'unknown'}")
    elif bad := [scale for scale in scales if not _is_scale(scale)]:
        raise Error(f"each channel scale must be a finite float32 above 0, but one is {bad[0]!r}")


def check_length(operand: Operand, length: int) -> None:
    """Of a constant's value."""
    if operand.type == OperandType.SUBGRAPH:
        raise Error("the value of a SUBGRAPH operand is a model, not bytes")
    if operand.type.is_tensor and not (operand.dimensions and all(operand.dimensions)):
        raise Error(f"a constant needs all its dimensions, but has {list(operand.dimensions)}")
    if length != (needed := math.prod(operand.dimensions) * operand.type.dtype.itemsize):
        raise Error(f"{operand.type.name}{list(operand.dimensions)} takes {needed} bytes, but its value has {length}")


def check_indices(what: str, indices: Sequence[int], count: int) -> None:
    for index in _listed(f"its {what}s", indices):
        if not is_whole(index, 0, count - 1):
            raise Error(f"an {what} is operand {index!r}, but there are {count} operands")


def is_whole(number: object, low: int, high: int) -> bool:
    return isinstance(number, int | Integral) and low <= int(number) <= high


def _is_scale(number: object) -> bool:
    return isinstance(number, float | Real) and _SCALES[0] <= cast(float, number) <= _SCALES[1]


def _check_structure(subgraph: Subgraph, model: Model, version: Version) -> None:
    _check_class("a subgraph", subgraph, Subgraph)
    operands = _listed("the operands", subgraph.operands)
    for index, operand in enumerate(operands):
        with located(f"operand {index}"):
            _check_operand(operand, len(model.referenced), version)
    _check_ends("input", subgraph.inputs, Lifetime.SUBGRAPH_INPUT, operands)
    _check_ends("output", subgraph.outputs, Lifetime.SUBGRAPH_OUTPUT, operands)
    unwritten = {index for index, operand in enumerate(operands) if operand.lifetime in _WRITTEN}
    for number, operation in enumerate(_listed("the operations", subgraph.operations)):
        with located(f"operation {number}"):
            _check_operation(operation, operands, unwritten)
    if unwritten:
        raise Error(f"operand {min(unwritten)} is a {operands[min(unwritten)].lifetime.name} that no operation writes")


def _check_operand(operand: Operand, referenced: int, version: Version) -> None:
    _check_class("an operand", operand, Operand)
    check_type(operand)
    check_channels(operand)
    type, lifetime, value = operand.type, operand.lifetime, operand.value
    _check_class("its lifetime", lifetime, Lifetime)
    _check_operand_since(operand, version)
    if (type == OperandType.SUBGRAPH) != (lifetime == Lifetime.SUBGRAPH):
        raise Error(f"its type is {type.name} and its lifetime {lifetime.name}; both or neither must be SUBGRAPH")
    if lifetime == Lifetime.SUBGRAPH and not is_whole(operand.subgraph, 0, referenced - 1):
        raise Error(f"it refers to subgraph {operand.subgraph!r}, but there are {referenced}")
    if lifetime != Lifetime.SUBGRAPH and operand.subgraph is not None:
        raise Error(f"it refers to a subgraph, but its lifetime is {lifetime.name}")
    if lifetime not in _CONSTANT:
        if value is not None:
            raise Error(f"it has a value, but its lifetime is {lifetime.name}")
    elif isinstance(value, bytes | bytearray | memoryview) and memoryview(value).c_contiguous:
        check_length(operand, memoryview(value).nbytes)
    else:
        raise Error(f"a constant's value must be contiguous bytes, not {value.__class__.__name__}")


def _check_ends(what: str, indices: Sequence[int], lifetime: Lifetime, operands: Sequence[Operand]) -> None:
    check_indices(what, indices, len(operands))
    if not indices:
        raise Error(f"there must be at least one {what}")
    marked = [index for index, operand in enumerate(operands) if operand.lifetime == lifetime]
    if sorted(indices) != marked:
        raise Error(f"the {what}s are operands {list(indices)}, but those of lifetime {lifetime.name} are {marked}")


def _check_operation(operation: Operation, operands: Sequence[Operand], unwritten: set[int]) -> None:
    _check_class("an operation", operation, Operation)
    _check_class("its type", operation.type, OperationType)
    check_indices("input", operation.inputs, len(operands))
    check_indices("output", operation.outputs, len(operands))
    if early := unwritten.intersection(operation.inputs):
        raise Error(f"{operation.type.name} reads operand {min(early)} before any operation writes it")
    for index in operation.outputs:
        if index not in unwritten:
            lifetime = operands[index].lifetime
            reason = "was written before" if lifetime in _WRITTEN else f"is a {lifetime.name}"
            raise Error(f"{operation.type.name} writes operand {index}, which {reason}")
        unwritten.remove(index)


def _check_nesting(model: Model) -> None:
    callees = [{it.subgraph for it in graph.operands if it.lifetime == Lifetime.SUBGRAPH} for graph in model.referenced]
    level = set(range(len(callees)))
    for _ in range(_MOST_NESTING):
        level = {callee for caller in level for callee in callees[caller] if callee is not None}
    if level:
        raise Error(f"referenced subgraph {min(level)} is reached by a cycle, or is nested over {_MOST_NESTING} deep")


def _check_operand_since(operand: Operand, version: Version) -> None:
    _check_since(operand.type.name, operand.type.since, version)
    if operand.type.is_tensor and not operand.dimensions and operand.lifetime != Lifetime.NO_VALUE:
        _check_since("a tensor of unknown rank", Version.V1_2, version)


def _check_since(what: str, since: Version, version: Version) -> None:
    if since > version:
        raise Error(f"{what} needs HAL {since!s}, but the driver's is {version!s}")


def _check_class(what: str, item: object, wanted: type) -> None:
    if not isinstance(item, wanted):
        raise Error(f"{what} must be of class {wanted.__name__}, but is {item!r:.60}")


def _listed(what: str, items: Sequence[Item]) -> Sequence[Item]:
    if not isinstance(items, tuple | list):
        raise Error(f"{what} must be a tuple, not {type(items).__name__}")
    return items
