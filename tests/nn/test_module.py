import gc
import weakref

import numpy as np
import pytest

import opsmith
from opsmith import Error, TensorType, nn, ops

X = np.float32([[1, 2]])
TYPES = {"x": TensorType("float32", ("batch", 2))}


class Shift(nn.Module):
    def __init__(self):
        self.by = nn.Parameter((2,))

    def forward(self, x):
        return x + self.by


class Net(nn.Module):
    def __init__(self):
        self.steps = [Shift(), nn.Sequential(ops.neg, Shift())]
        self.heads = {"a": nn.Linear(2, 1, bias=False)}

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return {"head": self.heads["a"](x), "body": x * 2}


class Offset(opsmith.Elementwise, register=False):
    times: float = 1.0

    def reference(self, x, offset):
        return x + offset * self.times

    formula = reference


@pytest.fixture
def net():
    return Net().load({"steps.0.by": [1.0, 1.0], "steps.1.1.by": [10.0, 20.0], "heads.a.weight": [[1.0, 2.0]]})


def test_a_module_runs_eagerly_and_compiled(net):
    for outputs in net(X), opsmith.compile(net.graph(TYPES), backends=["cpu"]).run({"x": X}):
        assert {name: y.tolist() for name, y in outputs.items()} == {"head": [[42]], "body": [[16, 34]]}


def test_nodes_and_constants_are_named_by_path(net):
    graph = net.graph(TYPES, outputs=["first", "second"])
    names = ["steps.0/add", "steps.1/neg", "steps.1.1/add", "heads.a/transpose", "heads.a/matmul", "mul"]
    assert [node.name for node in graph.nodes] == names
    assert {value.name for value in graph.constants()} == {*net.parameters(), ""}
    assert list(graph.outputs) == ["first", "second"]


def test_modules_can_be_called_on_a_builders_values():
    builder = opsmith.GraphBuilder()
    first, second = (Shift().load({"by": [n, n]}) for n in (1.0, 10.0))
    builder.output("y", second(first(first(builder.input("x", "float32", (1, 2))))))
    graph = builder.build()
    assert len({value.name for value in graph.constants()}) == len(graph.constants())
    assert opsmith.compile(graph)(X).tolist() == [[13, 14]]


def test_freeing_releases_the_memory_and_spares_a_compiled_model(net):
    model, weight = opsmith.compile(net.graph(TYPES), backends=["cpu"]), weakref.ref(net.heads["a"].weight)
    net.free()
    gc.collect()
    assert weight() is None
    assert model(X)[0].tolist() == [[42]]


@pytest.mark.parametrize("use", [lambda net: net(X), lambda net: net.graph(TYPES)])
def test_an_unloaded_parameter_is_named(net, use):
    net.steps[1].free()
    with pytest.raises(Error, match=r"^Shift 'steps.1.1': the parameter 'steps.1.1.by' \(float32\[2\]\) is not loaded"):
        use(net)


def test_a_reference_back_to_the_parent_adds_no_names(net):
    net.steps[0].parent = net
    assert list(net.parameters()) == ["steps.0.by", "steps.1.1.by", "heads.a.weight"]


@pytest.mark.parametrize(("operator", "attributes"), [(Offset, {"times": 3}), (Offset(times=3), {})])
def test_a_users_operator_is_a_layer(operator, attributes):
    layer = nn.Layer(operator, offset=nn.Parameter((2,)), **attributes).load({"offset": [1.0, 2.0]})
    assert layer(X).tolist() == opsmith.compile(layer.graph(TYPES), backends=["cpu"])(X).tolist() == [[4, 8]]


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda net: net(X, X), r"Net: the call does not fit forward\(x\)"),
        (lambda net: net.graph({"x": (1, 2)}), "a dict of types"),
        (lambda net: net.graph(TYPES, ["y"]), "a list of 2 names"),
        (lambda net: net.graph({"x": TensorType("float32", (1, 3))}), "Shift 'steps.0': .*do not broadcast"),
        (lambda net: net.heads["a"](X.T), "Linear: .*cannot be multiplied"),
        (lambda net: setattr(net.steps[0], "by", X), "through load"),
        (lambda net: setattr(net, "graph", Shift()), "every module uses that name"),
        (lambda net: [net.steps.append(nn.Parameter(())), net.parameters()], "'steps.2' must be an attribute"),
        (lambda net: nn.ModuleList()(X), "no method `forward`"),
        (lambda net: nn.Sequential(Shift), "item 0 of a Sequential"),
        (lambda net: nn.Parameter(("n",)), "free dimension"),
        (lambda net: nn.Layer(ops.rms_norm, gain=nn.Parameter((2,))), "rms_norm.*'gain'"),
        (lambda net: nn.Conv2d(4, 6, 3, groups=4), "4 groups"),
        (lambda net: nn.Conv2d(4, 6, 3, padding="same"), "Conv2d: padding must be"),
        (lambda net: nn.MaxPool2d(2)(X), r"MaxPool2d: the input must be \(batch, channels, height, width\)"),
        (lambda net: nn.LayerNorm(2, bias=False).load({"weight": X[0]})(X.T), r"must end in \[2\]"),
    ],
)
def test_misuse(net, misuse, complaint):
    with pytest.raises(Error, match=complaint):
        misuse(net)
