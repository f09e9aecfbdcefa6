"""Calls an operator on arrays, at once, with native kernels that are generic in shape."""

import contextlib
import functools
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import opsmith.backends.cpu.backend  # noqa: F401  (its kernels register now, and not in the middle of a call)
from opsmith.backends import catalogue, tuned
from opsmith.backends.cores import usable_cores
from opsmith.backends.interface import Runner
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error, locate
from opsmith.ir.graph import Graph, number_beside
from opsmith.ir.layout import inverse, memory_order
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, Array, DType, TensorType
from opsmith.runtime import placement
from opsmith.runtime.generic import Order, generic_graphs
from opsmith.runtime.interchange import as_array
from opsmith.runtime.signature import Signature

# What is kept in memory. The least recently used goes first, and can come back from the code cache.
_MOST_OPERATORS = 256
_MOST_VARIANTS = 64  # of each
_MOST_SHAPES = 8  # that each is ready for, with an arena

Shapes = tuple[tuple[int, ...], ...]


def call(op: Operator, inputs: Sequence[Any], out: Any) -> Any:
    try:
        arrays = [item if type(item) is np.ndarray else _operand(item, inputs) for item in inputs]
        destinations = [] if out is None else _destinations(out)
        if op.view or not arrays:
            results = _by_reference(op, arrays)
        else:
            kinds = []
            for position, array in enumerate(arrays):
                order = None
                if not (array.flags.c_contiguous and array.dtype.isnative):
                    arrays[position], order = _in_memory_order(array)
                kinds.append((arrays[position].dtype, array.ndim, order))
            results = _compiled(op, op._key, tuple(kinds)).run(arrays, destinations)
        if out is not None:
            _deliver(results, destinations)
            return out
    except (Error, MemoryError) as error:
        raise (error if str(error).startswith(op.kind) else locate(error, op.kind)) from None
    return results[0] if len(results) == 1 else tuple(results)


def _operand(item: Any, inputs: Sequence[Any]) -> Array:
    """Plain Python numbers take the element type of the arrays beside them; lists of floats are float32."""
    if type(item) in (int, float):
        return number_beside(item, [_operand(x, ()).dtype for x in inputs if type(x) not in (int, float)])
    array = as_array(item)
    if array.dtype.kind in "OUS":
        raise Error(f"an operator takes arrays and numbers, not {type(item).__name__}")
    return array.astype(FLOAT32) if isinstance(item, list | tuple) and array.dtype.kind == "f" else array


def _in_memory_order(array: Array) -> tuple[Array, Order]:
    """A transposed array is read where it lies. Only one with gaps or repeats is copied."""
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    order = memory_order(array.strides)
    dense = array.transpose(order)
    return (dense, inverse(order)) if dense.flags.c_contiguous else (np.ascontiguousarray(array), None)


def _by_reference(op: Operator, arrays: list[Array]) -> list[Array]:
    """A view, or an operator with no inputs, has its shape in its attributes: a kernel for each would not pay."""
    types = _output_types(op, tuple([(array.dtype, array.shape) for array in arrays]))
    return [np.array(result, order="C") for result in op.evaluate(arrays, types)]


@functools.lru_cache(_MOST_OPERATORS)
def _output_types(op: Operator, types: tuple[tuple[DType, tuple[int, ...]], ...]) -> tuple[TensorType, ...]:
    return op.output_types([TensorType(*type) for type in types])


def _destinations(out: Any) -> list[Array]:
    items = out if isinstance(out, tuple) else (out,)
    for item in items:
        if not hasattr(item, "__dlpack__"):
            raise Error(f"out= must be an array, or a tuple with one for each output, not {type(item).__name__}")
    return [as_array(item) for item in items]


def _deliver(results: list[Array], destinations: list[Array]) -> None:
    if len(results) != len(destinations):
        raise Error(f"there are {len(results)} outputs, but out= has {len(destinations)}")
    for result, destination in zip(results, destinations, strict=True):
        if (result.dtype, result.shape) != (destination.dtype, destination.shape):
            raise Error(f"out= must be {TensorType.of(result)}, but is {TensorType.of(destination)}")
        if not destination.flags.writeable:
            raise Error("out= is read-only")
    for result, destination in zip(results, destinations, strict=True):
        if result is not destination:
            destination[...] = result


class _Variant:
    """One compiled graph."""

    def __init__(self, graph: Graph, nonzero: set[Dim]) -> None:
        self.nonzero = nonzero  # what the operator's own code took for granted about the free sizes
        self.signature = Signature.of(graph)
        chosen = [catalogue.named("cpu"), catalogue.named("ref")]
        assignments = placement.assign(graph, chosen)
        placement.warn_of_fallbacks(assignments)
        backend = chosen[any(assignment.refusals for assignment in assignments.values())]
        self.program = backend.prepare(graph, usable_cores())
        weakref.finalize(self, self.program.close).atexit = False

    def sizes(self, shapes: Shapes) -> dict[str, int] | None:
        """The free sizes, if this code is right for these shapes."""
        sizes = _fit(self.signature, shapes)
        return sizes if sizes is not None and all(dims.evaluate(dim, sizes) for dim in self.nonzero) else None


class _Session(NamedTuple):
    """A runner that is sized for some shapes."""

    variant: _Variant
    runner: Runner
    outputs: list[tuple[DType, tuple[int, ...]]]


class _Compiled:
    """All the code for one operator on inputs of given element types, ranks and orders."""

    def __init__(self, op: Operator, _key: object, kinds: tuple[tuple[DType, int, Order], ...]) -> None:
        self.op, self.orders = op, [order for _, _, order in kinds]
        self.variants: list[_Variant] = []
        self.idle: OrderedDict[Shapes, _Session] = OrderedDict()  # the least recently used first

    def run(self, arrays: list[Array], destinations: Sequence[Array]) -> list[Array]:
        shapes = tuple([array.shape for array in arrays])
        session = self.idle.pop(shapes, None) or self._session(arrays, shapes)
        try:
            if destinations and _can_write_directly(destinations, session.outputs, arrays):
                return session.runner.run_into(arrays, destinations)
            return session.runner.run(arrays)
        finally:
            self.idle[shapes] = session

    def _session(self, arrays: list[Array], shapes: Shapes) -> _Session:
        variant, sizes = self._variant(arrays, shapes)
        oldest = None
        with contextlib.suppress(KeyError):  # another thread may empty it
            while len(self.idle) >= _MOST_SHAPES:
                oldest = self.idle.popitem(last=False)[1]
        runner = oldest.runner if oldest and oldest.variant is variant else variant.program.runner()
        runner.resize(sizes)
        return _Session(
            variant, runner, [(type.dtype, type.sized(sizes)) for type in variant.signature.outputs.values()]
        )

    def _variant(self, arrays: list[Array], shapes: Shapes) -> tuple[_Variant, dict[str, int]]:
        for variant in self.variants:
            if (sizes := variant.sizes(shapes)) is not None:
                return variant, sizes
        # Wrong inputs are refused here, in terms of their own sizes.
        given = (x.transpose(order) if order else x for x, order in zip(arrays, self.orders, strict=True))
        self.op.output_types([TensorType.of(x) for x in given])
        for graph in generic_graphs(self.op, [TensorType.of(array) for array in arrays], self.orders):
            if (built := _built(graph, shapes)) and (sizes := built.sizes(shapes)) is not None:
                self.variants = [*self.variants[1 - _MOST_VARIANTS :], built]
                return built, sizes
        raise AssertionError("the last graph has these very shapes")


_compiled = functools.lru_cache(_MOST_OPERATORS)(_Compiled)
tuned.on_change.append(_compiled.cache_clear)


def _built(graph: Graph, shapes: Shapes) -> _Variant | None:
    """None if the graph does not fit the shapes, or the operator's code cannot take its free sizes."""
    if _fit(Signature.of(graph), shapes) is None:
        return None
    try:
        with dims.assumptions() as nonzero:
            for node in graph.nodes:
                node.with_inputs(node.inputs)  # so that `infer` is heard too
            return _Variant(graph, nonzero)
    except Error:
        if any(dims.symbols(size) for value in graph.inputs.values() for size in value.shape):
            return None
        raise


def _fit(signature: Signature, shapes: Shapes) -> dict[str, int] | None:
    try:
        return signature.sizes(shapes)
    except Error:
        return None


def _can_write_directly(destinations: Sequence[Array], outputs: list[Any], inputs: list[Array]) -> bool:
    return [(y.dtype, y.shape) for y in destinations] == outputs and all(
        y.flags.c_contiguous
        and y.flags.writeable
        and not any(np.may_share_memory(y, x) for x in (*inputs, *destinations[:n]))
        for n, y in enumerate(destinations)
    )
