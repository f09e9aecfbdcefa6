from dataclasses import replace

import numpy as np
import pytest

import opsmith
from opsmith.nnapi import Lifetime, Operand, OperandType, OperationType, Version, signatures
from opsmith.nnapi.forms import SIGNATURES
from tests.nnapi.sketches import FLOATS, needs_cases, sample, single, with_operands

IMAGE, FILTER, BIAS = (np.zeros(shape, np.float32) for shape in ((1, 4, 4, 2), (3, 1, 1, 2), (3,)))
BYTES = Operand(OperandType.TENSOR_QUANT8_ASYMM, (2,), 0.5)
# Those whose operands' types do not follow from each other.
FREELY_TYPED = {"CAST", "QUANTIZE", "DEQUANTIZE", "RANK", "LSH_PROJECTION"}


def check(model, version=Version.AIDL):
    for subgraph in (model.main, *model.referenced):
        for operation in subgraph.operations:
            signatures.check(operation, subgraph, model, version)


def oldest(model):
    for version in Version:
        try:
            check(model, version)
            return version
        except opsmith.Error:
            continue


@pytest.fixture
def chosen(request):
    return sample(1 if request.config.getoption("--whole") else 61)


def test_every_operation_has_forms():
    assert SIGNATURES.keys() == set(OperationType)
    assert all(signature.forms for signature in SIGNATURES.values())


def without_defaults(model):
    """Android's runtime drops trailing inputs that hold their defaults, before it works out a model's version."""

    def shortened(operation):
        inputs, form = list(operation.inputs), signatures.form_of(operation, model.main, model)
        lengths = {len(it.inputs) for it in SIGNATURES[operation.type].forms}
        defaults = {"nchw": [0], "align_corners": [0], "half_pixel_centers": [0], "axis": [-1]}
        defaults |= {"dilation_w": [1], "dilation_h": [1]}
        for count in range(len(inputs) - 1, 0, -1):
            slot, operand = form.inputs[count], model.main.operands[inputs[count]]
            if not slot.is_attribute or operand.value is None or operand.array() not in defaults.get(slot.name, []):
                break
            if count in lengths and slot.name != "dilation_h":
                operation = replace(operation, inputs=tuple(inputs[:count]))
        return operation

    return replace(model, main=replace(model.main, operations=tuple(map(shortened, model.main.operations))))


@needs_cases
def test_versions_are_those_that_android_states(chosen):
    stated = [case for case in chosen if case.min_version is not None]
    found = {case.name: (case.min_version, oldest(without_defaults(case.model))) for case in stated}
    assert {name: pair for name, pair in found.items() if pair[0] != pair[1]} == {}


@needs_cases
def test_any_operand_of_another_type_is_invalid():
    for case in sample(61):
        main = case.model.main
        for operation in (it for it in main.operations if it.type.name not in FREELY_TYPED):
            for index in (*operation.inputs, *operation.outputs):
                wrong = (
                    OperandType.TENSOR_QUANT16_SYMM if not main.operands[index].type.is_tensor else OperandType.UINT32
                )
                model = with_operands(case.model, {index: replace(main.operands[index], type=wrong)})
                with pytest.raises(opsmith.Error, match=operation.type.name):
                    signatures.check(operation, model.main, model, Version.AIDL)


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        (single("ADD", IMAGE, IMAGE), "ADD: it has 2 inputs and 1 outputs, but takes 3 and 1"),
        (single("ADD", IMAGE, BYTES, 0), r"input 1 \(b\) must be TENSOR_FLOAT32, not TENSOR_QUANT8_ASYMM"),
        (single("ADD", IMAGE[None], IMAGE, 0), "a must have 1 to 4 dimensions, but has 5"),
        (single("RELU", IMAGE, outputs=(FLOATS, FLOATS)), "2 outputs"),
        (single("CONV_2D", IMAGE, FILTER, BIAS, 1, 1, 1, 0, False, 1), "9 inputs"),
        (single("CONV_2D", IMAGE, FILTER, BIAS, 1, 1, 1, 0, False, 1, 1.0), r"input 9 \(dilation_h\) must be INT32"),
        (single("MUL", BYTES, BYTES, 0, outputs=[replace(BYTES, scale=0.25)]), "must exceed the product"),
        (single("FULLY_CONNECTED", IMAGE, np.zeros((3, 5), np.float32), BIAS, 0), "does not make rows of 5"),
        (single("CAST", IMAGE, outputs=[Operand(OperandType.TENSOR_BOOL8)]), "cannot be cast"),
        (with_operands(single("RELU", IMAGE), {0: replace(FLOATS, lifetime=Lifetime.NO_VALUE)}), "cannot be omitted"),
    ],
)
def test_an_invalid_operation_is_named_with_its_fault(model, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        check(model)


def test_a_later_form_names_the_version_that_it_needs():
    model = single("CONV_2D", IMAGE, FILTER, BIAS, 1, 1, 1, 0, True)
    with pytest.raises(opsmith.Error, match=r"needs HAL 1\.2, but the driver's is 1\.1"):
        check(model, Version.V1_1)
    check(model, Version.V1_2)
