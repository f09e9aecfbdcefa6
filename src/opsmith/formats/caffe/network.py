"""The layers that inference needs, wired by tensors that are written once.

In Caffe a layer may overwrite a blob. The blob's name then means its last content, and each earlier one is called
`BLOB@LAYER`, after the layer that wrote it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from opsmith.formats.caffe.file import Layer, NetFile
from opsmith.formats.cuts import GivenShape
from opsmith.formats.messages import Message, member
from opsmith.formats.ordering import FileNode, WiringError
from opsmith.ir.errors import Error
from opsmith.ir.names import Names

Node: TypeAlias = FileNode[Layer]

_JUDGES = re.compile(r".*Loss|Accuracy|DetectionEvaluate")
_SINKS = {"Silence", "HDF5Output"}
_KEEP_SHAPE = {"BatchNorm", "Bias", "Dropout", "MVN", "Power", "Scale", "Split"}


class Network:
    def __init__(self, file: NetFile) -> None:
        self.inputs: dict[str, str] = {}  # the tensor of each blob that is fed
        self.shapes: dict[str, GivenShape | None] = {}
        self.producers: dict[str, Node] = {}
        self._readers: defaultdict[str, list[Node]] = defaultdict(list)
        self._crops: dict[str, int | None] = {}

        layers = _for_inference(file)
        file.give_weights(layers)
        written = [*file.net.input, *(top for layer in layers for top in layer.message.top)]
        self._writes_left, self._names = Counter(written), Names(written)
        self._current: dict[str, str] = {}

        self._feed(file.net.input, _net_shapes(file.net), "input")
        self._judged: list[tuple[str, ...]] = []
        self._verdicts: set[str] = set()
        self._silenced: set[str] = set()
        for layer in layers:
            self._add(layer)
        self.outputs = self._ends()
        for name, tensor in self.inputs.items():
            if self.shapes[name] is None:
                self.shapes[name] = self._shape_from_weights(tensor, self._crops.get(name))

    def _add(self, layer: Layer) -> None:
        tops = layer.message.top
        if _is_source(layer):
            self._feed(tops, _layer_shapes(layer), layer.name)
            self._crops |= dict.fromkeys(tops, layer.message.transform_param.crop_size or None)
            return
        # A blob that nothing has written yet is an error only if it is needed, since the caller may feed it.
        bottoms = tuple(self._current.get(name, name) for name in layer.message.bottom)
        if _is_judge(layer):
            self._judged.append(bottoms)
            self._verdicts.update(tops)
        elif not self._verdicts.isdisjoint(bottoms):  # such as a sum of losses
            self._verdicts.update(tops)
        elif layer.kind in _SINKS:
            self._silenced.update(bottoms)
        elif _is_inserted_split(layer):
            self._current |= dict.fromkeys(tops, bottoms[0])
        else:
            if not all((*bottoms, *tops)):
                raise WiringError(f"{layer.origin} has a blob with no name")
            node = FileNode(layer.origin, bottoms, tuple(self._written(name, layer.name) for name in tops), layer)
            self.producers |= dict.fromkeys(node.outputs, node)
            for tensor in bottoms:
                self._readers[tensor].append(node)

    def _written(self, blob: str, writer: str) -> str:
        self._writes_left[blob] -= 1
        self._current[blob] = self._names.unique(f"{blob}@{writer}") if self._writes_left[blob] else blob
        return self._current[blob]

    def _feed(self, blobs: Sequence[str], shapes: Sequence[Sequence[int]], writer: str) -> None:
        if len(shapes) not in (0, 1, len(blobs)):
            raise Error(f"{writer!r} has {len(blobs)} inputs, but {len(shapes)} shapes")
        for number, blob in enumerate(blobs):
            if blob in self.inputs or not blob:
                raise WiringError(f"the input {blob!r} is declared twice" if blob else "an input has no name")
            self.inputs[blob] = self._written(blob, writer)
            self.shapes[blob] = [n if n > 0 else None for n in shapes[number % len(shapes)]] if shapes else None

    def _ends(self) -> list[str]:
        """What no layer reads, once the losses are gone. The labels that those read are no results."""
        ends = [name for name in self.producers if not self._readers[name] and name not in self._silenced]
        if not self._judged:
            return ends
        learned: set[str] = set()
        for name, node in self.producers.items():
            if node.content.blobs or not learned.isdisjoint(node.inputs):
                learned.add(name)
        labels = {name for bottoms in self._judged for name in bottoms[1:]}
        return [name for name in ends if name in learned] or [name for name in ends if name not in labels]

    def _shape_from_weights(self, tensor: str, crop: int | None) -> GivenShape | None:
        """A data layer takes its shape from the data, but the first convolution tells the rank and the channels."""
        waiting, seen = [tensor], set()
        while waiting:
            for node in self._readers[waiting.pop()]:
                layer = node.content
                if layer.kind == "Convolution" and layer.blobs:
                    weight = layer.blobs[0]
                    _, inputs, *window = weight.shape.dim if len(weight.shape.dim) > 2 else (0, weight.channels, 0, 0)
                    channels = inputs * (layer.message.convolution_param.group or 1)
                    return [None, channels if channels > 0 else None, *[crop] * len(window)]
                if layer.kind in _KEEP_SHAPE and node not in seen:
                    seen.add(node)
                    waiting += node.outputs
        return None


def _is_source(layer: Layer) -> bool:
    """Whether it stands for an input. Data layers, those in Python too, read what is not in the model."""
    return not layer.message.bottom and (layer.kind in ("Input", "Python") or layer.kind.endswith("Data"))


def _is_judge(layer: Layer) -> bool:
    """A loss or a measure of accuracy. Only its weight tells that a layer in Python is a loss."""
    return bool(_JUDGES.fullmatch(layer.kind)) or (layer.kind == "Python" and any(layer.message.loss_weight))


def _is_inserted_split(layer: Layer) -> bool:
    """Caffe puts one wherever a blob has several readers, and saves it with the weights."""
    is_named_so = layer.name.endswith("_split") and all(top.startswith(layer.name) for top in layer.message.top)
    return layer.kind == "Split" and is_named_so and len(layer.message.bottom) == 1


def _for_inference(file: NetFile) -> list[Layer]:
    def included(phase: str) -> list[Layer]:
        return [layer for layer in file.layers if _is_included(layer.message, phase, file.net.state)]

    # What Caffe saves has the layers of one phase only. If that was training, they are all that there is.
    if not file.is_text and (all(it.phase for it in file.layers) or len(included("TRAIN")) == len(file.layers)):
        return file.layers
    layers = included("TEST")
    is_fed = file.net.input or any(map(_is_source, layers))
    return layers if is_fed else [it for it in included("TRAIN") if _is_source(it)] + layers


def _is_included(layer: Message, phase: str, state: Message) -> bool:
    def is_met(rule: Message) -> bool:
        return (
            (not rule.HasField("phase") or member(rule, "phase") == phase)
            and (not rule.HasField("min_level") or state.level >= rule.min_level)
            and (not rule.HasField("max_level") or state.level <= rule.max_level)
            and set(rule.stage) <= set(state.stage)
            and set(rule.not_stage).isdisjoint(state.stage)
        )

    return any(map(is_met, layer.include)) if layer.include else not any(map(is_met, layer.exclude))


def _net_shapes(net: Message) -> list[Sequence[int]]:
    if net.input_dim and (net.input_shape or len(net.input_dim) != 4 * len(net.input)):
        raise Error(f"each of {len(net.input)} inputs needs one input_shape or four input_dim, not both or fewer")
    old = [net.input_dim[start : start + 4] for start in range(0, len(net.input_dim), 4)]
    return old or [shape.dim for shape in net.input_shape]


def _layer_shapes(layer: Layer) -> list[Sequence[int]]:
    if layer.kind == "Input":
        return [shape.dim for shape in layer.message.input_param.shape]
    if layer.kind == "DummyData":
        it = layer.message.dummy_data_param
        return [shape.dim for shape in it.shape] or list(zip(it.num, it.channels, it.height, it.width, strict=False))
    if layer.kind == "MemoryData":
        it = layer.message.memory_data_param
        shapes = [(it.batch_size, it.channels, it.height, it.width), (it.batch_size,)]
        return [*shapes[: len(layer.message.top)]]
    return []
