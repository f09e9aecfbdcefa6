"""Outlines a plan while it is lowered, so that a warm start can say what each step is without the graph."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from opsmith.backends.cpu.plan import WEIGHTS, Argument, Notes
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.graph import Graph, Origin, Value
from opsmith.ir.types import TensorType
from opsmith.passes.buffers import Call, Placed, Storage
from opsmith.passes.memory import Block
from opsmith.trace.outline import Outline, Step, Tensor


class _Written(NamedTuple):
    tensor: int
    region: Hashable  # of the memory; None is all of it
    subgraph: int


class Outliner:
    """Views and concatenations leave no step behind, so who feeds whom is told by the memory that steps share."""

    def __init__(self, inputs: Iterable[Value], places: Sequence[Argument]) -> None:
        self.outline = Outline()
        self.positions: list[tuple[int, list[int | None]]] = []  # of each step in the plan, with its scratch blocks
        self.contents: defaultdict[Hashable, list[_Written]] = defaultdict(list)
        self.current = self.last_subgraph = 0
        self.outline.inputs = [self._write(_key(place), Tensor.of(x)) for x, place in zip(inputs, places, strict=True)]

    @contextmanager
    def subgraph(self) -> Iterator[None]:
        outer = self.current
        self.current = self.last_subgraph = self.last_subgraph + 1
        yield
        self.current = outer

    def launch(
        self, position: int, call: Call, kernel: str, places: Mapping[Storage, Argument], scratch: Iterable[Argument]
    ) -> None:
        values = (*call.node.inputs, *call.node.outputs) if call.node else (None, None)
        inputs: list[int] = []
        outputs, moved = [], {}
        for number, (placed, value) in enumerate(zip((*call.inputs, *call.outputs), values, strict=True)):
            place = places.get(placed.storage)  # None for a constant
            key, type = placed.storage if place is None else _key(place), TensorType(placed.dtype, placed.layout.shape)
            nbytes = placed.storage.nbytes if place is None else type.nbytes
            tensor = Tensor(getattr(value, "name", ""), type.dtype.name, tuple(type.shape), nbytes, place is None)
            if is_output := number >= len(call.inputs):
                outputs.append(self._write(key, tensor, None if nbytes == placed.storage.nbytes else placed.layout))
            else:
                inputs += self._read(key, tensor, placed.layout)
            moved[key, placed.layout, is_output] = _touched(placed)
        flops = call.node.flops if call.node else 0
        self._add(
            position,
            [it.block for it in scratch],
            call.origins,
            kernel.rpartition("_")[0],
            flops,
            sum(moved.values()),
            inputs,
            outputs,
        )

    def copy(
        self, position: int, origins: tuple[Origin, ...], to: Argument, source: Argument, type: TensorType
    ) -> None:
        """Of a value that a loop carries."""
        tensor = Tensor("", type.dtype.name, tuple(type.shape), type.nbytes)
        inputs = self._read(_key(source), tensor)
        self._add(position, [], origins, "copy", 0, 2 * type.nbytes, inputs, [self._write(_key(to), tensor)])

    def notes(self, graph: Graph, places: Sequence[Argument], blocks: Sequence[Block]) -> Notes:
        outline = self.outline
        outline.outputs = [self._result(y, place) for y, place in zip(graph.outputs.values(), places, strict=True)]
        return Notes(outline.to_text(), json.dumps([self.positions, [(it.first, it.last) for it in blocks]]))

    def _result(self, value: Value, place: Argument) -> int:
        """The steps that wrote an output, or its pieces, all count as making it."""
        outline, pieces = self.outline, {it.tensor for it in self.contents[_key(place)]}
        if len(pieces) == 1:
            outline.tensors[whole := pieces.pop()] = Tensor.of(value)._replace(is_weight=False)
            return whole
        whole = outline.add(Tensor.of(value)._replace(is_weight=False))
        for number, step in enumerate(outline.steps):
            if not pieces.isdisjoint(step.outputs):
                outline.steps[number] = step._replace(outputs=(*step.outputs, whole))
        return whole

    def _read(self, key: Hashable, tensor: Tensor, region: Hashable = None) -> list[int]:
        written = self.contents[key]
        exact = [it for it in written if it.region == region]
        return [it.tensor for it in exact or written] or [self._write(key, tensor)]

    def _write(self, key: Hashable, tensor: Tensor, region: Hashable = None) -> int:
        """What another subgraph wrote there stays, since either may be the last to have run."""
        written = self.contents[key]
        written[:] = [it for it in written if region not in (None, it.region) or it.subgraph != self.current]
        written.append(_Written(number := self.outline.add(tensor), region, self.current))
        return number

    def _add(
        self,
        position: int,
        scratch: list[int | None],
        origins: tuple[Origin, ...],
        kernel: str,
        flops: Dim,
        moved: Dim,
        inputs: list[int],
        outputs: list[int],
    ) -> None:
        self.positions.append((position, scratch))
        self.outline.steps.append(Step(self.current, origins, "cpu", kernel, flops, moved, (*inputs,), (*outputs,)))


def _key(place: Argument) -> Hashable:
    return place.base, place.block, place.offset if place.base == WEIGHTS else 0


def _touched(placed: Placed) -> Dim:
    """Its bytes, without the repeats of a broadcast."""
    sizes = (size for size, stride in zip(placed.layout.shape, placed.layout.strides, strict=True) if stride != 0)
    return dims.product(sizes) * placed.dtype.itemsize
