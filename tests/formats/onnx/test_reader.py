"""Files as exporters really write them."""

import gc

import numpy as np
import onnx
import pytest
from onnx import helper

from opsmith.ir import registry
from opsmith.ir.graph import Origin
from tests.formats.models import Builder, check, compiled, floats, kinds, load, normal, single

X = normal(2, 3)


def test_nodes_in_any_order():
    b = Builder()
    y = b.Add(b.Neg(b.Relu(b.input(X))), "relu0")
    b.nodes.reverse()
    check(b, y, expected=[np.zeros_like(X)])


def test_a_deep_graph_needs_no_recursion():
    b = Builder()
    x = b.input(X)
    for _ in range(3000):
        x = b.Neg(x)
    assert len(load(b).nodes) == 3000


def test_nodes_and_tensors_keep_the_files_names():
    b = Builder()
    first = b.Relu(b.Identity(b.input(X, name="image")), name="first")
    b.Identity(b.Add(first, b.Identity(X)))
    graph = load(b)
    relu, add = graph.nodes
    assert (relu.origins, add.origins) == ((Origin("first", "Relu", ("relu1",)),), (Origin("add3", "Add", ("add3",)),))
    assert [value.name for value in (*relu.inputs, *add.inputs, *add.outputs)] == ["image", "relu1", "c0", "add3"]
    assert list(graph.outputs) == ["identity4"]


def test_names_need_not_be_utf8():
    model = onnx.load_from_string(single("Relu", X).model().SerializeToString().replace(b"x0", b"\xff0"))
    assert list(load(model).inputs) == ["\\xff0"]


def test_initializers_listed_as_inputs_are_constants():
    b = single("Add", X, floats(1))
    b.inputs.append(helper.make_tensor_value_info("c0", onnx.TensorProto.FLOAT, [1]))
    assert list(load(b).inputs) == ["x0"]


def test_inputs_and_initializers_can_be_outputs():
    b = Builder()
    x, unused = b.input(X), b.input(X)
    assert list(check(b, b.constant(floats(1)), x).inputs) == [x, unused]


def test_unknown_dimensions_are_independent_and_named_ones_are_shared():
    b = Builder()
    first, second = b.input(X, ["n", None, -1, "?"]), b.input(X, ["n", "?", "x0_1"])
    types = [str(value.type) for value in load(b.model(first, second)).inputs.values()]
    assert types == ["float32[n, x0_1_, x0_2, x0_3]", "float32[n, x1_1, x0_1]"]


def test_constants_fold():
    b = Builder()
    b.Add(b.input(X), b.Gemm(b.Exp(normal(2, 4)), normal(3, 4), transB=1))
    assert kinds(check(b)) == ["Add"]


def test_nodes_that_no_output_needs_are_not_read():
    b = Builder()
    x = b.input(X)
    b.Unheard(x, "undefined")
    b.Relu(x)
    assert kinds(load(b)) == ["Relu"]


def test_the_default_domain_by_its_long_name():
    model = single("Relu", X).model()
    model.graph.node[0].domain = model.opset_import[0].domain = "ai.onnx"
    assert kinds(load(model)) == ["Relu"]


def test_a_custom_domain_finds_its_translation(monkeypatch):
    def scale(node):
        return node.input(0) * node.attribute("factor") * node.version

    monkeypatch.setitem(registry.translations, ("onnx", "com.example.Scale"), scale)
    np.testing.assert_array_equal(compiled(load(single("Scale", X, domain="com.example", factor=2.0)), "ref")(X), 2 * X)


def test_a_newer_opset_is_tried_with_a_warning():
    with pytest.warns(UserWarning, match="opset 99"):
        assert kinds(load(single("Relu", X, opset=99))) == ["Relu"]


def test_the_protobuf_is_freed_at_once():
    def messages():
        return sum(type(item).__name__ in ("ModelFile", "FileNode") for item in gc.get_objects())

    b = single("Add", X, X)
    gc.collect()
    before = messages()
    gc.disable()
    try:
        graph = load(b)
        assert messages() == before
    finally:
        gc.enable()
    owner = graph.constants()[0].data
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner, bytes)
