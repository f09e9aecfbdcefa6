"""Builds small .armnn files, layer by layer."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import opsmith
from opsmith.formats.armnn import schema
from opsmith.formats.table_writing import Member, packed

_TYPES = {dtype: name for name, dtype in schema.DTYPES.items()}


def steps(dtype, *shape, seed=0, reach=None):
    low, high = (-reach, reach) if reach else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.random.default_rng([seed, *shape]).integers(low, high + 1, shape).astype(dtype)


def info(shape, dtype="float32", scale=0, offset=0, **fields):
    fields = {"shape": shape, "type": _TYPES[np.dtype(dtype).name], "offset": offset, **fields}
    return fields | ({"scale": scale} if np.isscalar(scale) else {"scales": scale})


def held(array, scale=0, offset=0, **fields):
    """A constant in a layer."""
    tag, description = schema.CONSTANT_DATA[array.itemsize]
    bits = array.ravel().view(np.uint8 if array.itemsize == 1 else f"i{array.itemsize}")
    return {
        "info": info(array.shape, array.dtype, scale, offset, **fields),
        "tag": tag,
        "data": Member(description, {"bits": bits}),
    }


def vectors(*rows):
    return [{"values": row} for row in rows]


@dataclass
class Slot:
    source: tuple[int, int]
    info: dict
    seen_as: dict | None = None


class Network:
    """`network.Floor(x, out=shape)` adds a layer. `out` is a shape, an `info` or a list of them; by default, x's."""

    def __init__(self, versions=(1, 0, 0)):
        self.versions, self.layers, self.feed, self.outputs, self._last = versions, [], {}, [], []

    def input(self, array, scale=0, offset=0, id=None, **fields):
        id = len(self.feed) if id is None else id
        self.feed[str(id)] = array
        return self.layer("Input", out=info(array.shape, array.dtype, scale, offset) | fields, id=id)

    def constant(self, array, scale=0, offset=0, **fields):
        value = held(array, scale, offset, is_constant=True, **fields)
        return self.layer("Constant", out=value["info"], value=value)

    def output(self, *slots):
        for slot in slots:
            self.outputs.append(len(self.outputs))
            self.layer("Output", slot, out=[], id=self.outputs[-1])
        return self

    def layer(self, kind, *inputs, out=None, name=None, **fields):
        inputs = [x if isinstance(x, Slot) else self.input(x) for x in inputs]
        outs = [inputs[0].info] if out is None else out if isinstance(out, list) else [out]
        outs = [it if isinstance(it, dict) else inputs[0].info | {"shape": it, "is_constant": False} for it in outs]
        index, description = len(self.layers), schema.description(kind)
        base = {
            "index": index,
            "name": f"{kind.lower()}{index}" if name is None else name,
            "type": schema.KINDS[kind].type,
            "inputs": [
                {"index": n, "source": x.source, "is_overridden": bool(x.seen_as), "info": x.seen_as}
                for n, x in enumerate(inputs)
            ],
            "outputs": [{"index": n, "info": it} for n, it in enumerate(outs)],
        }
        table = {"base": base, **{key: fields.pop(key) for key in list(fields) if f" {key}:" in description}}
        table = {"bound": table | fields} if "Bound" in description else table
        table |= {"settings": fields} if "settings:" in description else {}
        self.layers.append({"tag": schema.KINDS[kind].tag, "layer": Member(description, table)})
        self._last = [Slot((index, n), it) for n, it in enumerate(outs)]
        return self._last[0] if len(outs) == 1 else self._last

    def __getattr__(self, kind):
        return lambda *inputs, **fields: self.layer(kind, *inputs, **fields)

    def content(self):
        """Without `output`, the last layer's results are the outputs."""
        if not self.outputs:
            self.output(*self._last)
        versions = dict(zip(("binding_ids", "weights_layout", "constants_as_inputs"), self.versions, strict=True))
        root = {
            "layers": self.layers,
            "inputs": list(map(int, self.feed)),
            "outputs": self.outputs,
            "versions": versions,
        }
        return bytes(packed(Member(schema.TABLES["Graph"], root), schema.TABLES, schema.ENUMS))


def single(kind, *inputs, versions=(1, 0, 0), **fields):
    """One layer. An input is an array, or an array with its scale and offset."""
    network = Network(versions)
    network.layer(kind, *(network.input(*x) if isinstance(x, tuple) else x for x in inputs), **fields)
    return network


def load(network, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.armnn")
        path.write_bytes(network if isinstance(network, bytes) else network.content())
        return opsmith.load(path, **options)


def run(graph, feed, backend="ref"):
    return list(opsmith.compile(graph, backends=[backend], threads=1).run(feed).values())


def assert_same(actual, expected, most_steps=0):
    """Floats to within their rounding, and integers exactly or to within some steps."""
    assert len(actual) == len(expected)
    for own, wanted in zip(actual, expected, strict=True):
        assert (own.dtype, own.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            tolerance = 2e-5 if wanted.itemsize > 2 else 4e-3
            np.testing.assert_allclose(own, wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_allclose(own.astype(np.int64), wanted.astype(np.int64), rtol=0, atol=most_steps)
