"""Runs the samples where they lie: each shard is a task for an executor, and only sums come back."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, Protocol, TypeVar

from opsmith.api.recipes import portable
from opsmith.backends.interface import Backend
from opsmith.data.progress import progress
from opsmith.data.sample_files import Placed
from opsmith.data.samples import SampleSource
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Graph
from opsmith.quantization.loss import Tally
from opsmith.quantization.running import LocalRunner, Runner
from opsmith.quantization.statistics import Statistics

T = TypeVar("T")


class Executor(Protocol):
    """Such as a `concurrent.futures.Executor`, or Dask's `Client`."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Any: ...


class ShardedRunner(Runner):
    """Samples are numbered through the shards in order, so the same ones are chosen as in one process."""

    def __init__(
        self, source: Graph, shards: Any, executor: Executor, backends: Sequence[str | Backend], threads: int | None
    ) -> None:
        if not callable(getattr(executor, "submit", None)):
            raise Error(f"an executor must have a method `submit`, but {type(executor).__name__} has none")
        if not isinstance(shards, list | tuple) or not shards:
            raise Error("with an executor, the samples must be a list of one or more shards")
        if source.state:
            raise Error("a graph with state takes its samples in order, so they cannot be shared out to an executor")
        super().__init__(source, backends, threads)
        self._shards, self._executor = shards, executor
        self._fetched: dict[range, list[Placed]] = {}

    @property
    def count(self) -> int:
        return self._starts[-1]

    def placed(self, numbers: range) -> Iterator[Placed]:
        """Only a few are ever asked for, again and again."""
        if numbers not in self._fetched:
            parts = self._gathered(self._ends, _fetch, numbers, "Fetching samples")
            self._fetched[numbers] = [placed for part in parts for placed in part]
        return iter(self._fetched[numbers])

    def statistics(
        self, graph: Graph, numbers: range, channels: Mapping[str, int], histograms: bool, label: str | None
    ) -> dict[str, Statistics]:
        work = partial(LocalRunner.statistics, graph=graph, channels=channels, histograms=histograms, label=None)
        merged = {name: Statistics(count, histograms) for name, count in channels.items()}
        for part in self._gathered(self._ends, work, numbers, label or ""):
            for name, statistics in part.items():
                merged[name].merge(statistics)
        return merged

    def tally(self, graph: Graph, numbers: range, label: str | None) -> Tally:
        work, merged = partial(LocalRunner.tally, graph=graph, label=None), Tally(())
        for part in self._gathered(self.source, work, numbers, label or ""):
            merged.merge(part)
        return merged

    @cached_property
    def _starts(self) -> list[int]:
        """The number of each shard's first sample, and then the count of all."""
        tasks = dict.fromkeys(range(len(self._shards)), _count)
        return [*accumulate(self._results(self._ends, tasks, "Reading the samples"), initial=0)]

    @cached_property
    def _ends(self) -> Graph:
        """All that it takes to read samples, without the weights."""
        return Graph(self.source.inputs, {})

    def _gathered(self, source: Graph, work: Callable[..., T], numbers: range, label: str) -> Iterator[T]:
        """`work(runner, numbers=...)` for each shard that has some of these samples."""
        tasks: dict[int, Callable[..., T]] = {}
        for shard, (start, stop) in enumerate(pairwise(self._starts)):
            if own := range(
                max(first := numbers.start - start, first % numbers.step), min(stop, numbers.stop) - start, numbers.step
            ):
                tasks[shard] = partial(work, numbers=own)
        return self._results(source, tasks, label)

    def _results(self, source: Graph, tasks: Mapping[int, Callable[..., T]], label: str) -> Iterator[T]:
        """In the shards' order, so that the sums do not depend on which worker is done first."""
        futures: deque[Any] = deque()
        try:
            for number, task in tasks.items():
                # In a `partial`, since an executor may search and rebuild the arguments that it can see.
                job = partial(_work, task, source, portable(self.backends), self.threads, number)
                futures.append(self._executor.submit(job, self._shards[number]))
            for _ in progress(tasks, label, len(tasks)):
                yield futures.popleft().result()
        finally:
            for future in futures:
                future.cancel()


def _work(
    task: Callable[[LocalRunner], T],
    source: Graph,
    backends: Sequence[str | Backend],
    threads: int | None,
    number: int,
    shard: SampleSource,
) -> T:
    with located(f"shard {number}"):
        return task(LocalRunner(source, shard, backends, threads))


def _count(runner: LocalRunner) -> int:
    return sum(1 for _ in runner.samples)


def _fetch(runner: LocalRunner, numbers: range) -> list[Placed]:
    return list(runner.placed(numbers))
