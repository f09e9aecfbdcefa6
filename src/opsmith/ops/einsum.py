"""Sums of products in Einstein's notation."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsmith.ir import conditions, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.example import Example
from opsmith.ir.graph import Value, constant
from opsmith.ir.operator import Operator
from opsmith.ir.types import NUMBERS, Array, TensorType, common_dtype, widened
from opsmith.ops.gather import Gather
from opsmith.ops.reduce import Sum
from opsmith.ops.sizes import Arange, scalar_size
from opsmith.ops.views import Expand

Labels = list[str]  # a letter for each axis; under an ellipsis, its distance from the ellipsis's end


class Einsum(Operator):
    """As NumPy's `einsum`, such as "bij,bjk->bik". It runs as transposes, sums and matrix products."""

    equation: str

    dtypes = NUMBERS
    source_names = {"onnx": "Einsum"}
    examples = [
        Example(("b", "m", "k"), ("b", "n", "k"), equation="bik,bjk->bji"),
        Example((2, "n", "n"), (3, 1, "n"), ("m",), equation="...ii,...i,j"),
    ]

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        operands = first, *others
        inputs, output = self._labels([x.rank for x in operands])
        sizes: dict[str, Dim] = {}
        for labels, x in zip(inputs, operands, strict=True):
            own: dict[str, Dim] = {}
            for label, size in zip(labels, x.shape, strict=True):
                own[label] = conditions.require_equal(own.get(label, size), size, f"{x} has no diagonal {label!r}")
            sizes |= {label: conditions.broadcast((sizes.get(label, 1),), (size,))[0] for label, size in own.items()}
        return TensorType(common_dtype(*operands), (sizes[label] for label in output))

    def reference(self, first: Array, *others: Array) -> Array:
        inputs, output = self._labels([x.ndim for x in (first, *others)])
        numbers = {label: number for number, label in enumerate(dict.fromkeys(itertools.chain(*inputs)))}
        arguments: list[Any] = []
        for x, labels in zip((first, *others), inputs, strict=True):
            arguments += widened(x), [numbers[label] for label in labels]
        return np.einsum(*arguments, [numbers[label] for label in output], optimize=len(others) > 1)

    def compose(self, first: Value, *others: Value) -> Value:
        operands = first, *others
        if any(0 in x.shape for x in operands):
            return Expand(shape=self.infer(*(x.type for x in operands)).shape)(constant(np.zeros((), first.dtype)))
        inputs, output = self._labels([x.rank for x in operands])
        terms = [_Term.of(x, labels) for x, labels in zip(operands, inputs, strict=True)]

        def needed(*used: _Term) -> set[str]:
            return set(output).union(*(term.labels for term in terms if term not in used))

        def result_size(pair: tuple[_Term, _Term]) -> int:
            sizes = pair[0].sizes | pair[1].sizes
            return dims.typical(dims.product(sizes[label] for label in needed(*pair) & sizes.keys()))

        terms = [term.summed(needed(term)) for term in terms]
        while len(terms) > 1:
            a, b = min(itertools.combinations(terms, 2), key=result_size)
            terms = [*(term for term in terms if term not in (a, b)), a.times(b, needed(a, b))]
        return terms[0].grouped(*([label] for label in output))

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        labels = self._labels([x.rank for x in inputs])[0]
        axes = (axis for names, x in zip(labels, inputs, strict=True) for axis in zip(names, x.shape, strict=True))
        return len(inputs) * dims.product({label: size for label, size in axes if size != 1}.values())

    def _labels(self, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
        left, arrow, right = self.equation.replace(" ", "").partition("->")
        terms = left.split(",")
        if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in (*terms, right)):
            raise Error(f"{self.equation!r} is not an equation of letters, commas, '...' and '->'")
        spares = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=False)]
        if len(terms) != len(ranks) or any(n < 0 or (n and "..." not in t) for t, n in zip(terms, spares, strict=True)):
            raise Error(f"{self.equation!r} does not fit inputs of {', '.join(map(str, ranks))} dimensions")
        if not arrow:
            right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
        letters = right.replace("...", "")
        if len(set(letters)) < len(letters) or not set(letters) <= set(left):
            raise Error(f"the output of {self.equation!r} must have distinct letters that the inputs have")
        return list(map(_spelt_out, terms, spares)), _spelt_out(right, max(spares))


def _spelt_out(term: str, spare: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    return [*before, *map(str, range(spare if ellipsis else 0, 0, -1)), *after]


@dataclass(frozen=True, eq=False)
class _Term:
    """An operand. An axis of size 1 is left out, which is all that broadcasting it takes."""

    value: Value
    labels: Labels

    @classmethod
    def of(cls, x: Value, labels: Labels) -> "_Term":
        labels = [label for label, size in zip(labels, x.shape, strict=True) if size != 1]
        x = x.reshape([size for size in x.shape if size != 1])
        while repeated := next((label for label in labels if labels.count(label) > 1), None):
            pair = [axis for axis, label in enumerate(labels) if label == repeated][:2]
            rest, size = [axis for axis in range(x.rank) if axis not in pair], x.shape[pair[0]]
            squares = x.transpose(rest + pair).reshape(*(x.shape[axis] for axis in rest), size * size)
            x = Gather(axis=-1)(squares, Arange(length=size)() * scalar_size(size + 1))
            labels = [*(labels[axis] for axis in rest), repeated]
        return cls(x, labels)

    @property
    def sizes(self) -> dict[str, Dim]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def summed(self, kept: Collection[str]) -> "_Term":
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        return _Term(Sum(axes=axes)(self.value), [label for label in self.labels if label in kept]) if axes else self

    def grouped(self, *groups: Labels) -> Value:
        """With one axis for each group of labels. A label that it lacks has size 1."""
        order = [self.labels.index(label) for group in groups for label in group if label in self.labels]
        shape = [dims.product(self.sizes.get(label, 1) for label in group) for group in groups]
        return self.value.transpose(order).reshape(shape)

    def times(self, other: "_Term", kept: Collection[str]) -> "_Term":
        sizes = other.sizes | self.sizes
        shared = [label for label in self.labels if label in other.labels]
        batch, inner = [n for n in shared if n in kept], [n for n in shared if n not in kept]
        rows, columns = ([label for label in term.labels if label not in shared] for term in (self, other))
        labels = batch + rows + columns
        if inner and (rows or columns):
            stack = [[label] for label in batch]
            product = self.grouped(*stack, rows, inner) @ other.grouped(*stack, inner, columns)
            return _Term(product.reshape([sizes[label] for label in labels]), labels)
        axes = [[label] for label in labels + inner]
        return _Term(self.grouped(*axes) * other.grouped(*axes), labels + inner).summed(kept)
