from collections import ChainMap
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import opsmith
from opsmith.ir import registry
from opsmith.nnapi import Driver, DriverError, Operand, OperandType, translation
from tests.nnapi.sketches import INTEGERS, computed, needs_cases, sample, single, with_operands

X = np.arange(-12, 12, dtype=np.float32).reshape(1, 2, 3, 4)
BYTES = Operand(OperandType.TENSOR_QUANT8_ASYMM, (2, 2), 0.5)


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "translations", ChainMap({}, registry.translations.maps[-1]))


def test_a_shape_is_a_parameter_and_a_position_is_not():
    begin, size = np.array([0, 1, 0, 2], np.int32), np.array([1, 1, 2, -1], np.int32)
    model = single("SLICE", X, begin, size)
    assert translation.parameters(model) == {2}
    assert translation.survey(model) == [None]
    with pytest.raises(translation.NeedsRequestError, match="input 2"):
        translation.translate(model)
    graph = translation.translate(model, [X, begin, size])
    assert list(graph.inputs) == ["input0", "input1"]
    np.testing.assert_array_equal(opsmith.compile(graph, backends=["ref"])(X, begin), X[:, 1:, :2, 2:])


def test_a_users_operator_claims_an_operation(own_registry, monkeypatch):
    monkeypatch.setattr(registry, "operators", dict(registry.operators))

    class Lifted(opsmith.Operator):
        """x + alpha."""

        alpha: float
        source_names = {"nnapi": "ELU"}

        def infer(self, x):
            return x

        def reference(self, x):
            return x + self.alpha

    np.testing.assert_array_equal(computed("ELU", X, 0.5)[0], X + 0.5)


def test_a_claim_sees_real_channels_last_images_and_no_activation(own_registry):
    @opsmith.translates("nnapi", "MAX_POOL_2D")
    def corner(node):
        assert [node.attribute(name) for name in ("padding", "window_w", "window_h")] == [2, 1, 1]
        return node.input(0)[:, :: node.attribute("stride_h"), :: node.attribute("stride_w")] - 1.0

    image = Operand(OperandType.TENSOR_QUANT8_ASYMM, X.shape, 0.5, 12)
    model = single("MAX_POOL_2D", image, 2, 3, 2, 1, 1, 1, True, outputs=[replace(image, dimensions=())])
    (y,) = Driver(backends=["cpu"], threads=1).prepare(model).run([(X + 12).astype(np.uint8)])
    np.testing.assert_array_equal(y, np.maximum(X[:, :, ::2, ::3] - 2, 0) + 12)


def test_a_claim_makes_an_unsupported_operation_supported(own_registry):
    model = single("LSH_PROJECTION", X[0, 0], X[0, 0], X[0, 0, :, 0], 2, outputs=[INTEGERS])
    (answer,) = Driver(backends=["ref"]).supported_operations(model)
    assert not answer.supported and "no operator" in answer.reason

    @opsmith.translates("nnapi", "LSH_PROJECTION")
    def signs(node):
        return (node.input(0) > node.attribute("type")).astype("int32").reshape(-1)

    assert Driver(backends=["ref"]).supported_operations(model)[0].supported


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        (single("ADD", X, X, 4), "fused activation .* cannot be 4"),
        (single("MAX_POOL_2D", X, 3, 1, 1, 1, 1, 0), r"must be 1 \(SAME\) or 2 \(VALID\), not 3"),
        (single("MAX_POOL_2D", X, 1, 0, 1, 1, 1, 0), "stride_w must be at least 1, not 0"),
        (single("MAX_POOL_2D", X, 0, 2, 0, 0, 1, 1, 2, 3, 0), "pad_right must be less than the window's 2, not 2"),
        (single("AVERAGE_POOL_2D", X, 0, 0, 1, 0, 1, 1, 2, 1, 0), "pad_top must be less than the window's 1"),
        (single("TRANSPOSE_CONV_2D", X, X, X[0, 0, 0, :1], [1, 40, 6, 1], 1, 2, 2, 0, False), "not make 40 from 2"),
        (single("TRANSPOSE_CONV_2D", X, X, X[0, 0, 0, :1], [1, 4, 8, 1], 2, 2, 2, 0, False), "not make 8 from 3"),
        (single("SOFTMAX", X, float("nan")), "beta must be finite"),
        (single("RESIZE_BILINEAR", X, 0.1, 1.0, False), "cannot be scaled"),
        (single("SPLIT", X, 3, 2), "splits into 2 parts, but has 1 outputs"),
        (single("RESHAPE", BYTES, [4], outputs=[replace(BYTES, dimensions=(4,), scale=1.0)]), "must be quantized as x"),
        (single("RELU", X, outputs=[Operand(OperandType.TENSOR_FLOAT32, (0, 2, 3, 5))]), r"declared as .*2, 3, 5\]"),
    ],
)
def test_bad_parameters_and_shapes_name_the_operation(model, complaint):
    with pytest.raises(DriverError, match=f"'operation 0': .*{complaint}") as caught:
        Driver(backends=["ref"]).prepare(model)
    assert not caught.value.is_unsupported


@needs_cases
@pytest.mark.seeds(2)
def test_absurd_parameters_and_shapes_give_errors_and_nothing_worse(rng):
    numbers = {"i": [0, -1, 1, 2, 3, 5, -7, 2**31 - 1, -(2**31)], "f": [0, -1, np.nan, np.inf, 6e4], "b": [0, 1]}
    for case in sample(61):
        main, changed, arrays = case.model.main, {}, list(case.inputs)
        for index, operand in enumerate(main.operands):
            if operand.value is None and index not in main.inputs:
                changed[index] = replace(operand, dimensions=() if len(operand.dimensions) > 1 else operand.dimensions)
            elif operand.value is not None and operand.type.dtype.kind in numbers and rng.random() < 0.15:
                array = operand.array().copy()
                array.flat[rng.integers(array.size)] = rng.choice(numbers[array.dtype.kind]).astype(array.dtype)
                changed[index] = replace(operand, value=array.tobytes())
        if arrays[n := rng.integers(len(arrays))] is not None and arrays[n].ndim and rng.random() < 0.5:
            arrays[n] = np.resize(arrays[n], rng.integers(1, 4, rng.integers(1, 6)))
        with suppress(opsmith.Error):
            translation.translate(with_operands(case.model, changed), arrays)
