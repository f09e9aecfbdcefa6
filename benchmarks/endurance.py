"""Whether memory stays flat over many runs, and over many models that come and go: `python -m benchmarks.endurance`.

It reads /proc, so it needs Linux. Nothing is timed.
"""

import gc
import itertools
import json
import operator
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

import opsmith
from benchmarks.first_result import resident_bytes
from benchmarks.processes import in_a_fresh_process
from opsmith import ops

INPUTS = 24
WARM_UP = 0.1  # of the count, and before it: imports and the allocator's pools settle meanwhile


class Held(NamedTuple):
    resident_bytes: int
    mappings: int
    code_mappings: int  # executable, and of no file
    descriptors: int
    objects: int  # those that Python's collector tracks


def held() -> Held:
    gc.collect()
    mappings = [line.split() for line in Path("/proc/self/maps").read_text(encoding="utf-8").splitlines()]
    code = sum("x" in fields[1] and len(fields) == 5 for fields in mappings)
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    return Held(resident_bytes(), len(mappings), code, descriptors, len(gc.get_objects()))


def growth(step: Callable[[int], object], count: int) -> list[Held]:
    """What each half of `count` steps adds, after a warm-up. A table that is bounded fills in the first."""
    first = max(int(WARM_UP * count), 3)
    for number in range(first):
        step(number)
    held()
    marks = [held()]
    for half in range(first, first + count // 2), range(first + count // 2, first + count):
        for number in half:
            step(number)
        marks.append(held())
    return [Held(*map(operator.sub, after, before)) for before, after in itertools.pairwise(marks)]


def classifier(classes: int) -> tuple[opsmith.Graph, Callable[[np.ndarray], np.ndarray]]:
    """A graph of two kernels, which no other number of classes shares, and what it should compute."""
    weight = np.random.default_rng(classes).standard_normal((INPUTS, classes), np.float32)
    builder = opsmith.GraphBuilder("classifier")
    builder.output("y", ops.mean(ops.relu(builder.input("x", "float32", ("batch", INPUTS)) @ weight), -1))
    return builder.build(), lambda x: np.maximum(x @ weight, 0).mean(-1)


def runs(count: int) -> list[Held]:
    """At changing batch sizes, by name and by position, and now and then with an input that is refused."""
    graph, expected = classifier(64)
    model, rows = opsmith.compile(graph, backends=["cpu"], threads=2), _rows(64)

    def step(number: int) -> None:
        x = rows[: 1 + number // 3 % len(rows)]
        y = model(x) if number % 2 else model.run({"x": x})["y"]
        if number % 100 == 0:
            np.testing.assert_allclose(y, expected(x), 1e-4)
            np.testing.assert_raises(opsmith.Error, model, x[:, 1:])

    return growth(step, count)


def cycles(count: int, folder: Path, differ: bool, closes: bool = True) -> list[Held]:
    """Each compiles a file, runs it, and closes or drops the model."""
    x = _rows(5)

    def step(number: int) -> None:
        graph, expected = classifier(classes := 8 + number * differ)
        if not (path := folder / f"{classes}.osm").exists():
            opsmith.save(graph, path)
        model = opsmith.compile(path, backends=["cpu"], threads=2)
        np.testing.assert_allclose(model(x), expected(x), 1e-4)
        if closes:
            model.close()

    return growth(step, count)


def _rows(count: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((count, INPUTS), np.float32)


def _with_cache(cache: Path | None, function: Callable[..., list[Held]], *arguments) -> list[dict[str, int]]:
    os.environ.update({"OPSMITH_CACHE": str(cache)} if cache else {"OPSMITH_CACHE_MB": "0"})
    return [half._asdict() for half in function(*arguments)]


@click.command()
@click.option("--runs", "run_count", type=click.IntRange(1), default=100_000, show_default=True)
@click.option("--cycles", "cycle_count", type=click.IntRange(1), default=500, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def main(run_count: int, cycle_count: int, as_json: bool) -> None:
    """What each kind of long use adds to a fresh process."""
    with tempfile.TemporaryDirectory() as name:
        folder, cache = Path(name), Path(name, "cache")
        trials = {
            f"{run_count:,} runs": (cache, runs, run_count),
            f"one model {cycle_count} times, warm cache": (cache, cycles, cycle_count, folder, False),
            "the same, dropped and not closed": (cache, cycles, cycle_count, folder, False, False),
            f"one model {cycle_count} times, no cache": (None, cycles, cycle_count, folder, False),
            f"{cycle_count} models, cold cache": (cache, cycles, cycle_count, folder, True),
            f"{cycle_count} models, warm cache": (cache, cycles, cycle_count, folder, True),
        }
        results = {title: in_a_fresh_process(_with_cache, *trial) for title, trial in trials.items()}
    if as_json:
        click.echo(json.dumps(results, indent=2))
        return
    click.echo(f"{'added by':>48}" + "".join(f"{field.replace('_', ' '):>16}" for field in Held._fields))
    for title, halves in results.items():
        for label, figures in zip((f"{title}: first half", "second half"), halves, strict=True):
            click.echo(f"{label:>48}" + "".join(f"{figure:16,}" for figure in figures.values()))


if __name__ == "__main__":
    main()
