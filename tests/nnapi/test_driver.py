import os
import re
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from opsmith import nnapi
from opsmith.backends import Backend
from opsmith.backends.cpu import pages
from opsmith.backends.interface import OutOfRoom
from opsmith.nnapi import Argument, Driver, DriverError, Request, Role, Status, programs, translation
from opsmith.nnapi import OperandType as Type
from opsmith.nnapi import OperationType as Op
from tests.nnapi.small_models import add, constant, count_up, dense, fed, floats, request, returned, single

X = floats([1, 2], [3, 4])
TOKEN = bytes(range(32))


@pytest.fixture(scope="module")
def driver():
    return Driver(backends=["cpu"], threads=1)


@pytest.fixture(scope="module")
def adder(driver):
    return driver.prepare(add())


@pytest.fixture(scope="module")
def any_adder(driver):
    return driver.prepare(add((0, 0), ()))


@pytest.fixture
def translations(monkeypatch):
    made, translate = [], translation.translate
    monkeypatch.setattr(translation, "translate", lambda *given: made.append(given) or translate(*given))
    return made


@contextmanager
def fails(status, match=None):
    with pytest.raises(DriverError, match=match) as caught:
        yield caught
    assert caught.value.status == status


class Unwilling(Backend):
    def refusal(self, node):
        return "it is on strike"

    def prepare(self, graph, threads):
        raise AssertionError


def unwilling():
    backend = Unwilling()
    backend.name = "unwilling"
    return backend


@pytest.mark.parametrize(
    ("model", "since"),
    [
        (add(), "1.0"),
        (single(Op.SUB, [fed((2,)), fed((2,)), constant(0)], returned((2,))), "1.1"),
        (replace(add(), relaxed=True), "1.1"),
        (add(output=()), "1.2"),
        (single(Op.RELU, [fed((2,), Type.TENSOR_FLOAT16)], returned((2,), Type.TENSOR_FLOAT16)), "1.2"),
        (count_up(), "1.3"),
    ],
)
def test_each_version_takes_only_what_it_has(model, since):
    for version in "1.0", "1.1", "1.2", "1.3":
        if version >= since:
            assert all(Driver(version).supported_operations(model))
        else:
            with fails(Status.INVALID_ARGUMENT, f"needs HAL {since}"):
                Driver(version).prepare(model)


def test_capabilities_follow_the_version_and_the_backends():
    old, new = Driver("1.0").capabilities(), Driver("1.3").capabilities()
    assert set(old.operands) == {Type.TENSOR_FLOAT32, Type.TENSOR_QUANT8_ASYMM}
    assert (old.relaxed, old.while_) == (None, None)
    assert len(new.operands) == 15
    slow, never = (Driver(backends=[it]).capabilities() for it in ("ref", unwilling()))
    assert new.while_.time < 1 < slow.while_.time < never.while_.time


def test_support_is_asked_of_the_backends():
    refusing = Driver(backends=[unwilling()])
    ((supported, reason),) = refusing.supported_operations(add())
    assert not supported and "unwilling: it is on strike" in reason
    with fails(Status.GENERAL_FAILURE, "on strike") as caught:
        refusing.prepare(add())
    assert caught.value.is_unsupported
    answers = Driver(backends=[unwilling(), "ref"]).supported_operations(add())
    assert answers == [(True, "it runs on ref (unwilling: it is on strike)")]


def test_prepare_refuses_what_it_can_tell_although_other_shapes_are_unknown(driver):
    def beside_an_unknown(activation):
        operands = fed((0,)), returned((0,)), fed((2,)), constant(activation), returned((2,))
        operations = nnapi.Operation(Op.RELU, (0,), (1,)), nnapi.Operation(Op.ADD, (2, 2, 3), (4,))
        return nnapi.Model(nnapi.Subgraph(operands, operations, (0, 2), (1, 4)))

    with fails(Status.INVALID_ARGUMENT, "cannot be 9"):
        driver.prepare(beside_an_unknown(9))
    with fails(Status.GENERAL_FAILURE, "on strike"):
        Driver(backends=[unwilling()]).prepare(beside_an_unknown(0))


@pytest.mark.parametrize("options", [{"version": "2.0"}, {"version": 3}, {"threads": 0}])
def test_bad_options_of_a_driver(options):
    with fails(Status.INVALID_ARGUMENT):
        Driver(**options)


@pytest.mark.parametrize(
    "options", [{"preference": 3}, {"priority": -1}, {"deadline": "soon"}, {"cache": "."}, {"token": TOKEN}]
)
def test_bad_options_of_prepare(driver, options):
    with fails(Status.INVALID_ARGUMENT):
        driver.prepare(add(), **options)


@pytest.mark.parametrize("offsets", [(0, 16, 32), (1, 18, 35), (0, 16, 0), (0, 16, 4)], ids=str)
def test_arguments_may_share_a_pool_overlap_and_be_unaligned(adder, offsets):
    pool = bytearray(b"\xaa" * 60)
    for offset, x in zip(offsets, (X, 10 * X), strict=False):
        pool[offset : offset + 16] = x.tobytes()
    expected = bytearray(pool)
    expected[offsets[2] : offsets[2] + 16] = (11 * X).tobytes()
    *inputs, output = (Argument(0, offset, 16) for offset in offsets)
    assert adder.execute(Request(inputs, [output], [pool])) == ((((2, 2), True),), None)
    assert pool == expected


def test_a_small_output_gives_the_shape_that_is_needed(any_adder):
    y = np.zeros(3, np.float32)
    with fails(Status.OUTPUT_INSUFFICIENT_SIZE, "needs 16 bytes, but was given 12") as caught:
        any_adder.execute(request([X, X], [y]))
    assert caught.value.output_shapes == (((2, 2), False),)
    assert not y.any()
    y = np.zeros(5, np.float32)
    assert any_adder.execute(request([X, X], [y])).output_shapes == (((2, 2), True),)
    assert y.tolist() == [2, 4, 6, 8, 0]


def test_an_output_may_be_omitted_but_not_misstated(any_adder):
    whole = request([X, X], [np.zeros(4, np.float32)])
    any_adder.execute(replace(whole, outputs=[Argument(has_no_value=True)]))
    with fails(Status.GENERAL_FAILURE, r"\[2, 2\], not the stated \[1, 4\]"):
        any_adder.execute(replace(whole, outputs=[Argument(2, 0, 16, (1, 4))]))


def test_old_versions_need_the_shapes_of_outputs():
    with fails(Status.INVALID_ARGUMENT, "before HAL 1.2"):
        Driver("1.1").prepare(add(output=(0, 2))).execute(request([X, X], [X.copy()]))


def test_each_shape_and_parameter_is_compiled_once_and_few_are_kept(translations, monkeypatch):
    monkeypatch.setattr(programs, "_MOST_KEPT", 3)
    model = single(Op.ADD, [fed((0,)), fed((0,)), fed((), Type.INT32)], returned((0,)))
    prepared, counts = Driver(backends=["ref"]).prepare(model), []
    for size, activation in (2, 0), (2, 1), (2, 0), (3, 0), (4, 0), (2, 0), (2, 1):
        translations.clear()
        x = np.full(size, -1, np.float32)
        assert prepared.run([x, x, np.int32(activation)])[0].tolist() == [0 if activation else -2] * size
        counts.append(len(translations))
    assert counts == [1, 1, 0, 1, 1, 0, 1]


def test_a_compiled_shape_does_not_wait_for_another_to_compile(monkeypatch):
    prepared, translate = Driver(backends=["ref"]).prepare(add((0, 0), ())), translation.translate
    for x in X, X[:1]:
        prepared.run([x, x])
    compiling, done = threading.Event(), threading.Event()

    def slowly(*given):
        compiling.set()
        assert done.wait(20)
        return translate(*given)

    monkeypatch.setattr(translation, "translate", slowly)
    other = prepared.start(request([X.reshape(4, 1)] * 2, [np.zeros_like(X)]))
    assert compiling.wait(20)
    assert (prepared.run([X, X])[0] == 2 * X).all()
    done.set()
    assert other.result().output_shapes == (((4, 1), True),)


def test_changing_a_pool_after_prepare_changes_neither_the_model_nor_the_cache(driver, tmp_path):
    pool, x = bytearray(X.tobytes()), floats([1, 1])
    weights = replace(constant(X, Type.TENSOR_FLOAT32), value=memoryview(pool))
    model = single(Op.ADD, [fed((0, 2)), weights, constant(0)], returned((2, 2)))
    prepared = driver.prepare(model, cache=tmp_path, token=TOKEN)
    pool[:] = bytes(16)
    for each in prepared, driver.prepare_from_cache(tmp_path, TOKEN):
        assert (each.run([x])[0] == X + 1).all()


def test_running_out_of_memory_is_not_blamed_on_the_model(driver, monkeypatch):
    prepared, allocate = driver.prepare(add()), pages.allocate
    monkeypatch.setattr(pages, "allocate", lambda _: allocate(2**62))
    with fails(Status.RESOURCE_EXHAUSTED_TRANSIENT, "could not be allocated"):
        prepared.run([X, X])
    monkeypatch.undo()
    assert (prepared.run([X, X])[0] == 2 * X).all()


def test_nor_is_a_device_that_has_no_room(adder, monkeypatch):
    def full(*_):
        raise OutOfRoom("the device is full")

    monkeypatch.setattr(adder._programs.find([X, X]).sessions, "run_into", full)
    with fails(Status.RESOURCE_EXHAUSTED_TRANSIENT, "the device is full"):
        adder.run([X, X])


def test_a_tensor_past_the_size_limit_is_unsupported_and_no_option_is_advised(driver):
    def outer_sum(size):
        return single(Op.ADD, [fed((size, 1)), fed((1, size)), constant(0)], returned(()))

    x, complaint = np.zeros((2**16, 1), np.float32), rf"is too large: the limit is tensor_bytes={8 << 30}$"
    ((supported, reason),) = driver.supported_operations(outer_sum(len(x)))
    assert not supported and re.search(complaint, reason)
    for call in lambda: driver.prepare(outer_sum(len(x))), lambda: driver.prepare(outer_sum(0)).run([x, x.T]):
        with fails(Status.GENERAL_FAILURE, complaint) as caught:
            call()
        assert caught.value.is_unsupported


def test_one_output_is_omitted_or_unaligned_and_the_others_are_not(driver):
    prepared = driver.prepare(single(Op.SPLIT, [fed((3,)), constant(0), constant(3)], *[returned((1,))] * 3))
    pool = bytearray(9)
    outputs = [Argument(1, 0, 4), Argument(has_no_value=True), Argument(1, 5, 4)]
    prepared.execute(Request([Argument(0, 0, 12)], outputs, [floats(1, 2, 3), pool]))
    assert pool == floats(1).tobytes() + b"\0" + floats(3).tobytes()


def test_any_byte_but_zero_is_true(driver):
    mask = fed((3,), Type.TENSOR_BOOL8)
    y = np.zeros(3, np.uint8)
    prepared = driver.prepare(single(Op.LOGICAL_AND, [mask, mask], returned((3,), Type.TENSOR_BOOL8)))
    prepared.execute(request([np.uint8([2, 255, 0]), np.uint8([4, 1, 9])], [y]))
    assert y.tolist() == [1, 1, 0]


def test_asynchronous_execution_waits_for_its_dependencies(adder):
    gate, y, z = Future(), np.zeros_like(X), np.zeros_like(X)
    first = adder.start(request([X, X], [y]), after=[gate])
    second = adder.start(request([y, X], [z]), after=[first], measure=True)
    with fails(Status.MISSED_DEADLINE_TRANSIENT, "dependency 0"):
        adder.start(request([X, X], [y]), after=[gate], deadline=time.monotonic() + 0.01).result()
    assert not y.any()
    gate.set_result(None)
    timing = second.result().timing
    assert 0 < timing.on_device < timing.in_driver
    assert (z == 3 * X).all()


def test_a_failed_dependency_fails_the_execution(adder):
    failed, y = Future(), np.zeros_like(X)
    failed.set_exception(OSError("no camera"))
    with fails(Status.GENERAL_FAILURE, "no camera"):
        adder.start(request([X, X], [y]), after=[failed]).result()
    (cancelled := Future()).cancel()
    with fails(Status.GENERAL_FAILURE, "cancelled"):
        adder.start(request([X, X], [y]), after=[cancelled]).result()
    assert not y.any()


def test_a_burst_sees_new_contents_and_new_requests(adder):
    burst, x, y = adder.burst(), X.copy(), np.zeros_like(X)
    same = request([x, x], [y])
    for _ in range(2):
        x += 1
        burst.execute(same)
        assert (y == 2 * x).all()
    same.pools[0] = X
    burst.execute(same)
    assert (y == x + X).all()


def test_many_threads_share_a_prepared_model(any_adder):
    def is_right(number):
        x = np.full((2, 2 + number % 2), number, np.float32)
        return (any_adder.run([x, x])[0] == 2 * x).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(200)))


@pytest.mark.parametrize("backend", ["cpu", "ref"])
def test_an_endless_loop_is_stopped(backend):
    prepared, endless = Driver(backends=[backend]).prepare(count_up()), [floats(0), floats(1e30)]
    with fails(Status.MISSED_DEADLINE_TRANSIENT, "loop timeout of 0.02 s"):
        prepared.run(endless, loop_timeout=0.02)
    with fails(Status.MISSED_DEADLINE_TRANSIENT, "deadline had passed"):
        prepared.run(endless, deadline=time.monotonic() + 0.02, loop_timeout=15)
    with fails(Status.INVALID_ARGUMENT, "the most is 15"):
        prepared.run(endless, loop_timeout=16)
    assert prepared.run([floats(0), floats(5)])[0] == 5


def test_a_deadline_in_the_past(driver, adder):
    y = np.zeros_like(X)
    with fails(Status.MISSED_DEADLINE_TRANSIENT):
        driver.prepare(add(), deadline=time.monotonic())
    with fails(Status.MISSED_DEADLINE_TRANSIENT):
        adder.execute(request([X, X], [y]), deadline=time.monotonic())
    assert not y.any()


def test_a_buffer_carries_a_tensor_and_its_shape(driver, any_adder, adder):
    buffer, y = driver.allocate([Role(any_adder, 0, is_output=True), Role(any_adder, 1)]), np.zeros_like(X)
    whole = Argument(0, 0, 16, (2, 2))
    writing = Request([whole, whole], [Argument(1)], [X, buffer])
    reading = Request([whole, Argument(1)], [Argument(2, 0, 16)], [X, buffer, y])
    with fails(Status.INVALID_ARGUMENT, "before anything was written"):
        any_adder.execute(reading)
    any_adder.execute(writing)
    any_adder.execute(reading)
    assert buffer.dimensions == (2, 2) and (y == 3 * X).all()
    buffer.copy_from(5 * X, (4, 1))
    buffer.copy_to(y)
    assert (y == 5 * X).all()
    with fails(Status.INVALID_ARGUMENT, "not allocated for"):
        adder.execute(reading)
    with fails(Status.MISSED_DEADLINE_TRANSIENT):
        any_adder.execute(writing, deadline=0)
    with fails(Status.INVALID_ARGUMENT, "before anything was written"):
        buffer.copy_to(y)
    for roles, dimensions in ([], ()), ([Role(adder, 2)], ()), ([Role(adder, 0)] * 2, ()), ([Role(adder, 0)], (3, 2)):
        with fails(Status.INVALID_ARGUMENT):
            driver.allocate(roles, dimensions)


@pytest.mark.parametrize(("relaxed", "float16"), [(True, True), (True, False), (False, True)])
def test_float16_needs_the_model_and_the_driver_to_allow_it(relaxed, float16):
    weight = floats([1 + 2**-12])  # 1 in float16
    filter, bias = constant([[weight]], Type.TENSOR_FLOAT32), constant([0], Type.TENSOR_FLOAT32)
    inputs = [fed((1, 1, 1, 1)), filter, bias, *map(constant, (2, 1, 1, 0))]
    convolution = single(Op.CONV_2D, inputs, returned((1, 1, 1, 1)), relaxed=relaxed)
    for model, x in (dense(weight, relaxed), floats([3])), (convolution, floats([[[3]]])):
        (y,) = Driver(backends=["cpu"], float16=float16).prepare(model).run([x])
        assert y.dtype == np.float32 and y == (3 if relaxed and float16 else 3 * weight)


def test_a_token_gives_the_model_back_without_translating(driver, tmp_path, translations):
    for model, inputs, expected in (dense(X), [floats([1, 1])], [[3, 7]]), (count_up(), [floats(0), floats(3)], [3]):
        driver.prepare(model, cache=tmp_path, token=TOKEN)
        translations.clear()
        assert driver.prepare_from_cache(tmp_path, TOKEN).run(inputs)[0].tolist() == expected
        assert not translations


def test_a_bad_cache_is_a_general_failure(driver, tmp_path):
    with fails(Status.GENERAL_FAILURE, "cannot read"):
        driver.prepare_from_cache(tmp_path, TOKEN)
    driver.prepare(count_up(), cache=tmp_path, token=TOKEN)
    with fails(Status.GENERAL_FAILURE, "needs HAL 1.3"):
        Driver("1.2").prepare_from_cache(tmp_path, TOKEN)
    (file,) = tmp_path.iterdir()
    whole = file.read_bytes()
    for damaged in b"", whole[:-1], whole[1:], whole[:-1] + b"!", whole.replace(b"97", b"96"):
        file.write_bytes(damaged)
        with fails(Status.GENERAL_FAILURE, file.name):
            driver.prepare_from_cache(tmp_path, TOKEN)
    file.write_bytes(whole.replace(b"cache 1", b"cache 2"))
    with fails(Status.GENERAL_FAILURE, "version '2' of the format"):
        driver.prepare_from_cache(tmp_path, TOKEN)
    file.unlink()
    getattr(os, "mkfifo", os.mkdir)(file)
    with fails(Status.GENERAL_FAILURE, "not a plain file"):
        driver.prepare_from_cache(tmp_path, TOKEN)
    with pytest.warns(UserWarning, match="not cached"):
        assert (driver.prepare(add(), cache=tmp_path / "absent", token=TOKEN).run([X, X])[0] == 2 * X).all()


def test_a_cache_of_version_1_still_opens(driver):
    prepared = driver.prepare_from_cache(Path(__file__).with_name("cache_version_1"), TOKEN)  # of `count_up`
    assert prepared.run([floats(0.5), floats(3)])[0].tolist() == [3.5]


def test_the_public_names_are_those_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "nnapi.md").read_text()
    table = page.partition("| Public names |")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == nnapi.__all__
