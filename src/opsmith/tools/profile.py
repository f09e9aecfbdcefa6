"""Where a model's time and memory go, layer by layer, from a recording of several runs."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median

from opsmith import trace
from opsmith.ir import dims
from opsmith.ir.errors import Error
from opsmith.tools.benchmark import measure
from opsmith.trace.events import Record, builtin
from opsmith.trace.outline import Outline

_WARM_UP_SECONDS = 0.2
_SECONDS = 1.0
_FEWEST_RUNS, _MOST_RUNS = 5, 100
_USUAL_EVENTS = 100_000  # unless more runs are asked for
_MOST_EVENTS = 5_000_000


@dataclass(frozen=True)
class Layer:
    """One of the file's nodes, or several that were fused. Its figures are for one inference."""

    names: list[str]
    type: str
    backend: str
    steps: list[int]  # the `op_idx` of its events
    calls: int  # of those steps; more than their number in a loop
    seconds: float
    flops: int
    bytes: int  # of its operands
    weight_bytes: int
    arena_bytes: int | None  # in use while it runs

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds if self.seconds else 0

    @property
    def bytes_per_second(self) -> float:
        return self.bytes / self.seconds if self.seconds else 0


@dataclass(frozen=True)
class Profile:
    runs: int
    seconds: float  # of an inference; like every time here, the median over the runs
    layers: list[Layer]

    @property
    def layer_seconds(self) -> float:
        return sum(layer.seconds for layer in self.layers)

    def share(self, layer: Layer) -> float:
        return layer.seconds / (self.layer_seconds or 1)


def record_runs(run: Callable[[], object], runs: int | None) -> trace.Recording:
    """After a warm-up. By default, as many runs as take about a second."""
    with warnings.catch_warnings(), trace.record(buffer=1) as trial:
        warnings.simplefilter("ignore")  # it is meant to overflow: a loop's length is known only by counting
        run()
    events = trial.dropped + 1
    seconds = measure(run, _WARM_UP_SECONDS).median
    runs = runs or min(max(min(round(_SECONDS / seconds), _USUAL_EVENTS // events), _FEWEST_RUNS), _MOST_RUNS)
    if runs * events > _MOST_EVENTS:
        raise Error(f"{runs:,} runs of {events:,} events each exceed the limit of {_MOST_EVENTS:,}; lower --runs")
    with trace.record(buffer=2 * events + 1024) as recording:  # with room for a loop that turns more often
        for _ in range(runs):
            run()
    return recording


def summarize(records: Iterable[Record], outline: Outline) -> Profile:
    """From the events of one model on one thread."""
    inferences: list[int] = []
    times: list[Counter[int]] = []  # for each run, by step
    calls: Counter[int] = Counter()
    arena: dict[int, int] = {}
    started = entered = 0
    for name, time, fields in records:
        step = fields.get("op_idx")
        if name == "zpl_inference_enter":
            started = time
            times.append(Counter())
        elif name == "zpl_inference_exit":
            inferences.append(time - started)
        elif step is not None and name.endswith("_enter"):
            entered = time
        elif step is not None and name.endswith("_exit"):
            times[-1][step] += time - entered
            calls[step] += 1
            if (used := fields["arena_used_bytes"]) != builtin.UNKNOWN:
                arena[step] = max(arena.get(step, 0), used)

    def layer(numbers: list[int]) -> Layer:
        steps = [(outline.steps[number], calls[number] / len(times)) for number in numbers]
        first, read = steps[0][0], {x for step, _ in steps for x in step.inputs}
        return Layer(
            names=first.names,
            type=first.tag,
            backend=first.backend,
            steps=numbers,
            calls=round(sum(count for _, count in steps)),
            seconds=median(sum(run[number] for number in numbers) for run in times) / 1e9,
            flops=round(sum(dims.evaluate(step.flops, {}) * count for step, count in steps)),
            bytes=round(sum(dims.evaluate(step.moved, {}) * count for step, count in steps)),
            weight_bytes=sum(dims.evaluate(it.nbytes, {}) for it in (outline.tensors[x] for x in read) if it.is_weight),
            arena_bytes=max((arena[number] for number in numbers if number in arena), default=None),
        )

    groups = defaultdict(list)  # a layer that is composed of several kernels is still one row
    for number in sorted(calls):
        groups[outline.steps[number].layers or number, outline.steps[number].backend].append(number)
    return Profile(len(inferences), median(inferences) / 1e9, list(map(layer, groups.values())))
