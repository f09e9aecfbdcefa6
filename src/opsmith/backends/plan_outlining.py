"""Outlines a plan while it is lowered, so that a warm start can say what each step is without the graph."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from opsmith.backends.outlining import Operand, traffic
from opsmith.backends.plan import WEIGHTS, Argument, Notes
from opsmith.ir import dims
from opsmith.ir.graph import Graph, Origin, Value
from opsmith.ir.types import TensorType
from opsmith.passes.buffers import Call, Placed, Storage
from opsmith.passes.memory import Block
from opsmith.trace.outline import Outline, Step, Tensor


class _Written(NamedTuple):
    tensor: int
    subgraph: int


class Outliner:
    """Views and concatenations leave no step behind, so who feeds whom is told by the memory that steps share."""

    def __init__(self, backend: str, inputs: Iterable[Value], places: Sequence[Argument]) -> None:
        self.backend, self.outline = backend, Outline()
        self.positions: list[tuple[int, list[int | None]]] = []  # of each step in the plan, with its scratch blocks
        # For each piece of memory, what each region of it holds. The region None is all of it.
        self.contents: defaultdict[Hashable, dict[Hashable, list[_Written]]] = defaultdict(dict)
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
        node = call.node
        names = [value.name for value in (*node.inputs, *node.outputs)] if node else ["", ""]
        inputs: list[int] = []
        outputs: list[int] = []
        for number, (placed, name) in enumerate(zip((*call.inputs, *call.outputs), names, strict=True)):
            memory, type = placed.storage, TensorType(placed.dtype, placed.layout.shape)
            is_weight = memory.data is not None
            key, nbytes = (memory, memory.nbytes) if is_weight else (_key(places[memory]), type.nbytes)
            tensor = Tensor(name, type.dtype.name, tuple(type.shape), nbytes, is_weight)
            if number < len(call.inputs):
                inputs += self._read(key, tensor, placed.layout)
            else:
                outputs.append(self._write(key, tensor, None if nbytes == memory.nbytes else placed.layout))
        flops = node.flops if node else 0
        touched = node.op._touched([x.type for x in node.inputs], [y.type for y in node.outputs]) if node else {}
        moved = traffic([*map(_operand, call.inputs)], [*map(_operand, call.outputs)], flops, touched)
        kind = kernel.rpartition("_")[0]
        step = Step(self.current, call.origins, self.backend, kind, flops, moved, (*inputs,), (*outputs,))
        self.outline.steps.append(step)
        self.positions.append((position, [it.block for it in scratch]))

    def copy(self, position: int, loop: tuple[Origin, ...], to: Argument, source: Argument, type: TensorType) -> None:
        """Of a value that a loop carries."""
        tensor = Tensor("", type.dtype.name, tuple(type.shape), type.nbytes)
        inputs, outputs = (*self._read(_key(source), tensor),), (self._write(_key(to), tensor),)
        self.outline.steps.append(Step(self.current, loop, self.backend, "copy", 0, 2 * type.nbytes, inputs, outputs))
        self.positions.append((position, []))

    def notes(self, graph: Graph, places: Sequence[Argument], blocks: Sequence[Block]) -> Notes:
        outline = self.outline
        outline.outputs = [self._result(y, place) for y, place in zip(graph.outputs.values(), places, strict=True)]
        return Notes(outline.to_text(), json.dumps([self.positions, [(it.first, it.last) for it in blocks]]))

    def _result(self, value: Value, place: Argument) -> int:
        """The steps that wrote an output, or its pieces, all count as making it."""
        outline, tensor = self.outline, Tensor.of(value)._replace(is_weight=False)
        pieces = set(self._read(_key(place), tensor))
        if len(pieces) == 1:
            outline.tensors[whole := pieces.pop()] = tensor
            return whole
        whole = outline.add(tensor)
        for number, step in enumerate(outline.steps):
            if not pieces.isdisjoint(step.outputs):
                outline.steps[number] = step._replace(outputs=(*step.outputs, whole))
        return whole

    def _read(self, key: Hashable, tensor: Tensor, region: Hashable = None) -> list[int]:
        """What was written to just that region, or else to any."""
        regions = self.contents[key]
        written = (region is not None and regions.get(region)) or [it for each in regions.values() for it in each]
        return [it.tensor for it in written] or [self._write(key, tensor)]

    def _write(self, key: Hashable, tensor: Tensor, region: Hashable = None) -> int:
        """What another subgraph wrote there stays, since either may be the last to have run."""
        regions, number = self.contents[key], self.outline.add(tensor)
        for covered in list(regions) if region is None else [region]:
            regions[covered] = [it for it in regions.get(covered, ()) if it.subgraph != self.current]
        regions.setdefault(region, []).append(_Written(number, self.current))
        return number


def _key(place: Argument) -> Hashable:
    return place.base, place.block, place.offset if place.base == WEIGHTS else 0


def _operand(placed: Placed) -> Operand:
    """Without the repeats of a broadcast."""
    sizes = (size for size, stride in zip(placed.layout.shape, placed.layout.strides, strict=True) if stride != 0)
    return Operand(placed, dims.product(sizes), placed.dtype.itemsize, placed.storage.data is not None)
