"""A network's layers in one form, old or new, each with its weights."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opsmith import files
from opsmith.formats import limits, lookalikes
from opsmith.formats.caffe import kinds
from opsmith.formats.caffe.schema import OLD_KINDS, SCHEMA, unknown_fields
from opsmith.formats.cuts import listed
from opsmith.formats.messages import Message, member
from opsmith.ir.errors import Error, UnsupportedError, located
from opsmith.ir.graph import Origin
from opsmith.ir.types import FLOAT32, Array, TensorType

_MOST_AXES = 32  # as in Caffe
_RAW_TYPES = {"DOUBLE": "<f8", "FLOAT": "<f4", "FLOAT16": "<f2"}


@dataclass(eq=False)
class Layer:
    name: str
    kind: str
    message: Message
    blobs: Sequence[Message]

    @property
    def origin(self) -> Origin:
        return Origin(self.name, self.kind, tuple(self.message.top))

    @property
    def phase(self) -> str | None:
        """Caffe notes in each layer that it saves whether it was training."""
        has_phase = hasattr(self.message, "phase") and self.message.HasField("phase")
        return member(self.message, "phase") if has_phase else None


class NetFile:
    def __init__(self, path: Path, weights: Path | None) -> None:
        kind = kinds.kind_of(files.head(path))
        if kind not in (kinds.TEXT, kinds.BINARY):
            raise Error(f"expected a model, but got {kind}")
        self.path, self.is_text = path, kind == kinds.TEXT
        self.net = SCHEMA.load("Net", path)
        if self.net.layer and self.net.layers:
            raise Error("it has both `layer` and the old `layers`, and may have only one kind")
        if any(old.HasField("layer") for old in self.net.layers):
            raise UnsupportedError("its layers have Caffe's form of 2013; run Caffe's upgrade_net_proto tools on it")
        if self.is_text and (unknown := unknown_fields(self.net)):
            raise UnsupportedError(f"a network has no field {listed(unknown)}; is it misspelt, or outside its layer?")
        self.layers = _layers(self.net)
        self.doubtful_pools: list[str] = []  # the layers whose size depends on which Caffe saved the file
        beside = path.with_suffix(".caffemodel")
        self.weights = beside if weights is None and self.is_text and beside != path and beside.exists() else weights

    def give_weights(self, layers: Sequence[Layer]) -> None:
        """By name, as Caffe does. Layers of one name and type take them in turn."""
        stored: defaultdict[str, list[Layer]] = defaultdict(list)
        for layer in _weighted(self.weights) if self.weights else ():
            stored[layer.name].append(layer)
        turns: Counter[tuple[str, str]] = Counter()
        for layer in layers:
            if found := [it for it in stored[layer.name] if it.kind == layer.kind] or stored[layer.name]:
                layer.blobs = found[min(turns[layer.name, layer.kind], len(found) - 1)].blobs
                turns[layer.name, layer.kind] += 1
        shared = {name: blob for it in layers for name, blob in zip(_shared_names(it), it.blobs, strict=False) if name}
        for layer in layers:
            if not layer.blobs and shared.keys() >= set(names := _shared_names(layer)):
                layer.blobs = [shared[name] for name in names]

    def lacks_weights(self) -> str:
        """What to tell of a layer that has none."""
        if self.weights:
            return f"{self.weights} has no weights for it; are the two files of one model?"
        others = sorted(path.name for path in self.path.parent.glob("*.caffemodel") if path != self.path)
        hint = f" (the folder has {listed(others, 5)})" if others else ""
        return f"it needs weights; name the .caffemodel with --weights or weights={hint}"


def array(blob: Message) -> Array:
    shape = tuple(blob.shape.dim) if blob.HasField("shape") else (blob.num, blob.channels, blob.height, blob.width)
    if blob.raw_data:
        dtype = _RAW_TYPES.get(member(blob, "raw_data_type"))
        if dtype is None or len(blob.raw_data) % np.dtype(dtype).itemsize:
            raise Error(f"it has {len(blob.raw_data)} bytes of weights of type {member(blob, 'raw_data_type')}")
        numbers = np.frombuffer(blob.raw_data, dtype)
    else:
        numbers = np.array(blob.double_data, np.float64) if blob.double_data else np.array(blob.data, FLOAT32)
    if not any(shape) and numbers.size == 1:
        shape = ()  # a scalar is saved with no shape at all
    if min(shape, default=1) < 1 or len(shape) > _MOST_AXES or math.prod(shape) != numbers.size:
        raise Error(f"it has weights of shape {list(shape[:8])} that hold {numbers.size} numbers")
    limits.plausible(TensorType(FLOAT32, shape))
    with np.errstate(over="ignore", invalid="ignore"):
        return numbers.astype(FLOAT32, copy=False).reshape(shape)


def _layers(net: Message) -> list[Layer]:
    limits.check_nodes(len(net.layer) + len(net.layers))
    old = [Layer(it.name, OLD_KINDS.get(kind := member(it, "type"), kind), it, it.blobs) for it in net.layers]
    return old + [Layer(it.name, it.type, it, it.blobs) for it in net.layer]


def _weighted(path: Path) -> list[Layer]:
    with located(f"its weights, {path}"):
        try:
            if not path.is_file():
                raise Error("it is not a file" if path.exists() else "there is no such file")
            if (kind := kinds.kind_of(head := files.head(path))) not in (kinds.TEXT, kinds.BINARY):
                raise Error(f"expected a .caffemodel, but got {kind or _other(head)}")
            net = SCHEMA.load("Weights", path)
        except OSError as error:
            raise Error(f"it cannot be read: {error.strerror}") from error
        oldest = [Layer(it.layer.name, "", it, it.layer.blobs) for it in net.layers]
        layers = [layer for layer in (*_layers(net), *oldest) if layer.blobs]
        if not layers and kind == kinds.TEXT:
            raise Error(f"expected a .caffemodel, but got {kind}; are the two files the wrong way round?")
    return layers


def _other(head: bytes) -> str:
    is_hdf5 = head.startswith(b"\x89HDF")
    return "an HDF5 file; load it in Caffe, and save it with net.save" if is_hdf5 else lookalikes.of_file(head)


def _shared_names(layer: Layer) -> list[str]:
    return [sharing.name for sharing in getattr(layer.message, "param", ())]
