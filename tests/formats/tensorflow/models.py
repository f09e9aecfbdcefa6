"""Builds small TensorFlow graphs, with their control flow spelt as TensorFlow spells it."""

import tempfile
from pathlib import Path

import numpy as np
from google.protobuf import text_format

import opsmith
from opsmith.backends.cpu.backend import CpuBackend
from opsmith.formats.tensorflow.schema import SCHEMA
from tests.support import assert_close

TYPES = {
    **{"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "bytes": 7, "int64": 9, "bool": 10},
    **{"bfloat16": 14, "uint16": 17, "float16": 19, "uint32": 22, "uint64": 23},
}
F32, I32 = np.dtype("float32"), np.dtype("int32")


class Tensor(str):
    """Its name. `tensor[1]` is the second output of its node."""

    def __getitem__(self, port):
        return Tensor(f"{self}:{port}")


class Shape(tuple):
    pass


def array_of(given):
    """Python's numbers are float32 and int32."""
    array = np.asarray(given)
    is_plain = not isinstance(given, np.ndarray | np.generic) and array.dtype != bool
    return array.astype(F32 if array.dtype.kind == "f" else I32) if is_plain else array


def shape_of(sizes):
    return {"dim": [{"size": -1 if size is None else size} for size in sizes]}


def encoded(value):
    if isinstance(value, dict):
        return value
    if isinstance(value, Shape):
        return {"shape": shape_of(value)}
    if isinstance(value, list | tuple):
        items = [encoded(item) for item in value]
        return {"list": {key: [item[key] for item in items] for key in (items[0] if items else ())}}
    if isinstance(value, np.ndarray):
        fields = {"dtype": TYPES[value.dtype.name], "tensor_shape": shape_of(value.shape)}
        return {"tensor": fields | {"tensor_content": value.tobytes()}}
    if isinstance(value, np.dtype):
        return {"type": TYPES[value.name]}
    return {"s": value.encode()} if isinstance(value, str) else {{bool: "b", int: "i", float: "f"}[type(value)]: value}


class Net:
    """`net.Relu(x)` adds a node and gives its first output. Inputs that are not tensors become constants."""

    def __init__(self, producer=27):
        self.nodes, self.functions, self.feed, self.producer = [], [], {}, producer
        self.contexts = []  # the loops and branches that new nodes are in
        self.depths = {}

    def __getattr__(self, kind):
        return lambda *inputs, **attributes: self.node(kind, *inputs, **attributes)

    def node(self, kind, *inputs, name=None, after=(), **attributes):
        inputs = [self._inside(x) if isinstance(x, Tensor) else self.constant(x) for x in inputs]
        pivots = [self.contexts[-1]["pivot"]] if self.contexts and not inputs else []
        return self.raw(kind, *inputs, *(f"^{it}" for it in (*after, *pivots)), name=name, **attributes)

    def raw(self, kind, *inputs, name=None, **attributes):
        name = name or f"n{len(self.nodes)}"
        entries = [{"key": key, "value": encoded(value)} for key, value in attributes.items()]
        self.nodes.append({"name": name, "op": kind, "input": list(inputs), "attr": entries})
        self.depths[name] = len(self.contexts)
        return Tensor(name)

    def constant(self, given, **options):
        return self.node("Const", value=array_of(given), dtype=array_of(given).dtype, **options)

    def input(self, given, free=(), name=None):
        array = array_of(given)
        shape = Shape(None if axis in free else size for axis, size in enumerate(array.shape))
        x = self.raw("Placeholder", name=name, dtype=array.dtype, shape=shape)
        self.feed[x] = array
        return x

    def at(self, x, index):
        """x[index]"""
        index = self.Pack(index)
        return self.StridedSlice(x, index, self.Add(index, [1]), [1], shrink_axis_mask=1)

    def _inside(self, x):
        """An outer tensor comes in by an Enter or a Switch for each context between."""
        contexts = self.contexts
        for depth in range(self.depths[x.partition(":")[0]], len(contexts)):
            self.contexts, context = contexts[: depth + 1], contexts[depth]
            if "frame" in context:
                x = self.raw("Enter", x, frame_name=context["frame"], is_constant=True)
            else:
                x = self.raw("Switch", x, context["predicate"])[context["side"]]
        self.contexts = contexts
        return x

    def cond(self, predicate, then, otherwise):
        """As `tf.cond`. Each function gives a list."""
        predicate = self.Identity(predicate)
        switch, results = self.raw("Switch", predicate, predicate), []
        for side, build in enumerate((otherwise, then)):
            self.contexts.append({"predicate": predicate, "side": side})
            self.contexts[-1]["pivot"] = self.raw("Identity", switch[side])
            results.append([self._inside(y) for y in build()])
            self.contexts.pop()
        return [self.raw("Merge", *pair) for pair in zip(*results, strict=True)]

    def loop(self, holds, step, *initial):
        """As `tf.while_loop`."""
        initial, frame = [self.Identity(x) for x in initial], f"frame{len(self.nodes)}"
        self.contexts.append(context := {"frame": frame})
        entered = [self.raw("Enter", x, frame_name=frame) for x in initial]
        merges = [self.raw("Merge", x, f"{x}_next") for x in entered]
        context["pivot"] = merges[0]
        pace = self.LoopCond(holds(*merges))
        switches = [self.raw("Switch", merge, pace) for merge in merges]
        values = [self.raw("Identity", switch[1]) for switch in switches]
        context["pivot"] = values[0]
        for x, y in zip(entered, step(*values), strict=True):
            self.NextIteration(y, name=f"{x}_next")
        self.contexts.pop()
        return [self.raw("Exit", switch) for switch in switches]

    def function(self, build, count):
        """An attribute for a function of `count` arguments. `build` is given a net of its own, and gives a list."""
        inner, arguments = Net(), [Tensor(f"arg{n}") for n in range(count)]
        inner.functions, inner.depths = self.functions, dict.fromkeys(arguments, 0)
        results = build(inner, *arguments)
        kinds = {node["name"]: node["op"] for node in inner.nodes}

        def spelt(tensor):
            node, _, port = tensor.partition(":")
            if names := {"TopKV2": ("values", "indices"), "TensorListPopBack": ("output_handle", "tensor")}.get(
                kinds.get(node)
            ):
                return f"{node}:{names[int(port or 0)]}:0"
            return f"{node}:output:{port or 0}" if node in kinds else tensor

        name, outputs = f"f{len(self.functions)}", [f"out{n}" for n in range(len(results))]
        signature = {"input_arg": [{"name": x} for x in arguments], "output_arg": [{"name": y} for y in outputs]}
        nodes = [node | {"input": list(map(spelt, node["input"]))} for node in inner.nodes]
        returned = [{"key": key, "value": spelt(y)} for key, y in zip(outputs, results, strict=True)]
        self.functions.append({"signature": {"name": name, **signature}, "node_def": nodes, "ret": returned})
        return {"func": {"name": name}}

    def message(self):
        library = {"function": self.functions}
        return SCHEMA.new("GraphDef", node=self.nodes, library=library, versions={"producer": self.producer})

    def content(self, text=False):
        return text_format.MessageToString(self.message()).encode() if text else self.message().SerializeToString()

    def load(self, **options):
        return load(self.content(), **options)

    def run(self, *outputs, native=False, feed=None):
        graph = self.load(outputs=list(outputs))
        model = opsmith.compile(graph, backends=[CpuBackend(checked=True) if native else "ref"], threads=1)
        feed = self.feed | {name: array_of(given) for name, given in (feed or {}).items()}
        return list(model.run({name: feed[name] for name in graph.inputs}).values())

    def check(self, expected, tolerance=1e-5, **options):
        """`expected` is by tensor."""
        for actual, wanted in zip(self.run(*expected, **options), expected.values(), strict=True):
            assert_close(actual, array_of(wanted), tolerance)


def load(content, **options):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "model").write_bytes(content)
        return opsmith.load(path, **options)
