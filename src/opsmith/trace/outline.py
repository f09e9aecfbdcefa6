"""What a compiled model's steps are: what gives an operator event its meaning. It travels with the trace."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import starmap
from typing import Any, NamedTuple

from opsmith.ir import dim_table, dims
from opsmith.ir.dims import Dim
from opsmith.ir.errors import Error
from opsmith.ir.graph import Origin, Value

_PIECE = 8000  # bytes of JSON in one packet


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[Dim, ...]
    nbytes: Dim
    is_weight: bool = False

    @classmethod
    def of(cls, value: Value) -> "Tensor":
        return cls(value.name, value.dtype.name, tuple(value.shape), value.type.nbytes, value.is_constant)


class Step(NamedTuple):
    """A kernel's call, a node on `ref`, or all of a third party's part. `If` and `Loop` show as their bodies' steps."""

    subgraph: int
    layers: tuple[Origin, ...]  # the source file's nodes that it stands for
    backend: str
    kernel: str
    flops: Dim
    moved: Dim  # the bytes that it must read and write
    inputs: tuple[int, ...]  # positions among the tensors
    outputs: tuple[int, ...]

    @property
    def tag(self) -> str:
        """The kinds of its layers, such as `Conv+Relu`."""
        return "+".join(dict.fromkeys(layer.kind for layer in self.layers)) or "Copy"

    @property
    def names(self) -> list[str]:
        """Of its layers. One without a name goes by its first tensor's."""
        return list(dict.fromkeys(it.name or next(iter(it.tensors), "") or it.kind for it in self.layers))


@dataclass
class Outline:
    """A step's position is the `op_idx` of its events, so no two subgraphs share one."""

    name: str = ""
    tensors: list[Tensor] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    inputs: Sequence[int] = ()
    outputs: Sequence[int] = ()

    def add(self, tensor: Tensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def join(self, part: "Outline", inputs: Sequence[int]) -> list[int]:
        """Append the steps of a part that reads these tensors. Returns its outputs."""
        number = dict(zip(part.inputs, inputs, strict=False))
        number |= {old: self.add(tensor) for old, tensor in enumerate(part.tensors) if old not in number}
        last_subgraph = max((step.subgraph for step in self.steps), default=0)
        self.steps += [
            step._replace(
                subgraph=step.subgraph and step.subgraph + last_subgraph,
                inputs=tuple(number[x] for x in step.inputs),
                outputs=tuple(number[y] for y in step.outputs),
            )
            for step in part.steps
        ]
        return [number[y] for y in part.outputs]

    def sized(self, sizes: Mapping[str, int]) -> "Outline":
        """With plain numbers. Where a size is not given, a dimension is -1, and bytes and FLOPs are 0."""
        evaluate: Callable[[Dim], int] = dims.evaluator(sizes)

        def number(size: Dim, unknown: int = 0) -> int:
            try:
                return max(evaluate(size), 0) if dims.symbols(size) <= sizes.keys() else unknown
            except (Error, ZeroDivisionError):  # in a branch that was not taken
                return unknown

        tensors = [
            it._replace(shape=tuple(number(n, -1) for n in it.shape), nbytes=number(it.nbytes)) for it in self.tensors
        ]
        steps = [it._replace(flops=number(it.flops), moved=number(it.moved)) for it in self.steps]
        return replace(self, tensors=tensors, steps=steps)

    def to_text(self) -> str:
        """For the code cache. It keeps symbolic sizes."""
        return dim_table.dumps(self._plain())

    @classmethod
    def from_text(cls, text: str) -> "Outline":
        return cls._of_plain(dim_table.loads(text))

    def pieces(self) -> list[str]:
        """A sized outline as the `outline` fields of `opsmith_model` events."""
        text = json.dumps(self._plain(), separators=(",", ":"))
        return [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]

    @classmethod
    def of_pieces(cls, pieces: Iterable[str]) -> "Outline":
        """From the `outline` fields of one model's `opsmith_model` events, in order."""
        try:
            outline = cls._of_plain(json.loads("".join(pieces)))
            outline._check()
        except (ValueError, TypeError, RecursionError) as error:
            raise Error(f"the model's outline is damaged: {error}") from None
        return outline

    def _plain(self) -> list[Any]:
        steps = [[it[0], [[o.name, o.kind, o.tensors] for o in it.layers], *it[2:]] for it in self.steps]
        return [self.name, list(map(list, self.tensors)), steps, self.inputs, self.outputs]

    @classmethod
    def _of_plain(cls, plain: Any) -> "Outline":
        name, tensors, steps, inputs, outputs = _tuples(plain)
        steps = [Step(subgraph, tuple(starmap(Origin, layers)), *rest) for subgraph, layers, *rest in steps]
        return cls(name, list(starmap(Tensor, tensors)), steps, inputs, outputs)

    def _check(self) -> None:
        texts, numbers, places = [self.name], list[Dim](), [*self.inputs, *self.outputs]
        for tensor in self.tensors:
            texts += tensor.name, tensor.dtype
            numbers += *tensor.shape, tensor.nbytes
        for step in self.steps:
            texts += step.backend, step.kernel, *(text for o in step.layers for text in (o.name, o.kind, *o.tensors))
            numbers += step.subgraph, step.flops, step.moved
            places += *step.inputs, *step.outputs
        if {*map(type, texts)} - {str} or {*map(type, numbers + places)} - {int}:
            raise ValueError("a value has the wrong type")
        if not all(0 <= place < len(self.tensors) for place in places):
            raise ValueError("it mentions a tensor that it does not have")


def _tuples(plain: Any) -> Any:
    return tuple(map(_tuples, plain)) if isinstance(plain, list | tuple) else plain
