"""A graph does not list its inputs and outputs, nor give its tensors types. This works out what it can."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from opsmith.formats.tensorflow.file import RESULTS, Node, Producers, constant_of, split
from opsmith.formats.tensorflow.flow import role
from opsmith.formats.tensorflow.tensors import PartialShape, partial_shape

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")

_FIRST_WITH_SCALARS = 22  # before this version of the format, a placeholder with no axes was one of unknown rank


def _each(table: dict[str, object]) -> dict[str, object]:
    return {kind: value for kinds, value in table.items() for kind in kinds.split()}


_NO_RESULT = (
    *("Const", "NoOp", "Assert", "Switch", "LoopCond", *PLACEHOLDERS),
    *("TensorArrayV3", "TensorArrayWriteV3", "TensorArrayScatterV3", "TensorListReserve", "TensorListFromTensor"),
    *("Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints", "Assign", "AssignVariableOp"),
)
_DTYPES = _each(
    {
        "Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot All Any": "bool",
        "IsNan IsInf IsFinite LoopCond": "bool",
        "Where": "int64",
        "Rank NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 TensorArraySizeV3": "int32",
        "TopK:1 TopKV2:1 DecodeWav:1 NonMaxSuppressionV4:1 NonMaxSuppressionV5 NonMaxSuppressionV5:2": "int32",
        "ResizeBilinear ResizeBicubic ResizeArea CropAndResize": "float32",
        "DecodeJpeg DecodeGif DecodeBmp DecodeAndCropJpeg": "uint8",
    }
)
# Where the attribute with the result's type may be left out, or is not the only one.
_TYPE_ATTRIBUTES = _each(
    {
        "Shape ShapeN Size": ("out_type", "int32"),
        "ArgMax ArgMin": ("output_type", "int64"),
        "Range": ("Tidx", "int32"),
        "Unique:1 ListDiff:1": ("out_idx", "int32"),
        "DecodePng DecodeImage": ("dtype", "uint8"),
        "Dequantize": ("dtype", "float32"),
        "Bitcast": ("type", "float32"),
    }
)
_RANKS = _each(
    {
        "Conv2D DepthwiseConv2dNative MaxPool MaxPoolV2 AvgPool FusedBatchNorm FusedBatchNormV2 LRN CropAndResize": 4,
        "ResizeBicubic ResizeBilinear ResizeNearestNeighbor ExtractImagePatches": 4,
        "DepthToSpace SpaceToDepth SpaceToBatch": 4,
        "Conv3D MaxPool3D AvgPool3D": 5,
        "MatMul": 2,
        "LoopCond": 0,
    }
)
_KEEP_SHAPE = (
    *("Identity", "StopGradient", "CheckNumerics", "Enter", "Switch", "Cast", "BiasAdd", "FusedBatchNormV3"),
    *("Neg", "Abs", "Square", "Sqrt", "Rsqrt", "Exp", "Log", "Floor", "Softmax"),
    *("Relu", "Relu6", "LeakyRelu", "Elu", "Sigmoid", "Tanh", "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars"),
)
_KEEP_RANK = ("SpaceToBatchND", "ReverseV2", "Slice", "Tile", "ConcatV2")
_BROADCAST = ("Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "Maximum", "Minimum", "Pow")


class Ends:
    def __init__(self, producers: Producers, version: int) -> None:
        self._producers, self._version = producers, version
        self._nodes = list(dict.fromkeys(producers.values()))
        self._readers = defaultdict[str, list[Node]](list)
        for node in self._nodes:
            for name in dict.fromkeys(node.inputs):
                self._readers[name].append(node)
        self.placeholders = [node.origin.name for node in self._nodes if node.content.kind in PLACEHOLDERS]

    def outputs(self) -> list[str]:
        """The results that nothing reads, apart from leftovers of building the graph."""
        read = {split(name)[0] for node in self._nodes for name in (*node.inputs, *node.content.after)}
        # A loop gives all its variables, whether they are wanted or not.
        used = {self._loop(node) for node in self._nodes if node.origin.name in read} - {None}
        ends = (node for node in self._nodes if node.origin.name not in read and self._loop(node) not in used)
        return [name for node in ends if not self._is_leftover(node) for name in _results(node)]

    def dtype(self, tensor: str) -> object:
        """The name of a tensor's element type, as the attributes of its node tell."""
        operation, port = self._producers[tensor].content, split(tensor)[1]
        key = f"{operation.kind}:{port}" if port else operation.kind
        if isinstance(stated := _TYPE_ATTRIBUTES.get(key, _TYPE_ATTRIBUTES.get(operation.kind)), tuple):
            return operation.attribute(*stated)
        names = "dtype", "DstT", "output_types", "component_types", "Tout", "out_type", "Tparams", "element_dtype", "T"
        types = (it for it in map(operation.attribute, names) if isinstance(it, str | tuple) and it)
        found = _DTYPES.get(key) or next(types, "float32")
        return found[min(port, len(found) - 1)] if isinstance(found, tuple) else found

    def declared_shape(self, tensor: str) -> PartialShape:
        operation = self._producers[tensor].content
        shape = partial_shape(operation.attribute("shape")) if operation.kind.startswith("Placeholder") else None
        return None if shape == () and self._version < _FIRST_WITH_SCALARS else shape

    def deduced_shape(self, tensor: str) -> PartialShape:
        """From the first use that takes only one rank. One that the file may mean as a scalar is else a scalar."""
        # With each tensor: the highest rank that broadcasting may have raised it to, if its sizes may have changed.
        stack: list[tuple[str, int | None]] = [(tensor, None)]
        seen = {tensor}
        while stack:
            name, raised = stack.pop()
            for node in self._readers[name]:
                if (shape := self._demand(node, name)) is not None and (not raised or len(shape) > raised):
                    return shape if raised is None else (None,) * len(shape)
                for after, rank in self._passes(node, name, raised):
                    if after not in seen:
                        seen.add(after)
                        stack.append((after, rank))
        return () if self._producers[tensor].content.attribute("shape") == () else None

    def _demand(self, node: Node, name: str) -> PartialShape:
        kind, other = node.content.kind, self._constant(node, 1)
        if role(node) == "Switch" and node.inputs[1:] == (name,):
            return ()
        if node.inputs[0] != name:
            return None
        if kind in ("Transpose", "Pad", "PadV2", "MirrorPad") and other is not None and other.ndim:
            return (None,) * min(len(other), 65)
        if not isinstance(rank := _RANKS.get(kind), int):
            return None
        shape: list[int | None] = [None] * rank
        if "Conv" in kind and other is not None and other.ndim == rank:
            shape[1 if str(node.content.attribute("data_format")).startswith("NC") else -1] = other.shape[-2]
        return tuple(shape)

    def _passes(self, node: Node, name: str, raised: int | None) -> Iterator[tuple[str, int | None]]:
        """The outputs that have the rank of this input."""
        kind, tensors = node.content.kind, node.origin.tensors
        if node.inputs[0] == name and (kind in _KEEP_SHAPE or kind in _KEEP_RANK):
            rank = raised if kind in _KEEP_SHAPE else raised or 0
            yield from ((tensor, rank) for tensor in (tensors if kind == "Switch" else tensors[:1]))
        elif kind in _BROADCAST and (other := self._constant(node, int(node.inputs[0] == name))) is not None:
            yield tensors[0], max(raised or 0, other.ndim) if other.ndim else raised

    def _constant(self, node: Node, position: int) -> np.ndarray | None:
        array = constant_of(node.inputs[position], self._producers) if position < len(node.inputs) else None
        return array if isinstance(array, np.ndarray) else None

    def _maker(self, node: Node | None, position: int) -> Node | None:
        return self._producers.get(node.inputs[position]) if node and position < len(node.inputs) else None

    def _loop(self, node: Node) -> Node | None:
        """The LoopCond or While of the loop whose result this node is."""
        source = self._maker(node, 0)
        if source and role(source).endswith("While") and node.origin.name.startswith(f"{source.origin.name}/Identity"):
            return source
        return self._maker(source, 1) if role(node) == "Exit" else None

    def _is_leftover(self, node: Node) -> bool:
        if role(node) != "Identity" or not (source := self._maker(node, 0)):
            return role(node) in _NO_RESULT
        return role(source) == "Switch" or node.origin.name.endswith(("/read", "/pred_id"))


def _results(node: Node) -> list[str]:
    kind, name, count = node.content.kind, node.origin.name, 1
    if kind.startswith(("TopK", "Unique", "ListDiff", "NonMaxSuppression", "CombinedNonMaxSuppression")):
        count = len(RESULTS.get(kind, [name]))
    elif kind in ("Split", "SplitV", "Unpack"):
        count = node.content.attribute("num" if kind == "Unpack" else "num_split")
    elif isinstance(types := node.content.attribute("Tout", node.content.attribute("T")), tuple):
        count = len(types)
    count = count if isinstance(count, int) and count <= 4096 else 1
    return [name, *(f"{name}:{port}" for port in range(1, count))]
