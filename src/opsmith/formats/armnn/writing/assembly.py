"""Connects layers, and gives them as the tables of a file."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opsmith.formats.armnn import IDENTIFIER, schema
from opsmith.formats.armnn.writing.layers import SAME, sizes
from opsmith.formats.spelling import TargetNode, tensor_names
from opsmith.formats.table_writing import Member, packed
from opsmith.ir.graph import Value
from opsmith.ir.types import INT32, INT64, TensorType

_TYPE_NAMES = {dtype: name for name, dtype in schema.DTYPES.items()}


def assembled(
    targets: Sequence[TargetNode], inputs: Mapping[str, Value], outputs: Mapping[str, Value], *, is_old: bool
) -> memoryview:
    targets, results = _simplified(targets, list(outputs.values()), is_old=is_old)
    file = _File(tensor_names(targets, inputs, {}), is_old=is_old)
    input_ids, output_ids = _binding_ids(inputs), _binding_ids(outputs)
    for (name, x), id in zip(inputs.items(), input_ids, strict=True):
        file.add(TargetNode("Input", [], [x], {"id": id}), name)
    for target in targets:
        file.add(target)
    for place, (name, y, id) in enumerate(zip(outputs, results, output_ids, strict=True)):
        if is_old and place:
            file.add(spare := _with_slots(y, place + 1), f"{name}/Splitter")
            y = spare.outputs[-1]
        file.add(TargetNode("Output", [y], [], {"id": id}), name)
    versions = {"binding_ids": 1, "weights_layout": not is_old, "constants_as_inputs": not is_old}
    root = {"layers": file.layers, "inputs": input_ids, "outputs": output_ids, "versions": versions}
    return packed(Member(schema.TABLES["Graph"], root), schema.TABLES, schema.ENUMS, IDENTIFIER)


def _binding_ids(named: Mapping[str, Value]) -> list[int]:
    """Names that are ids already stay so. Otherwise they count from 0."""
    ids = [int(name) for name in named if name.removeprefix("-").isdecimal() and len(name) < 12]
    is_kept = list(map(str, ids)) == list(named) and all(abs(id) < 2**31 for id in ids)
    return ids if is_kept else list(range(len(named)))


def _with_slots(y: Value, count: int) -> TargetNode:
    """Release 20.08 takes the type of a network's nth output from slot n of its layer, and crashes if there is none.

    So it is the last view of a Splitter, after some that hold one element and that nothing reads.
    """
    shape = _stored_shape(y.type)
    views = [*(Value(y.type.with_shape([1] * len(shape))) for _ in range(count - 1)), Value(y.type)]
    origins = {"count": count, "rank": len(shape), "origins": [{"values": [0] * len(shape)}] * count}
    return TargetNode(
        "Splitter", [y], views, {"views": origins, "sizes": [{"values": _stored_shape(it.type)} for it in views]}
    )


def _simplified(
    targets: Sequence[TargetNode], outputs: Sequence[Value], *, is_old: bool
) -> tuple[list[TargetNode], list[Value]]:
    """Without aliases, reshapes of reshapes, or layers that nothing needs. Also gives what the outputs have become."""
    same: dict[Value, Value] = {}
    makers: dict[Value, TargetNode] = {}

    def spaced(x: Value) -> Value:
        """Release 20.08 folds a Pad into the convolution after it, wrongly. Any layer between them prevents that."""
        y = Value(x.type)
        makers[y] = TargetNode("Activation", [x], [y], {"function": "Linear", "a": 1}, makers[x].origins)
        return y

    for target in targets:
        inputs, y = [same.get(x, x) for x in _inputs(target)], target.outputs[0]
        before = makers[inputs[0]].kind if inputs[0] in makers else None
        if target.kind == before == "Reshape":
            inputs = _inputs(makers[inputs[0]])
        if (before, target.kind) == ("ArgMinMax", "Cast") and y.dtype == INT32:
            target = dataclasses.replace(makers[inputs[0]], outputs=[y])
            inputs = _inputs(target)
        if (before, target.kind) == ("Pad", "Convolution2d") and is_old:
            inputs[0] = spaced(inputs[0])
        if target.kind == SAME or (target.kind == "Reshape" and inputs[0].shape == y.shape):
            same[y] = inputs[0]
            if inputs[0] in makers:  # which is a spelling's own value, and no graph's
                inputs[0].name = inputs[0].name or y.name
        else:
            makers |= dict.fromkeys(target.outputs, dataclasses.replace(target, inputs=inputs))
    results = [same.get(y, y) for y in outputs]
    wanted, live = {*results}, []
    for y, target in reversed(makers.items()):
        if y is target.outputs[0] and wanted.intersection(target.outputs):
            wanted.update(_inputs(target))
            live.append(target)
    return live[::-1], results


class _File:
    def __init__(self, names: Mapping[Value, str], *, is_old: bool) -> None:
        self._names, self._is_old = names, is_old
        self._slots: dict[Value, tuple[int, int]] = {}
        self._constants: dict[tuple[TensorType, bytes], Value] = {}
        self.layers: list[dict[str, Any]] = []

    def add(self, target: TargetNode, name: str | None = None) -> None:
        inputs, kind, fields = _inputs(target), target.kind, dict(target.attributes)
        for x in inputs:
            if x not in self._slots:  # a constant. Each step of an unrolled loop has a copy of its weights.
                first = self._constants.setdefault((x.type, hashlib.sha256(np.asarray(x.data).tobytes()).digest()), x)
                if first is x:
                    self.add(TargetNode("Constant", [], [x], {"value": x}))
                self._slots[x] = self._slots[first]
        index = len(self.layers)
        self._slots |= {y: (index, slot) for slot, y in enumerate(target.outputs)}
        base = {
            "index": index,
            "name": self._names.get(target.outputs[0], "") if name is None else name,
            "type": schema.KINDS[kind].type,
            "inputs": [{"index": n, "source": self._slots[x]} for n, x in enumerate(inputs)],
            "outputs": [{"index": n, "info": self._info(y)} for n, y in enumerate(target.outputs)],
        }
        if kind in ("Input", "Output"):
            table: dict[str, Any] = {"bound": {"base": base, **fields}}
        else:
            held = {key: fields.pop(key) for key, it in target.attributes.items() if isinstance(it, Value)}
            table = {"base": base, **{key: self._constant(it) for key, it in held.items()}}
            if kind == "DepthwiseConvolution2d" and self._is_old:
                table["weight"] = self._old_depthwise(held["weight"], sizes(inputs[0])[-1])
            if kind == "Reshape":
                fields["shape"] = _stored_shape(target.outputs[0].type)
            table["settings"] = fields
        description = schema.description(kind)
        table = {key: it for key, it in table.items() if f"{key}:" in description}
        self.layers.append({"tag": schema.KINDS[kind].tag, "layer": Member(description, table)})

    def _info(self, x: Value) -> dict[str, Any]:
        type, own = x.type, x.type.quantization
        info: dict[str, Any] = {"shape": _stored_shape(type), "type": _TYPE_NAMES[self._stored_dtype(type).name]}
        if not self._is_old:
            info["is_constant"] = x.data is not None
        if own and own.axis is not None:
            return (
                info | {"scales": own.scales, "axis": own.axis} | ({"type": "QSymmS8"} if type.dtype == np.int8 else {})
            )
        if own:
            return info | {"scale": own.scale, "offset": own.zero_point}
        return info | {"scale": float(type.dtype.kind in "iu" and type.dtype.itemsize <= 2)}

    def _stored_dtype(self, type: TensorType) -> np.dtype[Any]:
        return INT32 if self._is_old and type.dtype == INT64 else type.dtype

    def _constant(self, x: Value) -> dict[str, Any]:
        array = np.ascontiguousarray(x.data, self._stored_dtype(x.type)).reshape(-1)
        tag, description = schema.CONSTANT_DATA[array.itemsize]
        bits = array.view(np.uint8 if array.itemsize == 1 else f"i{array.itemsize}")
        return {"info": self._info(x), "tag": tag, "data": Member(description, {"bits": bits})}

    def _old_depthwise(self, weight: Value, channels: int) -> dict[str, Any]:
        """From (1, height, width, channels * multiplier) to (multiplier, channels, height, width)."""
        array = np.asarray(weight.data).reshape(*sizes(weight)[1:3], channels, -1).transpose(3, 2, 0, 1)
        info = self._info(weight) | {"shape": array.shape, "axis": 0}
        return self._constant(Value(TensorType.of(array), data=array)) | {"info": info}


def _inputs(target: TargetNode) -> list[Value]:
    return [x for x in target.inputs if x is not None]


def _stored_shape(type: TensorType) -> tuple[int, ...]:
    """A scalar is a vector of one, since most of Arm NN's layers fail on its own kind of scalar."""
    shape, rest = sizes(type), schema.MOST_AXES - 1
    return (math.prod(shape[:-rest]), *shape[-rest:]) if type.rank > schema.MOST_AXES else shape or (1,)
