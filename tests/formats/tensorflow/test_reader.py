"""Telling the file, its inputs and outputs, its constants, and what is refused."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opsmith
from opsmith.ir import registry
from tests.formats.tensorflow.models import F32, I32, TYPES, Net, Shape, load, shape_of
from tests.support import normal

TEXT = """# A comment, then nodes in no order.
node { name: "y" op: "Add" input: "x:0" input: "w" input: "^w" device: "/cpu:0"
  attr { key: "T" value { type: DT_FLOAT } }
  attr { key: "_class" value { list { s: "loc:@w" } } }
  experimental_debug_info { original_node_names: "z" } }
node { name: "w" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "value" value { tensor {
    dtype: DT_FLOAT tensor_shape { dim { size: 2 } } tensor_content: "\\000\\000\\200?\\000\\000\\000@" } } } }
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: -1 } dim { size: 2 } } } } }
versions { producer: 27 }
"""


def run(graph, *inputs):
    return opsmith.compile(graph, backends=["ref"])(*inputs)


@pytest.mark.parametrize("content", [TEXT.encode(), TEXT.replace("\n", "\r\n").replace("  ", "\t").encode("utf-8-sig")])
def test_text(content):
    graph = load(content)
    assert (list(graph.inputs), list(graph.outputs)) == (["x"], ["y"])
    assert run(graph, np.zeros((3, 2), F32)).tolist() == [[1, 2]] * 3


def test_names_keep_the_callers_spelling():
    graph = load(TEXT.encode(), inputs={"x:0": (1, None)}, outputs=["y:0", "w"])
    assert (graph.inputs["x:0"].shape, list(graph.outputs)) == ((1, 2), ["y:0", "w"])
    with pytest.raises(opsmith.Error, match=r"no tensor 'z:0'.*outputs are 'y'"):
        load(TEXT.encode(), outputs=["z:0"])
    with pytest.raises(opsmith.Error, match="names a tensor twice"):
        load(TEXT.encode(), inputs={"x": (1, 2), "x:0": (1, 2)})
    with pytest.raises(opsmith.Error, match="Add with output 1: 'y'"):
        load(TEXT.encode(), outputs=["y:1"])


def test_inputs_and_outputs_are_found():
    net = Net()
    b, a, _ = net.input(1.0, name="b"), net.input([1.0, 3.0], name="a"), net.input(0, name="unused")
    net.Identity(net.constant(2.0, name="spare"), name="spare/read")
    check = net.Assert(net.Less(b, 0.0), net.raw("Const", value={"tensor": {"dtype": 7, "string_val": [b"no"]}}))
    net.TopKV2(net.Mul(a, b, after=[check]), 1, name="top")
    net.NoOp(name="init")
    graph = net.load()
    assert (list(graph.inputs), list(graph.outputs)) == (["b", "a"], ["top", "top:1"])


def test_a_cut_tensor_has_the_type_that_its_node_states():
    net = Net()
    x = net.input([1.0, 2.0])
    cuts = {
        net.Less(x, x, T=F32): "bool",
        net.Cast(x, SrcT=F32, DstT=I32): "int32",
        net.ArgMax(x, 0, T=F32): "int64",
        net.TopKV2(x, 1, T=F32)[1]: "int32",
        net.DecodeJpeg(x): "uint8",
        net.IteratorGetNext(output_types=[F32, np.dtype("int8")])[1]: "int8",
    }
    graph = net.load(inputs=dict.fromkeys(cuts, (2,)), outputs=[net.Identity(name) for name in cuts])
    assert {name: x.dtype.name for name, x in graph.inputs.items()} == cuts


def test_a_default_is_used_unless_it_is_named():
    net = Net()
    net.Mul(net.input(3.0), net.PlaceholderWithDefault(2.0, name="factor", dtype=F32, shape=Shape()))
    assert run(net.load(), np.float32(3)) == 6
    assert run(net.load(inputs={"factor": ()}), np.float32(3), np.float32(5)) == 15


@pytest.mark.parametrize(
    ("use", "shape"),
    [
        (
            lambda net, x: net.Conv2D(net.Sub(x, 1.0), np.ones((1, 1, 3, 2), F32), strides=[1] * 4, padding="SAME"),
            "???3",
        ),
        (lambda net, x: net.Transpose(net.Mul([1.0, 2.0], x), [2, 0, 1]), "???"),
        (lambda net, x: net.MatMul(net.Relu(x), np.ones((3, 2), F32)), "??"),
        (lambda net, x: net.MatMul(net.Mul(x, np.ones((3, 3), F32)), np.ones((3, 2), F32)), None),  # it may broadcast
        (lambda net, x: net.Reshape(x, [-1, 2]), None),
    ],
)
def test_a_shape_that_is_not_declared_is_deduced_or_asked_for(use, shape):
    net = Net()
    use(net, net.Placeholder(dtype=F32, name="x"))
    if shape is None:
        with pytest.raises(opsmith.Error, match=r"input 'x': the file gives it no shape; give one, as in inputs="):
            net.load()
    else:
        assert "".join(str(n) if isinstance(n, int) else "?" for n in net.load().inputs["x"].shape) == shape


@pytest.mark.parametrize(("producer", "is_open"), [(21, True), (22, False)])
def test_old_files_write_an_unknown_shape_as_a_scalars(producer, is_open):
    net = Net(producer)
    net.Neg(net.input(1.0, name="x"))
    assert net.load().inputs["x"].shape == ()
    if is_open:
        assert net.load(inputs={"x": (2, 3)}).inputs["x"].shape == (2, 3)
    else:
        with pytest.raises(opsmith.Error, match="has 0 dimensions"):
            net.load(inputs={"x": (2, 3)})


def constant(dtype, shape, **fields):
    net = Net()
    net.Const(
        name="c",
        dtype={"type": TYPES[dtype]},
        value={"tensor": {"dtype": TYPES[dtype], "tensor_shape": shape_of(shape), **fields}},
    )
    return net.load(outputs=["c"]).outputs["c"].data


@pytest.mark.parametrize(
    ("dtype", "fields", "expected"),
    [
        ("float32", {"float_val": [1, 2]}, [1, 2, 2]),
        ("float32", {}, [0, 0, 0]),
        ("float64", {"double_val": [0.1]}, [0.1] * 3),
        ("float16", {"half_val": [0x3C00, 0xC000, 0]}, [1, -2, 0]),
        ("bfloat16", {"half_val": [0x3F80]}, [1, 1, 1]),
        ("int8", {"int_val": [-3, 4]}, [-3, 4, 4]),
        ("int64", {"int64_val": [2**40]}, [2**40] * 3),
        ("uint64", {"uint64_val": [2**63]}, [2**63] * 3),
        ("bool", {"bool_val": [True, False]}, [True, False, False]),
        ("bool", {"tensor_content": b"\0\2\1"}, [False, True, True]),
    ],
)
def test_constants(dtype, fields, expected):
    expected = np.array(expected, ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    array = constant(dtype, [3], **fields)
    assert (array.dtype, array.tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize(
    ("shape", "fields", "complaint"),
    [
        ([3], {"tensor_content": b"1234"}, "needs 12 bytes, but has 4"),
        ([1], {"float_val": [1, 2]}, "has 2 values"),
        ([-1], {}, "cannot have the shape"),
        ([2**20, 2**20], {"float_val": [1, 2]}, "tensor_bytes="),
        ([1] * 33, {}, "rank=32"),
    ],
)
def test_bad_constants(shape, fields, complaint):
    with pytest.raises(opsmith.Error, match=f"Const 'c': .*{complaint}"):
        constant("float32", shape, **fields)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('input: "w" ', 'input: "v" ', "Add 'y' needs the tensor 'v'"),
        ('input: "w" ', 'input: "y" ', "no node gives a result"),
        ('name: "w"', 'name: "x"', "two nodes are called 'x'"),
        ('input: "w" ', "", "Add 'y': input 1 is missing"),
        ('input: "w" ', 'input: "w:999999999" ', "nodes="),
        ('key: "T"', 'key: "twist"', "Add with attribute 'twist': 'y'"),
        ('op: "Add"', 'op: "LeakyRelu" attr { key: "alpha" value { s: "a" } }', "'alpha' must be a float"),
        ('op: "Const"', 'op: "VariableV2"', r"not frozen.*'w'.*convert_variables_to_constants"),
        ("size: 2 } } }", "size: 3 } } }", r"Add 'y': .*'x': float32\[x_0, 3\], 'w': float32\[2\]"),
        ("versions {", "versions { {", "line 11"),
    ],
)
def test_bad_graphs(old, new, complaint):
    assert old in TEXT
    with pytest.raises(opsmith.Error, match=complaint):
        load(TEXT.replace(old, new).encode())


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


META_GRAPH = field(1, field(2, field(1, field(1, b"Const")))) + field(2, field(1, field(1, b"x") + field(2, b"NoOp")))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"\x08\x01" + field(2, META_GRAPH), "a TensorFlow SavedModel; .*freeze"),
        (b"saved_model_schema_version: 1\nmeta_graphs { graph_def { node {} } }", "a TensorFlow SavedModel"),
        (META_GRAPH, "a TensorFlow MetaGraph.*freeze"),
        (b"meta_info_def {\n}\ngraph_def { node {} }", "a TensorFlow MetaGraph"),
        (field(1, field(1, b"x") + field(2, b"NoOp") + field(3, b"abc"))[:-1], "truncated or damaged"),
    ],
)
def test_other_files_of_tensorflows_are_named(content, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        load(content)


def test_all_that_is_unsupported_is_listed_at_once():
    net = Net()
    x = net.input(np.ones((1, 2, 2, 2), F32))
    pooled = net.MaxPool(x, ksize=[1, 1, 1, 2], strides=[1] * 4, padding="VALID", name="pool")
    y = net.Second(net.Relu(net.First(pooled, name="a")), name="b")
    net.PartitionedCall(y, f=net.function(lambda net, x: [net.Third(x, name="c")], 1))
    with pytest.raises(opsmith.Error) as caught:
        net.load()
    lines = ["MaxPool with ksize along the batch or the channels: 'pool'", "First: 'a'", "Second: 'b'", "Third: 'c'"]
    assert [line.strip() for line in str(caught.value).splitlines()[1:5]] == lines
    assert "opsmith op new First --from" in str(caught.value)
    assert "cut the graph" not in str(caught.value)


def test_a_plug_in_claims_an_operator(rng, monkeypatch):
    monkeypatch.setitem(registry.translations, ("tensorflow", "Scale"), lambda it: it.input(0) * it.attribute("by"))
    net, x = Net(), normal(rng, 3)
    net.check({net.Scale(net.input(x), by=2.0, T=F32, _output_shapes=[Shape([3])]): x * 2})


def test_a_plug_in_gets_plain_attributes(monkeypatch):
    seen = {}

    def translation(node):
        seen.update({name: node.attribute(name) for name in node.attributes})
        return node.input(0)

    monkeypatch.setitem(registry.translations, ("tensorflow", "Mine"), translation)
    net, unknown = Net(), {"shape": {"unknown_rank": True}}
    net.Mine(net.input(1.0), mode="a", taps=[1, 2], dtype=I32, shape=Shape([None, 3]), other=unknown, N=1)
    net.load()
    assert seen == {"mode": "a", "taps": (1, 2), "dtype": "int32", "shape": (-1, 3)}


def test_the_docs_list_every_operator():
    load(TEXT.encode())
    page = (Path(__file__).parents[3] / "docs/tensorflow.md").read_text(encoding="utf-8")
    rows = page.partition("## Operators")[2].partition("\n## ")[0].splitlines()
    listed = {name for row in rows if row.startswith("| ") for name in re.findall(r"\w+", row.split("|")[2])}
    known = {name: it for (format, name), it in registry.translations.maps[-1].items() if format == "tensorflow"}
    # One that an operator's own file claims need only be in the generated list of docs/formats.md.
    required = {name for name, it in known.items() if not registry.home(it).startswith("opsmith.ops.")}
    assert required <= listed - {"Operators", "Placeholder", "PlaceholderV2"} <= known.keys()
