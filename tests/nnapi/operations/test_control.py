"""What Android's cases leave out."""

from dataclasses import replace

import numpy as np
import pytest

from opsmith.nnapi import Driver, DriverError, Lifetime, Model, Operand, OperandType, Status
from tests.nnapi.sketches import FLOATS, INTEGERS, joined, single

TRUTH = Operand(OperandType.TENSOR_BOOL8, (1,))
COUNT, VECTOR = replace(INTEGERS, dimensions=(1,)), replace(FLOATS, dimensions=(0,))
YES, NO = np.array([True]), np.array([False])


def callee(number):
    return Operand(OperandType.SUBGRAPH, lifetime=Lifetime.SUBGRAPH, subgraph=number)


def prepared(main, *referenced):
    return Driver(backends=["cpu"], threads=1).prepare(Model(main, referenced))


def branches(x=VECTOR, y=VECTOR):
    return single("IF", TRUTH, callee(0), callee(1), x, outputs=[y]).main


def test_branches_may_give_different_sizes():
    doubled = joined([VECTOR], ["CONCATENATION", 0, 0, np.int32(0), VECTOR])
    model = prepared(branches(), doubled, single("NEG", VECTOR, outputs=[VECTOR]).main)
    for x in np.float32([1, 2]), np.float32([3, 4, 5]):
        assert model.run([YES, x])[0].tolist() == [*x, *x]
        assert model.run([NO, x])[0].tolist() == [*-x]


def test_a_loop_grows_a_tensor_in_one_branch_of_its_body():
    """while n > 0: x = [*x, *x] if n > 2 else -x; n -= 1"""
    condition = joined([VECTOR, COUNT], ["GREATER", 1, np.int32([0]), TRUTH])
    body = joined(
        [VECTOR, COUNT],
        ["GREATER", 1, np.int32([2]), TRUTH],
        ["IF", 2, callee(2), callee(3), 0, VECTOR],
        ["SUB", 1, np.int32([1]), np.int32(0), COUNT],
        outputs=2,
    )
    doubled = joined([VECTOR], ["CONCATENATION", 0, 0, np.int32(0), VECTOR])
    main = single("WHILE", callee(0), callee(1), VECTOR, COUNT, outputs=[VECTOR]).main
    model = prepared(main, condition, body, doubled, single("NEG", VECTOR, outputs=[VECTOR]).main)
    for count, expected in (0, [1, 2]), (1, [-1, -2]), (5, [1, 2] * 8), (3, [1, 2] * 2):
        assert model.run([np.float32([1, 2]), np.int32([count])])[0].tolist() == expected


def test_a_request_gives_a_parameter_to_a_branch():
    axis, square = Operand(OperandType.INT32), replace(FLOATS, dimensions=(2, 2))
    inner = [single(name, square, axis, outputs=[INTEGERS]).main for name in ("ARGMAX", "ARGMIN")]
    model = prepared(single("IF", TRUTH, callee(0), callee(1), square, axis, outputs=[INTEGERS]).main, *inner)
    x = np.float32([[1, 4], [2, 3]])
    for number in 0, 1:
        assert model.run([YES, x, np.array(number, np.int32)])[0].tolist() == x.argmax(number).tolist()
        assert model.run([NO, x, np.array(number, np.int32)])[0].tolist() == x.argmin(number).tolist()


def test_subgraphs_nest_24_deep_and_no_more():
    def nested(depth):
        """Subgraph 0 negates, and each later one calls the one before it."""
        leaf = joined([TRUTH, VECTOR], ["NEG", 1, VECTOR])
        *inner, main = (joined([TRUTH, VECTOR], ["IF", 0, callee(n), callee(0), 0, 1, VECTOR]) for n in range(depth))
        return Model(main, (leaf, *inner))

    driver = Driver(backends=["ref"])
    assert driver.prepare(nested(24)).run([YES, np.float32([1, 2])])[0].tolist() == [-1, -2]
    with pytest.raises(DriverError, match=r"is nested over 24 deep$") as caught:
        driver.prepare(nested(25))
    assert caught.value.status == Status.INVALID_ARGUMENT


@pytest.mark.parametrize("size", [2, 0])
def test_a_branch_that_is_unsupported_is_found_without_shapes(size):
    x = replace(FLOATS, dimensions=(size, 2))
    hashed = joined([x], ["LSH_PROJECTION", 0, 0, 0, np.int32(2), INTEGERS])
    main, other = branches(x, INTEGERS), single("ARGMAX", x, 0, outputs=[INTEGERS]).main
    (answer,) = Driver(backends=["ref"]).supported_operations(Model(main, (other, hashed)))
    assert not answer.supported and "LSH_PROJECTION 'subgraph 1, operation 0'" in answer.reason
    with pytest.raises(DriverError, match="no operator") as caught:
        prepared(main, other, hashed)
    assert caught.value.is_unsupported
