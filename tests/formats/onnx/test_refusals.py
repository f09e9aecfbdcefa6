"""Valid models that we do not run."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from opsmith.ir import registry
from opsmith.ir.errors import UnsupportedError
from tests.formats.models import Builder, floats, ints, load, normal, single

X = normal(1, 2, 4, 4)
SCALES = floats(1, 1, 0.5, 0.5)


def refusals(model):
    with pytest.raises(UnsupportedError, match=r"model\.onnx: these operators are not supported") as caught:
        load(model)
    return [line.strip() for line in str(caught.value).partition("\nTo add one")[0].splitlines()[1:]]


def test_everything_is_listed_at_once_even_behind_an_unknown_operator():
    b = Builder()
    x = b.Relu(b.Unheard(b.input(X), name="first"))
    x = b.Resize(x, None, SCALES, mode="lanczos", name="shrink")
    x = b.Fancy(b.Unheard(x, name="second"), domain="com.example")
    b.MaxPool(x, kernel_shape=[2, 2], auto_pad="FULL", name="pool")
    assert refusals(b) == [
        "Unheard: 'first', 'second'",
        "Resize with mode='lanczos': 'shrink'",
        "com.example.Fancy: 'fancy4'",
        "MaxPool with auto_pad='FULL': 'pool'",
    ]


def test_nodes_are_not_blamed_for_what_an_unknown_operator_gives_them():
    b = Builder()
    x = b.input(X)
    b.Gemm(b.Reshape(x, b.Unheard(b.input(ints(1, 2)))), normal(3, 5))
    assert refusals(b) == ["Unheard: 'unheard0'"]


@pytest.mark.parametrize(
    ("builder", "variant"),
    [
        (single("Relu", X, slope=1.0), "attribute 'slope'"),
        (single("MaxPool", X, opset=8, kernel_shape=[2, 2], ceil_mode=1), "attribute 'ceil_mode'"),
        (single("Conv", X, normal(1, 2, 1, 1), auto_pad="SAME"), "auto_pad='SAME'"),
        (single("Pad", X, ints(*[1] * 8), mode="mirror"), "mode='mirror'"),
        (single("Resize", X, None, SCALES, coordinate_transformation_mode="corners"), "corners"),
        (single("BatchNormalization", X, *[normal(2)] * 4, opset=9, outputs=5), "training mode"),
        (single("Dropout", X, np.float32(0.5), np.True_), "training mode"),
        (single("Cast", X, to=TensorProto.STRING), "element type string"),
        (single("Add", X, np.ones(1, np.complex64)), "element type complex64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_variants_are_refused_by_name(builder, variant):
    (line,) = refusals(builder)
    node = builder.nodes[0]
    assert line.startswith(f"{node.op_type} with ")
    assert line.endswith(repr(node.output[0]))
    assert variant in line


def test_an_attribute_that_a_translation_does_not_read(monkeypatch):
    monkeypatch.setitem(registry.translations, ("onnx", "com.example.Copy"), lambda node: node.input(0))
    assert refusals(single("Copy", X, domain="com.example", twice=1)) == [
        "com.example.Copy with attribute 'twice': 'copy0'"
    ]


def test_an_input_that_is_no_tensor():
    b = Builder()
    pairs = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    b.inputs.append(helper.make_value_info("items", pairs))
    b.Identity("items")
    assert refusals(b) == ["an input with map type: 'items'"]


def test_an_old_opset():
    load(single("Relu", X, opset=6))
    with pytest.raises(UnsupportedError, match="Add with opset 6, which is older than 7"):
        load(single("Add", X, X, opset=6))
