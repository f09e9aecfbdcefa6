"""Valid models and requests are spoilt in many ways. Each must be refused, and the driver must go on working."""

import functools

import numpy as np
import pytest

from opsmith.nnapi import Argument, Driver, DriverError, Request, Status
from tests.nnapi import mutations
from tests.nnapi.cases import ARCHIVE, cases, one_in
from tests.nnapi.small_models import add, count_up, dense, floats

GROUPS = 12


@functools.cache
def sample():
    return [case for case in cases(one_in(70)) if not case.expect_failure]


def assert_refused(description, call, *arguments):
    try:
        call(*arguments)
    except DriverError as error:
        assert error.status == Status.INVALID_ARGUMENT, f"{description}: {error}"
    else:
        pytest.fail(f"{description}: it was accepted")


def check(name, driver, model, inputs):
    for description, spoilt in mutations.of_model(model):
        assert_refused(f"{name}, {description}", driver.prepare, spoilt)
    assert_refused(name, driver.supported_operations, spoilt)
    if not all(driver.supported_operations(model)):
        return None
    prepared, pool, arguments = driver.prepare(model), bytearray(), []
    outputs = prepared.run(inputs)
    for x in [*inputs, *(np.zeros(y.size or 1, y.dtype) for y in outputs)]:
        arguments.append(Argument(has_no_value=True) if x is None else Argument(0, len(pool), x.nbytes))
        pool += b"" if x is None else x.tobytes()
    request, burst = Request(arguments[: len(inputs)], arguments[len(inputs) :], [pool]), prepared.burst()
    for description, spoilt in mutations.of_request(request):
        for call in prepared.execute, prepared.start, burst.execute:
            assert_refused(f"{name}, {description}", call, spoilt)
    shapes = burst.execute(request).output_shapes
    places = zip(shapes, outputs, request.outputs, strict=True)
    return [np.ndarray(shape.dimensions, y.dtype, pool, place.offset) for shape, y, place in places]


@pytest.mark.parametrize(
    ("model", "inputs", "expected"),
    [
        (add((2,), (2,)), [floats(1, 2), floats(3, 4)], [4, 6]),
        (dense(floats([1, 2], [3, 4])), [floats([1, 1])], [[3, 7]]),
        (count_up(), [floats(0), floats(3)], [3]),
    ],
)
def test_small_models(model, inputs, expected):
    assert check("", Driver(backends=["cpu"]), model, inputs)[0].tolist() == expected


@pytest.mark.skipif(not ARCHIVE.exists(), reason="needs shared/conformance/nnapi")
@pytest.mark.sampled(1 / GROUPS)
@pytest.mark.parametrize("group", range(GROUPS))
def test_androids_cases(group):
    for case in sample()[group::GROUPS]:
        outputs = check(case.name, Driver(case.version, backends=["ref"]), case.model, case.inputs)
        assert outputs is None or case.difference(outputs) is None, case.name


@pytest.mark.parametrize("nonsense", [None, "model.tflite", 3, [add()]])
def test_things_of_other_classes(nonsense):
    driver = Driver(backends=["ref"])
    prepared = driver.prepare(add())
    for call in driver.prepare, driver.allocate, prepared.execute, prepared.run, prepared.burst().execute:
        assert_refused(call.__name__, call, nonsense)
