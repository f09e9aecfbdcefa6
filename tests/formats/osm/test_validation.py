"""A well-formed file that lies is refused, when it is read or when it runs, and never reaches past a buffer."""

import functools
import json

import numpy as np
import pytest

import opsmith
from opsmith import ops
from opsmith.ir.graph import constant
from tests.formats.models import BOTH, compiled, normal
from tests.formats.osm.support import attribute_in, content_of, document_of, from_document, operator_in, sample
from tests.support import graph_of


@functools.cache
def text_of(name):
    return content_of(sample(name), ".json")


def document(name):
    return json.loads(text_of(name))


def appended(d, table, **row):
    d.setdefault(table, []).append(row)
    return len(d[table]) - 1


def expression(d, **row):
    return -1 - appended(d, "expressions", **row)


def symbol(d, name):
    return expression(d, kind="symbol", name=name)


def plus(d, name, number):
    return expression(
        d, kind="polynomial", terms=[{"coefficient": 1, "factors": [symbol(d, name)]}, {"coefficient": number}]
    )


def set_size(d, operator, name, size):
    attribute_in(d, operator, name).update(kind="size", integer=size)


def node_of(d, operator):
    return [d["operators"][it["operator"]]["name"] for it in d["graphs"][0]["nodes"]].index(operator)


def result_type(d, operator, position, **changes):
    """Changes what the operator says of a result, and what the file says of that value."""
    item = attribute_in(d, operator, "types")["items"][position]
    item["integer"] = appended(d, "types", **d["types"][item.get("integer", 0)] | changes)
    graph = d["graphs"][0]
    node = graph["nodes"][node_of(d, operator)]
    graph["values"][node["outputs"][position]]["type"] = item["integer"]


def value_type(d, graph, port, **changes):
    value = d["graphs"][graph]["values"][d["graphs"][graph]["inputs"][port]["value"]]
    value["type"] = appended(d, "types", **d["types"][value["type"]] | changes)


def wrap(d, name):
    inner = appended(d, "operators", name=name, version=1, attributes=[{"name": "size", "kind": "size", "integer": -1}])
    attribute_in(d, "quantized", "op")["integer"] = inner


LIES = [
    ("stateful", lambda d: d["graphs"][0]["nodes"].reverse(), "is used before anything defines it"),
    ("stateful", lambda d: d["graphs"][0]["nodes"].append(d["graphs"][0]["nodes"][-1]), "is defined twice"),
    ("stateful", lambda d: d["graphs"][0]["nodes"][0].update(operator=-2), "refers to operator -2"),
    ("stateful", lambda d: d["graphs"][0]["state"][0].update(initial=0), "not a constant"),
    ("stateful", lambda d: d["graphs"][0]["outputs"].extend(d["graphs"][0]["outputs"]), "two outputs are called"),
    ("stateful", lambda d: d["graphs"][0].pop("outputs"), "has no outputs"),
    ("stateful", lambda d: d["types"][0].update(dtype="object"), "element type 'object' is unknown"),
    ("stateful", lambda d: d["types"][0].update(shape=[1] * 33), "the limit is rank=32"),
    ("stateful", lambda d: d["types"][0].update(shape=[2**40, 0]), "the limit is tensor_bytes"),
    ("stateful", lambda d: operator_in(d, "reshape").pop("attributes"), "needs the attribute 'shape'"),
    ("scan", lambda d: value_type(d, 1, 0, shape=[1]), r"'scan': .*(but the file says|does not fit)"),
    ("by_size", lambda d: value_type(d, 2, 0, dtype="int8"), r"it gives int8\[2, 1\], but the file says float32"),
    ("quantized", lambda d: attribute_in(d, "quantized", "dtype").update(text="i1,(,"), "QuantizedConv"),
    ("quantized", lambda d: attribute_in(d, "quantized", "op").update(integer=1), "cannot be the attribute"),
    ("quantized", lambda d: wrap(d, "measure"), "cannot be the attribute"),
    ("images", lambda d: d["expressions"][0].update(name="\0workers"), "a size cannot be called"),
    ("images", lambda d: expression(d, kind="min", left=-1000), "refers to expression 999"),
    ("images", lambda d: expression(d, kind="floor_divide", left=-1, right=0), "divides by 0"),
    ("images", lambda d: d["graphs"][0]["rules"][0].update(left=symbol(d, "k")), "'k' is not a dimension of any"),
    ("selection", lambda d: d["graphs"][0].pop("measured"), "but its nodes measure"),
    ("selection", lambda d: set_size(d, "measure", "size", plus(d, "#0", 1)), "each size that it measures"),
    ("selection", lambda d: attribute_in(d, "stretch", "shape").update(items=[]), "attributes of Stretch"),
    ("selection", lambda d: d["expressions"][0].update(name="#0"), "'#0', which is in use already"),
    ("branches", lambda d: attribute_in(d, "if", "then").update(integer=0), "graph 0 is used twice"),
    ("branches", lambda d: result_type(d, "if", 1, dtype="int8"), "its results are .* does not fit"),
    ("branches", lambda d: result_type(d, "if", 1, shape=[1, 1]), "its results are .* does not fit"),
    ("branches", lambda d: attribute_in(d, "if", "types")["items"].pop(), "its results are .* does not fit"),
    ("branches", lambda d: attribute_in(d, "if", "unknown").update(items=[]), "but its nodes measure"),
    ("branches", lambda d: set_size(d, "if", "condition", symbol(d, "#1")), "'#1' is not a dimension of any"),
    ("branches", lambda d: d["graphs"][0]["nodes"][node_of(d, "if")]["inputs"].pop(), "a branch takes .* does not fit"),
    ("scan", lambda d: attribute_in(d, "loop", "carried").update(integer=9), "cannot carry 9 values"),
    ("scan", lambda d: attribute_in(d, "loop", "carried").update(integer=-1), "cannot carry -1 values"),
    ("scan", lambda d: set_size(d, "loop", "limit", 1000), "a row for each iteration"),
    ("scan", lambda d: set_size(d, "loop", "again", 0), "a row for each iteration"),
    ("scan", lambda d: set_size(d, "loop", "count", symbol(d, "n")), "measure the number of iterations"),
    ("scan", lambda d: result_type(d, "loop", 0, shape=[1]), "it carries .* does not fit"),
    ("scan", lambda d: result_type(d, "loop", 1, shape=[symbol(d, "n"), 1]), "it stacks .* does not fit"),
    ("scan", lambda d: result_type(d, "loop", 1, shape=[symbol(d, "n"), symbol(d, "#0")]), "a size that changes"),
    ("growing", lambda d: set_size(d, "loop", "again", symbol(d, "#99")), "'#99' is not a dimension of any"),
    ("lists", lambda d: operator_in(d, "list_length").update(name="neg", attributes=[]), "takes only tensors"),
]


@pytest.mark.parametrize(("name", "lie", "complaint"), LIES, ids=lambda it: it if isinstance(it, str) else "")
def test_a_lie_is_refused(name, lie, complaint):
    lie(changed := document(name))
    with pytest.raises(opsmith.Error, match=complaint):
        from_document(changed)


@pytest.mark.parametrize("backend", BOTH)
def test_a_size_that_is_spelt_otherwise_is_compared_when_the_model_runs(backend):
    d = document("scan")
    result_type(d, "loop", 1, shape=[symbol(d, "n"), symbol(d, "n")])
    model = compiled(from_document(d), backend)
    np.testing.assert_allclose(model(np.zeros(2, np.float32), x := normal(2, 2))[1], -x.cumsum(0))
    with pytest.raises(opsmith.Error, match=r"'scan': it stacks float32\[n\], which does not fit float32\[2\]"):
        model(normal(2), normal(1, 2))


def test_a_stretch_cannot_make_a_size_negative():
    d = document("selection")
    attribute_in(d, "stretch", "shape")["items"][0]["integer"] = plus(d, "m", -5)
    with pytest.raises(opsmith.Error, match=r"does not broadcast to \[m - 5\] \(-4 is less than 0"):
        compiled(from_document(d), "ref")(normal(1), normal(1))


def test_a_tensor_is_not_taken_for_a_list():
    d = document("lists")
    d["graphs"][0]["nodes"][node_of(d, "list_length")]["inputs"] = [2]
    with pytest.raises(opsmith.Error, match="not what ListLength takes"):
        compiled(from_document(d), "ref")([], normal(2), 0)


@pytest.mark.parametrize("strides", [[3], [-1, 2], [1, 3], [2**62, 1], [0, 0]])
def test_strides_stay_within_their_buffer(strides):
    d = document_of(graph_of(lambda x: x + constant(normal(2, 3)), normal(2, 3)))
    d["graphs"][0]["values"][1]["strides"] = strides
    with pytest.raises(opsmith.Error, match=r"cannot have the strides|but its buffer has 24"):
        from_document(d)


def test_expressions_cannot_grow_without_bound():
    d = document("scan")
    expression(d, kind="max", left=plus(d, "n", -1000), right=0)  # zero for the sizes that anyone would try
    for _ in range(60):
        square = expression(
            d, kind="polynomial", terms=[{"coefficient": 1, "factors": [size := -len(d["expressions"]), size]}]
        )
        expression(d, kind="max", left=square, right=1)
    with pytest.raises(opsmith.Error, match="too large for a size"):
        from_document(d)

    d = document_of(graph_of(lambda x: ops.reshape(x, shape=(1,)), normal(1)))
    items = [{"kind": "size", "integer": plus(d, f"n{axis}", 1)} for axis in range(32)]
    (shape := attribute_in(d, "reshape", "shape")).update(kind="tuple", items=items)
    del shape["integers"]
    with pytest.raises(opsmith.Error, match="more than 4096 terms"):
        from_document(d)


def test_the_limits_on_nodes_and_nesting_hold():
    with pytest.raises(opsmith.Error, match="the limit is nodes=3"):
        from_document(document("scan"), limits=opsmith.Limits(nodes=3))
    d = document("by_size")
    outer, branch = d["graphs"][0], operator_in(d, "if")
    for _ in range(30):  # each graph is a copy of the model, and a branch of the one before
        then = next(it for it in branch["attributes"] if it["name"] == "otherwise")
        then["integer"] = appended(d, "graphs", **json.loads(json.dumps(outer)))
        d["graphs"][-1]["nodes"][0]["operator"] = appended(d, "operators", **json.loads(json.dumps(branch)))
        branch = d["operators"][-1]
    with pytest.raises(opsmith.Error, match="the limit is nesting=24"):
        from_document(d)
