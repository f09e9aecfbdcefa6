"""`opsmith.export.export`."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from opsmith.api.compiling import choose_threads
from opsmith.backends.cpu.compiler import packing
from opsmith.backends.lowering import Lowered
from opsmith.backends.plan import WEIGHTS
from opsmith.codegen import llvm
from opsmith.export import c_text, compiling, elf, stack, targets
from opsmith.export.arena import Arena
from opsmith.export.builds import build_files
from opsmith.export.code import joined
from opsmith.export.counts import greatest_counts
from opsmith.export.data import Data
from opsmith.export.entries import Entries
from opsmith.export.example import example
from opsmith.export.folder import kept_files, write_files
from opsmith.export.header import header
from opsmith.export.interface import Interface, free_sizes, plausible_sizes
from opsmith.export.marks import Marks
from opsmith.export.report import Report, check_limits
from opsmith.export.rounding import as_micro, load_for, roundings
from opsmith.export.self_test import SelfTest, Vector, desktop_run, usual_tolerance
from opsmith.export.tracing import FORMATS, Tracing
from opsmith.ir import dims, registry
from opsmith.ir.containers import ContainerType
from opsmith.ir.errors import Error, located
from opsmith.ir.graph import Graph, listed
from opsmith.lang.targets import Target
from opsmith.lang.values import DTYPES
from opsmith.runtime.signature import Signature

_MOST_BYTES = 2**31 - 2**26  # code reaches its data with 32-bit offsets, and the application has some of both


def export(
    graph: Graph | str | os.PathLike[str],
    target: str | Target,
    folder: str | os.PathLike[str],
    *,
    name: str | None = None,
    threads: int = 1,
    float_abi: str | None = None,
    ram: int | None = None,
    flash: int | None = None,
    self_test: bool | Mapping[str, Any] = False,
    tolerance: float | None = None,
    trace: str | None = None,
    keep_rounding: bool = False,
) -> Report:
    """Write a graph, or the model in a file, as NAME.o and NAME.h, with an example, build files and a report.

    With `threads` above 1, the object has a pool of up to so many. A model that needs more than `ram` or `flash` bytes
    is refused. `self_test` is True or the inputs to store; a float output may then differ from this machine's by
    `tolerance` times its largest magnitude: by default 0.001, or more where the arithmetic is coarser than float32.
    After an error, nothing has been written.

    `trace` is "ctf" or "text", to build trace events in. On a microcontroller, nodes that round as LiteRT does are made
    to round as TFLite Micro does, unless `keep_rounding` is set.
    """
    chosen, count = targets.resolve(target, float_abi), choose_threads(threads)
    _check_options(folder, name, ram, flash, self_test, tolerance)
    if chosen.microcontroller and count > 1:
        raise Error(f"{chosen.name} has no threads; a pool is for Linux and Android")
    if trace not in (None, *FORMATS):
        raise Error(f"trace must be {' or '.join(FORMATS)}, not {trace!r}")
    registry.discover()
    if isinstance(graph, str | os.PathLike):
        graph = load_for(chosen, graph, **({"rounding": None} if keep_rounding else {}))
    if not isinstance(graph, Graph):
        raise Error(f"expected a graph or the path of a model file, but got {type(graph).__name__}")
    with located(graph.name):
        graph = as_micro(graph) if chosen.microcontroller and not keep_rounding else graph
        signature = Signature.of(graph)
        _check_ends(signature, chosen)
        source = compiling.lowered(graph.stateless(), chosen, count)
        vector = None
        if self_test is not False:
            tolerance = usual_tolerance(graph, chosen) if tolerance is None else tolerance
            vector = desktop_run(graph, signature, None if self_test is True else self_test, tolerance)
        prefix = c_text.prefix(Path(graph.name).stem if name is None else name)
        marks = Tracing(trace, prefix, chosen, source.plan, count) if trace else Marks()
        interface = Interface(prefix, chosen, signature, source.plan, count, marks.fields)
        report, contents = _build(graph, source, interface, vector, marks, Path(folder))
        check_limits(report, ram, flash)
    write_files(Path(folder), contents)
    return report


def _check_options(folder: object, name: object, ram: object, flash: object, test: object, tolerance: Any) -> None:
    if not isinstance(folder, str | os.PathLike) or "\0" in os.fsdecode(folder):
        raise Error(f"expected the path of a folder, but got {folder!r}")
    if not isinstance(name, str | None):
        raise Error(f"name must be text, not {name!r}")
    for option, limit in ("ram", ram), ("flash", flash):
        if limit is not None and (type(limit) is not int or limit < 0):
            raise Error(f"{option} must be a whole number of bytes, not {limit!r}")
    if not isinstance(test, bool | Mapping):
        raise Error(f"self_test must be True, False or a dict of inputs by name, not {type(test).__name__}")
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= float(tolerance) < 1):
        raise Error(f"tolerance must be a number from 0 to below 1, not {tolerance!r}")


def _check_ends(signature: Signature, target: Target) -> None:
    free = {*free_sizes(signature), *([signature.growth.length] if signature.growth else [])}
    for role, types in ("input", signature.inputs), ("output", signature.outputs):
        for name, type in types.items():
            if isinstance(type, ContainerType) or type.dtype.name not in DTYPES:
                raise Error(f"the {role} {name!r} is {type}, which C cannot be given")
            if target.microcontroller and (names := free & set().union(*map(dims.symbols, type.shape))):
                if names.isdisjoint(free_sizes(signature)):
                    raise Error(
                        f"the {role} {name!r} is {type}, but on a microcontroller it cannot grow with the state"
                    )
                fixed = ",".join(map(str, type.sized(plausible_sizes(signature))))
                raise Error(
                    f"the {role} {name!r} is {type}, but on a microcontroller the dimension {min(names)!r} cannot be "
                    f"free; fix it, as with --shape {name}={fixed}, or with `inputs` of `opsmith.load`"
                )


def _build(
    graph: Graph, source: Lowered, interface: Interface, vector: Vector | None, marks: Marks, folder: Path
) -> tuple[Report, dict[str, Iterable[bytes | memoryview]]]:
    """The report, and the content of each file."""
    name, target, plan = interface.name, interface.target, source.plan
    arena, data = Arena(plan, interface, greatest_counts(graph)), Data(name, target.alignment)
    sizes = vector.sizes if vector else plausible_sizes(interface.signature)
    if interface.growth:  # The arena is largest when the state is nearly full.
        added = dims.evaluate(interface.growth.after, sizes)
        fullest = sizes | {interface.growth.length: max(interface.growth.capacity - added, 0)}
    else:
        fullest = sizes
    offsets, arena_bytes = arena.located(fullest)
    _check_reach(plan.weight_bytes, arena_bytes + interface.state_bytes if target.microcontroller else 0)

    weights = np.zeros(plan.weight_bytes, np.uint8)
    entries = Entries(plan, interface, arena, data, marks)
    modules = [*source.modules.values(), *entries.modules(data.add("weights", weights))]
    test = vector and SelfTest(vector, interface, arena, data)
    modules += [test.module() if test else "", marks.module(), data.module()]
    text = joined(modules, name, [*entries.public, *marks.public, *([test.name] if test else [])])
    with packing(source.weights, weights):
        image = compiling.compiled(text, source, target)

    fixed_bytes = None if interface.free else arena_bytes
    test_bytes = test.arena_bytes if test else None
    texts = {
        f"{name}.h": header(
            interface, fixed_bytes, arena.may_grow, offsets, test_bytes, entries.steps.complaints, marks
        ),
        "main.c": example(interface, sizes, arena.may_grow, test is not None),
        **build_files(interface),
    }
    kept = kept_files(folder, texts)
    texts = {path: text for path, text in texts.items() if path not in kept}
    sections, peak = data.sections(), arena.peak(fullest)
    filled = sum(len(piece) for pieces in sections.values() for piece in pieces) - len(sections)
    report = Report(
        name=name,
        target=target.name,
        files=(f"{name}.o", *texts, f"{name}_report.txt"),
        kept=kept,
        code_bytes=image.nbytes(elf.EXECUTABLE),
        weight_bytes=plan.weight_bytes,
        other_bytes=image.nbytes(elf.ALLOCATED, without=elf.EXECUTABLE) + filled - plan.weight_bytes,
        arena_bytes=arena_bytes,
        state_bytes=interface.state_bytes,
        stack_bytes=stack.deepest(llvm.assembly(text, target), f"{name}_run") if target.microcontroller else None,
        sizes=fullest,
        arena_may_grow=arena.may_grow,
        peak_node=peak.step,
        peak_tensors=peak.tensors,
        largest_weights=_weights_by_node(source),
        rounding=roundings(graph),
        needs=tuple(sorted(image.undefined())),
    )
    texts[f"{name}_report.txt"] = f"{report}\n"
    contents = {path: [text.encode(errors="backslashreplace")] for path, text in texts.items()}
    return report, {f"{name}.o": image.filled(sections), **contents}


def _check_reach(weight_bytes: int, ram_bytes: int) -> None:
    for what, nbytes in ("weights", weight_bytes), ("tensors", ram_bytes):
        if nbytes > _MOST_BYTES:
            raise Error(f"its {what} take {nbytes:,} bytes, but an object can address only {_MOST_BYTES:,}")


def _weights_by_node(source: Lowered) -> tuple[tuple[str, int], ...]:
    unread = {weight.offset: dims.evaluate(weight.type.nbytes, {}) for weight in source.weights}
    totals: Counter[str] = Counter()
    for launch in source.plan.launches:
        offsets = (it.offset for it in launch.arguments if it.base == WEIGHTS and isinstance(it.offset, int))
        totals[listed(launch.origins)] += sum(unread.pop(offset, 0) for offset in offsets)
    return tuple((+totals).most_common(5))
