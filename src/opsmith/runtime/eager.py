"""Calls an operator on arrays, at once, with native kernels that are generic in shape."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith import backends
from opsmith.backends.interface import Runner
from opsmith.ir.errors import Error, locate
from opsmith.ir.graph import Graph, number_beside
from opsmith.ir.layout import inverse
from opsmith.ir.operator import Operator
from opsmith.ir.types import FLOAT32, Array, TensorType
from opsmith.runtime import placement
from opsmith.runtime.cores import usable_cores
from opsmith.runtime.generic import Order, generic_graphs
from opsmith.runtime.interchange import as_array
from opsmith.runtime.signature import Signature

_MOST_KEPT = 1024  # operators with their code; beyond that, the least recently used go back to the code cache


def call(op: Operator, inputs: Sequence[Any], out: Any) -> Any:
    arrays = [item if type(item) is np.ndarray else _operand(item, inputs) for item in inputs]
    try:
        destinations = [] if out is None else _destinations(out)
        if op.view:
            results = _copied_view(op, arrays)
        else:
            kinds = []
            for position, array in enumerate(arrays):
                order = None
                if not (array.flags.c_contiguous and array.dtype.isnative):
                    arrays[position], order = _in_memory_order(array)
                kinds.append((arrays[position].dtype, array.ndim, order))
            results = _compiled(op, tuple(kinds)).run(arrays, destinations)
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
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    dense = array.transpose(order)
    return (dense, inverse(order)) if dense.flags.c_contiguous else (np.ascontiguousarray(array), None)


def _copied_view(op: Operator, arrays: list[Array]) -> list[Array]:
    """A view computes nothing, so it needs no kernel for each new shape in its attributes."""
    types = op.output_types([TensorType.of(array) for array in arrays])
    return [np.array(view, order="C") for view in op.evaluate(arrays, types)]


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

    def __init__(self, graph: Graph) -> None:
        self.signature = Signature(graph)
        chosen = [backends.named("cpu"), backends.named("ref")]
        assignments = placement.assign(graph, chosen)
        placement.warn_of_fallbacks(assignments)
        backend = chosen[any(assignment.refusals for assignment in assignments.values())]
        self.program = backend.prepare(graph, usable_cores())
        self.outputs = [value.type for value in graph.outputs.values()]


class _Session:
    """A runner, and the shapes that it is sized for."""

    def __init__(self, variant: _Variant) -> None:
        self.variant = variant
        self.runner: Runner = variant.program.runner()
        self.shapes: list[tuple[int, ...]] | None = None
        self.outputs: list[tuple[Any, tuple[int, ...]]] = []


class _Compiled:
    """All the code for one operator on inputs of given element types, ranks and orders."""

    def __init__(self, op: Operator, kinds: tuple[tuple[Any, int, Order], ...]) -> None:
        self.op, self.orders = op, [order for _, _, order in kinds]
        self.variants: list[_Variant] = []
        self.idle: list[_Session] = []

    def run(self, arrays: list[Array], destinations: Sequence[Array]) -> list[Array]:
        shapes = [array.shape for array in arrays]
        try:
            session = self.idle.pop()
        except IndexError:
            session = None
        if session is None or session.shapes != shapes:
            session = self._sized(session, arrays, shapes)
        try:
            if destinations and _can_write_directly(destinations, session.outputs, arrays):
                return session.runner.run_into(arrays, destinations)
            return session.runner.run(arrays)
        finally:
            self.idle.append(session)

    def _sized(self, session: _Session | None, arrays: list[Array], shapes: list[tuple[int, ...]]) -> _Session:
        variant, sizes = self._variant(arrays, shapes)
        if session is None or session.variant is not variant:
            session = _Session(variant)
        session.runner.resize(sizes)
        session.shapes, session.outputs = shapes, [(type.dtype, type.sized(sizes)) for type in variant.outputs]
        return session

    def _variant(self, arrays: list[Array], shapes: list[tuple[int, ...]]) -> tuple[_Variant, dict[str, int]]:
        for variant in self.variants:
            if (sizes := _fit(variant.signature, shapes)) is not None:
                return variant, sizes
        types = [TensorType.of(array) for array in arrays]
        # Wrong inputs are refused here, in terms of their own sizes.
        given = [
            TensorType.of(x.transpose(order) if order else x) for x, order in zip(arrays, self.orders, strict=True)
        ]
        self.op.output_types(given)
        for graph in generic_graphs(self.op, types, self.orders):
            if (sizes := _fit(Signature(graph), shapes)) is not None:
                self.variants = [*self.variants[-63:], _Variant(graph)]
                return self.variants[-1], sizes
        raise AssertionError("the last graph has these very shapes")


_compiled = functools.lru_cache(_MOST_KEPT)(_Compiled)


def _fit(signature: Signature, shapes: list[tuple[int, ...]]) -> dict[str, int] | None:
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
