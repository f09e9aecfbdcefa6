"""Sequences and optionals. Where their members are known when the model is read, only plain tensors remain."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import reshaped
from opsmith.formats.onnx import containers, names
from opsmith.formats.onnx.containers import (
    HasValue,
    JoinList,
    ListErase,
    ListInsert,
    ListItem,
    ListLength,
    MakeList,
    MakeOptional,
    SplitToList,
    TakeValue,
)
from opsmith.formats.onnx.inputs import declared_container
from opsmith.ir.containers import ContainerType
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Value, constant
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import BOOL, INT64, DType, normalize_axis
from opsmith.ops.concat import Concat
from opsmith.ops.views import Slice

_MOST_KNOWN = 4096  # members


@translates("onnx", "SequenceEmpty")
def sequence_empty(node: SourceNode) -> Value:
    return _list([], names.dtype(node.attribute("dtype", 1)))


@translates("onnx", "SequenceConstruct")
def sequence_construct(node: SourceNode) -> Value:
    return _list(node.all_inputs(), node.input(0).dtype)


@translates("onnx", "SequenceLength")
def sequence_length(node: SourceNode) -> Value:
    _list_type(node)
    members = _members(node.input(0))
    return ListLength.tensor(INT64, (), node.input(0)) if members is None else constant(np.int64(len(members)))


@translates("onnx", "SequenceAt")
def sequence_at(node: SourceNode) -> Value:
    type, members, at = _list_type(node), _members(node.input(0)), _position(node.input(1))
    if members is not None and at.data is not None:
        return members[containers.place(at.data.item(), len(members))]
    return ListItem.tensor(type.element, _sizes(type), node.input(0), at)


@translates("onnx", "SequenceInsert")
def sequence_insert(node: SourceNode) -> Value:
    type, members, item = _list_type(node), _members(node.input(0)), node.input(1)
    at = [_position(value) for value in node.all_inputs()[2:]]
    if members is not None and len(members) < _MOST_KNOWN and all(value.data is not None for value in at):
        return _list(containers.inserted(members, item, shapes.integers(at[0], "")[0] if at else None), type.element)
    return ListInsert(result=type.joined(_holding(item)))(node.input(0), item, *at)


@translates("onnx", "SequenceErase")
def sequence_erase(node: SourceNode) -> Value:
    type, members, given = _list_type(node), _members(node.input(0)), node.optional(1)
    at = constant(np.int64(-1)) if given is None else _position(given)
    if members is not None and at.data is not None:
        return _list(containers.erased(members, at.data.item()), type.element)
    return ListErase(result=type)(node.input(0), at)


@translates("onnx", "ConcatFromSequence")
def concat_from_sequence(node: SourceNode) -> Value:
    type, members, is_new = _list_type(node), _members(node.input(0)), bool(node.attribute("new_axis", 0))
    sizes = _sizes(type)
    axis = normalize_axis(node.attribute("axis"), len(sizes) + is_new)
    if members:
        return Concat(axis=axis)(*(reshaped(x, (*x.shape[:axis], *[1] * is_new, *x.shape[axis:])) for x in members))
    shape = (*sizes[:axis], None, *sizes[axis + (not is_new) :])
    return JoinList.tensor(type.element, shape, node.input(0), axis=axis, new_axis=is_new)


@translates("onnx", "SplitToSequence")
def split_to_sequence(node: SourceNode) -> Value:
    x, given = node.input(0), node.optional(1)
    axis, keepdims = x.type.axis(node.attribute("axis", 0)), bool(node.attribute("keepdims", 1)) or given is not None
    lengths, size = constant(np.int64(1)) if given is None else given, x.shape[axis]
    if lengths.dtype.kind != "i" or lengths.rank > 1:
        raise Error(f"split must be one integer or a vector of them, not {lengths.type}")
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if (
        lengths.data is not None
        and isinstance(size, int)
        and size // max(int(lengths.data.max(initial=1)), 1) < _MOST_KNOWN
    ):
        bounds = itertools.pairwise(containers.edges(lengths.data, size))
    elif lengths.rank and isinstance(lengths.shape[0], int):
        edges: list[Dim] = list(itertools.accumulate(shapes.sizes(lengths, "split"), initial=0))
        x, bounds = reshaped(x, (*before, edges[-1], *after)), itertools.pairwise(edges)  # type: ignore[arg-type]
    else:
        type = ContainerType(x.dtype, (*before, *[1 if given is None else None] * keepdims, *after))
        return SplitToList(result=type, axis=axis, keepdims=keepdims)(x, lengths)
    parts = [Slice(axis=axis, start=start, stop=stop)(x) for start, stop in bounds]
    return _list([part if keepdims else reshaped(part, (*before, *after)) for part in parts], x.dtype)


@translates("onnx", "Optional")
def optional(node: SourceNode) -> Value:
    value, declared = node.optional(0), node.attribute("type", None)
    if value is not None:
        type = value.type if isinstance(value.type, ContainerType) else _holding(value).changed(is_list=False)
        return MakeOptional(result=type.changed(is_optional=True))(value)
    if declared is None:
        raise Error("it needs an input or a type")
    return MakeOptional(result=declared_container(declared, is_optional=True).changed(is_empty=True))()


@translates("onnx", "OptionalHasElement")
def optional_has_element(node: SourceNode) -> Value:
    value = node.optional(0)
    if value is None or not (isinstance(value.type, ContainerType) and value.type.is_optional):
        return constant(np.bool_(value is not None))
    if value.node and isinstance(value.node.op, MakeOptional):
        return constant(np.bool_(len(value.node.inputs)))
    return HasValue.tensor(BOOL, (), value)


@translates("onnx", "OptionalGetElement")
def optional_get_element(node: SourceNode) -> Value:
    value = node.input(0)
    if not (isinstance(type := value.type, ContainerType) and type.is_optional):
        return value
    if value.node and isinstance(value.node.op, MakeOptional) and value.node.inputs:
        return value.node.inputs[0]
    if type.is_list:
        return TakeValue(result=type.changed(is_optional=False))(value)
    return TakeValue.tensor(type.element, _sizes(type), value)


def _holding(item: Value) -> ContainerType:
    if isinstance(item.type, ContainerType):
        raise UnsupportedError("a sequence of sequences or optionals")
    return ContainerType(item.dtype, item.shape)


def _list(members: Sequence[Value], dtype: DType) -> Value:
    type = functools.reduce(ContainerType.joined, map(_holding, members), ContainerType(dtype, None, is_empty=True))
    return MakeList(result=type)(*members)


def _members(items: Value) -> Sequence[Value] | None:
    return items.node.inputs if items.node and isinstance(items.node.op, MakeList) else None


def _list_type(node: SourceNode) -> ContainerType:
    if not isinstance(type := node.input(0).type, ContainerType) or not type.is_list or type.is_optional:
        raise Error(f"input 0 must be a sequence, not {type}")
    return type


def _sizes(type: ContainerType) -> tuple[Dim | None, ...]:
    if type.sizes is None:
        raise UnsupportedError("tensors whose rank is not known, or not the same for all")
    return type.sizes


def _position(value: Value) -> Value:
    if value.dtype.kind != "i" or value.type.size != 1:
        raise Error(f"a position must be one integer, not {value.type}")
    return value
