"""From an optimised graph to a plan, the source of its kernels, and the recipe for its weights."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opsmith.backends import plan
from opsmith.backends.plan import ARENA, FIRST_INPUT, NO_BASE, WEIGHTS, Argument, Plan
from opsmith.backends.plan_outlining import Outliner
from opsmith.backends.traces import Traces
from opsmith.ir import dims, mapped
from opsmith.ir.blame import blamed
from opsmith.ir.conditions import Condition, Pending, Rule
from opsmith.ir.control import UNEVEN, If, Loop
from opsmith.ir.dims import Dim
from opsmith.ir.errors import KernelError
from opsmith.ir.graph import Graph, Node, listed
from opsmith.ir.measures import Measure
from opsmith.ir.types import Array, TensorType
from opsmith.lang import program, storage
from opsmith.passes.buffers import Call, Placed, Storage, schedule
from opsmith.passes.memory import Block, aligned, plan_arena, plan_heaps

_BYTES_PER_CYCLE = 8


@dataclass(frozen=True)
class Weight:
    offset: int
    type: TensorType
    source: Array
    fill: Callable[[Array, Array], object]

    @property
    def end(self) -> int:
        return self.offset + dims.evaluate(self.type.nbytes, {})

    def pack(self, room: Array) -> None:
        """Into as many zeroed bytes as it has."""
        with blamed():
            result = room.view(self.type.dtype).reshape(self.type.sized({}))
            returned = self.fill(self.source, result)
        mapped.release(self.source)
        if returned is not None and returned is not result:
            raise KernelError("the `fill` of `lang.packed` writes into its second argument, and returns nothing")


@dataclass(frozen=True)
class Lowered:
    plan: Plan
    modules: dict[str, str]  # LLVM IR or OpenCL C, by kernel name
    weights: list[Weight]


def lower(graph: Graph, traces: Traces) -> Lowered:
    first_output = FIRST_INPUT + len(graph.inputs)
    inputs = [Argument(base, 0) for base in range(FIRST_INPUT, first_output)]
    late = {name for part in graph.nested() for name in part.sizes}
    state = _Lowering(traces, late, Outliner(traces.backend, graph.inputs.values(), inputs))
    outputs = [
        state.block(y.type.nbytes, y.shape) if state.is_late(y.shape) else Argument(base, 0)
        for base, y in enumerate(graph.outputs.values(), first_output)
    ]
    state.graph(graph, inputs, outputs, is_whole=True)
    state.keep(outputs)
    blocks = dict(enumerate(state.blocks))
    heaps = plan_heaps({number: blocks.pop(number) for number in state.late_blocks})
    slots = plan_arena(blocks, dims.evaluator(_planning_size))
    results = tuple(output.block for output in outputs)
    notes = state.outliner.notes(graph, outputs, state.blocks)
    whole = Plan(tuple(state.steps), tuple(slots), tuple(heaps.items()), results, state.weight_bytes, notes)
    return Lowered(whole, state.traces.modules, list(state.weights.values()))


def _planning_size(name: str) -> int:
    return 2 if name == storage.WORKERS.name else dims.typical(dims.symbol(name))


class _Lowering:
    def __init__(self, traces: Traces, late: set[str], outliner: Outliner) -> None:
        self.traces, self.outliner = traces, outliner
        self.late = late  # the run-time sizes
        self.steps: list[plan.Step] = []
        self.blocks: list[Block] = []
        self.late_blocks: dict[int, None] = {}
        self.places: dict[Storage, Argument] = {}
        self.weights: dict[Hashable, Weight] = {}
        self.weight_bytes = 0
        self.labels = itertools.count()

    def is_late(self, sizes: Iterable[Dim]) -> bool:
        return any(not self.late.isdisjoint(dims.symbols(size)) for size in sizes)

    def block(self, nbytes: Dim, shape: Sequence[Dim] = ()) -> Argument:
        """New memory, which is needed from now on."""
        if self.is_late([nbytes, *shape]):
            self.late_blocks[len(self.blocks)] = None
        self.blocks.append(Block(nbytes, len(self.steps), len(self.steps)))
        return Argument(ARENA, 0, len(self.blocks) - 1)

    def keep(self, places: Iterable[Argument]) -> None:
        """These are still needed now."""
        for place in places:
            if place.block is not None:
                self.blocks[place.block] = replace(self.blocks[place.block], last=len(self.steps))

    def graph(
        self, graph: Graph, inputs: Sequence[Argument], outputs: Sequence[Argument], is_whole: bool = False
    ) -> None:
        """The steps that fill `outputs`. The rules that a whole model's inputs settle are its signature's to check."""

        def wants_rows(node: Node) -> tuple[int, ...]:
            found, op, count = self.traces.implementation(node)
            return found.rows(op, *node.inputs[:count])

        pending = Pending(graph.rules, graph.sizes)
        self._require(() if is_whole else pending.at_once)
        for call in schedule(graph, wants_rows, lambda node: self.traces.implementation(node)[0].in_place):
            op = call.node.op if call.node else None
            for placed in (*call.inputs, *call.outputs):
                memory = placed.storage
                if memory.data is None and memory not in self.places:
                    ends = {"input": inputs, "output": outputs}.get(memory.kind)
                    self.places[memory] = ends[memory.position] if ends else self.block(memory.nbytes)
                    if memory.kind != "input" and not isinstance(op, If | Loop):
                        self._reserve(self.places[memory], memory.nbytes, call)
            if isinstance(op, Measure):
                self.steps.append(plan.Load(str(op.size), self._place(call.inputs[0]), listed(call.origins)))
            elif isinstance(op, If):
                self._branch(op, call)
            elif isinstance(op, Loop):
                self._loop(op, call)
            elif call.carries_over:  # a session has both at one address, and then a `Copy` does nothing
                (x,), (y,) = call.inputs, call.outputs
                self.steps.append(plan.Copy(self._place(y), self._place(x), TensorType(x.dtype, x.layout.shape).nbytes))
            else:
                self._launch(call)
            self._require(pending.due_after(op.measures if op else ()))

    def _branch(self, op: If, call: Call) -> None:
        inputs, outputs = (list(map(self._place, ends)) for ends in (call.inputs, call.outputs))
        otherwise, end = next(self.labels), next(self.labels)
        self.steps.append(plan.Jump(otherwise, 0, op.condition))
        for graph, after in (op.then, [plan.Jump(end), plan.Label(otherwise)]), (op.otherwise, [plan.Label(end)]):
            with self.outliner.subgraph():
                self.graph(graph, inputs, outputs)
            self.steps += [plan.Assign(tuple(op.settled([y.shape for y in graph.outputs.values()]).items())), *after]
        self.keep([*inputs, *outputs])

    def _loop(self, op: Loop, call: Call) -> None:
        """The body reads the carried values in the loop's outputs, and writes their successors beside them."""
        inputs, outputs = (list(map(self._place, ends)) for ends in (call.inputs, call.outputs))
        results = [y.type for y in op.body.outputs.values()]
        state, stacks, entries = outputs[: op.carried], outputs[op.carried : -1], results[op.carried :]
        proceed = dims.symbol(f"\0{op.count}")

        def carry(sources: Sequence[Argument], types: Sequence[TensorType], others: dict[str, Dim]) -> None:
            for place, source, type in zip(state, sources, types, strict=False):
                self._reserve(place, type.nbytes, call)
                self.outliner.copy(len(self.steps), call.origins, place, source, type)
                self.steps.append(plan.Copy(place, source, type.nbytes))
            sizes = {**others, **op.settled([type.shape for type in types[: op.carried]])}
            self.steps.append(plan.Assign(tuple(sizes.items())))

        initial = [TensorType(placed.dtype, placed.layout.shape) for placed in call.inputs]
        carry(inputs, initial, {**dict.fromkeys(op.measures, 0), str(proceed): op.first})
        top, end = next(self.labels), next(self.labels)
        self.steps += [plan.Label(top), plan.Jump(end, 0, proceed), plan.Jump(end, op.count, op.limit)]
        following = [self.block(type.nbytes) for type in results[: op.carried]]
        rows = [replace(stack, offset=op.count * entry.nbytes) for stack, entry in zip(stacks, entries, strict=True)]
        with self.outliner.subgraph():
            self.graph(op.body, [*state, *inputs[op.carried :]], [*following, *rows])
        stacked = op.settled([(op.count, *entry.shape) for entry in entries], op.carried)
        later = dims.minimum(op.count, 1)  # the first iteration sets the shapes
        for name, size in stacked.items():
            if name != str(op.count):
                self._require(
                    [Rule(listed(call.origins), Condition(size * later, dims.symbol(name) * later, True, UNEVEN))]
                )
        carry(following, results, {**stacked, str(op.count): op.count + 1, str(proceed): op.again})
        self.steps += [plan.Jump(top), plan.Label(end)]
        self.keep([*inputs, *outputs, *following])

    def _launch(self, call: Call) -> None:
        name, kernel = self.traces.of(call)
        scratch = {
            n: self.block(it.nbytes) for n, it in enumerate(kernel.parameters) if isinstance(it, program.Scratch)
        }
        for place in scratch.values():
            self._reserve(place, self.blocks[place.block or 0].nbytes, call)
        if program.Size(dims.TICKET) in kernel.parameters:
            self.steps.append(plan.Assign(((str(dims.TICKET), dims.TICKET + 1),)))
        self.keep(scratch.values())
        operands = (*call.inputs, *call.outputs)
        arguments = tuple(scratch.get(n) or self._argument(it, operands) for n, it in enumerate(kernel.parameters))
        # An empty result may still have any number of empty rows.
        is_needed = dims.minimum(sum(dims.product(y.layout.shape) for y in call.outputs), 1)
        tasks = tuple(stage.tasks * is_needed for stage in kernel.stages)
        self.outliner.launch(len(self.steps), call, name, self.places, scratch.values())
        self.steps.append(
            plan.Launch(name, tasks, arguments, self._cycles(call), tuple(kernel.complaints), call.origins)
        )

    def _require(self, rules: Iterable[Rule]) -> None:
        self.steps += itertools.starmap(plan.Require, rules)

    def _reserve(self, place: Argument, nbytes: Dim, call: Call) -> None:
        if place.block in self.late_blocks and nbytes != 0:
            self.steps.append(plan.Reserve(place.block, place.offset + nbytes, listed(call.origins)))

    def _argument(self, parameter: program.Parameter, operands: tuple[Placed, ...]) -> Argument:
        if isinstance(parameter, program.Size):
            return Argument(NO_BASE, parameter.dim)
        assert not isinstance(parameter, program.Scratch)
        if isinstance(parameter, program.Operand):
            return self._place(operands[parameter.position])
        sources = [operands[position] for position in parameter.positions]
        first, *others = (placed.data for placed in sources if placed.data is not None)
        key = (*(placed.storage for placed in sources), parameter)
        return self._weight(key, parameter.type, first, lambda source, result: parameter.fill(source, *others, result))

    def _place(self, placed: Placed) -> Argument:
        """Where an operand's first element is, which is needed now."""
        memory = placed.storage
        if memory.data is None:
            self.keep([start := self.places[memory]])
        else:
            start = self._weight(memory, TensorType.of(memory.data), memory.data, _unchanged)
        return replace(start, offset=start.offset + placed.layout.offset * placed.dtype.itemsize)

    def _weight(
        self, key: Hashable, type: TensorType, source: Array, fill: Callable[[Array, Array], object]
    ) -> Argument:
        if key not in self.weights:
            self.weights[key] = Weight(self.weight_bytes, type, source, fill)
            self.weight_bytes += aligned(dims.evaluate(type.nbytes, {}))
        return Argument(WEIGHTS, self.weights[key].offset)

    def _cycles(self, call: Call) -> Dim:
        traffic = sum(dims.product(p.layout.shape) * p.dtype.itemsize for p in (*call.inputs, *call.outputs))
        return traffic // _BYTES_PER_CYCLE + (call.node.flops if call.node else 0) // (2 * self.traces.target.lanes)


def _unchanged(source: Array, destination: Array) -> None:
    np.copyto(destination, source)
