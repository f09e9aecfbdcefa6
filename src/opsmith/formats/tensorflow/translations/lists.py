"""TensorFlow 1's TensorArrays and TensorFlow 2's TensorLists.

An array's operators pass on a "flow", which only orders them. Here the flow is the list, and the handle is unused.
"""

from dataclasses import replace

import numpy as np

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import as_scalar, cast, reshaped, scalar
from opsmith.formats.meanings.indexing import filled, forwards, sliced
from opsmith.formats.tensorflow.lists import Blank, Even, Items, Ragged, opened
from opsmith.formats.tensorflow.nodes import Source, translates
from opsmith.formats.tensorflow.translations.reshaping import ensured
from opsmith.ir import conditions
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.ir.graph import Results, Value, constant
from opsmith.ir.types import INT32
from opsmith.ops.concat import Concat
from opsmith.ops.gather import Gather


@translates("TensorArrayV3")
def array(node: Source) -> Results:
    for hint in "clear_after_read", "identical_element_shapes", "tensor_array_name":
        node.attribute(hint, None)
    count, dtype, grows = shapes.size(scalar(node.input(0), "the size")), node.dtype("dtype"), node.flag("dynamic_size")
    return constant(np.int32(0)), _sized(Blank.of(count, dtype, grows), node.shape("element_shape")).bundled()


@translates("TensorArrayWriteV3", takes_lists=True)
def array_write(node: Source) -> Value:
    return _with_item(opened(node.input(3)), node.input(1), node.input(2))


@translates("TensorArrayScatterV3", takes_lists=True)
def array_scatter(node: Source) -> Value:
    return opened(node.input(3)).written(node.input(1), node.input(2)).bundled()


@translates("TensorArrayReadV3", takes_lists=True)
def array_read(node: Source) -> Value:
    return _items(node, 2).item(scalar(node.input(1), "an index"))


@translates("TensorArrayGatherV3", takes_lists=True)
def array_gather(node: Source) -> Value:
    shape = node.shape("element_shape")
    stack = Gather()(_sized(_items(node, 2), shape).stack(), forwards(node.ranked(1, 1)))
    return ensured(stack, None if shape is None else (None, *shape))


@translates("TensorArrayConcatV3", takes_lists=True)
def array_concat(node: Source) -> Results:
    node.attribute("element_shape_except0", None)
    return _items(node, 1).joined()


@translates("TensorArraySizeV3", "TensorListLength", takes_lists=True)
def length(node: Source) -> Value:
    return cast(as_scalar(_items(node, int(node.kind == "TensorArraySizeV3")).count), INT32)


@translates("TensorListReserve", "EmptyTensorList")
def reserve(node: Source) -> Value:
    count = 0 if node.kind == "EmptyTensorList" else shapes.size(scalar(node.input(1), "the size"))
    return _sized(Blank.of(count, node.dtype("element_dtype"), False), _item_shape(node, 0)).bundled()


@translates("TensorListFromTensor")
def from_tensor(node: Source) -> Value:
    node.attribute("element_dtype", None)
    if node.input(0).rank == 0:
        raise Error("a scalar cannot become a list")
    return Even((node.input(0),), False).bundled()


@translates("TensorListSetItem", takes_lists=True)
def set_item(node: Source) -> Value:
    items = replace(_items(node, 0), grows=node.flag("resize_if_index_out_of_bounds"))
    return _with_item(items, node.input(1), node.input(2))


@translates("TensorListScatterIntoExistingList", takes_lists=True)
def scatter(node: Source) -> Value:
    return replace(_items(node, 0), grows=True).written(node.input(2), node.input(1)).bundled()


@translates("TensorListGetItem", takes_lists=True)
def get_item(node: Source) -> Value:
    return _sized(_items(node, 0), _item_shape(node, 2)).item(scalar(node.input(1), "an index"))


@translates("TensorListGather", takes_lists=True)
def gather(node: Source) -> Value:
    return Gather()(_sized(_items(node, 0), _item_shape(node, 2)).stack(), forwards(node.ranked(1, 1)))


@translates("TensorListStack", takes_lists=True)
def stack(node: Source) -> Value:
    y, count = _sized(_items(node, 0), _item_shape(node, 1)).stack(), node.setting("num_elements", int, -1)
    return y if count < 0 else reshaped(y, (count, *y.shape[1:]))


@translates("TensorListConcat", "TensorListConcatV2", takes_lists=True)
def concat(node: Source) -> Results:
    node.attribute("element_shape", None)
    return _items(node, 0).joined()


@translates("TensorListPushBack", takes_lists=True)
def push_back(node: Source) -> Value:
    items, item = _items(node, 0), _tensor(node.input(1))
    if isinstance(items, Even) and items.stack().shape[1:] == item.shape:
        return Even((Concat(axis=0)(items.stack(), item[None]),), items.grows).bundled()
    items = replace(items, grows=True)
    return _with_item(items, as_scalar(items.count), item)


@translates("TensorListPopBack", takes_lists=True)
def pop_back(node: Source) -> Results:
    if isinstance(items := _items(node, 0), Ragged):
        raise UnsupportedError("a list whose items differ in shape")
    conditions.require_at_least((whole := items.stack()).shape[0], 1, "the list is empty")
    return Even((sliced(whole, 0, 0, -1),), items.grows).bundled(), whole[-1]


def _items(node: Source, position: int) -> Items:
    node.attribute("element_dtype" if node.kind.startswith("TensorList") else "dtype", None)
    return opened(node.input(position))


def _tensor(item: Value) -> Value:
    if item.dtype == object:
        raise UnsupportedError("a list of lists")
    return item


def _with_item(items: Items, index: Value, item: Value) -> Value:
    return items.written(scalar(index, "an index")[None], _tensor(item)[None]).bundled()


def _item_shape(node: Source, position: int) -> tuple[Dim | None, ...] | None:
    """A scalar stands for any rank, and -1 for any size."""
    given = node.ranked(position, 0, 1)
    sizes = shapes.entries(given, "a shape") if given.rank else None
    return None if sizes is None else tuple(None if isinstance(size, Value) or size == -1 else size for size in sizes)


def _sized(items: Items, shape: tuple[Dim | None, ...] | None) -> Items:
    """An item that is never written is zeros, if its shape is known."""
    if not isinstance(items, Blank) or shape is None or None in shape:
        return items
    sizes = (size for size in shape if size is not None)
    return Even((filled((items.count, *sizes), 0, items.parts[0].dtype),), items.grows)
