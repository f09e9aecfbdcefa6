"""The C API, called from inside this process."""

import errno
import itertools
import mmap
import os
import re
import select
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from opsmith.nnapi import Lifetime, Operand, Operation, OperationType, prepared
from opsmith.nnapi import OperandType as Type
from opsmith.nnapi.ndk import devices, events, table
from tests.nnapi import mutations
from tests.nnapi.cases import ARCHIVE, cases, one_in
from tests.nnapi.ndk.client import (
    BAD_DATA,
    BAD_STATE,
    INSUFFICIENT_SIZE,
    MISSED_DEADLINE,
    OP_FAILED,
    UNEXPECTED_NULL,
    Client,
    RefusedError,
    operand_type,
)
from tests.nnapi.small_models import add, constant, count_up, dense, fed, floats, returned, single

X = floats([1, 2], [3, 4])


@pytest.fixture(scope="module")
def nn(folder):
    return Client(folder)


@pytest.fixture(scope="module")
def adder(nn):
    return nn.compiled(add())


@pytest.fixture
def y():
    return np.zeros_like(X)


@pytest.fixture
def setting(monkeypatch):
    """Makes the device anew, with one variable set."""

    def set(name, value):
        monkeypatch.setenv(f"OPSMITH_NNAPI_{name}", value)
        monkeypatch.setattr(devices, "_made", [])

    return set


def test_the_device(nn):
    device = nn.get("_getDevice", 0)
    assert [nn.get("_getDeviceCount"), nn.get("Device_getType", device)] == [1, 2]
    assert nn.get("Device_getFeatureLevel", device) == 30
    assert nn.code("_getDefaultLoopTimeout") == 2 * 10**9
    assert nn.code("_getDevice", 1, np.uint64([0])) == BAD_DATA


@pytest.mark.parametrize("name", table.functions)
def test_null_pointers_and_handles_of_nothing(nn, name):
    function, memory = table.functions[name], np.zeros(8, np.uint64)
    nulls = [0.0 if it.type == "float" else 0 for it in function.parameters]
    assert nn.code(name, *nulls, 0) == UNEXPECTED_NULL or name.endswith("_free")
    if function.handles:
        pairs = zip(function.parameters, nulls, strict=True)
        assert nn.code(name, *(memory if it.type.endswith("*") else null for it, null in pairs), memory) == BAD_DATA


def test_freed_handles_and_those_of_another_kind(nn, adder, caplog):
    model = nn.get("Model_create")
    for _ in range(2):
        nn.do("Model_free", model)
    assert nn.code("Model_finish", model) == nn.code("Model_finish", adder) == BAD_DATA
    assert "is not an ANeuralNetworksModel" in caplog.text


def test_spoilt_models(nn):
    # The C API works out lifetimes and the running order itself, and has no way to state the other two alone.
    for description, model in mutations.of_model(dense(X)):
        if not re.search("lifetime|'subgraph'|channel_dim", description):
            with pytest.raises(RefusedError) as caught:
                nn.model(model)
            assert caught.value.args[0] == BAD_DATA, description


def test_a_cycle_makes_the_model_invalid_for_good(nn):
    model = add()
    cyclic = replace(model.main, operations=(Operation(OperationType.ADD, (0, 3, 2), (3,)),))
    handle = nn.model(model, cyclic, finish=False)
    assert [nn.code("Model_finish", handle) for _ in range(2)] == [BAD_DATA, BAD_STATE]
    assert nn.code("Compilation_create", handle, np.uint64([0])) == BAD_STATE


def test_calls_out_of_order(nn, y):
    out, model = np.uint64([1]), nn.model(add(), finish=False)
    assert nn.code("Compilation_create", model, out) == BAD_STATE and out[0] == 0
    assert nn.code("Model_getSupportedOperationsForDevices", model, *nn.devices(), out) == BAD_STATE
    nn.do("Model_finish", model)
    assert nn.code("Model_finish", model) == nn.code("Model_addOperand", model, operand_type(1)) == BAD_STATE
    assert nn.code("Model_setOperandValue", model, 2, out, 4) == BAD_STATE

    compilation = nn.get("Compilation_create", model)
    assert nn.code("Execution_create", compilation, out) == nn.code("Burst_create", compilation, out) == BAD_STATE
    for name in "setPreference", "setPriority", "setTimeout":
        assert nn.code(f"Compilation_{name}", compilation, 3) == BAD_DATA
    nn.do("Compilation_finish", compilation)
    assert nn.code("Compilation_finish", compilation) == BAD_STATE
    assert nn.code("Compilation_setPreference", compilation, 0) == BAD_STATE

    execution = nn.execution(compilation, [X, X], [])
    assert nn.code("Execution_compute", execution) == nn.code("Execution_setMeasureTiming", execution, 1) == BAD_DATA
    assert nn.code("Execution_setInput", execution, 0, None, X, 16) == BAD_STATE
    assert nn.code("Execution_enableInputAndOutputPadding", execution, 1) == BAD_STATE
    assert nn.code("Execution_getOutputOperandRank", execution, 0, out) == BAD_STATE
    nn.do("Execution_setOutput", execution, 0, None, y, 16)
    nn.do("Model_free", model)
    nn.do("Compilation_free", compilation)
    assert [nn.code("Execution_compute", execution) for _ in range(2)] == [0, BAD_STATE]
    assert nn.code("Execution_setReusable", execution, 1) == BAD_STATE
    assert nn.code("Execution_getDuration", execution, 0, out) == BAD_STATE and out[0] == 2**64 - 1
    assert (y == 2 * X).all()


@pytest.mark.parametrize("name", ["Execution_setInput", "Execution_setOutput"])
def test_spoilt_arguments(nn, adder, y, name):
    execution = nn.get("Execution_create", adder)
    types = [(4, (2, 2)), (3, (4,)), (3, (2, 3)), (3, ()), (3, (2, 2), 1.0), (3, (2, 2), 0.0, 1), (99, (2, 2))]
    spoilt = [(index, None, y, 16) for index in (-1, 2)] + [(0, None, y, length) for length in (0, 12, 20, 2**40)]
    for arguments in spoilt + [(0, operand_type(*type), y, 16) for type in types]:
        assert nn.code(name, execution, *arguments) == BAD_DATA, arguments
    assert nn.code(name, execution, 0, None, None, 16) == UNEXPECTED_NULL
    nn.do(name, execution, 0, operand_type(3, (2, 2)), y, 16)


@pytest.mark.parametrize("form", ["plain", "unaligned", "in place", "with a parameter"])
def test_buffers_that_are_given_again_are_read_again(nn, form):
    activation = fed((), Type.INT32) if form == "with a parameter" else constant(0)
    compilation = nn.compiled(single(OperationType.ADD, [fed((2, 2)), fed((2, 2)), activation], returned((2, 2))))
    x = np.ndarray((2, 2), np.float32, bytearray(17), offset=int(form == "unaligned"))
    code, outputs = np.zeros(1, np.int32), [x] if form == "in place" else [np.zeros_like(X) for _ in range(2)]
    for turn in range(6):
        is_rectified, y = form == "with a parameter" and turn % 2, outputs[turn // 3 % len(outputs)]
        x[...], code[0] = -turn * X, is_rectified
        execution = nn.execution(compilation, [x, X, code] if form == "with a parameter" else [x, X], [y])
        nn.do("Execution_compute", execution)
        np.testing.assert_equal(y, np.maximum((1 - turn) * X, 0 if is_rectified else -np.inf))
    assert nn.code("Execution_setInput", execution, 0, None, x, x.nbytes) == BAD_STATE
    assert nn.code("Execution_setInput", nn.get("Execution_create", compilation), 0, None, x, 12) == BAD_DATA


def test_an_output_of_unknown_shape(nn):
    compilation, shape = nn.compiled(add(output=())), np.zeros(2, np.uint32)
    for size, code in (3, INSUFFICIENT_SIZE), (5, 0):
        execution = nn.execution(compilation, [X, X], [y := np.zeros(size, np.float32)])
        assert nn.code("Execution_compute", execution) == code
        assert nn.code("Execution_getOutputOperandRank", execution, 0, shape) == code and shape[0] == 2
        assert nn.code("Execution_getOutputOperandDimensions", execution, 0, shape) == code and (shape == 2).all()
    assert y.tolist() == [2, 4, 6, 8, 0]


def test_padding_reuse_bursts_and_timing(nn, adder, y):
    execution, burst, x = nn.get("Execution_create", adder), nn.get("Burst_create", adder), floats(1, 2, 3, 4, 5)
    for name in "setReusable", "enableInputAndOutputPadding", "setMeasureTiming":
        nn.do(f"Execution_{name}", execution, 1)
    nn.do("Execution_setInput", execution, 0, None, x, 20)
    nn.do("Execution_setInput", execution, 1, None, X, 16)
    nn.do("Execution_setOutput", execution, 0, None, y, 16)
    for factor in 2, 3:
        nn.do("Execution_burstCompute", execution, burst)
        assert (y == factor * X).all()
        x *= 2
    assert 0 < nn.get("Execution_getDuration", execution, 0) < nn.get("Execution_getDuration", execution, 1)
    assert nn.code("Execution_burstCompute", execution, nn.get("Burst_create", nn.compiled(add()))) == BAD_DATA


def test_memory_from_a_file(nn, adder, tmp_path):
    (path := tmp_path / "pool").write_bytes(bytes(4) + X.tobytes() + bytes(16))
    with path.open("r+b") as file:
        readable, writable = (nn.get("Memory_createFromFd", 32, it, file.fileno(), 4) for it in (mmap.PROT_READ, 3))
        for arguments in (33, 3, file.fileno(), 4), (0, 3, file.fileno(), 0), (4, 3, -1, 0), (4, 3, 9999, 0):
            assert nn.code("Memory_createFromFd", *arguments, np.uint64([0])) == BAD_DATA
    model = nn.model(dense(np.zeros_like(X)), finish=False)
    for offset, length in (17, 16), (0, 12), (2**64 - 8, 16):
        assert nn.code("Model_setOperandValueFromMemory", model, 1, readable, offset, length) == BAD_DATA
    nn.do("Model_setOperandValueFromMemory", model, 1, readable, 0, 16)
    nn.do("Model_finish", model)
    nn.do("Compilation_finish", compilation := nn.get("Compilation_create", model))
    execution = nn.get("Execution_create", compilation)
    nn.do("Execution_setInputFromMemory", execution, 0, None, readable, 0, 8)
    for memory, offset in (readable, 16), (writable, 25):
        assert nn.code("Execution_setOutputFromMemory", execution, 0, None, memory, offset, 8) == BAD_DATA
    nn.do("Execution_setOutputFromMemory", execution, 0, None, writable, 16, 8)
    nn.do("Memory_free", writable)
    nn.do("Execution_compute", execution)
    assert path.read_bytes()[20:] == floats(5, 11, 0, 0).tobytes()


def test_memory_from_a_descriptor(nn, adder, y, tmp_path):
    descriptor = nn.get("MemoryDesc_create")
    assert nn.code("MemoryDesc_finish", descriptor) == BAD_DATA
    assert nn.code("MemoryDesc_addInputRole", descriptor, adder, 1, 0.0) == BAD_DATA
    assert [nn.code("MemoryDesc_addInputRole", descriptor, adder, 1, 1.0) for _ in range(2)] == [0, BAD_DATA]
    nn.do("MemoryDesc_addOutputRole", descriptor, adder, 0, 0.5)
    assert nn.code("MemoryDesc_setDimensions", descriptor, 2, np.uint32([2, 3])) == BAD_DATA
    assert nn.code("Memory_createFromDesc", descriptor, np.uint64([0])) == BAD_STATE
    nn.do("MemoryDesc_finish", descriptor)
    memory = nn.get("Memory_createFromDesc", descriptor)
    first, second = nn.execution(adder, [X, X], []), nn.execution(adder, [X], [y])
    nn.do("Execution_setOutputFromMemory", first, 0, None, memory, 0, 0)
    nn.do("Execution_setInputFromMemory", second, 1, None, memory, 0, 0)
    for execution in first, second:
        nn.do("Execution_compute", execution)
    assert (y == 3 * X).all()
    (path := tmp_path / "pool").write_bytes(bytes(16))
    with path.open("r+b") as file:
        nn.do("Memory_copy", memory, nn.get("Memory_createFromFd", 16, 3, file.fileno(), 0))
    assert path.read_bytes() == (2 * X).tobytes()


def test_fences(nn, adder, y):
    gate, execution = os.eventfd(0), nn.execution(adder, [X, X], [y])
    after = np.uint64([nn.get("Event_createFromSyncFenceFd", gate)])
    event = nn.get("Execution_startComputeWithDependencies", execution, after, 1, 0)
    fence = nn.get("Event_getSyncFenceFd", event)
    assert not select.select([fence], [], [], 0.02)[0] and not y.any()
    assert nn.code("Execution_compute", execution) == BAD_STATE
    os.eventfd_write(gate, 1)
    assert select.select([fence], [], [], 60)[0] and (y == 2 * X).all()
    nn.do("Event_wait", event)
    nn.do("Event_free", event)
    for descriptor in gate, fence:
        os.close(descriptor)


def test_a_fence_has_signalled_when_waiting_for_its_event_ends(nn, adder, y, monkeypatch):
    signal, gate = events.Fence.signal, os.eventfd(0)
    monkeypatch.setattr(events.Fence, "signal", lambda fence: time.sleep(0.05) or signal(fence))
    after = np.uint64([nn.get("Event_createFromSyncFenceFd", gate)])
    event = nn.get("Execution_startComputeWithDependencies", nn.execution(adder, [X, X], [y]), after, 1, 0)
    fence = nn.get("Event_getSyncFenceFd", event)
    os.eventfd_write(gate, 1)
    nn.do("Event_wait", event)
    assert select.select([fence], [], [], 0)[0]
    nn.do("Event_free", event)
    for descriptor in gate, fence:
        os.close(descriptor)


@pytest.mark.parametrize("name", ["Execution_setLoopTimeout", "Execution_setTimeout"])
def test_timeouts(nn, name):
    arrays = floats(0), floats(1e30), floats(0)
    compilation = nn.compiled(count_up())
    for start, *rest in ("Execution_startCompute",), ("Execution_startComputeWithDependencies", None, 0, 0):
        execution = nn.execution(compilation, arrays[:2], arrays[2:])
        nn.do(name, execution, 10**7)
        assert nn.code("Event_wait", nn.get(start, execution, *rest)) == MISSED_DEADLINE


def test_a_token_that_is_used_again_gives_the_right_model(nn, tmp_path):
    x, y = floats([1, 1]), floats([0, 0])
    for factor in 1, 2, 2:
        compilation = nn.get("Compilation_create", nn.model(dense(factor * X)))
        nn.do("Compilation_setCaching", compilation, bytes(tmp_path), bytes(32))
        nn.do("Compilation_finish", compilation)
        nn.do("Execution_compute", nn.execution(compilation, [x], [y]))
        assert y.tolist() == [[3 * factor, 7 * factor]] and len(list(tmp_path.iterdir())) == 1


def test_an_operation_after_the_devices_version_runs_only_if_no_device_is_named(nn):
    packing = nn.model(single(OperationType.PACK, [constant(0), fed((2,)), fed((2,))], returned((2, 2))))
    answers = [nn.get("Model_getSupportedOperationsForDevices", it, *nn.devices()) for it in (nn.model(add()), packing)]
    assert answers == [1, 0]
    assert nn.code("Compilation_finish", nn.get("Compilation_createForDevices", packing, *nn.devices())) == BAD_DATA
    nn.do("Compilation_finish", nn.get("Compilation_create", packing))


def packing_in_a_loop():
    model = count_up()
    test, body = model.referenced
    operands = *body.operands, Operand(Type.TENSOR_FLOAT32, (1, 1))
    body = replace(body, operands=operands, operations=(*body.operations, Operation(OperationType.PACK, (3, 0), (5,))))
    return replace(model, referenced=(test, body))


@pytest.mark.parametrize(
    ("version", "model", "is_supported"),
    [
        ("1.0", replace(add(), relaxed=True), True),
        ("1.1", add(output=()), False),
        ("1.2", add(output=()), True),
        ("1.2", count_up(), False),
        ("1.3", packing_in_a_loop(), False),
    ],
)
def test_a_device_compiles_just_what_it_says_that_it_supports(nn, setting, version, model, is_supported):
    setting("HAL", version)
    handle = nn.model(model)
    assert nn.get("Model_getSupportedOperationsForDevices", handle, *nn.devices()) == is_supported
    compilation = nn.get("Compilation_createForDevices", handle, *nn.devices())
    assert nn.code("Compilation_finish", compilation) == (0 if is_supported else BAD_DATA)


@pytest.mark.parametrize(
    ("name", "value"), [("FLOAT16", "no"), ("HAL", "2"), ("BACKENDS", "npu"), ("PLUGINS", "absent")]
)
def test_bad_settings(nn, setting, caplog, name, value):
    setting(name, value)
    assert nn.code("_getDevice", 0, np.uint64([0])) == 9 and value in caplog.text


def test_an_optional_operand_may_be_omitted_after_its_operation_is_added(nn):
    """It has no elements, as TFLite declares one, although an LSTM's weights have two dimensions."""
    omitted = Operand(Type.TENSOR_FLOAT32, (0,))
    matrices = [omitted, *[fed((1, 1))] * 3] * 2
    vectors = [*[omitted] * 4, *[fed((1,))] * 3, omitted, omitted]
    settings = constant(4), constant(0, Type.FLOAT32), constant(0, Type.FLOAT32)
    inputs = [fed((1, 1)), *matrices, *vectors, fed((1, 1)), fed((1, 1)), *settings]
    model = single(OperationType.LSTM, inputs, returned((1, 3)), *[returned((1, 1))] * 3)
    handle = nn.model(model, finish=False)
    for index, operand in enumerate(inputs):
        if operand.lifetime == Lifetime.TEMPORARY_VARIABLE:
            nn.do("Model_setOperandValue", handle, index, None, 0)
    nn.do("Model_finish", handle)
    assert nn.get("Model_getSupportedOperationsForDevices", handle, *nn.devices()) == 1


def test_an_empty_list_may_have_any_pointer(nn):
    type = operand_type(3, (1,))
    type.contents.rank = 0
    assert nn.code("Model_addOperand", nn.get("Model_create"), type) == 0
    type.contents.rank, type.contents.dimensions = 1, None
    assert nn.code("Model_addOperand", nn.get("Model_create"), type) == BAD_DATA


def test_freeing_in_any_order_while_an_execution_waits(nn):
    for order in itertools.permutations(["Model", "Compilation", "Execution"]):
        handles, gate = {"Model": nn.model(add())}, os.eventfd(0)
        handles["Compilation"] = nn.get("Compilation_create", handles["Model"])
        nn.do("Compilation_finish", handles["Compilation"])
        handles["Execution"] = nn.execution(handles["Compilation"], [X, X], [y := np.zeros_like(X)])
        fence = nn.get("Event_createFromSyncFenceFd", gate)
        event = nn.get("Execution_startComputeWithDependencies", handles["Execution"], np.uint64([fence]), 1, 0)
        for kind in order:
            nn.do(f"{kind}_free", handles[kind])
        os.eventfd_write(gate, 1)
        os.close(gate)
        nn.do("Event_free", fence)
        nn.do("Event_free", event)
        assert (y == 2 * X).all()


@pytest.mark.parametrize(
    ("owner", "name", "error", "code"),
    [
        (threading.Thread, "start", RuntimeError("can't start new thread"), 12),
        (os, "eventfd", OSError(errno.EMFILE, "Too many open files"), 1),
    ],
)
def test_an_execution_that_cannot_start_is_not_left_running(nn, adder, y, monkeypatch, owner, name, error, code):
    def fail(*_):
        raise error

    execution = nn.execution(adder, [X, X], [y])
    nn.do("Execution_setReusable", execution, 1)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, fail)
        assert nn.code("Execution_startComputeWithDependencies", execution, None, 0, 0, np.uint64([0])) == code
    assert not y.any()
    nn.do("Execution_compute", execution)
    assert (y == 2 * X).all()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("raised", "code"), [(ZeroDivisionError, OP_FAILED), (MemoryError, 1), (SystemExit, OP_FAILED)]
)
def test_no_exception_crosses_the_boundary(nn, adder, y, monkeypatch, raised, code):
    def fail(*_):
        raise raised

    with monkeypatch.context() as patch:
        patch.setattr(prepared, "deliver", fail)
        assert nn.code("Execution_compute", nn.execution(adder, [X, X], [y])) == code
    nn.do("Execution_compute", nn.execution(adder, [X, X], [y]))


@pytest.mark.skipif(not ARCHIVE.exists(), reason="needs shared/conformance/nnapi")
@pytest.mark.sampled(0)
def test_androids_cases(nn):
    count = 0
    for case in cases(one_in(100)):
        if case.expect_failure or case.version > 3 or any(y is None for y in case.expected):
            continue
        answers = np.zeros(len(case.model.main.operations), bool)
        nn.do("Model_getSupportedOperationsForDevices", nn.model(case.model), *nn.devices(), answers)
        if answers.all():
            outputs, count = [np.zeros(y.size or 1, y.dtype) for y in case.expected], count + 1
            nn.do("Execution_compute", nn.execution(nn.compiled(case.model), case.inputs, outputs))
            shaped = [y[: like.size].reshape(like.shape) for y, like in zip(outputs, case.expected, strict=True)]
            assert case.difference(shaped) is None, case.name
    assert count > 60
