"""Free dimensions as arithmetic on the shapes of tensors."""

from collections import ChainMap
from collections.abc import Sequence
from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np

from opsmith.formats.onnx import names
from opsmith.formats.onnx.writing.nodes import vector
from opsmith.formats.spelling import TargetNode
from opsmith.ir import dims
from opsmith.ir.dims import Atom, Dim, Expr
from opsmith.ir.errors import Error
from opsmith.ir.graph import Value, constant
from opsmith.ir.types import BOOL, INT64, DType, TensorType


class SizeNodes:
    """Adds the nodes that compute sizes to those of one graph. Each size is an int64 vector of one element."""

    def __init__(self, nodes: list[TargetNode], outer: "SizeNodes | None" = None) -> None:
        self._nodes = nodes
        self._known: ChainMap[Any, Value] = outer._known.new_child() if outer else ChainMap()

    def read(self, x: Value, wanted: Sequence[Dim]) -> None:
        """Take these sizes, unless this graph has them already, from the shape of a tensor."""
        axes = {size: axis for axis, size in enumerate(x.shape) if isinstance(size, Expr) and size in wanted}
        if new := [size for size in axes if size not in self._known.maps[0]]:
            shape = self._add("Shape", x, shape=(x.rank,))
            self._known.update({size: self._add("Gather", shape, vector([axes[size]])) for size in new})

    def define(self, size: Dim, number: Value) -> None:
        self._known[size] = self._add("Reshape", number, vector([1]))

    def vector(self, sizes: Sequence[Dim]) -> Value:
        if (key := ("vector", *sizes)) not in self._known:
            parts: list[Value] = []
            for is_free, run in groupby(sizes, lambda size: isinstance(size, Expr)):
                alike = list(run)
                parts += map(self._size, alike) if is_free else [vector(alike)]
            is_whole = len(parts) == 1
            self._known[key] = parts[0] if is_whole else self._add("Concat", *parts, shape=(len(sizes),), axis=0)
        return self._known[key]

    def scalar(self, size: Dim) -> Value:
        if isinstance(size, int):
            return constant(np.array(size, INT64))
        return self._add("Squeeze", self._size(size), shape=())

    def truth(self, size: Dim) -> Value:
        if isinstance(size, int):
            return constant(size != 0)
        return self._add("Cast", self.scalar(size), dtype=BOOL, shape=(), to=names.code(BOOL))

    def _size(self, size: Dim) -> Value:
        if isinstance(size, int):
            return vector([size])
        if size not in self._known:
            for part in dims.inner_first(size, self._known):
                self._known[part] = self._polynomial(part)
        return self._known[size]

    def _polynomial(self, size: Expr) -> Value:
        terms = []
        for monomial, coefficient in size.terms:
            factors = [*map(self._atom, monomial), *[vector([coefficient])] * (coefficient != 1 or not monomial)]
            terms.append(reduce(lambda a, b: self._add("Mul", a, b), factors))
        return reduce(lambda a, b: self._add("Add", a, b), terms)

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, str):
            if dims.symbol(atom) not in self._known:
                raise Error(f"the size {atom!r} is no dimension of an input, so ONNX cannot know it")
            return self._known[dims.symbol(atom)]
        if atom not in self._known:
            self._known[atom] = self._function(*atom)
        return self._known[atom]

    def _function(self, name: str, left: Dim, right: Dim) -> Value:
        a, b, zero, one = self._size(left), self._size(right), vector([0]), vector([1])
        if name == "broadcast":
            return self._add("Where", self._add("Equal", a, one, dtype=BOOL), b, a)
        if name != "//":
            return self._add(name.capitalize(), a, b)
        # Div rounds towards zero and stops at a zero divisor, where a size rounds down and gives 0.
        is_zero = None if isinstance(right, int) else self._add("Equal", b, zero, dtype=BOOL)
        b = b if is_zero is None else self._add("Where", is_zero, one, b)
        if not (dims.is_nonnegative(left) and dims.is_nonnegative(right)):
            a = self._add("Sub", a, self._add("Mod", a, b))
        quotient = self._add("Div", a, b)
        return quotient if is_zero is None else self._add("Where", is_zero, zero, quotient)

    def _add(self, kind: str, *inputs: Value, dtype: DType = INT64, shape: dims.Shape = (1,), **settings: int) -> Value:
        y = Value(TensorType(dtype, shape))
        self._nodes.append(TargetNode(kind, inputs, [y], settings))
        return y
