"""Builds a model call by call. A call that is refused changes nothing, except that a failed `finish` is final."""

import heapq
from collections import defaultdict
from dataclasses import replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from opsmith.ir.errors import Error, located
from opsmith.nnapi import model as plain
from opsmith.nnapi import support, validation
from opsmith.nnapi.arguments import stretch
from opsmith.nnapi.codes import OperandType, OperationType, Version
from opsmith.nnapi.model import Lifetime, Operand, Operation, Subgraph
from opsmith.nnapi.ndk import pointers
from opsmith.nnapi.ndk.devices import chosen_device
from opsmith.nnapi.ndk.results import bad_state
from opsmith.nnapi.ndk.table import exported, freed

if TYPE_CHECKING:
    from opsmith.nnapi.ndk.memories import Memory


class Model:
    def __init__(self) -> None:
        self.operands: list[Operand] = []
        self.operations: list[Operation] = []
        self.inputs: tuple[int, ...] = ()
        self.outputs: tuple[int, ...] = ()
        self.referenced: dict[Model, Subgraph] = {}  # with all that those refer to
        self.relaxed, self.is_open = False, True
        self.order: list[int] = []  # the client's number for each operation of `result`
        self.result: plain.Model | None = None

    def check_open(self) -> None:
        if not self.is_open:
            raise bad_state(f"the model {'is finished' if self.result else 'was found invalid'}, so it cannot change")

    def finished(self) -> plain.Model:
        if self.result is None:
            raise bad_state(f"the model {'is not finished' if self.is_open else 'was found invalid'}")
        return self.result

    def operand(self, index: int) -> Operand:
        """One that is about to change."""
        self.check_open()
        if not 0 <= index < len(self.operands):
            raise Error(f"there is no operand {index}: the model has {len(self.operands)}")
        return self.operands[index]

    def set_value(self, index: int, lifetime: Lifetime, value: bytes | memoryview | None) -> None:
        operand = self.operand(index)
        if value is not None:
            with located(f"operand {index}"):
                validation.check_length(operand, len(value))
        self.operands[index] = replace(operand, lifetime=lifetime, value=value, subgraph=None)

    def adopt(self, other: "Model") -> int:
        """Its position among the referenced subgraphs, which the HAL keeps in one list."""
        if other not in self.referenced:
            main, positions = other.finished().main, [self.adopt(it) for it in other.referenced]
            operands = (
                it if it.subgraph is None else replace(it, subgraph=positions[it.subgraph]) for it in main.operands
            )
            self.referenced[other] = replace(main, operands=tuple(operands))
        return list(self.referenced).index(other)

    def described(self, operands: Any, operations: Any) -> plain.Model:
        main = Subgraph(operands, operations, self.inputs, self.outputs)
        return plain.Model(main, tuple(self.referenced.values()), self.relaxed)


@exported("Model_addOperand(Model* model, const OperandType* type)")
def add_operand(model: Model, type: int) -> None:
    model.check_open()
    with located(f"operand {len(model.operands)}"):
        code, dimensions, scale, zero_point = pointers.operand_type(type)
        operand = Operand(_member(OperandType, code), dimensions, scale, zero_point)
        validation.check_type(operand)
    model.operands.append(operand)


@exported("Model_setOperandValue(Model* model, int32_t index, const void*? buffer, size_t length)")
def set_value(model: Model, index: int, buffer: int, length: int) -> None:
    if (value := pointers.buffer(buffer, length, pointers.READABLE)) is None:
        model.set_value(index, Lifetime.NO_VALUE, None)
    else:
        model.set_value(index, Lifetime.CONSTANT_COPY, value)  # so that a wrong length is never read
        model.set_value(index, Lifetime.CONSTANT_COPY, bytes(value))


@exported(
    "Model_setOperandValueFromMemory(Model* model, int32_t index, const Memory* memory, size_t offset, size_t length)"
)
def set_value_from_memory(model: Model, index: int, memory: "Memory", offset: int, length: int) -> None:
    model.check_open()
    if not isinstance(memory.pool, memoryview):
        raise Error("memory from a descriptor cannot hold a constant")
    value = stretch(memory.pool, offset, length, f"operand {index}")
    model.set_value(index, Lifetime.CONSTANT_REFERENCE, value.toreadonly())


@exported("Model_setOperandValueFromModel(Model* model, int32_t index, const Model* value)")
def set_value_from_model(model: Model, index: int, value: Model) -> None:
    model.check_open()
    value.finished()
    if (operand := model.operand(index)).type != OperandType.SUBGRAPH:
        raise Error(f"operand {index} is {operand.type.name}, not MODEL")
    model.operands[index] = replace(operand, lifetime=Lifetime.SUBGRAPH, subgraph=model.adopt(value))


@exported(
    "Model_setOperandSymmPerChannelQuantParams"
    "(Model* model, int32_t index, const SymmPerChannelQuantParams* channelQuant)"
)
def set_channel_scales(model: Model, index: int, parameters: int) -> None:
    operand, (axis, count, scales) = model.operand(index), pointers.load("IIP", parameters)
    if operand.type != OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL:
        raise Error(f"operand {index} is {operand.type.name}, which has no scale for each channel")
    if operand.dimensions[axis : axis + 1] != (count,):
        raise Error(f"operand {index} is {list(operand.dimensions)}, so dimension {axis} cannot have {count} scales")
    operand = replace(operand, channel_dim=axis, channel_scales=pointers.load("f", scales, count))
    with located(f"operand {index}"):
        validation.check_channels(operand)
    model.operands[index] = operand


@exported(
    "Model_addOperation(Model* model, OperationType type, uint32_t inputCount, const uint32_t* inputs, "
    "uint32_t outputCount, const uint32_t* outputs)"
)
def add_operation(model: Model, code: int, input_count: int, inputs: int, output_count: int, outputs: int) -> None:
    model.check_open()
    with located(f"operation {len(model.operations)}"):
        type = _member(OperationType, code)
        operation = Operation(type, *_indices(model, input_count, inputs, output_count, outputs))
        for index in operation.inputs:
            if model.operands[index].type == OperandType.SUBGRAPH and model.operands[index].subgraph is None:
                raise Error(f"operand {index} is a MODEL, and must be given its value first")
        _check_early(operation, model)
    model.operations.append(operation)


@exported(
    "Model_identifyInputsAndOutputs(Model* model, uint32_t inputCount, const uint32_t* inputs, "
    "uint32_t outputCount, const uint32_t* outputs)"
)
def identify(model: Model, input_count: int, inputs: int, output_count: int, outputs: int) -> None:
    model.check_open()
    fed, returned = _indices(model, input_count, inputs, output_count, outputs)
    changed: dict[int, Operand] = {}
    for indices, lifetime in (fed, Lifetime.SUBGRAPH_INPUT), (returned, Lifetime.SUBGRAPH_OUTPUT):
        for index in indices:
            if (operand := changed.get(index, model.operands[index])).lifetime != Lifetime.TEMPORARY_VARIABLE:
                raise Error(f"operand {index} cannot be a {lifetime.name}, since it is a {operand.lifetime.name}")
            changed[index] = replace(operand, lifetime=lifetime)
    model.inputs, model.outputs = fed, returned
    for index, operand in changed.items():
        model.operands[index] = operand


@exported("Model_relaxComputationFloat32toFloat16(Model* model, bool allow)")
def relax(model: Model, allow: int) -> None:
    model.check_open()
    model.relaxed = bool(allow)


@exported("Model_finish(Model* model)")
def finish(model: Model) -> None:
    model.check_open()
    model.is_open, model.order = False, _running_order(model.operations)
    result = model.described(tuple(model.operands), tuple(model.operations[number] for number in model.order))
    validation.check_model(result, Version.AIDL)
    model.result = result


@exported(
    "Model_getSupportedOperationsForDevices"
    "(const Model* model, const Device* const* devices, uint32_t numDevices, bool* supportedOps)"
)
def supported_operations(model: Model, devices: int, count: int, answers: int) -> None:
    """Unlike the HAL's call, this takes a model that is newer than the device."""
    driver, whole = chosen_device(devices, count).driver, model.finished()
    found, is_newer = support.answers(whole, driver._backends), validation.beyond_version(whole, driver.version)
    for position, number in enumerate(model.order):
        pointers.store("?", answers + number, found[position].supported and not is_newer[position])


def _check_early(operation: Operation, model: Model) -> None:
    """An operand with no value so far may yet be omitted, so it passes for an input. `finish` checks it again."""
    operands = {index: model.operands[index] for index in (*operation.inputs, *operation.outputs)}
    for index in operation.inputs:
        if operands[index].lifetime == Lifetime.TEMPORARY_VARIABLE:
            operands[index] = replace(operands[index], lifetime=Lifetime.SUBGRAPH_INPUT)
    so_far = model.described(operands, ())
    validation.check_signature(operation, so_far.main, so_far, Version.AIDL)


def _member(kind: type[IntEnum], code: int) -> Any:
    try:
        return kind(code)
    except ValueError:
        raise Error(f"{code} is not an {kind.__name__}") from None


def _indices(
    model: Model, input_count: int, inputs: int, output_count: int, outputs: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    read, written = pointers.load("I", inputs, input_count), pointers.load("I", outputs, output_count)
    validation.check_indices("input", read, len(model.operands))
    validation.check_indices("output", written, len(model.operands))
    return read, written


def _running_order(operations: list[Operation]) -> list[int]:
    """As near to the client's order as can be. Operations in a cycle come last, for validation to find."""
    written = {index for operation in operations for index in operation.outputs}
    missing = [written.intersection(operation.inputs) for operation in operations]
    readers = defaultdict(list)
    for number, indices in enumerate(missing):
        for index in indices:
            readers[index].append(number)
    order, ready = [], [number for number, indices in enumerate(missing) if not indices]
    while ready:
        order.append(heapq.heappop(ready))
        for index in operations[order[-1]].outputs:
            for reader in readers.pop(index, ()):
                missing[reader].remove(index)
                if not missing[reader]:
                    heapq.heappush(ready, reader)
    return order + [number for number, indices in enumerate(missing) if indices]


exported("Model_create() -> Model* model")(Model)
freed("Model", "model")
