"""Operators that run graphs of their own.

A subgraph shares the dimensions of the graph around it, and gets whatever else it reads as inputs. Decisions are
dimensions too, zero for false: most come from `measures.measured`, and those that follow from sizes cost nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, Self

import numpy as np

from opsmith.ir import conditions, deadlines, dims
from opsmith.ir.dims import Dim, Expr, Shape
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph
from opsmith.ir.layout import Layout
from opsmith.ir.operator import Operator
from opsmith.ir.types import BOOL, STORABLE, Array, TensorType

UNEVEN = "what it stacks must have the same shape in every iteration"


class Interpreter(Protocol):
    """What `ref` lends to the `reference` of these operators."""

    sizes: dims.Memo

    def call(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]: ...


class Require(Operator, register=False):
    """Its input. The model stops with the complaint unless `truth` is 1."""

    truth: Dim
    complaint: str

    dtypes = (*STORABLE, "object")
    quantizes = "keep"

    def infer(self, x: TensorType) -> TensorType:
        conditions.require_true(self.truth, self.complaint)
        return x

    def reference(self, x: Array) -> Array:
        return x

    def view(self, x: Layout) -> Layout:
        return x

    def permuted(self, order: tuple[int, ...]) -> Self:
        return self


class Control(Operator, register=False):
    types: tuple[TensorType, ...]  # of the outputs
    unknown: tuple[Expr, ...] = ()  # the dimensions among them that only running it tells

    dtypes = (*STORABLE, "object")
    takes_quantized = True

    @property
    def measures(self) -> tuple[str, ...]:
        return tuple(map(str, self.unknown))

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.types

    def with_graphs(self, change: Callable[[Graph], Graph]) -> Self:
        return self.replace(**{name: change(graph) for name, graph in self.graphs.items()})

    def settled(self, shapes: Sequence[Shape], first: int = 0) -> Mapping[str, Dim]:
        """What the unknown dimensions are, if the outputs from `first` on have these shapes."""
        pairs = (zip(type.shape, shape, strict=True) for type, shape in zip(self.types[first:], shapes, strict=False))
        return {str(stated): size for pair in pairs for stated, size in pair if stated in self.unknown}


class If(Control, register=False):
    """The outputs of one of two graphs. Both take all the inputs."""

    condition: Dim
    then: Graph
    otherwise: Graph

    def reference(self, *inputs: Array, interpreter: Interpreter) -> list[Array]:
        taken = self.then if dims.evaluate(self.condition, interpreter.sizes) else self.otherwise
        return interpreter.call(taken, inputs)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return max((sum(node.flops for node in graph.nodes) for graph in self.graphs.values()), key=dims.typical)


class Loop(Control, register=False):
    """Runs `body` at most `limit` times: once if `first` holds, and again for as long as `again` holds after it.

    The first `carried` outputs of the body replace its first inputs for the next iteration, and the rest are stacked.
    Inside the body, `count` is the number of iterations done, and an unknown dimension of a carried value is its
    present size. The loop's outputs are the carried values, the stacks, and an empty tensor of shape (count, 0).
    """

    body: Graph
    carried: int
    count: Expr
    limit: Dim
    first: Dim
    again: Dim

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        # The body's rules say as much, but it may never run.
        for size in (size for stack in self.types[self.carried :] for size in stack.shape):
            conditions.require_at_least(size, 0, "what it stacks cannot have a negative size")
        return self.types

    def reference(self, *inputs: Array, interpreter: Interpreter) -> list[Array]:
        sizes, state, count = interpreter.sizes, list(inputs[: self.carried]), 0
        stacks: list[list[Array]] = [[] for _ in self.types[self.carried : -1]]
        proceed = dims.evaluate(self.first, sizes)
        while proceed and count < dims.evaluate(self.limit, sizes):
            deadlines.check()
            known = {**self.settled([array.shape for array in state]), str(self.count): count}
            sizes.update({name: dims.evaluate(size, {}) for name, size in known.items()})
            results = interpreter.call(self.body, [*state, *inputs[self.carried :]])
            state, count, proceed = results[: self.carried], count + 1, dims.evaluate(self.again, sizes)
            for stack, result in zip(stacks, results[self.carried :], strict=True):
                if stack and stack[0].shape != result.shape:
                    raise Error(f"{UNEVEN}, but has {dims.show(stack[0].shape)} and {dims.show(result.shape)}")
                stack.append(result)
        nothing = sizes | dict.fromkeys(self.measures, 0)
        pairs = zip(stacks, self.types[self.carried : -1], strict=True)
        stacked = [np.stack(stack) if stack else np.empty(type.sized(nothing), type.dtype) for stack, type in pairs]
        return [*state, *stacked, np.empty((count, 0), BOOL)]

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return self.count * sum(node.flops for node in self.body.nodes)
